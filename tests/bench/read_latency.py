"""Time `get_message` against the baseline's own, with the mail server a set round trip away."""

import asyncio
import contextlib
import functools
import statistics
import time

from postroom.client import Client
from postroom.contract.ids import MailboxRef
from postroom.dev.ports import LOOPBACK
from tests.bench.engines import GET_MESSAGE, Baseline
from tests.bench.mails import Workload
from tests.bench.rig import Rig, address
from tests.support.core import core_bus

ROUND_TRIP = 0.02
READS = 30
FAR = MailboxRef("far", "m0")


async def relay(port: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
    """Pass bytes on half a round trip late."""
    from_server, to_server = await asyncio.open_connection(LOOPBACK, port)
    later = functools.partial(asyncio.get_running_loop().call_later, ROUND_TRIP / 2)

    async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while data := await source.read(2**20):
                later(sink.write, data)
        later(sink.close)

    await asyncio.gather(pass_on(from_client, to_server), pass_on(from_server, to_client))


async def time_reads(rig: Rig, given: list[bytes] | None) -> tuple[float, float]:
    """The median milliseconds of Postroom and of the baseline. Every read is of another mail, so none is cached."""
    mail, uids = rig.stack.mail, range(1, READS + 1)
    async with await asyncio.start_server(functools.partial(relay, mail.ports.imaps), LOOPBACK) as server:
        port = server.sockets[0].getsockname()[1]
        await rig.declare([FAR])
        rig.stack.vault.write_secret(str(FAR), mail.secret(address(FAR)) | {"email_url": f"imaps://{mail.host}:{port}"})
        await asyncio.to_thread(rig.stack.start, "worker")
        await rig.all_watched(1)
        async with rig.listening([FAR]), Client(rig.stack.nats_url, rig.key(FAR.tenant)) as agent:
            await rig.deliver([FAR], Workload(given=given).take([FAR], READS))
            ours = [await _milliseconds(agent.get_message(uid)) for uid in uids]
        await asyncio.to_thread(rig.stack.stop, "worker")
        await rig.remove(FAR.tenant)
        baseline = Baseline(rig, port)
        try:
            await baseline.watch([FAR])
            async with core_bus(rig.stack, "policy") as bus:
                subject = f"{GET_MESSAGE}.{FAR}"
                theirs = [await _milliseconds(bus.request(subject, b"%d" % uid)) for uid in uids]
        finally:
            await baseline.stop()
    return statistics.median(ours), statistics.median(theirs)


async def _milliseconds(work) -> float:
    began = time.monotonic()
    await work
    return 1000 * (time.monotonic() - began)
