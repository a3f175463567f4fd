import io
import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.cli import output
from postroom.cli.agent.writing import read_body
from postroom.cli.arguments import InFolder, duration, flag_names, moment, uid_ranges, uid_set
from postroom.cli.saving import safe_name
from postroom.contract.errors import Invalid, TooLarge


@pytest.mark.parametrize("words", [["1,3,5-7"], ["1", "3", "5-7"], [" 1, 3, 7 - 5,"], ["5:7,1,3,6"]])
def test_a_uid_set_may_be_typed_in_several_ways(words):
    assert uid_set(words) == [1, 3, 5, 6, 7]


@pytest.mark.parametrize("text", ["", "0", "1-", "-3", "1-2-3", "1:*", "x", "4294967296", "١"])
def test_what_is_no_uid_set_is_refused(text):
    with pytest.raises(Invalid, match="1,3,5-10"):
        uid_set([text])


def test_a_huge_range_is_refused_without_being_counted_out():
    with pytest.raises(TooLarge):
        uid_set(["1-4294967295"])


@given(st.sets(st.integers(1, 50), min_size=1))
def test_a_printed_uid_set_reads_back(uids):
    assert uid_set([uid_ranges(sorted(uids))]) == sorted(uids)


def test_durations_and_times():
    assert [duration(text, "--every") for text in ("90", "5m", " 1H30M ", "0.5s")] == [90, 300, 5400, 0.5]
    assert moment("2030-01-31", "--since") == datetime(2030, 1, 31, tzinfo=UTC)
    assert moment("1h", "--since") < datetime.now(UTC) < moment("1h", "--expires", ahead=True)
    for text in ("0", "-5m", "soon"):
        with pytest.raises(Invalid, match="--every"):
            duration(text, "--every")
    for text in ("01/02/2030", "999999w"):
        with pytest.raises(Invalid, match="--since"):
            moment(text, "--since")


def test_beside_server_mailbox_names_the_folder():
    assert (InFolder(mailbox="Sent", server="work").name, InFolder("Sent", "work").folder_name) == ("work", "Sent")
    assert (InFolder(server="work").name, InFolder(mailbox="work").folder_name) == ("work", None)
    with pytest.raises(Invalid):
        _ = InFolder("Sent", "work", "Drafts").folder_name


def test_system_flags_need_no_backslash():
    assert flag_names(["Seen, \\flagged", "$Paid"]) == ["\\Seen", "\\Flagged", "$Paid"]


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("Übersicht 2030.pdf", "Übersicht 2030.pdf"),
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\a.txt", "a.txt"),
        (".env", "env"),
        ("--help", "help"),
        ("..", "attachment"),
        (None, "attachment"),
        ("a\u202etxt.exe", "atxt.exe"),
        ("$(id);.sh", "__id__.sh"),
        ("é" * 300 + ".pdf", "é" * 90 + ".pdf"),
    ],
)
def test_a_file_name_from_a_mail_is_made_plain(name, saved):
    assert safe_name(name, "attachment") == saved


@given(st.text())
def test_no_file_name_is_a_path_hidden_or_too_long(name):
    saved = safe_name(name, "attachment")
    assert "/" not in saved and saved[0] not in ".-" and saved.isprintable() and len(saved.encode()) < 240


@given(st.text())
def test_no_text_reaches_a_terminal_with_control_codes(text):
    for shown in (output.safe(text), output.as_json(text), output.table(["a"], [[text]])):
        assert not [char for char in shown if char not in "\n\t" and (char < " " or "\x7f" <= char <= "\x9f")]


def test_a_body_is_the_same_from_text_a_file_or_stdin_however_it_was_saved(postroom, monkeypatch):
    saved = "\ufeff# Grüße\r\n\r\nAda\r\n".encode()
    (postroom.folder / "My Letter.MD").write_bytes(saved)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(saved)))
    assert {read_body(given) for given in ("My Letter.MD", "-", saved.decode())} == {"# Grüße\n\nAda\n"}


def test_a_body_is_never_a_mistyped_file_name_or_a_file_of_secrets(postroom):
    (postroom.folder / ".env").write_text("POSTROOM_API_KEY=secret")
    (postroom.folder / "wide.md").write_text("Hello", "utf-16")
    for name, cause in [("leter.md", "Cannot read"), (".env", "only .md and .txt"), ("wide.md", "UTF-8")]:
        with pytest.raises(Invalid, match=cause):
            read_body(name)
    for text in ("See README.md", "https://example.com/a.md", "x" * 5000):
        assert read_body(text) == text
