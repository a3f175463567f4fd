"""Move a stream to a file and back, which nats-py has no call for.

A backup keeps settings as the server's own JSON, because nats-py's models would drop the fields that they do not know.
"""

import contextlib
import json
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from nats import errors as nats_errors

from postroom.contract.backoff import Backoff
from postroom.contract.errors import Unavailable
from postroom.runtime.bus import Bus, NobodyThere

T = TypeVar("T")

_CHUNK_BYTES = 128 * 1024
_CHUNK_SECONDS = 60
_UNPACK_SECONDS = 1800
_TRIES = 10


async def save_snapshot(bus: Bus, stream: str, file: Path) -> dict[str, Any]:
    """Write the stream's messages, without its consumers. Returns its `config`, and its `state` at the start."""
    try:
        inbox = await bus.client.subscribe(bus.client.new_inbox())
        try:
            request = {"deliver_subject": inbox.subject, "no_consumers": True, "chunk_size": _CHUNK_BYTES}
            described = await bus.api(f"STREAM.SNAPSHOT.{stream}", request)
            with file.open("wb") as output:
                while (chunk := await inbox.next_msg(_CHUNK_SECONDS)).data:
                    output.write(chunk.data)
                    if chunk.reply:
                        await bus.publish(chunk.reply)
        finally:
            await inbox.unsubscribe()
    except (nats_errors.Error, TimeoutError):
        raise Unavailable(f"NATS stopped sending the snapshot of {stream}.") from None
    status = chunk.headers or {}
    if status.get("Status", "204") != "204":
        raise Unavailable(f"NATS gave up the snapshot of {stream}: {status.get('Description', status['Status'])}.")
    return {"config": described["config"], "state": described["state"]}


async def load_snapshot(bus: Bus, config: dict[str, Any], state: dict[str, Any], file: Path) -> None:
    """Create the stream from the file."""
    name = config["name"]
    subject = (await bus.api(f"STREAM.RESTORE.{name}", {"config": config, "state": state}))["deliver_subject"]
    with file.open("rb") as source:
        while chunk := source.read(_CHUNK_BYTES):
            send = partial(bus.request, subject, chunk, timeout=_CHUNK_SECONDS)
            if refusal := (await retrying(send, NobodyThere)).data:  # A chunk that may have arrived cannot go again.
                raise Unavailable(f"NATS refused the snapshot of {name}: {refusal.decode(errors='replace')}")
    answer = json.loads((await bus.request(subject, timeout=_UNPACK_SECONDS)).data)
    if error := answer.get("error"):
        raise Unavailable(f"NATS refused the snapshot of {name}: {error.get('description')}.")
    if answer["state"]["last_seq"] < state["last_seq"]:
        raise Unavailable(f"The snapshot of {name} lacks its newest messages. Restore another backup.", retryable=False)


async def retrying(work: Callable[[], Awaitable[T]], after: type[Unavailable] = Unavailable) -> T:
    """Try a few times. Even a healthy cluster needs a moment until every node knows of a new stream or consumer."""
    backoff = Backoff(0.2, 5)
    for _ in range(_TRIES - 1):
        with contextlib.suppress(after):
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
    await bus.api(f"STREAM.DELETE.{name}")


async def create_consumer(bus: Bus, stream: str, config: dict[str, Any]) -> None:
    await bus.api(f"CONSUMER.CREATE.{stream}.{config['durable_name']}", {"stream_name": stream, "config": config})
