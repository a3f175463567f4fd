"""Try the SMTP or Graph login of a secret that came through a connect link. It sends no mail."""

import asyncio

from postroom.contract.connect import LoginTrial, TryLogin
from postroom.runtime.lease import LeaseKeeper
from postroom.sender.connector import Connector
from postroom.sender.transport import LoginRefused, Unreachable

_SECONDS = 15


async def try_sending(leases: LeaseKeeper, connector: Connector, request: TryLogin) -> LoginTrial:
    secret = await leases.unwrap_secret(request.wrapping_token)
    if secret.transport_error or (login := secret.transport_login) is None:
        return LoginTrial(outcome="refused", detail=secret.transport_error or "The secret names no way to send.")
    try:
        async with asyncio.timeout(_SECONDS):
            await (await connector.open(login)).close()
    except LoginRefused as refusal:
        return LoginTrial(outcome="refused", detail=str(refusal))
    except (Unreachable, TimeoutError) as fault:
        return LoginTrial(outcome="unusable", detail=str(fault) or f"{login.server} did not answer in time.")
    return LoginTrial(outcome="ok")
