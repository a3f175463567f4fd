"""Put the demo fleet onto a running deployment, once. It never replaces a tenant that somebody else has made."""

from pathlib import Path

import hvac

from postroom.client.connection import Connection
from postroom.client.fleet import apply_fleet, stored_fleet
from postroom.contract import operations
from postroom.contract.errors import Conflict
from postroom.dev.fleet_file import DEMO_FLEET, addresses_in, agents_in, read_fleet
from postroom.dev.state import write_private
from postroom.leases.provision import DEFAULT_MOUNT
from postroom.runtime.vault import vault_errors


async def enrol_demo(operator: Connection, vault: hvac.Client, email_url: str, password: str, keys: Path) -> list[str]:
    """Each agent's key goes into `keys`, as a file named `<tenant>.<agent>`. Returns those names."""
    fleet = read_fleet(DEMO_FLEET)
    agents = agents_in(fleet)
    if missing := [agent for agent in agents if not (keys / agent).exists()]:
        stored = (await stored_fleet(operator)).tenants
        for name, tenant in fleet.tenants.items():
            if stored.get(name, tenant) != tenant:
                raise Conflict(f"The demo needs the tenant {name}, and this fleet has its own. Nothing was changed.")
        with vault_errors(vault.url):
            for mailbox, address in addresses_in(fleet).items():
                secret = {"email_url": email_url, "email_token": f"{address}:{password}"}
                vault.write_data(f"{DEFAULT_MOUNT}/data/mailboxes/{mailbox}", data={"data": secret})
        await apply_fleet(operator, fleet)
        for agent in missing:
            created = await operator.call(operations.KEY_CREATE, operations.CreateKey(agent=agent, label="demo"))
            write_private(keys / agent, created.key)
    return agents
