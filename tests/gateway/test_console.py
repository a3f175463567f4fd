"""The console as HTTP. What needs a browser to see is in test_browser.py."""

import base64
import time
from email import message_from_bytes

import pytest
from pydantic import SecretStr
from selectolax.lexbor import LexborHTMLParser
from starlette.requests import Request
from starlette.responses import Response

from postroom.gateway.console.pages import ROWS
from postroom.gateway.console.session import COOKIE, LIFETIME_SECONDS, ConsoleSession, Cookies
from tests.support.waiting import eventually


def texts(answer, selector):
    return [" ".join(node.text().split()) for node in LexborHTMLParser(answer.text).css(selector)]


def hidden_fields(answer):
    fields = LexborHTMLParser(answer.text).css("input[type=hidden]")
    return {field.attributes["name"]: field.attributes["value"] for field in fields}


def page_of(outgoing):
    return f"/console/mail/{outgoing.tenant}/{outgoing.mailbox}/{outgoing.id}"


def link_in(answer, selector):
    return LexborHTMLParser(answer.text).css_first(selector).attributes["href"]


async def submit(client, answer, selector, **typed):
    """Post one form of a page, with its hidden fields and what a person typed or pressed."""
    form = LexborHTMLParser(answer.text).css_first(selector)
    hidden = {field.attributes["name"]: field.attributes["value"] for field in form.css("input[type=hidden]")}
    return await client.post(form.attributes["action"], data=hidden | typed)


async def hold(office, mailbox="support", **mail):
    helper = await office.connect()
    return await helper.call("send", **{"mailbox": mailbox, "to": office.partner, "body": "Hello."} | mail)


async def test_a_visitor_signs_in_and_comes_back_to_the_page_asked_for_but_never_to_another_site(stack, http):
    client = http(follow_redirects=True)
    form = hidden_fields(await client.get("/console/outbox?state=held"))
    wrong = await client.post("/console/sign-in", data=form | {"key": stack.admin_key + "0"})
    assert (wrong.status_code, texts(wrong, "[role=alert]")[0][:15]) == (401, "Invalid API key")
    assert stack.admin_key not in wrong.text
    assert not client.cookies

    page = await client.post("/console/sign-in", data=form | {"key": f" {stack.admin_key}\r\n"})
    assert page.url.raw_path == b"/console/outbox?state=held"
    cookie = page.history[0].headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Path=/console"} <= set(cookie.split("; "))
    assert stack.admin_key not in cookie + page.text
    for elsewhere in ("//elsewhere.test", "https://elsewhere.test/console", "/console/../v1", "/console\n"):
        answer = await http().post("/console/sign-in", data={"key": stack.admin_key, "next": elsewhere})
        assert answer.headers["location"] == "/console"


async def test_the_cookie_is_secure_behind_tls_and_opens_nothing_but_the_console(stack, http):
    headers = {"origin": "https://mail.acme.test", "sec-fetch-site": "same-origin"}
    answer = await http().post("/console/sign-in", data={"key": stack.admin_key}, headers=headers)
    assert "Secure" in answer.headers["set-cookie"]
    with_cookie = http(cookies=dict(answer.cookies))
    assert (await with_cookie.get("/console/held")).status_code == 200
    assert (await with_cookie.post("/v1/mailboxes")).status_code == 401


def test_a_cookie_opens_only_with_its_secret_and_only_for_its_lifetime(monkeypatch):
    cookies, session, response = Cookies(SecretStr("one")), ConsoleSession("pr_a.b.c"), Response()
    cookies.write(Request({"type": "http", "path": "/", "headers": []}), response, session)
    request = Request({"type": "http", "headers": [(b"cookie", response.headers["set-cookie"].encode())]})
    assert cookies.read(request) == session
    assert Cookies(SecretStr("two")).read(request) is None
    later = time.time() + LIFETIME_SECONDS + 2
    monkeypatch.setattr(time, "time", lambda: later)
    assert cookies.read(request) is None


async def test_an_approver_sees_and_decides_only_its_own_mailboxes(office, signed_in, admin):
    own, other = await hold(office, subject="Refund"), await hold(office, "legal", subject="Settlement")
    boss = await signed_in(office.key("boss"))
    for page in ("held", "outbox"):
        assert texts(await boss.get(f"/console/{page}"), "tbody th a") == ["Refund"]
    assert texts(await boss.get("/console/mailboxes"), "tbody th a") == [office.ref("support")]

    form = hidden_fields(await boss.get(page_of(own)))
    for method, path in [
        ("GET", page_of(other)),
        ("GET", f"{page_of(other)}/raw"),
        ("GET", page_of(other).replace("legal", "support")),
        ("GET", page_of(own).replace(office.id, "acme")),
        ("GET", "/console/held?mailbox=legal"),
        ("GET", "/console/audit"),
        ("POST", page_of(other)),
    ]:
        answer = await boss.request(method, path, data={"csrf": form["csrf"], "decision": "reject"})
        assert answer.status_code in (403, 404), path
        assert "Settlement" not in answer.text
    assert (await admin.call("outbox", mailbox=office.ref("legal"), id=other.id)).state == "held"


async def test_a_key_that_may_only_read_sees_that_a_mail_is_held_and_is_offered_no_decision(office, signed_in):
    page = await (await signed_in(office.key("helper"))).get(page_of(await hold(office)))
    assert texts(page, "#state .badge") == ["held"]
    assert texts(page, ".letter, .decision") == []


async def test_a_decision_needs_its_own_sessions_token_its_own_site_and_the_digest_shown(office, signed_in, admin):
    held = await hold(office)
    boss, again = await signed_in(office.key("boss")), await signed_in(office.key("boss"))
    form = hidden_fields(await boss.get(page_of(held))) | {"decision": "approve"}
    for changes, headers, status in [
        ({"csrf": ""}, {}, 403),
        ({"csrf": "é"}, {}, 403),
        (hidden_fields(await again.get(page_of(held))), {}, 403),
        ({}, {"origin": "https://elsewhere.test"}, 403),
        ({}, {"origin": "null"}, 403),
        ({}, {"sec-fetch-site": "same-site"}, 403),
        ({"digest": ""}, {}, 400),
        ({"digest": "0" * 64}, {}, 409),
        ({"decision": "purge"}, {}, 400),
        ({"reason": "x" * 20_000}, {}, 413),
    ]:
        assert (await boss.post(page_of(held), data=form | changes, headers=headers)).status_code == status, changes
    await boss.get(page_of(held), params=form)
    await boss.post("/console/sign-out")
    assert (await admin.call("outbox", mailbox=office.ref(), id=held.id)).state == "held"

    rejected = await boss.post(page_of(held), data=form | {"decision": "reject", "reason": "Too curt."})
    assert texts(rejected, "#decided b") == ["Rejected"]
    late = await boss.post(page_of(held), data=form)
    assert (late.status_code, texts(late, "#state")) == (409, ["rejected Too curt."])
    assert texts(late, "[role=alert]") == [
        f"{office.ref('boss')} already rejected this. Your decision changed nothing."
    ]
    assert office.received() == []


async def test_another_site_cannot_sign_a_visitor_in(stack, http):
    answer = await http().post(
        "/console/sign-in", data={"key": stack.admin_key}, headers={"sec-fetch-site": "cross-site"}
    )
    assert (answer.status_code, dict(answer.cookies)) == (403, {})


async def test_the_page_shows_every_recipient_and_part_and_its_download_is_what_goes_out(stack, office, signed_in):
    helper, hidden = await office.connect(), f"hidden@{office.partners}"
    upload = await helper.call("upload", mailbox="support", filename="a.bin", data=base64.b64encode(b"\0\1").decode())
    held = await hold(office, bcc=hidden, subject="Figures", body="**Up**", attachments=[{"upload": upload.id}])
    operator = await signed_in(stack.admin_key)
    page = await operator.get(page_of(held))
    assert texts(page, "#recipients bdi") == [office.partner, hidden]
    assert (texts(page, "#recipients li:last-child .badge"), texts(page, "#body strong")) == (["Bcc"], ["Up"])
    assert texts(page, "#recipients li:first-child .badge") == []
    plain, html = texts(page, "pre")
    assert (plain, "<strong>Up</strong>" in html) == ("**Up**", True)
    assert "a.bin" in texts(page, ".letter h3")[-1]
    raw = (await operator.get(f"{page_of(held)}/raw")).content
    assert sorted(texts(page, "#headers dt")) == sorted(message_from_bytes(raw).keys())

    await operator.post(page_of(held), data=hidden_fields(page) | {"decision": "approve"})
    await eventually(office.received)
    with stack.mail.imap(office.partner) as imap:
        assert imap.fetch([1], ["BODY.PEEK[]"])[1][b"BODY[]"].endswith(raw)

    async def trail():
        answer = await operator.get("/console/audit", params={"mailbox": office.ref().upper(), "kind": "approval"})
        assert {"system.admin"} == set(texts(answer, "[data-label=Who]"))
        return True

    await eventually(trail)


async def test_an_operator_is_warned_before_sending_uncertain_mail_again_and_can_cancel_it(stack, tenant, signed_in):
    lost = await hold(tenant, to=f"data-drop@{tenant.partners}", wait=40)
    operator = await signed_in(stack.admin_key)
    listed = await operator.get("/console/outbox", params={"mailbox": tenant.id, "state": "uncertain"})
    assert texts(listed, "tbody .badge") == ["uncertain"]
    page = await operator.get(page_of(lost))
    assert texts(page, ".decision button[name]") == ["It was delivered", "Send again", "Cancel the mail"]
    assert "could send it twice" in page.text
    assert texts(page, "pre")[0] == "Hello."
    done = await operator.post(page_of(lost), data=hidden_fields(page) | {"decision": "outbox_cancel"})
    assert texts(done, "#state .badge") == ["cancelled"]


async def test_mailboxes_are_searched_and_shown_a_page_at_a_time(stack, make_tenant, signed_in):
    names = [f"box{number:02}" for number in range(ROWS + 3)]
    tenant = await make_tenant({name: {} for name in names}, {}, store_secrets=False)
    operator = await signed_in(stack.admin_key)
    first = await operator.get("/console/mailboxes", params={"search": f" {tenant.id.upper()} ", "state": "unhealthy"})
    second = await operator.get(link_in(first, "[rel=next]"))
    assert texts(first, "tbody th a") == [tenant.ref(name) for name in names[:ROWS]]
    assert texts(second, "tbody th a") == [tenant.ref(name) for name in names[ROWS:]]
    assert texts(second, "[rel=next]") == []
    one = await operator.get("/console/mailboxes", params={"search": tenant.address("box07")})
    assert texts(one, "tbody th a") == [tenant.ref("box07")]


@pytest.mark.parametrize(
    ("path", "status"),
    [("mailboxes?state=<b>", 400), ("audit?before=x", 400), ("outbox?state=%00", 400), ("no/such", 404)],
)
async def test_a_bad_address_gets_a_page_that_says_what_is_wrong(stack, signed_in, path, status):
    answer = await (await signed_in(stack.admin_key)).get(f"/console/{path}")
    assert (answer.status_code, len(texts(answer, "[role=alert]"))) == (status, 1)


async def test_revoking_a_key_ends_its_session(admin, signed_in):
    made = await admin.call("key_create", agent="system.visitor")
    visitor = await signed_in(made.key)
    await admin.call("key_revoke", id=made.id)

    async def is_signed_out():
        return (await visitor.get("/console/held")).status_code == 401

    await eventually(is_signed_out)
    assert COOKIE not in visitor.cookies
