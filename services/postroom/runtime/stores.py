"""Every stream and bucket, with its bounds. Policy creates them; the other services wait for them."""

from dataclasses import dataclass, field
from typing import Any

from postroom.contract import subjects
from postroom.contract.errors import Invalid
from postroom.runtime.bus import Bus, JetStreamError
from postroom.runtime.service import retry_until_available

FORMAT = 1
"""The version of what is stored. A release refuses to open a later one."""

DAY = 86400
MEMBERSHIP_SECONDS = 8
UPLOAD_SECONDS = 3600
SENDER_CONSUMER = "senders"
_NO_STREAM = 10059


def nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


@dataclass(frozen=True)
class Stream:
    name: str
    share: float
    """Its part of the fleet's storage."""
    max_age: float = 0
    config: dict[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Bucket:
    """A stream in the layout of a NATS key-value bucket, so that `nats kv` can read it."""

    name: str
    share: float
    max_age: float = 0
    mirrored: bool = False

    @property
    def prefix(self) -> str:
        return f"$KV.{self.name}."

    @property
    def stream(self) -> Stream:
        config = {"subjects": [f"{self.prefix}>"], "max_msgs_per_subject": 1, "allow_rollup_hdrs": True}
        if self.mirrored:
            config["republish"] = {"src": f"{self.prefix}>", "dest": subjects.changed(self.name)}
        return Stream(f"KV_{self.name}", self.share, self.max_age, config)


EVENTS = Stream(
    "EVENTS",
    0.40,
    7 * DAY,
    {
        "subjects": [f"{subjects.STORED_EVENTS}.>", f"{subjects.DIRECT_EVENTS}.>"],
        "republish": {"src": f"{subjects.STORED_EVENTS}.>", "dest": f"{subjects.EVENTS}.>"},
        "allow_rollup_hdrs": True,
    },
)
OUTBOX = Stream("OUTBOX", 0.005, 0, {"subjects": ["outbox.>"], "retention": "workqueue"})
AUDIT = Stream(
    "AUDIT",
    0.12,
    90 * DAY,
    # A subject is one actor's entries of one kind, so a flood pushes out only more of the same.
    {
        "subjects": ["audit.>"],
        "discard": "old",
        "max_msgs_per_subject": 100_000,
        "deny_delete": True,
        "deny_purge": True,
    },
)

REGISTRY = Bucket("registry", 0.005, mirrored=True)
"""`tenant.<tenant>`, `key.<key id>`, `pause.<target>` and `removed.<target>`."""
FLEET = Bucket("fleet", 0.02)
"""Each tenant's part of the fleet file, in chunks."""
MEMBERS = Bucket("members", 0.001, MEMBERSHIP_SECONDS)
"""`<service>.<id>` for each live worker and policy."""
CURSORS = Bucket("cursors", 0.01)
"""`<tenant>.<mailbox>.<folder digest>`."""
RECORDS = Bucket("outbox", 0.06, mirrored=True)
"""`<tenant>.<id>`: an OutboxRecord."""
BODIES = Bucket("bodies", 0.22)
"""`<tenant>.<mailbox>.<name>.<chunk>`: the bytes of outgoing mail."""
UPLOADS = Bucket("uploads", 0.09, UPLOAD_SECONDS)
ONCE = Bucket("once", 0.035, 90 * DAY)
"""`<tenant>.<mailbox>.<fingerprint digest>`: the reply that a mail has had."""
BUDGETS = Bucket("budgets", 0.015, 2 * DAY)
"""`<tenant>.<mailbox>.<what is counted>`."""
ASIDE = Bucket("aside", 0.01, 30 * DAY)
"""`<tenant>.<agent>.<mailbox>.<event id>`: events that an agent failed on five times."""
LOGINS = Bucket("logins", 0.001, mirrored=True)
"""`<key id>`: when the key was last used."""
LEASES = Bucket("leases", 0.008, DAY)
"""Keys start with `<tenant>.`."""

BUCKETS = (REGISTRY, FLEET, MEMBERS, CURSORS, RECORDS, BODIES, UPLOADS, ONCE, BUDGETS, ASIDE, LOGINS, LEASES)
STREAMS = (*(bucket.stream for bucket in BUCKETS), EVENTS, AUDIT, OUTBOX)


def stream_config(stream: Stream, storage_bytes: int, replicas: int) -> dict[str, Any]:
    return {
        "name": stream.name,
        "storage": "file",
        "discard": "new",  # A full store refuses the write, and the writer waits. Nothing stored is pushed out.
        "max_bytes": int(storage_bytes * stream.share),
        "max_age": nanoseconds(stream.max_age),
        "num_replicas": replicas,
        "metadata": {"postroom_format": str(FORMAT)},
    } | stream.config


async def ensure_stream(bus: Bus, config: dict[str, Any]) -> None:
    """Create the stream, or bring it in line with `config`."""
    name = config["name"]
    try:
        found = await bus.api(f"STREAM.INFO.{name}")
    except JetStreamError as error:
        if error.number != _NO_STREAM:
            raise
        await bus.api(f"STREAM.CREATE.{name}", config)
        return
    _check_format(found)
    # NATS would drop what no longer fits, so a lowered bound stops at what is stored.
    config = config | {"max_bytes": max(config["max_bytes"], found["state"]["bytes"])}
    if any(found["config"].get(key) != value for key, value in config.items() if key != "metadata"):
        await bus.api(f"STREAM.UPDATE.{name}", config)


async def wait_for_stores(bus: Bus) -> None:
    """Return once policy has created the stores, of which OUTBOX is the last."""
    _check_format(
        await retry_until_available(lambda: bus.api(f"STREAM.INFO.{OUTBOX.name}"), "policy to create the stores")
    )


def _check_format(info: dict[str, Any]) -> None:
    config = info["config"]
    stored = config.get("metadata", {}).get("postroom_format")
    if stored is None:
        raise Invalid(f"The stream {config['name']} is not Postroom's. Give Postroom a NATS account of its own.")
    if int(stored) > FORMAT:
        raise Invalid(f"The stream {config['name']} has format {stored}, and this release reads {FORMAT}. Upgrade it.")
