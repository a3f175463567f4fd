"""A replicated fleet whose every connection to NATS, IMAP and SMTP goes through a proxy. The product is unchanged."""

import asyncio
import itertools
import ssl
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from postroom.dev.ports import LOOPBACK
from postroom.dev.process import Process
from postroom.dev.stack import Stack, StackOptions
from tests.support import fork_server
from tests.support.faults import Faults
from tests.support.tenants import Tenant
from tests.system.faults.conversation_log import Period
from tests.system.faults.protocols import Imap, Nats, Opaque, Smtp
from tests.system.faults.proxy import Link, Proxy, Traps

REPLICAS = {"policy": 2, "leases": 1, "worker": 2, "sender": 2, "gateway": 2, "webhooks": 2}
NATS_NODES = ("nats-0", "nats-1", "nats-2")
LIMITS = dict.fromkeys(("thread_per_day", "correspondent_per_10m", "correspondent_per_day", "mailbox_per_day"), 10_000)
SETTLE_SECONDS = 0.5
WEBHOOK_SECONDS = 6
"""How long a webhook has to answer, and how long a turn's claim lasts after that."""
POSTED = "posted"
"""The mailbox whose `message` events go to a webhook."""
_THREADS = 64
"""A frozen mail server holds a thread for each delivery, and the faults need threads too."""


class Way(NamedTuple):
    """How an agent takes its turns."""

    is_confined: bool = False
    is_over_http: bool = False
    has_webhook: bool = False


WAYS = {
    "nats": Way(),
    "turn keys": Way(is_confined=True),
    "gateway": Way(is_over_http=True),
    "webhook": Way(is_confined=True, is_over_http=True, has_webhook=True),
}


def trial_settings(mails: int) -> dict[str, str]:
    """Timers that run out during a fault, and stores that have room for the trial and are quick to fill."""
    storage_mb = max(mails // 30, 64)
    settings = {
        "LEASE_TTL": 20,
        "SMTP_DATA_SECONDS": 6,
        "WEBHOOK_TIMEOUT_SECONDS": WEBHOOK_SECONDS,
        "WEBHOOK_WAIT_FACTOR": 0.002,
        "STORAGE_MB": storage_mb,
        "EVENTS_MB": storage_mb / 6,
    }
    return {f"POSTROOM_{name}": str(value) for name, value in settings.items()}


class Rig:
    def __init__(self, stack: Stack, mailboxes: int, desks: int) -> None:
        self.stack = stack
        self.bugs = Faults(stack)
        """The exceptions that services log, and the deaths that nobody asked for."""
        self.traps: Traps = {}
        self.wrong_clocks: list[Period] = []
        """When a service's clock was wrong."""
        self.after_restore: list[Callable[[Period], Awaitable[None]]] = []
        """What agents and operators do before the senders start. Each is given the time since the backup."""

        self.boxes = [f"box{number}" for number in range(mailboxes)]
        self.tenant = self._tenant(self.boxes, {"feed": ["message", "outbox"]})
        self.desks = {way: self._desk(way, desks) for way in WAYS if desks}
        """The tenants whose agents take turns, by their way."""
        if desks:
            self.tenant.mailboxes[POSTED] = {}
            self.tenant.agents["listener"] = {"mailboxes": {POSTED: ["read"]}, "webhook": self._webhook(POSTED)}
        self.tenants = [self.tenant, *self.desks.values()]

        as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        as_server.load_cert_chain(stack.folder / "mail" / "server.pem")
        tls = as_server, stack.mail.tls
        self.proxies = {
            **{node: Proxy(Nats, stack.ports[node], self.traps) for node in NATS_NODES},
            **{
                f"route {node} {peer}": Proxy(Opaque, stack.ports[f"{peer}-route"], self.traps)
                for node, peer in itertools.permutations(NATS_NODES, 2)
            },
            "imap": Proxy(Imap, stack.mail.ports.imaps, self.traps, tls),
            "smtp": Proxy(Smtp, stack.mail.ports.smtps, self.traps, tls),
        }
        for node in NATS_NODES:
            self._route_through_proxies(node)

    def port(self, name: str) -> int:
        """Of a proxy or a webhook."""
        return self.stack.ports[f"rig {name}"]

    def store_secret(self, tenant: Tenant, mailbox: str) -> None:
        """A bare write to Vault, of the mailbox's present password."""
        url = f"imaps://{LOOPBACK}:{self.port('imap')} smtps://{LOOPBACK}:{self.port('smtp')}"
        tenant.write_secret(mailbox, email_url=url)

    def owner(self, link: Link, service: str) -> Process | None:
        """The replica at the near end of a connection."""
        for process in self.stack.processes(service):
            sockets = psutil.Process(process.pid).net_connections("tcp4") if process.pid else ()
            if any(each.laddr.port == link.client_port for each in sockets):
                return process
        return None

    def _tenant(self, mailboxes: list[str], agent: dict) -> Tenant:
        grant = {"mailboxes": {name: ["read", "write"] for name in mailboxes}}
        return Tenant(self.stack, {name: {"limits": LIMITS} for name in mailboxes}, {"helper": grant | agent})

    def _desk(self, way: str, mailboxes: int) -> Tenant:
        agent = {"feed": ["turn"], "settle": SETTLE_SECONDS}
        agent |= {"confine": "correspondent"} if WAYS[way].is_confined else {}
        agent |= {"webhook": self._webhook(way)} if WAYS[way].has_webhook else {}
        return self._tenant([f"desk{number}" for number in range(mailboxes)], agent)

    def _webhook(self, name: str) -> dict:
        return {"url": f"http://{LOOPBACK}:{self.port(name)}/", "claim": WEBHOOK_SECONDS}

    def _route_through_proxies(self, node: str) -> None:
        """The node advertises a port that is reserved and closed, or its peers would go round the proxies."""
        file = self.stack.folder / "nats" / f"{node}.conf"
        config = file.read_text().replace("cluster: {", f'cluster: {{\n  advertise: "{LOOPBACK}:{self.port("closed")}"')
        for peer in set(NATS_NODES) - {node}:
            direct, proxied = self.stack.ports[f"{peer}-route"], self.port(f"route {node} {peer}")
            config = config.replace(f"@{LOOPBACK}:{direct}", f"@{LOOPBACK}:{proxied}")
        file.write_text(config)


@asynccontextmanager
async def running_rig(folder: Path, mailboxes: int, settings: dict[str, str], *, desks: int = 0):
    """`desks` is the number of mailboxes for each way of taking turns."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    environment = dict(settings)
    stack = Stack(folder, StackOptions(REPLICAS, len(NATS_NODES), environment), fork_server.popen)
    async with (
        AsyncExitStack() as proxies,
        AsyncExitStack() as held,
    ):  # The services end first, or they would reconnect.
        held.callback(stack.close, drain=False)
        rig = Rig(stack, mailboxes, desks)
        for name, proxy in rig.proxies.items():
            await proxy.listen(rig.port(name))
            proxies.push_async_callback(proxy.close)
        environment["POSTROOM_URL"] = ",".join(f"nats://{LOOPBACK}:{rig.port(node)}" for node in NATS_NODES)
        await asyncio.to_thread(stack.launch)
        await asyncio.to_thread(stack.wait_until_ready)
        for tenant in rig.tenants:
            for mailbox in tenant.mailboxes:
                await asyncio.to_thread(rig.store_secret, tenant, mailbox)
            await tenant.apply(store_secrets=False)
        for tenant in rig.tenants:
            await tenant.wait_until()
        yield rig
