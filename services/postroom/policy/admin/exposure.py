"""Find the agents that a stranger's mail could talk into sending that stranger everyone's mail. No I/O."""

from collections.abc import Iterator, Mapping
from itertools import islice

from postroom.contract.fleet import Agent, Mailbox, Tenant
from postroom.contract.scopes import Scope

FIX = "Give the agent `feed: [turn]` and `confine: correspondent`, or the mailbox `approval: [send, reply]`."
_MOST = 20


def exposures(tenants: Mapping[str, Tenant]) -> list[str]:
    """A sentence for each of the first agents that read strangers' mail, and may write to strangers unapproved."""
    return list(islice(_exposures(tenants), _MOST))


def _exposures(tenants: Mapping[str, Tenant]) -> Iterator[str]:
    for tenant_id, tenant in tenants.items():
        for name, agent in tenant.agents.items():
            reads = next((each for each in agent.readable() if "*" in tenant.mailboxes[each].intake), None)
            writes = next(
                (each for each in agent.mailboxes if _reaches_anyone(agent, each, tenant.mailboxes[each])), None
            )
            if reads and writes and not agent.confine:
                yield (
                    f"{tenant_id}.{name} reads strangers' mail in {reads}, and may write to strangers from {writes} "
                    "with no approval. One mail could talk it into sending out all that it can read."
                )


def _reaches_anyone(agent: Agent, name: str, mailbox: Mailbox) -> bool:
    unapproved = {scope for scope in agent.scopes(name) if scope not in mailbox.approval}
    admits_anyone = "*" in mailbox.send_to
    may_reply = {Scope.READ, Scope.REPLY} <= unapproved and "*" in mailbox.intake
    return (admits_anyone and Scope.SEND in unapproved) or (may_reply and (admits_anyone or mailbox.reply_to_sender))
