"""Copy a store to a file and back, message by message.

JetStream's own snapshots are not used. If a block of messages empties while one is read, NATS 2.10 skips the next block
or stops there, and still reports success. That happens in any store whose messages expire or are overwritten.

A file is gzip. Each message in it is a line of JSON, the data, and a line break. Headers are not kept.
"""

import gzip
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from postroom.contract.errors import Unavailable
from postroom.contract.wire import Model
from postroom.deploy.backup.manifest import SavedStream
from postroom.runtime import stores, stream_configs
from postroom.runtime.batches import in_batches
from postroom.runtime.bus import Bus
from postroom.runtime.stores import Bucket, Store
from postroom.runtime.streams import Stored, get_stored, purge, purge_before, scan, subjects_from

_WRITES_AT_ONCE = 64
_WHILE_LOADING = {
    "num_replicas": 1,  # So a backup fits any NATS. Policy adds the other copies at its start.
    "max_bytes": -1,  # A copy of a full bucket also holds keys that were erased while it was made.
    "republish": None,  # An agent that is still connected must not get a week's events again.
    "deny_purge": False,
}


class _Entry(Model):
    seq: int
    time: datetime
    subject: str
    size: int


async def save(bus: Bus, store: Store, file: Path) -> SavedStream:
    """Write every message that the store holds now, or for a key a later value. One that is erased may be left out."""
    found = await stream_configs.stream_json(bus, store.stream.name)
    saved = SavedStream(config=found["config"], last_seq=found["state"]["last_seq"])
    with gzip.open(file, "wb", compresslevel=1) as output:
        async for each in _messages(bus, store, saved.last_seq):
            entry = _Entry(seq=each.seq, time=each.time, subject=each.subject, size=len(each.data))
            output.write(b"%s\n%s\n" % (entry.model_dump_json().encode(), each.data))
    return saved


async def load(bus: Bus, store: Store, saved: SavedStream, file: Path, mark: int) -> int:
    """Create the store anew from the file. Returns the sequence number that now stands for `mark`.

    A stream's messages keep their numbers, because other records name them. A bucket's are numbered from 1.
    """
    name = store.stream.name
    await stream_configs.delete_stream(bus, name)
    await stream_configs.create_stream(bus, stream_configs.as_unfinished(saved.config | _WHILE_LOADING))
    messages = _read(file, store.stream.max_age)
    if isinstance(store, Bucket):
        mark = await _load_bucket(bus, messages, mark)
    else:
        await _load_stream(bus, store, messages, saved.last_seq)
    size = (await stream_configs.stream_json(bus, name))["state"]["bytes"]
    bound = max(saved.config["max_bytes"], size)  # NATS would drop what does not fit.
    await stream_configs.update_stream(bus, saved.config | {"num_replicas": 1, "max_bytes": bound})
    return mark


async def _messages(bus: Bus, store: Store, end: int) -> AsyncIterator[Stored]:
    name = store.stream.name
    async with aclosing(scan(bus, name, ">")) as messages:
        async for each in messages:
            if each.seq > end:
                break
            yield each
    if isinstance(store, Bucket):
        # A key that was overwritten before its turn lies beyond the end. Reading on might never catch up with a writer.
        for subject in await subjects_from(bus, name, end + 1):
            if latest := await get_stored(bus, name, last_by_subj=subject):
                yield latest


def _read(file: Path, max_age: float) -> Iterator[Stored]:
    """Without those that have expired since. The others' age starts again, because only NATS can date a message."""
    now = datetime.now(UTC)
    with gzip.open(file) as source:
        for entry in map(_Entry.model_validate_json, source):
            data = source.read(entry.size + 1)[:-1]
            if not max_age or now - entry.time < timedelta(seconds=max_age):
                yield Stored(entry.subject, entry.seq, data, entry.time)


async def _load_bucket(bus: Bus, messages: Iterator[Stored], mark: int) -> int:
    up_to_mark = 0

    def writes() -> Iterator[tuple[str, bytes]]:
        nonlocal up_to_mark
        for each in messages:
            up_to_mark += each.seq <= mark
            yield each.subject, each.data

    await _store_in_order(bus, writes(), 1, if_empty={"KV-Operation": "DEL"})
    return up_to_mark


async def _load_stream(bus: Bus, stream: stores.Stream, messages: Iterator[Stored], end: int) -> None:
    """NATS can only skip numbers in an empty stream. So later gaps get empty messages, which are then erased."""
    gap = stream.config["subjects"][0].replace(">", "gap")
    first = next(messages, None)
    start = first.seq if first else end + 1

    def writes() -> Iterator[tuple[str, bytes]]:
        seq = start
        for each in itertools.chain([first] if first else [], messages):
            yield from itertools.repeat((gap, b""), each.seq - seq)
            yield each.subject, each.data
            seq = each.seq + 1
        yield from itertools.repeat((gap, b""), end + 1 - seq)

    await purge_before(bus, stream.name, start)
    await _store_in_order(bus, writes(), start)
    await purge(bus, stream.name, gap)


async def _store_in_order(
    bus: Bus, writes: Iterator[tuple[str, bytes]], seq: int, if_empty: dict[str, str] | None = None
) -> None:
    """`seq` is the number that the first must get."""
    while some := list(itertools.islice(writes, _WRITES_AT_ONCE)):
        storing = (bus.store(subject, data, None if data else if_empty) for subject, data in some)
        if await in_batches(storing, _WRITES_AT_ONCE) != list(range(seq, seq + len(some))):
            raise Unavailable("Something else wrote to NATS during the restore. Stop it, and restore again.")
        seq += len(some)
