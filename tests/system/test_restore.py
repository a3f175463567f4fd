"""Follow docs/backup.md with an agent that knows nothing of it: no reply and no forward is repeated or lost."""

import shutil
from collections import Counter
from contextlib import contextmanager

import pytest

from postroom.contract.fleet import Fleet
from postroom.dev.enrolment import connect_operator, enrol
from tests.support.waiting import eventually

SERVICES = ("policy", "leases", "worker", "sender")


@pytest.fixture
def stack(make_stack):
    return make_stack(SERVICES)


class Agent:
    """It answers each mail that it is told of, and forwards it under a key that follows from the mail."""

    def __init__(self, tenant):
        self.tenant = tenant
        self.colleague = f"grace@{tenant.partners}"

    async def handle(self, message):
        calls = await self.tenant.connect()
        answer = await calls.request("reply", {"uid": message.uid, "body": "We are on it."})
        assert answer.ok or answer.error.code == "already_replied", answer
        await calls.call("forward", uid=message.uid, to=[self.colleague], idempotency_key=message.fingerprint)

    async def work_until(self, subject):
        """Deliver a mail, and work through the feed up to it. Returns the subjects that came."""
        calls, seen = await self.tenant.connect(), []
        self.tenant.deliver(subject=subject)
        while subject not in seen:
            message = await calls.next_message()
            await self.handle(message)
            seen.append(message.subject)
        return seen

    async def assert_each_went_once(self, *subjects):
        calls = await self.tenant.connect()

        async def nothing_waits():
            return {each.state for each in (await calls.call("list_outbox")).outgoing} <= {"sent", "cancelled"}

        def copies(address, folder="INBOX"):
            return Counter(mail["Subject"] for mail in self.tenant.mail.messages(address, folder))

        await eventually(nothing_waits)
        replies, forwards = (Counter(f"{prefix}: {subject}" for subject in subjects) for prefix in ("Re", "Fwd"))
        assert (copies(self.tenant.partner), copies(self.colleague)) == (replies, forwards)
        await eventually(lambda: copies(self.tenant.address(), "Sent") == replies + forwards)


@contextmanager
def fleet_down(stack, *, then=SERVICES):
    """Gives JetStream's folder."""
    for name in (*reversed(SERVICES), "nats"):
        stack.stop(name)
    yield stack.folder / "nats" / "nats-0"
    stack.start("nats")
    for name in then:
        stack.start(name)


async def test_a_restored_fleet_repeats_nothing_that_was_sent_since_the_backup(stack, tenant, tmp_path):
    agent = Agent(tenant)
    await agent.work_until("Sent before the backup")
    await agent.assert_each_went_once("Sent before the backup")
    stack.stop("sender")
    await agent.work_until("Queued in the backup")
    await tenant.disconnect()
    with fleet_down(stack) as store:
        shutil.copytree(store, tmp_path / "backup")
    await agent.work_until("After the backup")
    earlier = "Sent before the backup", "Queued in the backup", "After the backup"
    await agent.assert_each_went_once(*earlier)
    await tenant.disconnect()

    with fleet_down(stack, then=SERVICES[:-1]) as store:
        shutil.rmtree(store)
        shutil.copytree(tmp_path / "backup", store)
    queued = (await (await tenant.connect()).call("list_outbox", state="queued")).outgoing
    assert {each.subject for each in queued} == {"Re: Queued in the backup", "Fwd: Queued in the backup"}
    assert "After the backup" in await agent.work_until("After the restore")
    stack.start("sender")
    await agent.assert_each_went_once(*earlier, "After the restore")


async def test_a_fleet_whose_store_was_wiped_repeats_nothing(stack, tenant):
    agent = Agent(tenant)
    await agent.work_until("Before the loss")
    await agent.assert_each_went_once("Before the loss")
    with tenant.imap() as imap:  # A person keeps it unread, so it is announced anew.
        imap.remove_flags(imap.search(), ["\\Seen"])
    await tenant.disconnect()

    with fleet_down(stack) as store:
        shutil.rmtree(store)
    stack.state.keys.clear()
    async with await connect_operator(stack) as operator:
        await enrol(stack, operator, Fleet.model_validate(tenant.fleet()))
    await tenant.wait_until()
    [forgotten] = (await (await tenant.connect()).call("list_unread")).messages
    await agent.handle(forgotten)
    await agent.work_until("After the loss")
    await agent.assert_each_went_once("Before the loss", "After the loss")
