"""What a worker does when a time is up, on a stack of its own where leases last seconds and IDLEs less."""

import asyncio
import time

import pytest

from postroom.runtime.secret import parse_secret
from postroom.worker.imap.login import Dialler
from tests.support.waiting import eventually
from tests.worker.rig import letter

WORKER = {
    "POSTROOM_IDLE_SECONDS": "0.5",
    "POSTROOM_IMAP_TIMEOUT": "1.5",
    "POSTROOM_POLL_SECONDS": "0.2",
    "POSTROOM_LOGIN_RETRY_SECONDS": "0.5",
    "POSTROOM_LOGINS_PER_SECOND": "10",
    "POSTROOM_WARM_SECONDS": "0.2",
}


@pytest.fixture(scope="module")
def stack(make_module_stack):
    settings = {"worker": WORKER, "leases": {"POSTROOM_LEASE_TTL": "3"}}
    return make_module_stack(["worker", "leases"], service_environment=settings)


async def test_idle_that_goes_silent_is_caught_by_its_renewal_and_given_up(make_rig, proxy):
    proxy.on_response = lambda link, data: b"" if link.is_idling and data.startswith(b"* ") else None
    rig = await make_rig().start(email_url=proxy.url)
    for number in range(20):
        rig.put(str(number))
        await rig.event("message", subject=str(number))
        if (health := await rig.health()).state == "polling":
            break
    assert (health.state, health.reason) == ("polling", "IDLE does not work on this mail server.")


async def test_a_done_that_is_never_answered_ends_in_a_new_connection(proxied, proxy):
    async def has_timed_out():
        return "did not answer" in ((await proxied.health()).last_error or "")

    proxy.on_command = lambda link, line: b"" if line == b"DONE\r\n" else None
    await eventually(has_timed_out)
    proxy.on_command = lambda link, line: None
    proxied.put("afterwards")
    await proxied.event("message", subject="afterwards")
    assert proxy.links[0] not in proxy.open_links


async def test_a_folder_that_is_replaced_is_a_first_watch_and_its_mail_keeps_its_fingerprint(make_rig):
    """Dovecot leaves the watcher's session in the old folder, and never tells it."""
    rig, mail = make_rig(watch=["Orders"]), letter("unread")
    with rig.imap(folder=None) as client:
        for name in ("Orders", "Restored"):
            client.create_folder(name)
        rig.put(mail, folder="Orders")
        rig.put("read", folder="Restored", flags=["\\Seen"])
        rig.put(mail, "new", folder="Restored")
        await rig.start()
        before = await rig.event("message", subject="unread")
        client.rename_folder("Orders", "Old")
        client.rename_folder("Restored", "Orders")
    await rig.event("message", subject="new")
    after = await rig.event("message", subject="unread", uid=2)
    assert await rig.announced() == ["unread", "unread", "new"]
    assert after.uidvalidity != before.uidvalidity and after.fingerprint == before.fingerprint
    stale = await rig.refusal("get_message", folder="Orders", uid=1, uidvalidity=before.uidvalidity)
    assert stale.code == "stale_uid"


async def test_a_mail_that_intake_could_not_judge_is_announced_once_the_server_gives_it(make_rig, proxy):
    proxy.rewrite(rb"^\* 2 FETCH .*BODY\[.*", b"")
    rig = make_rig(intake=["partner.test"])
    rig.put("before", "withheld", "after")
    await rig.start(email_url=proxy.url)
    await rig.event("message", subject="after")
    await rig.remove("support")  # Whoever watches it next has only the cursor to go by.
    await eventually(lambda: not proxy.open_links)
    proxy.on_response = lambda link, data: None
    rig.mailboxes["support"] = {"intake": ["partner.test"]}
    await rig.apply()
    assert (await rig.event("message", subject="withheld")).markdown == "Hello there."
    await rig.unread_becomes(3)
    assert await rig.announced() == ["before", "after", "withheld"]


async def test_a_parked_login_is_tried_again_in_time_and_finds_a_bare_vault_put(make_rig, proxy):
    rig = make_rig()
    await rig.start("auth_failed", email_url=proxy.url, email_token=f"{rig.address()}:wrong")
    await eventually(lambda: len(proxy.sent(b" LOGIN ")) >= 2)
    rig.write_secret()
    await rig.reaches_state("watching")


async def test_a_bare_vault_put_moves_a_healthy_mailbox_with_its_next_lease(proxied, proxy):
    proxied.write_secret()
    await eventually(lambda: not proxy.open_links)
    proxied.put("by the new way")
    await proxied.event("message", subject="by the new way")


async def test_an_unused_connection_for_actions_is_closed(proxied, proxy):
    await proxied.call("has_unread")
    await eventually(lambda: [link for link in proxy.links[1:] if link.commands[-1:] == [b"p0 LOGOUT"]])


async def test_logins_to_one_server_are_paced(make_rig, proxy):
    rig = make_rig({f"box{number}": {} for number in range(8)})
    for name in rig.mailboxes:
        rig.write_secret(name, email_url=proxy.url)
    began = time.monotonic()
    await rig.apply()
    await eventually(lambda: len(proxy.links) >= 8, interval=0.01)
    assert time.monotonic() - began >= 7 * 0.05


async def test_tenants_take_turns_in_that_pace(stack):
    dialler, logged_in = Dialler(stack.mail.tls, 30, logins_per_second=5), []

    async def log_in(tenant):
        (await dialler.open(parse_secret(stack.mail.secret(f"pace@{tenant}.test")), tenant)).close()
        logged_in.append(tenant)

    await asyncio.gather(*map(log_in, ["flood"] * 10 + ["quiet"]))
    assert "quiet" in logged_in[:-2]


async def test_sessions_close_when_their_lease_ends_in_a_vault_outage_and_catch_up_after_it(proxied, proxy, stack):
    stack.vault.seal()
    try:
        assert "lease" in (await proxied.event("status", state="unreachable")).reason
        await eventually(lambda: not proxy.open_links)
        proxied.put("while sealed")
    finally:
        stack.vault.unseal()
    await proxied.event("message", subject="while sealed")
