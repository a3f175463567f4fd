import pytest

from postroom.dev.dovecot_config import MailOptions
from tests.support.core import core_bus
from tests.support.oauth import Provider
from tests.support.stacks import running_stack
from tests.support.vault_operator import VaultOperator
from tests.support.without_policy import TenantWithoutPolicy, bus_as_policy


@pytest.fixture(scope="package")
def provider():
    with Provider() as local:
        yield local


@pytest.fixture(scope="package")
def stack(installed_servers, tmp_path_factory, provider):
    """Two replicas of leases, with leases of six seconds, and mail servers that take the provider's tokens."""
    options = {"environment": {"POSTROOM_LEASE_TTL": "6"}, "mail": MailOptions(introspection_url=f"{provider.url}/who")}
    with running_stack(tmp_path_factory.mktemp("stack"), {"leases": 2, "sender": 1}, **options) as private:
        yield private


@pytest.fixture
async def bus(stack):
    async with bus_as_policy(stack) as bus:
        yield bus


@pytest.fixture
async def worker(stack):
    async with core_bus(stack, "worker") as bus:
        yield bus


@pytest.fixture
async def tenant(stack, bus):
    return await TenantWithoutPolicy(stack, bus, {"support": {}, "sales": {}}).apply()


@pytest.fixture
def operator(stack, monkeypatch, tmp_path):
    return VaultOperator(stack, monkeypatch, tmp_path)
