"""Every stream and bucket, with its bounds. Policy creates them; the other services wait for them.

To add a store, give it a row here, and name it in `permissions.py` for each service but policy.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nats.js.api import StreamInfo

from postroom.contract import subjects
from postroom.contract.errors import Invalid, Unavailable
from postroom.runtime.bus import Bus, JetStreamError
from postroom.runtime.service import retry_until_available
from postroom.runtime.streams import nanoseconds as nanoseconds
from postroom.runtime.streams import stream_info

FORMAT = 2
"""The version of what is stored. A release refuses to open a later one, and migrates an earlier one."""

DAY = 86400
MEMBERSHIP_SECONDS = 8
UPLOAD_SECONDS = 3600
SENDER_CONSUMER = "senders"
RESTORING = "postroom_restoring"
"""In the metadata of OUTBOX until a restore has finished, and of any other stream while it is loaded."""
_NO_STREAM = 10059


@dataclass(frozen=True)
class Stream:
    name: str
    share: float
    """Its part of the fleet's storage."""
    max_age: float = 0
    config: dict[str, Any] = field(default_factory=dict, hash=False)
    holds: str = ""
    """What it holds, in an agent's words. Set for a store in which each tenant has a share."""
    divided: float = 1
    """The part of it that is divided into shares. The rest is for writes that are never refused."""

    @property
    def stream(self) -> "Stream":
        return self

    def subject_of(self, tenant: str) -> str:
        """The filter for all of the tenant's messages. Where a stream has several subjects, each is `<word>.>`."""
        first, *others = self.config["subjects"]
        return f"{'*.' if others else first.removesuffix('>')}{tenant}.>"


@dataclass(frozen=True)
class Bucket:
    """A stream in the layout of a NATS key-value bucket, so that `nats kv` can read it."""

    name: str
    share: float
    max_age: float = 0
    mirrored: bool = False
    holds: str = ""
    """As for a Stream. Every key of such a bucket starts with `<tenant>.`."""

    @property
    def prefix(self) -> str:
        return f"$KV.{self.name}."

    @cached_property
    def stream(self) -> Stream:
        config = {"subjects": [f"{self.prefix}>"], "max_msgs_per_subject": 1, "allow_rollup_hdrs": True}
        if self.mirrored:
            config["republish"] = {"src": f"{self.prefix}>", "dest": subjects.changed(self.name)}
        return Stream(f"KV_{self.name}", self.share, self.max_age, config, self.holds)


Store = Stream | Bucket


EVENTS = Stream(
    "EVENTS",
    0.36,
    7 * DAY,
    {
        "subjects": [f"{subjects.STORED_EVENTS}.>", f"{subjects.DIRECT_EVENTS}.>"],
        "republish": {"src": f"{subjects.STORED_EVENTS}.>", "dest": f"{subjects.EVENTS}.>"},
        "allow_rollup_hdrs": True,
    },
    holds="events",
)
"""Every event, with one consumer for each agent's feed."""
OUTBOX = Stream("OUTBOX", 0.005, 0, {"subjects": ["outbox.>"], "retention": "workqueue"})
"""Wake-ups for the senders, each with only the id of an Outgoing."""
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
    holds="the audit trail",
    divided=0.6,
)
"""The audit trail. It is the only store that drops its oldest entries when it is full."""

REGISTRY = Bucket("registry", 0.005, mirrored=True)
"""`tenant.<tenant>`, `key.<key id>`, `pause.<target>` and `removed.<target>`."""
FLEET = Bucket("fleet", 0.015)
"""Each tenant's part of the fleet file, in chunks."""
MEMBERS = Bucket("members", 0.001, MEMBERSHIP_SECONDS)
"""`<service>.<id>` for each live worker and policy."""
CURSORS = Bucket("cursors", 0.01)
"""`<tenant>.<mailbox>.<folder digest>`: how far the folder has been announced."""
RECORDS = Bucket("outbox", 0.06, mirrored=True, holds="the records of outgoing mail")
"""`<tenant>.<id>`: an OutboxRecord."""
BODIES = Bucket("bodies", 0.20, holds="unsent mail")
"""`<tenant>.<mailbox>.<name>.<chunk>`: the bytes of outgoing mail."""
BOUNCES = Bucket("bounces", 0.002, 30 * DAY, mirrored=True, holds="bounces")
"""`<tenant>.<mailbox>.<outgoing id>`: a Bounce that policy has yet to put on the Outgoing."""
UPLOADS = Bucket("uploads", 0.076, UPLOAD_SECONDS, holds="uploads")
"""Attachments on their way into a mail."""
ONCE = Bucket("once", 0.035, 90 * DAY, holds="the Once lock")
"""`<tenant>.<mailbox>.<fingerprint digest>`: the reply that a mail has had.
`<tenant>.<mailbox>.replaced.<digest>`: our Message-ID, by the one that the provider put in its place."""
BUDGETS = Bucket("budgets", 0.015, 2 * DAY, holds="budgets")
"""`<tenant>.<mailbox>.<what is counted>`: the budgets, and each mailbox's pace."""
DEAD_LETTERS = Bucket("aside", 0.01, 30 * DAY, holds="dead letters")
"""`<tenant>.<agent>.<mailbox>.<event id>`: events that an agent failed on five times."""
TURNS = Bucket("turns", 0.025, mirrored=True, holds="turns and timers")
"""`<tenant>.<mailbox>.<thread id>.<agent>`: a TurnRecord."""
THREADS = Bucket("threads", 0.035, holds="the thread index")
"""`<tenant>.<mailbox>.<folder digest>.<segment>`: the thread index."""
HAND_OFFS = Bucket("hand-offs", 0.005, 400 * DAY, holds="hand-offs")
"""`<tenant>.<mailbox>.<thread id>`: a HandOff."""
WEBHOOKS = Bucket("webhooks", 0.005, mirrored=True, holds="the webhooks' queues")
"""`<tenant>.<agent>`: a WebhookRecord."""
LOGINS = Bucket("logins", 0.001, mirrored=True)
"""`<key id>`: when the key was last used."""
TOKENS = Bucket("tokens", 0.002, DAY, mirrored=True, holds="logins by token")
"""`<tenant>.<token hash>`: what an OpenID Connect token says of its holder."""
LEASES = Bucket("leases", 0.008, DAY)
"""Who holds which lease, and the hashes of connect links. Keys start with `<tenant>.`."""
FEEDS = Bucket("feeds", 0.001)
"""`<tenant>.<agent>`: up to when the agent has finished its events."""
SHARES = Bucket("shares", 0.004)
"""`<tenant>.<stream>`: how many bytes the tenant has there."""

BUCKETS = tuple(each for each in globals().values() if isinstance(each, Bucket))
STREAMS = (EVENTS, *(bucket.stream for bucket in BUCKETS), AUDIT, OUTBOX)
"""In order of creation. EVENTS first gives up the room that new stores take.
OUTBOX is the last, so its format is that of the whole fleet."""
SHARED = tuple(stream for stream in STREAMS if stream.holds)
"""The stores in which each tenant has a share."""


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
    found = await _find(bus, config["name"])
    if found is None:
        await bus.api(f"STREAM.CREATE.{config['name']}", config)
        return
    # NATS would drop what no longer fits, so a lowered bound stops at what is stored.
    config = config | {"max_bytes": max(config["max_bytes"], found.state.bytes)}
    stored = found.config.as_dict() | {"metadata": {"postroom_format": str(_format_of(found))}}
    if any(stored.get(key) != value for key, value in config.items()):
        await bus.api(f"STREAM.UPDATE.{config['name']}", config)


async def stored_format(bus: Bus) -> int | None:
    """None until policy has created the stores."""
    found = await _find(bus, OUTBOX.name)
    stored = _format_of(found) if found else None
    bus.service.awaits_migration = stored not in (None, FORMAT)
    return stored


async def wait_for_stores(bus: Bus) -> None:
    async def check() -> None:
        if (found := await stored_format(bus)) != FORMAT:
            raise Unavailable(f"They have format {found}, and await their migration." if found else "There are none.")

    await retry_until_available(check, "policy to prepare the stores")


async def _find(bus: Bus, name: str) -> StreamInfo | None:
    """Raises `Invalid` for a stream that this release must not touch."""
    try:
        found = await stream_info(bus, name)
    except JetStreamError as error:
        if error.number == _NO_STREAM:
            return None
        raise
    if not (stored := _format_of(found)):
        raise Invalid(f"The stream {name} is not Postroom's. Give Postroom a NATS account of its own.")
    if RESTORING in (found.config.metadata or {}):
        raise Unavailable("A restore is under way. If it was cut short, run `postroom restore --replace` again.")
    if stored > FORMAT:
        raise Invalid(f"The stream {name} has format {stored}, and this release reads {FORMAT}. Upgrade it.")
    return found


def _format_of(info: StreamInfo) -> int:
    return int((info.config.metadata or {}).get("postroom_format", 0))
