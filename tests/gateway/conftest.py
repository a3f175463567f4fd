import httpx
import pytest

from postroom.runtime.tls import trusting
from tests.support.waiting import TIMEOUT


@pytest.fixture
async def http(stack):
    """Make an HTTP client of the gateway: `http(key)`, or `http()` with no key."""
    clients = []

    def make(key=None, replica="gateway", **options):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        options |= {"headers": headers, "timeout": TIMEOUT, "trust_env": False, "verify": trusting(None)}
        clients.append(httpx.AsyncClient(base_url=stack.url(replica), **options))
        return clients[-1]

    yield make
    for client in clients:
        await client.aclose()


@pytest.fixture
def signed_in(http):
    """Make a client that has signed in to the console."""

    async def make(key, replica="gateway"):
        client = http(replica=replica, follow_redirects=True)
        (await client.post("/console/sign-in", data={"key": key})).raise_for_status()
        return client

    return make


@pytest.fixture
async def office(make_tenant):
    """A tenant whose mail is all held. `helper` writes from both mailboxes, and `boss` approves only for `support`."""
    mailboxes = {name: {"approval": ["send", "reply"]} for name in ("support", "legal")}
    agents = {
        "helper": {"mailboxes": {name: ["read", "write"] for name in mailboxes}},
        "boss": {"mailboxes": {"support": ["approve"]}},
    }
    return await make_tenant(mailboxes, agents)
