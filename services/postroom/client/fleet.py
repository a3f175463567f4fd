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
    operator: Connection, fleet: Fleet, *, prune: bool = False, dry_run: bool = False, allow_remove: bool = False
) -> Applied:
    packed = zlib.compress(fleet.model_dump_json(exclude_defaults=True).encode())
    sha256 = hashlib.sha256(packed).hexdigest()
    for index, start in enumerate(range(0, len(packed), CHUNK_SIZE)):
        chunk = StageFleet(sha256=sha256, index=index, data=packed[start : start + CHUNK_SIZE])
        await operator.call(operations.STAGE_FLEET, chunk)
    staged = BlobRef(name=sha256, size=len(packed), sha256=sha256)
    request = Apply(staged=staged, prune=prune, dry_run=dry_run, allow_remove=allow_remove)
    return await operator.call(operations.APPLY, request, timeout=600)


async def stored_fleet(operator: Connection, tenant: str | None = None) -> Fleet:
    parts = chunks(lambda offset: operator.call(operations.FLEET, GetFleet(tenant=tenant, offset=offset)))
    return Fleet.model_validate_json(zlib.decompress(b"".join([chunk.data async for chunk in parts])))
