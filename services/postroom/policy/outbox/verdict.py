"""Decide what becomes of an outgoing mail. No I/O: the history comes in as arguments.

The order is Self, Machine, the allowlist and Once, which refuse, and then approval and the budgets, which hold.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from postroom.contract.addresses import comparable, matching_entry, untagged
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
from postroom.contract.message import Message
from postroom.contract.outbox import MailRef
from postroom.contract.outgoing import Delivery, Outgoing
from postroom.contract.requests import Attach
from postroom.contract.scopes import Scope
from postroom.mail.compose import Letter
from postroom.mail.subjects import bare_subject
from postroom.policy.spending import DAY, Exhausted, Meter, Window

Outcome = Literal["allowed", "held", "refused"]


class Rule(StrEnum):
    SEND_TO = "send_to"
    REPLY_TO_SENDER = "reply_to_sender"
    APPROVAL = "approval"
    THREAD_PER_DAY = "thread_per_day"
    CORRESPONDENT_PER_10M = "correspondent_per_10m"
    CORRESPONDENT_PER_DAY = "correspondent_per_day"
    MAILBOX_PER_DAY = "mailbox_per_day"
    SELF = "self"
    MACHINE = "machine"
    ALLOWLIST = "allowlist"
    ONCE = "once"


_BUDGETS = (Rule.THREAD_PER_DAY, Rule.CORRESPONDENT_PER_10M, Rule.CORRESPONDENT_PER_DAY, Rule.MAILBOX_PER_DAY)
LOCK_OF = {Rule.SELF: "self", Rule.MACHINE: "machine", Rule.ONCE: "once"} | dict.fromkeys(_BUDGETS, "budget")
OUTCOME_OF: dict[Rule, Outcome] = {
    **dict.fromkeys((Rule.SEND_TO, Rule.REPLY_TO_SENDER), "allowed"),
    **dict.fromkeys((Rule.APPROVAL, *_BUDGETS), "held"),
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
    to_its_sender: bool = False
    """Whether `reply_to_sender` may admit the correspondent of `answers`."""
    once: str | None = None
    """What may be done only once: the answer to a mail, or the sending of a draft."""
    again: bool = False
    is_answered: bool = False
    """Whether something other than Once shows that `answers` has been answered."""
    content: Letter | bytes = b""
    """What to compose, or a draft's finished bytes."""
    attachments: Sequence[Attach] = ()
    in_reply_to: str | None = None
    draft: MailRef | None = None
    """The draft to erase once it is sent."""


@dataclass(frozen=True)
class Taken:
    """Another mail holds the Once lock. `first` is null if that mail's record has been dropped since."""

    first: Outgoing | None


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
        if mail.answers:
            _check_machine(mail.answers, mailbox)
        sender = _sole_sender(mail) if not (taken and mail.again) else None
        deliveries = [admit(mailbox, address, sender) for address in mail.recipients]
    except (OwnAddress, MachineMail, RecipientNotAllowed) as error:
        rules = {OwnAddress: Rule.SELF, MachineMail: Rule.MACHINE, RecipientNotAllowed: Rule.ALLOWLIST}
        return Verdict(rules[type(error)], reason=error.message, refusal=error)
    if (taken or mail.is_answered) and not mail.again:
        repeat = _repeat(mail, taken or Taken(None))
        return Verdict(Rule.ONCE, reason=repeat.message, refusal=repeat)
    if needed := sorted(mail.scopes.intersection(mailbox.approval)):
        reason = f"This mailbox needs a person's approval for each {needed[0]}. Do not resend it."
        return Verdict(Rule.APPROVAL, deliveries, reason)
    if Scope.SEND in mailbox.approval and (others := _did_not_write(mail)):
        reason = f"This mailbox needs a person's approval to write to {others[0]}, who did not send the mail."
        return Verdict(Rule.APPROVAL, deliveries, f"{reason} Do not resend it.")
    if exhausted:
        return Verdict(Rule(exhausted.window.name), deliveries, _spent(exhausted))
    by_sender = any(delivery.rule == REPLY_TO_SENDER for delivery in deliveries)
    return Verdict(Rule.REPLY_TO_SENDER if by_sender else Rule.SEND_TO, deliveries)


def meters(ref: MailboxRef, mailbox: Mailbox, recipients: list[str], subject: str) -> list[list[Meter]]:
    """What the mail counts against: each thread, each correspondent, and the mailbox."""
    limits, thread = mailbox.limits, bare_subject(subject)
    metered = Counter(untagged(address) for address in recipients if not _is_listed(mailbox.unmetered, address))
    per_thread = (Window(Rule.THREAD_PER_DAY, DAY, limits.thread_per_day),)
    per_correspondent = (
        Window(Rule.CORRESPONDENT_PER_10M, 600, limits.correspondent_per_10m),
        Window(Rule.CORRESPONDENT_PER_DAY, DAY, limits.correspondent_per_day),
    )
    return [
        [Meter(f"{ref}.thread-{digest(who, thread)}", count, per_thread, who) for who, count in metered.items()],
        [Meter(f"{ref}.to-{digest(who)}", count, per_correspondent, who) for who, count in metered.items()],
        [Meter(f"{ref}.mailbox", len(recipients), (Window(Rule.MAILBOX_PER_DAY, DAY, limits.mailbox_per_day),))],
    ]


def _is_listed(entries: tuple[str, ...], address: str) -> bool:
    """For the lists that lift a lock. Like the locks, they ignore `+tags`."""
    return any(matching_entry(entries, form) for form in (address, untagged(address)))


def _sole_sender(mail: Proposal) -> str | None:
    return mail.answers.correspondent if mail.to_its_sender and mail.answers else None


def _did_not_write(mail: Proposal) -> list[str]:
    """A sender can name anyone in Reply-To, To, Cc or a second From, and that must not spare a mail its approval."""
    sender = comparable(_sole_sender(mail) or "")
    return [address for address in mail.recipients if comparable(address) != sender]


def _check_machine(original: Message, mailbox: Mailbox) -> None:
    if original.machine == "bounce":
        raise MachineMail("That mail is a bounce, and a bounce is never answered. Mark it as read.")
    if original.machine is None:
        return
    list_id = re.fullmatch(r"(?:[^<>]*<)?([^<>@\s]+)>?", original.headers.get("list-id", "").strip())  # RFC 2919 §3
    by_list = list_id and matching_entry(mailbox.converse, f"list@{list_id[1]}")
    senders = [original.correspondent] if original.correspondent else original.from_
    if not by_list and not all(_is_listed(mailbox.converse, sender) for sender in senders or [""]):
        raise MachineMail(
            f"That mail was sent by a program ({original.machine}), and an answer could start a loop. "
            "Mark it as read. An operator can allow answers to its sender with `converse`."
        )


def _repeat(mail: Proposal, taken: Taken) -> PostroomError:
    if Scope.REPLY in mail.scopes:
        advice = "That mail has been answered already, so nothing was sent. Only a second answer needs `again: true`."
        return AlreadyReplied(advice, outgoing=taken.first)
    return Conflict(
        "That draft has been sent already. Only sending it twice needs `again: true`.", outgoing=taken.first
    )


def _spent(exhausted: Exhausted) -> str:
    window, whom = exhausted.window, exhausted.meter.about and f" for {exhausted.meter.about}"
    return f"The budget {window.name} ({window.limit}) is spent{whom}, so a person must approve this. Do not resend it."
