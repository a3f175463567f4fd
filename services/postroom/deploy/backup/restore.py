"""Put a backup into NATS. No service can start on a restore that is under way or was cut short."""

from functools import partial
from pathlib import Path

from postroom.contract.audit import AuditEntry
from postroom.contract.errors import Conflict
from postroom.deploy.backup import manifest as files
from postroom.deploy.backup import stream_file
from postroom.deploy.backup.manifest import Manifest
from postroom.deploy.backup.reconcile import LaterDecisions, Reapplied, reconcile
from postroom.policy.migration import running_services
from postroom.runtime import stores, stream_configs
from postroom.runtime.bus import Bus
from postroom.runtime.streams import get_stored, last_seq, purge, scan, stream_info

_STORES: tuple[stores.Store, ...] = (stores.EVENTS, *stores.BUCKETS, stores.AUDIT)


async def restore_backup(
    bus: Bus, folder: Path, manifest: Manifest, decisions: LaterDecisions, *, replace: bool
) -> Reapplied:
    """`decisions` holds what an export of the audit trail shows. The trails in NATS are added to it."""
    present = {stream.name for stream in stores.STREAMS}.intersection(await stream_configs.stream_names(bus))
    if stores.MEMBERS.stream.name in present and (running := await running_services(bus)):
        raise Conflict(f"Stop the services before a restore. These are running: {', '.join(running)}.")
    if present and not replace:
        raise Conflict("NATS holds Postroom's stores already. To erase them and restore the backup, add --replace.")
    kept = set()
    if stores.AUDIT.name in present and not await _is_half_loaded(bus, stores.AUDIT.name):
        await _read_trail(bus, decisions)
        kept = {stores.AUDIT.name} if await _trail_continues(bus, manifest) else set()

    metadata = {"metadata": {"postroom_format": str(manifest.format)}}
    if stores.OUTBOX.name in present:  # It is never deleted: a policy that waits would take that for a new fleet.
        outbox = (await stream_configs.stream_json(bus, stores.OUTBOX.name))["config"] | metadata
        await stream_configs.update_stream(bus, stream_configs.as_unfinished(outbox))
        await purge(bus, stores.OUTBOX.name, "outbox.>")
    else:
        outbox = manifest.outbox | metadata | {"num_replicas": 1}
        await stream_configs.create_stream(bus, stream_configs.as_unfinished(outbox))
    for name in present - kept - {stores.OUTBOX.name}:
        await stream_configs.delete_stream(bus, name)
    marks = {}
    for store in _STORES:
        if (name := store.stream.name) in manifest.streams.keys() - kept:
            copy = manifest.streams[name], files.messages_file(folder, name), manifest.marks[name]
            marks[store] = await stream_configs.retrying(partial(stream_file.load, bus, store, *copy))
    for config in manifest.feeds:
        await stream_configs.create_consumer(bus, stores.EVENTS.name, config)
    await _read_trail(bus, decisions)
    repeated = await reconcile(bus, marks, decisions)
    await stream_configs.update_stream(bus, outbox)
    return repeated


async def _is_half_loaded(bus: Bus, name: str) -> bool:
    return stores.RESTORING in ((await stream_info(bus, name)).config.metadata or {})


async def _trail_continues(bus: Bus, manifest: Manifest) -> bool:
    """Whether NATS still has the trail that was backed up. It then knows more than its copy, and is kept."""
    name = stores.AUDIT.name
    first = await get_stored(bus, name, seq=1, last_by_subj="audit.>")
    is_older = first is not None and AuditEntry.model_validate_json(first.data).time < manifest.started
    return is_older and await last_seq(bus, name) >= manifest.marks[name]


async def _read_trail(bus: Bus, decisions: LaterDecisions) -> None:
    async def read() -> None:
        async for stored in scan(bus, stores.AUDIT.name, "audit.>", start=decisions.since):
            decisions.note(AuditEntry.model_validate_json(stored.data))

    await stream_configs.retrying(read)
