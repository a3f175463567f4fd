import pytest

from postroom.client import Invalid, Message
from postroom.client.handling import Handling
from postroom.client.settings import ClientSettings
from postroom.contract.requests import Forward, Reply, Send, SendDraft

MAIL = Message(folder="INBOX", uid=7, uidvalidity=1, message_id="<a@b>", thread_id="t", fingerprint="f", markdown="Hi")
HANDLING = Handling.of("support", MAIL)
KEY = HANDLING.key("forward", Forward(uid=7, to=["ada@example.com", "bo@example.com"], body="Look."))


def test_the_key_ignores_wording_and_how_recipients_are_written():
    again = Forward(uid=7, to=["Bo <BO@Example.com>"], cc=["ada@example.com"], subject="Other", body="See this.")
    assert HANDLING.key("forward", again) == KEY


def test_the_key_survives_a_move_or_a_renumbered_folder():
    moved = Handling.of("support", MAIL.model_copy(update={"folder": "Orders", "uid": 1, "uidvalidity": 2}))
    assert moved.key("forward", Forward(folder="Orders", uid=1, to=["ada@example.com, bo@example.com"])) == KEY


def test_another_mail_action_recipient_or_source_has_another_key():
    both = ["ada@example.com", "bo@example.com"]
    keys = [
        KEY,
        Handling.of("support", MAIL.model_copy(update={"fingerprint": "g"})).key("forward", Forward(uid=7, to=both)),
        Handling.of("sales", MAIL).key("forward", Forward(uid=7, to=both)),
        HANDLING.key("send", Send(to=both, body="")),
        HANDLING.key("send", Send(mailbox="sales", to=both, body="")),
        HANDLING.key("forward", Forward(uid=7, to=both[:1])),
        HANDLING.key("forward", Forward(uid=8, to=both)),
        HANDLING.key("reply", Reply(uid=7, body="")),
        HANDLING.key("reply", Reply(uid=7, body="", again=True)),
        HANDLING.key("send_draft", SendDraft(uid=1)),
        HANDLING.key("send_draft", SendDraft(uid=2)),
    ]
    assert len(set(keys)) == len(keys)


def test_two_mails_without_a_message_id_are_told_apart_by_their_bodies():
    first, second = (MAIL.model_copy(update={"message_id": None, "markdown": body}) for body in ("disk", "memory"))
    assert Handling.of("support", first).identity != Handling.of("support", second).identity


def test_a_mangled_variable_is_refused_by_name():
    with pytest.raises(Invalid, match="POSTROOM_HANDLING"):
        Handling.inherited(ClientSettings({"POSTROOM_HANDLING": "{"}))
