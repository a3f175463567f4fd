"""format-1.jsonl is what a fleet stored after a mail, a reply and a held mail. Every release must read it."""

import json
from fnmatch import fnmatch
from pathlib import Path

import pytest

from postroom.contract.audit import AuditEntry
from postroom.contract.events import DATA, Event, new_event
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef, digest
from postroom.contract.keys import StoredKey
from postroom.contract.message import Message
from postroom.contract.operations import Pause
from postroom.contract.outbox import OutboxRecord
from postroom.contract.wire import BlobRef
from postroom.leases.issuer import LeaseRecord
from postroom.mail.reading import ReadOptions, read_message
from postroom.policy.feed.dead_letters import DeadLetter
from postroom.policy.ingress.keyring import Use
from postroom.policy.outbox.claims import OnceClaim
from postroom.policy.outbox.uploads import Head
from postroom.policy.outbox.verdict import meters
from postroom.policy.spending import Spending
from postroom.runtime.registry import Removal
from postroom.runtime.tenant_record import TenantRecord
from postroom.sender.pace import LastSend
from postroom.worker.watching.cursor import Position

LINES = Path(__file__).with_name("format-1.jsonl").read_text().splitlines()
STORED = {row["subject"]: row["value"] for row in map(json.loads, LINES)}
MODELS = {
    "$KV.registry.key.*": StoredKey,
    "$KV.registry.removed.*": Removal,
    "$KV.registry.tenant.*": BlobRef,
    "$KV.registry.pause.*": Pause,
    "$KV.fleet.*": TenantRecord,
    "$KV.cursors.*": Position,
    "$KV.outbox.*": OutboxRecord,
    "$KV.uploads.*": Head,
    "$KV.once.*": OnceClaim,
    "$KV.budgets.*.pace": LastSend,
    "$KV.budgets.*": Spending,
    "$KV.aside.*": DeadLetter,
    "$KV.logins.*": Use,
    "$KV.leases.*": LeaseRecord,
    "audit.*": AuditEntry,
    **{f"event.*.{kind}": Event[model] for kind, model in DATA.items()},
}
MAIL = (
    b"From: Ada <ada@partner.test>\r\nTo: support@acme.test\r\nSubject: Order 7\r\n"
    b"Date: Mon, 01 Jun 2026 09:00:00 +0000\r\nMessage-ID: <7@partner.test>\r\n\r\nWhere is it?\r\n"
)


@pytest.mark.parametrize("subject", STORED)
def test_a_stored_value_is_read_whole(subject):
    model = next(model for pattern, model in MODELS.items() if fnmatch(subject, pattern))
    assert model.model_validate(STORED[subject]).model_dump(mode="json", exclude_unset=True) == STORED[subject]


def test_the_same_mail_still_finds_its_event_cursor_lock_and_budgets():
    ref, event = MailboxRef("acme", "support"), STORED["event.acme.support.message"]
    assert new_event(ref, Message.model_validate(event["data"])).id == event["id"]
    budgets = meters(ref, Mailbox(address="support@acme.test"), ["ada@partner.test"], "Re: Order 7")
    assert STORED.keys() >= {
        f"$KV.cursors.{ref}.{digest('INBOX')}",
        f"$KV.once.{ref}.{digest(read_message(MAIL, ReadOptions()).fingerprint)}",
        f"$KV.outbox.acme.{digest('acme.helper', 'first')}",
        *(f"$KV.budgets.{meter.key}" for stage in budgets for meter in stage),
    }
