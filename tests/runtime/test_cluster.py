"""What three NATS nodes do that one does not."""

import pytest

from postroom.runtime import stores
from postroom.runtime.bus import JetStreamError
from postroom.runtime.streams import get_stored, purge
from tests.support.core import core_bus


@pytest.fixture(scope="module")
def stack(make_module_stack):
    return make_module_stack([], nats_nodes=3)


async def test_a_message_that_a_full_stream_refused_is_stored_as_soon_as_there_is_room(stack):
    """NATS 2.10 takes it for a duplicate for two minutes, as it does one that was lost in an election."""
    bucket, headers = stores.Bucket("small", 1), {"Nats-Msg-Id": "one"}
    async with core_bus(stack) as bus:
        await stores.ensure_stream(bus, stores.stream_config(bucket.stream, 1500, 3))
        await bus.store(f"{bucket.prefix}first", bytes(1000))
        with pytest.raises(JetStreamError, match="maximum bytes"):
            await bus.store(f"{bucket.prefix}second", bytes(1000), headers)
        await purge(bus, bucket.stream.name, f"{bucket.prefix}first")
        sequence = await bus.store(f"{bucket.prefix}second", bytes(1000), headers)
        assert (await get_stored(bus, bucket.stream.name, seq=sequence)).subject == f"{bucket.prefix}second"
