"""The rules of a webhook's queue, its schedule and the service's slots."""

from datetime import UTC, datetime, timedelta

import pytest

from postroom.contract.ids import Caller
from postroom.contract.webhooks import EndpointAnswer
from postroom.policy.webhooks.record import MAX_QUEUED, TRIES, WAITS, Queued, RetrySchedule, WebhookRecord
from postroom.webhooks.poster import IN_ALL, PER_AGENT, PER_TENANT, Slots

NOW, SCHEDULE = datetime(2030, 1, 1, tzinfo=UTC), RetrySchedule()


def after(seconds):
    return NOW + timedelta(seconds=seconds)


def with_events(record, threads, first=1):
    events = [Queued(seq=seq, ack="", thread=thread, due=NOW) for seq, thread in enumerate(threads, first)]
    return record.with_events(events, range(first, first + len(events)), after(16))


def test_the_schedule_is_the_specifications():
    assert timedelta(seconds=sum(WAITS)) == timedelta(hours=75, minutes=35, seconds=5)
    assert all(1 <= SCHEDULE.after(tries).total_seconds() / WAITS[tries - 1] <= 1.1 for tries in range(1, TRIES))


def test_only_the_oldest_event_of_a_thread_is_ready_and_a_lost_claim_runs_out():
    record = with_events(WebhookRecord(), "aab").claimed([1], NOW, after(60))
    assert [[each.seq for each in record.ready(now)] for now in (NOW, after(60))] == [[3], [1, 3]]


def test_nothing_overtakes_an_event_that_a_dying_replica_took():
    record = with_events(WebhookRecord(), "a")
    assert with_events(record, "a", first=2).is_open(NOW)
    assert [with_events(record, "a", first=3).is_open(now) for now in (NOW, after(16))] == [False, True]


def test_a_full_queue_probes_its_endpoint_without_using_up_tries():
    record = with_events(WebhookRecord(), "a" * MAX_QUEUED).claimed([1], NOW, after(60))
    record = record.postponed(1, 1, NOW, after(36000)).answered(EndpointAnswer(status=500), NOW, SCHEDULE)
    assert [len(record.ready(now)) for now in (after(299), after(300))] == [0, 1]
    probed = record.claimed([1], after(300), after(360)).postponed(1, 1, after(301), after(306))
    assert probed.queue == record.queue
    probed = probed.answered(EndpointAnswer(status=500), after(301), SCHEDULE)
    assert (record.is_down(SCHEDULE), probed.is_down(SCHEDULE)) == (False, True)
    assert probed.resumed(after(302)).ready(after(302))


@pytest.mark.parametrize(("status", "asked", "pause"), [(500, 0, 0), (429, 0, 5), (503, 90, 90), (503, 10**8, 3600)])
def test_an_overloaded_endpoint_is_left_alone(status, asked, pause):
    assert SCHEDULE.pause(EndpointAnswer(status=status, retry_after=asked)) == timedelta(seconds=pause)


def test_a_second_rotation_never_lengthens_an_overlap():
    record = WebhookRecord(secret="a").rotated("b", NOW, after(10)).rotated("c", NOW, after(20))
    assert [record.secrets(after(seconds)) for seconds in (9, 10, 20)] == [["c", "b", "a"], ["c", "b"], ["c"]]


def test_slow_tenants_leave_slots_for_the_next():
    slots = Slots()
    for tenant in range(200):
        for agent in range(10):
            caller = Caller(f"t{tenant}", f"a{agent}")
            slots.add(caller, max(slots.free_for(caller), 0))
    assert IN_ALL < 200 * PER_TENANT and 0 < slots.free_for(Caller("new", "agent")) < PER_AGENT


def test_a_tenants_slow_agents_leave_a_slot_for_its_others():
    slots = Slots()
    for agent in range(20):
        slots.add(Caller("acme", f"a{agent}"), slots.free_for(Caller("acme", f"a{agent}")))
    assert [slots.free_for(Caller("acme", agent)) for agent in ("a19", "new")] == [0, 1]
