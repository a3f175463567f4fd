"""Bring a fleet onto a local stack, as an operator would: secrets into Vault, the file applied, a key per agent."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from postroom.client.connection import Connection
from postroom.client.fleet import apply_fleet
from postroom.contract import operations
from postroom.contract.fleet import Fleet
from postroom.contract.operations import CreateKey, GetHealth, MailboxHealth
from postroom.dev.fleet_file import addresses_in, agents_in
from postroom.dev.stack import Stack

WATCHED = frozenset({"watching", "polling"})
PARKED = frozenset({"no_secret", "auth_failed"})
VAULT_CALLS_AT_ONCE = 8


async def connect_operator(stack: Stack) -> Connection:
    return await Connection.open(stack.nats_url, stack.admin_key)


async def enrol(stack: Stack, operator: Connection, fleet: Fleet, *, store_secrets: bool = True) -> None:
    """Secrets and keys that are there already stay as they are. The keys are in `stack.state.keys`."""
    if store_secrets:
        await asyncio.to_thread(_store_secrets, stack, fleet)
    await apply_fleet(operator, fleet, allow_remove=True)
    agents = agents_in(fleet)
    keys = stack.state.keys
    for gone in {agent for agent in keys if agent.partition(".")[0] in fleet.tenants}.difference(agents):
        del keys[gone]
    for agent in agents:
        if agent not in keys:
            keys[agent] = (await operator.call(operations.KEY_CREATE, CreateKey(agent=agent))).key
    stack.save()


def update_secret_urls(stack: Stack) -> None:
    """If the mail server could not have its old ports, point the secrets that named them at the new ones."""
    if stack.state.mail_url != stack.mail.url:
        for mailbox in stack.state.addresses:
            secret = stack.vault.read_secret(mailbox)
            if secret and secret.get("email_url") == stack.state.mail_url:
                stack.vault.write_secret(mailbox, secret | {"email_url": stack.mail.url})
        stack.state.mail_url = stack.mail.url
        stack.save()


async def wait_for_mailboxes(
    operator: Connection, states: frozenset[str] = WATCHED, *, target: str | None = None, timeout: float = 60
) -> list[MailboxHealth]:
    """Wait until every mailbox is in one of `states`. Returns those that are not, if `timeout` brings no progress."""
    loop = asyncio.get_running_loop()
    deadline, fewest = loop.time() + timeout, None
    while True:
        health = await operator.call(operations.HEALTH, GetHealth(target=target, state="unhealthy"))
        left = sum(count for state, count in health.counts.items() if state not in states)
        if fewest is None or left < fewest:
            deadline, fewest = loop.time() + timeout, left
        if not left or loop.time() > deadline:
            return [mailbox for mailbox in health.mailboxes if left and mailbox.state not in states]
        await asyncio.sleep(min(0.05 + left / 1000, 1))


def _store_secrets(stack: Stack, fleet: Fleet) -> None:
    new = {name: address for name, address in addresses_in(fleet).items() if stack.state.addresses.get(name) != address}
    with ThreadPoolExecutor(VAULT_CALLS_AT_ONCE) as pool:
        list(pool.map(stack.vault.write_secret, new, map(stack.mail.secret, new.values())))
    stack.state.addresses |= new
