"""`webhook_secret`. A secret is random, and is made when it is first needed."""

import base64
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from postroom.contract.ids import Caller
from postroom.contract.webhooks import GetWebhookSecret, WebhookSecret
from postroom.policy.admin.targets import known_agent
from postroom.policy.call import Call
from postroom.policy.webhooks.record import WebhookRecord
from postroom.policy.webhooks.store import WebhookRecords
from postroom.runtime.audit import Audit
from postroom.runtime.registry import Registry


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


async def current_secret(records: WebhookRecords, caller: Caller) -> WebhookRecord:
    """The stored record, which has a secret. The view might not show a rotation yet."""
    now = datetime.now(UTC)
    return await records.change(
        caller, lambda stored: stored if stored.secret else stored.rotated(_new_secret(), now, now)
    )


@dataclass(eq=False)
class WebhookSecrets:
    _registry: Registry
    _records: WebhookRecords
    _audit: Audit

    async def webhook_secret(self, call: Call, request: GetWebhookSecret) -> WebhookSecret:
        caller = await known_agent(self._registry, request.agent)
        detail = f"{'rotated' if request.rotate else 'read'} for {caller}"
        await self._audit.record(call.entry("key", tenant=caller.tenant, detail=detail))
        now = datetime.now(UTC)
        if request.rotate:
            until = now + timedelta(seconds=request.overlap)
            record = await self._records.change(caller, lambda stored: stored.rotated(_new_secret(), now, until))
        else:
            record = await current_secret(self._records, caller)
        overlap_until = max((until for until in record.old_secrets.values() if now < until), default=None)
        return WebhookSecret(secret=record.secrets(now)[0], overlap_until=overlap_until)
