import pytest

from postroom.contract.message import FailedRecipient
from tests.support.mail_parts import mail, multipart, part, read

BY_RULE = "X-MS-Exchange-Generated-Message-Source: Mailbox Rules Agent"
ORIGINAL = mail("To: gone@partner.test", "Message-ID: <sent@acme.test>", sender="support@acme.test")


def report(*recipients, returned=None):
    status = part("message/delivery-status", "\r\n\r\n".join(["Reporting-MTA: dns; mx.test", *recipients]))
    parts = part("text/plain", "Sorry."), status, returned or part("message/rfc822", ORIGINAL)
    return read(mail(content=multipart("report; report-type=delivery-status", *parts), sender="mx@mx.test"))


@pytest.mark.parametrize(
    ("sender", "fields", "kind"),
    [
        ("MAILER-DAEMON@mx.test", [], "bounce"),
        ("a@a.test", ["X-Failed-Recipients: b@a.test"], "bounce"),
        ("MicrosoftExchange329e71ec88ae@a.test", ["Subject: Unzustellbar: Angebot"], "bounce"),
        ("a@a.test", ["Subject: Undeliverable: Offer", "Return-Path: <>"], "bounce"),
        ("System Administrator", ["Subject: Undeliverable: Offer"], "bounce"),
        ("a@a.test", ["Subject: Undelivered: order 4417"], None),
        ("a@a.test", ["Subject: Unzustellbar: mein Paket", "Return-Path: <a@a.test>"], None),
        ("a@a.test", ["Subject: DELIVERY FAILURE: ORDER 12"], None),
        ("a@a.test", ["Subject: Returned mail"], None),
        ("postmaster@a.test", ["Subject: DELIVERY FAILURE: User not listed"], "bounce"),
        ("postmaster@a.test", ["Subject: Delivery failure"], "bounce"),
        ("a@a.test", ["Auto-Submitted: Auto-Replied (vacation)"], "auto_reply"),
        ("a@a.test", ["X-Autoreply: yes"], "auto_reply"),
        ("a@a.test", ["Subject: Automatic reply: Undeliverable goods"], "auto_reply"),
        ("a@a.test", ["Return-Path: <>", "Subject: I am away"], "auto_reply"),
        ("a@a.test", ["Content-Type: multipart/report; report-type=disposition-notification"], "report"),
        ("a@a.test", ["Subject: Report Domain: acme.test Submitter: a.test"], "report"),
        ("a@a.test", ["List-Id: <news.a.test>"], "list"),
        ("a@a.test", ["Precedence: bulk"], "list"),
        ("no-reply@a.test", [], "automated"),
        ("a@a.test", ["Auto-Submitted: auto-generated"], "automated"),
        ("a@a.test", ["Auto-Submitted: auto-generated (failure)"], "bounce"),
        ("a@a.test", ["Subject: Nedoručitelné: Nabídka", "Auto-Submitted: auto-replied"], "bounce"),
        ("postmaster@a.test", ["Subject: Échec de la remise"], "bounce"),
        ("a@a.test", ["Subject: Otomatik yanıt: Teklif"], "auto_reply"),
        ("a@a.test", ["Subject: 【自動返信】お問い合わせ"], "auto_reply"),
        ("a@a.test", ["Subject: Out of office: Offer", "In-Reply-To: <a@b>"], "auto_reply"),
        ("a@a.test", ["Subject: Away from my mail", "Precedence: bulk"], "auto_reply"),
        ("a@a.test", ["Auto-Submitted: auto-generated", "In-Reply-To: <a@b>", BY_RULE], "auto_reply"),
        ("no-reply@a.test", ["Subject: Vacation deals", "List-Id: <news.a.test>"], "list"),
        ("nao-responda@a.test", [], "automated"),
        ("a@a.test", ["In-Reply-To: <a@b>", BY_RULE], None),
        ("a@a.test", ["Subject: Out of office: next week"], None),
        ("postmaster@a.test", ["Subject: Our new server", "User-Agent: Mutt"], None),
        ("a@a.test", ["Auto-Submitted: no"], None),
        ("a@a.test", ["X-Auto-Response-Suppress: All"], None),
        ("a@a.test", ["Subject: Delivery failure: my parcel"], None),
        ("a@a.test", ["Subject: Fwd: Undeliverable: Offer"], None),
        ("a@a.test", ["Subject: Are you out of office on Friday?"], None),
        ("bruno.replyman@a.test", [], None),
    ],
)
def test_machine_mail_is_told_from_a_persons(sender, fields, kind):
    assert read(mail(*fields, sender=sender)).machine == kind


def test_a_person_who_forwards_or_quotes_a_bounce_is_still_a_person():
    bounce = mail(content=multipart("report", part("message/delivery-status", "Action: failed")))
    content = multipart("mixed", part("text/plain", "550 5.1.1 user unknown. Why?"), part("message/rfc822", bounce))
    assert read(mail(content=content)).machine is None


@pytest.mark.parametrize(
    ("sender", "body", "kind"),
    [
        ("postmaster@a.test", "Your mail could not be delivered to gone@a.test.", "bounce"),
        ("no-reply@shop.test", "Your parcel could not be delivered.", "automated"),
        ("no-reply@sns.test", '{"notificationType":"Bounce"}', "bounce"),
        ("no-reply@sns.test", '{"notificationType":"Complaint"}', "report"),
    ],
)
def test_the_words_of_automated_mail_can_show_its_kind(sender, body, kind):
    assert read(mail(f"Return-Path: <{sender}>", sender=sender, content=part("text/plain", body))).machine == kind


@pytest.mark.parametrize("returned", [None, part("text/rfc822-headers", ORIGINAL)])
def test_a_delivery_report_names_each_failure_and_the_original(returned):
    bounce = report(
        "Final-Recipient: rfc822; gone@partner.test\r\nAction: failed\r\nStatus: 5.1.1\r\n"
        "Diagnostic-Code: smtp; 550 No\r\n such user",
        "Final-Recipient: rfc822; fine@partner.test\r\nAction: delivered\r\nStatus: 2.0.0",
        "Final-Recipient: rfc822; <slow@partner.test>\r\nAction: delayed\r\nStatus: 4.4.1",
        returned=returned,
    ).bounce
    assert bounce.original_message_id == "<sent@acme.test>"
    assert bounce.recipients == [
        FailedRecipient(address="gone@partner.test", status="5.1.1", reason="550 No such user"),
        FailedRecipient(address="slow@partner.test", status="4.4.1", delayed=True),
    ]


def test_a_report_of_success_is_no_bounce():
    message = report("Final-Recipient: rfc822; fine@partner.test\r\nAction: delivered")
    assert (message.machine, message.bounce) == ("report", None)


def test_a_bounce_in_prose_gives_what_it_can():
    notice = b"<gone@partner.test>:\r\nRemote host said: 550 5.2.2 full\r\n\r\n--- Below is a copy of the message.\r\n"
    bounce = read(mail(sender="MAILER-DAEMON@mx.test", content=part("text/plain", notice + ORIGINAL))).bounce
    assert [(one.address, one.status) for one in bounce.recipients] == [("gone@partner.test", "5.2.2")]
    assert bounce.original_message_id == "<sent@acme.test>"


def test_a_warning_in_prose_is_a_delay_and_gives_the_cause_below_the_address():
    notice = "Your mail has not yet been\r\ndelivered to:\r\n\r\n  slow@partner.test\r\n    host is down\r\n"
    bounce = read(mail(sender="Mailer-Daemon@mx.test", content=part("text/plain", notice))).bounce
    assert bounce.recipients == [FailedRecipient(address="slow@partner.test", reason="host is down", delayed=True)]
