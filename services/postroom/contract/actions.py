"""The table of what an agent can do. Policy, the SDK, HTTP, OpenAPI, MCP and the reference are all drawn from it."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.message import Message
from postroom.contract.outgoing import Outgoing
from postroom.contract.scopes import Scope
from postroom.contract.wire import Empty, Model

Q = TypeVar("Q", bound=Model)
R = TypeVar("R", bound=Model)

Effect = Literal["looks", "changes", "adds", "destroys", "sends"]
"""`looks` and `changes` can be repeated safely. A repeat of the others may do the work twice."""
USUAL_TIMEOUT = 45
"""Longer than policy itself waits for a mail server."""


@dataclass(frozen=True)
class Action(Generic[Q, R]):
    name: str
    request: type[Q]
    result: type[R]
    scope: tuple[Scope, ...]
    """Any one of these allows it. Empty means that any key may call it. Its arguments may call for more."""
    effect: Effect
    description: str
    needs_read: bool = False
    """Whether it draws on stored mail, and so needs `read` as well."""
    for_turns: bool = False
    """Whether a turn key may call it. Set it only once its answer depends on nobody's mail but the correspondent's."""
    timeout: float = USUAL_TIMEOUT
    """How many seconds a client waits for the answer, beyond the request's own `wait`."""

    def allowed_by(self, scopes: Set[Scope]) -> bool:
        return (not self.scope or not scopes.isdisjoint(self.scope)) and (Scope.READ in scopes or not self.needs_read)


_READ, _ORGANIZE, _DELETE, _SEND = (Scope.READ,), (Scope.ORGANIZE,), (Scope.DELETE,), (Scope.SEND,)
_APPROVE, _OVERSEE = (Scope.APPROVE,), (Scope.READ, Scope.APPROVE)

# fmt: off
MAILBOXES = Action("mailboxes", Empty, get.Mailboxes, (), "looks",
    "List the mailboxes that this key may use, with its scopes and who may receive mail.", for_turns=True)
FOLDERS = Action("folders", ask.InMailbox, get.Folders, _READ, "looks",
    "List the folders of a mailbox, with their roles.", for_turns=True)
STATUS = Action("status", ask.InFolder, get.FolderStatus, _READ, "looks",
    "Give the state of a mailbox and the counts of one folder.", for_turns=True)
QUOTA = Action("quota", ask.InMailbox, get.Quota, _READ, "looks",
    "Give the storage that a mailbox uses, and its limit.")
HAS_UNREAD = Action("has_unread", ask.InFolder, get.Unread, _READ, "looks",
    "Say whether there is unread mail to work on, and how much.", for_turns=True)

LIST_UNREAD = Action("list_unread", ask.ListMail, get.Listing, _READ, "looks",
    "List the unread mail to work on, newest first, without bodies.", for_turns=True)
LIST_MESSAGES = Action("list_messages", ask.ListMail, get.Listing, _READ, "looks",
    "List the mail in a folder, newest first, without bodies.", for_turns=True)
SEARCH = Action("search", ask.Search, get.Listing, _READ, "looks",
    "List the mail in a folder, or in all, that meets every given condition, newest first.", for_turns=True)
WAIT_FOR_MAIL = Action("wait_for_mail", ask.WaitForMail, get.Awaited, _READ, "looks",
    "Wait for the first mail that meets every given condition. It may have come already.", for_turns=True)

GET_MESSAGE = Action("get_message", ask.GetMessage, Message, _READ, "looks",
    "Read one mail as Markdown. It stays unread.", for_turns=True)
GET_THREAD = Action("get_thread", ask.GetThread, get.Thread, _READ, "looks",
    "Read a thread, with the mailbox's own answers: its mails, or one transcript for a prompt.", for_turns=True)
LIST_THREADS = Action("list_threads", ask.ListThreads, get.Threads, _OVERSEE, "looks",
    "List threads by who has the next move, newest first.", for_turns=True)
GET_RAW = Action("get_raw", ask.GetRaw, get.Chunk, _READ, "looks",
    "Get the raw source of a mail, in chunks.", for_turns=True)
GET_ATTACHMENT = Action("get_attachment", ask.GetAttachment, get.AttachmentChunk, _READ, "looks",
    "Get an attachment in chunks, as bytes or as Markdown.", for_turns=True)

MARK_SEEN = Action("mark_seen", ask.SomeMail, get.Changed, _ORGANIZE, "changes",
    "Mark mail as read, which ticks it off.", for_turns=True)
MARK_UNSEEN = Action("mark_unseen", ask.SomeMail, get.Changed, _ORGANIZE, "changes",
    "Mark mail as unread.", for_turns=True)
FLAG = Action("flag", ask.SetFlags, get.Changed, (Scope.ORGANIZE, Scope.DELETE), "changes",
    "Add or remove flags. `\\Deleted` needs the delete scope, and every other flag organize.", for_turns=True)
MOVE = Action("move", ask.Refile, get.Refiled, (Scope.ORGANIZE, Scope.DELETE), "adds",
    "Move mail to another folder. A move into Trash needs the delete scope, and any other organize.", for_turns=True)
COPY = Action("copy", ask.Refile, get.Refiled, _ORGANIZE, "adds",
    "Copy mail to another folder.", for_turns=True)
ARCHIVE = Action("archive", ask.SomeMail, get.Refiled, _ORGANIZE, "adds",
    "Move mail to the Archive folder.", for_turns=True)
JUNK = Action("junk", ask.SomeMail, get.Refiled, _ORGANIZE, "adds",
    "Move mail to the Junk folder.", for_turns=True)
TRASH = Action("trash", ask.SomeMail, get.Refiled, _DELETE, "destroys",
    "Move mail to the Trash folder.", for_turns=True)
EXPUNGE = Action("expunge", ask.SomeMail, get.Changed, _DELETE, "destroys",
    "Erase the named mails for good, and no others.", for_turns=True)
CREATE_FOLDER = Action("create_folder", ask.CreateFolder, get.FolderCreated, _ORGANIZE, "changes",
    "Create a folder.")

SEND = Action("send", ask.Send, Outgoing, _SEND, "sends",
    "Send a new mail. Every recipient must be allowed.", for_turns=True)
REPLY = Action("reply", ask.Reply, Outgoing, (Scope.REPLY,), "sends",
    "Answer a mail or a thread, once, and mark it read; or follow up own mail.", needs_read=True, for_turns=True)
FORWARD = Action("forward", ask.Forward, Outgoing, _SEND, "sends",
    "Forward a mail, whole, as an attachment.", needs_read=True, for_turns=True)
SEND_DRAFT = Action("send_draft", ask.SendDraft, Outgoing, _SEND, "sends",
    "Send a draft as it now stands in the Drafts folder.", needs_read=True)
DRAFT = Action("draft", ask.Draft, get.Saved, (Scope.DRAFT,), "adds",
    "Save a new mail, or an answer to a mail or thread, in the Drafts folder. It sends nothing.", for_turns=True)
DELETE_DRAFT = Action("delete_draft", ask.DeleteDraft, get.Counted, (Scope.DRAFT,), "destroys",
    "Erase a draft that this agent saved.", for_turns=True)
UPLOAD = Action("upload", ask.Upload, get.Uploaded, (Scope.DRAFT, Scope.REPLY, Scope.SEND), "adds",
    "Upload a file in chunks, to attach it within the hour.", for_turns=True)

HAND_OFF = Action("hand_off", ask.HandThread, get.Handed, (Scope.REPLY, Scope.ORGANIZE), "changes",
    "Give a thread to a person. It raises no turn until they give it back.", needs_read=True, for_turns=True)
HAND_BACK = Action("hand_back", ask.HandThread, get.Handed, _APPROVE, "changes",
    "Give a thread that a person has back to the agents, which get a turn.")

OUTBOX = Action("outbox", ask.GetOutgoing, Outgoing, (*_OVERSEE, Scope.SEND), "looks",
    "Give the state of an outgoing mail. With only the send scope, of the agent's own.", for_turns=True)
LIST_OUTBOX = Action("list_outbox", ask.ListOutbox, get.Outbox, _OVERSEE, "looks",
    "List outgoing mail, newest first.", for_turns=True)
CANCEL = Action("cancel", ask.OneOutgoing, Outgoing, (Scope.REPLY, Scope.SEND), "destroys",
    "Withdraw this agent's own mail while it is scheduled, queued or held.", for_turns=True)
PREVIEW = Action("preview", ask.Preview, get.Previewed, _APPROVE, "looks",
    "Show exactly what a held mail would send, and to whom, or the thread that it answers.")
APPROVE = Action("approve", ask.Approve, Outgoing, _APPROVE, "sends",
    "Let a held mail go out, as it is or with a corrected text.")
REJECT = Action("reject", ask.Decide, Outgoing, _APPROVE, "destroys",
    "Refuse a held mail for good.")

NEXT = Action("next", ask.Next, get.Batch, (), "changes",
    "Claim the next events of the agent's durable feed, waiting for the first.")
ACK = Action("ack", ask.Receipts, get.Counted, (), "changes",
    "Finish claimed events, so that they do not come again.")
EXTEND = Action("extend", ask.Extend, get.Extended, (), "changes",
    "Renew the claim on events.")
RELEASE = Action("release", ask.Release, get.Counted, (), "changes",
    "Give claimed events back, to be tried again.")
# fmt: on


def table(namespace: dict[str, object]) -> dict[str, Action[Any, Any]]:
    """Every action of a module, so that none can be defined and left out."""
    return {value.name: value for value in namespace.values() if isinstance(value, Action)}


ACTIONS = table(globals())
