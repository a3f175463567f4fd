import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.contract.lifecycle import Step, advance
from postroom.contract.outgoing import Delivery
from postroom.sender.outcome import Result, Retries, conclude, for_all, pending, start_data
from postroom.sender.providers import provider_of
from postroom.sender.stored_mail import DataEncoder
from tests.support.without_policy import queued_record

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DAY = Retries(2, 86400)
SENT, DEFERRED, FAILED = Result("sent"), Result("deferred", "450"), Result("failed", "550")


def mail(*addresses):
    return queued_record([Delivery(address=address) for address in addresses])


def attempt(record, at_rcpt, at_data):
    refused = {address: result for address, result in zip(pending(record), at_rcpt, strict=False) if result}
    if taken := [address for address in pending(record) if address not in refused]:
        record = start_data(record, refused, NOW)
    return conclude(record, {**refused, **for_all(taken, at_data)}, NOW, DAY, 0), taken


@given(st.lists(st.text("\r\n.a", max_size=6).map(str.encode), max_size=8))
def test_a_server_reads_back_the_lines_however_the_mail_is_cut(chunks):
    encoder = DataEncoder()
    data = b"".join(map(encoder.encode, chunks)) + encoder.finish()
    *lines, rest = data.split(b"\r\n")
    assert rest == b"" and b"." not in lines and not re.search(b"[\r\n]", b"".join(lines))
    assert [line.removeprefix(b".") for line in lines] == b"".join(chunks).splitlines()


RCPT = st.lists(st.sampled_from([None, DEFERRED, FAILED]), min_size=3, max_size=3)
DATA = st.sampled_from([SENT, DEFERRED, FAILED, Result("uncertain", "lost")])


@given(st.lists(st.tuples(RCPT, DATA), min_size=1, max_size=6))
def test_no_series_of_answers_offers_a_recipient_a_mail_that_they_may_have(answers):
    record, may_have = mail("a", "b", "c"), []
    for at_rcpt, at_data in answers:
        if record.outgoing.state == "queued":
            record, taken = attempt(record, at_rcpt, at_data)
            assert not set(taken) & set(may_have)
            may_have += taken if at_data.kind in ("sent", "uncertain") else []
    if record.outgoing.state in ("sent", "failed"):
        assert not pending(record)
        assert (record.outgoing.state == "sent") == bool(may_have)


def test_the_back_off_doubles_up_to_a_quarter_of_an_hour_and_adds_up_to_a_day():
    record, waits = mail("a"), []
    while (record := attempt(record, [DEFERRED], SENT)[0]).outgoing.state == "queued":
        waits.append((record.not_before - NOW).total_seconds())
    assert (waits[:4], max(waits), sum(waits)) == ([2, 4, 8, 16], 900, 86400)
    assert record.outgoing.state == "failed"


def test_a_late_250_leaves_nobody_pending():
    overdue = advance(start_data(mail("a", "b"), {"b": DEFERRED}, NOW), Step.LOSE_ANSWER, NOW)
    late = conclude(overdue, {"a": SENT, "b": DEFERRED}, NOW, DAY, 0).outgoing
    assert (late.state, [each.state for each in late.recipients]) == ("sent", ["sent", "failed"])


@pytest.mark.parametrize(
    ("host", "known"),
    [
        ("smtp.gmail.com", (True, None)),
        ("smtp.office365.com", (True, 30)),
        ("smtppro.zoho.eu", (True, None)),
        ("smtp.mail.me.com", (False, None)),
        ("smtp.gmail.com.acme.test", (False, None)),
    ],
)
def test_a_provider_is_known_by_its_exact_host(host, known):
    assert provider_of(host) == known
