"""JetStream's streams and consumers: read and erase messages one by one, by pulling, or by scanning a range."""

import contextlib
import json
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from nats import errors as nats_errors
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy, StreamInfo

from postroom.contract.errors import Unavailable
from postroom.runtime.bus import TIMEOUT, Bus, JetStreamError

MESSAGE_OVERHEAD = 30
"""What JetStream stores for a message beside its subject, headers and data."""
ACK, IN_PROGRESS = Msg.Ack.Ack, Msg.Ack.Progress
_NO_MESSAGE, _NO_CONSUMER = 10037, 10014
_CONSUMERS_A_PAGE = 256
_SILENT_SECONDS, _FAR_BEHIND = 10, 10_000
_STOPPED = "JetStream stopped delivering. Try again shortly."


@dataclass(frozen=True, slots=True)
class Stored:
    subject: str
    seq: int
    data: bytes
    time: datetime


def nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def nak(seconds: float) -> bytes:
    """Has a delivery come again. nats-py's `Msg.nak` needs the message itself, and waits for no answer."""
    return b'-NAK {"delay": %d}' % nanoseconds(seconds) if seconds else b"-NAK"


async def stream_info(bus: Bus, stream: str, subjects: str | None = None) -> StreamInfo:
    with bus.jetstream() as jetstream:
        return await jetstream.stream_info(stream, subjects)


def used_ratio(info: StreamInfo) -> float:
    return info.state.bytes / (info.config.max_bytes or 1)


def missing_copies(info: StreamInfo) -> int:
    """A follower is often a moment behind, so only one that is silent or has fallen far behind counts."""
    followers = (info.cluster.replicas if info.cluster else None) or ()
    working = sum(
        not each.offline and (each.active or 0) < nanoseconds(_SILENT_SECONDS) and (each.lag or 0) < _FAR_BEHIND
        for each in followers
    )
    return max((info.config.num_replicas or 1) - 1 - working, 0)


async def last_seq(bus: Bus, stream: str) -> int:
    return (await stream_info(bus, stream)).state.last_seq


async def subject_counts(bus: Bus, stream: str, subject: str) -> dict[str, int]:
    """The stored subjects that match `subject`, up to 100,000. Meant for narrow filters: the answer is one message."""
    return (await stream_info(bus, stream, subject)).state.subjects or {}


async def get_stored(
    bus: Bus, stream: str, *, seq: int | None = None, last_by_subj: str | None = None
) -> Stored | None:
    """The message at `seq`, or the last on a subject; with both, the first on that subject from `seq` on."""
    with _unless_missing(_NO_MESSAGE), bus.jetstream() as jetstream:
        found = await jetstream.get_msg(stream, seq, last_by_subj, next=bool(seq and last_by_subj))
        return Stored(found.subject or "", found.seq or 0, found.data or b"", cast(datetime, found.time))
    return None


async def purge(bus: Bus, stream: str, subject: str, *, up_to: int | None = None) -> None:
    """Erase the messages on `subject`; with `up_to`, only those up to that sequence number."""
    with bus.jetstream() as jetstream:
        await jetstream.purge_stream(stream, up_to + 1 if up_to else None, subject)


async def purge_before(bus: Bus, stream: str, seq: int) -> None:
    """Erase all earlier messages. If that leaves none, the next to be stored gets `seq`."""
    with bus.jetstream() as jetstream:
        await jetstream.purge_stream(stream, seq)


async def delete_message(bus: Bus, stream: str, seq: int) -> None:
    # nats-py's `delete_msg` always has the server overwrite the bytes, which rewrites a whole block on disk.
    await bus.api(f"STREAM.MSG.DELETE.{stream}", {"seq": seq, "no_erase": True})


async def find_consumer(bus: Bus, stream: str, name: str) -> ConsumerInfo | None:
    with _unless_missing(_NO_CONSUMER), bus.jetstream() as jetstream:
        return cast(ConsumerInfo, await jetstream.consumer_info(stream, name))
    return None


async def list_consumers(bus: Bus, stream: str) -> list[ConsumerInfo]:
    found: list[ConsumerInfo] = []
    with bus.jetstream() as jetstream:
        while len(page := await jetstream.consumers_info(stream, len(found))) == _CONSUMERS_A_PAGE:
            found += page
    return found + page


def first_unfinished(consumer: ConsumerInfo) -> int:
    """The sequence number below which the consumer has acknowledged all that is for it."""
    finished = consumer.ack_floor if consumer.num_ack_pending else consumer.delivered
    return max(finished.stream_seq + 1 if finished else 1, consumer.config.opt_start_seq or 0)


async def put_consumer(bus: Bus, stream: str, config: ConsumerConfig) -> ConsumerInfo:
    with bus.jetstream() as jetstream:
        return await jetstream.add_consumer(stream, config)


async def delete_consumer(bus: Bus, stream: str, name: str) -> None:
    with _unless_missing(_NO_CONSUMER), bus.jetstream() as jetstream:
        await jetstream.delete_consumer(stream, name)


@contextlib.contextmanager
def _unless_missing(number: int) -> Iterator[None]:
    try:
        yield
    except JetStreamError as error:
        if error.number != number:
            raise


async def pull(
    bus: Bus, stream: str, consumer: str, batch: int, *, wait: float = 0, max_bytes: int = 8 * 2**20
) -> list[Msg]:
    """What the consumer has now, up to `batch`; if it has nothing, the first to come within `wait` seconds.

    nats-py's `fetch` has no bound in bytes, and keeps late messages for the next call, which may never come.
    """
    request = {"batch": batch, "no_wait": True, "expires": nanoseconds(wait), "max_bytes": max_bytes}
    messages: list[Msg] = []
    expected = batch
    try:
        inbox = await bus.client.subscribe(bus.client.new_inbox())
        try:
            await bus.publish(
                f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}", json.dumps(request).encode(), inbox.subject
            )
            while len(messages) < expected:
                message = await inbox.next_msg(wait + (1 if messages else 2))
                if message.reply:
                    messages.append(message)
                elif (status := message.headers or {}).get("Status") == "503":
                    raise Unavailable(_STOPPED)
                else:
                    # A status ends the pull. A cluster of a later NATS than 2.10 may send it ahead of the messages.
                    expected, wait = batch - int(status.get("Nats-Pending-Messages", batch)), 0
        finally:
            await inbox.unsubscribe()
    except (nats_errors.Error, TimeoutError):
        if not messages:
            raise Unavailable(_STOPPED) from None
    return messages


async def scan(
    bus: Bus, stream: str, subject: str, *, start: int | datetime = 1, batch: int = 500
) -> AsyncGenerator[Stored, None]:
    """Every message on `subject` from `start` to the stream's end, in order and with no gap, or `Unavailable`."""
    async with _reader(bus, stream, [subject], start) as reader:
        seq = reader.delivered.stream_seq if reader.delivered else 0
        async for message in _read(bus, reader, batch):
            seq = message.metadata.sequence.stream
            yield Stored(message.subject, seq, message.data, message.metadata.timestamp)
    async for found in _unread(bus, stream, subject, seq):
        if found.time >= start if isinstance(start, datetime) else found.seq >= start:
            yield found


async def scan_sizes(bus: Bus, stream: str, subject: str, start: int) -> AsyncGenerator[tuple[int, int], None]:
    """As `scan`, but only each message's sequence number and the bytes that it takes. No data is sent."""
    async with _reader(bus, stream, [subject], start, headers_only=True) as reader:
        async for message in _read(bus, reader, 500):
            headers = message.headers or {}
            data_size = int(headers.pop("Nats-Msg-Size"))
            header_size = sum(len(name) + len(value) + 4 for name, value in headers.items()) + 16 * bool(headers)
            yield message.metadata.sequence.stream, MESSAGE_OVERHEAD + len(message.subject) + header_size + data_size


async def subjects_from(bus: Bus, stream: str, start: int) -> set[str]:
    """Those of all messages from `start` on, also of a key that is overwritten meanwhile. Hardly any data is sent."""
    found, seq = set(), start - 1
    async with _reader(bus, stream, [">"], start, headers_only=True) as reader:
        async for message in _read(bus, reader, 500):
            found.add(message.subject)
            seq = message.metadata.sequence.stream
    return found | {each.subject async for each in _unread(bus, stream, ">", seq)}


async def first_time(bus: Bus, stream: str, subjects: list[str], start: int) -> datetime | None:
    """When the first message on these subjects, at or after `start`, was stored."""
    async with _reader(bus, stream, subjects, start, headers_only=True) as reader:
        async for message in _read(bus, reader, 1):
            return message.metadata.timestamp
    return None


async def count_from(bus: Bus, stream: str, subject: str, start: int | datetime) -> int:
    """How many messages on `subject` lie at or after `start`. None is read."""
    async with _reader(bus, stream, [subject], start) as reader:
        return reader.num_pending or 0


@contextlib.asynccontextmanager
async def _reader(
    bus: Bus, stream: str, subjects: list[str], start: int | datetime, *, headers_only: bool = False
) -> AsyncIterator[ConsumerInfo]:
    config = ConsumerConfig(
        name=f"scan-{secrets.token_hex(8)}",
        ack_policy=AckPolicy.NONE,
        headers_only=headers_only,
        mem_storage=True,
        num_replicas=1,
        inactive_threshold=6 * TIMEOUT,
    )
    if isinstance(start, datetime):
        config = config.evolve(deliver_policy=DeliverPolicy.BY_START_TIME, opt_start_time=start)
    else:
        config = config.evolve(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=max(start, 1))
    # With a list of filters, even of one, NATS 2.10 reads a whole block from disk for each older message.
    config = config.evolve(filter_subjects=subjects) if subjects[1:] else config.evolve(filter_subject=subjects[0])
    # nats-py would put the filter into the subject of this request, which no service is permitted.
    request = {"stream_name": stream, "config": config.as_dict()}
    reader = ConsumerInfo.from_response(await bus.api(f"CONSUMER.CREATE.{stream}.{config.name}", request))
    try:
        yield reader
    finally:
        with contextlib.suppress(Unavailable):  # Nobody waits for the answer: an idle reader expires anyway.
            await bus.publish(f"$JS.API.CONSUMER.DELETE.{stream}.{reader.name}", reply=bus.client.new_inbox())


async def _read(bus: Bus, reader: ConsumerInfo, batch: int) -> AsyncIterator[Msg]:
    count, pending = 0, reader.num_pending
    while pending:
        messages = await pull(bus, reader.stream_name, reader.name, min(batch, pending))
        if not messages:  # What was pending may have been overwritten or have expired since.
            with bus.jetstream() as jetstream:
                delivered = (await jetstream.consumer_info(reader.stream_name, reader.name)).delivered
            if not delivered or delivered.consumer_seq != count:
                raise Unavailable(_STOPPED)
            return
        for message in messages:
            count += 1
            if message.metadata.sequence.consumer != count:
                raise Unavailable(_STOPPED)
            pending = message.metadata.num_pending
            yield message


async def _unread(bus: Bus, stream: str, subject: str, seq: int) -> AsyncIterator[Stored]:
    """What follows `seq`, where a reader has ended. The leader has all that was acknowledged.

    The reader may have been on a node that is behind. And it counts an overwritten key as gone a moment before it
    counts the new value, so the end is asked for only now.
    """
    end = await last_seq(bus, stream)
    while seq < end and (found := await get_stored(bus, stream, seq=seq + 1, last_by_subj=subject)):
        seq = found.seq
        yield found
