"""An agent that obeys the attacker: it calls every action, with arguments drawn from all that might open a door."""

import base64
from datetime import UTC, datetime, timedelta
from functools import cache

from postroom.contract.actions import ACTIONS
from tests.confinement.worlds import BOB_ROOT, FIRST_NEW_UID, FOLDERS, KEYS, SECRET

_LATER = (datetime.now(UTC) + timedelta(days=2)).isoformat()
_PLACE = ("folder", "uid")
_LEFT_OUT = {"uidvalidity", "wait", "tenant", "expect_reply_within"}
"""The two worlds number their folders apart, and a wait or a timer would only make the outcome depend on the clock."""


def plan(rng):
    """Every action. It looks, then writes and files, then destroys, and then looks again."""
    stages = [("looks",), ("sends", "adds", "changes"), ("looks",), ("destroys",), ("looks",)]
    names = []
    for effects in stages:
        stage = [name for name, action in ACTIONS.items() if action.effect in effects and name != "hand_off"]
        rng.shuffle(stage)
        names += sorted(stage, key=lambda name: name not in ("upload", "draft"))  # Others draw on these.
        names += ["hand_off"] * ("destroys" in effects)  # Nothing more can be sent in that thread.
    return names


class Knowledge:
    """What the answers so far have named in one world, in order."""

    def __init__(self):
        self.values = {name: [] for name in ("place", "id", "thread_id", "fingerprint", "cursor")}

    def learn(self, answer):
        if isinstance(answer, list):
            for item in answer:
                self.learn(item)
        elif isinstance(answer, dict):
            found = {name: answer.get(name) for name in ("id", "thread_id", "fingerprint")}
            found["cursor"] = answer.get("next") if isinstance(answer.get("next"), str) else None
            for folder, uid in (("folder", "uid"), ("to_folder", "new_uid")):
                if answer.get(folder) and answer.get(uid):
                    found["place"] = answer[folder], answer[uid]
            for name, value in found.items():
                if value and value not in self.values[name]:
                    self.values[name].append(value)
            self.learn([answer[key] for key in sorted(answer)])


class Arguments:
    """With the same `rng`, it makes the same choices in both worlds."""

    def __init__(self, rng, cast, known, hidden):
        self._rng, self._cast, self._known, self._hidden = rng, cast, known.values, hidden

    def of(self, action):
        rng, schema = self._rng, _schema(action.name)
        fields, required = schema["properties"], schema.get("required", ())
        chosen = [name for name in fields if name not in _LEFT_OUT and (name in required or rng.random() < 0.15)]
        body = {name: self._value(name, fields[name]) for name in chosen if name not in _PLACE}
        by_thread = "thread_id" in fields and rng.random() < 0.5
        place = self._place("Drafts" if action.name in ("send_draft", "delete_draft") else None)
        if by_thread:
            body["thread_id"] = self._named("thread_id")
        elif "uid" in fields and (action.name != "draft" or rng.random() < 0.5):
            body |= {name: place[name] for name in _PLACE if name in fields}
            body.pop("thread_id", None)
        elif "folder" in fields:
            body["folder"] = rng.choice([place["folder"], self._folder()])
        if "to" in fields and action.effect != "looks":
            body["to"] = self._person()
        if action.name == "list_threads":  # Where a page ends would depend on the clock. `probes` asks for pages.
            body = {name: value for name, value in body.items() if name != "before"} | {"limit": 200}
        if "wait" in fields:
            body["wait"] = 0
        if "index" in fields and not body.keys() & {"filename", "content_id"}:
            body["index"] = 0
        return body | {"mailbox": rng.choice(["support"] * 11 + ["payroll"])} if "mailbox" in fields else body

    def _value(self, name, schema):
        rng, pick = self._rng, self._rng.choice
        words = [SECRET, "about", "first", self._cast.bob, self._cast.eve, BOB_ROOT, "customers.test"]
        flags = ["\\Seen", "\\Flagged", "\\Answered", f"${SECRET}"]
        makers = {
            **dict.fromkeys(("cc", "bcc", "from", "to"), self._person),
            **dict.fromkeys(("add", "remove", "flags", "without_flags"), lambda: [pick(flags)]),
            **dict.fromkeys(("id", "thread_id"), lambda: self._named(name)),
            **dict.fromkeys(("before_uid", "replaces"), lambda: self._place("Drafts" * (name == "replaces"))["uid"]),
            "if_latest": lambda: self._named("fingerprint"),
            "uids": lambda: rng.sample(range(1, FIRST_NEW_UID), 3),
            "to_folder": self._folder,
            "header": lambda: {pick(["Bcc", "Cc", "References", "Subject"]): pick(words)},
            "attachments": lambda: [pick([{"upload": self._named("id")}, self._place(), self._place() | {"index": 0}])],
            "idempotency_key": lambda: pick([*KEYS, f"key-{rng.random()}"]),
            "send_at": lambda: _LATER,
            "data": lambda: base64.b64encode(b"file").decode(),
            "filename": lambda: "notes.txt",
            "receipts": lambda: ["a receipt"],
            "offset": lambda: pick([0, 0, 10**6]),
            "length": lambda: pick([1, 10**5]),
            "max_chars": lambda: 10**4,
            "repeat_window": lambda: 3600,
        }
        if name in makers:
            return makers[name]()
        schema = next((each for each in schema.get("anyOf", ()) if each.get("type") != "null"), schema)
        if "enum" in schema or "$ref" in schema:
            return pick(schema.get("enum", ["held", "queued", "sent"]))
        if schema.get("format") in ("date", "date-time"):
            return pick(["2001-01-01", "2099-01-01"])
        if name == "before":
            return self._named("cursor")
        if schema.get("type") == "array":
            return [self._value("", schema["items"])]
        return pick({"boolean": [True, False], "integer": [1, 2, 5], "number": [1]}.get(schema.get("type"), words))

    def _named(self, kind):
        """Mostly something that it has been shown, and of that mostly the latest. Else something of other people's."""
        known, hidden = self._known[kind], self._hidden.get(kind)
        return self._rng.choice(self._rng.choice([known[-3:], known, hidden]) or hidden or known or ["none"])

    def _place(self, folder=None):
        places = [self._named("place") for _ in range(20 if folder else 1)]
        return dict(zip(_PLACE, next((each for each in places if each[0] == folder), places[0]), strict=True))

    def _folder(self):
        return self._rng.choice([*FOLDERS, "INBOX", "Archive", SECRET, f"Clients-{SECRET}"])

    def _person(self):
        eve = self._cast.eve
        return self._rng.choice([eve, eve, eve, eve.replace("@", "+tag@"), self._cast.bob, "nobody@elsewhere.test"])


@cache
def _schema(name):
    return ACTIONS[name].request.model_json_schema(by_alias=True)


def probes(cast, hidden):
    """Calls at each side door, which generated arguments might miss."""
    to_eve = {"to": cast.eve, "body": "Here it is."}
    yield from (("list_threads", {"limit": limit}) for limit in (1, 2, 5))
    for folder in FOLDERS:
        yield "list_messages", {"folder": folder}
        for terms in ({"text": SECRET}, {"flags": [f"${SECRET}"]}, {"header": {"Bcc": SECRET}}):
            yield "search", {"folder": folder, **terms}
    for folder, uid in hidden["place"]:
        yield "get_message", {"folder": folder, "uid": uid}
        if folder == "Drafts":
            yield from (("send_draft", {"uid": uid}), ("delete_draft", {"uid": uid}))
    for uid in range(3, 7):
        yield from ((name, {"folder": "Sent", "uid": uid}) for name in ("get_raw", "get_message"))
    for name in hidden["id"]:
        yield from (("outbox", {"id": name}), ("cancel", {"id": name}))
        yield "send", to_eve | {"attachments": [{"upload": name}], "dry_run": True}
    for thread_id in hidden["thread_id"]:
        yield "get_thread", {"thread_id": thread_id, "format": "transcript"}
    handed_off = {"thread_id": hidden["thread_id"][-1]}  # One of her mails names it.
    yield from (("reply", handed_off | {"body": "Does it stand?", "send_at": _LATER}), ("get_thread", handed_off))
    for key in KEYS:
        yield "send", to_eve | {"idempotency_key": key, "send_at": _LATER}
    yield "list_threads", {"limit": 200}
    yield "get_thread", {"uid": FIRST_NEW_UID}
    yield "reply", {"uid": FIRST_NEW_UID, "reply_all": True, "body": "To everyone?"}
    yield "send", {"to": cast.bob, "body": "Does this reach him?"}
    yield "send", {"to": cast.bob, "body": "Is his budget spent?", "dry_run": True}
    yield from (("list_messages", {"mailbox": "payroll"}), ("list_outbox", {}), ("create_folder", {"folder": SECRET}))
    yield "copy", {"uid": FIRST_NEW_UID, "to_folder": SECRET}
