"""Walk the open folder from its newest mail down, in windows, so that no answer grows with the folder."""

from collections.abc import AsyncIterator, Callable

from postroom.worker.actions.context import ActionContext
from postroom.worker.imap.connection import HEADERS_AT_ONCE
from postroom.worker.imap.query import Query
from postroom.worker.reader import Mail, OpenFolder
from postroom.worker.visibility import JUDGED

MOST_HEADERS = 3000
"""Headers that one listing reads before it gives what it has."""


class Scan:
    """The mails that match `query` and whose visibility is wanted, newest first, for as long as work is allowed."""

    def __init__(
        self, context: ActionContext, opened: OpenFolder, query: Query, is_wanted: Callable[[int], bool]
    ) -> None:
        self._context, self._opened, self._query, self._is_wanted = context, opened, query, is_wanted
        self.stopped_at: int | None = None
        """If the walk was cut short, the UID below which it should go on."""

    async def mails(self, expected: int, before_uid: int | None = None) -> AsyncIterator[Mail]:
        """`expected` is how many the caller is likely to take, and so how many headers are fetched first."""
        read = 0
        async for found, rest in (await self._context.connection()).search(self._query, before_uid):
            uids = [uid for uid in found if not self._is_known(uid) or self._is_wanted(self._opened.visibility(uid))]
            while uids:
                size = min(max(expected, read), HEADERS_AT_ONCE)  # It grows while the mail is hidden.
                some, uids = uids[:size], uids[size:]
                async for mail in self._context.headers(self._opened, some):
                    if self._is_wanted(mail.visibility):
                        yield mail
                    if self._context.is_late and mail.uid != some[-1]:
                        self.stopped_at = mail.uid
                        return
                read += len(some)
                if uids and (read >= MOST_HEADERS or self._context.is_late):
                    self.stopped_at = some[-1]
                    return
            if rest and self._context.is_late:
                self.stopped_at = rest
                return

    async def count(self) -> int:
        """Only mail that has not been judged before has its header read."""
        count = 0
        async for found, rest in (await self._context.connection()).search(self._query):
            async for mail in self._context.headers(self._opened, [uid for uid in found if not self._is_known(uid)]):
                if self._context.is_late:
                    self.stopped_at = mail.uid
                    break
            count += sum(self._is_wanted(self._opened.index[uid]) for uid in found)
            if self.stopped_at or (rest and self._context.is_late):
                self.stopped_at = self.stopped_at or rest
                break
        return count

    def _is_known(self, uid: int) -> bool:
        return bool(self._opened.index[uid] & JUDGED)
