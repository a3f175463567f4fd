"""The console's pages. Each asks policy with the visitor's own key, so it can show only what that key may see."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from postroom.client.calls import preview_chunks
from postroom.client.connection import Connection
from postroom.contract import actions, operations
from postroom.contract.actions import Action, Q, R
from postroom.contract.answers import parse_request
from postroom.contract.audit import AuditKind
from postroom.contract.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from postroom.contract.lifecycle import STEPS, Step
from postroom.contract.outgoing import State
from postroom.contract.results import Threads
from postroom.gateway.console.rendering import link, link_to, render
from postroom.gateway.console.session import Session
from postroom.gateway.downloads import RETRY_SECONDS, as_file

ROWS = 50
_MAILBOXES_READ = 10
_SETTLE_SECONDS = 2
"""How long a decision waits for the sender, so that the next page can usually say `sent`."""

_DECISIONS = {
    Step.APPROVE: actions.APPROVE,
    Step.REJECT: actions.REJECT,
    Step.CONFIRM: operations.OUTBOX_CONFIRM,
    Step.RETRY: operations.OUTBOX_RETRY,
    Step.CANCEL: operations.OUTBOX_CANCEL,
}
_UNDECIDED = (State.HELD, State.UNCERTAIN, State.FAILED)
_HEALTH_STATES = ("watching", "polling", "starting", "unowned", "unreachable", "auth_failed", "no_secret")


@dataclass(frozen=True)
class Viewer:
    request: Request
    session: Session
    connection: Connection
    form: dict[str, str]
    tenant_lock: asyncio.Lock

    @property
    def is_operator(self) -> bool:
        return self.connection.caller.is_operator

    def query(self, *names: str) -> dict[str, str]:
        """Those of these parameters that are filled in. All that the console filters by is free of letter case."""
        given = {name: self.request.query_params.get(name, "").strip().lower() for name in names}
        return {name: text for name, text in given.items() if text}

    async def ask(self, action: Action[Q, R], **fields: Any) -> R:
        return await self.connection.call(action, parse_request(action.request, fields))

    async def render(self, template: str, status: int = 200, /, **context: Any) -> Response:
        """In a thread, and one at a time for a tenant: an agent can write a mail that takes long to show."""
        async with self.tenant_lock:
            return await asyncio.to_thread(render, template, status, viewer=self, **context)

    def the_mail(self) -> dict[str, str]:
        """The Outgoing in the path, as this key must name it."""
        tenant, mailbox, outgoing_id = (self.request.path_params[name] for name in ("tenant", "mailbox", "id"))
        if not self.is_operator and tenant != self.connection.caller.tenant:
            raise NotFound("No such outgoing mail.")
        return {"mailbox": f"{tenant}.{mailbox}" if self.is_operator else mailbox, "id": outgoing_id}


async def home(viewer: Viewer) -> Response:
    return RedirectResponse(link("mailboxes" if viewer.is_operator else "held"), 303)


async def mailboxes(viewer: Viewer) -> Response:
    filters, place = viewer.query("search", "state"), viewer.query("after")
    if viewer.is_operator:
        health = await viewer.ask(operations.HEALTH, limit=ROWS, **filters, **place)
        return await viewer.render("health", health=health, filters=filters, place=place, states=_HEALTH_STATES)
    grant = await viewer.ask(actions.MAILBOXES)
    search = filters.get("search", "")
    found = [each for each in grant.mailboxes if search in f"{grant.tenant}.{each.mailbox} {each.address}".lower()]
    return await viewer.render("grant", grant=grant, found=found, rows=ROWS, filters=filters)


async def _outbox_page(viewer: Viewer, template: str, filters: dict[str, str]) -> Response:
    asked, place = dict(filters), viewer.query("before")
    if where := asked.pop("mailbox", None):
        if viewer.is_operator:
            asked["mailbox" if "." in where else "tenant"] = where
        else:
            asked["mailbox"] = where.removeprefix(f"{viewer.connection.caller.tenant}.")
    page = await viewer.ask(actions.LIST_OUTBOX, limit=ROWS, **asked, **place)
    return await viewer.render(template, page=page, filters=filters, place=place, states=[str(each) for each in State])


async def held(viewer: Viewer) -> Response:
    return await _outbox_page(viewer, "held", viewer.query("mailbox") | {"state": State.HELD})


async def outbox(viewer: Viewer) -> Response:
    return await _outbox_page(viewer, "outbox", viewer.query("mailbox", "state"))


async def threads(viewer: Viewer) -> Response:
    """Each mailbox is read afresh, so a page covers only a few."""

    async def page_of(mailbox: str) -> Threads | str:
        try:
            asked = {"mailbox": mailbox, "waiting_on": "person", "limit": ROWS, **viewer.query("before")}
            return await viewer.ask(actions.LIST_THREADS, **asked)
        except (Unavailable, Forbidden, NotFound) as error:
            return error.message

    filters, grant = viewer.query("mailbox"), await viewer.ask(actions.MAILBOXES)
    wanted = filters.get("mailbox", "").removeprefix(f"{grant.tenant}.")
    names = [each.mailbox for each in grant.mailboxes if wanted in each.mailbox]
    if wanted in names or "." in wanted:  # An operator has more mailboxes than a grant lists.
        names = [wanted]
    pages = dict(zip(names, await asyncio.gather(*map(page_of, names[:_MAILBOXES_READ])), strict=False))
    rows = [(name, thread) for name, page in pages.items() if isinstance(page, Threads) for thread in page.threads]
    return await viewer.render("threads", pages=pages, rows=rows, filters=filters, is_cut=len(names) > len(pages))


async def hand_back(viewer: Viewer) -> Response:
    given = {name: viewer.form.get(name, "").strip() or None for name in ("mailbox", "thread_id", "note")}
    await viewer.ask(actions.HAND_BACK, **given)
    return RedirectResponse(link("threads", mailbox=given["mailbox"]), 303)


async def mail(viewer: Viewer, problem: str | None = None) -> Response:
    outgoing, preview = await viewer.ask(actions.OUTBOX, **viewer.the_mail()), None
    if outgoing.state in _UNDECIDED:
        with contextlib.suppress(Forbidden, Conflict):  # The key may only read, or the mail has just moved on.
            preview = await viewer.ask(actions.PREVIEW, **viewer.the_mail())
            outgoing = preview.outgoing
    if outgoing.state is State.HELD:
        steps = [Step.APPROVE, Step.REJECT] if preview else []
    else:
        steps = [step for step in _DECISIONS if viewer.is_operator and (outgoing.state, step) in STEPS]
    decisions = [_DECISIONS[step].name for step in steps]
    status = 409 if problem else 200
    return await viewer.render("mail", status, outgoing=outgoing, preview=preview, decisions=decisions, problem=problem)


async def decide(viewer: Viewer) -> Response:
    action = next((each for each in _DECISIONS.values() if each.name == viewer.form.get("decision")), None)
    if action is None:
        raise Invalid("The form names no decision.")
    given = {name: text for name in ("reason", "digest", "attempt") if (text := viewer.form.get(name, "").strip())}
    if action is actions.APPROVE and "digest" not in given:
        raise Invalid("The form does not say which bytes were shown. Open the mail again.")
    try:
        outgoing = await viewer.ask(action, wait=_SETTLE_SECONDS, **viewer.the_mail(), **given)
    except Conflict as error:  # Somebody else was quicker: show what they made of it.
        return await mail(viewer, error.message)
    return RedirectResponse(link_to(outgoing), 303)


async def raw(viewer: Viewer) -> Response:
    mail = viewer.the_mail()
    return await as_file(preview_chunks(viewer.connection, RETRY_SECONDS, **mail), f"{mail['id']}.eml")


async def audit(viewer: Viewer) -> Response:
    filters, place = viewer.query("tenant", "mailbox", "who", "kind", "verdict", "recipient"), viewer.query("before")
    if "." in filters.get("mailbox", ""):  # As the other pages write it.
        filters["tenant"], _, filters["mailbox"] = filters["mailbox"].partition(".")
    page = await viewer.ask(operations.AUDIT, limit=ROWS, **filters, **place)
    return await viewer.render("audit", page=page, filters=filters, place=place, kinds=get_args(AuditKind))


async def missing(_: Viewer) -> Response:
    raise NotFound("The console has no such page.")
