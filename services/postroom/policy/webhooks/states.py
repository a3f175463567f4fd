"""The state of each webhook, for `health` and the metrics."""

from collections.abc import Callable

from postroom.contract.fleet import Webhook
from postroom.contract.ids import Caller
from postroom.contract.webhooks import WebhookHealth, WebhookState
from postroom.policy.webhooks.store import WebhookRecords


class WebhookStates:
    def __init__(self, records: WebhookRecords, is_served: Callable[[], bool]) -> None:
        self._records = records
        self._is_served = is_served

    def of(self, tenant: str | None = None) -> list[WebhookHealth]:
        """Those in trouble come first."""
        webhooks = self._records.webhooks().items()
        found = [self._health(caller, webhook) for caller, webhook in webhooks if tenant in (None, caller.tenant)]
        return sorted(found, key=lambda each: (each.state in ("ok", "untried"), each.agent))

    def _health(self, caller: Caller, webhook: Webhook) -> WebhookHealth:
        record = self._records.of(caller)
        state: WebhookState = "failing" if record.failing_since else "ok" if record.last_success else "untried"
        return WebhookHealth(
            agent=str(caller),
            host=webhook.host,
            state="disabled" if record.is_disabled else state if self._is_served() else "unserved",
            **record.model_dump(include={"last_success", "failing_since", "last_failure", "error"}),
        )
