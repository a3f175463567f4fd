"""The table of what only an operator can do, through the same door as agents.

An operator may also call the actions in OVERSIGHT for any tenant. A tenant's admin may call most of both, within
that tenant. Neither can read or send a mailbox's mail.
A `mailbox` here is `<tenant>.<mailbox>`, an `agent` is `<tenant>.<agent>`, and a `target` is a tenant or a mailbox.
"""

from datetime import datetime
from typing import Literal

from pydantic import Field

from postroom.contract import actions, tenants
from postroom.contract.actions import Action, table
from postroom.contract.audit import AuditEntry, AuditKind
from postroom.contract.errors import ErrorCode
from postroom.contract.events import MailboxState
from postroom.contract.fleet import Time
from postroom.contract.ids import Id
from postroom.contract.message import Machine
from postroom.contract.outgoing import Delivery, Outgoing
from postroom.contract.requests import Decide, Line, Recipients, Wait
from postroom.contract.results import Chunk, Counted
from postroom.contract.webhooks import GetWebhookSecret, WebhookHealth, WebhookSecret
from postroom.contract.wire import Base64, BlobRef, Empty, Input, Model

HealthState = MailboxState | Literal["starting", "unowned"]


class StageFleet(Input):
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    index: int = Field(ge=0, lt=128)
    data: Base64


class Apply(Input):
    staged: BlobRef
    """The fleet as zlib-compressed JSON, staged in chunks."""
    prune: bool = False
    dry_run: bool = False
    allow_remove: bool = False
    if_revision: tenants.IfRevision = None
    """If given, the request fails with `conflict` if a tenant that it would change has changed after this revision."""


class Change(Model):
    change: Literal["add", "update", "remove"]
    kind: Literal["tenant", "mailbox", "agent"]
    name: str
    details: list[str] = Field(default_factory=list)
    """For an update, each key with its old and new value."""


class Applied(Model):
    changes: list[Change]
    """Removals first."""
    omitted: int = 0
    """How many more changes there are than fit one answer."""
    dry_run: bool = False
    warnings: list[str] = Field(default_factory=list)
    """What the applied tenants allow that is dangerous. At most twenty are given."""


class GetFleet(Input):
    tenant: Id | None = None
    offset: int = Field(0, ge=0)


class FleetChunk(Chunk):
    revision: int = 0
    """That of the tenant in it that changed last."""


class CreateKey(Input):
    agent: str
    """An agent of the fleet file, or `system.<name>` for an operator."""
    label: Line | None = None
    expires: Time | None = None


class KeyInfo(Model):
    id: str
    agent: str
    label: str | None
    state: Literal["active", "expired", "revoked"]
    declared: bool
    created: datetime | None
    expires: datetime | None
    last_used: datetime | None


class KeyCreated(KeyInfo):
    key: str
    """Shown this once."""


class Selection(Input):
    target: str | None = None
    """A tenant, or one of its agents or mailboxes. By default, all."""
    after: str | None = None
    """The `next` of the page before."""
    limit: int = Field(500, ge=1, le=1000)


class Keys(Model):
    keys: list[KeyInfo]
    next: str | None = None


class RevokeKey(Input):
    id: str
    """A key's id, or an agent to revoke all its keys."""


class Target(Input):
    target: str
    reason: Line | None = None


class Pause(Model):
    target: str
    by: str
    time: datetime
    reason: str | None = None


class Pauses(Model):
    paused: list[Pause]


class CheckPolicy(Input):
    agent: str
    mailbox: str | None = None
    action: Literal["send", "reply"] = "send"
    to: Recipients = Field([])
    """Every envelope recipient. For a reply, by default its sender."""
    subject: Line = ""
    sender: Line | None = None
    """For a reply: the From of the mail being answered."""
    machine: Machine | None = None
    list_id: Line | None = None
    fingerprint: Line | None = None
    """For a reply: the mail's fingerprint, to ask the Once lock."""
    correspondent: Line | None = None
    """Judge it in a turn of this person. For a confined agent, by default the sender or else the first recipient."""


class TurnReach(Model):
    """What an agent could see and do in one turn."""

    correspondent: str
    confined: bool
    sees: str
    writes: str
    actions: list[str]
    mails: dict[str, int] | None = None
    """How many mails it sees now, by folder. Null if it is not confined, or the mailbox cannot be read."""


class PolicyVerdict(Model):
    verdict: Literal["allowed", "held", "refused"]
    rule: str
    code: ErrorCode | None = None
    reason: str | None = None
    recipients: list[Delivery] = Field(default_factory=list)
    paused: bool = False
    turn: TurnReach | None = None


class ReadAudit(Input):
    tenant: Id | None = None
    mailbox: Id | None = None
    who: str | None = None
    kind: AuditKind | None = None
    what: str | None = None
    verdict: str | None = None
    recipient: str | None = None
    """A whole address, or a whole domain."""
    since: Time | None = None
    after: int | None = Field(None, ge=0)
    """Read on from this `next`. With neither this nor `since`, the answer is the newest entries."""
    before: int | None = Field(None, ge=1)
    """Give the newest entries before this `seq`."""
    limit: int = Field(100, ge=1, le=1000)
    wait: Wait = 0


class AuditPage(Model):
    entries: list[AuditEntry]
    """Oldest first."""
    next: int
    more: bool = False
    """Whether the call stopped before it had looked at everything in its direction."""
    oldest: int | None = None
    """Pass it as `before` to look further back."""


class MailboxHealth(Model):
    tenant: str
    mailbox: str
    address: str = ""
    state: HealthState
    reason: str | None = None
    owner: str | None = None
    last_sync: datetime | None = None
    lease_expires: datetime | None = None
    last_error: str | None = None
    """It may have passed since. A refused or missing login is forgotten once it is mended."""
    last_error_time: datetime | None = None
    fix: str | None = None
    """What `doctor` would advise, while the mailbox cannot be watched."""
    unread: int | None = None
    hidden_own: int | None = None
    """Unread mail that Echo hides."""
    hidden_intake: int | None = None
    """Unread mail that `intake` hides."""
    advice: str | None = None
    """A setting that the mailbox seems to need."""
    paused: bool = False


class GetHealth(Selection):
    search: Line | None = None
    """Text in the mailbox's name or address."""
    state: HealthState | Literal["unhealthy"] | None = None


class FleetHealth(Model):
    mailboxes: list[MailboxHealth]
    next: str | None = None
    counts: dict[str, int] = Field(default_factory=dict)
    """Mailboxes by state, in the whole target."""
    workers: list[str] = Field(default_factory=list)
    webhooks: list[WebhookHealth] = Field(default_factory=list)
    """Those of the tenant or the fleet, on the first page. If they do not all fit, those in trouble are given."""


class SetAside(Model):
    id: str
    """The event's id."""
    mailbox: str
    type: str
    folder: str | None = None
    uid: int | None = None
    thread_id: str | None = None
    """Of a turn."""
    time: datetime
    reason: str | None = None


class FeedInfo(Model):
    agent: str
    backlog: int
    claimed: int
    set_aside: int
    aside: list[SetAside] = Field(default_factory=list)
    """The first hundred, when the target is one agent."""


class Feeds(Model):
    feeds: list[FeedInfo]
    next: str | None = None


class Replay(Input):
    agent: str
    ids: list[str] | None = None
    """Event ids. By default, all that is set aside."""


class Backfill(Input):
    agent: str
    mailbox: str | None = None
    """By default, every mailbox that the agent reads."""


class LeaseInfo(Model):
    id: str
    tenant: str
    mailbox: str
    holder: str
    issued: datetime
    expires: datetime


class Leases(Model):
    leases: list[LeaseInfo]
    next: str | None = None


class RevokeLeases(Input):
    target: str | None = None
    id: str | None = None
    """One lease, in place of all those of `target`."""


class Examine(Input):
    mailbox: str | None = None
    full: bool = False
    """Also try the mailbox's server in scratch folders, and leave everything private out of the findings."""


class Finding(Model):
    check: str
    ok: bool
    detail: str
    fix: str | None = None
    warning: bool = False
    """Whether it works, and yet is dangerous."""


class Findings(Model):
    findings: list[Finding]


_LONG = 600
"""Seconds for work that grows with the fleet."""
_LOCKED = 130
"""Seconds for a change that may wait two minutes for others of its tenant."""

# fmt: off
STAGE_FLEET = Action("stage_fleet", StageFleet, Empty, (), "changes", "Store one chunk of a fleet for `apply`.")
APPLY = Action("apply", Apply, Applied, (), "changes", "Replace the tenants that a staged fleet names.", timeout=_LONG)
FLEET = Action("fleet", GetFleet, FleetChunk, (), "looks",
    "Give the stored fleet as zlib-compressed JSON, in chunks.")
PUT_TENANT = Action("put_tenant", tenants.PutTenant, tenants.Revised, (), "changes",
    "Make a tenant that no fleet file prunes, or set a tenant's quota.", timeout=_LOCKED)
GET_TENANT = Action("get_tenant", tenants.GetTenant, tenants.StoredTenant, (), "looks",
    "Give a tenant's settings and their revision.")
REMOVE_TENANT = Action("remove_tenant", tenants.ChangeTenant, tenants.Revised, (), "destroys",
    "Remove a tenant, and revoke its keys.", timeout=_LOCKED)
PUT_MAILBOX = Action("put_mailbox", tenants.PutMailbox, tenants.Revised, (), "changes",
    "Add a mailbox, or replace its settings.", timeout=_LOCKED)
REMOVE_MAILBOX = Action("remove_mailbox", tenants.ChangeMember, tenants.Revised, (), "destroys",
    "Remove a mailbox, and every grant on it.", timeout=_LOCKED)
PUT_AGENT = Action("put_agent", tenants.PutAgent, tenants.Revised, (), "changes",
    "Add an agent, or replace its settings.", timeout=_LOCKED)
REMOVE_AGENT = Action("remove_agent", tenants.ChangeMember, tenants.Revised, (), "destroys",
    "Remove an agent with its feed, and revoke its keys.", timeout=_LOCKED)
CONNECT_LINK = Action("connect_link", tenants.CreateConnectLink, tenants.ConnectLink, (), "adds",
    "Make a single-use link at which a mailbox's owner, or a program, gives its login.")
USAGE = Action("usage", tenants.InTenant, tenants.TenantUsage, (), "looks", "Give what a tenant uses, and its quota.")
KEY_CREATE = Action("key_create", CreateKey, KeyCreated, (), "adds", "Make an API key.")
KEY_LIST = Action("key_list", Selection, Keys, (), "looks", "List keys, with their last use.")
KEY_REVOKE = Action("key_revoke", RevokeKey, Keys, (), "changes", "Revoke keys, and hold the mail that they queued.")
PAUSE = Action("pause", Target, Pauses, (), "changes", "Stop all sending of a tenant or mailbox, queued mail included.")
RESUME = Action("resume", Target, Pauses, (), "changes", "Let a paused tenant or mailbox send again.")
POLICY_CHECK = Action("policy_check", CheckPolicy, PolicyVerdict, (), "looks",
    "Say what would happen to a mail, and by which rule.")
AUDIT = Action("audit", ReadAudit, AuditPage, (), "looks", "Read or follow the audit trail.")
PURGE = Action("purge", Target, Empty, (), "changes",
    "Erase all that is stored of a removed tenant or mailbox, its secrets included.", timeout=_LONG)
HEALTH = Action("health", GetHealth, FleetHealth, (), "looks", "Give the state of every mailbox.")
MAILBOX_RETRY = Action("mailbox_retry", Target, Counted, (), "changes",
    "Make workers and senders read a mailbox's secret again, and retry a parked login.")
FEED_LIST = Action("feed_list", Selection, Feeds, (), "looks", "Give each feed's backlog and what was set aside.")
FEED_REPLAY = Action("feed_replay", Replay, Counted, (), "changes",
    "Put set-aside events back in their feed. For a webhook, also enable it, and try now what waits for a retry.",
    timeout=_LONG)
WEBHOOK_SECRET = Action("webhook_secret", GetWebhookSecret, WebhookSecret, (), "adds",
    "Give the secret that an agent's webhook is signed with, or make a new one.")
FEED_BACKFILL = Action("feed_backfill", Backfill, Counted, (), "adds",
    "Announce the working set again to one agent.", timeout=_LONG)
LEASE_LIST = Action("lease_list", Selection, Leases, (), "looks", "List the live leases.", timeout=_LONG)
LEASE_REVOKE = Action("lease_revoke", RevokeLeases, Counted, (), "changes", "Revoke leases.", timeout=_LONG)
OUTBOX_RETRY = Action("outbox_retry", Decide, Outgoing, (), "sends", "Queue a failed or uncertain mail again.")
OUTBOX_CANCEL = Action("outbox_cancel", Decide, Outgoing, (), "destroys", "Cancel a held, queued or uncertain mail.")
OUTBOX_CONFIRM = Action("outbox_confirm", Decide, Outgoing, (), "changes",
    "Record that an uncertain, queued or held mail was delivered. Nothing is sent.")
DOCTOR = Action("doctor", Examine, Findings, (), "looks", "Test NATS, Vault and one mailbox's logins.", timeout=180)
# fmt: on

OPERATIONS = table(globals())
OVERSIGHT = {
    action.name: action
    for action in actions.ACTIONS.values()
    if action.name
    in ("mailboxes", "outbox", "list_outbox", "preview", "approve", "reject", "hand_back", "list_threads")
}
