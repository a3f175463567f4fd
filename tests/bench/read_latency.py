"""Time `get_message` against a fresh login and fetch, with the mail server a set round trip away."""

import asyncio
import contextlib
import functools
import socket
import statistics
import time

from imapclient import IMAPClient

from postroom.client import Client
from postroom.contract.ids import MailboxRef
from postroom.dev.ports import LOOPBACK
from tests.bench.rig import Rig, address

ROUND_TRIP = 0.02
READS = 30
FAR = MailboxRef("far", "m0")


async def relay(port: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
    """Pass bytes on half a round trip late. The TCP handshake is not delayed, which favours the fresh login."""
    from_server, to_server = await asyncio.open_connection(LOOPBACK, port)
    later = functools.partial(asyncio.get_running_loop().call_later, ROUND_TRIP / 2)

    async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while data := await source.read(2**20):
                later(sink.write, data)
        later(sink.close)

    await asyncio.gather(pass_on(from_client, to_server), pass_on(from_server, to_client))


async def time_reads(rig: Rig, mails: list[bytes]) -> tuple[float, float]:
    """The median milliseconds of each way. Every read is of another mail, so none comes from a cache."""
    mail = rig.stack.mail
    async with await asyncio.start_server(functools.partial(relay, mail.ports.imaps), LOOPBACK) as server:
        port = server.sockets[0].getsockname()[1]

        def log_in_and_fetch(uid: int) -> None:
            client = IMAPClient(mail.host, port, ssl_context=mail.tls, timeout=60)
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.login(address(FAR), mail.password)
            client.select_folder("INBOX", readonly=True)
            assert client.fetch([uid], ["BODY.PEEK[]"])
            client.shutdown()

        await rig.declare([FAR])
        rig.stack.vault.write_secret(str(FAR), mail.secret(address(FAR)) | {"email_url": f"imaps://{mail.host}:{port}"})
        await asyncio.to_thread(rig.stack.start, "worker")
        await rig.all_watched(1)
        async with rig.listening([FAR]), Client(rig.stack.nats_url, rig.key(FAR.tenant)) as agent:
            await rig.deliver([FAR], mails, READS)
            uids = range(1, READS + 1)
            ours = [await _milliseconds(agent.get_message(uid)) for uid in uids]
            fresh = [await _milliseconds(asyncio.to_thread(log_in_and_fetch, uid)) for uid in uids]
        await asyncio.to_thread(rig.stack.stop, "worker")
        await rig.remove(FAR.tenant)
    return statistics.median(ours), statistics.median(fresh)


async def _milliseconds(work) -> float:
    began = time.monotonic()
    await work
    return 1000 * (time.monotonic() - began)
