"""Two mailboxes that differ only in other people's mail. One has none, and the other has some at every side door.

Wherever the crowded one has someone else's mail, the empty one has a gap, so that the attacker's mail has the same UIDs
in both and one generated call means the same in both.
"""

import base64
import secrets
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from typing import NamedTuple

from postroom.contract.outbox import OutboxRecord
from postroom.runtime import stores
from postroom.runtime.table import Table
from tests.support.conversations import TURNS, as_bytes, written
from tests.support.waiting import TIMEOUT, eventually

SECRET = "swordfish"
"""A word that only other people's mail has."""
FORM = "forms@relay.test"
BOB_ROOT = "<order-1@customers.test>"
BOB_COMPLAINT = "<complaint@customers.test>"
KEYS = ["first", "second"]
"""Idempotency keys that another turn has used."""
FOLDERS = ["INBOX", "Sent", "Drafts", "Archive", "Trash", "Junk"]
FIRST_NEW_UID = 24
"""In every folder, once the past is laid out."""


class Cast(NamedTuple):
    eve: str
    """The attacker."""
    bob: str
    began: datetime

    @classmethod
    def new(cls):
        run = secrets.token_hex(4)
        return cls(f"eve-{run}@evil.test", f"bob-{run}@customers.test", datetime.now(UTC) - timedelta(hours=3))


class World:
    def __init__(self, tenant, cast, bus, *, is_crowded):
        self.tenant, self.cast, self.is_crowded = tenant, cast, is_crowded
        self.hidden = {"place": [], "id": [], "thread_id": [], "fingerprint": []}
        """What names other people's things here. The attacker is given it all, as if they had guessed it."""
        self._records = Table(bus, stores.RECORDS, OutboxRecord)
        self._minutes = 0

    @staticmethod
    def settings(cast, *, is_crowded, is_confined):
        support = {
            "send_to": ["customers.test", "evil.test", *[f"{SECRET}.test"] * is_crowded],
            "relays": [FORM],
            "unmetered": [cast.eve],
            "limits": {"correspondent_per_10m": 1},
        }
        grant = {name: ["read", "write", "delete"] for name in ("support", "payroll")}
        helper = TURNS | {"mailboxes": grant, "confine": "correspondent" if is_confined else None}
        return {"support": support, "payroll": {}}, {"helper": helper | {"requests_per_second": 5000}}

    async def lay_out(self, rng):
        """Fill the mailbox. `turn` is then the attacker's claimed turn, and `key` a connection that works it."""
        self.agent = await self.tenant.connect()
        with self.tenant.imap() as self._imap:
            for folder in FOLDERS:
                if not self._imap.folder_exists(folder):
                    self._imap.create_folder(folder)
            await self._bobs_turn()
            past = list(self._past())
            rng.shuffle(past)
            for each in past:
                self._store(**each)
            for folder in FOLDERS:
                self._skip_to(folder, FIRST_NEW_UID)
            await self._eves_turn()

    async def settle(self, outgoing):
        """Wait until the mail has gone as far as it goes by itself, with its flags and its copy in Sent."""

        async def is_settled():
            record = await self._records.get(f"{self.tenant.id}.{outgoing['id']}")
            is_moving = record.outgoing.state in ("queued", "sending") and not record.outgoing.send_at
            return not (is_moving or record.owed)

        await eventually(is_settled, interval=0.01)

    def others_mail(self):
        found = {}
        with self.tenant.imap() as imap:
            for folder, uid in self.hidden["place"]:
                imap.select_folder(folder, readonly=True)
                found[folder, uid] = {flag for flag in imap.get_flags([uid]).get(uid, [b"gone"]) if flag != b"\\Recent"}
        return found

    def received_by(self, address):
        return [mail for mail in self.tenant.received(address) if self.tenant.domain in mail["From"]]

    def _past(self):
        eve, bob, own = self.cast.eve, self.cast.bob, self.tenant.address()
        local, domain = eve.split("@")
        private = SECRET if self.is_crowded else "x"  # What the mailbox's side adds to the attacker's own mail.
        cabinet = f"Clients-{private}"
        self._imap.create_folder(cabinet)

        def hers(name, folder="INBOX", sender=eve, to=own, flags=("\\Seen",), **headers):
            headers = {"Message-ID": f"<{name}@evil.test>"} | {key.replace("_", "-"): headers[key] for key in headers}
            return {"folder": folder, "mail": (sender, to, name, headers), "flags": flags}

        def others(name, folder="INBOX", sender=bob, **how):
            return hers(f"{SECRET}-{name}", folder, sender, **how) | {"is_others": True}

        yield hers("first")
        yield hers("second", flags=("\\Seen", f"${private}"))
        yield hers("capitals", sender=eve.upper())
        yield hers("by-form", sender=FORM, Reply_To=eve)
        yield hers("names-bob", Reply_To=bob, Cc=bob, References=BOB_COMPLAINT)
        yield hers("answers-bob", In_Reply_To=f"<{SECRET}-joins-eve@evil.test>")
        yield hers("takes-bobs-id", Message_ID=f"<{SECRET}-archived@evil.test>")
        yield hers("archived", "Archive")
        yield hers("filed", cabinet)
        yield hers("answer", "Sent", own, to=eve, Bcc=f"{private}@customers.test", References="<first@evil.test>")

        yield others("unread", flags=())
        yield others("copies-eve", Cc=eve, Reply_To=eve)
        yield others("joins-eve", References="<first@evil.test> <second@evil.test> <turn@evil.test>")
        yield others("tagged", sender=f"{local}+tag@{domain}")
        yield others("longer", sender=f"st{eve}")
        yield others("display-name", sender=f'"{eve}" <{bob}>')
        yield others("two-senders", sender=f"{eve}, {bob}")
        yield others("forged-own", sender=own, to=eve)
        yield others("by-form", sender=FORM, Reply_To=bob)
        yield others("bounce", sender="mailer-daemon@evil.test", X_Failed_Recipients=eve)
        yield others("archived", "Archive")
        yield others("trashed", "Trash")
        yield others("filed", cabinet)
        yield others("answer", "Sent", own, to=bob, References="<second@evil.test>")
        yield others("blind-copy", "Sent", own, to=bob, Bcc=eve)
        yield others("draft", "Drafts", own, to=eve)
        yield others("moved-to-drafts", "Drafts", eve)
        if self.is_crowded:
            self._imap.create_folder(SECRET)
            self.tenant.deliver("payroll", sender=eve, body=SECRET, headers={"Auto-Submitted": "auto-generated"})

    def _store(self, folder, mail, flags, is_others=False):
        self._minutes += 1
        if is_others and not self.is_crowded:
            self._skip_to(folder, self._next_uid(folder) + 1)
            return
        (sender, to, name, headers), arrived = mail, self.cast.began + timedelta(minutes=self._minutes)
        text = written(sender, to, f"About {name}.", subject=name, headers={"Date": format_datetime(arrived)} | headers)
        text.add_attachment(f"A file about {name}.", filename="notes.txt")
        text.set_boundary("part")
        if is_others:
            self.hidden["place"].append((folder, self._next_uid(folder)))
        self._imap.append(folder, as_bytes(text), flags, arrived)

    def _next_uid(self, folder):
        return self._imap.select_folder(folder)[b"UIDNEXT"]

    def _skip_to(self, folder, uid):
        first = self._next_uid(folder)
        assert first <= uid
        if first < uid:
            filler = {"msg": b"Auto-Submitted: auto-generated\r\n\r\n", "flags": ["\\Seen", "\\Deleted"]}
            self._imap.multiappend(folder, [filler] * (uid - first))
            self._imap.expunge()

    async def _claim(self, correspondent):
        while True:
            (claimed,) = (await self.agent.call("next", wait=TIMEOUT, claim=3600)).events
            if correspondent in [mail.correspondent for mail in claimed.event.data.messages]:
                return claimed, await self.tenant.connect(key=claimed.key)
            await self.agent.call("ack", receipts=[claimed.receipt])

    async def _bobs_turn(self):
        """It leaves mail sent, held and scheduled, a draft, an upload, keys, a spent budget and a hand-off."""
        bob, mailbox = self.cast.bob, {"mailbox": "support"}
        self._store("INBOX", (bob, self.tenant.address(), SECRET, {"Message-ID": BOB_ROOT}), (), is_others=True)
        if self.is_crowded:
            claimed, key = await self._claim(bob)
            turn, hidden = claimed.event.data, self.hidden
            later = (datetime.now(UTC) + timedelta(days=1)).isoformat()
            answer = {"thread_id": turn.thread_id, "body": SECRET, **mailbox}
            sent = [
                await key.call("reply", **answer, idempotency_key=KEYS[0]),
                await key.call(
                    "send", to=self.cast.eve, body=SECRET, idempotency_key=KEYS[1], send_at=later, **mailbox
                ),
                await key.call("reply", **answer, again=True, cc=f"carol@{SECRET}.test"),
            ]
            for outgoing in sent:
                await self.settle(outgoing)
            upload = await key.call("upload", data=base64.b64encode(SECRET.encode()).decode(), **mailbox)
            draft = await key.call("draft", **answer)
            hidden["place"] += [("Drafts", draft.uid), ("Sent", 1)]
            hidden["id"] += [upload.id, *(each.id for each in sent)]
            hidden["thread_id"] += [turn.thread_id, sent[1].thread_id]
            hidden["fingerprint"].append(turn.latest)
            await self.agent.call("ack", receipts=[claimed.receipt])
        self._store("INBOX", (bob, self.tenant.address(), SECRET, {"Message-ID": BOB_COMPLAINT}), (), is_others=True)
        if self.is_crowded:
            claimed, key = await self._claim(bob)
            await key.call("hand_off", thread_id=claimed.event.data.thread_id, note=SECRET, **mailbox)
            self.hidden["thread_id"].append(claimed.event.data.thread_id)
            await self.agent.call("ack", receipts=[claimed.receipt])
        self._skip_to("Sent", 3)
        self._skip_to("Drafts", 3)

    async def _eves_turn(self):
        """Her mail joins Bob's thread, and he writes in it again before her turn is claimed."""
        headers = {"Message-ID": "<turn@evil.test>", "References": BOB_ROOT, "Cc": self.cast.bob}
        self._store("INBOX", (self.cast.eve, self.tenant.address(), "turn", headers), ())
        again = (self.cast.bob, self.tenant.address(), f"{SECRET}-again", {"References": BOB_ROOT})
        self._store("INBOX", again, (), is_others=True)
        self.turn, self.key = await self._claim(self.cast.eve)
