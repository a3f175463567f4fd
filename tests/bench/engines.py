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
    """It stores its events as the worker's NATS user, so the same stream carries them to the same agent."""

    name = "baseline"

    def __init__(self, rig: Rig) -> None:
        stack, mail = rig.stack, rig.stack.mail
        nats = {
            "servers": stack.nats_url,
            "user": f"worker{LOGIN_SUFFIX}",
            "pass": stack.state.nats_passwords["worker"],
        }
        settings = {"host": mail.host, "port": mail.ports.imaps, "password": mail.password}
        settings |= {"ca_file": str(mail.ca_file), "nats": nats | {"inboxPrefix": "_INBOX.worker"}}
        self._node = subprocess.Popen(
            ["node", "--expose-gc", BASELINE / "baseline.js"],
            env={"PATH": os.environ["PATH"], "NODE_ENV": "production", "BASELINE": json.dumps(settings)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # As the worker has: Linux shares out the CPU by session. It ends with its input.
        )
        self.pids = [self._node.pid]
        self._watched: set[MailboxRef] = set()

    async def watch(self, refs: list[MailboxRef]) -> None:
        further = [{**ref._asdict(), "login": address(ref)} for ref in refs if ref not in self._watched]
        self._watched.update(refs)
        print(json.dumps(further), file=self._node.stdin, flush=True)
        if not await asyncio.to_thread(self._node.stdout.readline):
            raise InvalidRun("The baseline ended before it watched its mailboxes.")

    async def stop(self) -> None:
        self._node.kill()
        await asyncio.to_thread(self._node.communicate)
