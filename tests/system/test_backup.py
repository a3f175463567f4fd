"""`postroom backup` while agents work, and `postroom restore` on a NATS that has lost everything."""

import asyncio
import itertools
import json
import shutil
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from postroom.contract.errors import Unavailable
from postroom.deploy.backup import restore, take
from postroom.deploy.backup.manifest import open_backup
from postroom.runtime import stores, streams
from tests.support.conversations import TURNS
from tests.support.core import core_bus
from tests.support.outbox import edit_record, reaches, settled
from tests.support.waiting import eventually

SERVICES = ("policy", "leases", "worker", "sender")
NAMED = {"mailboxes": {"sales": ["read", "write"]}}
IDLE = {"mailboxes": {"idle": ["read", "write"]}}
"""For agents that work only after the restore, so that no mailbox flag hides a lost event or turn."""


@pytest.fixture(scope="module")
def stack(make_module_stack):
    return make_module_stack(SERVICES)


@pytest.fixture
def operator(stack, postroom, monkeypatch):
    monkeypatch.setattr("postroom.cli.deployment.backup.configure_logs", lambda *_: None)  # It runs in this process.
    postroom.as_operator(stack)
    postroom.set(POSTROOM_NATS_PASSWORD=stack.state.nats_passwords["policy"])
    return postroom


@asynccontextmanager
async def stopped(stack, tenant, *, wipe):
    await tenant.disconnect()
    for name in reversed(SERVICES):
        stack.stop(name)
    if wipe:
        stack.stop("nats")
        shutil.rmtree(stack.folder / "nats" / "nats-0")
        stack.start("nats")
    yield
    for name in SERVICES:
        stack.process(name).start(wait=False)
    for name in SERVICES:
        stack.start(name)
    await tenant.wait_until()


class Traffic:
    """Two agents that know nothing of backups. One takes turns in `support`, and one events in `sales`."""

    def __init__(self, tenant):
        self.tenant = tenant
        self.written = []
        self.timers = Counter()
        self._numbers = itertools.count()

    def write(self):
        for mailbox in ("support", "sales"):
            self.written.append(f"{mailbox} {next(self._numbers)}")
            self.tenant.deliver(mailbox, subject=self.written[-1])

    @asynccontextmanager
    async def answering(self):
        async def work(agent):
            while not ending.is_set():
                for claimed in (await agent.call("next", wait=1, max=5)).events:
                    data = claimed.event.data
                    if data.get("reason") == "no_reply":
                        self.timers[data.subject] += 1
                    else:
                        target = {"uid": data.uid} if "uid" in data else {"thread_id": data.thread_id}
                        target |= {"if_latest": data.latest} if "latest" in data else {}
                        answer = await agent.request("reply", {**target, "body": "We are on it."})
                        assert answer.ok or answer.error.code == "already_replied", answer
                    await agent.call("ack", receipts=[claimed.receipt])

        ending = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            for name in ("helper", "seller"):
                group.create_task(work(await self.tenant.connect(name)))
            yield
            ending.set()

    def answers(self):
        return Counter(mail["Subject"] for mail in self.tenant.received() if mail["Subject"].startswith("Re: "))

    async def all_answered(self):
        await eventually(lambda: len(self.answers()) >= len(self.written), timeout=120)


async def outbox(admin, tenant):
    return (await admin.call("list_outbox", mailbox=tenant.ref(), limit=200)).outgoing + (
        await admin.call("list_outbox", mailbox=tenant.ref("sales"), limit=200)
    ).outgoing


async def test_a_backup_taken_under_traffic_loses_nothing_and_repeats_nothing(
    stack, make_tenant, operator, monkeypatch
):
    agents = {"helper": TURNS, "seller": NAMED, "reader": IDLE, "talker": TURNS | IDLE}
    tenant = await make_tenant({"support": {}, "sales": {}, "idle": {}}, agents, apply=False)
    for settings in tenant.mailboxes.values():
        settings["unmetered"] = [tenant.partners]
    await tenant.apply()
    traffic, helper, loop = Traffic(tenant), await tenant.connect(), asyncio.get_running_loop()
    mail = {"to": tenant.partner, "body": "Hi"}
    admin = await tenant.connect(key=stack.admin_key)
    leaked = await admin.call("key_create", agent=tenant.ref("seller"))

    reader, unread = await tenant.connect("reader"), []
    live = await reader.subscribe("idle")
    await admin.call("pause", target=tenant.ref("idle"))
    paused = await reader.call("send", subject="Paused", **mail)

    async def has_no_bytes(outgoing):
        return not (await edit_record(stack, outgoing, lambda record: record)).body

    async def offer(subject, **more):
        return await helper.call("send", subject=subject, **mail, **more)

    async def between(store):
        """Each store is copied only when more mail has come, and been answered, since the one before it."""
        unread.append(f"Before {store.name}")
        tenant.deliver("idle", subject=unread[-1])
        await live.next("message", subject=unread[-1])
        traffic.write()
        await traffic.all_answered()
        if store is stores.BODIES:  # Its record was copied as queued, and its bytes are erased before they are copied.
            await admin.call("resume", target=tenant.ref("idle"))
            await eventually(lambda: has_no_bytes(paused))
        if store is stores.RECORDS:  # Its timer is set after the turns were copied, and noted as set on its record.
            await settled(stack, await offer("In between", expect_reply_within=1, wait=30))
            await eventually(lambda: traffic.timers["In between"])

    async def save(bus, store, folder, save=take._save):
        if store in take._IN_ORDER:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(between(store), loop))
            traffic.write()  # This mail is on its way while the store is copied.
        return await save(bus, store, folder)

    monkeypatch.setattr(take, "_save", save)
    async with traffic.answering():
        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
        kept, withdrawn = [await offer(subject, send_at=tomorrow) for subject in ("Tomorrow", "Withdrawn")]
        await offer("Soon", send_at=(datetime.now(UTC) + timedelta(seconds=4)).isoformat())
        await operator("backup", "backups")

        traffic.write()
        await helper.call("cancel", id=withdrawn.id)
        await admin.call("key_revoke", id=leaked.id)
        await traffic.all_answered()
        await eventually(lambda: "Soon" in [each["Subject"] for each in tenant.received()])
        for each in await outbox(admin, tenant):
            if each.id != kept.id:
                await settled(stack, each)
    await operator("audit", "--export", "audit")

    traffic.timers.clear()
    async with stopped(stack, tenant, wipe=True):
        traffic.write()
        restored = (await operator("restore", "backups", "--audit", "audit", "--json")).json
    assert restored.revoked_keys == [leaked.id]
    admin = await tenant.connect(key=stack.admin_key)
    with pytest.raises(Exception, match="Authorization Violation"):
        await tenant.connect(key=leaked.key)

    await admin.call("resume", target=tenant.ref("idle"))
    await reaches(await tenant.connect("reader"), paused, "sent")
    for name in ("reader", "talker"):
        agent, missing = await tenant.connect(name), set(unread)
        while missing:
            missing.discard((await agent.next_event()).data.get("subject"))

    async def nothing_waits():
        states = {each.state for each in await outbox(admin, tenant) if each.id != kept.id}
        working = (tenant.ref("helper"), tenant.ref("seller"))
        feeds = (await admin.call("feed_list", target=tenant.id)).feeds
        return states <= {"sent", "cancelled"} and not any(
            feed.backlog + feed.claimed for feed in feeds if feed.agent in working
        )

    async with traffic.answering():
        traffic.write()
        await traffic.all_answered()
        await eventually(lambda: traffic.timers["In between"])
        await eventually(nothing_waits, timeout=120)
    received = Counter(each["Subject"] for each in tenant.received())
    assert received == Counter([*(f"Re: {subject}" for subject in traffic.written), "In between", "Soon", "Paused"])
    states = {each.id: each.state for each in await outbox(admin, tenant)}
    assert (states[kept.id], states[withdrawn.id]) == ("queued", "cancelled")


async def test_a_restore_in_place_keeps_the_trail_and_what_people_have_decided_since(
    stack, make_tenant, operator, monkeypatch
):
    async def pull(bus, stream, *given, pull=streams.pull, **options):
        """In a cluster, the first read of a stream may come before every node has heard of its reader."""
        if stream not in pulled:
            pulled.add(stream)
            raise Unavailable("JetStream stopped delivering.")
        return await pull(bus, stream, *given, **options)

    async def is_recorded(what):
        return (await admin.call("audit", tenant=tenant.id, what=what)).entries

    tenant = await make_tenant({"support": {"approval": ["send"]}, "sales": {}, "billing": {}})
    agent = await tenant.connect()
    admin = await tenant.connect(key=stack.admin_key)
    held = [
        await agent.call("send", mailbox="support", to=tenant.partner, subject=subject, body="Hi")
        for subject in ("Rejected", "Approved", "Undecided")
    ]
    await admin.call("pause", target=tenant.ref("billing"))
    doubted = await agent.call("send", mailbox="billing", to=f"data-lost@{tenant.partners}", subject="Lost", body="Hi")
    await operator("backup", "backups")
    await admin.call("resume", target=tenant.ref("billing"))
    await eventually(lambda: is_recorded("uncertain"))
    await admin.call("reject", id=held[0].id)
    await admin.call("approve", id=held[1].id)
    await settled(stack, await reaches(agent, held[1], "sent"))
    await admin.call("pause", target=tenant.ref("sales"))
    await admin.call("put_agent", tenant=tenant.id, id="late", settings=NAMED)
    assert "Stop the services" in (await operator("restore", "backups", "--replace", exits=None)).err
    await operator("audit", "--export", "audit")

    async with stopped(stack, tenant, wipe=False):
        assert "add --replace" in (await operator("restore", "backups", exits=None)).err
        with monkeypatch.context() as patch:
            pulled = set()
            patch.setattr(streams, "pull", pull)
            restored = (await operator("restore", "backups", "--replace", "--json")).json
    assert pulled >= {stores.AUDIT.name, stores.RECORDS.stream.name}
    assert (restored.paused, tenant.id in restored.changed_tenants) == ([tenant.ref("sales")], True)
    agent = await tenant.connect()
    admin = await tenant.connect(key=stack.admin_key)
    await admin.call("approve", id=held[2].id)
    for mail, state in zip(held, ("rejected", "sent", "sent"), strict=True):
        await reaches(agent, mail, state)
    assert [each["Subject"] for each in tenant.received()] == ["Approved", "Undecided"]
    assert (await agent.call("outbox", id=doubted.id)).state == "uncertain"
    assert await is_recorded("reject")


async def test_no_service_starts_on_a_restore_that_was_cut_short_and_the_export_goes_on_after_it(
    stack, tenant, operator, monkeypatch
):
    def exported():
        lines = [line for file in sorted(Path("audit").glob("*.jsonl")) for line in file.read_text().splitlines()]
        return [entry["detail"] for entry in map(json.loads, lines) if entry["what"] == "pause"]

    async def note(reason):
        await admin.call("pause", target=tenant.id, reason=reason)
        await eventually(lambda: recorded(reason))
        await operator("audit", "--export", "audit", "--tenant", tenant.id)

    async def recorded(reason):
        return reason in [each.detail for each in (await admin.call("audit", tenant=tenant.id, what="pause")).entries]

    async def fail(*_):
        raise OSError("The power failed")

    async def fail_in_the_trail(bus, stream, subject):
        await (fail() if stream == stores.AUDIT.name else streams.purge(bus, stream, subject))

    admin = await tenant.connect(key=stack.admin_key)
    await note("before")
    await operator("backup", "backups")
    for number in range(5):
        await note(f"forgotten {number}")
    with max(Path("audit").glob("*.jsonl")).open("a") as file:
        file.write('{"seq": 9, "torn')
    async with stopped(stack, tenant, wipe=True):
        with monkeypatch.context() as patch:
            patch.setattr("postroom.deploy.backup.stream_file.purge", fail_in_the_trail)
            assert (await operator("restore", "backups", exits=None)).code
        with monkeypatch.context() as patch:
            patch.setattr("postroom.deploy.backup.restore.reconcile", fail)
            assert (await operator("restore", "backups", "--replace", exits=None)).code
        stack.process("policy").start(wait=False)
        await eventually(lambda: "A restore is under way" in stack.logs("policy"))
        await operator("restore", "backups", "--replace")
    admin = await tenant.connect(key=stack.admin_key)
    await note("after")
    assert exported() == ["before", *(f"forgotten {number}" for number in range(5)), "after"]
    async with core_bus(stack) as bus:  # NATS dates the restored entries later than the backup.
        assert await restore._trail_continues(bus, open_backup(Path("backups"))[1]), "a second restore would erase it"


async def test_old_backups_are_removed_and_a_damaged_one_is_refused(operator):
    for name in ("postroom-20200101T000000Z", "postroom-20200102T000000Z", "notes", ".unfinished"):
        Path("backups", name).mkdir(parents=True)
    made = Path((await operator("backup", "backups", "--keep", 2, "--json")).json.backup)
    left = {each.name for each in Path("backups").iterdir()}
    assert left == {"postroom-20200102T000000Z", made.name, "notes", ".lock"}
    assert made.stat().st_mode & 0o077 == 0
    await operator("restore", "backups", "--check")
    (made / "EVENTS.gz").write_bytes(b"")
    assert "EVENTS.gz is damaged" in (await operator("restore", made, "--replace", exits=None)).err
    assert "holds none" in (await operator("restore", "backups/notes", exits=None)).err
