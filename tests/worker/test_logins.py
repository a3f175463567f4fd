import asyncio
import math
import ssl

import pytest
import trustme

from postroom.contract.internal import REVOKE_LEASES
from postroom.contract.operations import RevokeLeases
from postroom.worker.metrics import MOST_NAMED
from tests.support.waiting import eventually
from tests.worker.rig import letter


async def test_a_missing_or_malformed_secret_parks_only_its_own_mailbox(make_rig):
    rig = make_rig({"support": {}, "missing": {}, "malformed": {}})
    rig.write_secret()
    rig.write_secret("malformed", email_token="no-colon")
    await rig.apply()
    assert "postroom secret set" in (await rig.event("status", "missing", state="no_secret")).reason
    assert "login:password" in (await rig.event("status", "malformed", state="no_secret")).reason
    await rig.event("status", "support", state="watching")
    status = await rig.call("status", mailbox="missing")
    assert (status.state, status.unread) == ("no_secret", None)
    assert (await rig.refusal("list_unread", mailbox="missing")).code == "unavailable"
    for name in rig.mailboxes:
        rig.write_secret(name)
    await rig.announce_secret()
    await rig.reaches_state("watching")


async def test_a_refused_password_is_tried_once_and_again_when_asked(make_rig, proxy):
    rig = make_rig(watch=["INBOX", "Junk", "Archive"])
    proxy.on_response = lambda link, data: (
        data.replace(b"failed.", b"failed for " + link.commands[-1]) if link.commands else None
    )
    await rig.start("auth_failed", email_url=proxy.url, email_token=f"{rig.address()}:wrong-horse")
    refusal = await rig.refusal("has_unread")
    assert len(proxy.sent(b"LOGIN")) == 1
    told = [refusal.message, (await rig.health()).model_dump_json(), str(await rig.events()), rig.stack.logs("worker")]
    assert all("AUTHENTICATIONFAILED" in text and "wrong-horse" not in text for text in told if text != "[]")
    await rig.announce_secret()
    await eventually(lambda: len(proxy.sent(b"LOGIN")) == 2)
    rig.put("while parked")
    rig.write_secret(email_url=proxy.url)
    await rig.announce_secret()
    await rig.event("message", subject="while parked")
    await rig.reaches_state("watching")


async def test_an_announced_secret_ends_the_sessions_of_the_old_one(proxied, proxy):
    await proxied.call("has_unread")
    await proxied.announce_secret()
    await proxied.call("has_unread")
    assert len(proxy.open_links) == len(proxy.links) == 2
    proxied.write_secret()
    await proxied.announce_secret()
    await eventually(lambda: not proxy.open_links)
    proxied.put("by the new way")
    await proxied.event("message", subject="by the new way")
    assert [each.data.state for each in await proxied.events("status")] == ["watching"]


async def test_a_revoked_lease_closes_the_connections_until_there_is_a_new_one(proxied, proxy):
    await proxied.call("has_unread")
    before = list(proxy.links)
    await proxied.bus.call(REVOKE_LEASES, RevokeLeases(target=proxied.ref()), timeout=30)
    await eventually(lambda: not set(before) & set(proxy.open_links))
    proxied.put("after")
    await proxied.event("message", subject="after")


async def test_sessions_ride_out_a_vault_outage(rig, stack):
    await rig.call("has_unread")
    stack.vault.seal()
    try:
        rig.put("while sealed")
        await rig.event("message", subject="while sealed")
        assert (await rig.call("mark_seen", uid=1)).uids == [1]
    finally:
        stack.vault.unseal()


@pytest.mark.parametrize("mechanism", ["xoauth2", "oauthbearer"])
async def test_oauth_logs_in_and_a_new_token_leaves_the_session_alone(make_rig, proxy, provider, mechanism):
    rig = make_rig()

    def secret(token):
        token += rig.id
        provider.tokens[token] = (rig.address(), 0 if token.startswith("expired") else math.inf)
        return {"email_url": proxy.url, "email_auth": mechanism, "email_token": f"{rig.address()}:{token}"}

    await rig.start("auth_failed", **secret("expired"))
    for token in ("good", "good-too"):
        rig.write_secret(**secret(token))
        await rig.announce_secret()
        await rig.reaches_state("watching")
    await rig.call("has_unread")
    assert len(proxy.sent(b"AUTHENTICATE " + mechanism.upper().encode())) == 3 and not proxy.sent(b" LOGIN ")


async def test_a_password_may_hold_quotes_and_any_letter(make_rig):
    rig = make_rig({"quotes": {}, "letters": {}})
    passwords = {"quotes": 'a "b" \\ {3}', "letters": "pässwörd:密"}
    for name, text in passwords.items():
        await asyncio.to_thread(rig.stack.mail.set_password, rig.address(name), text)
    assert (await rig.start()).stack.metric("worker", "postroom_imap_logins_total", tenant=rig.id, outcome="ok") == 2


async def test_starttls_is_used_and_never_falls_back_to_plain_text(make_rig, proxy, stack):
    await make_rig().start(email_url=f"imap://localhost:{stack.mail.ports.imap}")
    rig = await make_rig().start("unreachable", email_url=proxy.url.replace("+insecure", ""))
    assert "does not offer STARTTLS" in (await rig.health()).reason and not proxy.sent(b"LOGIN|AUTHENTICATE")


async def test_a_certificate_from_an_unknown_authority_gets_no_password(make_rig):
    context, heard = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    async with await asyncio.start_server(lambda *ends: heard.append(ends), "127.0.0.1", 0, ssl=context) as server:
        rig = await make_rig().start("unreachable", email_url=f"imaps://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        assert "cannot be verified" in (await rig.health()).reason and not heard


async def test_the_doctor_names_the_step_that_fails_and_its_fix(make_rig):
    rig = await make_rig().start()
    assert [each.ok for each in (await rig.call("check_imap")).findings] == [True] * 4
    rig.write_secret(email_token=f"{rig.address()}:wrong")
    last = (await rig.call("check_imap")).findings[-1]
    assert (last.check, last.ok) == ("imap login", False) and f"postroom secret set {rig.ref()}" in last.fix


async def test_status_and_the_doctor_point_out_a_form_until_relays_names_it(make_rig):
    async def advice(rig):
        rig.put(letter("Question", rig.address(), Reply_To="bo@client.test"))
        doctor = [each.detail for each in (await rig.call("check_imap")).findings if each.warning]
        return [*doctor, (await rig.call("status")).advice, (await rig.health()).advice]

    rig = await make_rig().start()
    assert [rig.address() in text and "`relays`" in text for text in await advice(rig)] == [True] * 3
    assert await advice(await make_rig(relays=["forms@site.test"]).start()) == [None, None]


async def test_series_name_a_capped_number_of_unhealthy_mailboxes_and_no_healthy_one(make_rig, stack):
    def series():
        return {line.rpartition(" ")[0] for line in stack.scrape("worker").splitlines() if line.startswith("postroom")}

    rig = await make_rig().start()
    before = series()
    rig.mailboxes |= {f"box{number}": {} for number in range(5)}
    await rig.start()
    assert series() <= before
    rig.mailboxes |= {f"broken{number}": {} for number in range(MOST_NAMED + 5)}
    await rig.apply()
    await eventually(lambda: stack.metric("worker", "postroom_mailboxes", state="no_secret") == MOST_NAMED + 5)
    await eventually(lambda: stack.metric("worker", "postroom_mailbox_unhealthy", tenant=rig.id) == MOST_NAMED)
    assert stack.metric("worker", "postroom_mailboxes", state="watching") == 6
