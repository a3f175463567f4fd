"""Test a mailbox's secret and IMAP login afresh, step by step, and name the fix for the first step that fails."""

import asyncio
import contextlib

from postroom.contract.connect import LoginTrial, TryLogin
from postroom.contract.errors import NotFound, Unavailable
from postroom.contract.operations import Finding, Findings
from postroom.contract.results import Quota
from postroom.contract.wire import Empty
from postroom.runtime.lease import LeaseKeeper
from postroom.runtime.secret import NoSecret
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.scan import Scan
from postroom.worker.fixes import fix_for
from postroom.worker.imap.faults import LoginRefused, Refused, ServerFault
from postroom.worker.imap.folders import INBOX
from postroom.worker.imap.login import Dialler
from postroom.worker.imap.query import EVERYTHING
from postroom.worker.reader import OpenFolder

_SET_RELAYS = "Set `relays` for this mailbox in the fleet file, and run `postroom apply`."
_NEWEST_MAILS = 50
_FULL = 0.95
_TRY_SECONDS = 15


async def check_imap(context: ActionContext, _: Empty) -> Findings:
    findings: list[Finding] = []
    check, is_logged_in = "secret", False
    try:
        secret = await context.account.secret()
        findings.append(Finding(check=check, ok=True, detail=f"Version {secret.version} names {secret.imap}."))
        check = "imap login"
        await context.acquire()
        context.mailbox.action_connection.close()
        context.account.unpark()
        connection = await context.connection()
        how = "IDLE tells of new mail at once." if connection.can_idle else "It has no IDLE, so it is polled."
        findings.append(Finding(check=check, ok=True, detail=f"{secret.imap} takes the login. {how}"))
        context.mailbox.on_secret_changed()
        is_logged_in = True
        for name in context.settings.watch:
            check = f"imap folder {name}"
            opened = await context.open(await context.folder(name))
            findings.append(Finding(check=check, ok=True, detail="It can be opened."))
            await _read_newest_headers(context, opened)
        if advice := context.account.relay_advice:
            findings.append(Finding(check="relays", ok=True, warning=True, detail=advice, fix=_SET_RELAYS))
        check = "imap quota"
        findings.append(_judge_quota(await connection.quota()))
    except (NoSecret, Unavailable, NotFound, ServerFault) as fault:
        context.account.note(fault)
        fix = fix_for(fault, context.account.ref, is_logged_in=is_logged_in)
        findings.append(Finding(check=check, ok=False, detail=str(fault), fix=fix))
    return Findings(findings=findings)


async def _read_newest_headers(context: ActionContext, opened: OpenFolder) -> None:
    """Reading a header is what makes the account notice mail from a form or a group."""
    left = _NEWEST_MAILS
    with contextlib.suppress(Refused):
        async for _ in Scan(context, opened, EVERYTHING, lambda _: True).mails(left):
            if not (left := left - 1):
                return


def _judge_quota(quota: Quota) -> Finding:
    pairs = ((quota.used_bytes, quota.limit_bytes), (quota.used_messages, quota.limit_messages))
    used = max((used / limit for used, limit in pairs if used is not None and limit), default=None)
    detail = "The server tells of none." if used is None else f"The mailbox is {used:.0%} full."
    fix = "Erase old mail, or raise the quota. A full mailbox takes no mail." if used and used >= _FULL else None
    return Finding(check="imap quota", ok=fix is None, detail=detail, fix=fix)


async def try_imap(leases: LeaseKeeper, dialler: Dialler, request: TryLogin) -> LoginTrial:
    """Try the login of a secret that came through a connect link. It changes nothing in the mailbox."""
    secret = await leases.unwrap_secret(request.wrapping_token)
    try:
        async with asyncio.timeout(_TRY_SECONDS):
            with contextlib.closing(await dialler.open(secret, request.tenant, urgent=True)) as connection:
                await connection.open(INBOX)  # Exchange can take a login, and then refuse this.
    except LoginRefused as refusal:
        return LoginTrial(outcome="refused", detail=str(refusal))
    except (ServerFault, TimeoutError) as fault:
        return LoginTrial(outcome="unusable", detail=str(fault) or f"{secret.imap} did not answer in time.")
    return LoginTrial(outcome="ok")
