"""Give a send that has a `repeat_window`, and no idempotency key, the key of the same request before it.

The replicas agree on the key by compare-and-set, and it changes only once its mail is older than the window. So two
calls a moment apart never get different keys, as they would on either side of a fixed time slot.
"""

import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from pydantic import Field

from postroom.contract.ids import digest
from postroom.contract.outgoing import Outgoing
from postroom.contract.requests import Submission
from postroom.contract.wire import Model
from postroom.policy.access import authorize
from postroom.policy.call import Call
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.table import Table

_KEPT = 32
"""How many requests one record remembers. An agent has 16 records for each mailbox, chosen by the first digit of the
request's digest, so that its sends seldom compete for one."""


class RecentSends(Model):
    keys: dict[str, str] = Field(default_factory=dict)
    """Idempotency keys by a digest of the request, the longest unused first."""


class Repeats:
    def __init__(
        self, bus: Bus, registry: Registry, shares: Shares, submit: Callable[[Call, Submission], Awaitable[Outgoing]]
    ) -> None:
        self._table = Table(bus, stores.BUDGETS, RecentSends)
        self._registry = registry
        self._shares = shares
        self._submit = submit

    async def submit(self, call: Call, request: Submission) -> Outgoing:
        if not request.repeat_window or request.idempotency_key or request.dry_run:
            return await self._submit(call, request)
        started, grant = datetime.now(UTC), await authorize(self._registry, call, request)
        content = request.model_dump_json(
            exclude={*Submission.model_fields, "if_latest"} - {"send_at"}, exclude_defaults=True
        )
        asked, outdated = digest(call.action.name, content, grant.turn_owner), None
        await self._shares.take(stores.BUDGETS, grant.ref.tenant, len(asked) * 2)
        while True:
            key = await self._key(f"{grant.ref}.recent-{call.caller.agent}-{asked[0]}", asked, outdated)
            outgoing = await self._submit(call, request.model_copy(update={"idempotency_key": f"repeat-{key}"}))
            age = (started - outgoing.created).total_seconds()
            if age <= request.repeat_window or outdated:
                return outgoing.model_copy(update={"repeated": age > 0})
            outdated = key

    async def _key(self, record: str, asked: str, outdated: str | None) -> str:
        def use(recent: RecentSends | None) -> RecentSends:
            keys = dict(recent.keys if recent else {})
            key = keys.pop(asked, outdated)
            keys[asked] = key if key and key != outdated else secrets.token_hex(8)
            return RecentSends(keys=dict(list(keys.items())[-_KEPT:]))

        stored = await self._table.change(record, use)
        assert stored is not None
        return stored.keys[asked]
