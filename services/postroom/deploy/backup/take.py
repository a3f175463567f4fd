"""Take a backup that holds all that was acknowledged before it began, while the fleet goes on working.

The streams cannot be copied at one instant. But the services always store the result of some work before they note
the work as done. So whatever says "done" is copied before whatever holds the result, and a restore can repeat work
but never skip it. `reconcile.py` covers the one place where two stores depend on each other.
"""

import os
import shutil
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from nats.js.api import ConsumerInfo, DeliverPolicy

from postroom.contract.errors import Invalid, Unavailable
from postroom.deploy.backup import manifest as files
from postroom.deploy.backup import stream_file
from postroom.deploy.backup.manifest import Manifest, SavedStream
from postroom.deploy.folder_lock import locked
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.stores import Store
from postroom.runtime.stream_configs import retrying, stream_json
from postroom.runtime.streams import first_unfinished, last_seq, list_consumers

_LEFT_OUT = (stores.MEMBERS, stores.LEASES, stores.TOKENS, stores.UPLOADS, stores.SHARES)
"""These stores are not backed up. They describe running processes, last for a day at most, or are recounted."""
_IN_ORDER: tuple[Store, ...] = (
    stores.CURSORS,  # A cursor moves once the mail's event, turn, bounce and place in its thread are stored.
    stores.FEEDS,
    stores.TURNS,  # A turn or an event is acknowledged once the agent's answer has its record.
    stores.DEAD_LETTERS,
    stores.WEBHOOKS,
    stores.EVENTS,  # After all that names an event by its sequence number.
    stores.BOUNCES,  # A bounce is erased once it is on its record.
    stores.RECORDS,  # A record is committed once its bytes, locks and audit entry are stored.
    stores.BODIES,
)
_REST = tuple(each for each in stores.BUCKETS if each not in (*_LEFT_OUT, *_IN_ORDER, stores.FLEET, stores.REGISTRY))


async def take_backup(bus: Bus, parent: Path, keep: int | None) -> Path:
    """Make a backup in `parent`, and then remove all but the newest `keep` there."""
    if (found := await stores.stored_format(bus)) != stores.FORMAT:
        raise Invalid(f"The stores have format {found}, and not {stores.FORMAT}." if found else "NATS has no stores.")
    with locked(parent, "Another backup"):
        draft = parent / ".unfinished"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        try:
            manifest = await _write(bus, draft)
            for each in (*draft.iterdir(), draft):
                _sync(each)
            folder = draft.rename(parent / manifest.started.strftime(files.NAME))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        _sync(parent)
        for old in files.backups_in(parent)[:-keep] if keep else ():
            if old != folder:
                shutil.rmtree(old)
    return folder


async def _write(bus: Bus, folder: Path) -> Manifest:
    started = datetime.now(UTC)
    marks = {stream.name: await last_seq(bus, stream.name) for stream in stores.STREAMS}
    streams = await retrying(partial(_save_registry, bus, folder))
    # Before the events, so that no feed has passed the end of their copy.
    feeds = [_resumed(each) for each in await list_consumers(bus, stores.EVENTS.name) if each.config.durable_name]
    for store in (*_IN_ORDER, *_REST, stores.AUDIT):
        streams[store.stream.name] = await retrying(partial(_save, bus, store, folder))
    manifest = Manifest(
        format=stores.FORMAT,
        started=started,
        marks=marks,
        outbox=(await stream_json(bus, stores.OUTBOX.name))["config"],
        streams=streams,
        feeds=feeds,
        sha256=files.digests_in(folder),
    )
    (folder / files.MANIFEST).write_text(manifest.model_dump_json(indent=1))
    return manifest


async def _save_registry(bus: Bus, folder: Path) -> dict[str, SavedStream]:
    """A tenant's entry names bytes in FLEET, which are erased when it is replaced. So the two must be of one moment."""
    saved = {bucket.stream.name: await _save(bus, bucket, folder) for bucket in (stores.REGISTRY, stores.FLEET)}
    if await last_seq(bus, stores.REGISTRY.stream.name) != saved[stores.REGISTRY.stream.name].last_seq:
        raise Unavailable("Tenants or keys kept changing while they were copied. Try again.")
    return saved


async def _save(bus: Bus, store: Store, folder: Path) -> SavedStream:
    return await stream_file.save(bus, store, files.messages_file(folder, store.stream.name))


def _resumed(consumer: ConsumerInfo) -> dict[str, Any]:
    start = first_unfinished(consumer)
    config = consumer.config.evolve(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=start, metadata=None)
    return dict(config.as_dict())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
