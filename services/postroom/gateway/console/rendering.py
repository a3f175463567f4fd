"""Render a page. Every value is escaped, and a character that draws nothing is shown as a mark, wherever it stands."""

import hashlib
import re
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from postroom.contract.outgoing import Outgoing
from postroom.gateway.console import wording
from postroom.gateway.console.mail_text import INVISIBLE, from_markdown, mail_text_of
from postroom.mail.characters import Warnings, visible

PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The types of attachment that a page draws. None of them can hold a script."""
CSP = (
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
STATIC = {
    name: ((files(__package__) / "static" / name).read_bytes(), kind)
    for name, kind in {"console.css": "text/css", "icon.svg": "image/svg+xml"}.items()
}

_TONES = {
    "good": ("watching", "sent", "allowed", "active", "ok"),
    "busy": ("polling", "starting", "queued", "sending", "scheduled", "untried", "being answered"),
    "wary": ("held", "uncertain", "paused", "partly sent", "retrying", "warning", "new", "Bcc"),
    "bad": (
        *("auth_failed", "no_secret", "unreachable", "unowned", "failing", "disabled", "unserved"),
        *("failed", "refused", "bounced", "no longer allowed"),
    ),
}
_SPANS = ((86400 * 2, 86400, "days"), (3600 * 2, 3600, "hours"), (120, 60, "min"), (0, 1, "s"))


def link(page: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"/console/{page}" + (f"?{given}" if given else "")


def mail_link(tenant: str, mailbox: str, outgoing_id: str, page: str | None = None, /, **query: object) -> str:
    return link(
        "/".join(quote(step, safe="") for step in ("mail", tenant, mailbox, outgoing_id, page) if step), **query
    )


def link_to(outgoing: Outgoing, page: str | None = None, /, **query: object) -> str:
    return mail_link(outgoing.tenant, outgoing.mailbox, outgoing.id, page, **query)


def mailbox_link(tenant: str, mailbox: str) -> str:
    return link(f"mailboxes/{tenant}/{mailbox}")


def _distance(time: datetime) -> str:
    seconds = (time - datetime.now(UTC)).total_seconds()
    if abs(seconds) < 2:
        return "just now"
    span = next(f"{abs(seconds) / unit:.0f} {name}" for least, unit, name in _SPANS if abs(seconds) >= least)
    return f"in {span}" if seconds > 0 else f"{span} ago"


def _with_code(advice: str) -> Markup:
    """Advice that is also printed in a terminal has its commands between backticks."""
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(_revealed(advice)))))


def _revealed(value: object) -> object:
    """A direction override could make an address read as another, and tag characters could carry a secret out."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value, Warnings(), mark=INVISIBLE)
    return "" if value is None else value


_templates = Environment(
    loader=PackageLoader(str(__package__)),
    autoescape=True,
    finalize=_revealed,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    link=link,
    link_to=link_to,
    mail_link=mail_link,
    mailbox_link=mailbox_link,
    pictures=PICTURES,
    tones={state: tone for tone, states in _TONES.items() for state in states},
    static={
        name: link(f"static/{name}", v=hashlib.sha256(content).hexdigest()[:12])
        for name, (content, _) in STATIC.items()
    },
)
_templates.filters.update(
    distance=_distance,
    utc=lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
    number="{:,}".format,
    words=wording.in_words,
    with_code=_with_code,
    mail_text=mail_text_of,
    markdown=from_markdown,
    reworded=wording.reworded,
    outcome=wording.outcome,
    outcome_for=wording.outcome_for,
    summary=wording.summary,
    rule_in_words=wording.rule_in_words,
)


def render(template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    page = _templates.get_template(f"{template}.html").render({"viewer": None, "problem": None} | context)
    return HTMLResponse(page, status, {"content-security-policy": CSP})
