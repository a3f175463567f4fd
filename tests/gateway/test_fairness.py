"""What one caller sends costs the gateway's event loop little, and delays only its own tenant."""

import asyncio
import contextlib
import json
from types import SimpleNamespace

import pytest

from postroom.client import RateLimited, Unavailable
from postroom.client.connection import Connection
from postroom.contract.actions import WAIT_FOR_MAIL
from postroom.contract.ids import Caller
from postroom.contract.keys import caller_of, new_key
from postroom.gateway import relay
from postroom.gateway.pool import ConnectionPool
from postroom.gateway.relay import has_few_values
from postroom.gateway.settings import GatewaySettings


@pytest.mark.parametrize(
    ("value", "is_cheap"),
    [
        ({"uids": list(range(1000))}, True),
        ({"receipts": ["a,b"] * 1000}, True),
        ({"body": '\\"a",[{' * 100_000}, True),
        ({"body": "\\", "to": [[]] * 6000}, False),
        ({str(number): "" for number in range(6000)}, False),
    ],
)
def test_values_are_counted_and_punctuation_in_text_is_not(value, is_cheap):
    assert has_few_values(json.dumps(value).encode()) is is_cheap


async def test_a_wait_for_mail_does_not_hold_up_a_gateway_that_stops():
    silent, stopping = SimpleNamespace(call_raw=lambda *_: asyncio.Event().wait()), asyncio.Event()
    stopping.set()
    with pytest.raises(Unavailable) as refusal:
        await relay.relay(silent, WAIT_FOR_MAIL, b'{"wait": 300}', None, stopping)
    assert refusal.value.retryable


async def test_a_tenant_does_not_wait_behind_anothers_flood():
    pool, served = ConnectionPool(GatewaySettings()), []

    async def request(tenant):
        await pool.wait_in_line(SimpleNamespace(caller=Caller(tenant, "helper")))
        served.append(tenant)

    await asyncio.gather(*map(request, ["flood"] * 100 + ["quiet"]))
    assert served.index("quiet") <= 1


@pytest.mark.parametrize(
    ("bound", "refusal"), [({"max_requests": 10}, RateLimited), ({"max_keys": 10}, Unavailable)], ids=str
)
async def test_a_tenant_with_many_keys_leaves_room_for_another(monkeypatch, bound, refusal):
    async def open_without_a_server(url, key, **_):
        return Connection(caller_of(key))

    monkeypatch.setattr(Connection, "open", open_without_a_server)
    monkeypatch.setattr(Connection, "close", lambda _: asyncio.sleep(0))
    pool = ConnectionPool(GatewaySettings(**bound))
    async with contextlib.AsyncExitStack() as in_flight:
        for _ in range(9):
            await in_flight.enter_async_context(pool.use(new_key(Caller("flood", "helper"))))
        with pytest.raises(refusal):
            await in_flight.enter_async_context(pool.use(new_key(Caller("flood", "helper"))))
        async with pool.use(new_key(Caller("quiet", "helper"))) as connection:
            assert connection.caller.tenant == "quiet"
