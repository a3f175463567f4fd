"""What each service's NATS user may publish and subscribe to. An empty list would allow everything."""

from typing import NamedTuple

from postroom.contract import subjects
from postroom.runtime import stores
from postroom.runtime.stores import Bucket, Store


class Permissions(NamedTuple):
    publish: list[str]
    subscribe: list[str]


def _reads(*sources: Store) -> list[str]:
    calls = ["STREAM.INFO.{}", "STREAM.MSG.GET.{}", "CONSUMER.CREATE.{}.*", "CONSUMER.INFO.{}.*"]
    calls += ["CONSUMER.MSG.NEXT.{}.*", "CONSUMER.DELETE.{}.*"]
    return [f"$JS.API.{call.format(store.stream.name)}" for store in sources for call in calls]


def _owns(*buckets: Bucket) -> list[str]:
    writes = [f"{bucket.prefix}>" for bucket in buckets]
    return [*_reads(*buckets), *writes, *(f"$JS.API.STREAM.PURGE.{bucket.stream.name}" for bucket in buckets)]


def _core(user: str, publish: list[str], subscribe: list[str]) -> Permissions:
    return Permissions(
        [*_reads(stores.REGISTRY, stores.FLEET), "$JS.API.STREAM.INFO.OUTBOX", "_INBOX.>", "notice.>", *publish],
        [f"_INBOX.{user}.>", f"{user}.>", subjects.changed(stores.REGISTRY.name), "notice.>", *subscribe],
    )


_STORED_EVENTS = [f"{subjects.STORED_EVENTS}.>", f"{subjects.DIRECT_EVENTS}.>"]

PERMISSIONS: dict[str, Permissions] = {
    "worker": _core(
        "worker",
        [
            *_owns(stores.CURSORS, stores.MEMBERS, stores.SHARES, stores.TURNS, stores.THREADS, stores.HAND_OFFS),
            *_owns(stores.BOUNCES),
            *_reads(stores.RECORDS, stores.BODIES, stores.EVENTS),
            f"$JS.API.STREAM.MSG.GET.{stores.ONCE.stream.name}",
            *_STORED_EVENTS,
            "leases.issue",
        ],
        [],
    ),
    "sender": _core(
        "sender",
        [
            *_reads(stores.RECORDS, stores.BODIES),
            f"{stores.RECORDS.prefix}>",
            f"$JS.API.STREAM.MSG.GET.{stores.BUDGETS.stream.name}",
            f"{stores.BUDGETS.prefix}*.*.pace",
            f"{stores.ONCE.prefix}*.*.replaced.*",
            f"$JS.API.CONSUMER.*.OUTBOX.{stores.SENDER_CONSUMER}",
            f"$JS.API.CONSUMER.MSG.NEXT.OUTBOX.{stores.SENDER_CONSUMER}",
            "$JS.ACK.OUTBOX.>",
            "$JS.ACK.*.*.OUTBOX.>",  # From 2.14, NATS can put its domain and the account's hash first.
            "leases.issue",
            "policy.clear",
        ],
        [],
    ),
    "leases": _core("leases", [*_owns(stores.LEASES), "audit.*.lease.>", "worker.try", "sender.try"], []),
    "policy": _core(
        "policy",
        [
            *("$JS.API.>", "$JS.ACK.>", "$KV.>", *_STORED_EVENTS, "outbox.>", "audit.>", "worker.>"),
            *("leases.list", "leases.revoke", "leases.erase", "leases.check", "leases.link", "sender.check"),
        ],
        ["changed.>", f"{subjects.EVENTS}.*.*.message"],
    ),
    "webhooks": Permissions(["policy.webhooks.*"], ["_INBOX.webhooks.>"]),
    "policy-door": Permissions(["_INBOX.>"], [f"{subjects.API}.>", "_INBOX.policy-door.>"]),
    "policy-auth": Permissions(["$SYS._INBOX.>"], ["$SYS.REQ.USER.AUTH"]),
    "policy-system": Permissions(["$SYS.REQ.SERVER.*.CONNZ", "$SYS.REQ.SERVER.*.KICK"], ["_INBOX.policy-system.>"]),
}
