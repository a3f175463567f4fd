"""Bring what format 1 stored to format 2. No service of the earlier release may run beside one of this release.

Every replica that starts on format 1 migrates, and one that is interrupted does so again. So all of this must be safe
to repeat, also by two replicas at once. The stores are marked as format 2 only afterwards.
"""

import contextlib

from postroom.contract import internal
from postroom.contract.errors import Unavailable
from postroom.runtime import stores
from postroom.runtime.bus import Bus, NobodyThere
from postroom.runtime.membership import Members
from postroom.runtime.registry import FORMAT_KEY, StoredFormat
from postroom.runtime.table import Table


async def running_services(bus: Bus) -> list[str]:
    running = [service for service in ("policy", "worker") if await Members(bus, service).live()]
    for service, endpoint in (("sender", internal.CHECK_SMTP), ("leases", internal.REVOKE_LEASES)):
        with contextlib.suppress(NobodyThere):
            await bus.request(endpoint.subject, b"not a request")
            running.append(service)
    return running


async def require_old_services_stopped(bus: Bus) -> None:
    """Services of this release wait for format 2 before they answer or join, so any that does is an old one."""
    if running := await running_services(bus):
        raise Unavailable(
            f"Services of the previous release are still running ({', '.join(running)}). Stop them: "
            f"the upgrade to format {stores.FORMAT} cannot be a rolling one."
        )


async def fence_old_services(bus: Bus) -> None:
    """One that was frozen or cut off cannot read this entry, so its registry goes stale and it decides nothing more."""
    await Table(bus, stores.REGISTRY, StoredFormat).put(FORMAT_KEY, StoredFormat(format=stores.FORMAT))
