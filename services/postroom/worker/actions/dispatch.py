"""Answer policy's calls. Every failure of the mail server becomes an error that says whether a repeat is safe."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from postroom.contract.actions import ACTIONS
from postroom.contract.answers import parse_request
from postroom.contract.errors import Forbidden, Invalid, PostroomError, RateLimited, TooLarge, Unavailable
from postroom.contract.internal import NOT_OWNER, WORKER_TASKS, Described, MailboxCall, NotOwner
from postroom.contract.message import Message
from postroom.contract.requests import Compactable
from postroom.contract.results import Listing
from postroom.contract.scopes import expand
from postroom.contract.wire import Model
from postroom.runtime.registry import Registry
from postroom.runtime.secret import NoSecret
from postroom.worker.actions import (
    doctor,
    filing,
    full_check,
    listing,
    looking,
    reading,
    searching,
    tasks,
    thread_listing,
    threads,
    turns,
    waiting,
)
from postroom.worker.actions.compacting import compact_answer
from postroom.worker.actions.context import ActionContext
from postroom.worker.confinement import Confinement
from postroom.worker.imap.faults import LoginRefused, Refused, RefusedForGood, ServerFault, Throttled
from postroom.worker.ownership import Ownership
from postroom.worker.threads.naming import with_thread_ids

Handler = Callable[[ActionContext, Any], Awaitable[Model]]

_HANDLERS: tuple[Handler, ...] = (
    *(looking.folders, looking.status, looking.quota, looking.has_unread),
    *(listing.list_unread, listing.list_messages, searching.search, waiting.look_for_mail),
    *(reading.get_message, reading.get_raw, reading.get_attachment),
    *(threads.get_thread, thread_listing.summarize_threads),
    *(filing.mark_seen, filing.mark_unseen, filing.flag, filing.move, filing.copy),
    *(filing.archive, filing.junk, filing.trash, filing.expunge, filing.create_folder),
    *(tasks.describe, tasks.find_mail, tasks.save_mail, tasks.mark_mail, tasks.remove_draft, tasks.announce),
    *(tasks.find_sent, doctor.check_imap, full_check.check_imap_fully),
    *(turns.read_thread, turns.read_mails, turns.give_to_person, turns.give_to_agents),
)
HANDLERS = {handler.__name__: handler for handler in _HANDLERS}
_ROWS = ACTIONS | WORKER_TASKS
_MARGIN = 0.25
"""Seconds by which the worker gives up before policy does, so that the caller learns the cause."""
_UNSURE = "The change may or may not have been made: look before you repeat it."
_REFUSALS: dict[str, tuple[type[PostroomError], str]] = {
    "OVERQUOTA": (TooLarge, "The mailbox is full. "),
    "TOOBIG": (TooLarge, ""),
    "NOPERM": (Forbidden, ""),
    "READ-ONLY": (Forbidden, ""),
    "CANNOT": (Invalid, ""),
}


class Dispatcher:
    def __init__(self, registry: Registry, ownership: Ownership, new_context: Callable[..., ActionContext]) -> None:
        self._registry, self._ownership, self._new_context = registry, ownership, new_context

    async def answer(self, call: MailboxCall) -> Model | bytes:
        with contextlib.suppress(NotOwner):
            return await self._answer(call)
        return NOT_OWNER

    async def _answer(self, call: MailboxCall) -> Model | bytes:
        deadline = time.monotonic() + max(call.timeout - _MARGIN, call.timeout / 2)
        if call.action not in HANDLERS:
            raise Invalid(f"action: a worker does not carry out {call.action[:50]!r}.")
        confinement = None if call.correspondent is None else Confinement(call.correspondent, call.turn_thread)
        if confinement and not _ROWS[call.action].for_turns:
            raise Forbidden(f"A turn key cannot call `{call.action}`.")
        request = parse_request(_ROWS[call.action].request, call.request)
        await self._registry.fresh(call.registry_revision)
        mailbox = await self._ownership.mailbox(call.ref)
        context = self._new_context(mailbox, expand(call.scopes), deadline, confinement=confinement)
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                result = await context.once_more_if_broken(partial(HANDLERS[call.action], context, request))
                result = await _with_thread_ids(context, result)
                if isinstance(request, Compactable) and request.compact:
                    return await context.once_more_if_broken(partial(compact_answer, context, result))
                return result
        except (ServerFault, NoSecret, TimeoutError) as fault:
            context.account.note(fault)
            raise _explained(fault, context.has_changed, is_confined=bool(confinement)) from None
        except Unavailable as error:
            if context.has_changed:
                raise Unavailable(f"{error.message} {_UNSURE}", retryable=False) from None
            raise
        finally:
            await context.close()


async def _with_thread_ids(context: ActionContext, result: Model) -> Model:
    """This comes after the action, because it may open other folders."""
    named = partial(with_thread_ids, context)
    if isinstance(result, Message):
        return (await named([result]))[0]
    if isinstance(result, Described):
        return result.model_copy(update={"message": (await named([result.message]))[0]})
    if isinstance(result, Listing):
        return result.model_copy(update={"messages": await named(result.messages)})
    return result


def _explained(fault: Exception, has_changed: bool, *, is_confined: bool) -> PostroomError:
    cause = str(fault) or "The mail server did not answer in time."
    if is_confined and str(fault):  # A server's words may name folders and other mail.
        cause = "The mail server did not carry this out."
    if isinstance(fault, NoSecret | LoginRefused):
        return Unavailable(f"The mailbox cannot log in, and an operator must mend its secret. {cause}")
    if isinstance(fault, RefusedForGood) and fault.code in _REFUSALS:
        error, words = _REFUSALS[fault.code]
        return error(words + cause)
    if has_changed and not isinstance(fault, Refused):
        return Unavailable(f"{cause} {_UNSURE}", retryable=False)
    if isinstance(fault, Throttled):
        return RateLimited(cause)
    return Unavailable(f"{cause} Try again later.")
