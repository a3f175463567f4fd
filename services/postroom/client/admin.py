"""Provision tenants, mailboxes, agents and keys, with an operator's key or that of a tenant's admin."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from postroom.client.connection import Connection
from postroom.client.settings import ClientSettings
from postroom.contract import operations
from postroom.contract.actions import Action, Q, R
from postroom.contract.answers import parse_request
from postroom.contract.fleet import Agent, Mailbox, TenantQuota
from postroom.contract.operations import KeyCreated, Keys
from postroom.contract.tenants import ConnectLink, Revised, StoredTenant, TenantUsage
from postroom.contract.webhooks import WebhookSecret


class Admin:
    """Use it with `async with`. `key` defaults to POSTROOM_ADMIN_KEY, and then to POSTROOM_API_KEY.

    `tenant` may be None for a tenant's admin. Settings are a model or a mapping, as in the fleet file. With
    `if_revision`, a change raises `Conflict` if anyone has changed the tenant since `get_tenant` gave that revision.
    """

    def __init__(self, url: str | None = None, key: str | None = None, *, ca_file: Path | None = None) -> None:
        settings = ClientSettings.load()
        self._url, self._key = url or settings.url, key or settings.secret("ADMIN_KEY") or settings.api_key()
        self._ca_file = ca_file or settings.ca_file

    async def __aenter__(self) -> Self:
        self.connection = await Connection.open(self._url, self._key, ca_file=self._ca_file)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.connection.close()

    async def call(self, action: Action[Q, R], /, **fields: object) -> R:
        """Any action of `postroom.contract.operations`. A field that is None is left out."""
        request = parse_request(action.request, {name: value for name, value in fields.items() if value is not None})
        return await self.connection.call(action, request)

    async def get_tenant(self, tenant: str | None = None) -> StoredTenant:
        return await whole_tenant(self.call, tenant)

    async def put_tenant(
        self,
        tenant: str,
        quota: TenantQuota | Mapping[str, Any] | None = None,
        *,
        people: list[str] | None = None,
        if_revision: int | None = None,
    ) -> Revised:
        return await self.call(
            operations.PUT_TENANT, tenant=tenant, quota=quota, people=people, if_revision=if_revision
        )

    async def remove_tenant(self, tenant: str, *, if_revision: int | None = None) -> Revised:
        return await self.call(operations.REMOVE_TENANT, tenant=tenant, if_revision=if_revision)

    async def put_mailbox(
        self, tenant: str | None, id: str, settings: Mailbox | Mapping[str, Any], *, if_revision: int | None = None
    ) -> Revised:
        return await self.call(operations.PUT_MAILBOX, tenant=tenant, id=id, settings=settings, if_revision=if_revision)

    async def remove_mailbox(self, tenant: str | None, id: str, *, if_revision: int | None = None) -> Revised:
        return await self.call(operations.REMOVE_MAILBOX, tenant=tenant, id=id, if_revision=if_revision)

    async def put_agent(
        self, tenant: str | None, id: str, settings: Agent | Mapping[str, Any], *, if_revision: int | None = None
    ) -> Revised:
        return await self.call(operations.PUT_AGENT, tenant=tenant, id=id, settings=settings, if_revision=if_revision)

    async def remove_agent(self, tenant: str | None, id: str, *, if_revision: int | None = None) -> Revised:
        return await self.call(operations.REMOVE_AGENT, tenant=tenant, id=id, if_revision=if_revision)

    async def connect_link(self, tenant: str | None, id: str, *, return_url: str | None = None) -> ConnectLink:
        """A single-use link at which the mailbox's owner signs in or gives a password."""
        return await self.call(operations.CONNECT_LINK, tenant=tenant, id=id, return_url=return_url)

    async def usage(self, tenant: str | None = None) -> TenantUsage:
        return await self.call(operations.USAGE, tenant=tenant)

    async def key_create(self, agent: str, *, label: str | None = None, expires: datetime | None = None) -> KeyCreated:
        """`agent` is `<tenant>.<agent>`."""
        return await self.call(operations.KEY_CREATE, agent=agent, label=label, expires=expires)

    async def webhook_secret(self, agent: str, *, rotate: bool = False, overlap: float | None = None) -> WebhookSecret:
        """After `rotate`, the old secret signs too for `overlap` seconds, by default a day."""
        return await self.call(operations.WEBHOOK_SECRET, agent=agent, rotate=rotate, overlap=overlap)

    async def key_revoke(self, id: str) -> Keys:
        return await self.call(operations.KEY_REVOKE, id=id)


async def whole_tenant(call: Callable[..., Awaitable[StoredTenant]], tenant: str | None) -> StoredTenant:
    """All of it at one revision, however many answers that takes."""
    whole = page = await call(operations.GET_TENANT, tenant=tenant)
    while page.next:
        page = await call(operations.GET_TENANT, tenant=tenant, after=page.next)
        if page.revision != whole.revision:
            whole = page = await call(operations.GET_TENANT, tenant=tenant)
        whole.settings.mailboxes.update(page.settings.mailboxes)
        whole.settings.agents.update(page.settings.agents)
    return whole.model_copy(update={"next": None})
