"""How long a transcript takes, how long it is, and how much of that is spent on the worker's event loop."""

import asyncio
import json
import random
import statistics
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.policy import SMTP
from pathlib import Path

from postroom.client.connection import Connection
from postroom.contract.ids import MailboxRef
from postroom.mail.thread_links import thread_id_for
from tests.bench import usage
from tests.bench.rig import InvalidRun, Rig, address, mailboxes, running_rig

SIZES = (20, 125, 500)
QUOTED = 10
"""Each mail quotes this many before it, in its plain part and in its HTML."""
READS = 5
_WORDS = "the order parcel invoice arrived late please could you check when we will send it again today thanks".split()  # noqa: SIM905
_START = datetime(2024, 1, 1, tzinfo=UTC)


async def transcripts(folder: Path) -> dict:
    refs = mailboxes("desk", len(SIZES))
    async with running_rig(folder) as rig:
        chance = random.Random(1)
        texts = [[" ".join(chance.choices(_WORDS, k=60)) + "." for _ in range(size)] for size in SIZES]
        for ref, said in zip(refs, texts, strict=True):
            await asyncio.to_thread(_file, rig, ref, said)
        await rig.declare(refs)
        await rig.all_watched(len(refs))
        async with await Connection.open(rig.stack.nats_url, rig.key("desk")) as agent:
            threads = zip(refs, texts, strict=True)
            return {f"{len(said)} mails": await _time(rig, agent, ref, said) for ref, said in threads}


async def _time(rig: Rig, agent: Connection, ref: MailboxRef, said: list[str]) -> dict:
    request = {"mailbox": ref.mailbox, "thread_id": thread_id_for(_id(0)), "format": "transcript", "max_chars": 10**6}
    (worker,), seconds = rig.pids("worker")["worker"], []
    began = time.monotonic()
    await agent.ask("get_thread", json.dumps(request).encode())  # This logs in, and builds the index.
    first = time.monotonic() - began
    loop, stalls = usage.event_loop_seconds(worker), _stalls(rig)
    for _ in range(READS):
        began = time.monotonic()
        text = json.loads(await agent.ask("get_thread", json.dumps(request).encode()))["result"]["transcript"]
        seconds.append(time.monotonic() - began)
    if not all(words in text for words in said):
        raise InvalidRun("The transcript lacks a mail.")
    lines = [line for line in text.splitlines() if line and not line.startswith("⟦")]
    return {
        "first_ms": 1000 * first,
        "ms": 1000 * statistics.median(seconds),
        "event_loop_ms": 1000 * (usage.event_loop_seconds(worker) - loop) / READS,
        "loop_lags_over_100_ms": _stalls(rig) - stalls,
        "size_over_new_text": sum(map(len, lines)) / sum(map(len, said)),
        "size_with_labels": len(text) / sum(map(len, said)),
    }


def _stalls(rig: Rig) -> float:
    series = "postroom_event_loop_lag_seconds_bucket"
    text = rig.stack.scrape("worker")
    counts = {le: float(text.partition(f'{series}{{le="{le}"}} ')[2].split()[0]) for le in ("+Inf", "0.1")}
    return counts["+Inf"] - counts["0.1"]


def _file(rig: Rig, ref: MailboxRef, said: list[str]) -> None:
    with rig.stack.mail.imap(address(ref), None) as client:
        for number, mail in enumerate(_conversation(address(ref), said)):
            client.append("Sent" if number % 2 else "INBOX", mail, ["\\Seen"], _START + timedelta(minutes=number))


def _conversation(own: str, said: list[str]) -> Iterator[bytes]:
    people = ("ada@partner.test", own)
    for number in range(len(said)):
        mail, plain, html = EmailMessage(SMTP), "", ""
        mail["From"], mail["To"], mail["Message-ID"] = people[number % 2], people[1 - number % 2], _id(number)
        mail["Subject"] = "Re: " * bool(number) + "My order"
        if number:
            mail["References"] = " ".join(map(_id, dict.fromkeys([0, *range(max(number - QUOTED, 0), number)])))
        for earlier in range(max(number - QUOTED, 0), number + 1):
            wrote = f"On Mon, 1 Jan 2024 at 09:00, {people[1 - earlier % 2]} wrote:"
            quote = "".join(f"> {line}\n" for line in plain.splitlines())
            plain = said[earlier] + (f"\n\n{wrote}\n{quote}" if plain else "")
            html = f"<div>{said[earlier]}</div>" + (
                f"<br><div>{wrote}</div><blockquote>{html}</blockquote>" if html else ""
            )
        mail.set_content(plain)
        mail.add_alternative(html, "html")
        yield mail.as_bytes()


def _id(number: int) -> str:
    return f"<mail-{number}@partner.test>"
