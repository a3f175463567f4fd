"""Run the sender."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from postroom.contract.connect import TRY_SENDING
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import CHECK_SMTP
from postroom.runtime.bus import Bus
from postroom.runtime.lease import LeaseKeeper
from postroom.runtime.registry import Registry
from postroom.runtime.service import Service, run
from postroom.runtime.tls import trusting
from postroom.sender.account import Account
from postroom.sender.connector import Connector
from postroom.sender.doctor import examine, try_sending
from postroom.sender.mailbox_queue import MailboxQueue
from postroom.sender.settings import SenderSettings
from postroom.sender.submitter import Submitter
from postroom.sender.wake_ups import WakeUpRouter

_THREADS = 64


async def serve(service: Service, settings: SenderSettings) -> None:
    # Host names are looked up in this pool, and a few slow ones would fill the usual handful of threads.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    bus = await Bus.connect(service, settings)
    registry, leases = await Registry.open(bus), LeaseKeeper(bus, settings)
    connector = Connector(
        trusting(settings.ca_file), settings.smtp_timeout_seconds, settings.smtp_helo, settings.host_rules()
    )

    def new_queue(mailbox: MailboxRef) -> MailboxQueue:
        account = Account(mailbox, leases, connector)
        new_submitter = partial(Submitter, bus, registry, account, settings)
        return MailboxQueue(service, registry, account, new_submitter, settings.smtp_connections)

    router = WakeUpRouter(bus, registry, new_queue, settings.waiting_per_mailbox)
    await router.start()
    await bus.serve(CHECK_SMTP, partial(examine, registry, leases, connector), at_once=64)
    await bus.serve(TRY_SENDING, partial(try_sending, leases, connector), at_once=256)
    await service.serving()
    await asyncio.gather(router.drain(), bus.drain())
    await bus.close()


def main() -> None:
    run("sender", SenderSettings, serve)


if __name__ == "__main__":
    main()
