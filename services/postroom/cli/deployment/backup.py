"""`postroom backup` and `postroom restore`. They talk to JetStream itself, with policy's NATS password."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import typer

from postroom.cli import output
from postroom.contract.errors import Unavailable
from postroom.deploy.audit_export import exported_files, read_export
from postroom.deploy.backup.manifest import open_backup
from postroom.deploy.backup.reconcile import LaterDecisions
from postroom.deploy.backup.restore import restore_backup
from postroom.deploy.backup.take import take_backup
from postroom.runtime.bus import Bus
from postroom.runtime.logs import configure_logs
from postroom.runtime.service import Service
from postroom.runtime.settings import CoreSettings

_LOGIN_SECONDS = 15


async def backup(
    folder: Annotated[Path, typer.Argument(help="Where to keep backups. Each is a folder in it, named by its time.")],
    keep: Annotated[int | None, typer.Option(min=1, help="Then remove all but this many, the newest.")] = None,
) -> None:
    """Copy all that the fleet keeps in JetStream, while it runs. Vault and the credentials are not part of it.

    It needs POSTROOM_URL, and policy's POSTROOM_NATS_PASSWORD. A backup holds the text of mail, unencrypted.

    Examples:
      postroom backup backups --keep 14
    """
    async with _jetstream() as bus:
        with output.progress("Copying"):
            made = await take_backup(bus, folder, keep)
    size = sum(file.stat().st_size for file in made.iterdir())
    output.show({"backup": str(made), "bytes": size}, f"Wrote {made}, {output.size(size)}.")


async def restore(
    path: Annotated[Path, typer.Argument(help="A backup, or a folder of backups, of which the newest is taken.")],
    audit: Annotated[
        Path | None, typer.Option(help="An export of the audit trail, from which later decisions are made again.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Erase the stores that NATS has now.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only check the backup's files. It needs no NATS.")] = False,
) -> None:
    """Put a backup into NATS, while the services are stopped. It needs the same settings as `postroom backup`.

    Keys that were revoked after the backup stay revoked, pauses stay, and cancelled or rejected mail stays unsent, as
    far as the audit trail shows them: the one in NATS, and the one in --audit.

    Examples:
      postroom restore backups --audit backups/audit
      postroom restore backups/postroom-20260301T020000Z --replace
      postroom restore backups --check
    """
    folder, manifest = open_backup(path)
    if check:
        output.show({"backup": str(folder)}, f"Every file of {folder} is as it was written.")
        return
    if audit and not exported_files(audit):
        output.note(f"{audit} holds no export of the audit trail, so the restore goes on without one.")
    decisions = LaterDecisions(manifest.started)
    for entry in read_export(audit, decisions.since) if audit else ():
        decisions.note(entry)
    async with _jetstream() as bus:
        with output.progress("Restoring"):
            repeated = await restore_backup(bus, folder, manifest, decisions, replace=replace)
    again = {
        "Keys revoked again": repeated.revoked_keys,
        "Paused again": repeated.paused,
        "Waiting mails that had ended": repeated.ended_mail or None,
        "Tenants whose later changes you must make again": repeated.changed_tenants,
    }
    until = f"{repeated.known_until:%Y-%m-%d %H:%M:%S} UTC"
    advice = f"Repeat any revocation, pause or cancellation made after {until} before you start the senders."
    text = "\n".join(filter(None, (f"Restored {folder}.", output.fields(again), advice)))
    output.show({"backup": str(folder), **repeated.model_dump()}, text)


@contextlib.asynccontextmanager
async def _jetstream() -> AsyncIterator[Bus]:
    settings, service = CoreSettings.load(), Service("backup")
    configure_logs(service.name, "warning")
    try:
        async with asyncio.timeout(_LOGIN_SECONDS):
            bus = await Bus.connect(service, settings, "policy")
    except TimeoutError:
        raise Unavailable("Cannot log in to NATS. Check POSTROOM_URL, and policy's POSTROOM_NATS_PASSWORD.") from None
    try:
        yield bus
    finally:
        service.stopping.set()
        await bus.close()
