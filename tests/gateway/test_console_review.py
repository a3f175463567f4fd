"""An approver's day in the console: the conversation, the mail as it is read, the decision, and what came of it."""

import base64

import pytest

from postroom.contract.results import PreviewPart
from postroom.gateway.console.mail_text import INVISIBLE, mail_text_of, safe_html
from postroom.gateway.console.wording import reworded
from postroom.policy.outbox.verdict import why_spent
from postroom.policy.spending import Exhausted, Meter, Window
from tests.gateway.test_console import hidden_fields, hold, link_in, page_of, submit, texts
from tests.support.conversations import TURNS, SupportDesk
from tests.support.waiting import eventually


async def test_an_answer_is_shown_with_its_conversation_and_is_not_approved_past_unseen_mail(office, signed_in):
    desk, boss = await SupportDesk.open(office), await signed_in(office.key("boss"))
    asked = await desk.announced(first := desk.write("Can I have 20 EUR back and keep the lamp?"))
    held = await desk.agent.call("reply", mailbox="support", uid=asked.uid, body="Yes, that is fine")
    page = await boss.get(page_of(held))
    assert texts(page, ".said .prose") == ["Can I have 20 EUR back and keep the lamp?"]
    assert (texts(page, "#body"), texts(page, "#newer")) == (["Yes, that is fine"], [])
    assert "Do not resend" not in page.text

    await desk.announced(desk.write("Make it 200 <script>", after=first))
    page = await submit(boss, page, "#decision", decision="approve")
    assert (page.status_code, texts(page, ".newer .prose")) == (409, ["Make it 200 <script>"])
    assert "has written since" in texts(page, "#newer")[0]

    editor = await boss.get(link_in(page, "#decision a"))
    assert texts(editor, "textarea") == ["Yes, that is fine"]
    done = await submit(boss, editor, "#decision", decision="approve", body="We can refund **20** EUR.\r\n" * 1000)
    assert texts(done, "#decided b")[0].startswith("Corrected and approved")
    [received] = await eventually(office.received)
    assert "We can refund" in received.as_string()
    assert "that is fine" not in received.as_string()

    late = await submit(boss, editor, "#decision", decision="approve", body="My other words")
    assert texts(late, "[role=alert]")[0].startswith(f"{office.ref('boss')} already corrected and approved this.")
    assert texts(late, "pre") == ["My other words"]


async def test_a_rejection_wakes_the_agent_with_the_reason_and_fails_nobody(make_tenant, signed_in):
    agents = {"helper": TURNS, "boss": {"mailboxes": {"support": ["approve"]}}}
    tenant = await make_tenant({"support": {"approval": ["reply"]}}, agents)
    desk, boss = await SupportDesk.open(tenant), await signed_in(tenant.key("boss"))
    desk.write("A discount?")
    held = await desk.agent.call("reply", thread_id=(await desk.turn()).thread_id, body="Yes")
    assert texts(await boss.get("/console/threads"), "td a, td button") == ["Review the held answer"]
    await submit(boss, await boss.get(page_of(held)), "#decision", decision="reject", reason="No discounts.")
    turn = await desk.turn()
    assert (turn.reason, turn.detail) == ("rejected", "No discounts.")
    assert texts(await boss.get(page_of(held)), ".badge") == ["rejected", "not sent"]


async def test_each_decision_leads_to_the_next_mail_under_the_same_filter(stack, office, signed_in):
    for subject in ("First", "Second", "Third"):
        await hold(office, subject=subject)
    await hold(office, "legal", subject="Elsewhere")
    operator = await signed_in(stack.admin_key)
    listed = await operator.get("/console/held", params={"mailbox": office.address()})
    page = await operator.get(link_in(listed, "tr:nth-child(2) a"))
    for subject, left in (("Second", "3 left"), ("First", "2 left"), ("Third", "1 left")):
        assert (texts(page, "h1"), texts(page, "#left")) == ([subject], [left])
        page = await submit(operator, page, "#decision", decision="reject")
        assert texts(page, "#decided") == [f"Rejected {subject}"]
    assert texts(page, ".empty") == [f"Nothing is waiting for a decision in {office.address()}."]


async def test_a_mailbox_is_found_by_any_of_its_names_and_a_wrong_one_keeps_the_form(stack, office, signed_in):
    held = await hold(office)
    for key, pages in ((office.key("boss"), ["held", "outbox"]), (stack.admin_key, ["held", "outbox", "audit"])):
        client = await signed_in(key)
        for page in pages:
            for name in ("support", f" {office.address().upper()} ", office.ref()):
                assert page_of(held) in (await client.get(f"/console/{page}", params={"mailbox": name})).text, name
        for page in (*pages, "threads"):
            answer = await client.get(f"/console/{page}", params={"mailbox": "no@such.test"})
            assert texts(answer, "[role=alert]") == ["None of your mailboxes has that name or address."]
            assert 'value="no@such.test"' in answer.text


async def test_an_attachment_opens_and_is_never_drawn_as_a_page(office, signed_in):
    helper, files = await office.connect(), {"a.pdf": b"%PDF-1.4\0", "b.html": b"<script>alert(1)</script>"}
    uploads = [
        await helper.call("upload", mailbox="support", filename=name, data=base64.b64encode(data).decode())
        for name, data in files.items()
    ]
    held = await hold(office, attachments=[{"upload": each.id} for each in uploads])
    boss = await signed_in(office.key("boss"))
    assert link_in(await boss.get(page_of(held)), ".file a") == f"{page_of(held)}/part/2"
    for index, name, kind in ((2, "a.pdf", "application/pdf"), (3, "b.html", "application/octet-stream")):
        answer = await boss.get(f"{page_of(held)}/part/{index}")
        assert (answer.content, answer.headers["content-type"]) == (files[name], kind)
        assert answer.headers["content-disposition"].startswith(f'attachment; filename="{name}"')
    assert (await boss.get(f"{page_of(held)}/part/4")).status_code == 404


async def test_states_say_what_became_of_each_recipient_and_the_trail_says_who_sent_it(stack, office, signed_in):
    operator, boss = await signed_in(stack.admin_key), await office.connect("boss")
    refused = f"rcpt-550@{office.partners}"
    partly = await hold(office, to=[office.partner, refused], subject="Partly")
    failed = await hold(office, to=refused, subject="Failed")
    await hold(office, to=f"n{office.partner}", subject="To a longer address")
    for mail in (partly, failed):
        await boss.call("approve", id=mail.id, wait=40)
    assert texts(await operator.get(page_of(partly)), ".badge") == ["partly sent", "sent", "failed"]

    await submit(operator, await operator.get(page_of(failed)), "#decision", decision="outbox_retry")
    await boss.call("outbox", id=failed.id, wait=40)
    page = await operator.get(page_of(failed))
    assert "system.admin had it sent again, and attempt 2 failed too." in texts(page, "#state")[0]
    assert dict(zip(texts(page, ".facts dt"), texts(page, ".facts dd"), strict=True))["Approved by"] == office.ref(
        "boss"
    )

    people = [office.ref("helper"), office.ref("boss")]
    for address, rows in ((office.partner, {"Partly": "sent"}), (refused, {"Failed": "failed", "Partly": "failed"})):
        page = await operator.get("/console/audit", params={"recipient": address})
        assert texts(page, "#mails tbody th a") == list(rows)
        assert texts(page, "#mails td") == [cell for result in rows.values() for cell in (*people, result)]


async def test_a_recipient_who_is_no_longer_allowed_is_shown_so(office, signed_in):
    held, boss = await hold(office), await signed_in(office.key("boss"))
    before = await boss.get(page_of(held))
    assert texts(before, "#recipients small") == [f"allowed by {office.partners}"]
    office.mailboxes["support"]["send_to"] = []
    await office.apply()
    page = await submit(boss, before, "#decision", decision="approve")
    assert texts(page, "[role=alert]") == [f"{office.partner} is no longer an allowed recipient, so nothing was sent."]
    assert texts(page, "#recipients li") == [f"{office.partner} no longer allowed"]
    assert texts(page, "button[name][disabled]") == ["Approve"]


async def test_an_older_tab_can_sign_out_and_its_decision_is_not_dropped_in_silence(office, signed_in):
    held, boss = await hold(office), await signed_in(office.key("boss"))
    old = await boss.get(page_of(held))
    await boss.post("/console/sign-in", data={"key": office.key("boss")})
    unsure = await submit(boss, old, ".who")
    assert "still signed in" in texts(unsure, "[role=alert]")[0]
    await boss.post("/console/sign-out", data=hidden_fields(old), headers={"sec-fetch-site": "same-origin"})
    assert not boss.cookies

    ended = await submit(boss, old, "#decision", decision="approve")
    assert (ended.status_code, "nothing was done" in texts(ended, "[role=alert]")[0]) == (401, True)
    back = await submit(boss, ended, "form", key=office.key("boss"))
    assert (back.url.path, texts(back, "#state .badge")) == (page_of(held), ["held"])


@pytest.mark.parametrize(
    ("source", "drawn"),
    [
        ('<a href="https://evil.test/?a&amp;b">Pay</a>', "<a>Pay</a> &lt;https://evil.test/?a&amp;b&gt;"),
        ('<img src="https://evil.test/x" alt="<b>">', "[image: &lt;b&gt;]"),
        ('<p hidden style="display:none" class="badge" id="decision" title="x">Secret</p>', "<p>Secret</p>"),
        ('</section><form action="/x"><button>Approve</button></form><script>1</script>', "Approve"),
        ("1&#x202e;2", f"1{INVISIBLE}2"),
        ('<table><td style="text-align:right">1', '<table><tbody><tr><td align="right">1</td></tr></tbody></table>'),
        ("<div>" * 20_000, None),
    ],
    ids=range(7),
)
def test_a_mails_html_can_load_nothing_lead_nowhere_and_hide_nothing(source, drawn):
    assert safe_html(source) == drawn


@pytest.mark.parametrize(
    ("plain", "html", "unfolded"),
    [
        ("1. [Hi](https://a.test/?b&c)", '<ol><li><a href="https://a.test/?b&amp;c">Hi</a></li></ol>', [False, False]),
        ("Hi\n\n[unused]: secret", "<p>Hi</p>", [True, False]),
        ("Hi\n\n[Hi]: 411-111", "<p>Hi</p>", [True, False]),
        ("Hi", "<p>Hi</p><!-- secret -->", [False, True]),
        ("Hi", '<p><a href="Hi" title="secret">Hi</a></p>', [False, True]),
    ],
)
def test_a_form_of_the_text_is_folded_only_if_all_of_it_is_drawn(plain, html, unfolded):
    forms = {"text/plain": plain, "text/html": html}
    parts = [PreviewPart(content_type=kind, size=0, sha256="", text=text, is_body=True) for kind, text in forms.items()]
    assert [says_more for _, says_more in mail_text_of(parts).sources] == unfolded


def test_a_spent_budget_is_put_in_words():
    window = Window("thread_per_day", 86400, 8)
    reason = why_spent(Exhausted(meter=Meter("key", 1, (window,), "ada@partner.test"), window=window))
    assert (
        reworded(reason) == "This is past the mailbox's limit of 8 mails a day under one subject to ada@partner.test."
    )
