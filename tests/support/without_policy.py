"""Write the registry and the outbox directly, on a stack without policy.

No sweeper runs there, so a test decides when a record changes under a service, and nothing makes up for a lost wake-up.
"""

import secrets
import zlib
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from postroom.contract import subjects
from postroom.contract.admission import admit
from postroom.contract.answers import success
from postroom.contract.fleet import Fleet
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.internal import CLEAR_MAIL, SECRET_CHANGED, SecretChanged
from postroom.contract.keys import StoredKey, hash_key, new_key
from postroom.contract.lifecycle import advance, commit
from postroom.contract.operations import Pause
from postroom.contract.outbox import OutboxRecord, message_id_for
from postroom.contract.outgoing import Outgoing, State
from postroom.contract.wire import Empty
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.table import Table
from postroom.runtime.tenant_record import TenantRecord
from tests.support.core import core_bus
from tests.support.tenants import Tenant
from tests.support.waiting import eventually


def queued_record(recipients, *, tenant="acme", mailbox="support", **kept):
    now, name, tag = datetime.now(UTC), secrets.token_hex(16), secrets.token_hex(8)
    outgoing = Outgoing(
        id=name,
        tenant=tenant,
        mailbox=mailbox,
        agent="helper",
        action="send",
        state=State.QUEUED,
        message_id=message_id_for(name, tag, f"{mailbox}@{tenant}.test"),
        subject="Hello",
        recipients=recipients,
        created=now,
        updated=now,
    )
    record = OutboxRecord(outgoing=outgoing, tag=tag, request_digest="", scope="send", hold_seconds=60, **kept)
    return commit(record, State.QUEUED, None)


@asynccontextmanager
async def bus_as_policy(stack):
    """With the consumer that policy would create. A wake-up comes again sooner than in production."""
    config = {"durable_name": stores.SENDER_CONSUMER, "ack_policy": "explicit", "max_ack_pending": -1}
    config["ack_wait"] = stores.nanoseconds(5)
    async with core_bus(stack) as bus:
        await bus.api(f"CONSUMER.CREATE.OUTBOX.{stores.SENDER_CONSUMER}", {"stream_name": "OUTBOX", "config": config})

        async def clear(message):
            await message.respond(success(Empty()))

        await bus.client.subscribe(CLEAR_MAIL.subject, cb=clear)
        yield bus


class TenantWithoutPolicy(Tenant):
    """A tenant that is applied, and whose mail is accepted, with policy's NATS user."""

    def __init__(self, stack, bus, mailboxes=None):
        super().__init__(stack, mailboxes)
        self.bus = bus
        self.records = Table(bus, stores.RECORDS, OutboxRecord)
        self.bodies = Blobs(bus, stores.BODIES)
        self._registry = Table(bus, stores.REGISTRY, StoredKey)
        self._key = StoredKey(tenant=self.id, agent="helper", hash=hash_key(new_key(Caller(self.id, "helper"))))

    def mailbox_ref(self, mailbox="support"):
        return MailboxRef(self.id, mailbox)

    async def apply(self, *, store_secrets=True):
        self.settings = Fleet.model_validate(self.fleet()).tenants[self.id]
        for name in self.mailboxes if store_secrets else ():
            self.write_secret(name)
        packed = zlib.compress(TenantRecord(tenant=self.settings).model_dump_json().encode())
        head = await Blobs(self.bus, stores.FLEET).put(f"{self.id}.{secrets.token_hex(4)}", packed)
        await self._registry.put(f"key.{self._key.id}", self._key)
        await self._registry.put(f"tenant.{self.id}", head)
        return self

    async def remove(self, mailbox):
        del self.mailboxes[mailbox], self.agents["helper"]["mailboxes"][mailbox]
        await self.apply(store_secrets=False)

    async def revoke_key(self):
        await self._registry.put(f"key.{self._key.id}", self._key.model_copy(update={"revoked": datetime.now(UTC)}))

    async def pause(self):
        await self._registry.put(f"pause.{self.id}", Pause(target=self.id, by="system.admin", time=datetime.now(UTC)))

    async def announce(self):
        await self.bus.publish(SECRET_CHANGED, SecretChanged(tenant=self.id).model_dump_json().encode())

    async def resume(self):
        await self._registry.delete(f"pause.{self.id}")

    def to(self, *local_parts):
        return [f"{local}@{self.partners}" for local in local_parts]

    async def queue(self, to=None, *, mailbox="support", header=b"", body=b"Hello.\r\n", wake_ups=1):
        recipients = [admit(self.settings.mailboxes[mailbox], address) for address in to or [self.partner]]
        record = queued_record(recipients, tenant=self.id, mailbox=mailbox, keys=[self._key.id])
        start = f"From: {self.address(mailbox)}\r\nMessage-ID: {record.outgoing.message_id}\r\n".encode()
        blob = await self.bodies.put(f"{self.ref(mailbox)}.{record.tag}", start + header + b"\r\n" + body)
        record = record.model_copy(update={"body": blob})
        await self.records.put(record.key, record)
        for _ in range(wake_ups):
            await self.wake(record)
        return record

    async def wake(self, record):
        await self.bus.store(subjects.wake_up(record.mailbox), record.outgoing.id.encode())

    async def step(self, record, step):
        return await self.records.change(record.key, lambda current: advance(current, step, datetime.now(UTC)))

    async def reaches(self, record, state, reason=""):
        """The Outgoing, once it is in this state with these words in its reason."""

        async def check():
            outgoing = (await self.records.get(record.key)).outgoing
            assert outgoing.state == state and reason in (outgoing.reason or ""), outgoing
            return outgoing

        return await eventually(check, interval=0.02)

    async def settles(self):
        """Wait until none of its wake-ups is left, so that nothing more can be sent."""

        async def is_empty():
            info = await self.bus.api("STREAM.INFO.OUTBOX", {"subjects_filter": f"outbox.{self.id}.*"})
            return not info["state"].get("subjects")

        await eventually(is_empty)
