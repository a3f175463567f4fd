"""List, make and revoke API keys. A new key is on the one page that answers its form."""

from starlette.responses import RedirectResponse, Response

from postroom.contract import operations
from postroom.contract.ids import SYSTEM
from postroom.contract.operations import KeyCreated
from postroom.gateway.console.pages import ROWS
from postroom.gateway.console.pages.tenant import agent_names, chosen_tenant
from postroom.gateway.console.rendering import link
from postroom.gateway.console.viewer import Viewer


async def show(viewer: Viewer, made: KeyCreated | None = None) -> Response:
    tenant, place = chosen_tenant(viewer), viewer.query("after")
    page = await viewer.attempt(viewer.ask(operations.KEY_LIST, target=tenant, limit=ROWS, **place))
    agents = [] if tenant == SYSTEM else await agent_names(viewer, tenant)
    return await viewer.render("keys", page=page, agents=agents, made=made, filters=viewer.query("tenant"), place=place)


async def change(viewer: Viewer) -> Response:
    viewer.require_overseer()
    if "revoke" not in viewer.form:
        asked = viewer.ask(operations.KEY_CREATE, **viewer.typed("agent", "label", "expires"))
        return await show(viewer, await viewer.attempt(asked))
    if await viewer.attempt(viewer.ask(operations.KEY_REVOKE, id=viewer.form["revoke"])) is None:
        return await show(viewer)
    return RedirectResponse(link("keys", **viewer.query("tenant", "after")), 303)
