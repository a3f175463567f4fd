"""The lists of outgoing mail: what is held, and all of it."""

import contextlib

from starlette.responses import RedirectResponse, Response

from postroom.contract import actions
from postroom.contract.errors import Forbidden, Invalid, NotFound
from postroom.contract.outgoing import Outgoing, State
from postroom.gateway.console.pages import ROWS
from postroom.gateway.console.rendering import link
from postroom.gateway.console.viewer import Viewer


async def home(viewer: Viewer) -> Response:
    return RedirectResponse(link("mailboxes" if viewer.is_overseer else "held"), 303)


async def held(viewer: Viewer) -> Response:
    return await _listing(viewer, "held", viewer.query("mailbox"), State.HELD)


async def outbox(viewer: Viewer) -> Response:
    filters = viewer.query("mailbox", "state")
    return await _listing(viewer, "outbox", filters, filters.get("state"))


async def just_decided(viewer: Viewer) -> Outgoing | None:
    """The mail that the person has come from. It is looked up, so a link cannot put words on the page."""
    with contextlib.suppress(NotFound, Forbidden, Invalid):
        if outgoing_id := viewer.query("decided").get("decided"):
            return await viewer.ask(actions.OUTBOX, id=outgoing_id)
    return None


async def _listing(viewer: Viewer, template: str, filters: dict[str, str], state: str | None) -> Response:
    place = viewer.query("before")
    asked = viewer.ask(actions.LIST_OUTBOX, limit=ROWS, search=filters.get("mailbox"), state=state, **place)
    page, decided = await viewer.attempt(asked), await just_decided(viewer)
    states = [str(each) for each in State]
    return await viewer.render(template, page=page, filters=filters, place=place, states=states, decided=decided)
