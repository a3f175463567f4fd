"""Add and remove the prefixes that replies and forwards put on a subject, in the common languages."""

import re
import unicodedata

from postroom.mail.characters import Warnings, one_line

_REPLY = "re|aw|sv|vs|antw|odp|res|ref|rif|r|ynt|vá|atb|απ|σχετ|отв|ответ|השב|رد|回复|回覆|答复|答覆|返信|회신|답장"
_FORWARD = (
    "fwd?|wg|tr|rv|enc|i|vb|vl|vs|doorst|pd|ilt|İlt|přep|předat|fs|továbbítás|πρθ|пересл|הועבר|转发|轉寄|轉發|転送|전달"
)
_AUTOMATIC = "auto|auto[- ]?reply|automatic reply|out of office|undeliverable"
_COLON = r" ?(?:\[\d+\]|\(\d+\)|[*^]\d+)? ?[:：]"

_IS_REPLY = re.compile(rf"(?:{_REPLY}){_COLON}", re.IGNORECASE)
_IS_FORWARD = re.compile(rf"(?:{_FORWARD}){_COLON}", re.IGNORECASE)
_TAGS = re.compile(r"^(?:(?:\[[^\[\]]{0,100}\]|\*++[^*]{1,30}\*++|(?i:ext(?:ernal)?):)[: ]*+|(?!))*+")
"""What gateways and lists put in front, such as `[EXTERNAL]`."""
_PREFIXES = re.compile(
    rf"(?: ?(?:(?:{_REPLY}|{_FORWARD}|{_AUTOMATIC}){_COLON}|\[[^\[\]]{{0,100}}\])|(?!))*+", re.IGNORECASE
)


def reply_subject(subject: str) -> str:
    subject = _tidy(subject)
    # Some of these letters also begin subjects that are no reply, such as "Ref: 1042".
    has_prefix = _IS_REPLY.match(subject) and not subject.lower().startswith(("ref", "r:", "vs"))
    return subject if has_prefix else f"Re: {subject}".rstrip()


def forward_subject(subject: str) -> str:
    subject = _tidy(subject)
    return subject if _IS_FORWARD.match(subject) else f"Fwd: {subject}".rstrip()


def is_reply(subject: str) -> bool:
    return _IS_REPLY.match(_TAGS.sub("", subject)) is not None


def is_forward(subject: str) -> bool:
    return _IS_FORWARD.match(_TAGS.sub("", subject)) is not None


def bare_subject(subject: str) -> str:
    """What stays the same through a conversation, whatever each side's program adds in front."""
    return _PREFIXES.sub("", unicodedata.normalize("NFKC", _tidy(subject)), count=1).strip().casefold()


def _tidy(subject: str) -> str:
    return " ".join(one_line(subject, Warnings()).split())
