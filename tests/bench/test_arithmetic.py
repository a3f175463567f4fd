"""The benchmark counts what it says it counts. Nothing here depends on how fast anything is."""

import re
import subprocess
import sys
from collections import Counter
from email import message_from_bytes
from xml.etree import ElementTree

import pytest

from postroom.mail.reading import read_message
from tests.bench import figures, mails, report, usage
from tests.bench.rig import mailboxes

REFS = mailboxes("bench", 3)
OURS = {"cpu_ms_per_mail": 2, "mails_per_second": 300, "kb_per_mailbox": 40, "peak_mb": 360, "p99_ms": 10}
THEIRS = {"cpu_ms_per_mail": 8, "mails_per_second": 100, "kb_per_mailbox": 80, "peak_mb": 400, "p99_ms": 100}
OURS["get_message_ms"], THEIRS["get_message_ms"] = 30, 150


@pytest.mark.parametrize(("count", "percent", "expected"), [(100, 99, 99), (600, 99, 594), (50, 99, 50), (5, 50, 3)])
def test_a_percentile_is_the_value_at_the_nearest_rank(count, percent, expected):
    assert figures.percentile(list(range(count, 0, -1)), percent) == expected


def test_each_figure_has_its_own_median_over_the_rounds():
    rounds = [{"a": 1, "in": {"b": 20}}, {"a": 2, "in": {"b": 900}}, {"a": 90, "in": {"b": 10}}]
    assert figures.medians(rounds) == {"a": 2, "in": {"b": 20}}


def test_a_ratio_is_postrooms_figure_over_the_baselines():
    assert list(figures.ratios(OURS, THEIRS).items()) == [
        ("cpu_per_mail", 0.25),
        ("mails_per_second", 3),
        ("memory_per_mailbox", 0.5),
        ("peak_memory", 0.9),
        ("p99_latency", 0.1),
        ("get_message", 0.2),
    ]


def test_the_table_marks_a_missed_bound_and_noise_does_not_pass_for_a_win():
    ours, theirs = OURS | {"beside": {}}, THEIRS | {"kb_per_mailbox": -3}
    result = {"ratios": figures.ratios(ours, theirs), "other_ratios": {}, "postroom": ours, "baseline": theirs}
    verdicts = [line.split()[-1] for line in report.table(result).splitlines()[1:7]]
    assert verdicts == ["met", "met", "MISSED", "MISSED", "met", "met"]


def test_the_charts_bars_are_in_proportion():
    drawn = ElementTree.fromstring(report.chart({"postroom": OURS, "baseline": THEIRS}))
    widths = [int(bar.get("width")) for bar in drawn if bar.get("height") == "15"]
    shown = [ours / theirs for ours, theirs in zip(widths[::2], widths[1::2], strict=True)]
    assert shown == pytest.approx(list(figures.ratios(OURS, THEIRS).values()), rel=0.01)


def test_drift_shows_a_leak_but_neither_a_warm_up_nor_a_spike():
    assert figures.drift([10, 50, 90, 100, 100, 100, 100, 400, 100]) == 1
    assert figures.drift([100, 110, 120, 130, 140, 150, 160, 170, 180]) == pytest.approx(170 / 140)


def test_a_childs_memory_and_cpu_time_count_for_its_parent():
    child = "import time\nheld = b'x' * 10**8\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    parent = [sys.executable, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"]
    with subprocess.Popen(parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        memory, cpu = usage.memory_mb([running.pid]), usage.cpu_seconds([running.pid])
        running.communicate(b"\n")
    assert memory > 100
    assert cpu > 0.25


def test_the_mix_is_the_same_at_every_run_and_no_mail_comes_twice():
    first = mails.Workload().take(REFS, 100)
    assert first == mails.Workload().take(REFS, 100)
    assert len({read_message(mail).fingerprint for mail in first}) == 100


@pytest.mark.parametrize("kind", mails.KINDS)
def test_each_kind_of_mail_is_read_as_what_it_stands_for(kind):
    for message in map(read_message, mails.Workload().take(REFS, 5, kind)):
        assert message.markdown
        assert bool(message.bounce and message.bounce.recipients) == (kind == "bounce")
        assert ("\n> " in message.markdown and "references" in message.headers) == (kind == "reply")
        assert [each.filename for each in message.attachments if each.size >= 20_000] == ["invoice.pdf"] * (
            kind == "attachment"
        )


@pytest.mark.parametrize(("kind", "most"), [("html", mails.MAILS_PER_DESIGN), ("one-off", 1)])
def test_no_style_comes_in_more_mails_than_one_sender_writes(kind, most):
    pages = (message_from_bytes(mail).get_payload(decode=True) for mail in mails.Workload().take(REFS, 200, kind))
    styles = Counter(style for page in pages for style in set(re.findall(rb' style="[^"]+"', page)))
    assert max(styles.values()) == most
