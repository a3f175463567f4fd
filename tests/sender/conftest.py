import pytest

from postroom.dev.dovecot_config import MailOptions
from tests.support.stacks import running_stack
from tests.support.without_policy import TenantWithoutPolicy, bus_as_policy

SENDER = {
    "POSTROOM_FIRST_RETRY_SECONDS": "0.1",
    "POSTROOM_RETRY_FOR_SECONDS": "4",
    "POSTROOM_SMTP_DATA_SECONDS": "20",
    "POSTROOM_WAITING_PER_MAILBOX": "24",
}


@pytest.fixture(scope="package")
def stack(installed_servers, tmp_path_factory):
    """Two senders, so that every test is also one of replicas."""
    options = {"service_environment": {"sender": SENDER}, "mail": MailOptions(max_size=2_000_000)}
    with running_stack(tmp_path_factory.mktemp("stack"), {"sender": 2, "leases": 1}, **options) as private:
        yield private


@pytest.fixture
async def bus(stack):
    async with bus_as_policy(stack) as bus:
        yield bus


@pytest.fixture
async def outbox(stack, bus):
    return await TenantWithoutPolicy(stack, bus).apply()
