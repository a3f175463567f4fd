"""Sort one mail: by the rules, or else by the model.

The steps are archive, journal, flag, move. Each is safe to repeat and the move is last, so after a crash the mail is
either still in the inbox, to be sorted again, or finished.
"""

import sqlite3
import time
from typing import NamedTuple

from postroom.client import Invalid, Message, NotFound, PostroomError, StaleUid
from postroom.mailroom.archive import Archive
from postroom.mailroom.journal import Entry, Journal, Progress
from postroom.mailroom.mailbox import SortedMailbox
from postroom.mailroom.matching import first_match
from postroom.mailroom.model import Labeller, NoLabel
from postroom.mailroom.outcome import Outcome, Result
from postroom.mailroom.rules import Actions, Rules

_SEEN = "\\Seen"
_KEEP = Actions(keep=True)
_MOST_SHOWN = 50


class Decision(NamedTuple):
    actions: Actions = _KEEP
    rule: str | None = None
    reason: str | None = None
    may_pass_on: bool = True


def plan(decision: Decision, mail: Message, pass_to: str | None) -> tuple[Result, str | None, tuple[str, ...]]:
    """The result, the folder that the mail goes to, and the flags that it gains."""
    actions = decision.actions
    present = {flag.lower() for flag in mail.flags}
    flags = tuple(flag for flag in (*actions.flag, *[_SEEN] * actions.mark_read) if flag.lower() not in present)
    if actions.move:
        return "moved", actions.move, flags
    # Mail that is passed on is announced as new, so a sweep must not hand an agent years of answered mail.
    if pass_to and decision.may_pass_on and _SEEN.lower() not in present:
        return "passed_on", pass_to, flags
    return "kept", None, flags


class Sorter:
    def __init__(
        self, rules: Rules, archive: Archive, journal: Journal, labeller: Labeller | None, *, dry_run: bool = False
    ) -> None:
        self.rules = rules
        self._archive, self._journal, self._labeller, self._dry_run = archive, journal, labeller, dry_run

    async def sort(self, mailbox: SortedMailbox, mail: Message) -> Outcome:
        """`mail` may be from a listing. A failure is an outcome, and leaves the mail where it is."""
        outcome = Outcome(
            result="kept",
            mailbox=mailbox.name,
            folder=mail.folder or "",
            uid=mail.uid or 0,
            sender=", ".join(mail.from_),
            subject=mail.subject,
            dry_run=self._dry_run,
        )
        try:
            if mail.markdown is None:
                mail = await mailbox.client.get_message(mail)
            decision = await self._decide(mailbox, mail)
            result, to_folder, flags = plan(decision, mail, self.rules.pass_to)
            outcome = outcome.model_copy(
                update={"result": result, "rule": decision.rule, "to_folder": to_folder, "flags": flags}
                | {"reason": decision.reason}
            )
            if decision.actions.archive:
                outcome = await self._save(mailbox, mail, outcome)
            return outcome if self._dry_run else await self._file(mailbox, mail, outcome)
        except (NotFound, StaleUid) as error:
            result, reason = await _gone_or_failed(mailbox, mail), error.message
        except PostroomError as error:
            result, reason = "failed", error.message
        except (OSError, sqlite3.Error) as error:
            result, reason = "failed", f"The archive cannot be written: {error}."
        return outcome.model_copy(update={"result": result, "reason": reason, "to_folder": None, "flags": ()})

    async def _decide(self, mailbox: SortedMailbox, mail: Message) -> Decision:
        if await self._was_put_back(mailbox, mail):
            return Decision(reason="it was put back", may_pass_on=False)
        if rule := first_match(self.rules.rules, mail):
            return Decision(rule, rule.name)
        if not (self._labeller and (labels := self._labeller.settings.labels)):
            return Decision(reason="no rule matches")
        files = (mail.attachments or [])[:_MOST_SHOWN]
        listed = [one.model_dump(include={"index", "filename", "content_type"}) for one in files]
        try:
            name = await self._labeller.label(
                {"from": mail.from_, "to": mail.to[:_MOST_SHOWN], "subject": mail.subject, "attachments": listed},
                mail.markdown or "",
                {name: label.means for name, label in labels.items()},
                (lambda index: mailbox.client.attachment_markdown(mail, index=index)) if files else None,
            )
        except NoLabel as error:
            return Decision(reason=str(error), may_pass_on=self._labeller.settings.on_failure == "pass_on")
        return Decision(labels[name], f"model: {name}")

    async def _was_put_back(self, mailbox: SortedMailbox, mail: Message) -> bool:
        """Whether `undo` or a person moved it back. If it is also still where it was filed, this is a second copy."""
        entries = self._journal.about(mailbox.name, mail.fingerprint)
        if any(entry.is_taken_back for entry in entries):
            return True
        filed = [entry for entry in entries if entry.state == Progress.DONE and entry.is_sorted_away]
        if not filed or any((one.uidvalidity, one.uid) == (mail.uidvalidity, mail.uid) for one in filed):
            return False
        return await mailbox.find(filed[-1], filed[-1].to_folder or "", filed[-1].new_uid) is None

    async def _save(self, mailbox: SortedMailbox, mail: Message, outcome: Outcome) -> Outcome:
        whole = await mailbox.whole(mail)
        if self._dry_run:
            path = self._archive.path_of(mailbox.name, whole)
        else:
            path = await self._archive.store(
                mailbox.name, whole, outcome.rule or "", lambda index: mailbox.client.get_attachment(mail, index=index)
            )
        return outcome.model_copy(update={"archived": path})

    async def _file(self, mailbox: SortedMailbox, mail: Message, outcome: Outcome) -> Outcome:
        if not (outcome.to_folder or outcome.flags):
            return outcome
        to_folder = outcome.to_folder and await mailbox.folder(outcome.to_folder)
        entry = Entry(
            **outcome.model_dump(include={"mailbox", "folder", "uid", "sender", "subject"}),
            uidvalidity=mail.uidvalidity or 0,
            fingerprint=mail.fingerprint,
            message_id=mail.message_id,
            time=time.time(),
            rule=outcome.rule or "",
            flags=" ".join(outcome.flags),
            to_folder=to_folder,
            is_passed_on=outcome.result == "passed_on",
        )
        self._journal.begin(entry)
        if outcome.flags:
            try:
                await mailbox.client.flag(mail, add=outcome.flags)
            except Invalid as error:  # Exchange keeps no keywords. The rest of the rule still applies.
                if kept := tuple(flag for flag in outcome.flags if flag.startswith("\\")):
                    await mailbox.client.flag(mail, add=kept)
                outcome = outcome.model_copy(update={"flags": kept, "reason": error.message})
        new_uid = (await mailbox.client.move(mail, to_folder)).new_uid if to_folder else None
        self._journal.advance(entry._replace(new_uid=new_uid), Progress.DONE)
        return outcome.model_copy(update={"to_folder": to_folder})


async def _gone_or_failed(mailbox: SortedMailbox, mail: Message) -> Result:
    """What was not found may be the mail, or else a folder that was deleted since it was last used."""
    mailbox.forget_folders()
    try:
        await mailbox.client.get_message(mail)
    except PostroomError as error:
        return "gone" if isinstance(error, NotFound | StaleUid) else "failed"
    return "failed"
