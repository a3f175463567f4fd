"""Create the streams and buckets, or bring them in line with the settings and with this release's format."""

from nats.js.api import ConsumerConfig

from postroom.policy import migration
from postroom.policy.settings import MIB, PolicySettings
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.streams import put_consumer


async def create_stores(bus: Bus, settings: PolicySettings) -> None:
    found = await stores.stored_format(bus)
    if migrating := found not in (None, stores.FORMAT):
        await migration.require_old_services_stopped(bus)
        log.info("migrating", stored_format=found, to=stores.FORMAT)
    for stream in stores.STREAMS:
        config = stores.stream_config(stream, settings.storage_mb * MIB, settings.replicas)
        if stream is stores.EVENTS:
            config["max_age"] = stores.nanoseconds(settings.events_days * stores.DAY)
            config["max_bytes"] = int((settings.events_mb or 0) * MIB) or config["max_bytes"]
        if migrating and stream is stores.OUTBOX:  # The last, which marks the fleet's format.
            await migration.fence_old_services(bus)
        await stores.ensure_stream(bus, config)
    # No bound on unacknowledged wake-ups: mail that waits for one mailbox must not use up the others' places.
    senders = ConsumerConfig(stores.SENDER_CONSUMER, stores.SENDER_CONSUMER, ack_wait=15, max_ack_pending=-1)
    await put_consumer(bus, stores.OUTBOX.name, senders)
