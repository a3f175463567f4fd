"""Test one mailbox's secret and SMTP login as the sender would use them, and name the fix. It sends no mail."""

import asyncio

from postroom.contract.errors import NotFound, Unavailable
from postroom.contract.internal import ForMailbox
from postroom.contract.operations import Finding, Findings
from postroom.runtime.lease import LeaseKeeper
from postroom.runtime.registry import Registry
from postroom.runtime.secret import NoSecret
from postroom.sender.account import ONLY_READS
from postroom.sender.connector import Connector
from postroom.sender.transport import LoginRefused, Unreachable

_SECONDS = 20
_REACH = "Check the SMTP URL in email_url, the sender's way out to that port, and POSTROOM_CA_FILE for a private CA."


async def examine(registry: Registry, leases: LeaseKeeper, connector: Connector, request: ForMailbox) -> Findings:
    ref = request.ref
    await registry.sync()
    if (mailbox := registry.mailbox(ref)) is None:
        raise NotFound(f"{ref} is not in the fleet.")
    lease, fix = leases.hold(ref), None
    try:
        async with asyncio.timeout(_SECONDS):
            secret = await lease.secret()
            secret.check_from(mailbox)
            detail = ONLY_READS
            if login := secret.transport_login:
                transport = await connector.open(login)
                limit = f" It takes mail of up to {transport.size_limit} bytes." if transport.size_limit else ""
                detail = f"{login.server} accepts the login.{limit}"
                await transport.close()
    except (NoSecret, LoginRefused) as error:
        detail, fix = str(error), f"Store a working secret with `postroom secret set {ref}`."
    except Unavailable as error:
        detail, fix = error.message, "Check that the leases service runs, and the sender's POSTROOM_VAULT_ADDR."
    except (Unreachable, TimeoutError) as error:
        detail, fix = str(error) or f"The SMTP login took more than {_SECONDS} seconds.", _REACH
    finally:
        lease.release()
    return Findings(findings=[Finding(check="smtp login", ok=fix is None, detail=detail, fix=fix)])
