"""The turns in a feed. Only the claim that stands can be ended or renewed, so an older receipt changes nothing."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from postroom.contract import requests as ask
from postroom.contract.ids import Caller
from postroom.contract.pages import ROOM
from postroom.contract.results import Claimed, ClaimedTurn
from postroom.contract.turns import Claim, TurnRecord, TurnRef
from postroom.policy.call import Call
from postroom.policy.feed.dead_letters import DeadLetters, tries_for
from postroom.policy.feed.receipts import ReceiptSigner, TurnReceipt
from postroom.policy.turns.keys import TurnKeys
from postroom.policy.turns.offers import Offer, Offers
from postroom.policy.turns.view import TurnView, turn_name
from postroom.runtime.service import Service, wait_for_event
from postroom.runtime.turns import TurnRecords

_AT_ONCE = 16
_FINDING_SECONDS = 3
"""How long past its wait a call reads threads. Clients give up soon after, and a turn would then cost a try unseen."""
_Offering = asyncio.Task[Offer | None]


@dataclass(eq=False)
class TurnFeed:
    _service: Service
    _records: TurnRecords
    _view: TurnView
    _offers: Offers
    _dead_letters: DeadLetters
    _receipts: ReceiptSigner
    _keys: TurnKeys
    _late: dict[Caller, set[_Offering]] = field(default_factory=lambda: defaultdict(set))
    """Readings of a slow mailbox that their call could not wait for. The agent's next call takes them over."""

    async def sync(self) -> None:
        await self._view.mirror.sync()

    def due_in(self, caller: Caller) -> float:
        """Seconds until the first of the agent's records is due."""
        due = 0 if self._late[caller] else self._view.schedules[caller].first_due()
        return float("inf") if due is None else max(due - time.time(), 0)

    async def wait(self, caller: Caller, until: float) -> None:
        """Return once one of the agent's records is due, or at `until`, or within a second of a stop."""
        while (seconds := min(self.due_in(caller), until - time.monotonic(), 1)) > 0:
            await wait_for_event(self._view.schedules[caller].changed, seconds)
            if self._service.stopping.is_set():
                return

    async def claim(self, call: Call, request: ask.Next) -> list[bytes]:
        """The turns that are due now, the longest due first, each as the JSON of a Claimed."""
        offers, claimed, room = await self._offer(call, request), [], ROOM
        for offer in offers:
            if (room := room - len(data := self._claimed(offer)) - 1) < 0:
                break
            claimed.append(data)
        await self._put_back(offers[len(claimed) :])
        if claimed and request.wait:
            call.if_unheard = lambda: self._put_back(offers[: len(claimed)])
        return claimed

    async def ack(self, receipt: TurnReceipt) -> bool:
        def done(record: TurnRecord) -> TurnRecord:
            content = record.claim and record.claim.content
            return record.done(content, datetime.now(UTC)) if content else record

        return await self._change(receipt, done)

    async def extend(self, receipt: TurnReceipt, seconds: float) -> ClaimedTurn | None:
        ref, until = receipt.ref, datetime.now(UTC) + timedelta(seconds=seconds)
        record = await self._records.change_claimed(ref, receipt.claim_id, lambda record: record.extended(until))
        if not (record and (claim := record.claim) and (content := claim.content)):
            return None
        key = self._key(ref, claim)
        return ClaimedTurn(id=content.id, mailbox=ref.mailbox, thread_id=ref.thread_id, latest=content.latest, key=key)

    async def release(self, receipt: TurnReceipt, request: ask.Release) -> bool:
        record = await self._records.table.get(str(receipt.ref)) or TurnRecord()
        claim, tries = record.claim, tries_for(self._records.agent_of(receipt.ref))
        if claim and claim.id == receipt.claim_id and claim.content and record.tries >= tries:
            await self._dead_letters.put_turn(receipt.ref, claim.content, request.reason or f"Released {tries} times.")
            return await self.ack(receipt)
        not_before = datetime.now(UTC) + timedelta(seconds=request.delay)
        return await self._change(receipt, lambda record: record.released(not_before))

    async def note_posted(self, receipt: TurnReceipt, seconds: float, *, is_kept: bool) -> None:
        now = datetime.now(UTC)
        await self._change(
            receipt, lambda record: record.posted(now + timedelta(seconds=seconds), now, is_kept=is_kept)
        )

    async def note_answer(self, ref: TurnRef) -> None:
        await self._records.change(ref, lambda record: record.answered(datetime.now(UTC)))

    async def retry_now(self, caller: Caller) -> int:
        """End the wait of the agent's released turns, and say how many there were."""
        await self.sync()
        count = 0
        for ref in self._view.schedules[caller].due_after(time.time()):
            if (record := await self._records.table.get(str(ref))) and record.not_before:
                await self._records.change(ref, TurnRecord.hurried)
                count += 1
        return count

    async def _offer(self, call: Call, request: ask.Next) -> list[Offer]:
        schedule, deadline = self._view.schedules[call.caller], time.monotonic() + _FINDING_SECONDS
        late, most = self._late[call.caller], min(request.max, _AT_ONCE)
        while (left := deadline - time.monotonic()) > 0:
            adopted = [late.pop() for _ in range(min(most, len(late)))]
            due = [ref for _ in range(most - len(adopted)) if (ref := schedule.take(time.time()))]
            tasks = adopted + [asyncio.create_task(self._offers.make(ref, request.claim, call.keys)) for ref in due]
            if not tasks:
                break
            await asyncio.wait(tasks, timeout=left)
            for task in tasks:
                if not task.done():
                    late.add(task)
                    self._service.spawn(self._put_back_unless_adopted(task, late), "finishing a late turn")
            offers = [offer for task in tasks if task.done() and (offer := task.result())]
            for offer in offers if adopted else ():  # The call that began it may have asked for another claim.
                await self.extend(TurnReceipt(offer.ref, offer.claim.id), request.claim)
            if offers:
                return offers
        return []

    async def _put_back_unless_adopted(self, task: _Offering, late: set[_Offering]) -> None:
        offer = await task
        if task in late:
            late.remove(task)
            await self._put_back([offer] if offer else [])

    def _claimed(self, offer: Offer) -> bytes:
        claimed = Claimed(
            event=offer.event.model_dump(),
            receipt=self._receipts.write(offer.ref.caller, TurnReceipt(offer.ref, offer.claim.id)),
            attempt=offer.attempt,
            key=self._key(offer.ref, offer.claim),
        )
        return claimed.model_dump_json().encode()

    def _key(self, ref: TurnRef, claim: Claim) -> str | None:
        return self._keys.key_of(turn_name(ref, claim)) if claim.is_confined else None

    async def _put_back(self, offers: list[Offer]) -> None:
        """For turns that never reached the agent, and so must cost it no try."""
        for offer in offers:
            await self._change(TurnReceipt(offer.ref, offer.claim.id), lambda record: record.released(was_tried=False))

    async def _change(self, receipt: TurnReceipt, step: Callable[[TurnRecord], TurnRecord]) -> bool:
        return await self._records.change_claimed(receipt.ref, receipt.claim_id, step) is not None
