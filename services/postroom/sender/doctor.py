"""Test one mailbox's secret, login and right to send, and name the fix. It sends no mail."""

import asyncio
import contextlib

from postroom.contract.connect import LoginTrial, TryLogin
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
_REACH = "Check the URL in email_url, the sender's way out to that port, and POSTROOM_CA_FILE for a private CA."
_ALLOW = (
    "Let this login send as {sender} at the provider, or store one that may: `postroom secret set {ref} --send-login`."
)
_WAIT = "This refusal passes. Mail waits in the outbox until then."
_SMTP_AUTH_IS_OFF = "SmtpClientAuthentication is disabled"
_PROBED = {
    "smtp": "MAIL and RCPT for the mailbox's own address are accepted. Nothing was sent.",
    "graph": "A draft can be made. Only the first mail will show whether the grant has Mail.Send.",
}
_TRY_SECONDS = 15


async def examine(registry: Registry, leases: LeaseKeeper, connector: Connector, request: ForMailbox) -> Findings:
    ref = request.ref
    await registry.sync()
    if (mailbox := registry.mailbox(ref)) is None:
        raise NotFound(f"{ref} is not in the fleet.")
    findings, check, lease = [], "smtp login", leases.hold(ref)
    try:
        async with asyncio.timeout(_SECONDS), contextlib.AsyncExitStack() as closing:
            secret = await lease.secret()
            if (login := secret.transport_login) is None:
                return Findings(findings=[Finding(check=check, ok=True, detail=ONLY_READS)])
            way = "graph" if login.auth == "graph" else "smtp"
            check = f"{way} login"
            secret.check_can_send(mailbox)
            transport = await connector.open(login)
            closing.push_async_callback(transport.close)
            limit = f" It takes mail of up to {transport.size_limit} bytes." if transport.size_limit else ""
            how = "is used with no login" if login.auth == "none" else "accepts the login"
            findings.append(Finding(check=check, ok=True, detail=f"{login.server} {how}.{limit}"))
            check, sender = f"{way} sending", secret.envelope_from or mailbox.address
            if (refusal := await transport.probe(sender)) is None:
                return Findings(findings=[*findings, Finding(check=check, ok=True, detail=_PROBED[way])])
            detail = f"{login.server} refuses mail from {sender}: {refusal.reason}"
            fix = _ALLOW.format(sender=sender, ref=ref) if refusal.kind == "failed" else _WAIT
    except (NoSecret, LoginRefused) as error:
        detail, fix = str(error), f"Store a working secret with `postroom secret set {ref}`."
        if _SMTP_AUTH_IS_OFF in detail:
            fix = f"Send through Microsoft Graph, with `postroom secret set {ref} --graph CLIENT_ID`."
    except Unavailable as error:
        detail, fix = error.message, "Check that the leases service runs, and the sender's POSTROOM_VAULT_ADDR."
    except (Unreachable, TimeoutError) as error:
        detail, fix = str(error) or f"The server took more than {_SECONDS} seconds.", _REACH
    finally:
        lease.release()
    return Findings(findings=[*findings, Finding(check=check, ok=False, detail=detail, fix=fix)])


async def try_sending(leases: LeaseKeeper, connector: Connector, request: TryLogin) -> LoginTrial:
    """Try the login of a secret that came through a connect link."""
    secret = await leases.unwrap_secret(request.wrapping_token)
    if secret.transport_error or (login := secret.transport_login) is None:
        return LoginTrial(outcome="refused", detail=secret.transport_error or "The secret names no way to send.")
    try:
        async with asyncio.timeout(_TRY_SECONDS):
            await (await connector.open(login)).close()
    except LoginRefused as refusal:
        return LoginTrial(outcome="refused", detail=str(refusal))
    except (Unreachable, TimeoutError) as fault:
        return LoginTrial(outcome="unusable", detail=str(fault) or f"{login.server} did not answer in time.")
    return LoginTrial(outcome="ok")
