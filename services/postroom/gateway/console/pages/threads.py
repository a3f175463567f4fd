"""The threads that wait for a person, and handing one back to the agents."""

import asyncio
from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from postroom.contract import actions
from postroom.contract.errors import Forbidden, Invalid, NotFound, RateLimited, Unavailable
from postroom.contract.outgoing import Outgoing, State
from postroom.contract.results import GrantedMailbox, Threads
from postroom.gateway.console.pages import ROWS
from postroom.gateway.console.rendering import link
from postroom.gateway.console.viewer import Viewer

_MAILBOXES_READ = 10
"""Each is read afresh, so a page covers only a few."""


class Waiting(NamedTuple):
    mailbox: str
    page: Threads
    held: dict[str | None, Outgoing]
    """By thread, an answer that waits for approval."""
    is_read: bool = True


async def show(viewer: Viewer) -> Response:
    filters, place = viewer.query("mailbox"), viewer.query("after")
    names = await viewer.attempt(_mailboxes_called(viewer, filters.get("mailbox", ""))) or []
    names = [name for name in names if name > place.get("after", "")]
    read = await asyncio.gather(*(_waiting_in(viewer, name) for name in names[:_MAILBOXES_READ]))
    return await viewer.render(
        "threads",
        mailboxes=read,
        rows=[(each, thread) for each in read for thread in each.page.threads],
        filters=filters,
        place=place,
        more=len(names) - len(read),
        is_handed_back="handed_back" in viewer.request.query_params,
    )


async def hand_back(viewer: Viewer) -> Response:
    if await viewer.attempt(viewer.ask(actions.HAND_BACK, **viewer.typed("mailbox", "thread_id", "note"))) is None:
        return await show(viewer)
    return RedirectResponse(link("threads", **viewer.query("mailbox", "after"), handed_back=1), 303)


async def _mailboxes_called(viewer: Viewer, wanted: str) -> list[str]:
    grant = viewer.grant or await viewer.ask(actions.MAILBOXES)

    def names_of(each: GrantedMailbox) -> list[str]:
        ref = each.mailbox if viewer.is_overseer else f"{grant.tenant}.{each.mailbox}"
        return ["", ref, *ref.split("."), *map(str.lower, (each.address, *each.aliases))]

    if names := [each.mailbox for each in grant.mailboxes if wanted in names_of(each)]:
        return names
    if grant.truncated and "." in wanted:  # An operator can have more mailboxes than a grant lists.
        return [wanted]
    if wanted:
        raise NotFound("None of your mailboxes has that name or address.")
    return []


async def _waiting_in(viewer: Viewer, mailbox: str) -> Waiting:
    try:
        asked = {"mailbox": mailbox, "waiting_on": "person", "limit": ROWS, **viewer.query("before")}
        page, held = await viewer.ask(actions.LIST_THREADS, **asked), []
        if page.threads:
            held = (await viewer.ask(actions.LIST_OUTBOX, mailbox=mailbox, state=State.HELD, limit=200)).outgoing
    except (Unavailable, RateLimited, Forbidden, NotFound, Invalid):
        return Waiting(mailbox, Threads(threads=[]), {}, is_read=False)
    return Waiting(mailbox, page, {mail.thread_id: mail for mail in held})
