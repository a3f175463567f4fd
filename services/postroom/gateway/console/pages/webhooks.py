"""The agents' webhooks: their state, their addresses and their signing secrets."""

from starlette.responses import Response

from postroom.contract import operations
from postroom.contract.errors import Invalid
from postroom.contract.ids import Caller
from postroom.contract.webhooks import WebhookSecret
from postroom.gateway.console.pages.tenant import agent_names, change_agent, chosen_tenant
from postroom.gateway.console.viewer import Viewer


async def show(viewer: Viewer, done: str | None = None, secret: WebhookSecret | None = None) -> Response:
    tenant = chosen_tenant(viewer)
    health = await viewer.attempt(viewer.ask(operations.HEALTH, target=tenant, limit=1))
    agents = await agent_names(viewer, tenant)
    filters = viewer.query("tenant")
    return await viewer.render("webhooks", health=health, agents=agents, done=done, secret=secret, filters=filters)


async def change(viewer: Viewer) -> Response:
    viewer.require_overseer()
    return await show(viewer, *await viewer.attempt(_changed(viewer)) or (None, None))


async def _changed(viewer: Viewer) -> tuple[str, WebhookSecret | None]:
    agent = Caller.parse(viewer.form.get("agent", "").strip().lower())
    match viewer.form.get("do"):
        case "set":
            url = {"url": viewer.form.get("url", "")}
            await change_agent(viewer, agent, lambda settings: {"webhook": settings.get("webhook", {}) | url})
            secret = await viewer.ask(operations.WEBHOOK_SECRET, agent=str(agent))
            return f"The feed of {agent} is now posted there, signed with this secret.", secret
        case "remove":
            await change_agent(viewer, agent, lambda _: {"webhook": None})
            return f"The feed of {agent} is no longer posted.", None
        case "retry":
            await viewer.ask(operations.FEED_REPLAY, agent=str(agent))
            return f"What waits for {agent} is being posted again.", None
        case "reveal":
            secret = await viewer.ask(operations.WEBHOOK_SECRET, agent=str(agent))
            return f"The posts for {agent} are signed with this secret.", secret
        case "rotate":
            secret = await viewer.ask(operations.WEBHOOK_SECRET, agent=str(agent), rotate=True)
            return f"This is the new secret of {agent}. For a day, posts are signed with the old one too.", secret
    raise Invalid("The form does not say what to do.")
