"""The released version's own code, taken from git's history and run with today's libraries."""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import asynccontextmanager

from tests.support.agents import Json
from tests.support.pages import ROOT
from tests.support.waiting import eventually

COMMIT = "eff4441e67c252a4e6152e03c233588feae8c029"


class NotInHistory(Exception):
    pass


class Released:
    def __init__(self, folder):
        archive = subprocess.run(
            ["git", "archive", COMMIT, "services", "charts", "pyproject.toml"], cwd=ROOT, capture_output=True
        )
        if archive.returncode:
            raise NotInHistory(f"this checkout lacks the released commit {COMMIT}. Run `git fetch --unshallow`")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        self.folder = folder
        self.path = {"PYTHONPATH": str(folder / "services")}
        assert self.python("-c", "import postroom; print(postroom.__file__)").startswith(str(folder))

    def environment(self, **settings):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("POSTROOM_")}
        return inherited | self.path | {f"POSTROOM_{name.upper()}": value for name, value in settings.items()}

    def python(self, *arguments, **settings):
        """What it prints. The settings are POSTROOM_ variables, such as `url` and `api_key`."""
        command, environment = [sys.executable, *arguments], self.environment(**settings)
        done = subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{arguments}:\n{done.stdout}{done.stderr}"
        return done.stdout

    @asynccontextmanager
    async def dev(self, folder, fleet_file):
        """Its `postroom dev`, stopped with SIGTERM after the block. Gives dev.json."""
        command = [sys.executable, "-m", "postroom", "dev", "--dir", folder, "--fleet", fleet_file]
        with subprocess.Popen(command, env=self.environment(), cwd=self.folder) as process:
            try:
                await eventually(lambda: (folder / "dev.json").exists() or process.poll() is not None, timeout=120)
                yield json.loads((folder / "dev.json").read_text(), object_hook=Json)
            finally:
                process.terminate()
        (folder / "logs").rename(folder / "released-logs")
