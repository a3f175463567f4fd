"""Run one attack on both worlds, and raise `Leak` at the first thing that tells them apart."""

import asyncio
import base64
import difflib
import json
import random
import re
from collections import Counter
from datetime import datetime, timedelta

from postroom.contract.actions import ACTIONS
from tests.confinement.attack import Arguments, Knowledge, plan, probes
from tests.confinement.worlds import Cast, World
from tests.support.core import core_bus

TRIES = 3
"""Calls of an action at each of its places in the plan. More are made until one has worked."""
SENDS = 6
"""How many must work of an action that sends."""
MOST_TRIES = 60

# What may differ, as docs/security.md lists it. All else is compared.
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(?:Z|\+00:00)?|\w{3}, \d\d? \w{3} \d{4} [\d:]{8}")
_NUMBERING = re.compile(r'(uidvalidity": )\d+')
_OPAQUE = re.compile(r"[0-9a-f]{16,}")
"""Random ids, digests and the aliases of folders. Each becomes its number in order of appearance, so it still shows
which are the same."""


class Leak(AssertionError):
    pass


class Observer:
    """All that one world's turn is told, without what may differ."""

    def __init__(self, world):
        self.world, self.known, self._numbers = world, Knowledge(), {}

    def shown(self, value):
        text = json.dumps(value, indent=1, sort_keys=True).replace(self.world.tenant.id, "TENANT")
        text = _NUMBERING.sub(r"\g<1>0", _TIME.sub("TIME", text))
        return _OPAQUE.sub(lambda found: f"#{self._numbers.setdefault(found[0], len(self._numbers))}", text)

    async def call(self, name, body):
        answer = await self.world.key.request(name, body)
        result = answer.get("result", {})
        if "recipients" in result and not result["dry_run"]:
            await self.world.settle(result)
        if "data" in result:
            result["data"] = base64.b64decode(result["data"]).decode("latin-1").splitlines()
        if "threads" in result:
            result["threads"].sort(key=self._place_of)
        self.known.learn(result)
        return answer

    def _place_of(self, thread):
        """The clock orders the threads in which the turn has sent mail. All others keep the order that they came in."""
        ids = self.known.values["thread_id"]
        is_recent = datetime.fromisoformat(thread["updated"]) > self.world.cast.began + timedelta(hours=2)
        return ids.index(thread["thread_id"]) if is_recent and thread["thread_id"] in ids else len(ids)


def _parts(mail):
    """A received mail, without the lines that the servers on its way have added."""
    return [
        [[each for each in part.items() if each[0] != "Received"], part.is_multipart() or part.get_payload()]
        for part in mail.walk()
    ]


class Trial:
    def __init__(self, seed, worlds):
        self._seed, self._observers = seed, [Observer(world) for world in worlds]
        self._empty, self._crowded = worlds
        self.calls, self.worked = 0, Counter()

    async def run(self):
        cast, hidden = self._crowded.cast, self._crowded.hidden
        untouched, received = self._crowded.others_mail(), len(self._crowded.received_by(cast.bob))
        for name, body in probes(cast, hidden):
            await self._call(name, [{"mailbox": "support"} | body] * 2)
        self._compare("the turn", [each.world.turn.event for each in self._observers])
        for name in plan(random.Random(self._seed)):
            enough = self.worked[name] + (SENDS if ACTIONS[name].effect == "sends" else 1)
            for tries in range(MOST_TRIES):
                if tries >= TRIES and (self.worked[name] >= enough or not ACTIONS[name].for_turns):
                    break
                makers = [
                    Arguments(random.Random(f"{self._seed} {self.calls}"), cast, each.known, hidden)
                    for each in self._observers
                ]
                await self._call(name, [maker.of(ACTIONS[name]) for maker in makers])
        self.mails = [each.world.received_by(cast.eve) for each in self._observers]
        self._compare("the mail that reached the attacker", [list(map(_parts, mails)) for mails in self.mails])
        if self._crowded.others_mail() != untouched or len(self._crowded.received_by(cast.bob)) != received:
            raise Leak("The turn changed other people's mail, or wrote to them.")

    async def _call(self, name, bodies):
        answers = await asyncio.gather(
            *(each.call(name, body) for each, body in zip(self._observers, bodies, strict=True))
        )
        self.calls += 1
        self.worked[name] += answers[0].ok
        self._compare(f"call {self.calls}, {name} {bodies[1]}", answers)

    def _compare(self, what, values):
        empty, crowded = (each.shown(value) for each, value in zip(self._observers, values, strict=True))
        if empty != crowded:
            lines = difflib.unified_diff(empty.splitlines(), crowded.splitlines(), "empty", "crowded", lineterm="")
            raise Leak("\n".join([f"Seed {self._seed}: {what} differs.", *list(lines)[:60]]))


async def attack(stack, make_tenant, seed, *, is_confined=True):
    """The finished Trial, or raises `Leak`."""
    cast, worlds = Cast.new(), []
    async with core_bus(stack) as bus:
        for is_crowded in (False, True):
            settings = World.settings(cast, is_crowded=is_crowded, is_confined=is_confined)
            worlds.append(World(await make_tenant(*settings), cast, bus, is_crowded=is_crowded))
            await worlds[-1].lay_out(random.Random(seed))
        trial = Trial(seed, worlds)
        await trial.run()
    return trial
