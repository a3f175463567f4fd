"""Reach into the services' own NATS account, with a service's own user and permissions."""

import asyncio
from contextlib import asynccontextmanager

from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.service import Service, retry_until_available
from postroom.runtime.settings import CoreSettings

STORAGE_BYTES = 2**30


@asynccontextmanager
async def core_bus(stack, user="policy"):
    """A runtime Bus. `bus.client` is the nats-py client, and `bus.service` the Service."""
    service = Service(user.partition("-")[0])
    settings = CoreSettings(url=stack.nats_url, nats_password=stack.state.nats_passwords[service.name])
    bus = await Bus.connect(service, settings, user)
    try:
        yield bus
    finally:
        service.stopping.set()
        await service.cancel_tasks()
        await bus.close()


async def create_stores(stack):
    """What policy does at its start, for a stack that runs without it."""
    async with asyncio.timeout(150), core_bus(stack) as bus:  # It runs in a thread, which no test timeout ends.
        for stream in stores.STREAMS:
            config = stores.stream_config(stream, STORAGE_BYTES, stack.options.nats_nodes)
            await retry_until_available(lambda config=config: stores.ensure_stream(bus, config), "JetStream")
