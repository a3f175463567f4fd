"""The audit trail. For one recipient it also says, a mail to a row, who sent what and who approved it."""

import contextlib
from dataclasses import dataclass
from typing import get_args

from starlette.responses import Response

from postroom.contract import actions, operations
from postroom.contract.audit import AuditEntry, AuditKind, is_meant
from postroom.contract.errors import NotFound, RateLimited, Unavailable
from postroom.contract.operations import AuditPage
from postroom.contract.outgoing import Outgoing
from postroom.gateway.console.pages import ROWS
from postroom.gateway.console.viewer import Viewer
from postroom.gateway.console.wording import outcome, outcome_for

_OUTCOMES = {"approve": "queued", "outbox_retry": "queued", "reject": "rejected", "outbox_cancel": "cancelled"}


@dataclass(frozen=True)
class MailTo:
    """What the trail has of one mail. It keeps no subject, so that comes from the outbox while the record lasts."""

    entries: list[AuditEntry]
    addresses: list[str]
    outgoing: Outgoing | None

    @property
    def agent(self) -> str | None:
        if self.outgoing:
            return f"{self.outgoing.tenant}.{self.outgoing.agent}"
        return next((each.who for each in self.entries if each.kind == "send" and each.who != "service.policy"), None)

    @property
    def approver(self) -> str | None:
        named = (each.who if each.what == "approve" else each.approved_by for each in reversed(self.entries))
        return (self.outgoing and self.outgoing.approved_by) or next(filter(None, named), None)

    @property
    def is_corrected(self) -> bool:
        return any(each.corrected_by for each in self.entries)

    def outcome_for(self, address: str) -> str:
        if mail := self.outgoing:
            found = [outcome_for(each, mail) for each in mail.recipients if each.address == address]
            return next((each for each in found if each and each != "not sent"), outcome(mail))
        last = self.entries[-1]
        if last.missed:
            return "failed" if address in last.missed else "sent"
        if last.who == "service.policy" or last.what == "sent":
            return last.what
        return _OUTCOMES.get(last.what, "held" if last.verdict == "held" else "queued")


async def show(viewer: Viewer) -> Response:
    viewer.require_overseer()
    filters, place = viewer.query("tenant", "mailbox", "who", "kind", "verdict", "recipient"), viewer.query("before")
    page = await viewer.attempt(_page(viewer, filters | place))
    mails = await _mails_to(viewer, filters["recipient"], page.entries) if page and "recipient" in filters else []
    return await viewer.render("audit", page=page, mails=mails, filters=filters, place=place, kinds=get_args(AuditKind))


async def _page(viewer: Viewer, filters: dict[str, str]) -> AuditPage:
    if "@" in (named := filters.get("mailbox", "")):
        health = await viewer.ask(operations.HEALTH, search=named, target=filters.get("tenant"))
        if not (found := [each for each in health.mailboxes if each.address.lower() == named]):
            raise NotFound("None of your mailboxes has that name or address.")
        filters = filters | {"tenant": found[0].tenant, "mailbox": found[0].mailbox}
    elif "." in named:
        filters = filters | dict(zip(("tenant", "mailbox"), named.split(".", 1), strict=True))
    return await viewer.ask(operations.AUDIT, limit=ROWS, **filters)


async def _mails_to(viewer: Viewer, recipient: str, entries: list[AuditEntry]) -> list[MailTo]:
    """Newest first."""
    by_mail: dict[str, list[AuditEntry]] = {}
    for entry in entries:
        if entry.outgoing:
            by_mail.setdefault(entry.outgoing, []).append(entry)
    mails = []
    for outgoing_id, steps in reversed(by_mail.items()):
        outgoing = None
        with contextlib.suppress(NotFound, RateLimited, Unavailable):
            outgoing = await viewer.ask(actions.OUTBOX, id=outgoing_id)
        mails.append(MailTo(steps, [each for each in steps[0].recipients if is_meant(recipient, each)], outgoing))
    return mails
