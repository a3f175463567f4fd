"""People who sign in with an OpenID Connect token: how the fleet names them, and how a token is told from a key."""

import hashlib
import re
from collections.abc import Iterable
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator

from postroom.contract.addresses import split_list
from postroom.contract.ids import TOKEN, Caller, digest

MAX_TOKEN_BYTES = 12 * 1024
_SIGNED_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
_EMAIL = re.compile(r"(\*|[^@\s*]+)@[^@\s*]+")


def _entry(text: str) -> str:
    kind, _, value = (part.strip() for part in text.partition(":"))
    kind = kind.lower()
    if kind == "email" and _EMAIL.fullmatch(value):
        return f"email:{value.lower()}"
    if kind in ("group", "sub") and 0 < len(value) <= 255 and value.isprintable() and value != "*":
        return f"{kind}:{value}"
    raise ValueError("name people as group:NAME, sub:ID, email:ada@example.com or email:*@example.com")


def _entries(value: object) -> object:
    items = split_list(value)
    if not isinstance(items, list | tuple):
        return items
    # YAML reads `group: staff`, with a space, as a mapping.
    pairs = (next(iter(item.items())) if isinstance(item, dict) and len(item) == 1 else item for item in items)
    return [f"{pair[0]}:{pair[1]}" if isinstance(pair, tuple) and isinstance(pair[1], str) else pair for pair in pairs]


People = Annotated[tuple[Annotated[str, AfterValidator(_entry)], ...], BeforeValidator(_entries)]


class TokenId(NamedTuple):
    """Stands in place of a key's id on what a token leaves behind: queued mail, a turn's claim, a connect link."""

    hash: str
    agent: str
    in_tenant: str
    """The digest of an entry by which the tenant's `people` named the holder. An operator has none."""
    in_agent: str

    @classmethod
    def parse(cls, key_id: str) -> Self | None:
        kind, *parts = key_id.split(".")
        return cls(*parts) if kind == TOKEN else None

    def __str__(self) -> str:
        return ".".join((TOKEN, *self))

    def is_named_by(self, of_tenant: Iterable[str], of_agent: Iterable[str]) -> bool:
        return self.in_tenant in map(digest, of_tenant) and self.in_agent in map(digest, of_agent)


def token_login(text: str) -> Caller | None:
    """The name in a token's subjects and inbox, or None if the text is not shaped like a signed token."""
    if len(text) > MAX_TOKEN_BYTES or not _SIGNED_TOKEN.fullmatch(text):
        return None
    return Caller(TOKEN, hashlib.sha256(text.encode()).hexdigest()[:32])
