"""Tenants that belong to one test."""

import copy
import secrets

from postroom.contract.fleet import Fleet
from postroom.dev.enrolment import WATCHED, connect_operator, enrol, wait_for_mailboxes
from tests.support.agents import Agent


class Tenant:
    """Change `mailboxes` and `agents`, which are as in the fleet file, and then `apply`."""

    def __init__(self, stack, mailboxes=None, agents=None, mail=None):
        self.stack = stack
        self.mail = mail or stack.mail
        """The server that its mailboxes are on. Its correspondents are always on the stack's."""
        self.id = f"t{secrets.token_hex(5)}"
        self.domain = f"{self.id}.test"
        self.partners = f"partner-{self.domain}"
        self.partner = f"ada@{self.partners}"
        """A correspondent whose mailbox no other test uses, and who is in the default `send_to`."""
        self.mailboxes = copy.deepcopy({"support": {}} if mailboxes is None else mailboxes)
        default_agents = {"helper": {"mailboxes": {name: ["read", "write"] for name in self.mailboxes}}}
        self.agents = copy.deepcopy(default_agents if agents is None else agents)
        self.people = []
        self._connections = []

    def address(self, mailbox="support"):
        return self.mailboxes.get(mailbox, {}).get("address", f"{mailbox}@{self.domain}")

    def ref(self, name="support"):
        return f"{self.id}.{name}"

    def key(self, agent="helper"):
        return self.stack.state.keys[self.ref(agent)]

    def fleet(self):
        """The content of a fleet file with this tenant in it."""
        mailboxes = {
            name: {"address": self.address(name), "send_to": [self.partners], **settings}
            for name, settings in self.mailboxes.items()
        }
        people = {"people": self.people} if self.people else {}
        return {"tenants": {self.id: {"mailboxes": mailboxes, "agents": self.agents, **people}}}

    async def apply(self, *, store_secrets=True, wait=True):
        if store_secrets and self.mail is not self.stack.mail:
            for name in self.mailboxes:
                if self.ref(name) not in self.stack.state.addresses:
                    self.write_secret(name)
                    self.stack.state.addresses[self.ref(name)] = self.address(name)
        async with await connect_operator(self.stack) as operator:
            await enrol(self.stack, operator, Fleet.model_validate(self.fleet()), store_secrets=store_secrets)
        if wait and store_secrets and self.stack.options.services.get("worker"):
            await self.wait_until()

    async def wait_until(self, *states):
        """Wait until every mailbox is in one of these states, by default watching or polling."""
        async with await connect_operator(self.stack) as operator:
            behind = await wait_for_mailboxes(operator, frozenset(states) or WATCHED, target=self.id)
        assert not behind

    async def connect(self, agent="helper", *, key=None, **options):
        self._connections.append(await Agent.connect(self.stack.nats_url, key or self.key(agent), **options))
        return self._connections[-1]

    def deliver(self, mailbox="support", raw=None, **mail):
        """Mail from `partner`. Takes sender, subject, body, html and headers."""
        return self.mail.deliver(self.address(mailbox), raw, **{"sender": self.partner, **mail})

    def imap(self, mailbox="support", folder="INBOX"):
        return self.mail.imap(self.address(mailbox), folder)

    def received(self, address=None):
        """What a correspondent, by default `partner`, has in their INBOX."""
        return self.stack.mail.messages(address or self.partner)

    def submissions(self):
        """What the SMTP server took from its mailboxes."""
        return [each for each in self.stack.mail.submissions() if each["login"].endswith(self.domain)]

    def write_secret(self, mailbox="support", **changes):
        """A bare `vault kv put` of the working secret, with these fields changed."""
        self.stack.vault.write_secret(self.ref(mailbox), self.mail.secret(self.address(mailbox)) | changes)

    async def disconnect(self):
        while self._connections:
            await self._connections.pop().close()

    async def retire(self):
        """Stop its watchers, so that the shared stack does not slow down as the tests go on."""
        self.mailboxes, self.agents = {}, {}
        await self.apply(wait=False)
