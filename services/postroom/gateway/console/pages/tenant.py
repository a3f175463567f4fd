"""Which tenant a page is about, its settings, and what it uses of its quota."""

from starlette.responses import Response

from postroom.contract import operations
from postroom.contract.tenants import StoredTenant
from postroom.gateway.console.viewer import Viewer


def chosen_tenant(viewer: Viewer) -> str | None:
    """An admin's own, or the one that an operator has filtered by."""
    viewer.require_overseer()
    return viewer.query("tenant").get("tenant") if viewer.is_operator else viewer.connection.caller.tenant


async def stored_tenant(viewer: Viewer, tenant: str) -> StoredTenant:
    """All of its pages, under the first one's revision."""
    page = first = await viewer.ask(operations.GET_TENANT, tenant=tenant)
    while page.next:
        page = await viewer.ask(operations.GET_TENANT, tenant=tenant, after=page.next)
        first.settings.mailboxes.update(page.settings.mailboxes)
        first.settings.agents.update(page.settings.agents)
    return first


async def usage(viewer: Viewer) -> Response:
    tenant = chosen_tenant(viewer)
    used = await viewer.attempt(viewer.ask(operations.USAGE, tenant=tenant)) if tenant else None
    return await viewer.render("usage", used=used, filters=viewer.query("tenant"))
