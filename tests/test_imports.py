import subprocess
import sys

from postroom.imports import without_module


def printed_by(code):
    command = [sys.executable, "-c", f"import sys; sys.stdout = sys.stderr; {code}"]  # A converter answers on stdout.
    return subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr


def test_a_worker_does_not_load_rich_and_a_command_still_can():
    code = "import postroom.worker.__main__; print('rich' in sys.modules); import rich.console"
    assert printed_by(code) == "False\n"


def test_a_converter_loads_lxml_only_for_a_document():
    loaded = "[name for name in ('bs4', 'lxml') if name in sys.modules]"
    code = f"import postroom.mail.child as child; child.main(); print({loaded}); import pptx"
    assert printed_by(code) == "['bs4']\n"


def test_a_module_that_is_loaded_already_stays():
    with without_module("sys"):
        assert sys.modules["sys"] is sys
    assert sys.modules["sys"] is sys
