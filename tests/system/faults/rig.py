"""A replicated fleet whose every connection to NATS, IMAP and SMTP goes through a proxy. The product is unchanged."""

import asyncio
import ssl
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psutil

from postroom.dev.ports import LOOPBACK
from postroom.dev.process import Process
from postroom.dev.stack import Stack, StackOptions
from tests.support import fork_server
from tests.support.faults import Faults
from tests.support.tenants import Tenant
from tests.system.faults.protocols import Imap, Nats, Smtp
from tests.system.faults.proxy import Link, Proxy, Traps

REPLICAS = {"policy": 2, "leases": 1, "worker": 2, "sender": 2}
NATS_NODES = ("nats-0", "nats-1", "nats-2")
LIMITS = dict.fromkeys(("thread_per_day", "correspondent_per_10m", "correspondent_per_day", "mailbox_per_day"), 10_000)
SETTLE_SECONDS = 0.5
SHORT_TIMERS = {"POSTROOM_LEASE_TTL": "20", "POSTROOM_SMTP_DATA_SECONDS": "6"}
"""Shorter timers, so that they run out during a fault, and the wait for them afterwards is short."""


class Rig:
    def __init__(self, stack: Stack, mailboxes: int, desks: int) -> None:
        self.stack = stack
        self.bugs = Faults(stack)
        """The exceptions that services log, and the deaths that nobody asked for."""
        self.traps: Traps = {}
        names = [f"box{number}" for number in range(mailboxes)]
        agent = {"mailboxes": {name: ["read", "write"] for name in names}, "feed": ["message", "outbox"]}
        self.tenant = Tenant(stack, {name: {"limits": LIMITS} for name in names}, {"helper": agent})
        names = [f"desk{number}" for number in range(desks)]
        agent = {"mailboxes": {name: ["read", "write"] for name in names}, "feed": ["turn"], "settle": SETTLE_SECONDS}
        self.desk_tenant = Tenant(stack, {name: {"limits": LIMITS} for name in names}, {"helper": agent})
        """Its agent takes turns."""

        as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        as_server.load_cert_chain(stack.folder / "mail" / "server.pem")
        tls = as_server, stack.mail.tls
        self.proxies = {
            **{node: Proxy(Nats, stack.ports[node], self.traps) for node in NATS_NODES},
            "imap": Proxy(Imap, stack.mail.ports.imaps, self.traps, tls),
            "smtp": Proxy(Smtp, stack.mail.ports.smtps, self.traps, tls),
        }

    def port(self, proxy: str) -> int:
        return self.stack.ports[f"{proxy}-proxy"]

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


@asynccontextmanager
async def running_rig(folder: Path, mailboxes: int, settings: dict[str, str], *, desks: int = 0):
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
        for tenant in (rig.tenant, rig.desk_tenant):
            held.push_async_callback(tenant.disconnect)
            for mailbox in tenant.mailboxes:
                await asyncio.to_thread(rig.store_secret, tenant, mailbox)
            await tenant.apply(store_secrets=False)
            await tenant.wait_until()
        yield rig
