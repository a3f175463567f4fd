"""A replica's live view of the turn records: when each is due, and which are claimed."""

import time
from collections import Counter, defaultdict
from datetime import UTC, datetime

from postroom.contract.ids import Caller
from postroom.contract.turns import Claim, LiveTurn, TurnRecord, TurnRef
from postroom.policy.turns.schedule import Schedule
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.mirror import Mirror


def turn_name(ref: TurnRef, claim: Claim) -> Caller:
    return Caller(ref.tenant, f"turn-{claim.id}")


class TurnView:
    def __init__(self, bus: Bus) -> None:
        self.mirror = Mirror(bus, stores.TURNS, self._apply)
        self.schedules: dict[Caller, Schedule] = defaultdict(Schedule)
        self._claims: dict[TurnRef, Claim] = {}
        self._confined: dict[Caller, TurnRef] = {}

    def live(self, name: Caller) -> LiveTurn | None:
        """The turn whose key has this name, while its claim lasts."""
        ref = self._confined.get(name)
        claim = self._claims.get(ref) if ref else None
        if not (ref and claim and claim.content and datetime.now(UTC) < claim.until):
            return None
        content = claim.content
        return LiveTurn(
            ref,
            name,
            content.id,
            content.correspondent or "",
            content.latest,
            claim.until,
            claim.keys,
            content.cause.reason if content.cause else "mail",
        )

    def backlogs(self) -> dict[Caller, tuple[int, int]]:
        """For each agent, how many turns wait and how many are claimed."""
        now = datetime.now(UTC)
        claimed = Counter(
            ref.caller for ref, claim in self._claims.items() if claim.until > now and not claim.is_finished
        )
        return {caller: (each.count_due(time.time()), claimed[caller]) for caller, each in self.schedules.items()}

    async def _apply(self, key: str, data: bytes, _revision: int) -> None:
        record = TurnRecord.model_validate_json(data) if data else None
        ref = TurnRef(*key.split("."))
        self.schedules[ref.caller].put(ref, record.due.timestamp() if record and record.due else None)
        before, claim = self._claims.pop(ref, None), record and record.claim
        if claim and claim.content:
            self._claims[ref] = claim
            if claim.is_confined:
                self._confined[turn_name(ref, claim)] = ref
        if before and before.is_confined and not (claim and claim.id == before.id):
            del self._confined[turn_name(ref, before)]
        if not (record and record.due):
            self.mirror.forget(key)
