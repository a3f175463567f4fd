import asyncio
import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from postroom.client import Invalid, Unavailable
from postroom.contract.message import Attachment
from postroom.mailroom import journal
from postroom.mailroom.archive import Archive, read_archived
from postroom.mailroom.journal import Journal, Progress
from tests.support.mail_parts import file_part, mail, multipart, part, read

FORMAT_1 = Path(__file__).parent / "format-1"
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
LETTER = read(
    mail(
        "Subject: Prices: März",
        "Date: Tue, 1 Jul 2025 10:52:37 +0200",
        "Received: by mx.test; Tue, 1 Jul 2025 09:00:00 +0000",
        content=multipart("mixed", part("text/plain", "Up."), *(file_part("a/b", b"x", n) for n in ("a.csv", "A.csv"))),
    )
)
TRICKS = ["../", "..", "/", "\\", "\n---\n", "rule: x", "\0", ".mailroom", "@", "é" * 150, "'", '"', "!!python/x", "&a"]
HOSTILE = st.lists(st.sampled_from(TRICKS) | st.text(st.characters(categories=["L", "P", "S"])), max_size=6).map(
    "".join
)


async def numbered(index):
    return b"file %d" % index


def store(root, message, fetch=numbered):
    archive = Archive(root)
    archive.prepare()
    return asyncio.run(archive.store("acme.support", message, "newsletters", fetch))


def test_a_mail_is_one_file_in_its_senders_folder_with_its_attachments_beside_it(tmp_path):
    path = store(tmp_path, LETTER)
    _, head, body = path.read_text().split("---\n")
    about = yaml.safe_load(head)
    assert (path.parent, body) == (tmp_path / "ada@partner.test", "\nUp.\n")
    assert path.name.startswith("2025-07-01-prices-märz-")
    assert (about["format"], about["subject"], about["from"]) == (1, "Prices: März", ["ada@partner.test"])
    assert about["received"] == "2025-07-01T09:00:00Z"
    assert [(path.parent / one["path"]).read_bytes() for one in about["attachments"]] == [b"file 0", b"file 1"]


def test_a_repeat_makes_no_second_file_but_another_mail_with_the_same_header_does(tmp_path):
    path = store(tmp_path, LETTER)
    assert store(tmp_path, LETTER.model_copy(update={"uid": 9, "folder": "Other", "headers": {}})) == path
    assert store(tmp_path, LETTER.model_copy(update={"markdown": "Down."})) != path
    assert len(list(tmp_path.rglob("*.md"))) == 2


def test_there_is_no_markdown_file_until_every_attachment_is_on_disk(tmp_path):
    async def only_the_first(index):
        if index:
            raise Unavailable("The mail server is away.")
        return b"file 0"

    with pytest.raises(Unavailable):
        store(tmp_path, LETTER, only_the_first)
    assert not list(tmp_path.rglob("*.md"))
    store(tmp_path, LETTER)
    assert sorted(path.suffix for path in tmp_path.rglob("*") if path.is_file()) == [".csv", ".csv", ".md"]


@given(HOSTILE, HOSTILE, HOSTILE)
def test_no_sender_subject_or_file_name_steers_a_path_or_breaks_the_front_matter(sender, subject, filename):
    file = Attachment(index=0, filename=filename, content_type="a/b", size=6, inline=False, content_id=None)
    hostile = LETTER.model_copy(
        update={"from_": [sender], "subject": subject, "attachments": [file], "markdown": "---"}
    )
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "a", "b")
        path = store(root, hostile)
        about, body = read_archived(path)
        written = [one.relative_to(root).parts for one in Path(folder).rglob("*") if one.is_file()]
    assert sorted(map(len, written)) == [2, 3]
    assert not any(name.startswith((".", "-")) for parts in written for name in parts)
    assert (about.from_, about.subject, about.rule, body) == ([sender], subject, "newsletters", "---")


def test_an_archive_in_the_first_format_still_opens(tmp_path):
    """The folder format-1 is what the first release wrote. It must never be written again."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    with closing(sqlite3.connect(tmp_path / journal.FILE)) as database:
        database.executescript((FORMAT_1 / "journal.sql").read_text())
    (found,) = Archive(tmp_path).since(LONG_AGO, pytest.fail)
    with closing(Journal(tmp_path)) as opened:
        (entry,) = opened.since("acme.support", LONG_AGO)
    assert (found.about.subject, entry.to_folder, entry.new_uid) == ("Prices: März", "Newsletters", 3)
    assert (entry.fingerprint, store(tmp_path, LETTER)) == (LETTER.fingerprint, found.path)


def test_mail_that_the_first_release_archived_is_known_by_its_words_and_not_its_layout(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    (old,) = tmp_path.glob("*/*.md")
    assert store(tmp_path, LETTER.model_copy(update={"markdown": "\n*Up.*  \n"})) == old
    assert store(tmp_path, LETTER.model_copy(update={"markdown": "Down."})) != old


def test_a_later_format_is_refused_and_left_as_it_is(tmp_path):
    path = store(tmp_path, LETTER)
    path.write_text(path.read_text().replace("format: 1", "format: 2"))
    with closing(sqlite3.connect(tmp_path / journal.FILE)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(Invalid, match="later release"):
        read_archived(path)
    with pytest.raises(Invalid, match="later release"):
        Journal(tmp_path)


def test_a_file_saved_again_on_windows_is_still_read(tmp_path):
    path = store(tmp_path, LETTER)
    before = read_archived(path)
    path.write_bytes(path.read_text().replace("\n", " \r\n").encode("utf-8-sig"))
    assert read_archived(path) == before


def test_a_late_word_from_the_sorter_cannot_cancel_an_undo():
    entry = journal.Entry("acme.support", "INBOX", 1, 1, "f", None, "", "", 1.0, "rule", "", "Newsletters", False)
    with closing(Journal(None)) as opened:
        opened.begin(entry)
        opened.advance(entry, Progress.UNDOING)
        opened.begin(entry)
        opened.advance(entry, Progress.DONE)
        assert [one.state for one in opened.about("acme.support", "f")] == [Progress.UNDOING]
