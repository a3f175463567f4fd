"""Read the audit trail, forwards or backwards. One call looks at a bounded number of entries."""

import asyncio
import re
import time
from contextlib import aclosing
from datetime import datetime

from postroom.contract import subjects
from postroom.contract.audit import AuditEntry, is_meant
from postroom.contract.ids import ID_PATTERN
from postroom.contract.operations import AuditPage, ReadAudit
from postroom.contract.pages import fitting
from postroom.policy.call import Call
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.streams import scan, stream_info

_LOOKED_AT = 20_000


def matches(entry: AuditEntry, query: ReadAudit) -> bool:
    wanted = (query.mailbox, query.what, query.verdict)
    return (
        all(want in (None, have) for want, have in zip(wanted, (entry.mailbox, entry.what, entry.verdict), strict=True))
        and query.who in (None, entry.who, entry.who.partition(".")[2])
        and (query.since is None or entry.time >= query.since)
        and (not query.recipient or any(is_meant(query.recipient, address) for address in entry.recipients))
    )


class AuditReader:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def audit(self, _: Call, query: ReadAudit) -> AuditPage:
        first, last = await self._range()
        if query.before is not None or (query.after is None and query.since is None):
            return await self._backwards(query, first, last)
        deadline = time.monotonic() + query.wait
        start: int | datetime = query.since if query.after is None and query.since else (query.after or 0) + 1
        while True:
            page = await self._forwards(query, start, last)
            if page.entries or page.more or time.monotonic() > deadline or self._bus.service.stopping.is_set():
                return page
            await asyncio.sleep(0.25)
            start, last = page.next + 1, (await self._range())[1]

    async def _range(self) -> tuple[int, int]:
        state = (await stream_info(self._bus, stores.AUDIT.name)).state
        return max(state.first_seq, 1), state.last_seq

    async def _forwards(self, query: ReadAudit, start: int | datetime, last: int) -> AuditPage:
        entries, reached, _ = await self._between(query, start, last, query.limit)
        shown = fitting(entries)
        reached = shown[-1].seq if len(shown) < len(entries) else reached
        return AuditPage(entries=shown, next=reached, more=reached < last)

    async def _backwards(self, query: ReadAudit, first: int, last: int) -> AuditPage:
        entries: list[AuditEntry] = []
        start, span, looked = min(query.before or last + 1, last + 1), query.limit, 0
        while start > first and len(entries) < query.limit and looked < _LOOKED_AT:
            earlier = max(start - span, first)
            found, reached, count = await self._between(query, earlier, start - 1, _LOOKED_AT)
            looked += count
            if reached < start - 1:  # The span was too dense to read to its end.
                span, looked = _LOOKED_AT, looked - count
                continue
            entries, start, span = found + entries, earlier, span * 4
        shown = fitting(reversed(entries[-query.limit :]))[::-1]
        oldest = shown[0].seq if len(shown) < len(entries) else start
        return AuditPage(entries=shown, next=last, more=oldest > first, oldest=oldest if oldest > first else None)

    async def _between(
        self, query: ReadAudit, start: int | datetime, end: int, most: int
    ) -> tuple[list[AuditEntry], int, int]:
        """The matching entries, the sequence number up to which they are complete, and how many were looked at."""
        entries: list[AuditEntry] = []
        looked = 0
        if isinstance(start, int) and start > end:
            return entries, end, looked
        who = query.who if query.who and re.fullmatch(rf"{ID_PATTERN}\.{ID_PATTERN}", query.who) else ">"
        subject = subjects.audit(query.tenant or "*", query.kind or "*", who)
        async with aclosing(scan(self._bus, stores.AUDIT.name, subject, start=start)) as stored:
            async for each in stored:
                if each.seq > end:
                    break
                looked += 1
                if matches(entry := AuditEntry.model_validate_json(each.data), query):
                    entries.append(entry.model_copy(update={"seq": each.seq}))
                if len(entries) >= most or looked >= _LOOKED_AT:
                    return entries, each.seq, looked
        return entries, end, looked
