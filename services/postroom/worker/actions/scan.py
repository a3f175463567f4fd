"""Walk the open folder from its newest mail down, in windows, so that no answer grows with the folder."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from postroom.worker.actions.context import ActionContext
from postroom.worker.confinement import allowed_search, candidates
from postroom.worker.imap.connection import HEADERS_AT_ONCE, Matches
from postroom.worker.imap.query import EVERYTHING, Query
from postroom.worker.reader import Mail, OpenFolder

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
        opened, read = self._opened, 0
        async for found, rest in self._matches(before_uid):
            uids = [uid for uid in found if not opened.index.is_judged(uid) or self._is_wanted(opened.visibility(uid))]
            while uids:
                size = min(max(expected, read), HEADERS_AT_ONCE)  # It grows while the mail is hidden.
                some, uids = uids[:size], uids[size:]
                async for mail in self._context.headers(opened, some):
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
        opened, count = self._opened, 0
        async for found, rest in self._matches(None):
            async for mail in self._context.headers(opened, [uid for uid in found if not opened.index.is_judged(uid)]):
                if self._context.is_late:
                    self.stopped_at = mail.uid
                    break
            count += sum(self._is_wanted(opened.index[uid]) for uid in found)
            if self.stopped_at or (rest and self._context.is_late):
                self.stopped_at = self.stopped_at or rest
                break
        return count

    async def _matches(self, before_uid: int | None) -> AsyncIterator[Matches]:
        """A turn key's search runs on its own mail alone, or the time and the cursor would tell of other matches."""
        context, opened, connection = self._context, self._opened, await self._context.connection()
        if opened.correspondent is None:
            async for matches in connection.search(self._query, before_uid):
                yield matches
            return
        query = allowed_search(self._query)
        proposed = candidates(opened.correspondent, context.settings, opened.role)
        async for found, rest in connection.search(proposed, before_uid):
            while some := found[:HEADERS_AT_ONCE]:
                del found[:HEADERS_AT_ONCE]
                seen = [mail.uid async for mail in context.headers(opened, some) if mail.is_visible]
                if seen and self._query != EVERYTHING:
                    answers = connection.search(replace(query, uids=seen), seen[0] + 1, after_uid=seen[-1] - 1)
                    seen = [uid async for matches in answers for uid in matches.uids]
                yield Matches(seen, some[-1] if found else rest)
            yield Matches([], rest)
