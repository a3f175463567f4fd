import dataclasses
import hashlib
import platform
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from postroom.dev import servers, sources
from postroom.dev.errors import StackError

TOOL = servers.Requirement("some-server", (2, 10), {}, "`get some-server`")


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def put_program(version, root):
    program = root / "bin" / TOOL.name
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\necho 'some-server: v{version}'\n")
    program.chmod(0o755)
    return program


def install(**by_origin):
    return servers.install(dataclasses.replace(TOOL, sources=by_origin), print)


def test_a_server_on_path_is_used_when_it_is_new_enough(tmp_path):
    on_path = put_program("2.10.0", tmp_path)
    assert install(cache=partial(put_program, "3.0.0")).path == on_path


def test_a_server_that_is_too_old_gives_way_to_the_first_source_that_is_not(tmp_path):
    put_program("2.9.10", tmp_path)
    found = install(old=partial(put_program, "2.9.25"), new=partial(put_program, "2.10.27"))
    assert (found.version, found.root) == ((2, 10, 27), tmp_path / "cache/postroom/servers/some-server")


def test_when_no_source_works_the_error_says_why_and_what_to_install():
    with pytest.raises(StackError) as raised:
        install(apt=partial(sources.from_apt, ["x"]), conda=partial(sources.from_conda_forge, "x"))
    assert str(raised.value).splitlines() == [
        "some-server 2.10 or later could not be installed:",
        "  apt: apt-get is not on PATH",
        "  conda: none of micromamba, mamba and conda is on PATH",
        "Install it yourself: `get some-server`.",
    ]


def test_a_missing_server_is_named_with_the_command_that_installs_it():
    with pytest.raises(StackError, match=r"some-server 2\.10 or later is not installed\. Run `postroom dev --install`"):
        servers.require(TOOL)


def test_many_who_install_at_once_fetch_once():
    fetched = []
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda _: install(one=lambda root: fetched.append(put_program("3.0.0", root))), range(6))
    assert len(set(found)) == len(fetched) == 1


@pytest.mark.parametrize(("packing", "suffix"), [("zip", "zip"), ("gztar", "tar.gz")])
def test_a_makers_release_is_installed_only_if_its_checksum_matches(tmp_path, packing, suffix):
    put_program("3.0.0", tmp_path / "build")
    site = tmp_path / "site"
    name = f"release-{platform.system().lower()}.{suffix}"
    shutil.make_archive(site / name.partition(".")[0], packing, tmp_path / "build", "bin")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as maker:
        threading.Thread(target=maker.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{maker.server_port}"
        source = partial(
            sources.from_release, sources.ReleaseArchive(url, f"release-{{system}}.{suffix}", "bin/some-server", "SUMS")
        )
        (site / "SUMS").write_text(f"{'0' * 64}  {name}\n")
        with pytest.raises(StackError, match="does not match its checksum"):
            install(maker=source)
        (site / "SUMS").write_text(f"{hashlib.sha256((site / name).read_bytes()).hexdigest()}  {name}\n")
        assert install(maker=source).version == (3, 0, 0)
        maker.shutdown()
