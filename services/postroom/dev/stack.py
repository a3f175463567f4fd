"""A whole fleet on loopback: real servers, set up as in production, and each service as its own process.

A process is named `<kind>-<replica>` (`worker-0`, `nats-2`), or `vault`, `dovecot` or `smtp`. Where a method takes a
name, a kind means all its replicas.
"""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

import httpx
from prometheus_client.parser import text_string_to_metric_families

from postroom.dev.dovecot_config import MailOptions, MailPorts
from postroom.dev.errors import StackError
from postroom.dev.mail_server import MailServer
from postroom.dev.nats_server import NatsServers
from postroom.dev.ports import LOOPBACK, Ports
from postroom.dev.process import Popen, Process, ProcessSpec, Supervisor, answers
from postroom.dev.state import load_state, lock_folder, save_state
from postroom.dev.vault_server import VaultServer
from postroom.runtime.nats_config import Credentials
from postroom.runtime.nkeys import public_key
from postroom.runtime.tls import trusting

SERVICES = ("policy", "leases", "worker", "sender", "gateway", "webhooks")
# Each group stops before what it needs in order to drain.
STOP_ORDER = (("gateway", "worker", "sender", "webhooks"), ("policy", "leases"), ("nats", "vault", "dovecot", "smtp"))


@dataclass(frozen=True)
class StackOptions:
    services: Mapping[str, int] = field(default_factory=lambda: dict.fromkeys(SERVICES, 1))
    """How many replicas of each."""
    nats_nodes: int = 1
    environment: Mapping[str, str] = field(default_factory=dict)
    """Further variables for every service."""
    service_environment: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Further variables by service, or by process."""
    mail: MailOptions = field(default_factory=MailOptions)
    ca_file: Path | None = None
    """Authorities of other mail servers, which the services trust beside the stack's own."""


class Stack:
    """Use it in a `with`, which starts it and stops it."""

    def __init__(self, folder: Path, options: StackOptions | None = None, popen: Popen = subprocess.Popen) -> None:
        self.folder = folder.absolute()
        self.options = options or StackOptions()
        with ExitStack() as held:
            held.enter_context(lock_folder(self.folder))
            self.state = load_state(self.folder)
            self.ports = Ports(self.state.ports)
            held.callback(self.ports.release)
            self._supervisor = supervisor = Supervisor(self.folder / "logs", popen)
            held.callback(supervisor.close)
            credentials = Credentials(self.state.nats_passwords, public_key(self.state.callout_seed))
            self.vault = VaultServer(supervisor, self.folder / "vault", self.ports["vault"])
            self.nats = NatsServers(supervisor, self.folder / "nats", self.ports, credentials, self.options.nats_nodes)
            mail_ports = MailPorts(*(self.ports[port.name] for port in fields(MailPorts)))
            self.mail = MailServer(
                supervisor, self.folder / "mail", self.options.mail, mail_ports, self.state.mail_password
            )
            self._ca_file = self._join_authorities(self.options.ca_file) if self.options.ca_file else self.mail.ca_file
            self._held = held.pop_all()
        self.add_process = supervisor.add
        self.nats_url = ",".join(self.nats.urls)
        self.admin_key = self.state.admin_key
        self.deliver = self.mail.deliver

    def __enter__(self) -> Self:
        try:
            self.launch()
            self.wait_until_ready()
        except BaseException:
            self.close(drain=False)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def launch(self) -> None:
        """Start everything at once. Returns when the servers are ready; the services may not be yet."""
        servers = self.processes()
        for server in servers:
            server.start(wait=False)
        services = [name for name, replicas in self.options.services.items() for _ in range(replicas)]
        for service in services:
            if service != "leases":
                self.add_replica(service, wait=False)
        for server in servers:
            server.wait_until_ready()
        self.nats.wait_for_cluster()
        self.vault.provision()
        for _ in range(services.count("leases")):
            self.add_replica("leases", wait=False)

    def wait_until_ready(self) -> None:
        """Wait for every service. From then on, a process that dies is started again."""
        for process in self.processes():
            if process.should_run:
                process.wait_until_ready()
        self._supervisor.keep_running()

    def close(self, *, drain: bool = True) -> None:
        with self._held, ThreadPoolExecutor(32) as pool:
            for kinds in STOP_ORDER if drain else ():
                list(pool.map(Process.stop, [each for each in self.processes() if each.kind in kinds]))

    def _join_authorities(self, theirs: Path) -> Path:
        trusting(theirs)  # Its error then names the user's file.
        joined = self.folder / "authorities.pem"
        joined.write_bytes(theirs.read_bytes() + b"\n" + self.mail.ca_file.read_bytes())
        return joined

    def save(self) -> None:
        self.state.ports |= self.ports.chosen
        save_state(self.folder, self.state)

    def add_replica(self, service: str, *, wait: bool = True) -> Process:
        name = f"{service}-{sum(each.kind == service for each in self.processes())}"
        command = ProcessSpec(
            [sys.executable, "-m", f"postroom.{service}"],
            answers(f"{self.url(name)}/readyz"),
            self.environment(service, name),
        )
        process = self._supervisor.add(name, command)
        self.save()
        process.start(wait=wait)
        return process

    def environment(self, service: str, name: str | None = None) -> dict[str, str]:
        """A service's settings. Each gets the credentials that it has in production, and no others."""
        name = name or service
        settings = {"URL": self.nats_url, "LISTEN": f"{LOOPBACK}:{self.ports[name]}"}
        if service in self.state.nats_passwords:
            settings["NATS_PASSWORD"] = self.state.nats_passwords[service]
        if service in ("worker", "sender", "leases"):
            settings |= {"VAULT_ADDR": self.vault.address, "CA_FILE": str(self._ca_file)}
            mail, ports = self.mail.options, self.mail.ports
            settings["TENANT_HOSTS_ALLOW"] = " ".join(
                f"{host}:{port}"
                for host in (mail.host, mail.reachable_at)
                for port in (ports.imaps, ports.imap, ports.smtps, ports.smtp)
            )
        if service in ("policy", "webhooks"):
            settings |= {"TENANT_HOSTS_ALLOW": "127.0.0.0/8 ::1", "TENANT_HOSTS_INSECURE": "true"}
        if service == "webhooks":
            settings["CA_FILE"] = str(self._ca_file)
        if service == "gateway":
            replicas = range(self.options.services.get("leases", 0))
            settings["LEASES_URL"] = ",".join(self.url(f"leases-{number}") for number in replicas)
        if service == "leases":
            settings["PUBLIC_URL"] = self.url("gateway")
            settings["VAULT_ROLE_ID"], settings["VAULT_SECRET_ID"] = self.vault.approle_credentials()
        if service == "policy":
            settings["PUBLIC_URL"] = self.url("gateway")
            settings |= {"ADMIN_KEY": self.admin_key, "CALLOUT_SEED": self.state.callout_seed}
            settings["REPLICAS"] = str(min(self.options.nats_nodes, 3))
        return {
            **{f"POSTROOM_{setting}": value for setting, value in settings.items()},
            **self.options.environment,
            **self.options.service_environment.get(service, {}),
            **self.options.service_environment.get(name, {}),
        }

    def processes(self, name: str | None = None) -> list[Process]:
        found = [each for each in list(self._supervisor.processes.values()) if name in (None, each.name, each.kind)]
        if not found:
            raise StackError(f"The stack has no {name}.")
        return found

    def process(self, name: str) -> Process:
        """The first process of that name or kind."""
        return self.processes(name)[0]

    def kill(self, name: str) -> None:
        """SIGKILL. It starts again at once, as under any supervisor; `down` holds it down."""
        for process in self.processes(name):
            process.kill()
            process.start(wait=False)

    def stop(self, name: str) -> list[int | None]:
        """SIGTERM. It stays down until `start`. Returns each exit status."""
        return [process.stop() for process in self.processes(name)]

    def start(self, name: str) -> None:
        """Start whatever of it is down, and wait until all of it is ready."""
        for process in self.processes(name):
            process.start(wait=False)
        for process in self.processes(name):
            process.wait_until_ready()

    def restart(self, name: str) -> None:
        self.stop(name)
        self.start(name)

    def freeze(self, name: str) -> None:
        for process in self.processes(name):
            process.freeze()

    def thaw(self, name: str) -> None:
        for process in self.processes(name):
            process.thaw()

    @contextmanager
    def down(self, name: str) -> Iterator[None]:
        """SIGKILL, and dead for the whole block. After it, it is ready again."""
        for process in self.processes(name):
            process.kill()
        try:
            yield
        finally:
            self.start(name)

    def url(self, name: str) -> str:
        """Where a service's process serves HTTP: `worker-1`, or `worker` for the first."""
        return f"http://{LOOPBACK}:{self.ports[name if '-' in name else f'{name}-0']}"

    def logs(self, name: str | None = None) -> str:
        return "".join(process.log() for process in self.processes(name))

    def scrape(self, name: str) -> str:
        """The text of `/metrics`, of every replica that runs."""
        urls = [f"{self.url(process.name)}/metrics" for process in self.processes(name) if process.pid]
        with httpx.Client(trust_env=False, verify=False, timeout=30) as http:  # Plain HTTP: loading CAs is slow.
            return "".join(http.get(url).raise_for_status().text for url in urls)

    def metric(self, name: str, series: str, **labels: str) -> float:
        """The sum of the samples of `series` that have these labels."""
        families = text_string_to_metric_families(self.scrape(name))
        samples = (sample for family in families for sample in family.samples if sample.name == series)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
