"""Dial a host that a tenant named, within the operator's rules.

A name is resolved once for each connection, every address in the answer is checked, and only those addresses are
dialled. So neither a DNS answer that changes nor an odd spelling of an address leads into the operator's network.
"""

import asyncio
import contextlib
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple, Self, TypeVar

from postroom.contract.addresses import normal_domain

T = TypeVar("T")
Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Sequence[str]]

_GLOBAL_IPV6 = IPv6Network("2000::/3")
_CARRY_IPV4 = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))
"""IPv4-mapped and NAT64 addresses. Each is judged as the IPv4 address in its last four bytes."""
_NOT_PUBLIC = (
    *map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "224.0.0.0/4", "2001::/23", "2002::/16", "3fff::/20")),
    ip_network("168.63.129.16/32"),  # Azure's host agent.
)
"""What some versions of Python call global. The IPv6 ranges include Teredo and 6to4, which tunnel to IPv4."""
_ISATAP = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")  # RFC 5214 §6.1
_LOOKUPS = ThreadPoolExecutor(64, "dns")  # A few slow name servers would fill the event loop's handful of threads.


class HostRefused(OSError):
    """The rules refuse the host, and nothing was dialled. The text is the cause."""


class HostPattern(NamedTuple):
    host: IPv4Network | IPv6Network | str
    port: int | None

    def matches(self, name: str, address: Address | None, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if isinstance(self.host, str):
            return name == self.host
        return address is not None and (address in self.host or _carried(address) in self.host)


def parse_patterns(text: str) -> tuple[HostPattern, ...]:
    patterns = []
    for entry in re.findall(r"[^\s,]+", text):
        with_port = re.fullmatch(r"(\[.+\]|[^:]+):([0-9]{1,5})", entry)
        host, port = (with_port[1], int(with_port[2])) if with_port else (entry, None)
        try:
            is_network = re.fullmatch(r"[0-9.]+|.*[:/].*", host)
            patterns.append(HostPattern(ip_network(host.strip("[]")) if is_network else normal_domain(host), port))
        except ValueError:
            raise ValueError(f"{entry[:80]!r} is not like 10.1.0.0/16, mail.corp:993 or [fd00::1]:993") from None
    return tuple(patterns)


def is_public(address: Address) -> bool:
    address = _carried(address)
    if isinstance(address, IPv6Address):
        if address not in _GLOBAL_IPV6:
            return False
        if address.packed[8:12] in _ISATAP and not is_public(IPv4Address(address.packed[12:])):
            return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def _carried(address: Address) -> Address:
    return IPv4Address(address.packed[12:]) if any(address in each for each in _CARRY_IPV4) else address


def _literal(host: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return ip_address(host)
    with contextlib.suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))  # As the resolver reads 127.1, 0x7f000001 and 2130706433.
    return None


def system_resolver(name: str) -> list[str]:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
    except socket.gaierror as error:
        if error.errno == socket.EAI_AGAIN:
            raise
    except UnicodeError:
        pass
    return []


@dataclass(frozen=True)
class HostRules:
    allow: Sequence[HostPattern] = ()
    deny: Sequence[HostPattern] = ()
    insecure: bool = False
    """Whether a host in `allow` may be used without TLS."""
    resolve: Resolver = system_resolver

    @classmethod
    def parse(
        cls, allow: str = "", deny: str = "", insecure: bool = False, resolve: Resolver = system_resolver
    ) -> Self:
        return cls(parse_patterns(allow), parse_patterns(deny), insecure, resolve)

    def check(self, host: str, port: int, addresses: Sequence[Address], *, tls: bool) -> None:
        """Judge a host by all the addresses that it has. No I/O."""
        name = host.lower().removesuffix(".")

        def is_in(patterns: Sequence[HostPattern], address: Address) -> bool:
            return any(pattern.matches(name, address, port) for pattern in patterns)

        not_allowed = [address for address in addresses if not is_in(self.allow, address)]
        if not tls and (not_allowed or not self.insecure):
            raise _needs_tls(host)
        # One text for all of these, so that a tenant cannot learn which names exist in the operator's network.
        if not addresses or not all(map(is_public, not_allowed)) or any(is_in(self.deny, each) for each in addresses):
            raise HostRefused(f"{host[:253]} is not a public host, nor one that the operator admits on port {port}")

    def check_name(self, host: str, port: int, *, tls: bool) -> None:
        """Refuse what can be refused without asking DNS, as when a host is stored. Each dial is still checked."""
        if not (tls or self.insecure):
            raise _needs_tls(host)
        if address := _literal("127.0.0.1" if host.lower().removesuffix(".") == "localhost" else host):
            self.check(host, port, [address], tls=tls)

    def addresses(self, host: str, port: int, *, tls: bool) -> list[str]:
        """The checked addresses to try, in order. It blocks."""
        if not (tls or self.insecure):
            raise _needs_tls(host)
        found = [literal] if (literal := _literal(host)) else list(dict.fromkeys(map(ip_address, self.resolve(host))))
        self.check(host, port, found, tls=tls)
        # At most four are tried. The first two and the last two include both IPv4 and IPv6, if the host has both.
        return list(map(str, found[:2] + found[2:][-2:]))

    def dial(self, host: str, port: int, timeout: float, *, tls: bool) -> socket.socket:
        """A connected socket, for a thread. The caller starts TLS on it, with `host` as the name to verify."""
        *others, last = addresses = self.addresses(host, port, tls=tls)
        for address in others:
            with contextlib.suppress(OSError):
                return socket.create_connection((address, port), timeout / len(addresses))
        return socket.create_connection((last, port), timeout / len(addresses))

    async def connect(self, host: str, port: int, timeout: float, *, tls: bool) -> socket.socket:
        """As `dial`, on the event loop."""

        async def attempt(address: str) -> socket.socket:
            sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            try:
                sock.setblocking(False)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await asyncio.get_running_loop().sock_connect(sock, (address, port))
            except BaseException:
                sock.close()
                raise
            return sock

        return await self.try_addresses(host, port, timeout, attempt, tls=tls)

    async def try_addresses(
        self, host: str, port: int, timeout: float, attempt: Callable[[str], Awaitable[T]], *, tls: bool
    ) -> T:
        async with asyncio.timeout(timeout):
            lookup = _LOOKUPS.submit(self.addresses, host, port, tls=tls)
            *others, last = addresses = await asyncio.wrap_future(lookup)
            for address in others:
                with contextlib.suppress(OSError):
                    async with asyncio.timeout(timeout / len(addresses)):
                        return await attempt(address)
            return await attempt(last)


def _needs_tls(host: str) -> HostRefused:
    return HostRefused(f"{host[:253]} may be reached only over TLS")
