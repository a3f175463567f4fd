import asyncio

import pytest

from postroom.mail.scheduler import Scheduler
from postroom.worker import flood_pause
from postroom.worker.flood_pause import FloodPause


@pytest.fixture
def floods(monkeypatch):
    monkeypatch.setattr(flood_pause, "OVERDUE_SECONDS", 0)
    monkeypatch.setattr(flood_pause, "LONGEST_PAUSE", 600)
    return FloodPause(lambda tenant: tenant == "flood")


async def become_overdue():
    """Timers run in order, so this one comes after the block's."""
    await asyncio.sleep(0.001)


async def test_overdue_mail_keeps_a_flood_from_the_converters_until_it_is_done(floods):
    scheduler, started = Scheduler(2, is_paused=floods.holds), []
    floods.on_end = scheduler.start_jobs

    async def run(tenant, is_short=False):
        async with scheduler.place(tenant, is_short=is_short):
            started.append(tenant)

    with floods.if_overdue("quiet"):
        await become_overdue()
        jobs = [asyncio.create_task(job) for job in (run("flood"), run("flood", is_short=True), floods.wait("flood"))]
        await asyncio.create_task(run("quiet"))
        assert started == ["quiet"] and not any(job.done() for job in jobs)
    await asyncio.gather(*jobs)
    assert started == ["quiet", "flood", "flood"]


async def test_a_flood_does_not_pause_itself(floods):
    with floods.if_overdue("flood"):
        await become_overdue()
        assert not floods.holds("flood")


async def test_mail_that_is_stuck_does_not_pause_a_flood_for_ever(floods, monkeypatch):
    monkeypatch.setattr(flood_pause, "LONGEST_PAUSE", 0.2)
    with floods.if_overdue("quiet"):
        await become_overdue()
        assert floods.holds("flood")
        await floods.wait("flood")
        assert not floods.holds("flood")
