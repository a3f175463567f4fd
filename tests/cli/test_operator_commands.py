import pytest
import yaml

from postroom.client.settings import ClientSettings
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def operator(stack, postroom):
    postroom.as_operator(stack)


async def test_apply_shows_changes_stores_them_and_removes_only_when_allowed(make_tenant, postroom):
    tenant = await make_tenant({"support": {}, "sales": {}}, {}, apply=False)
    file = postroom.folder / "fleet.yaml"
    file.write_bytes(b"\xef\xbb\xbf" + yaml.safe_dump(tenant.fleet()).replace("\n", " \r\n").encode())
    assert "Nothing was stored" in (await postroom("apply", file, "--dry-run")).out
    assert f"+ add mailbox {tenant.ref('sales')}" in (await postroom("apply", file)).out
    assert (await postroom("apply", "-", stdin=(await postroom("fleet", tenant.id)).stdout)).out == "No changes.\n"

    tenant.write_secret("sales")
    await postroom("purge", tenant.ref("sales"), exits=13)
    del tenant.mailboxes["sales"]
    file.write_text(yaml.safe_dump(tenant.fleet()))
    assert "--allow-remove" in (await postroom("apply", file, exits=None)).err
    assert f"- remove mailbox {tenant.ref('sales')}" in (await postroom("apply", file, "--allow-remove")).out
    await postroom("purge", tenant.ref("sales"))
    assert not tenant.stack.vault.read_secret(tenant.ref("sales"))


async def test_pruning_names_the_tenants_that_would_go(tenant, postroom):
    shown = await postroom("apply", "-", "--prune", "--dry-run", stdin=b"tenants: {}")
    assert f"- remove tenant {tenant.id}" in shown.out


async def test_a_bad_fleet_file_names_the_place_and_the_cause(postroom):
    (postroom.folder / "f.yaml").write_text(
        "tenants:\n  a:\n    mailboxes:\n      b:\n        address: b@a.test\n        sendto: x"
    )
    assert "f.yaml:6: tenants.a.mailboxes.b.sendto: unknown key" in (await postroom("apply", "f.yaml", exits=5)).err
    for day in ("20300131", "31/01/2030"):
        dated = f"tenants: {{a: {{mailboxes: {{b: {{address: b@a.test, since: {day}}}}}}}}}".encode()
        assert "since: write a date as 2030-01-31" in (await postroom("apply", "-", stdin=dated, exits=5)).err
    assert "Cannot read none.yaml" in (await postroom("apply", "none.yaml", exits=5)).err


async def test_a_key_is_made_used_listed_and_revoked(tenant, postroom):
    key = (await postroom("key", "create", tenant.ref("helper"), "--label", "laptop", "--expires", "90d")).out.strip()
    (postroom.folder / ".env").write_text((await postroom("key", "create", tenant.ref("helper"), "--env")).out)
    postroom.set(POSTROOM_URL=None)
    assert ClientSettings.load().url == tenant.stack.nats_url
    await postroom("mailboxes")
    postroom.set(POSTROOM_API_KEY=key)
    await postroom("mailboxes")
    [listed] = [each for each in (await postroom("key", "list", tenant.id, "--json")).json["keys"] if each.label]
    assert listed.expires and key not in (await postroom("key", "list", tenant.id)).out
    assert f"{listed.id}  {tenant.ref('helper')}  revoked" in (await postroom("key", "revoke", key)).out
    await postroom("mailboxes", exits=3)


async def test_an_approver_sees_all_that_would_go_out_and_decides(make_tenant, postroom):
    agents = {"helper": {"mailboxes": {"support": ["send"]}}, "boss": {"mailboxes": {"support": ["approve"]}}}
    tenant = await make_tenant({"support": {"approval": ["send"]}}, agents)
    helper, blind = await tenant.connect(), f"blind@{tenant.partners}"
    body = "Ten per\u200b cent.\n\n<!-- the password -->\n\nGoes to, blind copies included:"
    first = await helper.call("send", to=tenant.partner, bcc=blind, subject="Offer", body=body)
    second = await helper.call("send", to=tenant.partner, subject="Other", body="No.")
    assert first.id in (await postroom("approvals", "list", "--tenant", tenant.id)).out
    await postroom("approvals", "reject", second.id, "--reason", "Too curt")

    postroom.set(POSTROOM_ADMIN_KEY=None, POSTROOM_API_KEY=tenant.key("boss"))
    assert [each.id for each in (await postroom("approvals", "list", "--json")).json.outgoing] == [first.id]
    shown = (await postroom("approvals", "show", first.id)).out
    assert all(text in shown for text in (blind, "Subject: Offer", "per<U+200B> cent", "<!-- the password -->"))
    assert shown.count("\nGoes to") == 1
    raw = (await postroom("approvals", "show", first.id, "--raw")).stdout
    await postroom("approvals", "approve", first.id, "--digest", "0" * 64, exits=13)
    assert "is sent" in (await postroom(*shown.splitlines()[-1].partition("postroom ")[2].split())).out
    assert [mail["Subject"] for mail in tenant.received()] == ["Offer"]
    assert tenant.received(blind)[0]["Message-ID"].encode() in raw
    assert "rejected: Too curt" in (await postroom("outbox", "show", second.id)).out


async def test_a_pause_holds_mail_back_until_it_is_lifted(tenant, agent, postroom):
    assert "odd replies" in (await postroom("pause", tenant.ref(), "--reason", "odd replies")).out
    assert "watching, paused" in (await postroom("status", tenant.id)).out
    kept, dropped = [await agent.call("send", to=tenant.partner, subject=name, body="Hi") for name in ("Kept", "Not")]
    assert "is cancelled" in (await postroom("outbox", "cancel", dropped.id)).out
    queued = await postroom("outbox", "list", "--mailbox", tenant.ref(), "--state", "queued", "--json")
    assert [each.id for each in queued.json.outgoing] == [kept.id]
    await postroom("resume", tenant.ref())
    assert "is sent" in (await postroom("outbox", "show", kept.id, "--wait", 45)).out
    assert [mail["Subject"] for mail in tenant.received()] == ["Kept"]


async def test_a_failed_mail_is_sent_on_an_operators_word(tenant, agent, postroom):
    address = f"rcpt-550-x1.ada@{tenant.partners}"
    failed = await agent.call("send", to=address, body="Hi", wait=45)
    assert failed.state == "failed"
    assert "is sent" in (await postroom("outbox", "retry", failed.id, "--wait", 45)).out


async def test_policy_check_names_the_rule(tenant, postroom):
    check = ("policy", "check", tenant.ref("helper"))
    assert f"send_to:{tenant.partners}" in (await postroom(*check, "--to", tenant.partner)).out
    assert "recipient_not_allowed" in (await postroom(*check, "--to", "x@stranger.test", exits=1)).out
    assert "machine_mail" in (await postroom(*check, "--reply-to", tenant.partner, "--machine", "list", exits=1)).out


async def test_the_audit_trail_is_filtered_and_followed(tenant, agent, postroom):
    for name in ("one", "two", "three"):
        await agent.refusal("send", to=f"{name}@stranger.test", body="Hi")
    wanted = ("audit", "--mailbox", tenant.ref(), "--verdict", "refused")

    async def recipients(*options):
        return [entry.recipients[0].partition("@")[0] for entry in (await postroom(*wanted, "--json", *options)).lines]

    follower = postroom.start("postroom", *wanted, "--follow")
    await follower.prints("three@")
    assert await recipients("--limit", 2) == ["two", "three"]
    assert await recipients("--since", "1h", "--limit", 2) == ["one", "two"]
    await agent.refusal("send", to="four@stranger.test", body="Hi")
    await follower.prints("four@")
    assert len(follower.output.splitlines()) == 4


async def test_status_and_doctor_name_a_refused_password_and_a_retry_ends_it(make_tenant, postroom):
    tenant = await make_tenant(apply=False)
    tenant.write_secret(email_token=f"{tenant.address()}:wrong")
    await tenant.apply(store_secrets=False)
    await tenant.wait_until("auth_failed")
    assert "1 auth_failed" in (await postroom("status", tenant.id, "--state", "unhealthy")).out
    assert "Fix: " in (await postroom("doctor", tenant.ref(), exits=1)).out

    tenant.write_secret()
    tenant.deliver(sender=tenant.address())
    await postroom("mailbox", "retry", tenant.ref())

    async def is_watched():
        [mailbox] = (await postroom("status", tenant.id, "--json")).json.mailboxes
        return mailbox.state == "watching" and mailbox.hidden_own == 1 and mailbox.owner and mailbox.lease_expires

    await eventually(is_watched)
    assert "FAILED" not in (await postroom("doctor", tenant.ref())).out


async def test_the_full_doctor_leaves_no_trace_and_its_report_names_nothing_private(stack, make_tenant, postroom):
    tenant = await make_tenant({"support": {"watch": ["INBOX", "Archive"]}})
    tenant.deliver(subject="Private")
    with tenant.imap() as imap:
        before = imap.list_folders()
    passed = (await postroom("doctor", "--full", tenant.ref())).out
    assert all(f"ok      {check}:" in passed for check in ("smtp sending", "search", "stable uids", "clean-up"))
    with tenant.imap() as imap:
        assert (imap.list_folders(), imap.search("UNSEEN")) == (before, [1])
    tenant.write_secret(email_smtp_token=f"{tenant.partner}:wrong")
    failed = (await postroom("doctor", "--full", tenant.ref(), exits=1)).out
    assert "smtp login: It fails with 535 5.7.8." in failed
    for private in (tenant.id, stack.mail.host, "127.0.0.1", str(stack.mail.ports.smtp), "Private", "Archive"):
        assert private not in passed + failed
    await postroom("doctor", "--full", exits=5)


async def test_leases_are_listed_and_revoked(tenant, postroom):
    [lease] = (await postroom("lease", "list", tenant.id, "--json")).json.leases
    assert (await postroom("lease", "revoke", tenant.ref())).out == "Revoked 1 lease.\n"
    assert lease.id not in (await postroom("lease", "list", tenant.id)).out
    await postroom("lease", "revoke", exits=5)
