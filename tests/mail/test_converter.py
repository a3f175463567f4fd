import asyncio
import os
import signal
import sys

import pytest

from postroom.mail.converter import ConversionError, Converter
from postroom.mail.reading import ReadOptions, read_headers
from postroom.mail.scheduler import Scheduler
from tests.support.mail_parts import file_part, mail, multipart, part, pdf, read
from tests.support.waiting import eventually

BOTH = mail(content=multipart("alternative", part("text/plain", "plain"), part("text/html", "<b>rich</b>")))


async def test_a_child_gives_what_reading_in_place_gives_and_its_refusals_come_back():
    raw = mail(content=file_part("application/pdf", pdf("BT /F 12 Tf 50 700 Td (Invoice) Tj ET"), "a.pdf"))
    async with Converter(1) as converter:
        assert await converter.read(BOTH) == read(BOTH)
        attachment, data = await converter.attachment(raw, filename="a.pdf")
        assert await converter.convert(attachment, data) == (b"Invoice", None, [], [])
        assert (await converter.convert(attachment, data, "image")).data.startswith(b"\xff\xd8")
        with pytest.raises(LookupError, match="no such attachment"):
            await converter.attachment(raw, index=1)
        with pytest.raises(ConversionError, match="damaged"):
            await converter.convert(attachment, b"%PDF-")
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


async def test_a_mail_does_not_wait_for_a_new_child_and_one_that_stays_unused_is_stopped(tmp_path, monkeypatch):
    gate = tmp_path / "gate"
    waits = f"import os, time\nwhile os.path.exists({str(gate)!r}): time.sleep(0.01)"
    (tmp_path / "sitecustomize.py").write_text(waits)
    monkeypatch.syspath_prepend(tmp_path)
    async with Converter(2) as converter:
        gate.touch()
        assert await asyncio.gather(converter.read(BOTH), converter.read(BOTH)) == [read(BOTH)] * 2
        await eventually(lambda: len(converter.pids) == 2)
        gate.unlink()

        async def has_one_left():
            await converter.stop_unused()
            return len(converter.pids) == 1

        await eventually(has_one_left)
        (last,) = converter.pids
        for _ in range(2):
            await converter.stop_unused()
        assert await converter.read(BOTH) == read(BOTH) and converter.pids == [last]


async def test_mails_that_wait_are_each_read_as_they_are_alone_even_if_their_child_dies():
    mails = [mail(content=part("text/html", f"<b>{number}\u2028\r</b>")) for number in range(30)]
    async with Converter(1) as converter:
        reading = [asyncio.create_task(converter.read(each)) for each in mails]
        assert await asyncio.gather(*reading) == [*map(read, mails)]
        first, *waiting = (asyncio.create_task(converter.read(each)) for each in mails)
        await first
        os.kill(converter.pids[0], signal.SIGKILL)
        assert await asyncio.gather(*waiting) == [*map(read, mails[1:])]


async def test_headers_are_read_together_as_they_are_read_in_place():
    blocks = [b"From: ada@partner.test\r\nSubject: one\r\n\r\n", b"", "Subject: a\u2028b\x85\r\n".encode()]
    async with Converter(1) as converter:
        assert await converter.headers(blocks, ReadOptions()) == [read_headers(block) for block in blocks]
        os.kill(converter.pids[0], signal.SIGKILL)
        assert await converter.headers(blocks, ReadOptions()) == [read_headers(block) for block in blocks]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's data")
async def test_a_mail_that_needs_more_memory_gets_it_and_past_that_is_still_announced(caplog):
    hungry = mail(
        content=multipart(
            "alternative", part("text/plain", "plain"), part("text/html", "<i>x</i><br>" * 60_000 + "<p>end")
        )
    )
    failures = []
    async with Converter(1, timeout=100, on_failure=failures.append) as converter:
        assert (await converter.read(hungry)).markdown.endswith("end") and not failures
    async with Converter(1, timeout=100, large_memory=0, on_failure=failures.append) as converter:
        starved = await converter.read(hungry)
        assert (starved.markdown, starved.truncated) == ("plain", True) and failures == ["memory"]
        assert (await converter.read(BOTH)).markdown == "**rich**"


async def test_what_a_child_writes_to_standard_error_is_logged(caplog, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; print('a library complains', file=sys.stderr)")
    monkeypatch.syspath_prepend(tmp_path)
    async with Converter(1):
        pass
    assert "a library complains" in caplog.text


async def test_a_parser_s_bug_is_counted_and_logged_without_the_mail_s_words(caplog, tmp_path, monkeypatch):
    broken = "import postroom.mail.documents.convert as it; it.convert_attachment = lambda _, data, *more: {}[data]"
    (tmp_path / "sitecustomize.py").write_text(broken)
    monkeypatch.syspath_prepend(tmp_path)
    failures = []
    async with Converter(1, on_failure=failures.append) as converter:
        found = await converter.attachment(mail(content=file_part("text/plain", b"private", "a.txt")), index=0)
        with pytest.raises(ConversionError, match="KeyError"):
            await converter.convert(*found)
    assert failures == ["bug"] and "KeyError" in caplog.text and "private" not in caplog.text


async def run(scheduler, started, tenant, ends):
    async with scheduler.place(tenant):
        started.append(tenant)
        await ends.wait()


async def test_a_flood_by_one_tenant_does_not_keep_another_waiting():
    scheduler, started, ends = Scheduler(1, slow_seconds=60), [], asyncio.Event()
    jobs = [asyncio.create_task(run(scheduler, started, tenant, ends)) for tenant in ["flood"] * 100 + ["quiet"]]
    await asyncio.sleep(0)
    assert started == ["flood"]
    ends.set()
    await asyncio.gather(*jobs)
    assert started[:2] == ["flood", "quiet"]


async def test_a_flood_takes_every_place_only_while_no_other_tenant_is_at_work():
    scheduler, started, ends = Scheduler(2, slow_seconds=60), [], asyncio.Event()
    for expected in (["flood", "flood"], ["flood", "quiet"]):
        started.clear()
        ends.clear()
        jobs = [asyncio.create_task(run(scheduler, started, tenant, ends)) for tenant in ["flood"] * 10 + ["quiet"]]
        await asyncio.sleep(0)
        assert started == expected
        ends.set()
        await asyncio.gather(*jobs)


async def test_a_slow_job_gives_up_its_place_but_one_tenant_takes_only_one_spare():
    scheduler, started, ends = Scheduler(1, slow_seconds=0), [], asyncio.Event()
    jobs = [asyncio.create_task(run(scheduler, started, "slow", ends)) for _ in range(5)]
    await eventually(lambda: len(started) == 2)
    jobs.append(asyncio.create_task(run(scheduler, started, "other", ends)))
    await eventually(lambda: started == ["slow", "slow", "other"])
    ends.set()
    await asyncio.gather(*jobs)
