"""Just enough of NATS, SMTP and IMAP to tell when a service is at a step that matters.

"before X" is the moment when the request for X is on its way. "after X" is when X is done, and its answer is on its
way. A protocol reads one frame at a time, and names the moments that come with it.
"""

import json
import re
from asyncio import IncompleteReadError, StreamReader
from typing import NamedTuple


class Frame(NamedTuple):
    data: bytes
    withheld: str | None = None
    """The moment just before it is passed on."""
    passed: str | None = None
    """The moment just after."""


class Publication(NamedTuple):
    service: str
    subject: bytes
    """A pattern."""
    holding: bytes = b""


TURN_STEPS = {
    "noting mail": Publication("worker", rb"\$KV\.turns\..+"),
    "reserving": Publication("policy", rb"\$KV\.turns\..+", b'"content":null'),
    "claiming": Publication("policy", rb"\$KV\.turns\..+", b'"content":{'),
    "setting a timer": Publication("policy", rb"\$KV\.turns\..+", b'"reason":"no_reply"'),
    "finishing a turn": Publication("policy", rb"\$KV\.turns\..+", b'"claim":null'),
    "cancelling": Publication("policy", rb"\$KV\.outbox\..+", b'"state":"cancelled"'),
    "extending a claim": Publication("gateway", rb"postroom\.api\..+\.extend"),
    "relaying a reply": Publication("gateway", rb"postroom\.api\..+\.reply"),
    "claiming posts": Publication("webhooks", rb"policy\.webhooks\.claim"),
    "settling a post": Publication("webhooks", rb"policy\.webhooks\.settle"),
}
NATS_STEPS = {
    "store": Publication("worker", rb"event\.[^.]+\.[^.]+\.message"),
    "cursor": Publication("worker", rb"\$KV\.cursors\..+"),
    "commit": Publication("policy", rb"\$KV\.outbox\..+", b'"wake"'),
    "wake-up": Publication("policy", rb"outbox\..+"),
    "feed ack": Publication("policy", rb"\$JS\.ACK\.EVENTS\..+", b"+ACK"),
    **TURN_STEPS,
    "sending": Publication("sender", rb"\$KV\.outbox\..+", b'"state":"sending"'),
    "outcome": Publication("sender", rb"\$KV\.outbox\..+", b'"state":"sent"'),
    "outbox ack": Publication("sender", rb"\$JS\.ACK\.OUTBOX\..+", b"+ACK"),
}
IMAP_STEPS = {"fetch": re.compile(rb"\S+ UID FETCH .*BODY\.PEEK\[\]"), "flag": re.compile(rb"\S+ UID STORE ")}

MOMENTS = {
    **{f"{when} {step}": how.service for step, how in NATS_STEPS.items() for when in ("before", "after")},
    **{f"{when} {step}": "worker" for step in IMAP_STEPS for when in ("before", "after")},
    **dict.fromkeys(("before DATA", "after DATA", "before the final dot", "before 250", "after 250"), "sender"),
}
"""Each moment, and the service that is then at work."""


class Opaque:
    """Any protocol, with no moments."""

    async def request(self, source: StreamReader) -> Frame:
        if data := await source.read(2**18):
            return Frame(data)
        raise IncompleteReadError(data, None)

    answer = request


class Nats:
    def __init__(self) -> None:
        self._service = ""
        self._asked: dict[bytes, str] = {}
        """Steps, by the subject of the answer that they wait for."""

    async def request(self, client: StreamReader) -> Frame:
        line = await client.readuntil(b"\r\n")
        verb, *words = line.split()
        if verb == b"CONNECT":  # The gateway has no user, and logs in with its callers' keys.
            self._service = json.loads(line.removeprefix(verb)).get("user", "gateway").partition("-")[0]
        if verb not in (b"PUB", b"HPUB"):
            return Frame(line)
        payload = await client.readexactly(int(words[-1]) + 2)
        subject, *reply = words[: -1 if verb == b"PUB" else -2]
        outgoing = payload.partition(b'"unannounced"')[0]  # The rest of a record repeats earlier states.
        for step, how in NATS_STEPS.items():
            if how.service == self._service and re.fullmatch(how.subject, subject) and how.holding in outgoing:
                self._asked |= dict.fromkeys(reply, step)
                return Frame(line + payload, f"before {step}", None if reply else f"after {step}")
        return Frame(line + payload)

    async def answer(self, server: StreamReader) -> Frame:
        line = await server.readuntil(b"\r\n")
        verb, *words = line.split()
        if verb == b"INFO":  # Told of the cluster's own addresses, a client would go round the proxy.
            info = json.loads(line.removeprefix(verb))
            info.pop("connect_urls", None)
            return Frame(b"INFO %b\r\n" % json.dumps(info).encode())
        if verb not in (b"MSG", b"HMSG"):
            return Frame(line)
        step = self._asked.pop(words[0], None)
        return Frame(line + await server.readexactly(int(words[-1]) + 2), step and f"after {step}")


class Smtp:
    def __init__(self) -> None:
        self._in_data = self._ended = False

    async def request(self, client: StreamReader) -> Frame:
        line = await client.readuntil(b"\r\n")
        if not self._in_data:
            return Frame(line, "before DATA" if line.upper() == b"DATA\r\n" else None)
        if line != b".\r\n":
            return Frame(line)
        self._in_data, self._ended = False, True
        return Frame(line, "before the final dot")

    async def answer(self, server: StreamReader) -> Frame:
        line = await server.readuntil(b"\r\n")
        ended, self._ended = self._ended, False
        if line.startswith(b"354"):
            self._in_data = True
            return Frame(line, "after DATA")
        return Frame(line, "before 250", "after 250") if ended and line.startswith(b"250") else Frame(line)


class Imap:
    def __init__(self) -> None:
        self._asked: dict[bytes, str] = {}
        """Steps, by the tag of their command."""

    async def request(self, client: StreamReader) -> Frame:
        line = await client.readuntil(b"\r\n")
        for step, command in IMAP_STEPS.items():
            if command.match(line):
                self._asked[line.partition(b" ")[0]] = step
                return Frame(line, f"before {step}")
        return Frame(line)

    async def answer(self, server: StreamReader) -> Frame:
        line = await server.readuntil(b"\r\n")
        step = self._asked.pop(line.partition(b" ")[0], None)
        return Frame(line, step and f"after {step}")
