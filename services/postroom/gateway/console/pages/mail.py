"""One outgoing mail: what it would send, the conversation that it answers, and the decision on it."""

import contextlib
from typing import Any

from starlette.responses import RedirectResponse, Response

from postroom.client.calls import preview_chunks
from postroom.contract import actions, operations
from postroom.contract.actions import Action
from postroom.contract.errors import Conflict, Forbidden, Invalid, NotFound, RateLimited, Unavailable
from postroom.contract.lifecycle import STEPS, Step
from postroom.contract.outgoing import Outgoing, State
from postroom.contract.results import Conversation, Previewed
from postroom.gateway.console.pages.outbox import just_decided
from postroom.gateway.console.rendering import PICTURES, link, link_to
from postroom.gateway.console.viewer import Viewer
from postroom.gateway.downloads import OCTETS, RETRY_SECONDS, as_file
from postroom.mail.characters import Warnings, visible

_SETTLE_SECONDS = 2
"""How long a decision waits for the sender, so that the next page can usually say `sent`."""

_DECISIONS: dict[Step, Action[Any, Outgoing]] = {
    Step.APPROVE: actions.APPROVE,
    Step.REJECT: actions.REJECT,
    Step.CONFIRM: operations.OUTBOX_CONFIRM,
    Step.RETRY: operations.OUTBOX_RETRY,
    Step.CANCEL: operations.OUTBOX_CANCEL,
}
_UNDECIDED = (State.HELD, State.UNCERTAIN, State.FAILED)
_WRITTEN_MEANWHILE = "Somebody wrote in this conversation while you were reading, so nothing was sent. Decide again."


async def show(viewer: Viewer) -> Response:
    mail, filters = _named(viewer), viewer.query("mailbox")
    # Read first: if the thread shows that a held answer is no longer wanted, policy cancels that answer.
    conversation = await _conversation(viewer)
    outgoing, preview = await viewer.ask(actions.OUTBOX, **mail), None
    if outgoing.state in _UNDECIDED:
        with contextlib.suppress(Forbidden, Conflict):  # The key may only read, or the mail has just moved on.
            preview = await viewer.ask(actions.PREVIEW, **mail)
            outgoing = preview.outgoing
    left, following = 0, None
    if outgoing.state is State.HELD:
        steps = [Step.APPROVE, Step.REJECT] if preview else []
        left, following = await _held_after(viewer, outgoing)
    else:
        steps = [step for step in _DECISIONS if viewer.is_overseer and (outgoing.state, step) in STEPS]
    text = _correctable_text(preview) if preview and Step.APPROVE in steps else None
    return await viewer.render(
        "mail",
        outgoing=outgoing,
        preview=preview,
        conversation=conversation,
        seen=_newest(conversation),
        decisions=[_DECISIONS[step].name for step in steps],
        text=text,
        is_correcting=text is not None and viewer.request.url.path.endswith("/correct"),
        filters=filters,
        left=left,
        following=following,
        decided=await just_decided(viewer),
    )


async def decide(viewer: Viewer) -> Response:
    if (outgoing := await viewer.attempt(_decided(viewer))) is None:
        return await show(viewer)  # If somebody else was quicker, this shows what they made of it.
    if viewer.form["decision"] not in ("approve", "reject"):
        return RedirectResponse(link_to(outgoing), 303)
    _, following = await _held_after(viewer, outgoing)
    query = viewer.query("mailbox") | {"decided": outgoing.id}
    return RedirectResponse(link_to(following, **query) if following else link("held", **query), 303)


async def raw(viewer: Viewer) -> Response:
    mail = _named(viewer)
    return await as_file(preview_chunks(viewer.connection, RETRY_SECONDS, **mail), f"{mail['id']}.eml")


async def part(viewer: Viewer) -> Response:
    """Always a download. Only a PDF or a picture keeps its type, so that a phone offers to open it."""
    mail, index = _named(viewer), viewer.request.path_params["index"]
    if index >= len(parts := (await viewer.ask(actions.PREVIEW, **mail)).parts):
        raise NotFound("The mail has no such attachment.")
    kind = parts[index].content_type
    chunks = preview_chunks(viewer.connection, RETRY_SECONDS, **mail, part=index)
    return await as_file(
        chunks, parts[index].filename or "", kind if kind in (*PICTURES, "application/pdf") else OCTETS
    )


def _named(viewer: Viewer) -> dict[str, str]:
    path = viewer.request.path_params
    return {"mailbox": viewer.mailbox(path["tenant"], path["mailbox"]), "id": path["id"]}


async def _decided(viewer: Viewer) -> Outgoing:
    action = next((each for each in _DECISIONS.values() if each.name == viewer.form.get("decision")), None)
    if action is None:
        raise Invalid("The form names no decision.")
    given = viewer.typed("reason", "digest", "attempt")
    if action is actions.APPROVE:
        if "digest" not in given:
            raise Invalid("The form does not say which mail was shown. Decide again.")
        if viewer.request.url.path.endswith("/correct"):
            given["body"] = viewer.form.get("body", "").replace("\r\n", "\n")
        if "seen" in viewer.form and _newest(await _conversation(viewer)) not in (None, viewer.form["seen"]):
            raise Conflict(_WRITTEN_MEANWHILE)
    return await viewer.ask(action, wait=_SETTLE_SECONDS, **_named(viewer), **given)


async def _conversation(viewer: Viewer) -> Conversation | None:
    """None if it cannot be read. A mail can still be decided on while its mail server is down."""
    with contextlib.suppress(Forbidden, Conflict, NotFound, Unavailable, RateLimited):
        return (await viewer.ask(actions.PREVIEW, conversation=True, **_named(viewer))).conversation
    return None


def _newest(conversation: Conversation | None) -> str | None:
    """The last mail that a person has written since the answer was."""
    newer = [mail.fingerprint for mail in conversation.mails if mail.is_newer] if conversation else []
    return newer[-1] if newer else None


async def _held_after(viewer: Viewer, outgoing: Outgoing) -> tuple[int, Outgoing | None]:
    """How many mails are held under the filter, and the next of them. After the oldest comes the newest again."""
    asked = {"state": State.HELD, "search": viewer.query("mailbox").get("mailbox"), "limit": 1}
    with contextlib.suppress(NotFound, Forbidden, Invalid, Unavailable, RateLimited):
        page = await viewer.ask(actions.LIST_OUTBOX, before=outgoing.place, **asked)
        if page.total and not page.outgoing:
            page = await viewer.ask(actions.LIST_OUTBOX, **asked)
        return page.total, next((each for each in page.outgoing if each.id != outgoing.id), None)
    return 0, None


def _correctable_text(preview: Previewed) -> str | None:
    """None unless the whole text can be put into a form."""
    plain = [part for part in preview.parts if part.is_body and part.content_type == "text/plain"]
    if not plain or any(part.truncated for part in plain) or preview.outgoing.has_reached_anyone:
        return None
    return visible("\n".join(part.text or "" for part in plain), Warnings())
