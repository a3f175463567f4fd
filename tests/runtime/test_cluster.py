"""What three NATS nodes do that one does not."""

import pytest

from postroom.runtime import snapshots, stores
from postroom.runtime.bus import JetStreamError
from postroom.runtime.streams import get_stored, purge, stream_info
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


async def test_a_snapshot_is_loaded_although_its_first_chunk_reaches_nobody(stack, tmp_path, monkeypatch):
    """One node names the subject, and another may not have heard of it yet. The test misdirects the chunk instead."""
    bucket, file = stores.Bucket("saved", 1), tmp_path / "snapshot"
    async with core_bus(stack) as bus:
        await stores.ensure_stream(bus, stores.stream_config(bucket.stream, 2**20, 1))
        await bus.store(f"{bucket.prefix}key", b"value")
        saved = await snapshots.save_snapshot(bus, bucket.stream.name, file)
        await snapshots.delete_stream(bus, bucket.stream.name)
        detours = [".nobody"]

        def request(subject, *given, request=bus.request, **options):
            is_first_chunk = subject.startswith("$JS.SNAPSHOT.RESTORE.") and detours
            return request(subject + (detours.pop() if is_first_chunk else ""), *given, **options)

        monkeypatch.setattr(bus, "request", request)
        await snapshots.load_snapshot(bus, saved["config"], saved["state"], file)
        assert (detours, (await stream_info(bus, bucket.stream.name)).state.messages) == ([], 1)
