"""Try the IMAP login of a secret that came through a connect link. It changes nothing in the mailbox."""

import asyncio
import contextlib

from postroom.contract.connect import LoginTrial, TryLogin
from postroom.runtime.lease import LeaseKeeper
from postroom.worker.imap.faults import LoginRefused, ServerFault
from postroom.worker.imap.folders import INBOX
from postroom.worker.imap.login import Dialler

_SECONDS = 15


async def try_imap(leases: LeaseKeeper, dialler: Dialler, request: TryLogin) -> LoginTrial:
    secret = await leases.unwrap_secret(request.wrapping_token)
    try:
        async with asyncio.timeout(_SECONDS):
            with contextlib.closing(await dialler.open(secret, request.tenant, urgent=True)) as connection:
                await connection.open(INBOX)  # Exchange can take a login, and then refuse this.
    except LoginRefused as refusal:
        return LoginTrial(outcome="refused", detail=str(refusal))
    except (ServerFault, TimeoutError) as fault:
        return LoginTrial(outcome="unusable", detail=str(fault) or f"{secret.imap} did not answer in time.")
    return LoginTrial(outcome="ok")
