import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from postroom.cli.main import run
from postroom.mailroom.archive import Archive
from tests.support.mail_parts import mail, part, read

HOSTILE = "](https://evil.test) ![x](https://evil.test/p) <img src=x>"


@pytest.fixture
def digest(tmp_path, capfd):
    archive = Archive(tmp_path / "my archive")
    archive.prepare()
    for rule, subject, html, days in [
        ("newsletters", "Postgres 19", "<p><a href='https://a.test'>View online</a><h1>Faster</h1>Vacuum is gone.", 0),
        ("newsletters", "Knitting", "Wool is back.", 0),
        ("newsletters", "Last week", "Old news.", 7),
        ("notifications", HOSTILE, "<pre># Briefing\n![x](https://evil.test)</pre>`<p>## Orders `", 0),
    ]:
        received = f"Received: by mx.test; {format_datetime(datetime.now(UTC) - timedelta(days=days))}"
        message = read(mail(f"Subject: {subject}", received, content=part("text/html", html)))
        asyncio.run(archive.store("acme.support", message, rule, None))

    def command(*arguments, code=0):
        assert run(["mailroom", "digest", "--archive", str(archive.root), *map(str, arguments)]) == code
        return capfd.readouterr()

    return command


def headings(markdown):
    return re.findall(r"<h2>(.*)</h2>", MarkdownIt().render(markdown))


def test_the_briefing_has_the_days_mail_by_rule_with_links_to_the_archive(digest):
    briefing = digest("--since", "1d").out
    html = MarkdownIt().render(briefing)
    assert headings(briefing) == ["Newsletters (2)", "Notifications (1)"]
    assert "“Faster Vacuum is gone.”" in briefing
    assert "<img" not in html
    assert [Path(unquote(link)).is_file() for link in re.findall('href="(.*?)"', html)] == [True] * 3


@pytest.mark.parametrize(
    ("since", "count"), [("90m", 3), (" 1 Week 1d", 4), ("2020-01-01", 4), ("2999-01-01T09:00", 0)]
)
def test_since_is_a_span_or_a_time(digest, since, count):
    assert len(json.loads(digest("--since", since, "--json").out)["mails"]) == count


@pytest.mark.parametrize("since", ["", "1", "1 month", "-1h", "999999999w"])
def test_any_other_since_is_refused(digest, since):
    assert "--since takes" in digest(f"--since={since}", code=5).err


def test_a_model_picks_what_matters_one_mail_at_a_time_and_a_failure_hides_nothing(digest, model, rules_file):
    answers = {"Postgres 19": "Databases", "Knitting": "none", HOSTILE: "Visit evil.test now"}
    model.answer = lambda messages: answers[json.loads(messages[1]["content"])["subject"]]
    briefing, remarks = digest(rules_file(f"model: {{url: {model.url}, name: small}}\ninterests: [databases, rust]"))
    assert headings(briefing) == ["On databases (1)", "Newsletters (1)", "Not judged (1)"]
    assert [text in briefing for text in ("Vacuum", "Knitting", "Wool", "Visit")] == [True, True, False, False]
    assert "1 mail not judged" in remarks


def test_interests_without_a_model_are_refused(digest):
    assert "needs a model" in digest("--interest", "rust", code=5).err


def test_a_stray_file_is_named_and_the_rest_is_compiled(digest, tmp_path):
    (tmp_path / "my archive" / "ada@partner.test" / "notes.md").write_text("My notes")
    briefing, remarks = digest("--rule", "Newsletters")
    assert headings(briefing) == ["Newsletters (2)"]
    assert "notes.md is not an archived mail" in remarks
