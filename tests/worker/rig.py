"""Drive a worker as policy does, on a stack without policy, and read its events from the stream."""

import json
from email.utils import formatdate, make_msgid

from postroom.contract.answers import result_of
from postroom.contract.errors import PostroomError, Unavailable
from postroom.contract.internal import (
    MAILBOX_CALL,
    NOT_OWNER,
    SECRET_CHANGED,
    WORKER_HEALTH,
    MailboxCall,
    SecretChanged,
)
from postroom.contract.operations import Selection
from postroom.runtime.bus import NobodyThere
from postroom.runtime.membership import Members, owner_of
from postroom.runtime.streams import get_stored
from tests.support.agents import parse
from tests.support.waiting import eventually
from tests.support.without_policy import TenantWithoutPolicy

EVERY_SCOPE = ("read", "write", "delete")
LINKS = 20_000


def letter(subject="Hello", sender="ada@partner.test", body="Hello there.", **headers):
    """A mail's bytes. In a header's name, `_` stands for `-`."""
    fields = {"From": sender, "Subject": subject, "Date": formatdate(), "Message_ID": make_msgid(domain="partner.test")}
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in (fields | headers).items() if value is not None]
    return "\r\n".join([*lines, "", body, ""]).encode()


class Rig(TenantWithoutPolicy):
    def __init__(self, stack, bus, mailboxes=None):
        super().__init__(stack, bus, mailboxes)
        self.revision = 0
        self._stored, self._read_to = [], 0

    async def apply(self, *, store_secrets=False):
        await super().apply(store_secrets=store_secrets)
        self.revision = (await self.bus.api("STREAM.INFO.KV_registry"))["state"]["last_seq"]
        return self

    async def start(self, *states, **secret):
        """Store the secrets, apply, and wait until every mailbox is in one of `states`, by default watching."""
        for name in self.mailboxes:
            self.write_secret(name, **secret)
        await self.apply()
        await self.reaches_state(*states or ["watching"])
        return self

    async def workers(self):
        return await Members(self.bus, "worker").live()

    async def call(self, action, /, *, mailbox="support", scopes=EVERY_SCOPE, timeout=30, **request):
        """With `correspondent`, and perhaps `turn_thread`, it is a turn key's call."""
        ref = self.mailbox_ref(mailbox)
        turn = {name: request.pop(name, None) for name in ("correspondent", "turn_thread")}
        call = MailboxCall(
            **ref._asdict(),
            **turn,
            action=action,
            request=request,
            scopes=scopes,
            timeout=timeout,
            registry_revision=self.revision,
        )

        async def ask():
            subject = MAILBOX_CALL.at(owner_of(ref, await self.workers())).subject
            try:
                answer = await self.bus.request(subject, call.model_dump_json().encode(), timeout=timeout + 5)
            except NobodyThere as error:
                raise AssertionError(error) from None
            result = result_of(answer.data)
            assert result != NOT_OWNER
            return [parse(result)]

        return (await eventually(ask))[0]

    async def refusal(self, action, /, **request):
        try:
            result = await self.call(action, **request)
        except PostroomError as error:
            return error
        raise AssertionError(f"{action} was not refused: {result}")

    async def subjects(self, action="list_messages", /, **request):
        return [message.subject for message in (await self.call(action, **request)).messages]

    async def everyone(self, workers=None):
        """The health of each mailbox, as its owner tells it."""
        found = {}
        for worker in workers or await self.workers():
            try:
                page = await self.bus.call(WORKER_HEALTH.at(worker), Selection(target=self.id), timeout=2)
            except Unavailable:
                continue
            found |= {each.mailbox: each for each in page.mailboxes}
        return found

    async def health(self, mailbox="support"):
        return (await self.everyone())[mailbox]

    async def reaches_state(self, *states):
        async def check():
            found = await self.everyone()
            assert found.keys() == self.mailboxes.keys() and all(each.state in states for each in found.values()), found
            return found

        return next(iter((await eventually(check, interval=0.02)).values()))

    async def announce_secret(self):
        await self.bus.publish(SECRET_CHANGED, SecretChanged(tenant=self.id).model_dump_json().encode())

    async def events(self, type=None, mailbox=None):
        """Every stored event so far, oldest first."""
        subject = f"event.{self.id}.>"
        while found := await get_stored(self.bus, "EVENTS", seq=self._read_to + 1, last_by_subj=subject):
            self._stored.append(parse(found.data))
            self._read_to = found.seq
        return [each for each in self._stored if type in (None, each.type) and mailbox in (None, each.mailbox)]

    async def event(self, type, mailbox=None, **data):
        """Wait for an event whose `data` has these values, and give that."""

        async def check():
            found = await self.events(type, mailbox)
            matching = [each.data for each in found if data.items() <= each.data.items()]
            assert matching, f"no {type} event with {data} among {json.dumps([each.data for each in found])[:2000]}"
            return matching[-1]

        return await eventually(check, interval=0.01)

    async def announced(self, mailbox=None):
        return [each.data.subject for each in await self.events("message", mailbox)]

    async def unread_becomes(self, count):
        async def check():
            counts = [each.data["count"] for each in await self.events("unread")]
            assert counts[-1:] == [count], counts
            return True

        await eventually(check, interval=0.02)

    def put(self, *mails, folder="INBOX", flags=(), time=None, mailbox="support"):
        """Append mails, each given as bytes or by its subject."""
        with self.imap(mailbox, None) as client:
            for mail in mails:
                client.append(folder, mail if isinstance(mail, bytes) else letter(mail), flags, time)

    def fill(self, mails, *, seen=False, mailbox="support"):
        """Put many mails straight into the Maildir, after those that are there."""
        with self.imap(mailbox) as client:
            first = client.folder_status("INBOX", ["UIDNEXT"])[b"UIDNEXT"]
            folder, written = self.stack.mail.maildir(self.address(mailbox)) / "cur", {}
            for number, mail in enumerate(mails, 1_600_000_000 + first):
                file = folder / f"{number}.x:2,{'S' * seen}"
                if same := written.get((mail, number // LINKS)):  # Links are far quicker to make and to erase.
                    file.hardlink_to(same)
                else:
                    file.write_bytes(mail)
                    written[mail, number // LINKS] = file
            client.select_folder("INBOX")

    def flags(self, folder="INBOX"):
        with self.imap(folder=folder) as client:
            found = client.get_flags(client.search())
        return {uid: {flag.decode() for flag in flags} - {"\\Recent"} for uid, flags in found.items()}
