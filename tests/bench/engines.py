"""The two things that are compared. Each runs alone, and watches the mailboxes that it is told to."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from postroom.contract.ids import MailboxRef
from postroom.runtime.bus import LOGIN_SUFFIX
from tests.bench.rig import InvalidRun, Rig, address

BASELINE = Path(__file__).with_name("baseline")
PROCESSES = os.cpu_count() or 1
GET_MESSAGE = "worker.baseline.get_message"


def install_baseline() -> None:
    if not (shutil.which("node") and shutil.which("npm")):
        raise InvalidRun("The baseline needs Node.js 20 or later, with npm.")
    installed = BASELINE / "node_modules" / ".package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < (BASELINE / "package-lock.json").stat().st_mtime:
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        if subprocess.run(command, cwd=BASELINE, stdout=sys.stderr, check=False).returncode:
            raise InvalidRun(f"`npm ci` failed in {BASELINE}.")


class Postroom:
    name = "postroom"

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    @property
    def pids(self) -> list[int]:
        return self._rig.pids("worker")["worker"]

    async def watch(self, refs: list[MailboxRef]) -> None:
        await self._rig.declare(refs)
        await asyncio.to_thread(self._rig.stack.start, "worker")
        await self._rig.all_watched(len(refs))

    async def stop(self) -> None:
        await asyncio.to_thread(self._rig.stack.stop, "worker")


class Baseline:
    """One process for each core. They log in to NATS as the worker does, so the same stream carries their events."""

    name = "baseline"

    def __init__(self, rig: Rig, port: int | None = None) -> None:
        stack, mail = rig.stack, rig.stack.mail
        nats = {
            "servers": stack.nats_url,
            "user": f"worker{LOGIN_SUFFIX}",
            "pass": stack.state.nats_passwords["worker"],
        }
        settings = {"host": mail.host, "port": port or mail.ports.imaps, "password": mail.password}
        settings |= {"ca_file": str(mail.ca_file), "nats": nats | {"inboxPrefix": "_INBOX.worker"}}
        settings["get_message"] = GET_MESSAGE
        self._nodes = [
            subprocess.Popen(
                ["node", "--expose-gc", BASELINE / "baseline.js"],
                env={"PATH": os.environ["PATH"], "NODE_ENV": "production", "BASELINE": json.dumps(settings)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,  # As the worker has: Linux shares out the CPU by session.
            )
            for _ in range(PROCESSES)
        ]
        self.pids = [node.pid for node in self._nodes]
        self._watched: set[MailboxRef] = set()

    async def watch(self, refs: list[MailboxRef]) -> None:
        further = [{**ref._asdict(), "login": address(ref)} for ref in refs if ref not in self._watched]
        self._watched.update(refs)
        for number, node in enumerate(self._nodes):
            print(json.dumps(further[number::PROCESSES]), file=node.stdin, flush=True)
        for node in self._nodes:
            if not await asyncio.to_thread(node.stdout.readline):
                raise InvalidRun("The baseline ended before it watched its mailboxes.")

    async def stop(self) -> None:
        for node in self._nodes:
            node.kill()
            await asyncio.to_thread(node.communicate)
