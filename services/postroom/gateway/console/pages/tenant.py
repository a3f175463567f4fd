"""Which tenant a page is about, its settings, and what it uses of its quota."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from postroom.client.admin import whole_tenant
from postroom.contract import operations
from postroom.contract.errors import NotFound
from postroom.contract.ids import Caller
from postroom.gateway.console.viewer import Viewer


def chosen_tenant(viewer: Viewer) -> str | None:
    """An admin's own, or the one that an operator has filtered by."""
    viewer.require_overseer()
    return viewer.query("tenant").get("tenant") if viewer.is_operator else viewer.connection.caller.tenant


async def agent_names(viewer: Viewer, tenant: str | None) -> list[str]:
    """The choices of a form's Agent field, as `<tenant>.<agent>`."""
    stored = await viewer.attempt(whole_tenant(viewer.ask, tenant)) if tenant else None
    return [f"{tenant}.{name}" for name in sorted(stored.settings.agents)] if stored else []


async def change_agent(viewer: Viewer, agent: Caller, changes: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """`changes` gives the settings to replace. The others stay, and nobody's change in between is lost."""
    stored = await whole_tenant(viewer.ask, agent.tenant)
    if agent.agent not in stored.settings.agents:
        raise NotFound(f"There is no agent {agent}.")
    settings = stored.settings.agents[agent.agent].model_dump(mode="json", exclude_defaults=True)
    settings |= changes(settings)
    await viewer.ask(
        operations.PUT_AGENT, tenant=agent.tenant, id=agent.agent, settings=settings, if_revision=stored.revision
    )


async def usage(viewer: Viewer) -> Response:
    tenant = chosen_tenant(viewer)
    used = await viewer.attempt(viewer.ask(operations.USAGE, tenant=tenant)) if tenant else None
    return await viewer.render("usage", used=used, filters=viewer.query("tenant"))
