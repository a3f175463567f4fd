"""Run a deployment's containers as local processes, with their own commands, variables and mounted files.

Each container gets a loopback address of its own, so it keeps its ports, and a folder that stands for its root, with a
link for each mount. Only addresses and the start of paths are rewritten: a wrong flag, port or mount fails as it would
in a container.
"""

import functools
import itertools
import os
import random
import re
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from postroom.dev import servers
from postroom.dev.process import ProcessSpec, Supervisor
from tests.monitoring.prometheus import PROMETHEUS

TIMEOUT = 150
WATCHED = []
HTTP = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0))
SERVERS = {server.name: server for server in (servers.NATS, servers.VAULT, PROMETHEUS)}
CONFIGURATION = (".conf", ".hcl", "prometheus.yaml")
_PATH = re.compile(r"(?<![\w./:-])/(?=(?:archive|data|etc|examples|prometheus|run|var|vault)\b)")
_OWN_ADDRESS = re.compile(r"\b(?:0\.0\.0\.0|127\.0\.0\.1)\b")
# The host of a URL or of HOST:PORT, and any name under .test that stands alone as an option's value.
_HOST = re.compile(r"(?:(?<=//)|(?<=[@=\"]))([a-z][a-z0-9.-]*)(?=:\d)|(?<=--host=)([a-z.]+\.test)")
# The users of release 0.1.0 have no suffix, and an upgrade takes their rights away on purpose.
_FAULT = re.compile(r'Traceback|^(?!.*[uU]ser[: ]"?[a-z]+(-door|-auth|-system)?").*(Publish|Subscription) Violation')


def until(check, what, timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not (found := check()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.2)
    return found


@functools.cache
def installed(program):
    return str(servers.install(SERVERS[program], print).path)


def answers(url):
    try:
        return HTTP.get(url, timeout=5).is_success
    except httpx.HTTPError:
        return False


@dataclass
class Container:
    name: str
    image: str
    arguments: list
    address: str
    environment: dict = field(default_factory=dict)
    mounts: dict = field(default_factory=dict)
    """The source of each target."""
    read_only: set = field(default_factory=set)
    hosts: dict = field(default_factory=dict)
    """The address of each name that it can resolve."""

    def placed(self, text):
        return _OWN_ADDRESS.sub(self.address, text)

    def addressed(self, text):
        def resolve(found):
            assert found[0] in self.hosts, f"{self.name} cannot resolve {found[0]}."
            return self.hosts[found[0]]

        return _HOST.sub(resolve, self.placed(text))


class Host:
    def __init__(self, folder, nats):
        """`nats` is the program that the `nats:` images hold."""
        self.folder = folder
        self.nats = nats
        self.supervisor = Supervisor(folder / "logs")
        self.network = f"127.{random.SystemRandom().randrange(1, 255)}.{random.SystemRandom().randrange(255)}"
        self._addresses = {}
        self._numbers = itertools.count(2)
        self._runs = itertools.count()

    def close(self):
        self.supervisor.close()

    def address(self, name):
        if name not in self._addresses:
            self._addresses.setdefault(name, f"{self.network}.{next(self._numbers)}")
        return self._addresses[name]

    def start(self, container):
        process = self.supervisor.add(f"{container.name}.{next(self._runs)}", self.command(container))
        process.start(wait=False)
        return process

    def run(self, container):
        """Its exit status and all that it printed."""
        process = self.start(container)
        until(lambda: process.pid is None, f"{container.name} to end")
        return process.stop(), process.log()

    def logs(self):
        processes = [each for each in list(self.supervisor.processes.values()) if "-check" not in each.name]
        return "\n".join(f"--- {each.name}\n{each.log()[-1500:]}" for each in processes if each.log())

    def command(self, container):
        root = self.folder / "roots" / f"{container.name}.{next(self._runs)}"
        root.mkdir(parents=True)
        for target, source in container.mounts.items():
            link = root / target.lstrip("/")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)

        def local(text):
            # A file may name a path under the root of the container that wrote it.
            anywhere = re.sub(rf"{re.escape(str(root.parent))}/[^/]+", "", text)
            return _PATH.sub(f"{root}/", container.addressed(anywhere))

        program, *arguments = map(local, container.arguments)
        if program in SERVERS:
            program = self.nats if program == "nats-server" else installed(program)
            for index, argument in enumerate(arguments):
                if argument.endswith(CONFIGURATION):
                    option, equals, file = argument.rpartition("=")
                    copy = root / Path(file).name
                    copy.write_text(local(Path(file).read_text()))
                    arguments[index] = f"{option}{equals}{copy}"
        environment = {"HOME": str(root), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        environment["XDG_CACHE_HOME"] = str(servers.cache_folder().parents[1])  # Where `dev-mail` finds Dovecot.
        environment |= {name: local(value) for name, value in container.environment.items()}
        return ProcessSpec([program, *arguments], lambda: True, environment, root)


@contextmanager
def watched(host):
    """Show the containers' logs with any failure, and fail if one of them met an exception or lacked a permission."""
    WATCHED.append(host)
    try:
        yield
    finally:
        WATCHED.remove(host)
    # The example agent is stock nats-py, which logs each failed reconnection with its traceback.
    ours = [each for each in host.supervisor.processes.values() if each.kind != "agent"]
    assert [(each.log_file, line) for each in ours for line in each.log().splitlines() if _FAULT.search(line)] == []
