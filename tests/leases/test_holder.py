"""The lease that workers and senders hold, against the real service."""

import asyncio

import pytest

from postroom.contract.errors import Unavailable
from postroom.contract.internal import CHECK_VAULT, REVOKE_LEASES
from postroom.contract.operations import RevokeLeases
from postroom.contract.wire import Empty
from postroom.runtime.lease import LeaseKeeper
from postroom.runtime.secret import NoSecret
from postroom.runtime.settings import MailSettings
from tests.support.waiting import eventually
from tests.support.without_policy import TenantWithoutPolicy


@pytest.fixture
async def keeper(stack, worker):
    return LeaseKeeper(worker, MailSettings(nats_password="unused", vault_addr=stack.vault.address))


def hold(keeper, tenant):
    told = []
    callbacks = {f"on_{name}": lambda name=name: told.append(name) for name in ("lapse", "restored", "new_version")}
    return keeper.hold(tenant.mailbox_ref(), **callbacks), told


async def test_a_lease_is_replaced_before_it_ends_and_the_new_one_notices_a_new_secret(keeper, tenant):
    lease, told = hold(keeper, tenant)
    assert (await lease.secret()).login == tenant.address()
    first = lease.expires
    tenant.write_secret(email_token="ada:new")
    await eventually(lambda: told)
    assert told == ["new_version"] and lease.expires > first
    assert (await lease.secret()).password == "new"


async def test_a_revoked_lease_is_reported_to_its_holder_who_then_gets_another(keeper, tenant, bus):
    lease, told = hold(keeper, tenant)
    await lease.secret()
    await bus.call(REVOKE_LEASES, RevokeLeases(target=tenant.ref()))
    await eventually(lambda: told == ["lapse", "restored"])


async def test_many_mailboxes_get_leases_at_once_and_a_missing_secret_is_only_its_own_trouble(stack, bus, keeper):
    tenant = await TenantWithoutPolicy(stack, bus, {f"m{number}": {} for number in range(20)}).apply(
        store_secrets=False
    )
    tenant.write_secret("m0")
    leases = [keeper.hold(tenant.mailbox_ref(name)) for name in tenant.mailboxes]
    found, *missing = await asyncio.gather(*(lease.secret() for lease in leases), return_exceptions=True)
    assert found.login == tenant.address("m0")
    assert all(isinstance(error, NoSecret) and "postroom secret set" in str(error) for error in missing)


async def test_no_lease_is_asked_for_a_mailbox_that_was_released_while_it_waited_its_turn(stack, bus, keeper):
    tenant = await TenantWithoutPolicy(stack, bus, {f"m{number}": {} for number in range(40)}).apply(
        store_secrets=False
    )
    tenant.write_secret("m39")
    *released, kept = leases = [keeper.hold(tenant.mailbox_ref(name)) for name in tenant.mailboxes]
    asking = [asyncio.create_task(lease.secret()) for lease in leases]
    await asyncio.sleep(0)
    for lease in released:
        lease.release()
    *refused, found = await asyncio.gather(*asking, return_exceptions=True)
    kept.release()
    assert found.login == tenant.address("m39")
    assert all(isinstance(error, Unavailable) for error in refused)
    assert 1 <= stack.metric("leases", "postroom_leases_issued_total", tenant=kept.mailbox.tenant) < 20


async def test_a_lease_outlives_the_start_of_a_vault_outage_and_queued_mail_all_of_it(stack, bus, keeper, tenant):
    lease, told = hold(keeper, tenant)
    await lease.secret()
    stack.vault.seal()
    try:
        assert lease.live
        with pytest.raises(Unavailable, match="sealed"):
            await lease.secret()
        [finding] = (await bus.call(CHECK_VAULT, Empty())).findings
        assert not finding.ok and "unseal" in finding.fix
        record = await tenant.queue()
        await tenant.reaches(record, "queued", "sealed")
        await eventually(lambda: told == ["lapse"])
        assert stack.metric("leases", "postroom_vault_up") == 0
    finally:
        stack.vault.unseal()
    await eventually(lambda: told == ["lapse", "restored"])
    assert (await tenant.reaches(record, "sent")).attempts == 1
