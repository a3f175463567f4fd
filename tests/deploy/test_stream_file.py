"""A store comes back whole from its copy, whatever happened to it while it was copied."""

import gzip
import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from postroom.contract import subjects
from postroom.contract.errors import Unavailable
from postroom.deploy.backup import stream_file
from postroom.runtime import stores, stream_configs, streams
from postroom.runtime.streams import delete_message, purge_before, scan, stream_info
from tests.support.core import core_bus

BUCKET = stores.Bucket("copied", 1, mirrored=True)
STREAM = stores.Stream("COPIED", 1, 3600, {"subjects": ["outbox.copied.>"]})


@pytest.fixture(scope="module")
def stack(make_module_stack):
    return make_module_stack([], nats_nodes=3)


@pytest.fixture
async def bus(stack):
    async with core_bus(stack) as bus:
        for name in await stream_configs.stream_names(bus):
            await stream_configs.delete_stream(bus, name)
        yield bus


@pytest.fixture
def file(tmp_path):
    return tmp_path / "copy.gz"


async def create(bus, store, size=2**20):
    await stores.ensure_stream(bus, stores.stream_config(store.stream, size, 1))


async def put(bus, subject, data):
    """A node may not yet have heard of a new stream."""
    await stream_configs.retrying(lambda: bus.store(subject, data))


async def save(bus, store, file):
    return await stream_configs.retrying(lambda: stream_file.save(bus, store, file))


async def load(bus, store, saved, file, mark=0):
    return await stream_configs.retrying(lambda: stream_file.load(bus, store, saved, file, mark))


async def contents(bus, store):
    async def read():
        return [(each.seq, each.subject, each.data) async for each in scan(bus, store.stream.name, ">")]

    return await stream_configs.retrying(read)


def after_each_pull(monkeypatch, work):
    async def pull(*given, pull=streams.pull, **options):
        messages = await pull(*given, **options)
        await work()
        return messages

    monkeypatch.setattr(streams, "pull", pull)


@pytest.mark.parametrize("overwritten", [138, 338, 400])
async def test_no_key_is_lost_when_whole_blocks_are_overwritten_meanwhile(bus, file, monkeypatch, overwritten):
    """A snapshot by NATS 2.10 lacks 83 untouched keys in the first case, and ends at the 166th in the others."""
    await create(bus, BUCKET, 60_000_000)
    old, new = (random.Random(seed).randbytes(10_000) * 10 for seed in (1, 2))
    keys = [f"{BUCKET.prefix}{number}" for number in range(400)]
    for key in keys:
        await put(bus, key, old)
    waiting = keys[:overwritten]

    async def overwrite():
        while waiting:
            await bus.store(waiting.pop(0), new)

    after_each_pull(monkeypatch, overwrite)
    await load(bus, BUCKET, await save(bus, BUCKET, file), file)
    found = {key: data for _, key, data in await contents(bus, BUCKET)}
    assert [key for key in keys[:overwritten] if found.get(key) != new] == []
    assert [key for key in keys[overwritten:] if found.get(key) != old] == []


async def test_a_copy_holds_a_key_at_most_twice_however_often_it_is_written(bus, file, monkeypatch):
    await create(bus, BUCKET)
    await put(bus, key := f"{BUCKET.prefix}busy", b"0")
    values = iter(range(1, 21))

    async def write_on():
        for value in itertools.islice(values, 5):
            await bus.store(key, b"%d" % value)

    after_each_pull(monkeypatch, write_on)
    saved = await save(bus, BUCKET, file)
    assert gzip.decompress(file.read_bytes()).count(key.encode()) == 2
    await load(bus, BUCKET, saved, file)
    assert int((await contents(bus, BUCKET))[0][2]) >= 5


async def test_a_full_bucket_is_loaded_although_its_copy_is_larger_than_its_bound(bus, file, monkeypatch):
    await create(bus, BUCKET, 1500)
    await put(bus, f"{BUCKET.prefix}first", bytes(1000))
    waiting = [f"{BUCKET.prefix}second"]

    async def replace():
        if waiting:
            await purge_before(bus, BUCKET.stream.name, 2)
            await bus.store(waiting.pop(), bytes(1000))

    after_each_pull(monkeypatch, replace)
    await load(bus, BUCKET, await save(bus, BUCKET, file), file)
    assert [key.removeprefix(BUCKET.prefix) for _, key, _ in await contents(bus, BUCKET)] == ["first", "second"]


async def test_a_bucket_gets_its_settings_and_its_mark_back_and_repeats_nothing_to_listeners(bus, file):
    await create(bus, BUCKET)
    for key, data in [("a", b"1"), ("a", b"2"), ("a", b"3"), ("b", b""), ("c", b"line\n\nline\n")]:
        await put(bus, BUCKET.prefix + key, data)
    saved = await save(bus, BUCKET, file)
    changes = await bus.client.subscribe(subjects.changed(BUCKET.name))
    assert await load(bus, BUCKET, saved, file, mark=4) == 2
    assert [(seq, data) for seq, _, data in await contents(bus, BUCKET)] == [
        (1, b"3"),
        (2, b""),
        (3, b"line\n\nline\n"),
    ]
    assert (await stream_configs.stream_json(bus, BUCKET.stream.name))["config"] == saved.config
    await bus.store(f"{BUCKET.prefix}d", b"new")
    assert (await changes.next_msg(10)).data == b"new"


@pytest.mark.parametrize("erased", [[], [1], [1, 2, 3, 5, 6, 9, 10], range(1, 11)])
async def test_the_messages_of_a_stream_keep_their_numbers(bus, file, erased):
    await create(bus, STREAM)
    for number in range(1, 11):
        await put(bus, f"outbox.copied.{number}", b"%d" % number)
    for seq in erased:
        await delete_message(bus, STREAM.name, seq)
    before = await contents(bus, STREAM)
    await load(bus, STREAM, await save(bus, STREAM, file), file)
    assert await contents(bus, STREAM) == before
    assert await bus.store("outbox.copied.next", b"11") == 11


async def test_what_has_expired_since_the_copy_is_left_out(bus, file, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return between + timedelta(seconds=STREAM.max_age)

    await create(bus, STREAM)
    await put(bus, "outbox.copied.old", b"old")
    between = datetime.now(UTC)
    await put(bus, "outbox.copied.new", b"new")
    saved = await save(bus, STREAM, file)
    monkeypatch.setattr(stream_file, "datetime", Later)
    await load(bus, STREAM, saved, file)
    assert await contents(bus, STREAM) == [(2, "outbox.copied.new", b"new")]


async def test_a_load_that_loses_a_write_says_so_and_the_next_starts_afresh(bus, file, monkeypatch):
    async def store(subject, data, headers, store=bus.store):
        if data == b"2":
            raise Unavailable("JetStream did not answer in time.")
        return await store(subject, data, headers)

    await create(bus, STREAM)
    for number in (1, 2, 3):
        await put(bus, "outbox.copied.one", b"%d" % number)
    saved = await save(bus, STREAM, file)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(bus, "store", store)
        await stream_file.load(bus, STREAM, saved, file, 0)
    assert stores.RESTORING in (await stream_info(bus, STREAM.name)).config.metadata
    await load(bus, STREAM, saved, file)
    assert [(seq, data) for seq, _, data in await contents(bus, STREAM)] == [(1, b"1"), (2, b"2"), (3, b"3")]
