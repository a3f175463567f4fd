import pytest

from postroom.dev.dovecot_config import MailOptions
from tests.support.core import core_bus
from tests.support.oauth import Provider
from tests.support.stacks import running_stack
from tests.worker.rig import Rig

WORKER = {"POSTROOM_MAX_ATTACHMENT_MB": "2", "POSTROOM_POLL_SECONDS": "0.2"}


@pytest.fixture(scope="package")
def provider():
    with Provider() as started:
        yield started


@pytest.fixture(scope="package")
def stack(installed_servers, tmp_path_factory, provider):
    """IDLE is renewed only every three minutes here, so mail that a watcher strands stays stranded."""
    mail = MailOptions(introspection_url=f"{provider.url}/introspect")
    options = {"service_environment": {"worker": WORKER}, "mail": mail}
    with running_stack(tmp_path_factory.mktemp("stack"), ["worker", "leases"], **options) as private:
        yield private


@pytest.fixture
async def make_rig(stack):
    """A tenant that is not applied yet: `make_rig(intake=[...])` sets up `support`, `make_rig({...})` any mailboxes."""
    async with core_bus(stack) as bus:
        rigs = []

        def make(mailboxes=None, **settings):
            rigs.append(Rig(stack, bus, mailboxes or {"support": settings}))
            return rigs[-1]

        yield make
        for each in rigs:
            each.mailboxes, each.agents = {}, {}
            await each.apply()


@pytest.fixture
async def rig(make_rig):
    return await make_rig().start()


@pytest.fixture
async def proxied(make_rig, proxy):
    return await make_rig().start(email_url=proxy.url)
