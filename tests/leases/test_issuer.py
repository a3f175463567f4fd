import asyncio

import httpx
import pytest

from postroom.contract.audit import AuditEntry
from postroom.contract.errors import Conflict, Invalid, NotFound
from postroom.contract.internal import (
    CHECK_VAULT,
    ERASE_SECRETS,
    ISSUE_LEASE,
    LIST_LEASES,
    REVOKE_LEASES,
    AskLease,
    Erase,
)
from postroom.contract.operations import RevokeLeases, Selection
from postroom.contract.wire import Empty
from postroom.runtime.streams import scan
from tests.support.waiting import eventually


@pytest.fixture
def vault(stack):
    """Call Vault with a token."""
    with httpx.Client(base_url=f"{stack.vault.address}/v1", trust_env=False, verify=False) as http:
        yield lambda token, method, path, /, **body: http.request(
            method, path, headers={"X-Vault-Token": token}, json=body or None
        )


@pytest.fixture
def lease(worker, tenant, vault):
    async def take(mailbox="support"):
        wrapped = await worker.call(ISSUE_LEASE, AskLease(tenant=tenant.id, mailbox=mailbox, holder="worker w1"))
        return wrapped, vault(wrapped.wrapping_token, "POST", "sys/wrapping/unwrap").json()["auth"]["client_token"]

    return take


def own(tenant, mailbox="support"):
    return f"postroom/data/mailboxes/{tenant.ref(mailbox)}"


async def test_a_lease_reads_the_present_secret_of_its_own_mailbox_and_can_do_nothing_else(tenant, lease, vault):
    tenant.write_secret(email_token="ada:second")
    wrapped, token = await lease()
    refused = [
        ("GET", own(tenant, "sales")),
        ("GET", f"{own(tenant)}?version=1"),
        ("GET", f"postroom/data/grants/{tenant.ref()}"),
        ("LIST", "postroom/metadata/mailboxes"),
        ("POST", own(tenant)),
        ("POST", "auth/token/renew-self"),
        ("POST", "auth/token/create"),
        ("POST", "auth/token/create/postroom-lease"),
    ]
    assert [call for call in refused if vault(token, *call).status_code != 403] == []
    assert vault(token, "GET", own(tenant)).json()["data"]["data"]["email_token"] == "ada:second"
    assert vault(wrapped.wrapping_token, "POST", "sys/wrapping/unwrap").status_code == 400


async def test_not_even_an_administrator_can_renew_a_lease(stack, lease, vault):
    _, token = await lease()
    facts = vault(stack.vault.root_token, "POST", "auth/token/lookup", token=token).json()["data"]
    assert (facts["renewable"], facts["explicit_max_ttl"], facts["policies"]) == (False, 6, ["postroom-lease"])
    assert vault(stack.vault.root_token, "POST", "auth/token/renew", token=token).status_code == 400


async def test_the_issuer_cannot_make_a_token_that_it_could_see(stack, tenant, vault):
    role_id, secret_id = stack.vault.approle_credentials()
    token = vault("", "POST", "auth/approle/login", role_id=role_id, secret_id=secret_id).json()["auth"]["client_token"]
    assert vault(token, "POST", "auth/token/create/postroom-lease", entity_alias=tenant.ref()).status_code == 403


async def test_a_mailbox_outside_the_fleet_gets_no_lease(lease):
    with pytest.raises(NotFound):
        await lease("nobody")


async def test_renewals_stay_out_of_the_audit_trail_and_a_lease_after_a_revocation_does_not(bus, tenant, lease):
    first, *_ = [(await lease())[0] for _ in range(3)]
    await bus.call(REVOKE_LEASES, RevokeLeases(target=tenant.ref()))
    again, _ = await lease()
    trail = [AuditEntry.model_validate_json(each.data) async for each in scan(bus, "AUDIT", f"audit.{tenant.id}.>")]
    issued = [entry.detail for entry in trail if entry.what == "issue"]
    assert issued == [f"{first.id} to worker w1", f"{again.id} to worker w1"]


async def test_leases_are_listed_revoked_and_audited(stack, bus, tenant, lease, vault):
    (first, token), (second, other) = await asyncio.gather(lease(), lease("sales"))
    page = await bus.call(LIST_LEASES, Selection(target=tenant.id, limit=1))
    rest = await bus.call(LIST_LEASES, Selection(target=tenant.id, after=page.next))
    assert ([each.id for each in page.leases + rest.leases], rest.next) == ([second.id, first.id], None)

    assert (await bus.call(REVOKE_LEASES, RevokeLeases(id=first.id))).count == 1
    assert vault(token, "GET", own(tenant)).status_code == 403
    assert vault(other, "GET", own(tenant, "sales")).status_code == 200
    assert (await bus.call(LIST_LEASES, Selection(target=tenant.ref()))).leases == []

    async def audited():
        trail = [each.data async for each in scan(bus, "AUDIT", f"audit.{tenant.id}.>")]
        assert b"hvs." not in b"".join(trail)
        return sorted((each.what, each.mailbox) for each in map(AuditEntry.model_validate_json, trail)) == [
            ("issue", "sales"),
            ("issue", "support"),
            ("revoke", "support"),
        ]

    await eventually(audited)
    assert token not in stack.logs("leases")


@pytest.mark.parametrize(
    ("asked", "error"), [({}, Invalid), ({"target": "*"}, Invalid), ({"id": "*"}, NotFound), ({"id": "abc"}, NotFound)]
)
async def test_a_revocation_must_name_what_it_means(bus, asked, error):
    with pytest.raises(error):
        await bus.call(REVOKE_LEASES, RevokeLeases(**asked))


async def test_removal_revokes_a_mailboxs_leases_and_only_a_purge_erases_its_secret(stack, bus, tenant, lease, vault):
    stack.vault.client().write_data(f"postroom/data/grants/{tenant.ref()}", data={"data": {"client_id": "x"}})
    purge = Erase(tenant=tenant.id, mailbox="support")
    with pytest.raises(Conflict):
        await bus.call(ERASE_SECRETS, purge)
    _, token = await lease()
    await tenant.remove("support")
    await eventually(lambda: stack.metric("leases", "postroom_leases_revoked_total", tenant=tenant.id) == 1)
    assert vault(token, "GET", own(tenant)).status_code == 403
    assert stack.vault.read_secret(tenant.ref())

    assert (await bus.call(ERASE_SECRETS, purge)).count == 2
    assert (await bus.call(ERASE_SECRETS, purge)).count == 0
    root = stack.vault.root_token
    assert vault(root, "GET", f"postroom/metadata/mailboxes/{tenant.ref()}").status_code == 404
    assert tenant.ref() not in vault(root, "LIST", "identity/entity-alias/id").text
    assert stack.vault.read_secret(tenant.ref("sales"))


async def test_the_check_passes_on_a_provisioned_vault(bus):
    findings = (await bus.call(CHECK_VAULT, Empty())).findings
    assert [(each.check, each.ok) for each in findings] == [
        ("vault", True),
        ("vault login", True),
        ("vault lease", True),
    ]
