"""Send a fleet to policy, and fetch the stored one. Either may be larger than one NATS message."""

import hashlib
import zlib

from postroom.client.calls import chunks
from postroom.client.connection import Connection
from postroom.contract import operations
from postroom.contract.fleet import Fleet
from postroom.contract.operations import Applied, Apply, GetFleet, StageFleet
from postroom.contract.wire import CHUNK_SIZE, BlobRef


async def apply_fleet(
    operator: Connection,
    fleet: Fleet,
    *,
    prune: bool = False,
    dry_run: bool = False,
    allow_remove: bool = False,
    if_revision: int | None = None,
) -> Applied:
    packed = zlib.compress(fleet.model_dump_json(exclude_defaults=True).encode())
    sha256 = hashlib.sha256(packed).hexdigest()
    for index, start in enumerate(range(0, len(packed), CHUNK_SIZE)):
        chunk = StageFleet(sha256=sha256, index=index, data=packed[start : start + CHUNK_SIZE])
        await operator.call(operations.STAGE_FLEET, chunk)
    staged = BlobRef(name=sha256, size=len(packed), sha256=sha256)
    request = Apply(staged=staged, prune=prune, dry_run=dry_run, allow_remove=allow_remove, if_revision=if_revision)
    return await operator.call(operations.APPLY, request)


async def stored_fleet(operator: Connection, tenant: str | None = None) -> Fleet:
    return (await fleet_and_revision(operator, tenant))[0]


async def fleet_and_revision(operator: Connection, tenant: str | None = None) -> tuple[Fleet, int]:
    reading = chunks(lambda offset: operator.call(operations.FLEET, GetFleet(tenant=tenant, offset=offset)))
    parts = [chunk async for chunk in reading]
    return Fleet.model_validate_json(zlib.decompress(b"".join(chunk.data for chunk in parts))), parts[0].revision
