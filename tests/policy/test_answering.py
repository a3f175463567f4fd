"""Answering a thread: which mail is answered, from which address, and when an answer is too late."""

import base64
from datetime import UTC, datetime, timedelta
from email.utils import make_msgid

import pytest

from tests.support.conversations import TURNS, SupportDesk, as_bytes, written
from tests.support.outbox import reaches, settled
from tests.support.waiting import eventually

PUBLIC = {"send_to": [], "reply_to_sender": True}
INVITATION = """BEGIN:VCALENDAR
METHOD:REQUEST
BEGIN:VTIMEZONE
TZID:Europe/Berlin
END:VTIMEZONE
BEGIN:VEVENT
UID:42@partner.test
SEQUENCE:3
DTSTART;TZID=Europe/Berlin:20300102T100000
SUMMARY:{summary}
DESCRIPTION:Not echoed
ORGANIZER;CN="Lovelace: Ada":mailto:{organizer}
ATTENDEE:mailto:other@partner.test
ATTENDEE;RSVP=TRUE:mailto:{invited}
BEGIN:VALARM
UID:alarm
END:VALARM
END:VEVENT
END:VCALENDAR
"""


def later(**span):
    return (datetime.now(UTC) + timedelta(**span)).isoformat()


@pytest.fixture
def open_desk(make_tenant):
    async def open_desk(mailbox=None, **agent):
        return await SupportDesk.open(await make_tenant({"support": mailbox or {}}, {"helper": TURNS | agent}))

    return open_desk


@pytest.fixture
async def desk(open_desk):
    return await open_desk()


async def send(desk, action="reply", agent=None, **request):
    sent = await (agent or desk.agent).call(action, wait=30, **{"body": "Hello"} | request)
    assert sent.state == "sent", sent
    await settled(desk.tenant.stack, sent)
    return sent


async def question(desk, body="A question", **how):
    mail = desk.write(body, **how)
    return mail, (await desk.announced(mail)).thread_id


async def test_a_thread_is_answered_once_at_its_newest_mail_and_then_followed_up(desk):
    first, thread = await question(desk)
    second, _ = await question(desk, after=first)
    turn = await desk.turn()
    await question(desk, after=second, headers={"Auto-Submitted": "auto-replied"})
    answer = await send(desk, thread_id=thread, if_latest=turn.latest)
    assert (answer.thread_id, answer.in_reply_to) == (thread, second["Message-ID"].strip())
    assert [mail.machine for mail in (await desk.agent.call("list_unread")).messages] == ["auto_reply"]
    repeat = await desk.agent.refusal("reply", thread_id=thread, body="Hello", if_latest=turn.latest)
    assert (repeat.code, repeat.outgoing.id) == ("already_replied", answer.id)
    follow_up = await send(desk, thread_id=thread)
    assert (follow_up.thread_id, follow_up.in_reply_to) == (thread, answer.message_id)
    assert len(desk.tenant.received()) == 2


async def test_own_mail_is_followed_up_once_to_the_same_people(desk):
    people = [desk.tenant.partner, f"bob@{desk.tenant.partners}"]
    offer = await send(desk, "send", to=people[0], cc=people[1], bcc=f"eve@{desk.tenant.partners}", subject="Offer")
    copy = (await desk.agent.call("list_messages", folder="Sent")).messages[0]
    nudge = await send(desk, folder="Sent", uid=copy.uid)
    assert [each.address for each in nudge.recipients] == people
    assert (nudge.subject, nudge.thread_id, copy.thread_id) == ("Re: Offer", offer.thread_id, offer.thread_id)
    assert (await desk.agent.refusal("reply", folder="Sent", uid=copy.uid, body="Hi")).code == "already_replied"


async def test_a_stale_answer_is_refused_and_the_next_turn_has_all_the_mail(desk):
    first, thread = await question(desk, "One")
    claimed = await desk.claim()
    await question(desk, "Two", after=first)
    refusal = await desk.agent.refusal("reply", thread_id=thread, body="Hi", if_latest=claimed.event.data.latest)
    assert refusal.code == "superseded"
    await desk.ack(claimed)
    assert [mail.markdown for mail in (await desk.turn()).messages] == ["One", "Two"]


async def test_an_answer_that_goes_stale_in_the_queue_is_cancelled_and_its_mail_comes_again(desk, admin):
    first, thread = await question(desk, "One")
    await admin.call("pause", target=desk.tenant.id)
    answer = await desk.agent.call("reply", thread_id=thread, body="Hi", if_latest=(await desk.turn()).latest)
    await question(desk, "Two", after=first)
    await admin.call("resume", target=desk.tenant.id)
    await settled(desk.tenant.stack, await reaches(desk.agent, answer, "cancelled"))
    assert [mail.markdown for mail in (await desk.turn()).messages] == ["One", "Two"]
    assert not desk.tenant.received()


async def test_a_held_answer_that_goes_stale_is_cancelled_before_the_next_turn(open_desk):
    desk = await open_desk({"approval": ["reply"]})
    first, thread = await question(desk, "One")
    held = await desk.agent.call("reply", thread_id=thread, body="Hi", if_latest=(await desk.turn()).latest)
    await question(desk, "Two", after=first)
    assert [mail.markdown for mail in (await desk.turn()).messages] == ["One", "Two"]
    assert (await desk.agent.call("outbox", id=held.id)).state == "cancelled"
    assert await desk.due() == []


@pytest.mark.parametrize("confine", [{}, {"confine": "correspondent"}], ids=["agent's key", "turn key"])
async def test_a_thread_that_was_answered_handed_off_and_handed_back_can_be_written_in(make_tenant, admin, confine):
    tenant = await make_tenant(agents={"helper": TURNS | confine})
    desk = SupportDesk(tenant, await tenant.connect(), None)
    desk.write("Hello")
    for reason in ("mail", "handed_back"):
        claimed = await desk.claim()
        turn, agent = claimed.event.data, await tenant.connect(key=claimed.get("key"))
        assert turn.reason == reason
        await send(desk, agent=agent, thread_id=turn.thread_id, if_latest=turn.latest)
        await agent.call("hand_off", thread_id=turn.thread_id)
        await desk.ack(claimed)
        await admin.call("hand_back", mailbox=tenant.ref(), thread_id=turn.thread_id)
    assert len(tenant.received()) == 2


async def test_a_thread_that_a_colleague_has_answered_is_theirs(desk):
    first, thread = await question(desk)
    waiting = await desk.agent.call("reply", thread_id=thread, body="Hi", send_at=later(days=1))
    desk.colleague_writes("I will see to it.", after=first)
    assert (await desk.agent.refusal("reply", thread_id=thread, body="Hi")).code == "taken_over"
    assert "taken its thread over" in (await reaches(desk.agent, waiting, "cancelled")).reason
    await settled(desk.tenant.stack, waiting)
    await send(desk, uid=1)


async def test_an_answer_just_before_a_hand_off_goes_out_and_scheduled_mail_does_not(desk, admin):
    _, thread = await question(desk)
    await admin.call("pause", target=desk.tenant.id)
    answer = await desk.agent.call("reply", thread_id=thread, body="One moment", if_latest=(await desk.turn()).latest)
    nudge = await desk.agent.call("reply", thread_id=thread, body="Well?", send_at=later(seconds=1))
    await desk.agent.call("hand_off", thread_id=thread)
    await admin.call("resume", target=desk.tenant.id)
    await reaches(desk.agent, answer, "sent")
    await reaches(desk.agent, nudge, "cancelled")


async def test_an_answer_leaves_from_the_alias_with_the_signature_and_the_thread_index(desk):
    tenant, index = desk.tenant, bytes(range(1, 23))
    tenant.mailboxes["support"] |= {"aliases": [f"billing@{tenant.domain}"], "signature": "**Acme** Support"}
    await tenant.apply()
    headers = {"To": f"Billing+7@{tenant.domain}", "Thread-Index": base64.b64encode(index).decode()}
    _, thread = await question(desk, headers=headers)
    for _ in ("answer", "follow-up"):
        await send(desk, thread_id=thread, body="Paid.")
    for got in tenant.received():
        assert got["From"] == f"billing@{tenant.domain}"
        assert got.get_body(("plain",)).get_content().splitlines() == ["Paid.", "", "-- ", "**Acme** Support"]
        assert "<strong>Acme</strong>" in got.get_body(("html",)).get_content()
    indexes = [base64.b64decode(got["Thread-Index"]) for got in tenant.received()]
    assert [(each[:22], len(each)) for each in indexes] == [(index, 27), (index, 32)]


@pytest.mark.parametrize("allowed", [1, 3])
async def test_a_stranger_gets_as_many_mails_as_replies_per_mail_allows(open_desk, allowed):
    desk = await open_desk(PUBLIC | {"limits": {"replies_per_mail": allowed}})
    first, thread = await question(desk)
    for how in [{"thread_id": thread}, {"uid": 1, "again": True}, {"thread_id": thread}][:allowed]:
        await send(desk, **how)
    for how in ({"thread_id": thread}, {"uid": 1, "again": True}, {"thread_id": thread, "send_at": later(days=1)}):
        refusal = await desk.agent.refusal("reply", body="Hi", **how)
        assert (refusal.code, "replies_per_mail" in refusal.message) == ("recipient_not_allowed", True)
    await question(desk, after=first)
    await send(desk, thread_id=thread)


async def test_relayed_mail_is_answered_to_each_person_behind_it(open_desk):
    desk = await open_desk(PUBLIC | {"relays": ["no-reply@forms.test"]})
    for uid, name in enumerate(("ada", "bob"), 1):
        person = f"{name}@{desk.tenant.partners}"
        headers = {"Reply-To": person, "Message-ID": "<1@forms.test>", "Date": "Mon, 1 Jan 2029 10:00:00 +0000"}
        await question(desk, sender="no-reply@forms.test", headers=headers)
        assert [each.address for each in (await send(desk, uid=uid)).recipients] == [person]


async def test_scheduled_mail_goes_when_it_is_due_unless_it_is_cancelled(desk):
    mail = {"to": desk.tenant.partner, "body": "Hi", "send_at": later(seconds=2)}
    dropped, kept = [await desk.agent.call("send", subject=subject, **mail) for subject in ("Dropped", "Kept")]
    assert (await desk.agent.call("cancel", id=dropped.id)).state == "cancelled"
    sent = await reaches(desk.agent, kept, "sent")
    assert datetime.fromisoformat(sent.updated) >= datetime.fromisoformat(mail["send_at"])
    assert [got["Subject"] for got in desk.tenant.received()] == ["Kept"]
    assert (await desk.agent.refusal("cancel", id=kept.id)).code == "conflict"
    assert await desk.due() == []


@pytest.mark.parametrize(("headers", "ends"), [({}, "cancelled"), ({"Auto-Submitted": "auto-replied"}, "sent")])
async def test_a_persons_answer_cancels_a_follow_up_and_a_machines_does_not(desk, admin, headers, ends):
    first, thread = await question(desk)
    await admin.call("pause", target=desk.tenant.id)
    await desk.agent.call("reply", thread_id=thread, body="Try this.")
    nudge = await desk.agent.call("reply", thread_id=thread, body="Well?", send_at=later(), cancel_if_reply=True)
    desk.write("Thanks", after=first, headers=headers)
    await admin.call("resume", target=desk.tenant.id)
    await desk.live.next("outbox", id=nudge.id, state=ends)


@pytest.mark.parametrize(
    ("change", "ends"),
    [({"approval": ["send"]}, "held"), ({"limits": {"subject_per_day": 0}}, "held"), ({"send_to": []}, "cancelled")],
)
async def test_scheduled_mail_is_judged_again_when_it_is_due(desk, admin, change, ends):
    await admin.call("pause", target=desk.tenant.id)
    mail = await desk.agent.call("send", to=desk.tenant.partner, body="Hi", send_at=later())
    desk.tenant.mailboxes["support"] |= change
    await desk.tenant.apply()
    await admin.call("resume", target=desk.tenant.id)
    await reaches(desk.agent, mail, ends)


async def test_approved_mail_still_waits_for_its_time(open_desk, admin):
    desk = await open_desk({"approval": ["send"]})
    held = await desk.agent.call("send", to=desk.tenant.partner, body="Hi", send_at=later(seconds=3))
    await admin.call("approve", id=held.id)
    sent = await reaches(desk.agent, held, "sent")
    assert datetime.fromisoformat(sent.updated) >= datetime.fromisoformat(held.send_at)


async def test_bad_times_and_threads_are_refused_by_name(desk):
    for field, value, words in [
        ("send_at", later(hours=-1), "in the past"),
        ("send_at", "9999-12-31T23:59:59-12:00", "days ahead"),
        ("send_at", "tomorrow", "2030-01-31"),
        ("expect_reply_within", 1e9, "less than"),
        ("cancel_if_reply", True, "`reply`"),
    ]:
        refusal = await desk.agent.refusal("send", to=desk.tenant.partner, body="Hi", **{field: value})
        assert (refusal.code, refusal.message.startswith(field), words in refusal.message) == ("invalid", True, True)
    assert (await desk.agent.refusal("reply", thread_id="0" * 32, body="Hi")).code == "not_found"
    assert "uid or thread_id" in (await desk.agent.refusal("reply", body="Hi")).message


async def test_silence_raises_one_turn(desk):
    offer = await send(desk, "send", to=desk.tenant.partner, subject="Offer", expect_reply_within=0.5)
    turn = await desk.turn()
    assert (turn.reason, turn.thread_id, turn.outgoing) == ("no_reply", offer.thread_id, offer.id)
    assert (await send(desk, thread_id=turn.thread_id, if_latest=turn.latest)).in_reply_to == offer.message_id
    assert await desk.due() == []


async def test_mail_that_did_not_go_out_raises_a_turn_with_the_cause(open_desk, admin):
    desk = await open_desk({"approval": ["reply"]})
    await desk.agent.call("send", to=f"rcpt-550@{desk.tenant.partners}", body="Hi")
    turn = await desk.turn()
    assert (turn.reason, "550" in turn.detail) == ("bounced", True)
    await question(desk)
    held = await desk.agent.call("reply", thread_id=(await desk.turn()).thread_id, body="No.")
    await admin.call("reject", id=held.id, reason="Too curt.")
    turn = await desk.turn()
    assert (turn.reason, turn.detail, turn.outgoing) == ("rejected", "Too curt.", held.id)


def bounce(desk, message_id, address, action="failed"):
    desk.tenant.deliver(
        raw=f"From: MAILER-DAEMON@far.test\r\nSubject: Undelivered\r\nMessage-ID: {make_msgid(domain='far.test')}\r\n"
        "Content-Type: multipart/report; report-type=delivery-status; boundary=b\r\n\r\n"
        "--b\r\nContent-Type: message/delivery-status\r\n\r\nReporting-MTA: dns; far.test\r\n\r\n"
        f"Final-Recipient: rfc822; {address}\r\nAction: {action}\r\nStatus: {4 + (action == 'failed')}.1.1\r\n\r\n"
        f"--b\r\nContent-Type: text/rfc822-headers\r\n\r\nMessage-ID: {message_id}\r\n\r\n--b--\r\n".encode()
    )


async def test_a_hard_bounce_shows_on_the_outgoing_and_raises_a_turn(desk):
    ada, bob = desk.tenant.partner, f"bob@{desk.tenant.partners}"
    _, thread = await question(desk)
    await desk.turn()
    answer = await send(desk, thread_id=thread, cc=bob)
    bounce(desk, answer.message_id, ada, "delayed")
    bounce(desk, answer.message_id, bob.upper())
    turn = await desk.turn()
    assert (turn.reason, turn.thread_id, turn.outgoing) == ("bounced", thread, answer.id)
    assert turn.detail == f"{bob}: It bounced: 5.1.1"
    mail = (await desk.live.next("outbox", id=answer.id, reason="It bounced: 5.1.1")).data
    assert [(each.state, each.bounced) for each in mail.recipients] == [("sent", False), ("failed", True)]
    assert mail.warnings == ["1 of 2 recipients did not get it. Each one's `reason` says why."]
    bounce(desk, answer.message_id, ada)
    assert ada in (await desk.turn()).detail
    assert (await desk.agent.refusal("reply", uid=1, body="Hi")).outgoing.id == answer.id


async def test_a_bounce_settles_mail_that_was_uncertain(desk):
    lost = f"data-lost@{desk.tenant.partners}"
    mail = await desk.agent.call("send", to=lost, body="Hi", wait=30)
    assert mail.state == "uncertain"
    bounce(desk, mail.message_id, "forwarded@far.test")
    assert (await reaches(desk.agent, mail, "sent")).recipients[0].bounced


async def test_an_agent_replaces_and_deletes_its_own_drafts_and_no_others(make_tenant):
    drafter = {"mailboxes": {"support": ["read", "draft"]}}
    tenant = await make_tenant(agents={"helper": drafter, "other": drafter})
    agent, other = await tenant.connect(), await tenant.connect("other")
    old = await agent.call("draft", to=tenant.partner, subject="Old")
    assert (await other.refusal("delete_draft", uid=old.uid)).code == "not_found"
    assert (await other.refusal("draft", replaces=old.uid)).code == "not_found"
    new = await agent.call("draft", to=tenant.partner, subject="New", replaces=old.uid)
    assert [mail["Subject"] for mail in tenant.mail.messages(tenant.address(), "Drafts")] == ["New"]
    assert (await agent.call("delete_draft", uid=new.uid)).count == 1
    assert not tenant.mail.messages(tenant.address(), "Drafts")


async def test_an_invitation_is_answered_to_its_organizer_with_an_itip_reply(desk):
    tenant, organizer = desk.tenant, f"chair@{desk.tenant.partners}"
    await question(desk)
    assert "no calendar" in (await desk.agent.refusal("reply", uid=1, body="", rsvp="accept")).message
    invitation = written(tenant.partner, tenant.address(), "Please come.")
    calendar = INVITATION.format(summary="Größe " * 30, organizer=organizer, invited=tenant.address())
    invitation.add_alternative(calendar, subtype="calendar", params={"method": "REQUEST"})
    tenant.deliver(raw=as_bytes(invitation))
    await send(desk, uid=(await desk.announced(invitation)).uid, rsvp="decline")
    (part,) = [each for each in tenant.received(organizer)[0].walk() if each.get_content_type() == "text/calendar"]
    folded = part.get_content().replace("\r\n", "\n")
    lines = folded.replace("\n ", "").splitlines()
    assert part.get_param("method") == "REPLY" and max(len(line.encode()) for line in folded.splitlines()) <= 75
    assert {"METHOD:REPLY", "SEQUENCE:3", "TZID:Europe/Berlin", "SUMMARY:" + "Größe " * 30} <= set(lines)
    assert [line for line in lines if line.startswith(("UID", "ATTENDEE", "DESCRIPTION"))] == [
        "UID:42@partner.test",
        f"ATTENDEE;PARTSTAT=DECLINED:mailto:{tenant.address()}",
    ]


async def turn_key(desk, sender=None, **how):
    mail = desk.write("Hello", sender=sender, **how)
    claimed = await desk.claim()
    return mail, claimed, await desk.tenant.connect(key=claimed.key)


@pytest.fixture
async def confined(make_tenant):
    tenant = await make_tenant(agents={"helper": TURNS | {"confine": "correspondent"}})
    return SupportDesk(tenant, await tenant.connect(), None)


async def test_a_turn_key_writes_to_its_correspondent_alone_and_other_mail_is_held(confined):
    tenant, boss = confined.tenant, f"boss@{confined.tenant.partners}"
    _, claimed, turn = await turn_key(confined, headers={"Reply-To": boss, "Cc": f"eve@{tenant.partners}"})
    thread = claimed.event.data.thread_id
    answer = await send(confined, agent=turn, thread_id=thread, reply_all=True)
    assert [each.address for each in answer.recipients] == [tenant.partner]
    assert (await turn.refusal("reply", thread_id=thread, body="Hi")).code == "already_replied"
    for action, request in {
        "send": {"to": tenant.partner.replace("@", "+tag@")},
        "forward": {"uid": 1, "to": boss},
        "reply": {"uid": 1, "again": True, "bcc": boss},
    }.items():
        assert (await turn.call(action, body="Hi", **request)).state == "held"
    assert (await turn.refusal("send", to="eve@evil.test", body="Hi")).code == "recipient_not_allowed"


async def test_a_turn_key_passes_if_latest_by_itself_and_follows_up_when_silence_wakes_it(confined):
    first, claimed, turn = await turn_key(confined)
    confined.write("And another thing", after=first)
    assert (await turn.refusal("reply", uid=1, body="Hi")).code == "superseded"
    await confined.ack(claimed)
    for reason, how in (("mail", {"expect_reply_within": 0.2}), ("no_reply", {})):
        claimed = await confined.claim()
        assert claimed.event.data.reason == reason
        turn = await confined.tenant.connect(key=claimed.key)
        await send(confined, agent=turn, thread_id=claimed.event.data.thread_id, **how)
        await confined.ack(claimed)
    await eventually(lambda: len(confined.tenant.received()) == 2)


async def test_what_one_turn_stored_is_out_of_reach_of_another_persons_turn(confined):
    tenant, eve = confined.tenant, f"eve@{confined.tenant.partners}"
    _, _, adas = await turn_key(confined)
    upload = await adas.call("upload", data="c2VjcmV0")
    draft = await adas.call("draft", uid=1, body="Secret")
    mail = await adas.call("send", to=tenant.partner, body="Secret", idempotency_key="1", send_at=later(days=1))
    _, _, eves = await turn_key(confined, eve)
    for action, request in [
        ("send", {"to": eve, "body": "", "attachments": [{"upload": upload.id}]}),
        ("send", {"to": eve, "body": "", "attachments": [{"uid": 1}]}),
        ("forward", {"to": eve, "uid": 1}),
        ("reply", {"thread_id": mail.thread_id, "body": ""}),
        ("delete_draft", {"uid": draft.uid}),
        ("outbox", {"id": mail.id}),
        ("cancel", {"id": mail.id}),
    ]:
        assert (await eves.refusal(action, **request)).code == "not_found", action
    own = await eves.call("send", to=eve, body="Hi", idempotency_key="1")
    assert [each.id for each in (await eves.call("list_outbox")).outgoing] == [own.id]
    assert (await adas.call("cancel", id=mail.id)).state == "cancelled"
    assert (await adas.call("delete_draft", uid=draft.uid)).count == 1
