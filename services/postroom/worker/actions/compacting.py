"""Give an answer in its compact form, in which a mail without its body has a snippet."""

from postroom.contract.message import Message
from postroom.contract.results import Listing, Thread
from postroom.contract.wire import Model
from postroom.mail.compact import compact_json, compacted
from postroom.worker.actions.bodies import with_snippets
from postroom.worker.actions.context import ActionContext


async def compact_answer(context: ActionContext, result: Model) -> bytes:
    if isinstance(result, Message):
        result = compacted(result)
    elif isinstance(result, Listing | Thread):
        bodiless = iter(await with_snippets(context, [each for each in result.messages if each.markdown is None]))
        messages = [compacted(next(bodiless) if each.markdown is None else each) for each in result.messages]
        result = result.model_copy(update={"messages": messages})
    return compact_json(result)
