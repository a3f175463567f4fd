"""Answer policy's calls. Every failure of the mail server becomes an error that says whether a repeat is safe."""

import asyncio
import contextlib
import importlib
import inspect
import pkgutil
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from postroom.contract.actions import ACTIONS
from postroom.contract.answers import parse_request
from postroom.contract.errors import Forbidden, Invalid, PostroomError, RateLimited, TooLarge, Unavailable
from postroom.contract.internal import NOT_OWNER, WORKER_TASKS, Described, MailboxCall, NotOwner
from postroom.contract.message import Message
from postroom.contract.requests import Compactable
from postroom.contract.results import Listing, Thread
from postroom.contract.scopes import expand
from postroom.contract.wire import Model
from postroom.mail.compact import compact_json, compacted
from postroom.runtime.registry import Registry
from postroom.runtime.secret import NoSecret
from postroom.worker import actions
from postroom.worker.actions.bodies import with_snippets
from postroom.worker.actions.context import ActionContext
from postroom.worker.confinement import Confinement
from postroom.worker.imap.faults import LoginRefused, Refused, RefusedForGood, ServerFault, Throttled
from postroom.worker.ownership import Ownership
from postroom.worker.threads.naming import with_thread_ids

_ROWS = ACTIONS | WORKER_TASKS
HANDLERS: dict[str, Callable[..., Awaitable[Model]]] = {
    name: function
    for found in pkgutil.iter_modules(actions.__path__, f"{actions.__name__}.")
    for name, function in vars(importlib.import_module(found.name)).items()
    if name in _ROWS and inspect.iscoroutinefunction(function) and function.__module__ == found.name
}
"""An action's handler is the function of this package that has its name."""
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


@dataclass(eq=False)
class Dispatcher:
    _registry: Registry
    _ownership: Ownership
    _new_context: Callable[..., ActionContext]
    _stores_for: Mapping[str, tuple[object, ...]]
    """By action, the stores that its handler takes before the context."""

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
                handle = partial(HANDLERS[call.action], *self._stores_for.get(call.action, ()), context, request)
                result = await context.once_more_if_broken(handle)
                result = await _with_thread_ids(context, result)
                if isinstance(request, Compactable) and request.compact:
                    return await context.once_more_if_broken(partial(_compacted, context, result))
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


async def _compacted(context: ActionContext, result: Model) -> bytes:
    """In the compact form, a mail without its body has a snippet."""
    if isinstance(result, Message):
        result = compacted(result)
    elif isinstance(result, Listing | Thread):
        bodiless = iter(await with_snippets(context, [each for each in result.messages if each.markdown is None]))
        messages = [compacted(next(bodiless) if each.markdown is None else each) for each in result.messages]
        result = result.model_copy(update={"messages": messages})
    return compact_json(result)
