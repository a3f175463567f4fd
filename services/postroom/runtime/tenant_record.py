"""How a tenant is stored: all of it in a blob, and its latest edits in the small head that names the blob. No I/O.

A service that has the revision before an edit applies only that edit, however large the tenant is.
"""

from collections.abc import Mapping
from typing import Self, TypeVar

from pydantic import Field

from postroom.contract.fleet import Agent, Mailbox, Tenant, TenantQuota
from postroom.contract.wire import BlobRef, Model

T = TypeVar("T")
_LEAST_EDIT_BYTES = 2 * 1024
_MOST_EDIT_BYTES = 32 * 1024


class TenantEdit(Model):
    """None removes a mailbox or an agent. An edit can be applied twice."""

    mailboxes: dict[str, Mailbox | None] = Field(default_factory=dict)
    agents: dict[str, Agent | None] = Field(default_factory=dict)
    quota: TenantQuota | None = None
    people: tuple[str, ...] | None = None
    last_event: int = 0
    """The sequence number in EVENTS after which the feed of a new grant starts."""

    def own_settings_on(self, tenant: Tenant) -> Tenant:
        """The tenant with the edit's quota and people."""
        people = tenant.people if self.people is None else self.people
        return tenant.model_copy(update={"quota": self.quota or tenant.quota, "people": people})


class TenantRecord(Model):
    tenant: Tenant
    feed_starts: dict[str, dict[str, int]] = Field(default_factory=dict)
    """By agent and mailbox: the sequence number in EVENTS after which its feed starts."""
    is_from_api: bool = False
    """Whether `put_tenant` made it, so that no fleet file prunes it."""
    revision: int = Field(0, exclude=True)
    """That of its head."""

    def edited(self, edit: TenantEdit) -> Self:
        tenant = self.tenant
        starts = {name: agent and self._starts(name, agent, edit.last_event) for name, agent in edit.agents.items()}
        parts = {"mailboxes": _merged(tenant.mailboxes, edit.mailboxes), "agents": _merged(tenant.agents, edit.agents)}
        tenant = edit.own_settings_on(tenant).model_copy(update=parts)
        return self.model_copy(update={"tenant": tenant, "feed_starts": _merged(self.feed_starts, starts)})

    def replaced(self, tenant: Tenant, last_event: int) -> Self:
        starts = {name: self._starts(name, agent, last_event) for name, agent in tenant.agents.items()}
        return self.model_copy(update={"tenant": tenant, "feed_starts": starts})

    def _starts(self, name: str, agent: Agent, last_event: int) -> dict[str, int]:
        """A feed starts where its grant was first made, and a later change does not move that."""
        known = self.feed_starts.get(name, {})
        return {mailbox: known.get(mailbox, last_event) for mailbox in agent.readable()}


class TenantHead(BlobRef):
    edits: list[tuple[int, str]] = Field(default_factory=list)
    """Oldest first: the revision that each follows, and its JSON. The blob may hold the first of them already."""

    @classmethod
    def of(cls, blob: BlobRef, revision: int, edit: TenantEdit | None) -> Self:
        """For a new blob. If a small edit led to it, services need not read it."""
        head = cls(**blob.model_dump())
        return (edit and head.with_edit(revision, edit)) or head

    @property
    def blob(self) -> BlobRef:
        return BlobRef(name=self.name, size=self.size, sha256=self.sha256)

    def with_edit(self, revision: int, edit: TenantEdit) -> Self | None:
        """None if the edits have grown so long that it is time for a new blob."""
        edits = [*self.edits, (revision, edit.model_dump_json(exclude_defaults=True))]
        room = min(max(self.size // 4, _LEAST_EDIT_BYTES), _MOST_EDIT_BYTES)
        return self.model_copy(update={"edits": edits}) if sum(len(text) for _, text in edits) <= room else None

    def edits_after(self, revision: int | None) -> list[TenantEdit]:
        """Those that lead from `revision` to here, or none if the head does not reach back so far. For None, all."""
        follows = [after for after, _ in self.edits]
        start = 0 if revision is None else follows.index(revision) if revision in follows else len(follows)
        return [TenantEdit.model_validate_json(text) for _, text in self.edits[start:]]


def _merged(values: dict[str, T], changes: Mapping[str, T | None]) -> dict[str, T]:
    """A copy, because other tasks and threads may be reading the old one."""
    merged = dict(values) if changes else values
    for name, value in changes.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = value
    return merged
