"""What new mail needs before its event is stored: the id of its thread, and the notes for turns and bounces."""

import asyncio
import time
from collections.abc import Callable

from postroom.contract.intake import may_be_answered
from postroom.contract.message import Message
from postroom.contract.turns import TurnRef
from postroom.runtime.bounces import BounceNotes
from postroom.runtime.turns import TurnRecords
from postroom.worker.account import Account
from postroom.worker.actions.context import ActionContext
from postroom.worker.mailbox import OwnedMailbox
from postroom.worker.reader import Watched
from postroom.worker.threads.naming import PATIENCE, have_right_ids, with_thread_ids
from postroom.worker.threads.store import ThreadStore
from postroom.worker.visibility import is_unread


async def prepare_arrivals(
    new_context: Callable[..., ActionContext],
    threads: ThreadStore,
    turns: TurnRecords,
    bounces: BounceNotes,
    mailbox: OwnedMailbox,
    watched: Watched,
    messages: list[Message],
) -> list[Message]:
    """Raises Unavailable or OverShare if a note could not be stored. It can be repeated."""
    if watched.connection.has_labels or not await have_right_ids(threads.in_memory(mailbox.account.ref), messages):
        context = new_context(mailbox, frozenset(), time.monotonic() + 2 * PATIENCE, has_memory=True)
        try:
            async with asyncio.timeout(2 * PATIENCE):
                messages = await with_thread_ids(context, messages, watched)
        except TimeoutError:  # Policy passes a note on to the right thread once it can be read.
            pass
        finally:
            await context.close()
    await note_turns(turns, mailbox.account, messages)
    for bounce in filter(None, (message.bounce for message in messages)):
        await bounces.note(mailbox.account.ref, bounce)
    return messages


async def note_turns(turns: TurnRecords, account: Account, mails: list[Message], only_for: str | None = None) -> None:
    ref = account.ref
    latest = {
        TurnRef(*ref, message.thread_id, name): message.fingerprint
        for name, agent in turns.agents_of(ref).items()
        for message in mails
        if only_for in (None, name) and message.folder in (agent.feed_folders or [message.folder])
        if is_unread(message.flags) and may_be_answered(account.settings, message)
    }
    notes = [turns.note_mail(turn, fingerprint) for turn, fingerprint in latest.items()]
    for outcome in await asyncio.gather(*notes, return_exceptions=True):
        if outcome:
            raise outcome
