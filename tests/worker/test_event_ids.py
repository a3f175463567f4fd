"""An event's id names one mail, also where a UID comes to name another under the same UIDVALIDITY."""

import re

import pytest

from postroom.contract.ids import digest
from postroom.runtime.streams import scan
from postroom.worker.watching.cursor import Position
from tests.support.agents import parse
from tests.support.servers.courier import Courier
from tests.support.waiting import eventually
from tests.worker.rig import letter

UIDVALIDITY = 14
"""Some providers give every INBOX the same."""


@pytest.fixture
async def rig(make_rig, proxy):
    proxy.rewrite(rb"UIDVALIDITY \d+", b"UIDVALIDITY %d" % UIDVALIDITY)
    return await make_rig().start(email_url=proxy.url)


def released_id(rig, uid):
    return digest(rig.mailbox_ref(), "INBOX", UIDVALIDITY, uid)


async def ids(rig):
    return {each.data.subject: each.id for each in await rig.events("message")}


def restore(rig, proxy, backup):
    """From now on, the mailbox's login leads to what the mailbox `backup` holds."""
    address = rig.address(backup)
    login = f'LOGIN {address} "{rig.mail.passwords.of(address)}"\r\n'.encode()
    proxy.on_command = lambda link, line: re.sub(rb"LOGIN .*\n", lambda _: login, line)
    proxy.cut()


async def test_mail_of_a_new_login_gets_new_ids_and_the_old_login_keeps_its_own(rig, proxy):
    rig.put("first login")
    await rig.event("message", subject="first login")
    rig.put("second login", mailbox="other")
    rig.write_secret(email_url=proxy.url, email_token=rig.mail.secret(rig.address("other"))["email_token"])
    await rig.announce_secret()
    assert (await rig.event("message", subject="second login")).uid == 1
    found = await ids(rig)
    assert found["first login"] == released_id(rig, 1) != found["second login"]
    rig.put("back")
    rig.write_secret(email_url=proxy.url)
    await rig.announce_secret()
    await rig.event("message", subject="back")
    assert [each.id for each in await rig.events("message")][:-1] == list(found.values())


@pytest.mark.parametrize("arrivals", [1, 3], ids=["fewer mails than before", "more"])
async def test_mail_that_takes_the_uid_of_mail_lost_in_a_restore_is_announced(rig, proxy, arrivals):
    kept, new = letter("kept"), [f"new {number}" for number in range(arrivals)]
    rig.put(kept, "lost", "lost too")
    await rig.unread_becomes(3)
    rig.put(kept, *new, mailbox="backup")
    restore(rig, proxy, "backup")
    await rig.event("message", subject=new[-1])
    events = await rig.events("message")
    assert [each.data.subject for each in events if each.data.subject != "kept"] == ["lost", "lost too", *new]
    assert {each.id for each in events if each.data.subject == "kept"} == {released_id(rig, 1)}
    assert len(set((await ids(rig)).values())) == 3 + arrivals
    await rig.call("announce", agent="helper", folder="INBOX")
    again = {parse(each.data).id async for each in scan(rig.bus, "EVENTS", f"direct.{rig.id}.>")}
    assert again == {each.id for each in events if each.data.subject in ["kept", *new]}


async def test_a_move_to_a_server_that_keeps_uids_and_changes_sizes_is_no_restore(rig, proxy):
    mails = [letter("one"), letter("two")]
    rig.put(*mails)
    await rig.unread_becomes(2)
    rig.put(*(b"Received: by the new server\r\n" + mail for mail in mails), mailbox="moved")
    rig.put("read at once", flags=["\\Seen"], mailbox="moved")
    restore(rig, proxy, "moved")
    await rig.event("message", subject="read at once")
    assert await ids(rig) == {name: released_id(rig, uid) for uid, name in enumerate(["one", "two", "read at once"], 1)}


def test_a_cursor_stays_small_however_much_mail_it_has_seen():
    position = Position(login="", uidvalidity=1, first_uidnext=1, last_uid=0)
    for uid in range(1, 5000):
        position = position.merged(position.model_copy(update={"landmarks": {uid: "x" * 12}}))
    assert len(position.model_dump_json()) < 800 and {1, *range(4992, 5000)} <= position.landmarks.keys()


@pytest.fixture
def courier(stack):
    with Courier(stack) as server:
        yield server


async def test_on_courier_mail_is_announced_and_a_uid_never_names_another_mail(make_rig, courier):
    rig = make_rig()
    rig.mail = courier
    await rig.start()
    rig.deliver(subject="A")
    first = await rig.event("message", subject="A")
    for file in courier.maildir(rig.address()).glob("[cn][ue][rw]/*"):  # As POP3 would.
        file.unlink()
    await eventually(lambda: rig.events("expunged"))
    rig.deliver(subject="B")
    second = await rig.event("message", subject="B")
    assert second.uidvalidity == first.uidvalidity and second.uid > first.uid
    assert (await rig.call("get_message", uid=second.uid, uidvalidity=second.uidvalidity)).subject == "B"
    assert (await rig.refusal("get_message", uid=first.uid, uidvalidity=first.uidvalidity)).code == "not_found"
