import asyncio
import os
import signal

import pytest

from postroom.mail.converter import ConversionError, Converter
from postroom.mail.scheduler import Scheduler
from tests.support.letters import file_part, mail, multipart, part, pdf, read

BOTH = mail(content=multipart("alternative", part("text/plain", "plain"), part("text/html", "<b>rich</b>")))


async def test_a_child_gives_what_reading_in_place_gives_and_its_refusals_come_back():
    raw = mail(content=file_part("application/pdf", pdf("BT /F 12 Tf 50 700 Td (Invoice) Tj ET"), "a.pdf"))
    async with Converter(1) as converter:
        assert await converter.read(BOTH) == read(BOTH)
        attachment, data = await converter.attachment(raw, filename="a.pdf")
        assert await converter.attachment_markdown(attachment, data) == "Invoice"
        with pytest.raises(LookupError, match="no such attachment"):
            await converter.attachment(raw, index=1)
        with pytest.raises(ConversionError, match="damaged"):
            await converter.attachment_markdown(attachment, b"%PDF-")
    assert converter.pids == []


async def test_a_stuck_conversion_holds_up_no_other_mail_and_ends_in_the_plain_part():
    async with Converter(1, timeout=2) as converter:
        (stuck,) = converter.pids
        os.kill(stuck, signal.SIGSTOP)
        first, second = (asyncio.create_task(converter.read(BOTH)) for _ in range(2))
        assert (await second).markdown == "**rich**"
        degraded = await first
        assert (degraded.markdown, degraded.truncated) == ("plain", True)
        assert "longer than 2 seconds" in degraded.warnings[0]
        assert stuck not in converter.pids


async def test_a_child_that_dies_is_replaced_and_its_mail_is_still_read():
    async with Converter(1) as converter:
        os.kill(converter.pids[0], signal.SIGKILL)
        assert (await converter.read(BOTH)).markdown in ("plain", "**rich**")
        assert (await converter.read(BOTH)).markdown == "**rich**"


def test_a_flood_in_one_lane_does_not_keep_another_waiting():
    scheduler = Scheduler(1)
    for number in range(100):
        scheduler.join("flood", number)
    assert scheduler.start_next() == ("flood", 0)
    scheduler.join("quiet", "mail")
    assert scheduler.start_next() is None
    scheduler.end("flood", was_slow=False)
    assert scheduler.start_next() == ("quiet", "mail")


def test_a_slow_call_gives_up_its_place():
    scheduler = Scheduler(1)
    scheduler.join("a", "slow")
    scheduler.join("a", "next")
    scheduler.start_next()
    scheduler.drag()
    assert scheduler.start_next() == ("a", "next")
