"""Say to a person what policy says to an agent, and name a mail's state by what really became of it. No I/O."""

import re
from collections.abc import Callable

from postroom.contract.errors import Conflict, PostroomError
from postroom.contract.outgoing import Delivery, Outgoing, State

_BUDGETS = {
    "subject_per_day": "mails a day under one subject",
    "correspondent_per_10m": "mails in ten minutes",
    "correspondent_per_day": "mails a day",
    "mailbox_per_day": "recipients a day",
}
_STATES = {"auth_failed": "login refused", "no_secret": "not connected", "unowned": "no worker"}
_STEPS_LEFT = {"sent_copy": "No copy was filed in Sent.", "remove_draft": "Its draft is still in Drafts."}
_FIELDS = {"id": "Name", "send_to": "Allowed recipients", "name": "Display name", "body": "Text", "url": "URL"}

_REWORDED: dict[str, str | Callable[[re.Match[str]], str]] = {
    r" Do not resend it\.": "",
    r"approval for each send\b": "approval for each new mail",
    r"^The budget (\w+)[^(]*\((\d+)\) is spent(?: for (\S+))?, so .*": lambda found: (
        f"This is past the mailbox's limit of {found[2]} {_BUDGETS.get(found[1], 'mails')}"
        + (f" to {found[3]}." if found[3] else ".")
    ),
    r"^(\S+) is not this turn's correspondent.*": r"The agent was answering someone else, and wants to write to \1.",
    r"^(\S+) is not on this mailbox's send_to list.*": r"\1 is no longer an allowed recipient, so nothing was sent.",
    r"^(\S+) is this mailbox's own address.*": r"\1 is now this mailbox's own address, so nothing was sent.",
    r"^The agent no longer has the (\w+) scope\.": r"The agent is no longer allowed to \1.",
    r"^An agent cannot approve its own mail\.": "This mail was written with your own key, so someone else must decide.",
    r"^\d+ of \d+ recipients did not get it\..*": "",
    r"^The step (\w+) was left undone\..*": lambda found: _STEPS_LEFT.get(
        found[1], "The mail that it answers could not be marked in the mailbox."
    ),
    r"^No outgoing mail with this id.*": "There is no such mail, or your key may not see it. Mail is kept for 30 days.",
    r"^Vault has no secret at .*": "It has been given no login yet.",
    r"^The mailbox has no thread with.*": "That thread is no longer in the mailbox.",
    r"^(search: no mailbox|That mailbox is outside).*": "None of your mailboxes has that name or address.",
    r"^(`\w+` (needs|is)|This agent is confined|Without the read scope).*": "Your key does not allow this.",
    r"^(before|after): .*": "This link to a later page is broken. Start again from the first page.",
    r"^The request is over.*": "That is too much text, so nothing was done.",
    r"^if_revision: .*": "Somebody changed these settings meanwhile, so nothing was saved. Check them, and save again.",
    r"^(?:settings\.)?(?:\w+\.)??([a-z_]+)(?:\.\d+)?: ": lambda found: (
        f"{_FIELDS.get(found[1], found[1].replace('_', ' ').capitalize())}: "
    ),
}


def in_words(name: str) -> str:
    return _STATES.get(name) or name.replace("_", " ")


def reworded(text: str | None) -> str:
    text = text or ""
    for pattern, words in _REWORDED.items():
        text = re.sub(pattern, words, text)
    return text


def explained(error: PostroomError) -> str:
    if isinstance(error, Conflict) and error.outgoing:
        return f"{_what_came_first(error.outgoing)} Your decision changed nothing."
    return reworded(error.message)


def _what_came_first(mail: Outgoing) -> str:
    if mail.state is State.HELD:
        return "This mail has changed since you opened it."
    if mail.state is State.EXPIRED:
        return "This mail expired before anyone decided."
    if mail.state is State.REJECTED:
        return f"{mail.decided_by or 'Somebody'} already rejected this."
    if mail.state is State.CANCELLED:
        return "This mail was already cancelled."
    if mail.retried_by:
        return f"{mail.retried_by} already had this sent again."
    if mail.approved_by:
        return f"{mail.approved_by} already {'corrected and ' * (mail.corrected_by == mail.approved_by)}approved this."
    return f"This mail is {outcome(mail)} by now."


def outcome(mail: Outgoing) -> str:
    """`sent` only if every recipient has it."""
    reached = [each.state == "sent" for each in mail.recipients]
    if mail.state is State.SENT and not any(reached) and mail.has_reached_anyone:
        return "bounced"
    if any(reached) and not all(reached):
        return "uncertain" if mail.state is State.UNCERTAIN else "held" if mail.state is State.HELD else "partly sent"
    if mail.state is State.QUEUED:
        return "retrying" if mail.attempts else "scheduled" if mail.send_at else "queued"
    return str(mail.state)


def outcome_for(delivery: Delivery, mail: Outgoing) -> str | None:
    """Mail that a person or the clock stopped has not failed."""
    if delivery.state == "pending":
        return "uncertain" if mail.state is State.UNCERTAIN else None
    if delivery.bounced:
        return "bounced"
    is_stopped = mail.state in (State.REJECTED, State.EXPIRED, State.CANCELLED)
    return "not sent" if delivery.state == "failed" and is_stopped else delivery.state


def summary(mail: Outgoing) -> str:
    """What the state alone does not say."""
    missed = [each.address for each in mail.recipients if each.state == "failed"]
    said = []
    if mail.retried_by and mail.state in (State.FAILED, State.UNCERTAIN):
        ending = "failed too" if mail.state is State.FAILED else "got no answer either"
        said.append(f"{mail.retried_by} had it sent again, and attempt {mail.attempts} {ending}.")
    if missed and mail.has_reached_anyone:
        said.append(f"{len(missed)} of {len(mail.recipients)} recipients did not get it.")
    # A rejection's reason is a person's own words.
    return " ".join([*said, (mail.reason or "") if mail.state is State.REJECTED else reworded(mail.reason)]).strip()


def rule_in_words(rule: str) -> str:
    entry = rule.removeprefix("send_to:")
    return "allowed as the sender" if entry == rule else "anyone is allowed" if entry == "*" else f"allowed by {entry}"
