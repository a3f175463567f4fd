"""The list of mailboxes, and the page on which an operator or an admin connects, checks and sets up one."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from postroom.client.admin import whole_tenant
from postroom.contract import operations
from postroom.contract.errors import Conflict, Invalid, NotFound
from postroom.contract.ids import Caller, MailboxRef
from postroom.gateway.console.pages import ROWS
from postroom.gateway.console.pages.tenant import change_agent
from postroom.gateway.console.rendering import mailbox_link
from postroom.gateway.console.viewer import Viewer

_STATES = ("watching", "polling", "starting", "unowned", "unreachable", "auth_failed", "no_secret")
_ACCESSES = {"read": ["read"], "read and write": ["read", "write"], "approve": ["approve"], "none": []}


async def listing(viewer: Viewer) -> Response:
    filters, place = viewer.query("search", "state"), viewer.query("after")
    if (grant := viewer.grant) and not grant.admin:
        search = filters.get("search", "")
        found = [each for each in grant.mailboxes if search in f"{grant.tenant}.{each.mailbox} {each.address}".lower()]
        return await viewer.render("grant", grant=grant, found=found, rows=ROWS, filters=filters)
    health = await viewer.attempt(viewer.ask(operations.HEALTH, limit=ROWS, **filters, **place))
    return await viewer.render("health", health=health, filters=filters, place=place, states=_STATES)


async def add(viewer: Viewer) -> Response:
    viewer.require_overseer()
    ref = await viewer.attempt(_added(viewer))
    return RedirectResponse(mailbox_link(*ref), 303) if ref else await listing(viewer)


async def show(viewer: Viewer, **outcome: Any) -> Response:
    ref = _named(viewer)
    stored = await whole_tenant(viewer.ask, ref.tenant)
    if (settings := stored.settings.mailboxes.get(ref.mailbox)) is None:
        raise NotFound("There is no such mailbox.")
    return await viewer.render(
        "mailbox",
        ref=ref,
        health=(await viewer.ask(operations.HEALTH, target=str(ref))).mailboxes[0],
        settings=settings,
        revision=stored.revision,
        agents={name: each.scopes(ref.mailbox) for name, each in stored.settings.agents.items()},
        grantable=[f"{ref.tenant}.{name}" for name, each in sorted(stored.settings.agents.items()) if not each.admin],
        accesses=_ACCESSES,
        **{"done": None, "warnings": [], "connect": None, "findings": None} | outcome,
    )


async def change(viewer: Viewer) -> Response:
    return await show(viewer, **await viewer.attempt(_changed(viewer, _named(viewer))) or {})


def _named(viewer: Viewer) -> MailboxRef:
    viewer.require_overseer()
    path = viewer.request.path_params
    return MailboxRef.parse(viewer.mailbox(path["tenant"], path["mailbox"]))


async def _added(viewer: Viewer) -> MailboxRef:
    given = viewer.typed("tenant", "id", "address")
    tenant = given.get("tenant", "").lower() if viewer.is_operator else viewer.connection.caller.tenant
    stored, name = await whole_tenant(viewer.ask, tenant), given.get("id", "").lower()
    if name in stored.settings.mailboxes:
        raise Conflict(f"There is a mailbox called {name} already.")
    settings = {"address": given.get("address", "")}
    await viewer.ask(operations.PUT_MAILBOX, tenant=tenant, id=name, settings=settings, if_revision=stored.revision)
    return MailboxRef(tenant, name)


async def _changed(viewer: Viewer, ref: MailboxRef) -> dict[str, Any]:
    match viewer.form.get("do"):
        case "connect":
            origin = viewer.request.headers.get("origin")
            asked = {"tenant": ref.tenant, "id": ref.mailbox, "return_url": origin and origin + mailbox_link(*ref)}
            return {"connect": await viewer.ask(operations.CONNECT_LINK, **asked)}
        case "check":
            return {"findings": (await viewer.ask(operations.DOCTOR, mailbox=str(ref))).findings}
        case "pause":
            await viewer.ask(operations.PAUSE, target=str(ref))
            return {"done": "Sending is paused. Mail waits in the outbox until you resume."}
        case "resume":
            await viewer.ask(operations.RESUME, target=str(ref))
            return {"done": "This mailbox's own pause is over."}
        case "grant" if (access := viewer.form.get("access")) in _ACCESSES:
            await _grant(viewer, ref, _ACCESSES[access])
            return {"done": "The agent's access is set."}
        case "save":
            return {"done": "Saved.", "warnings": await _saved(viewer, ref)}
    raise Invalid("The form does not say what to do.")


async def _grant(viewer: Viewer, ref: MailboxRef, scopes: list[str]) -> None:
    def changes(settings: dict[str, Any]) -> dict[str, Any]:
        others = {name: held for name, held in settings.get("mailboxes", {}).items() if name != ref.mailbox}
        return {"mailboxes": others | ({ref.mailbox: scopes} if scopes else {})}

    await change_agent(viewer, Caller(ref.tenant, viewer.form.get("agent", "").removeprefix(f"{ref.tenant}.")), changes)


async def _saved(viewer: Viewer, ref: MailboxRef) -> list[str]:
    """The form has some of the settings, and the others stay."""
    form, stored = viewer.form, await whole_tenant(viewer.ask, ref.tenant)
    if (before := stored.settings.mailboxes.get(ref.mailbox)) is None:
        raise NotFound("There is no such mailbox.")
    settings = before.model_dump(mode="json", exclude_defaults=True) | {
        "name": form.get("name", ""),
        "signature": form.get("signature", "").replace("\r\n", "\n"),
        "send_to": form.get("send_to", "").replace(",", " ").replace(";", " ").split(),
        "reply_to_sender": "reply_to_sender" in form,
        "approval": [scope for scope in ("send", "reply") if f"approve_{scope}" in form],
    }
    asked = {"tenant": ref.tenant, "id": ref.mailbox, "settings": settings, "if_revision": form.get("revision", 0)}
    return (await viewer.ask(operations.PUT_MAILBOX, **asked)).warnings
