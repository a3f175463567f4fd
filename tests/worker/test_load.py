"""The worst mail that is allowed, on a worker with its default settings. `pytest -s` prints the figures.

The event loop's work is measured as its thread's CPU time, which a busy machine does not stretch.
"""

import asyncio
import base64
import contextlib
import sys

import psutil
import pytest

from postroom.contract.errors import RateLimited
from postroom.mail.limits import MAIL_BYTES, MIB
from tests.bench.usage import event_loop_seconds, family
from tests.support.stacks import running_stack
from tests.support.waiting import eventually
from tests.worker.rig import letter

CHART_LIMIT = 1024 * MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's data")


@pytest.fixture(scope="module")
def stack(installed_servers, tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("load"), ["worker", "leases"], forked=False) as private:
        yield private


@contextlib.asynccontextmanager
async def within_the_chart_s_memory(stack, what):
    peak = 0

    async def sample():
        nonlocal peak
        while True:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in family([stack.process("worker").pid])))
            await asyncio.sleep(0.02)

    sampling = asyncio.create_task(sample())
    try:
        yield
    finally:
        sampling.cancel()
    print(f"{what}: at most {peak // MIB} MiB")
    assert 0 < peak < CHART_LIMIT


@contextlib.contextmanager
def within_loop_seconds(stack, most, what):
    before = event_loop_seconds(worker := stack.process("worker").pid)
    yield
    used = event_loop_seconds(worker) - before
    print(f"{what}: {used:.2f} s of the event loop")
    assert used < most


def with_file(size):
    line = base64.b64encode(bytes(range(57))) + b"\r\n"
    fields = {"Content_Type": "application/octet-stream", "Content_Transfer_Encoding": "base64"}
    head = letter(body="", Content_Disposition="attachment; filename=a.bin", **fields)
    return head + line * ((size - len(head)) // len(line))


async def announced(rigs, count):
    async def check():
        found = [each.data for rig in rigs for each in await rig.events("message")]
        assert len(found) == count
        return found

    return await eventually(check, timeout=180, interval=0.2)


async def test_ten_mails_of_48_mb_at_once_are_read_whole_within_the_memory(stack, make_rig):
    rigs, mail = [make_rig({"a": {}, "b": {}}) for _ in range(5)], with_file(48 * 10**6)
    for rig in rigs:
        for name in rig.mailboxes:
            rig.fill([mail], mailbox=name)
    async with within_the_chart_s_memory(stack, "ten mails of 48 MB"):
        await asyncio.gather(*(rig.start() for rig in rigs))
        found = await announced(rigs, 10)
    assert all(each.attachments[0].size > 35 * 10**6 and not each.warnings for each in found)


async def test_13_mb_of_flowed_text_to_four_tenants_is_read_within_the_memory(stack, make_rig):
    rigs = [make_rig() for _ in range(4)]
    for rig in rigs:
        rig.fill([letter(body="a \r\n>b\r\n" * 1_625_000, Content_Type="text/plain; format=flowed")])
    async with within_the_chart_s_memory(stack, "13 MB of flowed text to four tenants"):
        await asyncio.gather(*(rig.start() for rig in rigs))
        await announced(rigs, 4)


async def test_the_source_of_a_mail_of_128_mib_is_given_and_one_byte_more_is_refused(make_rig):
    rig, mail = make_rig(), with_file(MAIL_BYTES).ljust(MAIL_BYTES, b"x")
    rig.fill([mail, mail + b"x"], seen=True)
    await rig.start()
    for offset in (0, 4 * MIB - 100, MAIL_BYTES - 1000):
        chunk = await rig.call("get_raw", uid=1, offset=offset, length=2000)
        assert (base64.b64decode(chunk.data), chunk.size) == (mail[offset : offset + 2000], MAIL_BYTES)
    assert chunk.next_offset is None and (await rig.refusal("get_raw", uid=2)).code == "too_large"


async def test_150_mails_with_crafted_headers_leave_the_event_loop_free(stack, make_rig):
    many = ",\r\n ".join(f"=?utf-8?q?n?= <a{number}@bücher.test>" for number in range(200))
    references = "\r\n ".join(f"<{number}@evil.test>" for number in range(1500))
    rig = make_rig(intake=["evil.test"])
    rig.fill([letter(str(number), "eve@evil.test", To=many, Cc=many, References=references) for number in range(150)])
    with within_loop_seconds(stack, 3, "150 crafted mails, announced and listed"):
        await rig.start()
        await announced([rig], 150)
        assert (await rig.call("list_unread", limit=150)).messages


async def test_a_thread_of_500_mails_leaves_the_event_loop_free(stack, make_rig):
    rig = make_rig()
    ids = [f"<mail-{number}@partner.test>" for number in range(500)]
    mails = (letter(Message_ID=own, References="\r\n ".join(ids[:number]) or None) for number, own in enumerate(ids))
    rig.fill(mails, seen=True)
    await rig.start()
    with within_loop_seconds(stack, 5, "a thread of 500 mails, read twice"):
        assert len((await rig.call("get_thread", uid=1, limit=200)).messages) > 20
        assert (await rig.call("get_thread", uid=1, format="transcript")).transcript.count("Hello there.") > 20


async def test_events_threads_and_attachments_of_large_mail_together_stay_within_the_memory(stack, make_rig):
    """One emoji makes Python hold each character of a text in four bytes."""
    rigs, file = [make_rig({"long": {}, "large": {}}) for _ in range(4)], with_file(34 * 10**6)
    text = "😀" + ("x" * 70 + "\r\n") * 3500
    for rig in rigs:
        rig.fill([letter(body=text, References="<first@x>") for _ in range(25)], mailbox="long")
        rig.fill([file], mailbox="large")

    async def ask(rig, action, **request):
        """A call that waits too long for its memory is told to come again, and the SDK does."""
        async with asyncio.timeout(180):
            while True:
                with contextlib.suppress(RateLimited):
                    return await rig.call(action, timeout=120, **request)

    async def work(rig):
        await rig.start()
        thread, attachment = await asyncio.gather(
            ask(rig, "get_thread", mailbox="long", uid=1, format="transcript"),
            ask(rig, "get_attachment", mailbox="large", uid=1, index=0),
        )
        assert thread.truncated and attachment.size > 24 * 10**6

    async with within_the_chart_s_memory(stack, "events, threads and attachments for four tenants"):
        await asyncio.gather(*map(work, rigs))
        await announced(rigs, 4 * 26)
