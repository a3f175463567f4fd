"""Put a backup into NATS. No service can start on a restore that is under way or was cut short."""

from datetime import datetime
from functools import partial
from pathlib import Path

from postroom.contract.audit import AuditEntry
from postroom.contract.errors import Conflict
from postroom.deploy.backup import manifest as files
from postroom.deploy.backup.manifest import LateWrite, Manifest
from postroom.deploy.backup.reconcile import LaterDecisions, Reapplied, reconcile
from postroom.policy.migration import running_services
from postroom.runtime import snapshots, stores
from postroom.runtime.bus import Bus
from postroom.runtime.streams import purge, scan


async def restore_backup(
    bus: Bus, folder: Path, manifest: Manifest, decisions: LaterDecisions, *, replace: bool
) -> Reapplied:
    """`decisions` holds what an export of the audit trail shows. The trails in NATS are added to it."""
    present = {stream.name for stream in stores.STREAMS}.intersection(await snapshots.stream_names(bus))
    if stores.MEMBERS.stream.name in present and (running := await running_services(bus)):
        raise Conflict(f"Stop the services before a restore. These are running: {', '.join(running)}.")
    if present and not replace:
        raise Conflict("NATS holds Postroom's stores already. To erase them and restore the backup, add --replace.")
    kept = set()
    if stores.AUDIT.name in present:
        await _read_trail(bus, decisions)
        kept = {stores.AUDIT.name} if await _trail_continues(bus, manifest) else set()

    # Every stream starts with one copy, so a backup fits any NATS. Policy adds the other copies at its start.
    metadata = {"postroom_format": str(manifest.format)}
    unfinished = {"metadata": metadata | {stores.RESTORING: "true"}}
    if stores.OUTBOX.name in present:  # It is never deleted: a policy that waits would take that for a new fleet.
        outbox = (await snapshots.stream_json(bus, stores.OUTBOX.name))["config"]
        await snapshots.update_stream(bus, outbox | unfinished)
        await purge(bus, stores.OUTBOX.name, "outbox.>")
    else:
        outbox = manifest.outbox | {"num_replicas": 1}
        await snapshots.create_stream(bus, outbox | unfinished)
    for name in present - kept - {stores.OUTBOX.name}:
        await snapshots.delete_stream(bus, name)
    for name in manifest.streams.keys() - kept:
        await _load(bus, folder, manifest, name)
    for config in manifest.feeds:
        await snapshots.create_consumer(bus, stores.EVENTS.name, config)
    await _read_trail(bus, decisions)
    repeated = await reconcile(bus, manifest, decisions)
    await snapshots.update_stream(bus, outbox | {"metadata": metadata})
    return repeated


async def _trail_continues(bus: Bus, manifest: Manifest) -> bool:
    """Whether NATS still has the trail that was backed up. It then knows more than its copy, and is kept."""
    found = await snapshots.stream_json(bus, stores.AUDIT.name)
    is_older = datetime.fromisoformat(found["state"]["first_ts"]) < manifest.started
    return bool(
        is_older and found["state"]["messages"] and found["state"]["last_seq"] >= manifest.marks[stores.AUDIT.name]
    )


async def _load(bus: Bus, folder: Path, manifest: Manifest, name: str) -> None:
    saved = manifest.streams[name]
    await snapshots.load_snapshot(
        bus, saved.config | {"num_replicas": 1}, saved.state, files.snapshot_file(folder, name)
    )
    if (changes := files.changes_file(folder, name)).name in manifest.sha256:
        with changes.open() as lines:
            for change in map(LateWrite.model_validate_json, lines):
                headers = None if change.data else {"KV-Operation": "DEL"}
                await snapshots.retrying(partial(bus.store, change.subject, change.data, headers))


async def _read_trail(bus: Bus, decisions: LaterDecisions) -> None:
    async def read() -> None:
        async for stored in scan(bus, stores.AUDIT.name, "audit.>", start=decisions.since):
            decisions.note(AuditEntry.model_validate_json(stored.data))

    await snapshots.retrying(read)
