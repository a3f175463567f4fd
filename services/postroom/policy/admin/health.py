"""The state of every mailbox, gathered from the workers. One that no worker reports is shown too.

Workers give the bare state of all their mailboxes, and details only of those on the page asked for.
"""

import asyncio
import contextlib
from collections import Counter
from dataclasses import dataclass

from postroom.contract.errors import Unavailable
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import WORKER_HEALTH, WORKER_STATES, Named
from postroom.contract.operations import FleetHealth, GetHealth, HealthState, MailboxHealth, Selection
from postroom.contract.pages import fitting, is_under, page
from postroom.policy.admin.targets import known_target, target_name
from postroom.policy.call import Call
from postroom.policy.replicas import Replicas
from postroom.policy.webhooks.states import WebhookStates
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry

_HEALTHY = ("watching", "polling")
_ANSWER_SECONDS = 3
_WEBHOOK_BYTES = 48 * 1024
"""A full page of mailboxes leaves 64 KiB of an answer free, and the webhooks must fit in that."""


@dataclass(eq=False)
class Health:
    _bus: Bus
    _registry: Registry
    _workers: Replicas
    _webhooks: WebhookStates

    async def health(self, _: Call, request: GetHealth) -> FleetHealth:
        await self._registry.sync()
        target = target_name(*await known_target(self._registry, request.target)) if request.target else None
        await self._workers.refresh()
        live = self._workers.live
        answers = await asyncio.gather(*(self._states(worker, target) for worker in live))
        reports = {worker: report for worker, report in zip(live, answers, strict=True) if report is not None}
        states = {name: state for report in reports.values() for name, state in report.items()}

        mailboxes = {str(ref): (ref, each) for ref, each in self._registry.mailboxes() if is_under(target, str(ref))}
        for name in mailboxes.keys() - states.keys():
            states[name] = "starting" if self._workers.owner(mailboxes[name][0]) in reports else "unowned"
        wanted = sorted(
            name
            for name, (_, mailbox) in mailboxes.items()
            if name > (request.after or "") and _is_wanted(request, name, mailbox, states[name])
        )
        on_page = frozenset(wanted[: request.limit])
        parts = await asyncio.gather(
            *(self._details(worker, on_page.intersection(reports[worker])) for worker in reports)
        )
        details = {MailboxRef(each.tenant, each.mailbox): each for part in parts for each in part}

        def show(name: str) -> MailboxHealth:
            ref, mailbox = mailboxes[name]
            health = details.get(ref) or MailboxHealth(**ref._asdict(), state=states[name])
            return health.model_copy(update={"address": mailbox.address, "paused": bool(self._registry.pause(ref))})

        shown, following = page(wanted, request, str, show)
        counts = Counter[str](states[name] for name in mailboxes)
        webhooks = [] if request.after else fitting(self._webhooks.of(target), _WEBHOOK_BYTES)
        return FleetHealth(mailboxes=shown, next=following, counts=counts, workers=sorted(reports), webhooks=webhooks)

    async def _states(self, worker: str, target: str | None) -> dict[str, HealthState] | None:
        """None if the worker does not answer."""
        states: dict[str, HealthState] = {}
        after = None
        with contextlib.suppress(Unavailable):
            while True:
                asked = Selection(target=target, after=after)
                part = await self._bus.call(WORKER_STATES.at(worker), asked, timeout=_ANSWER_SECONDS)
                states |= part.states
                if (after := part.next) is None:
                    return states
        return None

    async def _details(self, worker: str, names: frozenset[str]) -> list[MailboxHealth]:
        """The worker is asked for one page only: what does not fit its answer would not fit policy's either."""
        if names:
            with contextlib.suppress(Unavailable):
                asked = Named(names=names, limit=len(names))
                return (await self._bus.call(WORKER_HEALTH.at(worker), asked, timeout=_ANSWER_SECONDS)).mailboxes
        return []


def _is_wanted(request: GetHealth, name: str, mailbox: Mailbox, state: HealthState) -> bool:
    in_state = state not in _HEALTHY if request.state == "unhealthy" else request.state in (None, state)
    searched = (request.search or "").strip().casefold()
    return in_state and searched in f"{name} {mailbox.address} {mailbox.name}".casefold()
