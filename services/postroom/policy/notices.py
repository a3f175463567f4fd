"""Put `held` and `hand_off` events in the feeds of the approvers and admins that ask for them."""

from postroom.contract.fleet import EventType
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.notices import HandedOff, Held, Notice
from postroom.contract.outgoing import Outgoing
from postroom.contract.threads import ThreadState
from postroom.runtime.events import Events
from postroom.runtime.registry import Registry

_MOST_RECIPIENTS = 100


class Notices:
    def __init__(self, registry: Registry, events: Events, public_url: str | None) -> None:
        self._registry = registry
        self._events = events
        self._console = public_url and f"{public_url.rstrip('/')}/console"

    async def held(self, mail: Outgoing) -> None:
        notice = Held(
            **mail.model_dump(include={"id", "agent", "subject", "thread_id", "reason", "expires"}),
            recipients=[each.address for each in mail.recipients[:_MOST_RECIPIENTS]],
            time=mail.updated,
            url=self._console and f"{self._console}/mail/{mail.tenant}/{mail.mailbox}/{mail.id}",
        )
        await self._tell(MailboxRef(mail.tenant, mail.mailbox), "held", notice)

    async def handed_off(self, mailbox: MailboxRef, agent: str, thread: ThreadState, note: str | None) -> None:
        if thread.went_to_person:
            notice = HandedOff(
                agent=agent,
                subject=thread.subject,
                thread_id=thread.thread_id,
                time=thread.went_to_person,
                note=note,
                url=self._console and f"{self._console}/threads",
            )
            await self._tell(mailbox, "hand_off", notice)

    async def _tell(self, mailbox: MailboxRef, kind: EventType, notice: Notice) -> None:
        record = self._registry.tenants.get(mailbox.tenant)
        for name, agent in record.tenant.agents.items() if record else ():
            if agent.is_told_of(kind, mailbox.mailbox):
                await self._events.store_direct(Caller(mailbox.tenant, name), mailbox.mailbox, notice, once=True)
