"""Refuse a webhook that could never be posted to. Policy resolves no name, so each dial is checked as well. No I/O."""

from postroom.contract.errors import Invalid
from postroom.contract.fleet import Agent
from postroom.runtime.hosts import HostRefused, HostRules


def check_webhook(rules: HostRules, field: str, agent: Agent, before: Agent | None) -> None:
    """A URL that is stored already passes, so that stricter rules block no other change."""
    if (webhook := agent.webhook) and not (before and before.webhook and before.webhook.url == webhook.url):
        try:
            rules.check_name(webhook.host, webhook.port, tls=webhook.is_tls)
        except HostRefused as error:
            raise Invalid(f"{field}.webhook.url: {error}.") from None
