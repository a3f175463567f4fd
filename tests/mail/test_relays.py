import pytest

from postroom.contract.fleet import Mailbox
from postroom.contract.intake import is_own
from postroom.contract.message import Message
from postroom.mail.relays import suggested_relay
from tests.support.mail_parts import mail, read

OWN, BO, FORM, GROUP = "support@acme.test", "bo@client.test", "no-reply@forms.test", "help@acme.test"
PLAIN = Mailbox(address=OWN)
RELAYING = Mailbox(address=OWN, relays=[OWN, "Website <No-Reply@forms.test>", "<Help.acme.test>"])
LIST = ["List-Id: Help <help.acme.test>", "Precedence: list", f"List-Post: <mailto:{GROUP}>"]
REPLY_TO, AUTHOR = f"Reply-To: Bo <{BO}>", f"X-Original-Sender: {BO}"


def relayed(sender, fields):
    return read(mail(*fields, sender=sender), relays=RELAYING.relays)


@pytest.mark.parametrize(
    ("sender", "fields"),
    [
        (OWN, [REPLY_TO]),
        (FORM, [REPLY_TO, "Auto-Submitted: auto-generated", "Precedence: bulk", "Subject: Vacation rental"]),
        (FORM, [REPLY_TO, "X-Original-From: www@host.test"]),
        (BO, [*LIST, AUTHOR, f"Reply-To: {GROUP}"]),
        (f"'Bo' via Help <{GROUP}>", [*LIST, AUTHOR, "Reply-To: cfo@partner.test"]),
        (GROUP, [*LIST, f"X-Original-From: Bo <{BO}>", "X-Original-Sender: bounces@client.test"]),
        (GROUP, [*LIST, f"Reply-To: {GROUP}, {BO}"]),
        (GROUP, [*LIST, f"X-Original-Sender: {FORM}", REPLY_TO]),
    ],
)
def test_mail_through_a_relay_is_the_mail_of_the_person_who_wrote_it(sender, fields):
    message = relayed(sender, fields)
    assert (message.correspondent, message.machine, is_own(RELAYING, message)) == (BO, None, False)
    assert message.fingerprint == read(mail(*fields, sender=sender)).fingerprint


@pytest.mark.parametrize(
    ("sender", "fields", "kind"),
    [
        (FORM, [REPLY_TO, "Auto-Submitted: auto-replied"], "auto_reply"),
        (OWN, [REPLY_TO, "Subject: Automatic reply: Pump"], "auto_reply"),
        (OWN, [REPLY_TO, "Auto-Submitted: auto-generated", "In-Reply-To: <1@acme.test>"], "automated"),
        (OWN, [REPLY_TO, "X-Failed-Recipients: a@a.test"], "bounce"),
        (BO, [*LIST, "X-Autoreply: yes"], "auto_reply"),
        (GROUP, [*LIST, AUTHOR, "Auto-Submitted: auto-generated"], "automated"),
        (GROUP, [*LIST, "X-Original-Sender: mailer-daemon@client.test"], "bounce"),
        (GROUP, [*LIST, "X-Original-Sender: no-reply@shop.test"], "automated"),
        (FORM, [], "automated"),
        (FORM, [f"Reply-To: {BO}, eve@evil.test"], "automated"),
    ],
)
def test_a_machine_behind_a_relay_is_still_a_machine(sender, fields, kind):
    assert relayed(sender, fields).machine == kind


@pytest.mark.parametrize("fields", [[], [*LIST, "List-Post: <mailto:eve@evil.test>"], [LIST[0]]])
def test_a_stranger_cannot_name_another_correspondent(fields):
    assert relayed("eve@evil.test", [*reversed(fields), AUTHOR, REPLY_TO]).correspondent == "eve@evil.test"


@pytest.mark.parametrize(
    ("sender", "fields"), [(OWN, []), (OWN, LIST), (GROUP, [*LIST, "X-Original-Sender: support+x@acme.test"])]
)
def test_the_mailboxs_own_mail_stays_its_own_when_a_relay_brings_it_back(sender, fields):
    assert is_own(RELAYING, relayed(sender, fields))


def test_without_a_relay_the_correspondent_is_the_sole_from_also_in_a_stored_event():
    senders = [BO, f"{BO}, {OWN}", "MAILER-DAEMON"]
    assert [read(mail(REPLY_TO, sender=sender)).correspondent for sender in senders] == [BO, None, None]
    assert Message.model_validate({"thread_id": "t", "fingerprint": "f", "from": [BO]}).correspondent == BO


@pytest.mark.parametrize(
    ("sender", "fields", "entry"),
    [
        (OWN, [REPLY_TO], OWN),
        (FORM, [REPLY_TO], FORM),
        (BO, [*LIST, AUTHOR], "help.acme.test"),
        (OWN, [], None),
        (FORM, ["Reply-To: help@forms.test"], None),
        ("ada@partner.test", [REPLY_TO], None),
        ("news@shop.test", [*LIST, REPLY_TO], None),
    ],
)
def test_mail_that_looks_relayed_names_the_entry_to_add(sender, fields, entry):
    assert suggested_relay(PLAIN, read(mail(*fields, sender=sender))) == entry
    assert suggested_relay(RELAYING, relayed(sender, fields)) is None


@pytest.mark.parametrize("entry", ["*", "*@forms.test", "*.acme.test", "help", "a b.test"])
def test_a_relay_is_one_address_or_one_list(entry):
    with pytest.raises(ValueError, match="or a List-Id such as"):
        Mailbox(address=OWN, relays=[entry])
