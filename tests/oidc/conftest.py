"""One fleet with two gateways and two policy replicas, behind an HTTPS proxy, and its identity provider."""

import shutil
import ssl

import httpx
import pytest
import trustme

from postroom.dev.ports import LOOPBACK, Ports
from tests.oidc.provider import CLIENT_ID, CLIENT_SECRET, Provider, node
from tests.support.waiting import TIMEOUT


@pytest.fixture(scope="module")
def ports():
    ports = Ports({})
    yield ports
    ports.release()


@pytest.fixture(scope="module")
def provider(tmp_path_factory, ports):
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("OpenID Connect was NOT tested: no node and npm on PATH (apt-get install npm)")
    provider = Provider(tmp_path_factory.mktemp("provider"), ports["provider"], f"https://{LOOPBACK}:{ports['proxy']}")
    provider.start()
    yield provider
    provider.stop()


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def trust(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    return context


@pytest.fixture(scope="module")
def stack(provider, make_module_stack, ports, authority):
    settings = {
        "PUBLIC_URL": provider.public_url,
        "OIDC_ISSUER": provider.issuer,
        "OIDC_OPERATORS": "group:ops, sub:root",
    }
    settings |= {"OIDC_CLIENT_ID": CLIENT_ID, "OIDC_CLIENT_SECRET": CLIENT_SECRET}
    stack = make_module_stack(
        {"policy": 2, "gateway": 2, "worker": 1, "sender": 1, "leases": 1},
        environment={f"POSTROOM_{name}": value for name, value in settings.items()},
    )
    authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(pem := stack.folder / "proxy.pem")
    with node("proxy.mjs", ports["proxy"], pem, ports["proxy"], stack.ports["gateway-0"], stack.ports["gateway-1"]):
        yield stack


@pytest.fixture
async def http(stack, provider, trust):
    async with httpx.AsyncClient(base_url=provider.public_url, verify=trust, trust_env=False, timeout=TIMEOUT) as http:
        yield http


@pytest.fixture
async def office(make_tenant):
    """A tenant whose mail is all held. Its people are in the group `office.id`, and each agent has a group too."""
    agents = {
        "helper": {"mailboxes": {"support": ["read", "write"]}},
        "boss": {"mailboxes": {"support": ["approve"]}},
        "owner": {"admin": True},
    }
    office = await make_tenant({"support": {"approval": ["send"]}}, agents, apply=False)
    office.people = [f"group:{office.id}"]
    for name, agent in office.agents.items():
        agent["people"] = [f"group:{name}"]
    await office.apply()
    return office
