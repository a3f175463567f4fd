"""A conversation from all its sides: the customer, a colleague at the mailbox, and an agent that takes turns."""

from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from tests.support.waiting import TIMEOUT

TURNS = {"mailboxes": {"support": ["read", "write"]}, "feed": ["turn"], "settle": 0}
"""The settings of an agent."""
CONFINED = TURNS | {"confine": "correspondent"}


def written(sender, to, body, *, after=None, subject=None, headers=None):
    """A mail, or with `after` an answer to one, as a well-behaved program writes it."""
    mail = EmailMessage()
    fields = {"From": sender, "To": to, "Date": formatdate(), "Message-ID": make_msgid(domain="mail.test")}
    fields["Subject"] = subject or (f"Re: {after['Subject'].removeprefix('Re: ')}" if after else "A question")
    if after:
        fields["In-Reply-To"] = after["Message-ID"].strip()
        fields["References"] = f"{after['References'] or ''} {fields['In-Reply-To']}".strip()
    for name, value in (fields | (headers or {})).items():
        if value is not None:
            mail[name] = value
    mail.set_content(body)
    return mail


def as_bytes(mail):
    return mail.as_bytes(policy=mail.policy.clone(linesep="\r\n", max_line_length=900))


class SupportDesk:
    def __init__(self, tenant, agent, live):
        self.tenant, self.agent, self.live = tenant, agent, live

    @classmethod
    async def open(cls, tenant):
        agent = await tenant.connect()
        return cls(tenant, agent, await agent.subscribe())

    @classmethod
    async def for_agent(cls, make_tenant, helper):
        """A new tenant whose `helper` has these settings. A second agent hears the live events."""
        tenant = await make_tenant(agents={"helper": helper, "onlooker": {"mailboxes": {"support": ["read"]}}})
        return cls(tenant, await tenant.connect(), await (await tenant.connect("onlooker")).subscribe())

    def write(self, body, *, sender=None, **how):
        mail = written(sender or self.tenant.partner, self.tenant.address(), body, **how)
        self.tenant.deliver(raw=as_bytes(mail))
        return mail

    def colleague_writes(self, body, *, folder="Sent", **how):
        """From their own mail program, which files a copy."""
        mail = written(self.tenant.address(), self.tenant.partner, body, **how)
        self.file(mail, folder)
        return mail

    def file(self, mail, folder):
        with self.tenant.imap() as imap:
            if not imap.folder_exists(folder):
                imap.create_folder(folder)
            imap.append(folder, as_bytes(mail), ["\\Seen"])

    async def announced(self, mail):
        """Its Message, once its turn has been noted."""
        return (await self.live.next("message", message_id=mail["Message-ID"].strip())).data

    async def claim(self, **how):
        (claimed,) = (await self.agent.call("next", wait=TIMEOUT, **how)).events
        return claimed

    async def ack(self, claimed):
        return (await self.agent.call("ack", receipts=[claimed.receipt])).count

    async def turn(self):
        """The next turn, acknowledged."""
        claimed = await self.claim()
        await self.ack(claimed)
        return claimed.event.data

    async def due(self):
        """The turns that can be claimed now."""
        return [claimed.event.data for claimed in (await self.agent.call("next", max=100)).events]
