"""Addresses are classified without I/O. Only this file's own listeners on loopback are ever dialled."""

import asyncio
import select
import socket
import ssl
from ipaddress import ip_address

import httpx
import pytest
import trustme

from postroom.contract.errors import Invalid
from postroom.runtime.hosts import HostRefused, HostRules, is_public
from postroom.runtime.settings import HostSettings
from postroom.runtime.tenant_http import tenant_http

NOT_PUBLIC = """0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.255.0.3 169.254.0.7 172.16.0.1 192.168.1.1 192.0.0.100
192.0.2.1 198.18.0.1 224.0.0.1 239.1.1.1 240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1 fe80::1%eth0 fc00::1
fd00::7 fec0::1 ff0e::1 2001:db8::1 ::ffff:127.0.0.1 ::ffff:a00:1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
64:ff9b:1::a00:1 2002:7f00:1:: 2001:0:4136:e378:8000:63bf:f5ff:fffe 2600::5efe:10.0.0.1 2600::200:5efe:10.0.0.1"""
PUBLIC = "93.184.216.34 172.32.0.1 100.128.0.1 2600::1 ::ffff:93.184.216.34 64:ff9b::93.184.216.34"


def admits(rules, host, port, addresses, tls=True):
    try:
        rules.check(host, port, list(map(ip_address, addresses.split())), tls=tls)
    except HostRefused:
        return False
    return True


def test_only_global_addresses_are_public_however_they_are_wrapped():
    assert [each for each in NOT_PUBLIC.split() if is_public(ip_address(each))] == []
    assert [each for each in PUBLIC.split() if not is_public(ip_address(each))] == []


@pytest.mark.parametrize(
    "host", ["127.1", "0x7f000001", "2130706433", "0177.0.0.1", "0", "::ffff:7f00:1", "LocalHost."]
)
def test_an_address_in_another_spelling_is_refused_without_dns(host):
    with pytest.raises(HostRefused, match="not a public host"):
        HostRules().check_name(host, 993, tls=True)


def test_by_default_every_address_must_be_public_and_tls_is_needed():
    assert admits(HostRules(), "mail.example", 993, PUBLIC)
    assert not admits(HostRules(), "mail.example", 993, f"{PUBLIC} 10.0.0.1")
    assert not admits(HostRules(), "mail.example", 993, "")
    assert not admits(HostRules(), "mail.example", 143, PUBLIC, tls=False)


def test_the_operator_admits_and_denies_by_network_name_and_port():
    rules = HostRules.parse("10.1.0.0/16, Mail.Corp:993\n[fd00::1]:993", "10.1.2.0/24 93.184.216.0/24:25", True)
    assert admits(rules, "a.example", 143, "10.1.0.1 ::ffff:10.1.0.2", tls=False)
    assert admits(rules, "mail.corp.", 993, "192.168.0.1")
    assert admits(rules, "a.example", 993, "fd00::1 93.184.216.34")
    assert not admits(rules, "mail.corp", 8200, "192.168.0.1")
    assert not admits(rules, "a.example", 993, "64:ff9b::10.1.2.3")
    assert not admits(rules, "a.example", 25, "93.184.216.34")
    assert not admits(rules, "a.example", 143, "93.184.216.34", tls=False)


@pytest.mark.parametrize("entry", ["10.0.0.1/8", "10.0.0", "https://mail.corp", "mail.corp:x", "*"])
def test_a_mistyped_rule_stops_the_service_and_is_named(monkeypatch, entry):
    monkeypatch.setenv("POSTROOM_TENANT_HOSTS_ALLOW", f"10.1.0.0/16,{entry}")
    with pytest.raises(Invalid, match="POSTROOM_TENANT_HOSTS_ALLOW") as refused:
        HostSettings.load()
    assert entry in refused.value.message


@pytest.fixture
async def listen():
    """Start an HTTP server on loopback. Gives its port, and a list of the requests that reached it."""
    servers = []

    async def start(answer="204 No Content", tls=None):
        seen = []

        async def serve(reader, writer):
            seen.append(b"")
            while (line := await reader.readline()).strip():
                seen[-1] += line
            writer.write(f"HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
            writer.close()

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls))
        return servers[-1].sockets[0].getsockname()[1], seen

    yield start
    for server in servers:
        server.close()


async def test_each_dial_asks_once_and_a_changed_answer_is_refused(listen):
    port, _ = await listen()
    answers = iter([["127.0.0.1"], ["127.0.0.1"], ["127.0.0.1", "127.0.0.2"], ["::ffff:127.0.0.2"]])
    rules = HostRules.parse(f"127.0.0.1:{port}", resolve=lambda _: next(answers))
    with rules.dial("mail.invalid", port, 5, tls=True) as sock:
        assert sock.getpeername() == ("127.0.0.1", port)
    with await rules.connect("mail.invalid", port, 5, tls=True) as sock:
        assert sock.getpeername() == ("127.0.0.1", port)
    with socket.create_server(("127.0.0.2", port)) as inner:
        with pytest.raises(HostRefused):
            rules.dial("mail.invalid", port, 5, tls=True)
        with pytest.raises(HostRefused):
            await rules.connect("mail.invalid", port, 5, tls=True)
        assert select.select([inner], [], [], 0)[0] == []
    assert next(answers, None) is None


async def test_https_verifies_the_name_and_a_redirect_reaches_nothing(listen):
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("hook.invalid").configure_cert(serving)
    authority.configure_trust(trusting)
    inner_port, inner = await listen()
    port, seen = await listen(f"307 Moved\r\nLocation: http://127.0.0.1:{inner_port}/", serving)
    rules = HostRules.parse(f"127.0.0.1:{port}", insecure=True, resolve=lambda _: ["127.0.0.1"])
    async with tenant_http(rules, trusting) as http:
        assert (await http.get(f"https://hook.invalid:{port}/")).status_code == 307
        assert f"Host: hook.invalid:{port}".encode() in seen[0]
        with pytest.raises(httpx.ConnectError, match="only over TLS"):
            await http.get(f"https://hook.invalid:{port}/", follow_redirects=True)
        with pytest.raises(httpx.ConnectError, match="not a public host"):
            await http.get(f"https://hook.invalid:{inner_port}/")
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            await http.get(f"https://other.invalid:{port}/")
    assert inner == []


async def test_the_local_stack_admits_its_own_mail_server_and_no_other_port(stack, make_tenant, admin, listen):
    tenant, (port, seen) = await make_tenant(store_secrets=False), await listen()
    url, secret = (
        (await admin.call("connect_link", tenant=tenant.id, id="support")).url,
        stack.mail.secret(tenant.address()),
    )
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as http:
        for email_url in (f"imaps://127.0.0.1:{port}", f"imap+insecure://localhost:{stack.mail.ports.imap}"):
            assert "may not be used" in (await http.post(url, json=secret | {"email_url": email_url})).text
        assert (await http.post(url, json=secret)).status_code == 200
    await tenant.wait_until()
    assert seen == []
