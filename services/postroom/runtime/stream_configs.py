"""Read and write the whole settings of streams and consumers, for a backup and a restore.

They are kept as the server's own JSON, because nats-py's models would drop the fields that they do not know.
"""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from postroom.contract.backoff import Backoff
from postroom.contract.errors import Unavailable
from postroom.runtime import stores
from postroom.runtime.bus import Bus

T = TypeVar("T")

_TRIES = 10


def as_unfinished(config: dict[str, Any]) -> dict[str, Any]:
    """No service starts while a stream has these settings."""
    return config | {"metadata": config.get("metadata", {}) | {stores.RESTORING: "true"}}


async def retrying(work: Callable[[], Awaitable[T]]) -> T:
    """Try a few times. Even a healthy cluster needs a moment until every node knows of a new stream or consumer."""
    backoff = Backoff(0.2, 5)
    for _ in range(_TRIES - 1):
        with contextlib.suppress(Unavailable):
            return await work()
        await backoff.sleep()
    return await work()


async def stream_names(bus: Bus) -> list[str]:
    return (await bus.api("STREAM.NAMES"))["streams"] or []


async def stream_json(bus: Bus, name: str) -> dict[str, Any]:
    """Its `config` and `state`."""
    return await bus.api(f"STREAM.INFO.{name}")


async def create_stream(bus: Bus, config: dict[str, Any]) -> None:
    await bus.api(f"STREAM.CREATE.{config['name']}", config)


async def update_stream(bus: Bus, config: dict[str, Any]) -> None:
    await bus.api(f"STREAM.UPDATE.{config['name']}", config)


async def delete_stream(bus: Bus, name: str) -> None:
    if name in await stream_names(bus):
        await bus.api(f"STREAM.DELETE.{name}")


async def create_consumer(bus: Bus, stream: str, config: dict[str, Any]) -> None:
    await bus.api(f"CONSUMER.CREATE.{stream}.{config['durable_name']}", {"stream_name": stream, "config": config})
