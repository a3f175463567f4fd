"""An operator's tools for the fleet's own logins: leases, parked passwords, and `doctor`."""

import asyncio
import re
from collections.abc import Awaitable
from dataclasses import dataclass
from importlib.metadata import version

from postroom.contract import internal
from postroom.contract.errors import Invalid, PostroomError
from postroom.contract.ids import MailboxRef
from postroom.contract.operations import Examine, Finding, Findings, Leases, RevokeLeases, Selection, Target
from postroom.contract.results import Counted
from postroom.contract.wire import Empty
from postroom.policy.admin import exposure
from postroom.policy.admin.targets import known_target, parse_target
from postroom.policy.call import Call
from postroom.policy.workers import Workers
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.streams import stream_info, used_ratio

_NEARLY_FULL = 0.9


@dataclass(eq=False)
class LoginAdmin:
    _bus: Bus
    _registry: Registry
    _workers: Workers
    _audit: Audit

    async def lease_list(self, _: Call, selection: Selection) -> Leases:
        return await self._bus.call(internal.LIST_LEASES, selection, timeout=40)

    async def lease_revoke(self, call: Call, request: RevokeLeases) -> Counted:
        tenant, mailbox = parse_target(request.target) if request.target else (call.caller.tenant, None)
        revoked = await self._bus.call(internal.REVOKE_LEASES, request, timeout=300)
        self._audit.note(call.entry("lease", tenant=tenant, mailbox=mailbox, detail=f"{revoked.count} leases"))
        return revoked

    async def mailbox_retry(self, call: Call, request: Target) -> Counted:
        tenant, mailbox = await known_target(self._registry, request.target)
        notice = internal.SecretChanged(tenant=tenant, mailbox=mailbox)
        await self._bus.publish(internal.SECRET_CHANGED, notice.model_dump_json().encode())
        self._audit.note(call.entry("fleet", tenant=tenant, mailbox=mailbox, detail=request.reason))
        return Counted(count=1 if mailbox else len(self._registry.tenants[tenant].tenant.mailboxes))

    async def doctor(self, call: Call, request: Examine) -> Findings:
        ref = MailboxRef.parse(request.mailbox.strip().lower()) if request.mailbox else None
        if ref:
            await known_target(self._registry, str(ref))
        elif request.full:
            raise Invalid("mailbox: the full test is of one mailbox. Name it, as <tenant>.<mailbox>.")
        checks: list[Awaitable[list[Finding]]] = []
        if not call.is_admin:
            checks.append(_asked("nats", "NATS", self._stores()))
            checks.append(_asked("workers", "worker", self._live_workers()))
            checks.append(_asked("vault", "leases", self._bus.call(internal.CHECK_VAULT, Empty(), timeout=30)))
        if ref:
            smtp = self._bus.call(internal.CHECK_SMTP, internal.ForMailbox(**ref._asdict()), timeout=35)
            checks.append(_asked("imap", "worker", self._workers.call(ref, internal.CHECK_IMAP, Empty(), timeout=35)))
            checks.append(_asked("smtp", "sender", smtp))
        if not request.full:
            checks.append(self._exposed_agents(call, ref))
        findings = [finding for found in await asyncio.gather(*checks) for finding in found]
        return Findings(findings=await self._full_report(ref, findings) if ref and request.full else findings)

    async def _full_report(self, ref: MailboxRef, findings: list[Finding]) -> list[Finding]:
        report = [Finding(check="postroom", ok=True, detail=version("postroom")), *map(_publishable, findings)]
        if any(each.check == "imap login" and each.ok for each in findings):
            try:
                report += (await self._workers.call(ref, internal.CHECK_IMAP_FULLY, Empty(), timeout=100)).findings
            except PostroomError as error:
                fix = "Delete any folder whose name starts with 'Postroom doctor'."
                report.append(Finding(check="clean-up", ok=False, detail=f"The worker said {error.code}.", fix=fix))
        return report

    async def _exposed_agents(self, call: Call, ref: MailboxRef | None) -> list[Finding]:
        tenants = {
            name: each.tenant
            for name, each in self._registry.tenants.items()
            if (name == ref.tenant if ref else call.oversees(name))
        }
        found = await asyncio.to_thread(exposure.exposures, tenants)
        return [Finding(check="exposure", ok=True, warning=True, detail=each, fix=exposure.FIX) for each in found]

    async def _stores(self) -> Findings:
        findings = []
        for stream in stores.STREAMS:
            info = await stream_info(self._bus, stream.name)
            used = used_ratio(info)
            behind = [str(each.name) for each in (info.cluster and info.cluster.replicas) or () if each.offline]
            if used > _NEARLY_FULL and stream is not stores.AUDIT:
                detail, fix = f"{stream.name} is {used:.0%} full.", "Raise POSTROOM_STORAGE_MB, and restart policy."
                findings.append(Finding(check="nats", ok=False, detail=detail, fix=fix))
            if behind:
                detail = f"{stream.name} has no copy on {', '.join(behind)}."
                findings.append(Finding(check="nats", ok=False, detail=detail, fix="Start that NATS server again."))
        fine = Finding(
            check="nats", ok=True, detail=f"All {len(stores.STREAMS)} streams and buckets answer, with room."
        )
        return Findings(findings=findings or [fine])

    async def _live_workers(self) -> Findings:
        await self._workers.replicas.refresh()
        count = len(self._workers.replicas.live)
        fix = None if count else "Start one with `postroom serve worker`, and read its log."
        return Findings(findings=[Finding(check="workers", ok=count > 0, detail=f"{count} running.", fix=fix)])


def _publishable(finding: Finding) -> Finding:
    """The usual findings name hosts, logins and folders. Of their words, only an SMTP status is kept."""
    check = "imap folder" if finding.check.startswith("imap folder") else finding.check
    if finding.ok:
        return Finding(check=check, ok=True, detail="It works.")
    status = re.search(r"\b[45]\d\d [45]\.\d{1,3}\.\d{1,3}\b", finding.detail)
    detail = f"It fails with {status[0]}." if status else "It fails."
    return Finding(check=check, ok=False, detail=detail, fix="Run doctor without --full for the cause.")


async def _asked(check: str, part: str, asking: Awaitable[Findings]) -> list[Finding]:
    try:
        return (await asking).findings
    except PostroomError as error:
        return [Finding(check=check, ok=False, detail=error.message, fix=f"See that {part} runs, and read its log.")]
