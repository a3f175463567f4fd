"""The storage layer on a real NATS, with the services' own permissions."""

import asyncio
import random
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from postroom.contract.errors import Invalid, NotFound, Unavailable
from postroom.contract.results import Counted
from postroom.contract.wire import CHUNK_SIZE
from postroom.runtime import stores, streams
from postroom.runtime.blobs import Blobs
from postroom.runtime.mirror import Mirror
from postroom.runtime.registry import FORMAT_KEY, Registry
from postroom.runtime.table import Outdated, Table
from tests.support.core import core_bus
from tests.support.waiting import eventually


@pytest.fixture
async def bucket(bus):
    made = stores.Bucket("trial", 1, mirrored=True)
    await stores.ensure_stream(bus, stores.stream_config(made.stream, 4 * 2**20, 1))
    yield made
    await bus.api(f"STREAM.DELETE.{made.stream.name}")


async def test_changes_made_at_once_are_all_kept(bus, bucket):
    table = Table(bus, bucket, Counted)
    await asyncio.gather(*(table.change("n", lambda n: Counted(count=n.count + 1 if n else 1)) for _ in range(10)))
    value, revision = await table.read("n")
    assert value.count == 10
    with pytest.raises(Outdated):
        await table.put("n", value, revision - 1)


async def test_a_change_never_rests_on_a_kept_row_that_another_process_has_replaced(bus, bucket):
    mine, other = Table(bus, bucket, Counted, recent=1), Table(bus, bucket, Counted)

    def refuse_one(n):
        if n.count == 1:
            raise Invalid("It is one.")
        return n

    for edit, expected in ((lambda n: Counted(count=n.count + 1), 6), (lambda n: n, 5), (refuse_one, 5)):
        await mine.put("n", Counted(count=1))
        await other.put("n", Counted(count=5))
        assert mine.recent("n").value.count == 1
        assert (await mine.change("n", edit)).count == (await other.get("n")).count == expected


@pytest.mark.parametrize("on_the_node", [0, 1, 3])
@pytest.mark.parametrize("start", [1, 2, datetime(2020, 1, 1, tzinfo=UTC)])
async def test_a_scan_on_a_node_that_is_behind_misses_nothing(bus, bucket, monkeypatch, on_the_node, start):
    """A node cannot be made to lag to order, so the reader is stopped early."""
    for key in ("a.1", "a.2", "b.1", "a.3", "b.2"):
        await Table(bus, bucket, Counted).put(key, Counted(count=1))
    whole = streams._read

    async def behind(*reading):
        for message in [each async for each in whole(*reading)][:on_the_node]:
            yield message

    monkeypatch.setattr(streams, "_read", behind)
    found = streams.scan(bus, bucket.stream.name, f"{bucket.prefix}a.*", start=start)
    assert [each.seq async for each in found] == ([2, 4] if start == 2 else [1, 2, 4])


async def test_a_scan_gives_nats_one_filter_and_not_a_list(bus, bucket):
    """With a list, NATS 2.10 reads older messages thirty times as slowly."""
    await Table(bus, bucket, Counted).put("a", Counted(count=1))
    name = bucket.stream.name
    readers = [
        [(each.config.filter_subject, each.config.filter_subjects) for each in await streams.list_consumers(bus, name)]
        async for _ in streams.scan(bus, name, f"{bucket.prefix}*")
    ]
    assert readers == [[(f"{bucket.prefix}*", None)]]


async def test_a_blob_is_read_whole_or_not_at_all(bus, bucket):
    blobs, data = Blobs(bus, bucket), random.Random(1).randbytes(CHUNK_SIZE + 1)
    blob = await blobs.put("a", data)
    assert await blobs.get(blob) == data
    await blobs.put_chunk("a", 1, b"!")
    with pytest.raises(NotFound):
        await blobs.get(blob)


async def test_a_full_store_refuses_the_write_and_a_lower_bound_drops_nothing(bus, bucket):
    blobs = Blobs(bus, bucket)
    kept = await blobs.put("a", bytes(3 * 2**20))
    with pytest.raises(Unavailable):
        await blobs.put("b", bytes(2 * 2**20))
    await stores.ensure_stream(bus, stores.stream_config(bucket.stream, 2**20, 1))
    assert len(await blobs.get(kept)) == kept.size


async def test_a_store_of_a_later_format_is_not_opened(bus, bucket):
    config = stores.stream_config(bucket.stream, 2**20, 1)
    await bus.api(f"STREAM.UPDATE.{config['name']}", config | {"metadata": {"postroom_format": str(stores.FORMAT + 1)}})
    with pytest.raises(Invalid, match="Upgrade it"):
        await stores.ensure_stream(bus, config)


async def test_a_mirror_catches_up_follows_and_starts_over_after_a_restore(bus, bucket):
    table, seen = Table(bus, bucket, Counted), {}

    async def apply(key, data, _revision):
        seen[key] = data

    await asyncio.gather(*(table.put(f"k{count}", Counted(count=count)) for count in range(30)))
    await Mirror(bus, bucket, apply).start()
    assert len(seen) == 30
    await table.delete("k0")
    await eventually(lambda: not seen["k0"])

    await bus.api(f"STREAM.DELETE.{bucket.stream.name}")
    await stores.ensure_stream(bus, stores.stream_config(bucket.stream, 2**20, 1))
    await table.put("restored", Counted(count=1))
    await eventually(lambda: [key for key, data in seen.items() if data] == ["restored"])


async def test_the_registry_follows_a_restore_that_has_no_note_of_a_migration(bus):
    registry, changes = Registry(bus), []
    registry.on_change(lambda: changes.append(True))
    await registry._apply(FORMAT_KEY, b"", 0)
    assert changes


@pytest.mark.parametrize(
    ("user", "subject"),
    [
        ("worker", "$KV.registry.key.x"),
        ("worker", "$KV.outbox.acme.x"),
        ("worker", "outbox.acme.support"),
        ("sender", "$KV.bodies.acme.support.x.0"),
        ("sender", "$JS.API.STREAM.MSG.GET.EVENTS"),
        ("leases", "$JS.API.STREAM.MSG.GET.EVENTS"),
        ("leases", "$JS.API.STREAM.MSG.GET.KV_bodies"),
        ("policy", "leases.issue"),
    ],
)
async def test_a_service_reaches_only_what_its_job_needs(stack, user, subject):
    async with core_bus(stack, user) as bus:
        await bus.publish(subject)
        await eventually(lambda: "permissions violation" in str(bus.client.last_error).lower())


def test_only_the_runtime_calls_jetstreams_own_api():
    package = Path(stores.__file__).parents[1]
    raw = re.compile(r"bus\.(api|jetstream)\(|\$JS\.API")
    assert {file.parent.name for file in package.rglob("*.py") if raw.search(file.read_text())} == {"runtime"}
