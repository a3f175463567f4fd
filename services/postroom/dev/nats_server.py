"""Real nats-server nodes, configured by the same function as in production."""

import json
import urllib.request
from pathlib import Path

from postroom.dev import servers
from postroom.dev.errors import StackError
from postroom.dev.ports import LOOPBACK, Ports
from postroom.dev.process import Process, ProcessSpec, Supervisor, answers, wait_for
from postroom.dev.state import write_private
from postroom.runtime.nats_config import (
    RESERVABLE_BYTES,
    ROUTE_USER,
    Cluster,
    Credentials,
    NatsNode,
    new_password,
    render_nats_config,
)

_JOINING_SECONDS = 10
_JOINING_TRIES = 6
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class NatsServers:
    def __init__(
        self, supervisor: Supervisor, folder: Path, ports: Ports, credentials: Credentials, nodes: int
    ) -> None:
        names = [f"nats-{index}" for index in range(nodes)]
        self.urls = [f"nats://{LOOPBACK}:{ports[name]}" for name in names]
        self.monitor_urls = [f"http://{LOOPBACK}:{ports[f'{name}-monitor']}" for name in names]
        program = servers.require(servers.NATS).path
        password = new_password()
        self._nodes: dict[str, Process] = {}
        folder.mkdir(exist_ok=True)
        for name, monitor in zip(names, self.monitor_urls, strict=True):
            cluster = None
            if nodes > 1:
                routes = [f"nats://{ROUTE_USER}:{password}@{LOOPBACK}:{ports[f'{peer}-route']}" for peer in names]
                cluster = Cluster(routes, password, listen=f"{LOOPBACK}:{ports[f'{name}-route']}")
            listen, http = f"{LOOPBACK}:{ports[name]}", monitor.removeprefix("http://")
            server = NatsNode(str(folder / name), listen, http, name, cluster, max_store_bytes=RESERVABLE_BYTES)
            config = folder / f"{name}.conf"
            write_private(config, render_nats_config(server, credentials))
            self._nodes[name] = supervisor.add(
                name, ProcessSpec([program, "--config", config], answers(f"{monitor}/healthz"))
            )

    def wait_for_cluster(self) -> None:
        """When nodes first start together, NATS 2.10 can leave one out of JetStream for good, although it is healthy.

        No stream of three copies can then be made. The node joins when it is started again.
        """
        for _ in range(_JOINING_TRIES):
            if len(self._nodes) == 1 or wait_for(lambda: self._peers() == self._nodes.keys(), _JOINING_SECONDS):
                return
            for name in self._nodes.keys() - (self._peers() or self._nodes.keys()):
                self._nodes[name].restart()
        raise StackError("The NATS nodes did not form one JetStream cluster.")

    def _peers(self) -> set[str]:
        """The nodes that JetStream's leader counts. Empty while there is no leader."""
        for name, url in zip(self._nodes, self.monitor_urls, strict=True):
            with _WITHOUT_PROXY.open(f"{url}/jsz", timeout=30) as answer:
                cluster = json.load(answer).get("meta_cluster", {})
            if cluster.get("leader") == name:
                return {name, *(peer["name"] for peer in cluster.get("replicas", ()))}
        return set()
