"""Run the leases service."""

import asyncio

from postroom.contract import internal
from postroom.contract.connect import CREATE_LINK
from postroom.leases import metrics
from postroom.leases.connect import ConnectCalls
from postroom.leases.doctor import examine
from postroom.leases.installer import Installer
from postroom.leases.issuer import Issuer
from postroom.leases.links import LinkStore
from postroom.leases.refresher import Refresher
from postroom.leases.removal import Removals
from postroom.leases.settings import LeasesSettings
from postroom.leases.token_exchange import TokenExchange
from postroom.leases.vault_session import VaultSession
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.service import Service, run
from postroom.runtime.tls import trusting
from postroom.runtime.vault import Vault


async def serve(service: Service, settings: LeasesSettings) -> None:
    vault = VaultSession(settings)
    service.checks["vault"] = lambda: vault.healthy
    service.every(1, vault.keep_alive, "keeping the Vault token alive")
    bus = await Bus.connect(service, settings)
    registry = await Registry.open(bus)
    audit = Audit(bus)
    issuer = Issuer(bus, registry, vault, audit, settings.lease_ttl)
    removals = Removals(bus, registry, vault, issuer, audit)
    anonymous = Vault(settings)
    tls, hosts = trusting(settings.ca_file), settings.host_rules()
    refresher = Refresher(bus, registry, vault, TokenExchange(bus, vault, audit, tls, hosts))
    await refresher.start()
    links = LinkStore(bus, registry, settings.public_url, settings.connect_link_seconds)
    connect = ConnectCalls(service, links, vault, Installer(bus, vault, links, audit, hosts, tls))
    service.http.routes.extend(connect.routes())

    async def follow_registry() -> None:
        for tenant in registry.tenants:
            metrics.start_tenant(tenant)
        await removals.revoke_removed()

    changed = asyncio.Event()
    registry.on_change(changed.set)
    service.every(5, follow_registry, "revoking the leases of removed mailboxes", changed)
    service.every(min(settings.lease_ttl, 60), issuer.forget_expired, "forgetting expired leases")

    # These are served while Vault is away too, so that a caller learns the cause.
    await bus.serve(internal.ISSUE_LEASE, issuer.issue)
    await bus.serve(internal.LIST_LEASES, issuer.page)
    await bus.serve(internal.REVOKE_LEASES, issuer.revoke_on_request)
    await bus.serve(internal.ERASE_SECRETS, removals.erase)
    await bus.serve(internal.CHECK_VAULT, lambda _: examine(anonymous, vault, issuer))
    await bus.serve(CREATE_LINK, links.create)
    await service.serving()
    await asyncio.gather(bus.drain(), refresher.drain(), connect.drain())
    await audit.flush()
    await bus.close()


def main() -> None:
    run("leases", LeasesSettings, serve)


if __name__ == "__main__":
    main()
