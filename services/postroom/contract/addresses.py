"""Addresses as policy compares them, and the lists that they are compared with.

The grammar is narrower than RFC 5322 on purpose: whatever two parsers could read differently is refused. The address
that is judged is the very string that goes into the envelope.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~\u00a1-\U0010ffff-]+"
_LOCAL_PART = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_LABEL = re.compile(r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?")
# Before Python 3.11.5, a possessive group can end in the wrong place unless its last alternative never matches.
_QUOTED = r'"(?:[^"\\]|\\.|(?!))*+"'
_ITEM = re.compile(rf'(?:{_QUOTED}|[^,;"]++|"|(?!))++')
_NAMED = re.compile(rf'(?:(?P<quoted>{_QUOTED}) *|(?P<plain>[^"<>]*+))<(?P<address>[^<>]*)>')
_MAX_NAME = 200
_TOO_LONG = re.compile(r"^.{255}|[^.\u3002\uff0e\uff61]{64}", re.DOTALL)
"""A domain or a label. Encoding only lengthens one, in a time that grows with the square of its length."""


class Recipient(NamedTuple):
    name: str
    address: str


def normal_domain(text: str) -> str:
    """The lower-case IDNA form, without the root's dot."""
    domain = text.removesuffix(".").lower()
    if not text.isascii() and _TOO_LONG.search(text):
        domain = ""
    elif not text.isascii():
        import idna  # Its tables are large, and most commands never need them.

        try:
            domain = idna.encode(text, uts46=True).decode().removesuffix(".")
        except UnicodeError:
            domain = ""
    if len(domain) > 253 or not all(_LABEL.fullmatch(label) for label in domain.split(".")):
        raise ValueError(f"{text[:80]!r} is not a domain")
    return domain


def normal_address(text: str) -> str:
    """The envelope form of one bare address. The local part keeps its case (RFC 5321 §2.4)."""
    local, _, domain = text.rpartition("@")
    # A reader may decode what looks like an encoded word, and so see another address than the one that was judged.
    plain = local.isprintable() and len(local.encode()) <= 128 and "=?" not in local and _LOCAL_PART.fullmatch(local)
    if not plain:
        raise ValueError(f"{text[:80]!r} is not a plain address such as ada@example.com")
    return f"{local}@{normal_domain(domain)}"


def parse_recipients(text: str) -> list[Recipient]:
    """Read `ada@example.com` or `Ada <ada@example.com>`, or several with commas between them."""
    if not text.strip(" ,;"):
        raise ValueError("an address is empty")
    if any(ord(char) < 32 or char in "\x7f\x85\u2028\u2029" for char in text):
        raise ValueError("an address or name holds a line break or another control character")
    return [_recipient(item.strip()) for item in _ITEM.findall(text) if item.strip()]


def _recipient(item: str) -> Recipient:
    if not (named := _NAMED.fullmatch(item)):
        return Recipient("", normal_address(item))
    name = re.sub(r"\\(.)", r"\1", named["quoted"][1:-1]) if named["quoted"] else named["plain"].strip()
    if len(name) > _MAX_NAME:
        raise ValueError(f"a display name is longer than {_MAX_NAME} characters")
    return Recipient(name, normal_address(named["address"].strip()))


def _fold(text: str) -> str:
    # Only true case pairs fold: the Kelvin sign lowers to "k", but is no capital of it.
    return text.lower() if text.isascii() else "".join(c.lower() if c.lower().upper() == c else c for c in text)


@lru_cache(maxsize=4096)
def comparable(address: str) -> str | None:
    """The form in which addresses are compared, or None for one that is not plain."""
    try:
        return _fold(normal_address(address))
    except ValueError:
        return None


@lru_cache(maxsize=256)
def untagged(address: str) -> str:
    """The form in which the loop locks compare addresses: `Ada+x@example.com` is `ada@example.com`."""
    local, _, domain = (comparable(address) or address).rpartition("@")
    return f"{local.partition('+')[0] or local}@{domain}"


def _covering(address: str) -> Iterator[str]:
    """Every list entry that would match `address`, the most specific first."""
    if folded := comparable(address):
        yield folded
        local, _, domain = folded.rpartition("@")
        if "%" not in local and "!" not in local:  # Old routing syntax: the domain may relay such mail anywhere.
            yield domain
            while domain := domain.partition(".")[2]:
                yield f"*.{domain}"
    yield "*"


def matching_entry(entries: Collection[str], address: str) -> str | None:
    return next((entry for entry in _covering(address) if entry in entries), None)


def normal_entry(text: str) -> str:
    entry = text.strip().removeprefix("<").removesuffix(">").removeprefix("*@").removeprefix("@")
    try:
        if entry == "*":
            return entry
        if entry.startswith("*."):
            return f"*.{normal_domain(entry[2:])}"
        if "*" not in entry:
            return _fold(normal_address(entry)) if "@" in entry else normal_domain(entry)
    except ValueError:
        pass
    raise ValueError(f"{text[:80]!r} is not an address, a domain, *.domain or *")


def normal_relay(text: str) -> str:
    """An address, or a List-Id with or without its name and angle brackets."""
    entry = text.strip().removesuffix(">").rpartition("<")[2]
    if "@" in entry and "*" not in entry and (address := comparable(entry)):
        return address
    if "." in entry and "*" not in entry and len(entry) <= 255 and _LOCAL_PART.fullmatch(entry):  # RFC 2919 §2
        return entry.lower()
    raise ValueError(f"{text[:80]!r} is not an address such as forms@example.com or a List-Id such as help.example.com")


def split_list(value: object) -> object:
    """Let a list be typed as one comma-separated string, or be left empty."""
    if value is None:
        return ()
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


Address = Annotated[str, AfterValidator(lambda text: normal_address(text.strip()))]
AddressList = Annotated[tuple[Annotated[str, AfterValidator(normal_entry)], ...], BeforeValidator(split_list)]
