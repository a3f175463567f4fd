"""Names of tenants, mailboxes and agents. An id is always safe as one token of a subject, key or path."""

import hashlib
import re
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, WithJsonSchema

from postroom.contract.errors import Invalid

ID_PATTERN = r"[a-z0-9][a-z0-9_-]{0,62}"
SYSTEM = "system"
"""The tenant of the operators."""
TOKEN = "_token"
"""In place of a tenant, in the subjects of an OpenID Connect token. No tenant can have this name."""

_ID = re.compile(ID_PATTERN)


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def _checked(text: str) -> str:
    if not is_id(text):
        raise ValueError("an id is 1 to 63 lower-case letters, digits, '-' or '_', and starts with a letter or digit")
    return text


Id = Annotated[str, AfterValidator(_checked), WithJsonSchema({"type": "string", "pattern": f"^{ID_PATTERN}$"})]


def _pair(text: str, second: str) -> tuple[str, str]:
    tenant, _, name = text.partition(".")
    if not (is_id(tenant) and is_id(name)):
        raise Invalid(f"{text[:140]!r} is not of the form <tenant>.<{second}>.")
    return tenant, name


class MailboxRef(NamedTuple):
    tenant: str
    mailbox: str

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*_pair(text, "mailbox"))

    def __str__(self) -> str:
        return f"{self.tenant}.{self.mailbox}"


class Caller(NamedTuple):
    tenant: str
    agent: str

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*_pair(text, "agent"))

    @property
    def is_operator(self) -> bool:
        return self.tenant == SYSTEM

    @property
    def is_token(self) -> bool:
        return self.tenant == TOKEN

    @property
    def is_turn(self) -> bool:
        """Whether it is shaped like the name of a turn key."""
        return re.fullmatch("turn-[0-9a-f]{32}", self.agent) is not None

    def __str__(self) -> str:
        return f"{self.tenant}.{self.agent}"


def digest(*parts: object) -> str:
    """128 bits in hex that stand for `parts` where a key or subject cannot hold their text."""
    return hashlib.sha256(ascii([str(part) for part in parts]).encode()).hexdigest()[:32]
