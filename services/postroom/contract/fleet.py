"""The fleet file: tenants, their mailboxes and their agents. It holds no secret and no mail server."""

import re
from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from postroom.contract.addresses import Address, AddressList, normal_domain, normal_relay, split_list, untagged
from postroom.contract.ids import SYSTEM, Caller, Id, digest
from postroom.contract.keys import HASH_PATTERN
from postroom.contract.people import People
from postroom.contract.scopes import Scope, expand
from postroom.contract.wire import Input

T = TypeVar("T")
MAX_WATCHED_FOLDERS = 8
_MAX_LOGIN_BYTES = 500_000  # An agent's permissions travel in one NATS message, base64-encoded twice.

EventType = Literal["message", "outbox", "unread", "flags", "expunged", "status", "turn", "held", "hand_off"]
NOTICES: frozenset[EventType] = frozenset({"held", "hand_off"})
"""The types that are for those who approve."""


def _folder(name: str) -> str:
    if not name or len(name) > 500 or any(ord(char) < 32 or char == "\x7f" for char in name):
        raise ValueError("a folder name is 1 to 500 characters on one line")
    return "INBOX" if name.isascii() and name.upper() == "INBOX" else name  # RFC 9051 §5.1


def _iso_time(value: object) -> object:
    if isinstance(value, str) and not re.match(r"\d{4}-\d\d-\d\d", value):  # 20300131 would pass for Unix seconds.
        raise ValueError("write a date as 2030-01-31, and a time as 2030-01-31T09:00:00Z")
    is_day = isinstance(value, date) and not isinstance(value, datetime)
    return f"{value}T00:00:00Z" if is_day else value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _words(value: object) -> object:
    items = split_list(value)
    return list(map(_word, items)) if isinstance(items, list | tuple) else items


Folder = Annotated[str, AfterValidator(_folder)]
Time = Annotated[
    datetime, BeforeValidator(_iso_time), AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))
]
"""A time without a zone is UTC."""
Listed = Annotated[
    tuple[T, ...], BeforeValidator(split_list), AfterValidator(lambda items: tuple(dict.fromkeys(items)))
]
Words = Annotated[tuple[T, ...], BeforeValidator(_words)]
Named = Annotated[dict[Id, T], BeforeValidator(lambda value: {} if value is None else value)]
Count = Annotated[int, Field(ge=0, le=10_000_000)]


class Limits(Input):
    subject_per_day: Count | None = None
    """Mails to one correspondent in a day under one subject, its prefixes aside. By default, `thread_per_day`."""
    thread_per_day: Count = 8
    """The older name of `subject_per_day`. It has nothing to do with `thread_id`."""
    correspondent_per_10m: Count = 10
    """Mails to one correspondent in ten minutes."""
    correspondent_per_day: Count = 40
    """Mails to one correspondent in a day."""
    mailbox_per_day: Count = 500
    """Recipients of all the mailbox's mail in a day."""
    replies_per_mail: int = Field(1, ge=1, le=100)
    """How often `reply_to_sender` admits the sender of one mail. Follow-ups and `again` count."""
    held: Count = 100
    """Mails that may wait for approval at once. More are refused with `rate_limited`."""
    refile_per_day: Count = 5000
    """Mails that agents may move or copy into a watched folder in a day. Each one is announced again."""


class SpecialFolders(Input):
    """Names for the folders that the server neither marks (RFC 6154) nor gives a usual name."""

    sent: Folder | None = None
    drafts: Folder | None = None
    trash: Folder | None = None
    junk: Folder | None = None
    archive: Folder | None = None


_UNNAMED_FOLDERS, _USUAL_LIMITS = SpecialFolders(), Limits()
"""Every service holds every mailbox's settings, so the mailboxes that keep these defaults share one copy."""


class Mailbox(Input):
    address: Address
    """The From address of its mail."""
    name: str = Field("", max_length=200)
    """The display name on outgoing mail."""
    signature: str = Field("", max_length=4000)
    """Markdown that goes below every mail and draft, after a `-- ` line."""
    aliases: Listed[Address] = ()
    """Further own addresses. An answer goes out from the one that was written to."""
    watch: Listed[Folder] = Field(("INBOX",), min_length=1, max_length=MAX_WATCHED_FOLDERS)
    """Folders held in IDLE, one connection each."""
    since: Time | None = None
    """Mail that arrived earlier is outside the working set."""
    intake: AddressList = ("*",)
    """Whose mail agents may see."""
    trust_authentication: str = Field("none", pattern=r"^[A-Za-z0-9_.-]{1,253}$")
    """Which Authentication-Results header to believe: `none`, `topmost`, or the id of your mail server."""
    require_authentication: bool = False
    """Whether `intake` also needs a pass, in that header, that is aligned with From."""
    send_to: AddressList = ()
    """Who may receive mail. Empty means nobody."""
    reply_to_sender: bool = False
    """Whether `reply` may also go to the correspondent of the mail it answers, `limits.replies_per_mail` times."""
    approval: Words[Literal["send", "reply"]] = ()
    """Scopes whose mail a person must approve."""
    converse: AddressList = ()
    """Automated senders, or List-Ids, that may be answered."""
    relays: Listed[Annotated[str, AfterValidator(normal_relay)]] = ()
    """Contact forms and groups, by From address or List-Id. Their mail counts as that of the person who wrote it."""
    unmetered: AddressList = ()
    """Recipients outside the per-correspondent limits."""
    mark_automatic: bool = True
    """Whether to stamp Auto-Submitted on outgoing mail."""
    sent_copy: Literal["auto", "always", "never"] = "auto"
    """Whether to file a copy in Sent. `auto` does, unless the provider is known to do it."""
    sends_per_minute: int | None = Field(None, ge=1)
    """The pace of SMTP submissions. By default, the provider's known limit."""
    folders: SpecialFolders = Field(default_factory=lambda: _UNNAMED_FOLDERS)
    """Names of special folders, where the server does not tell them."""
    limits: Limits = Field(default_factory=lambda: _USUAL_LIMITS)
    """Budgets, in sliding windows. Mail past one is held."""

    @field_validator("name")
    @classmethod
    def _one_line(cls, name: str) -> str:
        if len(name.strip().splitlines()) > 1 or "\0" in name:
            raise ValueError("a display name is one line")
        return name.strip()

    @model_validator(mode="after")
    def _trusts_what_it_requires(self) -> Self:
        if self.require_authentication and self.trust_authentication == "none":
            raise ValueError("require_authentication needs trust_authentication, or no mail could pass")
        return self

    def owns(self, address: str) -> bool:
        bare = untagged(address)
        return any(untagged(own) == bare for own in (self.address, *self.aliases))


class DeclaredKey(Input):
    hash: str
    """As printed by `postroom key generate`."""
    expires: Time | None = None
    """When it stops working."""

    @model_validator(mode="before")
    @classmethod
    def _bare_hash(cls, value: object) -> object:
        return {"hash": value} if isinstance(value, str) else value

    @field_validator("hash")
    @classmethod
    def _is_hash(cls, text: str) -> str:
        if not re.fullmatch(HASH_PATTERN, text := text.strip().lower()):
            raise ValueError("expected the hash (sha256:…) that `postroom key generate` prints, never the key itself")
        return text


class Webhook(Input):
    url: str = Field(max_length=2000)
    """Where the fleet posts each event of the agent's feed. It must pass the operator's rules for hosts."""
    claim: float = Field(300, ge=1, le=86400)
    """For how many seconds after the webhook's answer a turn's claim, and so its key, lasts."""

    @field_validator("url")
    @classmethod
    def _can_be_dialled(cls, url: str) -> str:
        try:
            parts = urlsplit(url := url.strip())
            if ":" not in (host := parts.hostname or ""):
                normal_domain(host)
            is_valid = parts.scheme in ("http", "https") and parts.port != 0 and re.fullmatch(r"[!-\[\]-~]+", url)
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError("expected a URL such as https://agent.example.com/mail, in ASCII and without spaces")
        if "@" in parts.netloc:
            raise ValueError("a webhook's URL holds no login; the receiver checks each post's signature")
        return url

    @property
    def key_id(self) -> str:
        """What it does with a turn key is done under this id, so a change of URL acts as a key's revocation does."""
        return f"webhook-{digest(self.url)[:16]}"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_tls(self) -> bool:
        return urlsplit(self.url).scheme == "https"

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or (443 if self.is_tls else 80)


class Agent(Input):
    mailboxes: Named[Words[Scope]] = Field(default_factory=dict)
    """Its grant: the scopes that it has on each mailbox of its tenant."""
    feed: Words[EventType] = ("message",)
    """The event types in its durable feed."""
    feed_folders: Listed[Folder] = ()
    """If given, the feed leaves out events of other folders."""
    settle: float = Field(5, ge=0, le=3600)
    """Seconds of quiet in a thread before its turn is offered. A steady writer delays it at most sixfold."""
    confine: Annotated[Literal["correspondent"] | None, BeforeValidator(_word)] = None
    """If set, the agent's own key only works its feed, and each turn comes with a key for that turn's correspondent."""
    webhook: Webhook | None = None
    """If given, the fleet posts the feed there, and the agent does not call `next`."""
    keys: Listed[DeclaredKey] = ()
    """Keys declared by hash, each as a string or as `{hash, expires}`."""
    people: People = ()
    """Who among the tenant's `people` signs in as this agent, with a token of the identity provider."""
    requests_per_second: int | None = Field(None, ge=1)
    """Its request rate, in place of the fleet's."""
    admin: bool = False
    """Whether it is an operator for this tenant alone. It then has no grant, so it cannot read or send mail."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        everywhere = expand(scope for scopes in self.mailboxes.values() for scope in scopes)
        if Scope.APPROVE in everywhere and everywhere & {Scope.REPLY, Scope.SEND}:
            raise ValueError("an agent with approve cannot have reply, send or write: it could approve its own mail")
        if self.admin and self.mailboxes:
            raise ValueError("an admin cannot have mailboxes: give them to an agent of their own")
        if NOTICES.intersection(self.feed) and self.mailboxes and Scope.APPROVE not in everywhere:
            raise ValueError("`held` and `hand_off` in a feed need the approve scope, or `admin: true`")
        if self.confine and not self.takes_only_turns:
            raise ValueError("confine needs `feed: [turn]`, because other events would show it everyone's mail")
        return self

    @property
    def takes_only_turns(self) -> bool:
        return set(self.feed) == {"turn"}

    def takes_turns(self, mailbox: str) -> bool:
        return "turn" in self.feed and Scope.READ in self.scopes(mailbox)

    def is_told_of(self, notice: EventType, mailbox: str) -> bool:
        return notice in self.feed and (self.admin or Scope.APPROVE in self.scopes(mailbox))

    def scopes(self, mailbox: str) -> frozenset[Scope]:
        return expand(self.mailboxes.get(mailbox, ()))

    def readable(self) -> list[str]:
        return sorted(mailbox for mailbox, scopes in self.mailboxes.items() if Scope.READ in scopes)


class TenantQuota(Input):
    """A limit that is left out does not apply. One that is lowered stops what would be added, and removes nothing."""

    mailboxes: Count | None = None
    """The most mailboxes that the API may add up to."""
    agents: Count | None = None
    """The same for agents, admins included."""
    storage_mb: Annotated[Count, Field(ge=1)] | None = None
    """What Postroom may store for the tenant. It is divided among the stores as the fleet's storage is."""
    sends_per_day: Count | None = None
    """Mails accepted in 24 hours, held ones included. More are refused with `rate_limited`."""


class Tenant(Input):
    quota: TenantQuota = TenantQuota()
    """Only an operator sets it."""
    people: People = ()
    """Who belongs to it: `group:NAME`, `sub:ID`, `email:ADDRESS` or `email:*@DOMAIN`. Only an operator sets it."""
    mailboxes: Named[Mailbox] = Field(default_factory=dict)
    """By id."""
    agents: Named[Agent] = Field(default_factory=dict)
    """By id."""

    @model_validator(mode="after")
    def _grants_exist(self) -> Self:
        for name, agent in self.agents.items():
            if problem := self.problem_with(agent):
                raise ValueError(f"agents.{name}.{problem}")
        return self

    def problem_with(self, agent: Agent) -> str | None:
        """Why this tenant cannot have the agent, starting with the field at fault."""
        if unknown := [name for name in agent.mailboxes if name not in self.mailboxes]:
            return f"mailboxes names {min(unknown)!r}, which is not a mailbox of this tenant"
        if agent.people and not self.people:
            return "people: nobody belongs to this tenant yet; an operator must set the tenant's `people`"
        if sum(len(mailbox) + 35 for mailbox in agent.readable()) > _MAX_LOGIN_BYTES:
            return "mailboxes: it reads too many mailboxes for one login; divide them among agents"
        return None


class Fleet(Input):
    tenants: Named[Tenant]
    """By id. Nothing is shared between tenants."""

    @field_validator("tenants")
    @classmethod
    def _not_reserved(cls, tenants: dict[str, Tenant]) -> dict[str, Tenant]:
        if SYSTEM in tenants:
            raise ValueError(f"the tenant {SYSTEM!r} is reserved for operators")
        for tenant_id, tenant in tenants.items():
            for name in tenant.agents:
                if Caller(tenant_id, name).is_turn:
                    raise ValueError(f"{tenant_id}.{name} is named like a turn key; give the agent another name")
        return tenants

    @field_validator("tenants")
    @classmethod
    def _keys_differ(cls, tenants: dict[str, Tenant]) -> dict[str, Tenant]:
        owners: dict[str, str] = {}
        for tenant_id, tenant in tenants.items():
            for name, agent in tenant.agents.items():
                for key in agent.keys:
                    if (first := owners.setdefault(key.hash, f"{tenant_id}.{name}")) != f"{tenant_id}.{name}":
                        raise ValueError(f"{first} and {tenant_id}.{name} declare the same key; a key is one agent's")
        return tenants
