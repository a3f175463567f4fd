"""Three nodes of a recent NATS, as the chart runs. The other tests usually get NATS 2.10."""

import asyncio
import os
import secrets
from functools import partial

import pytest
from nats.js.api import ConsumerConfig

from postroom.deploy.backup import stream_file
from postroom.dev import servers, sources
from postroom.dev.errors import StackError
from postroom.runtime import stores
from postroom.runtime.stream_configs import retrying
from postroom.runtime.streams import delete_message, find_consumer, get_stored, pull, put_consumer
from tests.support.waiting import eventually

DEBIAN_RELEASE = "forky"


@pytest.fixture(scope="module")
def stack(make_module_stack):
    fetch = partial(sources.from_later_debian, DEBIAN_RELEASE, "nats-server")
    try:
        root = servers.unpack_once(f"nats-server-{DEBIAN_RELEASE}", fetch)
    except (StackError, OSError) as error:
        pytest.skip(f"A recent NATS is taken from Debian's packages: {error}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(root / "usr/sbin"), prepend=os.pathsep)
        assert servers.require(servers.NATS).version >= (2, 14)
        return make_module_stack([], nats_nodes=3)


@pytest.fixture
async def stream(bus):
    name = secrets.token_hex(4)
    stream = stores.Stream(name, 1, config={"subjects": [f"$KV.{name}.>"]})
    await stores.ensure_stream(bus, stores.stream_config(stream, 2**20, 3))
    await put_consumer(bus, name, ConsumerConfig(name="feed", durable_name="feed", ack_wait=300))
    return stream


async def add(bus, stream, count):
    for _ in range(count):
        await retrying(partial(bus.store, f"$KV.{stream.name}.one", bytes(1000)))


@pytest.mark.parametrize(("batch", "max_bytes", "expected"), [(1, 9000, 1), (3, 9000, 3), (5, 9000, 3), (5, 2800, 2)])
async def test_a_pull_returns_all_that_was_delivered_to_it(bus, stream, batch, max_bytes, expected):
    """The server sends a delivery once the other nodes have noted it, but the status that ends the pull at once."""

    async def all_wait():
        return (await find_consumer(bus, stream.name, "feed")).num_pending == 3

    await add(bus, stream, 3)
    await eventually(all_wait)
    pulled = await retrying(partial(pull, bus, stream.name, "feed", batch, max_bytes=max_bytes))
    assert [each.metadata.sequence.stream for each in pulled] == list(range(1, expected + 1))


async def test_a_pull_that_waits_gets_the_next_message(bus, stream):
    async def is_waiting():
        return (await find_consumer(bus, stream.name, "feed")).num_waiting

    pulling = asyncio.create_task(retrying(partial(pull, bus, stream.name, "feed", 1, wait=30)))
    await eventually(is_waiting)
    await add(bus, stream, 1)
    assert len(await pulling) == 1


async def test_a_stream_with_gaps_comes_back_from_a_backup_with_its_numbers(bus, stream, tmp_path):
    await add(bus, stream, 5)
    for seq in (1, 3, 5):
        await delete_message(bus, stream.name, seq)
    saved = await retrying(partial(stream_file.save, bus, stream, tmp_path / "copy"))
    await retrying(partial(stream_file.load, bus, stream, saved, tmp_path / "copy", 0))
    await add(bus, stream, 1)
    assert [seq for seq in range(1, 8) if await get_stored(bus, stream.name, seq=seq)] == [2, 4, 6]
