"""Put sorted mail back where it came from, with the flags that it had. The archive keeps its files."""

from collections.abc import AsyncIterator
from datetime import datetime

from postroom.client import PostroomError
from postroom.mailroom.journal import Entry, Journal, Progress
from postroom.mailroom.mailbox import SortedMailbox
from postroom.mailroom.outcome import Outcome, Result


async def undo(
    mailboxes: list[SortedMailbox], journal: Journal, start: datetime, rule: str | None = None, *, dry_run: bool = False
) -> AsyncIterator[Outcome]:
    """Mail that was passed on is now another agent's, so it loses the added flags and stays there."""
    for mailbox in mailboxes:
        for entry in journal.since(mailbox.name, start):
            if (entry.is_sorted_away or entry.flags) and (rule is None or rule.casefold() == entry.rule.casefold()):
                try:
                    result, reason = await _restore(mailbox, journal, entry, dry_run), None
                except PostroomError as error:
                    result, reason = "failed", error.message
                yield Outcome(
                    result=result,
                    mailbox=mailbox.name,
                    folder=entry.to_folder or entry.folder,
                    uid=entry.new_uid or entry.uid,
                    sender=entry.sender,
                    subject=entry.subject,
                    rule=entry.rule,
                    to_folder=entry.folder if entry.is_sorted_away and result == "restored" else None,
                    flags=tuple(dict.fromkeys(entry.flags.split())) if result == "restored" else (),
                    reason=reason,
                    dry_run=dry_run,
                )


async def _restore(mailbox: SortedMailbox, journal: Journal, entry: Entry, dry_run: bool) -> Result:
    mail = await mailbox.find(entry, entry.to_folder, entry.new_uid) if entry.to_folder else None
    is_away = mail is not None and entry.is_sorted_away
    if mail is None and (entry.to_folder is None or entry.state != Progress.DONE):  # It may never have left.
        mail = await mailbox.find(entry, entry.folder, entry.uid)
    if not dry_run:
        journal.advance(entry, Progress.UNDOING)  # First, or a running mailroom could sort it away as it lands.
        if mail and entry.flags:
            await mailbox.client.flag(mail, remove=list(set(entry.flags.split())))
        if mail and is_away:
            await mailbox.client.move(mail, entry.folder)
        journal.advance(entry, Progress.UNDONE)
    return "restored" if mail else "gone"
