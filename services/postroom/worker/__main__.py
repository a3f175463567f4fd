"""Build the worker's parts, and run it."""

import contextlib
import resource
from functools import partial

import uvloop

from postroom.contract.connect import TRY_IMAP
from postroom.contract.internal import ANNOUNCE, MAILBOX_CALL, SAVE_MAIL, WORKER_HEALTH, WORKER_STATES
from postroom.mail.converter import Converter
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.bounces import BounceNotes
from postroom.runtime.bus import Bus
from postroom.runtime.events import Events
from postroom.runtime.lease import LeaseKeeper
from postroom.runtime.registry import Registry
from postroom.runtime.service import Service, run
from postroom.runtime.shares import Shares
from postroom.runtime.table import Table
from postroom.runtime.tls import trusting
from postroom.runtime.turns import TurnRecords
from postroom.worker import metrics
from postroom.worker.account import Account
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.dispatch import Dispatcher
from postroom.worker.actions.doctor import try_imap
from postroom.worker.imap.login import Dialler
from postroom.worker.mailbox import OwnedMailbox
from postroom.worker.memory import MailMemory
from postroom.worker.ownership import Ownership
from postroom.worker.reader import Reader
from postroom.worker.settings import WorkerSettings
from postroom.worker.threads.arrivals import prepare_arrivals
from postroom.worker.threads.store import ThreadStore
from postroom.worker.watching.cursor import Position
from postroom.worker.watching.watcher import Watcher


async def serve(service: Service, settings: WorkerSettings) -> None:
    memory = MailMemory(settings)
    async with Converter(
        settings.converters,
        settings.conversion_seconds,
        memory.large_conversion,
        on_failure=lambda cause: metrics.CONVERSION_FAILURES.labels(cause).inc(),
        is_paused=memory.floods.holds,
    ) as converter:
        memory.floods.on_end = converter.resume
        bus = await Bus.connect(service, settings)
        registry = await Registry.open(bus)
        reader = Reader(bus, converter, memory, settings.mail_bytes)
        shares = Shares(bus, registry)
        events = Events(bus, shares)
        dialler = Dialler(
            trusting(settings.ca_file),
            settings.imap_timeout,
            settings.logins_per_second,
            settings.host_rules(),
            memory.floods,
        )
        cursors, turns = Table(bus, stores.CURSORS, Position), TurnRecords(bus, registry, shares)
        threads = ThreadStore(bus, shares)
        new_context = partial(ActionContext, reader=reader, threads=threads, worker_settings=settings)
        new_watcher = partial(
            Watcher, service=service, settings=settings, cursors=cursors, reader=reader, events=events
        )
        leases = LeaseKeeper(bus, settings)
        new_mailbox = partial(
            OwnedMailbox,
            service=service,
            leases=leases,
            events=events,
            new_account=partial(Account, registry=registry, dialler=dialler, worker=settings),
            new_watcher=new_watcher,
            prepare_arrivals=partial(prepare_arrivals, new_context, threads, turns, BounceNotes(bus, shares)),
            warm_seconds=settings.warm_seconds,
        )
        ownership = Ownership(bus, registry, new_mailbox)
        stores_for = {SAVE_MAIL.name: (Blobs(bus, stores.BODIES),), ANNOUNCE.name: (events, turns)}
        service.every(30, memory.cache.expire, "expiring the chunk cache")
        service.every(60, converter.stop_unused, "stopping unused converters")
        service.every(2, events.refresh_shortages, "looking for room for events")
        # Policy may call as soon as it sees the membership, so the subscriptions come first.
        await bus.serve(MAILBOX_CALL.at(service.id), Dispatcher(registry, ownership, new_context, stores_for).answer)
        await bus.serve(WORKER_HEALTH.at(service.id), ownership.health)
        await bus.serve(WORKER_STATES.at(service.id), ownership.states)
        await bus.serve(TRY_IMAP, partial(try_imap, leases, dialler))
        await ownership.start()
        await service.serving()
        await ownership.leave()
        await bus.drain()
        await service.cancel_tasks()
        await bus.close()


def main() -> None:
    with contextlib.suppress(ValueError, OSError):  # A socket for each watched folder is more than the usual 1,024.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    run("worker", WorkerSettings, serve, uvloop.run)


if __name__ == "__main__":
    main()
