import asyncio

from postroom.worker.cache import Cache
from postroom.worker.fair_semaphore import FairSemaphore, ShareKey


async def queue(semaphore, entered, *wanted):
    async def enter(key):
        await semaphore.acquire(key)
        entered.append(key)

    tasks = [asyncio.create_task(enter(key)) for key in wanted]
    await asyncio.sleep(0)
    return tasks


async def test_a_flood_leaves_places_to_other_tenants_and_a_server_to_other_servers():
    semaphore, entered = FairSemaphore(8, per_server=4), []
    flood, quiet, elsewhere = ShareKey("a", "flood"), ShareKey("a", "quiet"), ShareKey("b", "flood")
    await queue(semaphore, entered, *[flood] * 50, quiet, quiet, elsewhere)
    assert entered == [flood] * 3 + [quiet, elsewhere]


async def test_a_tenant_with_many_servers_leaves_places_to_other_tenants():
    semaphore, entered = FairSemaphore(8, per_server=4), []
    await queue(
        semaphore, entered, *(ShareKey(f"host{number}", "flood") for number in range(50)), ShareKey("other", "quiet")
    )
    assert [key.tenant for key in entered] == ["flood"] * 6 + ["quiet"]


async def test_waiters_take_turns_and_a_cancelled_wait_loses_no_place():
    semaphore, entered = FairSemaphore(1, per_server=1), []
    flood, quiet = ShareKey("a", "flood"), ShareKey("a", "quiet")
    tasks = await queue(semaphore, entered, *[flood] * 5, quiet)
    tasks[1].cancel()
    semaphore.release(flood)
    tasks[5].cancel()  # Its turn had already come.
    await asyncio.wait([tasks[2]], timeout=5)
    assert entered == [flood, flood]
    tasks += await queue(semaphore, entered, quiet)
    for _ in range(2):
        semaphore.release(entered[-1])
        await asyncio.sleep(0)
    assert entered == [flood, flood, flood, quiet]


async def test_stalled_tenants_leave_bytes_to_the_next_and_a_large_amount_is_not_passed_for_ever():
    semaphore, entered = FairSemaphore(100, share=0.5), []
    await queue(semaphore, entered, *[ShareKey("a", "first")] * 100, *[ShareKey("a", "second")] * 100)
    assert [[key.tenant for key in entered].count(name) for name in ("first", "second")] == [50, 25]
    large = asyncio.create_task(semaphore.acquire(ShareKey("a", "large"), 40))
    await queue(semaphore, entered, ShareKey("a", "small"))
    assert len(entered) == 75
    for _ in range(20):
        semaphore.release(ShareKey("a", "first"))
    await asyncio.wait_for(large, 5)


def test_the_cache_drops_what_was_used_longest_ago():
    cache = Cache(25_000)
    for key in "ab":
        cache.put("acme", key, key, 10_000)
    cache.get("acme", "a")
    cache.put("acme", "c", "c", 10_000)
    assert [cache.get("acme", key) for key in "abc"] == ["a", None, "c"]


def test_a_tenant_that_floods_the_cache_drops_only_its_own_entries():
    cache = Cache(50_000)
    cache.put("quiet", "a", "kept", 10_000)
    for key in range(100):
        cache.put("flood", key, key, 10_000)
    assert (cache.get("quiet", "a"), cache.get("flood", "a"), cache.get("flood", 96)) == ("kept", None, None)
