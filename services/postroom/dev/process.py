"""Run the stack's processes: restart one that dies, fail one on demand, and leave none behind."""

import contextlib
import http.client
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from postroom.dev import cleanup
from postroom.dev.errors import StackError

START_TIMEOUT = 120.0
STOP_TIMEOUT = 40.0
POLL_INTERVAL = 0.05
SUPERVISE_INTERVAL = 0.2
# A process that dies at once is started again this often, and no faster.
RESTART_INTERVAL = 1.0
# What a process inherits. The rest of the environment may hold the user's own credentials.
INHERITED = ("PATH", "HOME", "LANG", "LC_", "TZ", "TMPDIR", "PYTHON", "LD_LIBRARY_PATH", "COVERAGE_")

T = TypeVar("T")
Popen = Callable[..., subprocess.Popen[bytes]]


@dataclass(frozen=True)
class ProcessSpec:
    arguments: Sequence[str | Path]
    ready: Callable[[], bool]
    """Whether it serves. Called until it does, after every start."""
    environment: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None


def wait_for(look: Callable[[], T], seconds: float) -> T:
    """Call `look` until it gives something true, or the time is over. Returns what it gave last."""
    deadline = time.monotonic() + seconds
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL)
    return found


def answers(url: str) -> Callable[[], bool]:
    """A `ready` that asks whether this URL answers 200."""
    place = urlsplit(url)

    def ready() -> bool:
        with contextlib.closing(http.client.HTTPConnection(place.netloc, timeout=5)) as connection:
            try:
                connection.request("GET", place.path)
                return connection.getresponse().status == http.HTTPStatus.OK
            except (OSError, http.client.HTTPException):
                return False

    return ready


class Process:
    """One program, under one name and one log through all its restarts."""

    def __init__(
        self, name: str, command: ProcessSpec, log_file: Path, tell_cleanup: Callable[[str], None], popen: Popen
    ) -> None:
        self.name = name
        self.kind = name.partition("-")[0]
        self.command = command
        self.log_file = log_file
        self._tell_cleanup = tell_cleanup
        self._popen = popen
        self._lock = threading.RLock()
        self._child: subprocess.Popen[bytes] | None = None
        self._started_at = 0.0
        self._was_ready = False
        self.deaths = 0
        """How often it has died of something other than `kill` or `stop`."""

    @property
    def pid(self) -> int | None:
        child = self._child
        return child.pid if child and child.poll() is None else None

    @property
    def should_run(self) -> bool:
        """Whether it has been started, and not killed or stopped since."""
        return self._child is not None

    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def start(self, *, wait: bool = True) -> None:
        with self._lock:
            if self.pid is None:
                self._reap()
                self._spawn()
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        if not wait_for(lambda: self.pid is None or self.command.ready(), START_TIMEOUT) or self.pid is None:
            problem = "exited" if self.pid is None else f"was not ready in {START_TIMEOUT:.0f} s"
            raise StackError(f"{self.name} {problem}. The end of {self.log_file}:\n{self.log()[-3000:]}")
        self._was_ready = True

    def kill(self) -> None:
        """SIGKILL. It stays down until it is started."""
        with self._lock:
            self._reap()

    def stop(self, timeout: float = STOP_TIMEOUT) -> int | None:
        """SIGTERM, then SIGKILL after `timeout`. It stays down until it is started. Returns its exit status."""
        with self._lock:
            if self._child:
                self._child.terminate()
                self.thaw()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._child.wait(timeout)
            return self._reap()

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        self._signal_group(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_group(signal.SIGCONT)

    def restart_if_dead(self) -> None:
        """After a start it also calls `ready` until that holds, since Vault's `ready` is what unseals it."""
        if not self._lock.acquire(blocking=False):  # Another thread is stopping it.
            return
        try:
            if self._child and self.pid is None and time.monotonic() - self._started_at >= RESTART_INTERVAL:
                self.deaths += 1
                self.start(wait=False)
        finally:
            self._lock.release()
        if self.pid is not None and not self._was_ready:
            self._was_ready = self.command.ready()

    def _spawn(self) -> None:
        inherited = {name: value for name, value in os.environ.items() if name.startswith(INHERITED)}
        with self.log_file.open("ab") as log:
            self._child = self._popen(
                self.command.arguments,
                env={**inherited, **self.command.environment},
                cwd=self.command.folder or self.log_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Its children can be signalled with it, and Ctrl-C reaches only the owner.
            )
        self._started_at, self._was_ready = time.monotonic(), False
        self._tell_cleanup(f"+{self._child.pid}")

    def _reap(self) -> int | None:
        if self._child is None:
            return None
        self._signal_group(signal.SIGKILL)
        child, self._child = self._child, None
        self._tell_cleanup(f"-{child.pid}")
        return child.wait()

    def _signal_group(self, number: signal.Signals) -> None:
        if child := self._child:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says EPERM for a dead group.
                os.killpg(child.pid, number)


class Supervisor:
    """Owns processes and scratch folders. None outlives it, even if this process is killed."""

    def __init__(self, logs: Path, popen: Popen = subprocess.Popen) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self.processes: dict[str, Process] = {}
        self._logs = logs
        self._popen = popen
        self._scratch: list[Path] = []
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
        self._cleanup = subprocess.Popen(
            [sys.executable, "-I", "-S", cleanup.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def add(self, name: str, command: ProcessSpec) -> Process:
        self.processes[name] = Process(name, command, self._logs / f"{name}.log", self._tell_cleanup, self._popen)
        return self.processes[name]

    def scratch_folder(self) -> Path:
        """A folder whose path is short enough for Unix sockets, which TMPDIR's may not be."""
        folder = Path(tempfile.mkdtemp(prefix="postroom-", dir="/tmp"))
        self._scratch.append(folder)
        self._tell_cleanup(f"+{folder}")
        return folder

    def keep_running(self) -> None:
        """From now on, restart whatever dies."""
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._closing.set()
        for process in self.processes.values():
            process.kill()
        for folder in self._scratch:
            shutil.rmtree(folder, ignore_errors=True)
        if self._cleanup.poll() is None:
            self._cleanup.communicate()

    def _supervise(self) -> None:
        while not self._closing.wait(SUPERVISE_INTERVAL):
            for process in list(self.processes.values()):
                process.restart_if_dead()

    def _tell_cleanup(self, line: str) -> None:
        if self._cleanup.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._cleanup.stdin.write(os.fsencode(line) + b"\n")
