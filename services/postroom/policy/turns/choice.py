"""Decide what a thread needs of an agent, from its record and a fresh reading of the mailbox. No I/O."""

from dataclasses import dataclass, field
from datetime import datetime

from postroom.contract.addresses import comparable
from postroom.contract.fleet import Agent
from postroom.contract.ids import digest
from postroom.contract.threads import ThreadMail, ThreadState
from postroom.contract.turns import Cause, TurnContent, TurnRecord, TurnRef

MAX_TURN_MAILS = 100


@dataclass(frozen=True)
class TurnChoice:
    content: TurnContent | None = None
    """Null if the thread needs nothing now."""
    mails: list[ThreadMail] = field(default_factory=list)
    """Those of `content`, oldest first."""
    moot: list[Cause] = field(default_factory=list)
    """The causes that no longer call for a turn, now or later."""


def choose(ref: TurnRef, record: TurnRecord, thread: ThreadState, agent: Agent, now: datetime) -> TurnChoice:
    if thread.is_with_person:
        return TurnChoice(moot=list(record.causes))
    moot = [cause for cause in record.causes if _is_moot(cause, _as_seen(thread, agent, cause.correspondent))]
    due = sorted((cause for cause in record.causes if cause.due <= now and cause not in moot), key=lambda c: c.due)
    unread = [mail for mail in thread.mails if _raises_turn(mail, agent)]
    waiting = [mail for mail in unread if mail.identity not in record.finished]
    if cause := next((cause for cause in due if cause.reason == "handed_back"), None):
        correspondent, mails = cause.correspondent, unread
    elif waiting:  # Before any other cause: an answer in that turn would mark this mail read, unseen.
        correspondent, mails = _longest_quiet(waiting) if agent.confine else waiting[-1].correspondent, waiting
    elif due:
        cause = due[0]
        correspondent, mails = cause.correspondent, []
    else:
        return TurnChoice(moot=moot)
    seen = _as_seen(thread, agent, correspondent)
    mails = [mail for mail in mails if not agent.confine or _is_same(mail.correspondent, correspondent)]
    identities = tuple(mail.identity for mail in mails)
    content = TurnContent(
        id=digest(ref, record.superseded_turns, cause and cause.id, *identities),
        mails=identities,
        cause=cause,
        correspondent=correspondent,
        latest=seen.latest,
        leaves_mail=not {mail.identity for mail in waiting} <= set(identities),
    )
    return TurnChoice(content, mails, moot)


def _raises_turn(mail: ThreadMail, agent: Agent) -> bool:
    is_fed = not agent.feed_folders or mail.folder in agent.feed_folders
    can_have_key = comparable(mail.correspondent or "") is not None  # No key sees the mail of any other address.
    return mail.is_work and mail.is_answerable and is_fed and (can_have_key or not agent.confine)


def _longest_quiet(mails: list[ThreadMail]) -> str | None:
    """The writer whose newest mail is the oldest, so that one who keeps writing cannot keep the others waiting."""
    newest = {comparable(mail.correspondent or ""): place for place, mail in enumerate(mails)}
    return mails[min(newest.values())].correspondent


def _is_moot(cause: Cause, thread: ThreadState) -> bool:
    if cause.reason != "no_reply":
        return False
    return bool(thread.written_since(cause.after, cause.since)) or thread.went_to_person_since(cause.since or cause.due)


def _as_seen(thread: ThreadState, agent: Agent, correspondent: str | None) -> ThreadState:
    """A confined turn goes by its correspondent's own mail, so that what others write in the thread changes nothing."""
    if not agent.confine:
        return thread
    mails = [mail for mail in thread.mails if mail.is_answerable and _is_same(mail.correspondent, correspondent)]
    return thread.model_copy(update={"mails": mails})


def _is_same(one: str | None, other: str | None) -> bool:
    return (person := comparable(one or "")) is not None and person == comparable(other or "")
