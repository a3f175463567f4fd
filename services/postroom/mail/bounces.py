"""Find who a bounce is about, why, and which mail it answers.

A delivery status report (RFC 3464) is taken at its word. Other bounces are prose in a hundred forms, from which
addresses and codes are picked as well as they can be.
"""

import re
from collections.abc import Iterator
from itertools import islice

from postroom.contract.message import Bounce, FailedRecipient, Machine
from postroom.mail import limits
from postroom.mail.characters import Warnings, one_line, visible
from postroom.mail.fields import message_ids
from postroom.mail.machine import is_from_a_server
from postroom.mail.mime import MAIL_TYPES, Part

STATUS_TYPES = ("message/delivery-status", "message/global-delivery-status")
REPORT_TYPES = (
    "message/feedback-report",
    "message/disposition-notification",
    "message/global-disposition-notification",
)
HEADER_TYPES = ("text/rfc822-headers", "message/rfc822-headers", "message/global-headers")

_SEARCHED = 64 * limits.KIB
_MOST_RECIPIENTS = 50
_REASON_CHARACTERS = 300
_STATUS_FIELD = re.compile(
    r"^[ \t]*+(final-recipient|original-recipient|action|status|diagnostic-code) ?:"
    r"(.*(?:\n[ \t]++(?![\w-]++: ).+|(?!))*+)",
    re.IGNORECASE | re.MULTILINE,
)
_ADDRESS = re.compile(r"(?<![\w.+=%-])[\w.+=%-]{1,64}+@[\w-]{1,63}+(?:\.[\w-]{1,63}+){1,8}")
_ENHANCED = re.compile(r"(?<![\d.])[245]\.\d{1,3}\.\d{1,3}(?!\.?\d)")
_REPLY_CODE = re.compile(r"(?<![\w.:/-])([45])[0-7]\d(?=[ :-])")
_MESSAGE_ID = re.compile(r"^[ \t>*]*+(?:original-)?message-id:\**+\s*+(.+)", re.IGNORECASE | re.MULTILINE)
_COPY_BEGINS = re.compile(
    r"^[ \t>]*+(?:received|return-path|dkim-signature):|^[ \t|]*+-{2,}.{0,60}(?:copy of|original|unsent message)",
    re.IGNORECASE | re.MULTILINE,
)
_NOT_A_RECIPIENT = re.compile(r"(?:from|sender|message-id|reply-to|contact)\W*+$|mailto:$", re.IGNORECASE)
_FAILURE = re.compile(
    r"(?:could|can) ?n[o']t be delivered|(?:unable|not able|failed) to deliver|delivery (?:has |to .{1,80} )?failed"
    r"|user unknown|unknown user|no such user|invalid user|mailbox (?:is )?(?:full|unavailable)|did not reach"
    r"|permanent (?:fatal )?(?:error|failure)|undeliverable"
    r"|(?:was|has) ?n[o']t (?:been )?delivered|配信できません|送信できません|届けできません"
    r"|nicht zugestellt|pas pu être (?:remis|distribué|délivré)|no se (?:pudo|ha podido) entregar|não foi entregue"
    r"|non è stato (?:consegnato|recapitato)|niet (?:worden )?(?:afgeleverd|bezorgd)|не (?:может быть )?доставлено"
    r"|无法(?:投递|发送到)",
    re.IGNORECASE,
)
_DELAY = re.compile(
    r"not yet been delivered|has been delayed|warning(?: message)? only|will (?:be retried|retry|(?:keep|continue) try)"
    r"|attempts will continue|do not need to resend",
    re.IGNORECASE,
)
_SES_NOTICE = re.compile(r'"notificationType\\?" ?: ?\\?"(Bounce|Complaint|Delivery)')


def reclassify(machine: Machine | None, root: Part, senders: list[str], text: str) -> Machine | None:
    """What the parts and the words add to the header's verdict. Words alone never make a person's mail a machine's."""
    own = [part for part in root.walk(into_mail=False) if not part.is_attached or machine]
    if any(part.content_type in REPORT_TYPES for part in own):
        return "report"
    if statuses := [part for part in own if part.content_type in STATUS_TYPES]:
        actions = {found.get("action", "").lower() for found in _status_blocks(_status_text(statuses))}
        if actions and actions <= {"delivered", "relayed", "expanded", "deliverable"}:
            return "report"
        return "bounce"
    if machine == "automated" and is_from_a_server(root.header, senders) and _is_failure(text):
        return "bounce"
    if machine and (notice := _SES_NOTICE.search(text[:2000])):
        return "bounce" if notice[1] == "Bounce" else "report"
    if machine == "auto_reply" and _is_failure(text) and (_ENHANCED.search(text[:2000]) or "550 " in text[:2000]):
        return "bounce"
    return machine


def read_bounce(root: Part, text: str, from_header: Bounce, warnings: Warnings) -> Bounce:
    """`text` is the bounce's own text, without the mail that it returns."""
    own = list(root.walk(into_mail=False))
    text = text[:_SEARCHED]
    statuses = [part for part in own if part.content_type in STATUS_TYPES] or [
        part for part in root.walk() if part.content_type in STATUS_TYPES
    ]
    copy = _COPY_BEGINS.search(text)
    notice = text[: copy.start()] if copy else text
    recipients = list(islice(_reported(_status_text(statuses) or text, warnings), _MOST_RECIPIENTS))
    if not recipients:
        named = [one.address for one in from_header.recipients] or _mentioned(root, notice) or _addressed(own, text)
        recipients = [_from_prose(address, notice) for address in named[:_MOST_RECIPIENTS]]
    return Bounce(recipients=recipients, original_message_id=_original_id(own, text) or from_header.original_message_id)


def _is_failure(text: str) -> bool:
    return _FAILURE.search(text[:2000]) is not None


def _status_text(statuses: list[Part]) -> str:
    return statuses[0].text(_SEARCHED).replace("\r\n", "\n") if statuses else ""


def _status_blocks(text: str) -> Iterator[dict[str, str]]:
    """A recipient's fields end at a blank line or, where a server leaves that out, at a name's second use."""
    for paragraph in text.split("\n\n"):
        block: dict[str, str] = {}
        for name, value in _STATUS_FIELD.findall(paragraph):
            if name.lower() in block:
                yield block
                block = {}
            block[name.lower()] = " ".join(value.split())
        if block:
            yield block


def _reported(text: str, warnings: Warnings) -> Iterator[FailedRecipient]:
    for block in _status_blocks(text):
        # The original recipient is the one that we wrote to; the final one may be an alias's target.
        written = [
            block.get(name, "").rpartition(";")[2].strip("<> ") for name in ("original-recipient", "final-recipient")
        ]
        address = next((one for one in written if "@" in one), written[1] or written[0])
        action = block.get("action", "failed").lower()
        if address and not action.startswith(("deliver", "relayed", "expanded")):
            reason = re.sub(r"^[\w-]+ ?; ?", "", one_line(block.get("diagnostic-code", ""), warnings))
            status = _ENHANCED.search(block.get("status", ""))
            yield FailedRecipient(
                address=visible(address[:254], warnings, mark="\ufffd"),
                status=status[0] if status else _status_in(reason),
                reason=reason[:_REASON_CHARACTERS] or None,
                delayed=action.startswith("delayed"),
            )


def _mentioned(root: Part, notice: str) -> list[str]:
    header = root.header
    parties = {one.lower() for name in ("from", "to") for one in _ADDRESS.findall(header.first(name))}
    found = (
        address[0]
        for address in _ADDRESS.finditer(notice)
        if not _NOT_A_RECIPIENT.search(notice[max(address.start() - 20, 0) : address.start()])
    )
    others = (one for one in found if one.lower() not in parties and not one.lower().startswith("postmaster@"))
    return list(dict.fromkeys(others))


def _addressed(own: list[Part], text: str) -> list[str]:
    """The returned mail's recipient, if it had only one."""
    to = [part.children[0].header.first("to") for part in own if part.content_type in MAIL_TYPES and part.children]
    addresses = _ADDRESS.findall(next(iter(to or re.findall(r"(?im)^[ \t>]*+to:(.*)", text)), ""))
    return addresses[:1] if len(set(addresses)) == 1 else []


def _from_prose(address: str, notice: str) -> FailedRecipient:
    start = max(notice.find(address), 0)
    lines = (notice[start:] + "\n" + notice[:start]).split("\n")[:200]
    coded = (line for line in lines if _ENHANCED.search(line) or _REPLY_CODE.search(line))
    # qmail, Exim and their kin give the cause right below the address.
    below = lines[1].strip() if lines[0].strip("<>: ") == address and "@" not in lines[1] else ""
    reason = " ".join((next(coded, None) or below or next(filter(_FAILURE.search, lines), "")).split())
    return FailedRecipient(
        address=address,
        status=_status_in(reason),
        reason=reason[:_REASON_CHARACTERS] or None,
        delayed=_DELAY.search(" ".join(notice[:2000].split())) is not None,
    )


def _status_in(reason: str) -> str | None:
    if enhanced := _ENHANCED.search(reason):
        return enhanced[0]
    code = _REPLY_CODE.search(reason)
    return f"{code[1]}.0.0" if code else None


def _original_id(own: list[Part], text: str) -> str | None:
    values = [
        part.children[0].header.first("message-id") for part in own if part.content_type in MAIL_TYPES and part.children
    ]
    for one in [*(part.text(_SEARCHED) for part in own if part.content_type in HEADER_TYPES), text]:
        values += _MESSAGE_ID.findall(one)[:1]
    return next((ids[0] for value in values if (ids := message_ids(value.strip()))), None)
