"""Render nats-server's configuration, the same for the local stack, Compose and Helm.

The layout is what keeps tenants apart. NATS does not check a reply subject against publish permissions, so agents
get an account with no JetStream and no service import: whatever reply subject one chooses, it names nothing in CORE.
"""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from postroom.contract.people import MAX_TOKEN_BYTES
from postroom.runtime.bus import LOGIN_SUFFIX
from postroom.runtime.permissions import PERMISSIONS, Permissions

CORE_USERS = ("worker", "policy", "sender", "leases", "webhooks")
OPTIONAL_USER = "webhooks"
"""Release 0.1.0 made no password for it, and a fleet without webhooks needs none."""
EVENTS = "postroom.events.>"
ROUTE_USER = "route"
# Streams bound themselves, and reserve those bounds without using them. Left to itself, NATS allows three quarters of
# the disk that is free at each start, and so would refuse its own streams once the disk had filled a little.
RESERVABLE_BYTES = 2**44


@dataclass(frozen=True)
class Variable:
    """A value that nats-server takes from its environment.

    It parses that value as configuration, so `1x`, `on` and `a#b` are not text. `new_password` is always safe.
    """

    name: str


Text = str | Variable


@dataclass(frozen=True)
class Credentials:
    passwords: Mapping[str, Text]
    """By service. Policy's four users share one."""
    callout_issuer: Text
    """The public key of policy's POSTROOM_CALLOUT_SEED."""


def from_environment(*, webhooks: bool = False) -> Credentials:
    users = [user for user in CORE_USERS if webhooks or user != OPTIONAL_USER]
    passwords = {user: Variable(f"POSTROOM_NATS_PASSWORD_{user.upper()}") for user in users}
    return Credentials(passwords, Variable("POSTROOM_CALLOUT_ISSUER"))


@dataclass(frozen=True)
class Tls:
    cert_file: str
    key_file: str
    ca_file: str | None = None


@dataclass(frozen=True)
class Cluster:
    routes: Sequence[Text]
    """`nats://route:PASSWORD@host:port` for each node. NATS fills in no variable inside a text, only a whole one."""
    password: Text
    name: str = "postroom"
    listen: str = "0.0.0.0:6222"
    advertise: Text | None = None
    tls: Tls | None = None


@dataclass(frozen=True)
class NatsNode:
    store_dir: str
    listen: str = "0.0.0.0:4222"
    monitor: str = "0.0.0.0:8222"
    name: Text = "postroom"
    """Must differ between the nodes of a cluster."""
    cluster: Cluster | None = None
    tls: Tls | None = None
    encryption_key: Text | None = None
    """Encrypts JetStream's files."""
    previous_encryption_key: Text | None = None
    """What is found under this key is moved to the present one."""
    max_store_bytes: int | None = None
    """What streams may reserve. By default it is three quarters of the disk that is free at the start."""


def new_password() -> str:
    """A password that reads as the same text in a variable, a URL and a configuration file."""
    return "p" + secrets.token_hex(24)


def render_nats_config(server: NatsNode | None, credentials: Credentials) -> str:
    """A whole configuration file or, with no `server`, the part that an existing cluster must add to its own."""
    settings = {**(_server(server) if server else {}), **_accounts(credentials)}
    return "".join(f"{name}: {_render(value, '')}\n" for name, value in settings.items() if value is not None)


def _server(server: NatsNode) -> dict[str, object]:
    return {
        "server_name": server.name,
        "listen": server.listen,
        "http": server.monitor,
        "ping_interval": "5s",  # A frozen replica is dropped, and so stops getting its share of the requests.
        "ping_max": 3,
        "max_control_line": MAX_TOKEN_BYTES + 1024,  # A login is one line, and the default is 4 KiB.
        "tls": server.tls and vars(server.tls),
        "jetstream": {
            "store_dir": server.store_dir,
            "max_file_store": server.max_store_bytes,
            "sync_interval": "always",  # What is acknowledged is on disk. The default is two minutes later.
            "key": server.encryption_key,
            "prev_key": server.previous_encryption_key,
            "cipher": server.encryption_key and "chachapoly",
        },
        "cluster": server.cluster and _cluster(server.cluster),
    }


def _cluster(cluster: Cluster) -> dict[str, object]:
    return {
        "name": cluster.name,
        "listen": cluster.listen,
        "advertise": cluster.advertise,
        "no_advertise": True,  # Clients keep the addresses that they were given, which the certificate names.
        "authorization": {"user": ROUTE_USER, "password": cluster.password},
        "routes": list(cluster.routes),
        "tls": cluster.tls and vars(cluster.tls),
    }


def _accounts(credentials: Credentials) -> dict[str, object]:
    logins = {name: {name + LOGIN_SUFFIX: allowed, name: _retired(name)} for name, allowed in PERMISSIONS.items()}
    del logins[OPTIONAL_USER][OPTIONAL_USER]  # Format 1 had no such service.
    if OPTIONAL_USER not in credentials.passwords:
        logins[OPTIONAL_USER] = {}

    def users(*names: str) -> list[dict[str, object]]:
        return [
            {
                "user": login,
                "password": credentials.passwords[name.partition("-")[0]],
                "permissions": {"publish": _only(allowed.publish), "subscribe": _only(allowed.subscribe)},
            }
            for name in names
            for login, allowed in logins[name].items()
        ]

    return {
        "accounts": {
            "CORE": {
                "jetstream": "enabled",
                "users": users(*CORE_USERS),
                "exports": [{"stream": EVENTS, "accounts": ["AGENTS"]}],
            },
            "AGENTS": {"users": users("policy-door"), "imports": [{"stream": {"account": "CORE", "subject": EVENTS}}]},
            "AUTH": {"users": users("policy-auth")},
            "SYS": {"users": users("policy-system")},
        },
        "system_account": "SYS",
        "authorization": {
            "timeout": 5,  # Clients give up sooner, which is how they tell a silent policy from a wrong key.
            "auth_callout": {
                "issuer": credentials.callout_issuer,
                "account": "AUTH",
                # Every login that is not named here is put to policy.
                "auth_users": [login for each in logins.values() for login in each],
            },
        },
    }


def _retired(name: str) -> Permissions:
    """For a service of format 1. It can learn that the format has changed, and say so, but takes no part any more."""
    return Permissions(["$JS.API.STREAM.INFO.KV_registry", "$JS.API.STREAM.INFO.OUTBOX"], [f"_INBOX.{name}.>"])


def _only(subjects: Sequence[str]) -> dict[str, object]:
    return {"allow": list(subjects)} if subjects else {"deny": [">"]}  # An empty allow list would allow everything.


def _render(value: object, indent: str) -> str:
    inner = indent + "  "
    match value:
        case Variable(name):
            return f"${name}"
        case dict():
            lines = [f"{inner}{key}: {_render(item, inner)}\n" for key, item in value.items() if item is not None]
            return f"{{\n{''.join(lines)}{indent}}}"
        case list():
            lines = [f"{inner}{_render(item, inner)}\n" for item in value]
            return f"[\n{''.join(lines)}{indent}]"
        case _:
            return json.dumps(value, ensure_ascii=False)
