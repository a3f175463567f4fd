"""The console as it is deployed: HTTPS ends at a proxy, which gives each request to the next of two gateways."""

import asyncio
import contextlib
import re
import ssl

import httpx
import pytest

from tests.gateway.test_console import hidden_fields, hold, link_in, page_of, submit, texts
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
def stack(make_stack):
    services = {"policy": 1, "leases": 1, "worker": 1, "sender": 1, "gateway": 2}
    return make_stack(services, service_environment={"gateway": {"POSTROOM_CONSOLE_SECRET": "the same on both"}})


class Proxy:
    """As nginx does by default, it names the gateway in Host, so the gateway does not know its public address."""

    def __init__(self, gateways):
        self.gateways, self.served = gateways, []

    async def relay(self, from_browser, to_browser):
        gateway = self.gateways[len(self.served) % len(self.gateways)]
        self.served.append(gateway)
        head = await from_browser.readuntil(b"\r\n\r\n")
        length = re.search(rb"(?i)\ncontent-length: (\d+)", head)
        head = re.sub(rb"(?im)^(host|connection): .*\n", b"", head[:-2])
        head += b"host: %b\r\nconnection: close\r\nx-forwarded-proto: https\r\n\r\n" % gateway.netloc
        from_gateway, to_gateway = await asyncio.open_connection(gateway.host, gateway.port)
        with contextlib.closing(to_gateway), contextlib.closing(to_browser):
            to_gateway.write(head + await from_browser.readexactly(int(length[1]) if length else 0))
            to_browser.write(await from_gateway.read())
            await to_browser.drain()


async def test_an_approver_works_over_https_through_two_gateways_and_the_loss_of_one(stack, office):
    proxy = Proxy([httpx.URL(stack.url(f"gateway-{number}")) for number in (0, 1)])
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(stack.mail.certificate_file)
    older, newer = await hold(office, subject="Older"), await hold(office, subject="Newer")
    async with await asyncio.start_server(proxy.relay, "127.0.0.1", 0, ssl=tls) as server:
        origin = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with httpx.AsyncClient(
            base_url=origin,
            headers={"origin": origin, "sec-fetch-site": "same-origin"},
            verify=ssl.create_default_context(cafile=stack.mail.ca_file),
            follow_redirects=True,
            timeout=TIMEOUT,
            trust_env=False,
        ) as browser:
            page = await submit(browser, await browser.get(page_of(newer)), "form", key=office.key("boss"))
            assert str(page.url) == origin + page_of(newer)
            assert "Secure" in page.history[0].headers["set-cookie"]

            following = await submit(browser, page, "#decision", decision="approve")
            assert proxy.served[-3] != proxy.served[-2], "one gateway made the form, and the other took it"
            assert (following.url.scheme, following.url.path) == ("https", page_of(older))
            twice = await submit(browser, page, "#decision", decision="approve")
            assert "already approved this" in texts(twice, "[role=alert]")[0]
            forged = {"origin": "https://elsewhere.test", "sec-fetch-site": "cross-site"}
            form = hidden_fields(following) | {"decision": "approve"}
            assert (await browser.post(page_of(older), data=form, headers=forged)).status_code == 403

            stack.process("gateway-0").kill()
            del proxy.gateways[0]
            assert b"Subject: Older" in (await browser.get(link_in(following, "footer a"))).content
            done = await submit(browser, following, "#decision", decision="reject")
            assert texts(done, ".empty") == ["Nothing is waiting for a decision."]
            await submit(browser, done, ".who")
            assert not browser.cookies
    assert [mail["Subject"] for mail in await eventually(office.received)] == ["Newer"]
