"""Decide what becomes of an outgoing mail. No I/O: the history comes in as arguments.

The order is Self, Machine, the allowlist and Once, which refuse, then confinement, approval and budgets, which hold.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from postroom.contract.addresses import comparable, untagged
from postroom.contract.admission import REPLY_TO_SENDER, admit
from postroom.contract.errors import (
    AlreadyReplied,
    Conflict,
    MachineMail,
    OwnAddress,
    PostroomError,
    RecipientNotAllowed,
)
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef, digest
from postroom.contract.intake import is_listed, may_be_answered
from postroom.contract.message import Message
from postroom.contract.outbox import FolderUids, MailRef
from postroom.contract.outgoing import Delivery, Outgoing
from postroom.contract.scopes import Scope
from postroom.mail.subject_prefixes import bare_subject
from postroom.policy.spending import DAY, Exhausted, Meter, Window

Outcome = Literal["allowed", "held", "refused"]


class Rule(StrEnum):
    SEND_TO = "send_to"
    REPLY_TO_SENDER = "reply_to_sender"
    APPROVAL = "approval"
    CONFINEMENT = "confinement"
    SUBJECT_PER_DAY = "thread_per_day"  # Audit entries and metrics keep the released value.
    CORRESPONDENT_PER_10M = "correspondent_per_10m"
    CORRESPONDENT_PER_DAY = "correspondent_per_day"
    MAILBOX_PER_DAY = "mailbox_per_day"
    SELF = "self"
    MACHINE = "machine"
    ALLOWLIST = "allowlist"
    ONCE = "once"


_BUDGETS = (Rule.SUBJECT_PER_DAY, Rule.CORRESPONDENT_PER_10M, Rule.CORRESPONDENT_PER_DAY, Rule.MAILBOX_PER_DAY)
LOCK_OF = {Rule.SELF: "self", Rule.MACHINE: "machine", Rule.ONCE: "once"} | dict.fromkeys(_BUDGETS, "budget")
OUTCOME_OF: dict[Rule, Outcome] = {
    **dict.fromkeys((Rule.SEND_TO, Rule.REPLY_TO_SENDER), "allowed"),
    **dict.fromkeys((Rule.APPROVAL, Rule.CONFINEMENT, *_BUDGETS), "held"),
    **dict.fromkeys((Rule.SELF, Rule.MACHINE, Rule.ALLOWLIST, Rule.ONCE), "refused"),
}


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A mail by its effect, whichever action asked for it."""

    recipients: list[str]
    """The whole envelope."""
    subject: str
    scopes: frozenset[Scope]
    """`reply`, `send` or both."""
    answers: Message | None = None
    """The mail that it answers or follows up."""
    is_follow_up: bool = False
    sender: str | None = None
    """Who wrote the incoming mail that it answers: the one whom `reply_to_sender` admits, and who needs no approval."""
    admissions: Sequence[str] = ()
    """One key for each further time that `reply_to_sender` may admit the sender. Those in use are left out to judge."""
    confined_to: str | None = None
    is_scheduled: bool = False
    """If so, the budgets apply only when it is due."""
    once: str | None = None
    """What may be done only once: the answer to a mail, or the sending of a draft."""
    again: bool = False
    answered_by: "Taken | None" = None
    """Set if something other than its Once key shows that `answers` has been answered."""
    in_reply_to: str | None = None
    draft: MailRef | None = None
    """The draft to erase once it is sent."""
    also_answers: Sequence[FolderUids] = ()
    thread_id: str | None = None
    """Null if it starts a thread."""
    latest: str | None = None
    """The fingerprint of the newest mail that a person has written to the thread."""
    is_conditional: bool = False
    """Whether it was asked for with `if_latest`."""

    @property
    def approval_scopes(self) -> frozenset[Scope]:
        """A sender can name anyone in Reply-To, To, Cc or a second From, and that must spare no mail its approval."""
        return self.scopes | {Scope.SEND} if self.others_than(self.sender) else self.scopes

    def others_than(self, person: str | None) -> list[str]:
        return [address for address in self.recipients if comparable(address) != comparable(person or "")]

    def needs_admission(self, taken: "Taken | None") -> bool:
        """Whether it is a further mail to the sender. The first answer is counted by Once."""
        return self.again if taken else self.is_follow_up


@dataclass(frozen=True)
class Taken:
    """Another mail holds the Once lock. `first` is null if that mail's record has been dropped since."""

    first: Outgoing | None
    confined_to: str | None = None
    """The correspondent, in comparable form, if a turn key sent `first`. Other turns are not shown it."""


@dataclass(frozen=True)
class Verdict:
    rule: Rule
    deliveries: list[Delivery] = field(default_factory=list)
    reason: str | None = None
    refusal: PostroomError | None = None

    @property
    def outcome(self) -> Outcome:
        return OUTCOME_OF[self.rule]


def judge(mail: Proposal, mailbox: Mailbox, taken: Taken | None, exhausted: Exhausted | None) -> Verdict:
    try:
        for address in filter(mailbox.owns, mail.recipients):
            admit(mailbox, address)
        if mail.answers and not mail.is_follow_up:
            _check_machine(mail.answers, mailbox)
        deliveries = [admit(mailbox, address, mail.sender) for address in mail.recipients]
        if is_by_sender(deliveries) and mail.needs_admission(taken) and not mail.admissions:
            raise RecipientNotAllowed(
                f"{mail.sender} is not on this mailbox's send_to list, and their mail has had all the answers that "
                f"limits.replies_per_mail allows ({mailbox.limits.replies_per_mail}). Wait until they write again."
            )
    except (OwnAddress, MachineMail, RecipientNotAllowed) as error:
        rules = {OwnAddress: Rule.SELF, MachineMail: Rule.MACHINE, RecipientNotAllowed: Rule.ALLOWLIST}
        return Verdict(rules[type(error)], reason=error.message, refusal=error)
    if (earlier := taken or mail.answered_by) and not mail.again:
        repeat = _repeat(mail, earlier)
        return Verdict(Rule.ONCE, reason=repeat.message, refusal=repeat)
    if mail.confined_to and (others := mail.others_than(mail.confined_to)):
        reason = f"{others[0]} is not this turn's correspondent, so a person must approve this mail. Do not resend it."
        return Verdict(Rule.CONFINEMENT, deliveries, reason)
    if needed := sorted(mail.scopes.intersection(mailbox.approval)):
        reason = f"This mailbox needs a person's approval for each {needed[0]}. Do not resend it."
        return Verdict(Rule.APPROVAL, deliveries, reason)
    if Scope.SEND in mailbox.approval and (others := mail.others_than(mail.sender)):
        reason = f"This mailbox needs a person's approval to write to {others[0]}, who did not send the mail."
        return Verdict(Rule.APPROVAL, deliveries, f"{reason} Do not resend it.")
    if exhausted:
        return Verdict(Rule(exhausted.window.name), deliveries, why_spent(exhausted))
    return Verdict(Rule.REPLY_TO_SENDER if is_by_sender(deliveries) else Rule.SEND_TO, deliveries)


def is_by_sender(deliveries: list[Delivery]) -> bool:
    return any(delivery.rule == REPLY_TO_SENDER for delivery in deliveries)


def meters(ref: MailboxRef, mailbox: Mailbox, recipients: list[str], subject: str) -> list[list[Meter]]:
    """What the mail counts against: each subject with a correspondent, each correspondent, and the mailbox."""
    limits, bare = mailbox.limits, bare_subject(subject)
    metered = Counter(untagged(address) for address in recipients if not is_listed(mailbox.unmetered, address))
    same_subject = limits.thread_per_day if limits.subject_per_day is None else limits.subject_per_day
    per_subject = (Window(Rule.SUBJECT_PER_DAY, DAY, same_subject),)
    per_correspondent = (
        Window(Rule.CORRESPONDENT_PER_10M, 600, limits.correspondent_per_10m),
        Window(Rule.CORRESPONDENT_PER_DAY, DAY, limits.correspondent_per_day),
    )
    return [
        [Meter(f"{ref}.thread-{digest(who, bare)}", count, per_subject, who) for who, count in metered.items()],
        [Meter(f"{ref}.to-{digest(who)}", count, per_correspondent, who) for who, count in metered.items()],
        [Meter(f"{ref}.mailbox", len(recipients), (Window(Rule.MAILBOX_PER_DAY, DAY, limits.mailbox_per_day),))],
    ]


def _check_machine(original: Message, mailbox: Mailbox) -> None:
    if original.machine == "bounce":
        raise MachineMail("That mail is a bounce, and a bounce is never answered. Mark it as read.")
    if not may_be_answered(mailbox, original):
        raise MachineMail(
            f"That mail was sent by a program ({original.machine}), and an answer could start a loop. "
            "Mark it as read. An operator can allow answers to its sender with `converse`."
        )


def _repeat(mail: Proposal, taken: Taken) -> PostroomError:
    first = taken.first if not mail.confined_to or taken.confined_to == comparable(mail.confined_to) else None
    if Scope.REPLY in mail.scopes:
        advice = "That mail has been answered already, so nothing was sent. Only a second answer needs `again: true`."
        return AlreadyReplied(advice, outgoing=first)
    return Conflict("That draft has been sent already. Only sending it twice needs `again: true`.", outgoing=first)


def why_spent(exhausted: Exhausted) -> str:
    window, whom = exhausted.window, exhausted.meter.about and f" for {exhausted.meter.about}"
    name = "subject_per_day, also called thread_per_day" if window.name == Rule.SUBJECT_PER_DAY else window.name
    return f"The budget {name} ({window.limit}) is spent{whom}, so a person must approve this. Do not resend it."
