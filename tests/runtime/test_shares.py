"""Tenants' shares of a store, on a real NATS."""

import asyncio
import contextlib
import secrets
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.policy.settings import PolicySettings
from postroom.runtime import share_count, stores
from postroom.runtime.shares import Fill, OverShare, Shares
from postroom.runtime.streams import delete_message, purge, stream_info
from tests.support.waiting import eventually

MIB = 2**20
CHUNK = 50_000


@pytest.fixture
async def store(bus):
    made = stores.Bucket(f"trial{secrets.token_hex(4)}", 1, holds="trials")
    await stores.ensure_stream(bus, stores.stream_config(made.stream, 8 * MIB, 1))
    yield made
    await bus.api(f"STREAM.DELETE.{made.stream.name}")


def replica(bus, tenants=4):
    return Shares(bus, SimpleNamespace(tenants=dict.fromkeys(range(tenants))))


async def write(bus, shares, store, tenant, key=None):
    await shares.take(store, tenant, CHUNK)
    await bus.store(f"{store.prefix}{tenant}.{key or secrets.token_hex(4)}", bytes(CHUNK))


async def flood(bus, shares, store, tenant):
    with pytest.raises(OverShare, match="share of the storage for trials"):
        while True:
            await write(bus, shares, store, tenant)


async def stored_bytes(bus, store):
    return (await stream_info(bus, store.stream.name)).state.bytes


async def test_a_flood_through_many_replicas_stops_at_its_share_and_leaves_room_for_others(bus, store):
    async def has_most_of_its_share():
        await asyncio.gather(*(flood(bus, replica(bus), store, "loud") for _ in range(4)))
        return await stored_bytes(bus, store) > 0.55 * 8 * MIB

    await eventually(has_most_of_its_share, interval=0.5)
    assert await stored_bytes(bus, store) < 0.65 * 8 * MIB
    shares = replica(bus)
    for _ in range(5):
        await write(bus, shares, store, "quiet")
    assert (await shares.usage(store, "loud")).is_tight
    assert not (await shares.usage(store, "quiet")).is_tight


async def test_what_a_process_has_just_written_counts_before_it_looks_again(bus, store):
    shares = replica(bus)
    for written in range(1, 5):
        await write(bus, shares, store, "loud")
        assert (await shares.rough_usage(store, "loud")).used >= written * CHUNK


async def test_rough_usage_finds_a_flood_through_another_replica(bus, store):
    shares = replica(bus)
    assert not (await shares.rough_usage(store, "loud")).is_tight
    await flood(bus, replica(bus), store, "loud")

    async def is_tight():
        return (await shares.rough_usage(store, "loud")).is_tight

    await eventually(is_tight)
    assert not (await shares.rough_usage(store, "quiet")).is_tight


async def test_room_comes_back_by_itself_when_messages_go(bus, store):
    shares = replica(bus)
    await flood(bus, shares, store, "loud")
    await purge(bus, store.stream.name, f"{store.prefix}loud.>")

    async def has_room():
        with contextlib.suppress(OverShare):
            await shares.take(store, "loud", 4 * MIB)
            return True

    await eventually(has_room)


async def test_bytes_that_were_stored_without_a_booking_are_found(bus, store):
    for index in range(100):
        await bus.store(f"{store.prefix}old.{index}", bytes(CHUNK))
    shares = replica(bus)

    async def is_counted():
        return (await shares.usage(store, "old")).used == await stored_bytes(bus, store)

    await eventually(is_counted)
    with pytest.raises(OverShare):
        await shares.take(store, "old", MIB)
    await shares.take(store, "old", MIB, force=True)


async def test_a_recount_follows_removals_and_overwrites_anywhere_to_the_byte(bus, store, monkeypatch):
    monkeypatch.setattr(share_count, "_SHORTEST_SLICE", 5)
    slices = []

    async def check():
        slices[:] = await share_count.count_slices(bus, store.stream, "one", slices)
        assert sum(each.size for each in slices) == await stored_bytes(bus, store) - others

    await bus.store(f"{store.prefix}one-more.x", bytes(999))
    others = await stored_bytes(bus, store)
    for index in range(23):
        await bus.store(f"{store.prefix}one.{index}", bytes(index * 10))
    await check()
    assert len(slices) == 5
    await delete_message(bus, store.stream.name, 13)
    await check()
    await bus.store(f"{store.prefix}one.20", b"x", {"KV-Operation": "PUT"})
    await check()
    await purge(bus, store.stream.name, f"{store.prefix}one.>", up_to=9)
    await check()
    await purge(bus, store.stream.name, f"{store.prefix}one.>")
    await check()


@given(st.permutations(range(200)), st.integers(1, 200))
def test_however_many_tenants_take_all_they_may_each_of_the_others_still_has_its_guarantee(order, greedy):
    capacity, used = 10**9, [0] * 200
    for tenant in [*order[:greedy], *order]:
        used[tenant] = max(used[tenant], Fill(sum(used), capacity, 200).usage(used[tenant]).limit)
    assert min(used) >= capacity // 4 // 200
    assert max(used) > capacity / 2
    assert sum(used) <= 0.95 * capacity


def test_the_stores_together_take_no_more_than_the_storage():
    assert round(sum(stream.share for stream in stores.STREAMS), 6) <= 1


@pytest.mark.parametrize(
    ("store", "bytes_a_day", "days"),
    [
        (stores.EVENTS, 600 * 2500, 7),
        (stores.RECORDS, 30 * 1800, 30),
        (stores.ONCE, 30 * 300, 90),
        (stores.AUDIT, 30 * 400, 90),
    ],
)
def test_the_default_storage_serves_200_tenants_at_the_documented_load(store, bytes_a_day, days):
    storage = PolicySettings.model_fields["storage_mb"].default * MIB
    capacity, used = int(storage * store.stream.share * store.stream.divided), bytes_a_day * days
    assert not Fill(200 * used, capacity, 200).usage(used).is_tight
