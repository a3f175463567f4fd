"""Run the worker."""

import contextlib
import gc
import resource

from postroom.contract.internal import MAILBOX_CALL, WORKER_HEALTH, WORKER_STATES
from postroom.mail.converter import Converter
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.service import Service, run
from postroom.worker import metrics
from postroom.worker.actions.dispatch import Dispatcher
from postroom.worker.memory import MailMemory
from postroom.worker.ownership import Ownership
from postroom.worker.settings import WorkerSettings
from postroom.worker.shared import Shared


async def serve(service: Service, settings: WorkerSettings) -> None:
    memory = MailMemory(settings)
    async with Converter(
        settings.converters,
        settings.conversion_seconds,
        memory.large_conversion,
        on_failure=lambda cause: metrics.CONVERSION_FAILURES.labels(cause).inc(),
    ) as converter:
        bus = await Bus.connect(service, settings)
        shared = Shared(bus, settings, await Registry.open(bus), converter, memory)
        ownership = Ownership(shared)
        service.every(30, memory.cache.expire, "expiring the chunk cache")
        # Policy may call as soon as it sees the membership, so the subscriptions come first.
        await bus.serve(MAILBOX_CALL.at(service.id), Dispatcher(shared, ownership).answer)
        await bus.serve(WORKER_HEALTH.at(service.id), ownership.health)
        await bus.serve(WORKER_STATES.at(service.id), ownership.states)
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
    gc.freeze()  # Full collections need not walk the imported modules.
    gc.set_threshold(5000)  # A full one still walks every mailbox, and stops all mail meanwhile. This makes them rare.
    run("worker", WorkerSettings, serve)


if __name__ == "__main__":
    main()
