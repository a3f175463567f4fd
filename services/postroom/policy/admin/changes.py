"""What applying a fleet, or one edit, would change. No I/O."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from postroom.contract.fleet import Tenant
from postroom.contract.operations import Change
from postroom.contract.wire import Model
from postroom.runtime.tenant_record import TenantEdit

Kind = Literal["mailbox", "agent"]
_ORDER = ("remove", "add", "update")
_NOTHING = Tenant()


def changes(before: Mapping[str, Tenant], after: Mapping[str, Tenant | None]) -> list[Change]:
    """`after` holds only the tenants that are replaced, with None for one that is removed."""
    found: list[Change] = []
    for name, new in after.items():
        old = before.get(name)
        if (old is None) != (new is None):
            found.append(Change(change="add" if old is None else "remove", kind="tenant", name=name))
        elif old and new:
            found += _of_tenant(name, old, new)
        old, new = old or _NOTHING, new or _NOTHING
        found += _among("mailbox", name, old.mailboxes, new.mailboxes)
        found += _among("agent", name, old.agents, new.agents)
    return sorted(found, key=lambda change: _ORDER.index(change.change))


def changes_by(name: str, tenant: Tenant, edit: TenantEdit) -> list[Change]:
    """As `changes`, for one edit. Only the mailboxes and agents that the edit names are compared."""

    def among(kind: Kind, old: Mapping[str, Model], new: Mapping[str, Model | None]) -> Iterator[Change]:
        before = {id: old[id] for id in new if id in old}
        return _among(kind, name, before, {id: settings for id, settings in new.items() if settings})

    return [
        *_of_tenant(name, tenant, edit.own_settings_on(tenant)),
        *among("mailbox", tenant.mailboxes, edit.mailboxes),
        *among("agent", tenant.agents, edit.agents),
    ]


def _of_tenant(tenant: str, old: Tenant, new: Tenant) -> Iterator[Change]:
    before, after = (each.model_dump(mode="json", include={"quota", "people"}) for each in (old, new))
    if details := list(_differences("", before, after)):
        yield Change(change="update", kind="tenant", name=tenant, details=details)


def _among(kind: Kind, tenant: str, old: Mapping[str, Model], new: Mapping[str, Model]) -> Iterator[Change]:
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            yield Change(change="add" if name in new else "remove", kind=kind, name=f"{tenant}.{name}")
        elif old[name] != new[name]:
            details = list(_differences("", old[name].model_dump(mode="json"), new[name].model_dump(mode="json")))
            if details:
                yield Change(change="update", kind=kind, name=f"{tenant}.{name}", details=details[:50])


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{path}.{key}" if path else key, old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(_shown(old)) + len(_shown(new)) > 160:
        was, now = set(map(_shown, old)), set(map(_shown, new))
        edits = [*(f"+{item}" for item in sorted(now - was)), *(f"-{item}" for item in sorted(was - now))]
        if old != new:
            yield f"{path}: {' '.join(edits)[:2000] or 'reordered'}"
    elif old != new:
        yield f"{path}: {_shown(old)} -> {_shown(new)}"


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
