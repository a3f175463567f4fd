"""The calls between services. No agent can reach these subjects."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Generic

from pydantic import Field

from postroom.contract.actions import Action, Q, R, table
from postroom.contract.errors import Unavailable
from postroom.contract.fleet import Folder
from postroom.contract.ids import Id, MailboxRef
from postroom.contract.message import Message
from postroom.contract.operations import Findings, FleetHealth, HealthState, Leases, RevokeLeases, Selection
from postroom.contract.outbox import MailRef
from postroom.contract.requests import ListThreads, WaitForMail
from postroom.contract.results import Counted, Role, Saved, Threads
from postroom.contract.scopes import Scope
from postroom.contract.threads import Digest, ThreadMail, ThreadState
from postroom.contract.webhooks import ClaimPosts, DueAgents, Posts, SettlePost
from postroom.contract.wire import BlobRef, Empty, Model


@dataclass(frozen=True)
class Endpoint(Generic[Q, R]):
    subject: str
    request: type[Q]
    result: type[R]

    def at(self, worker: str) -> "Endpoint[Q, R]":
        return Endpoint(self.subject.format(worker=worker), self.request, self.result)


class ForMailbox(Model):
    tenant: Id
    mailbox: Id

    @property
    def ref(self) -> MailboxRef:
        return MailboxRef(self.tenant, self.mailbox)


class MailboxCall(ForMailbox):
    """One action, public or from WORKER_TASKS, that policy has allowed. The answer is that action's result."""

    action: str
    request: dict[str, Any]
    scopes: frozenset[Scope] = frozenset()
    """The caller's. Only the worker knows which folder is Trash, and so whether a move needs delete or organize."""
    correspondent: str | None = None
    """Set for a turn key: no mail exists for this call but what this person wrote to the mailbox or was sent by it."""
    turn_thread: Digest | None = None
    """For a turn key, the thread of its turn."""
    timeout: float
    """Seconds until policy stops waiting. Work that has not begun by then must not begin."""
    registry_revision: int = 0
    """The worker answers by a registry at least this new, so that a narrowed `intake` holds at once."""


class NotOwner(Unavailable):
    def __init__(self) -> None:
        super().__init__("The mailbox is moving to another worker.")


NOT_OWNER = b'"not_owner"'
"""The code that a worker gives in place of a result: nothing was done, and policy should ask the next owner."""


class Describe(Model):
    folder: Folder | None
    """Null means the Drafts folder."""
    uid: int
    uidvalidity: int | None = None


class FindMail(Model):
    message_id: str


class Described(Model):
    message: Message
    """Without its body, but classed as in its event."""
    role: Role | None = None
    """The role of its folder."""


class SaveMail(Model):
    body: BlobRef
    """In the bodies bucket."""
    role: Role
    message_id: str


class MarkMail(Model):
    mail: MailRef
    add: list[str] = Field(default_factory=list)
    remove: list[str] = Field(default_factory=list)
    unless_answered: bool = False


class FindSent(Model):
    since: date
    outgoing_id: str | None = None
    """Look for the copies of this Outgoing."""
    in_reply_to: str | None = None
    """Look for the answers to this Message-ID."""
    original: MailRef | None = None
    """Say whether this mail has the `\\Answered` flag."""


class FoundSent(Model):
    copies: list[Message]
    """The mails in Sent that Postroom wrote, without bodies, each under the Message-ID that Postroom gave it."""
    is_answered: bool = False


class ReadThread(Model):
    thread_id: Digest


class SummarizeThreads(ListThreads):
    held: frozenset[str] = frozenset()
    """The threads in which an answer waits for an approver."""


class GiveToPerson(ReadThread):
    by: Id
    note: str | None = None


class GivenBack(Model):
    thread: ThreadState
    correspondent: str | None
    """Whom the person was dealing with."""
    has_others: bool = False
    """Whether the thread has mail from or to people that is hidden from this correspondent's turn key."""


class ReadMails(Model):
    mails: list[ThreadMail]


class Mails(Model):
    messages: list[Message]
    """In the order asked for."""
    is_interrupted: bool = False
    """Whether one was left out because it had moved, or the server was slow. Otherwise only room was lacking."""


class LookForMail(Model):
    wanted: WaitForMail
    began: datetime
    checked: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """By folder, a UIDVALIDITY and the UID up to which earlier looks have found no match."""


class LookedForMail(Model):
    message: Message | None = None
    checked: dict[str, tuple[int, int]] = Field(default_factory=dict)
    is_finished: bool = True


class Announce(Model):
    agent: Id
    folder: Folder
    before_uid: int | None = None


class Announced(Counted):
    next: int | None = None


# fmt: off
DESCRIBE = Action("describe", Describe, Described, (), "looks", "Give the header of a mail that agents can see.",
    for_turns=True)
FIND_MAIL = Action("find_mail", FindMail, Described, (), "looks",
    "Describe the visible mail with this Message-ID, in any folder but Drafts, or answer `not_found`.", for_turns=True)
FIND_SENT = Action("find_sent", FindSent, FoundSent, (), "looks", "Say what the mailbox shows of an outgoing mail.")
READ_THREAD = Action("read_thread", ReadThread, ThreadState, (), "looks",
    "Say what the mailbox holds of a thread at this moment, in any folder but Drafts.", for_turns=True)
SUMMARIZE_THREADS = Action("summarize_threads", SummarizeThreads, Threads, (), "looks",
    "Give one page of `list_threads`.", for_turns=True)
READ_MAILS = Action("read_mails", ReadMails, Mails, (), "looks", "Read the mails of a turn, within one answer.",
    for_turns=True)
GIVE_TO_PERSON = Action("give_to_person", GiveToPerson, ThreadState, (), "changes",
    "Flag a thread's newest mail, make it unread, and store that a person has the thread.", for_turns=True)
GIVE_TO_AGENTS = Action("give_to_agents", ReadThread, GivenBack, (), "changes",
    "Store that no person has the thread any more, and take the flag off.")
LOOK_FOR_MAIL = Action("look_for_mail", LookForMail, LookedForMail, (), "looks",
    "Look once for the mail that `wait_for_mail` awaits.", for_turns=True)
SAVE_MAIL = Action("save_mail", SaveMail, Saved, (), "changes",
    "Append a mail, as read, to Drafts or Sent, unless one with its Message-ID is there.")
MARK_MAIL = Action("mark_mail", MarkMail, Counted, (), "changes",
    "Change the flags of a mail, following it if it has moved. The count is 0 if it is gone.")
REMOVE_DRAFT = Action("remove_draft", MailRef, Counted, (), "changes", "Erase a draft that has been sent.")
ANNOUNCE = Action("announce", Announce, Announced, (), "adds",
    "Give one agent one page of a folder's working set, as `message` events or as turns.")
CHECK_IMAP = Action("check_imap", Empty, Findings, (), "looks", "Test the mailbox's secret and IMAP login.")
CHECK_IMAP_FULLY = Action("check_imap_fully", Empty, Findings, (), "adds",
    "Try in scratch folders what the actions need of the mail server, and remove those folders.")
# fmt: on

WORKER_TASKS = table(globals())


class AskLease(ForMailbox):
    holder: str


class WrappedLease(Model):
    id: str
    wrapping_token: str = Field(repr=False)
    """Single-use. Unwrapping it gives the Vault token that can read the mailbox's secret."""
    ttl: float


class RevokedLeases(Model):
    ids: list[str]


class Erase(Model):
    tenant: Id
    mailbox: Id | None = None
    """Null means every mailbox of the tenant, and the grant that they share."""


class SecretChanged(Model):
    tenant: Id
    mailbox: Id | None = None
    """Null means every mailbox of the tenant."""


class Named(Selection):
    names: frozenset[str] | None = None
    """If given, only these mailboxes."""


class AskClearance(Model):
    key: str
    """Of the outbox record."""
    may_have_gone: bool = True
    """Whether to look in the mailbox for signs that it has gone out before."""


class States(Model):
    states: dict[str, HealthState]
    next: str | None = None


MAILBOX_CALL = Endpoint("worker.{worker}.call", MailboxCall, Model)
WORKER_HEALTH = Endpoint("worker.{worker}.health", Named, FleetHealth)
"""The mailboxes that this worker owns, in order of `<tenant>.<mailbox>`."""
WORKER_STATES = Endpoint("worker.{worker}.states", Selection, States)
"""The same, with only each one's state. A page is as long as fits, whatever `limit` says."""
ISSUE_LEASE = Endpoint("leases.issue", AskLease, WrappedLease)
LIST_LEASES = Endpoint("leases.list", Selection, Leases)
REVOKE_LEASES = Endpoint("leases.revoke", RevokeLeases, Counted)
ERASE_SECRETS = Endpoint("leases.erase", Erase, Counted)
CHECK_VAULT = Endpoint("leases.check", Empty, Findings)
CLEAR_MAIL = Endpoint("policy.clear", AskClearance, Empty)
"""Policy looks at a queued mail again, with its thread. If it is still queued afterwards, it may go out now."""
DUE_WEBHOOKS = Endpoint("policy.webhooks.due", Empty, DueAgents)
"""The agents that have a webhook, and something to post to it now."""
CLAIM_POSTS = Endpoint("policy.webhooks.claim", ClaimPosts, Posts)
SETTLE_POST = Endpoint("policy.webhooks.settle", SettlePost, Empty)
CHECK_SMTP = Endpoint("sender.check", ForMailbox, Findings)

SECRET_CHANGED = "notice.secret"
"""Carries a SecretChanged to every service: read the secret again, and retry a parked login."""
LEASE_REVOKED = "notice.revoked"
"""Carries RevokedLeases to their holders, who close those mailboxes' connections."""
MEMBERS_CHANGED = "notice.members"
"""Says that a worker has joined or left, sooner than the next look at the bucket would."""
