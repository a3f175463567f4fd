"""Start a test stack's services by forking a process that has imported them already.

Importing is nine tenths of what it costs to start a stack. Each service still runs as `python -m` runs it, with its
own environment, process group, metrics and exit status.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from functools import cache
from pathlib import Path

import psutil
from pydantic import BaseModel

MODULES = {
    f"postroom.{name}" for name in ("policy", "leases", "worker", "sender", "gateway", "webhooks", "dev.submission")
}
_asking = threading.Lock()


def popen(arguments, *, env, cwd, stdout, **options):
    """Like `subprocess.Popen`, which it uses for other programs, and where a variable could change an import."""
    arguments = list(map(str, arguments))
    inherited = frozenset((name, value) for name, value in env.items() if not name.startswith("POSTROOM_"))
    is_ours = arguments[:2] == [sys.executable, "-m"] and arguments[2] in MODULES
    if not is_ours or not inherited <= os.environ.items():
        return subprocess.Popen(arguments, env=env, cwd=cwd, stdout=stdout, **options)
    with _asking:
        server = _server(arguments[2], inherited)
    return Forked(server, {"argv": arguments[2:], "env": env, "cwd": str(cwd), "log": stdout.name})


class Forked:
    """As much of a Popen as the local stack uses."""

    def __init__(self, server, program):
        self._server = server
        self.returncode = None
        with _asking:
            self.pid = self._ask(program)
        self._process = psutil.Process(self.pid)

    def poll(self):
        if self.returncode is None and self._is_running():
            return None
        with _asking:
            if self.returncode is None:
                self.returncode = self._ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.005)
        return self.returncode

    def terminate(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGTERM)

    def _is_running(self):
        """It is asked many times a second, and waking the server for that would cost more."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def _ask(self, request):
        print(json.dumps(request), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())


@cache
def _server(module, environment):
    """Each service has its own, because metrics register themselves on import. It ends when its input does."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-P", __file__, module], env=dict(environment), start_new_session=True, **pipes
    )


def _import(module):
    gc.disable()
    main = module if module.startswith("postroom.dev.") else f"{module}.__main__"
    importlib.import_module(main)
    del sys.modules[main]
    models = [BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("postroom."):
            model.model_rebuild(raise_errors=False)  # Else each child would build it at its first use.
    gc.freeze()
    gc.enable()


def _serve():
    """Returns only in a child, with the program that it is to be."""
    for line in sys.stdin:
        request = json.loads(line)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            print(json.dumps(os.waitstatus_to_exitcode(status) if pid else None), flush=True)
        elif os.fork() == 0:
            os.setsid()  # Before the answer, since the stack signals the group.
            print(os.getpid(), flush=True)
            return request
    os._exit(0)


def _become(argv, env, cwd, log):
    with open(os.devnull) as nothing, open(log, "ab") as output:  # noqa: PTH123
        for number, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.update(env)
    sys.argv = argv
    runpy.run_path(str(Path(__file__).with_name("clock.py")))["follow_jumps"]()
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _import(sys.argv[1])
    _become(**_serve())
