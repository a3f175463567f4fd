"""Real nats-server nodes, configured by the same function as in production."""

from pathlib import Path

from postroom.dev import servers
from postroom.dev.ports import LOOPBACK, Ports
from postroom.dev.process import Command, Supervisor, answers
from postroom.dev.state import write_private
from postroom.runtime.nats_config import (
    RESERVABLE_BYTES,
    ROUTE_USER,
    Cluster,
    Credentials,
    Server,
    new_password,
    render_nats_config,
)


class NatsServers:
    def __init__(
        self, supervisor: Supervisor, folder: Path, ports: Ports, credentials: Credentials, nodes: int
    ) -> None:
        names = [f"nats-{index}" for index in range(nodes)]
        self.urls = [f"nats://{LOOPBACK}:{ports[name]}" for name in names]
        self.monitor_urls = [f"http://{LOOPBACK}:{ports[f'{name}-monitor']}" for name in names]
        program = servers.require(servers.NATS).path
        password = new_password()
        folder.mkdir(exist_ok=True)
        for name, monitor in zip(names, self.monitor_urls, strict=True):
            cluster = None
            if nodes > 1:
                routes = [f"nats://{ROUTE_USER}:{password}@{LOOPBACK}:{ports[f'{peer}-route']}" for peer in names]
                cluster = Cluster(routes, password, listen=f"{LOOPBACK}:{ports[f'{name}-route']}")
            listen, http = f"{LOOPBACK}:{ports[name]}", monitor.removeprefix("http://")
            server = Server(str(folder / name), listen, http, name, cluster, max_store_bytes=RESERVABLE_BYTES)
            config = folder / f"{name}.conf"
            write_private(config, render_nats_config(server, credentials))
            supervisor.add(name, Command([program, "--config", config], answers(f"{monitor}/healthz")))
