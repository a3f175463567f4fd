"""`postroom check`: whether there is mail to work on. A check that fails says yes, so no mail is overlooked."""

import asyncio

import typer

from postroom.cli import exits, output, session
from postroom.cli.arguments import InFolder
from postroom.client import Client
from postroom.contract.errors import Forbidden, PostroomError, Unavailable
from postroom.contract.scopes import Scope
from postroom.contract.wire import Model

_AT_ONCE = 8
_ANSWER_SECONDS = 10


class UnreadCheck(Model):
    unread: bool
    count: int | None
    """Null if the check failed."""
    error: str | None = None


async def check(where: InFolder) -> None:
    """Exit with 0 if there is unread mail to work on, and with 1 if there is none.

    By default it looks at every watched folder of every mailbox that the key reads. If the check itself fails, it
    warns and exits with 0, so that no work is left lying.

    Examples:
      postroom check && ./run-agent
    """
    checked = await check_unread(where)
    output.show(checked, "" if checked.count is None else f"{output.counted(checked.count, 'unread mail')}.")
    if not checked.unread:
        raise typer.Exit(exits.NO)


async def check_unread(where: InFolder) -> UnreadCheck:
    try:
        async with session.agent() as client:
            count = await _count(client, where)
        return UnreadCheck(unread=count > 0, count=count)
    except Exception as error:  # Even a bug must not end in exit code 1, which says that there is no mail.
        cause = error.message if isinstance(error, PostroomError) else repr(error)
        output.note(f"postroom: warning: the check failed, so assume that there is mail. {cause}")
        return UnreadCheck(unread=True, count=None, error=cause)


async def _count(client: Client, where: InFolder) -> int:
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            granted = await client.mailboxes()
        watched = {each.mailbox: each.watch for each in granted.mailboxes if Scope.READ in each.scopes}
        if not where.name and (granted.truncated or not watched):
            raise Forbidden("This key reads no mailbox, or too many to check. Name one with --mailbox.")
        places = [
            (mailbox, folder)
            for mailbox in ([where.name] if where.name else watched)
            for folder in ([where.folder_name] if where.folder_name else watched.get(mailbox, ["INBOX"]))
        ]
        total = 0
        for start in range(0, len(places), _AT_ONCE):
            asked = [client.mailbox(name).has_unread(folder) for name, folder in places[start : start + _AT_ONCE]]
            async with asyncio.timeout(_ANSWER_SECONDS):
                total += sum(answer.count for answer in await asyncio.gather(*asked))
    except TimeoutError:
        raise Unavailable(f"Postroom gave no answer within {_ANSWER_SECONDS} seconds.") from None
    return total
