"""The side doors of a turn key. Eve is the correspondent, and Bob is somebody else."""

import base64
import re
from datetime import UTC, datetime
from functools import partial

import pytest

from postroom.contract.actions import ACTIONS
from postroom.contract.internal import WORKER_TASKS
from postroom.mail.thread_links import thread_id_for
from postroom.worker.actions import scan
from postroom.worker.actions.dispatch import HANDLERS
from tests.worker.rig import letter

EVE, BOB = "eve@partner.test", "bob@partner.test"
ROWS = ACTIONS | WORKER_TASKS
EARLIER, NOON, LATER = (datetime(year, 3, 2, 12, tzinfo=UTC) for year in (2020, 2021, 2022))


class AsEve:
    def __init__(self, rig, **turn):
        self.call, self.refusal, self.subjects = (
            partial(method, correspondent=EVE, **turn) for method in (rig.call, rig.refusal, rig.subjects)
        )

    async def raw(self, length=100, **mail):
        chunks = [await self.call("get_raw", length=length, **mail)]
        while chunks[-1].next_offset:
            chunks.append(await self.call("get_raw", length=length, offset=chunks[-1].next_offset, **mail))
        raw = b"".join(base64.b64decode(chunk.data) for chunk in chunks)
        assert {chunk.size for chunk in chunks} == {len(raw)}
        return raw


@pytest.fixture
def eve(rig):
    return AsEve(rig)


async def test_mail_is_seen_by_who_wrote_it_and_never_by_whom_it_names(rig, eve):
    rig.put(letter("hers", "Eve <EVE@Partner.test>"))
    rig.put(
        letter("names her", BOB, To=EVE, Cc=EVE, Reply_To=EVE, Sender=EVE),
        letter("display name", f'"{EVE}" <{BOB}>'),
        letter("tag", "eve+shop@partner.test"),
        letter("longer", "steve@partner.test"),
        letter("two authors", f"{EVE}, {BOB}"),
        letter("own address, but it came in", rig.address(), To=EVE),
        letter("Undeliverable", "MAILER-DAEMON@partner.test", Return_Path="<>", X_Failed_Recipients=EVE),
    )
    for action in ("list_messages", "list_unread", "search"):
        page = await eve.call(action, limit=1)
        assert ([each.subject for each in page.messages], page.next) == (["hers"], None)
    status = await eve.call("status")
    assert (status.messages, status.unread, (await eve.call("has_unread")).count) == (1, 1, 1)
    assert len(await rig.subjects()) == 8 and (await rig.call("has_unread")).count == 7


async def test_every_action_answers_for_another_s_mail_as_for_none_or_is_closed(rig, eve):
    rig.put(letter("Bob's", BOB, Message_ID="<bob@x>"), letter("hers", EVE))
    more = {"get_attachment": {"index": 0}, "describe": {"folder": "INBOX"}}
    more |= {name: {"to_folder": "Archive"} for name in ("move", "copy")}
    for name in HANDLERS:
        if not ROWS[name].for_turns:
            assert (await eve.refusal(name)).code == "forbidden", name
        elif "uid" in ROWS[name].request.model_fields:
            hidden, absent = [await eve.refusal(name, uid=uid, **more.get(name, {})) for uid in (1, 999)]
            assert hidden.code == "not_found" and hidden.message == absent.message.replace("999", "1"), name
    assert not any(ROWS[name].for_turns for name in ("quota", "create_folder", "announce", "check_imap"))
    assert (await eve.refusal("find_mail", message_id="<bob@x>")).code == "not_found"
    assert (await eve.call("mark_seen", uids=[1, 2])).uids == [2]
    assert rig.flags() == {1: set(), 2: {"\\Seen"}}


async def test_intake_still_holds(make_rig):
    rig = await make_rig(intake=["other.test"]).start()
    rig.put(letter("hers", EVE))
    assert await AsEve(rig).subjects() == []


async def test_a_form_s_mail_belongs_to_the_person_behind_it(make_rig):
    rig = await make_rig(relays=["forms@site.test"]).start()
    rig.put(*(letter(who, "forms@site.test", Reply_To=who) for who in (EVE, BOB)))
    assert await AsEve(rig).subjects() == [EVE]


async def test_a_sent_copy_is_seen_if_it_went_to_her_and_without_its_blind_copies(rig, eve):
    blind = {"Bcc": "boss@acme.test,\r\n lawyer@acme.test", "Resent_To": "boss@acme.test"}
    to_her = letter("to her", rig.address(), "Bcc: is only a word here.", **blind, To=BOB, Cc=EVE)
    rig.put(to_her, letter("to Bob", rig.address(), To=BOB, Reply_To=EVE), folder="Sent")
    (listed,) = (await eve.call("list_messages", folder="Sent")).messages
    read, raw = await eve.call("get_message", folder="Sent", uid=1), await eve.raw(folder="Sent", uid=1)
    assert (listed.subject, listed.size, read.size) == ("to her", None, None)
    assert "boss" not in str(read) and "boss" in str(await rig.call("get_message", folder="Sent", uid=1))
    assert raw == to_her[: to_her.index(b"Bcc:")] + to_her[to_her.index(b"To: bob") :]
    assert await rig.subjects("search", folder="Sent", text="lawyer") == ["to her"]
    assert await eve.subjects("search", folder="Sent", text="lawyer") == []
    for text in ("only a word", "to her", BOB):
        assert await eve.subjects("search", folder="Sent", text=text) == ["to her"]
    assert (await eve.refusal("search", folder="Sent", header={"BCC": "l"})).code == "forbidden"


async def test_the_source_of_a_large_sent_copy_has_no_blind_copies_either(rig, eve):
    body = ("x" * 70 + "\r\n") * 70_000
    whole = letter("large", rig.address(), body, Bcc="boss@acme.test", To=EVE)
    rig.put(whole, folder="Sent")
    assert await eve.raw(500_000, folder="Sent", uid=1) == whole.replace(b"Bcc: boss@acme.test\r\n", b"")


async def test_a_search_never_runs_on_other_mail_so_no_cursor_tells_of_a_match(make_rig, proxy):
    rig = make_rig()
    rig.put(letter("hers", EVE, "secret"))
    rig.fill([letter("Bob's", BOB, "secret")] * (scan.MOST_HEADERS + 500), seen=True)
    await rig.start(email_url=proxy.url)
    page = await AsEve(rig).call("search", text="secret")
    assert ([each.subject for each in page.messages], page.next) == (["hers"], None)
    searches = [line for line in proxy.links[1].commands if b"secret" in line]
    assert searches and all(b" UID 1 " in line for line in searches)


async def test_drafts_do_not_exist(rig, eve):
    rig.put(letter("to her", rig.address(), To=EVE), letter("in her name", EVE), folder="Drafts")
    hidden, absent = [await eve.refusal("list_messages", folder=name) for name in ("Drafts", "Nowhere")]
    assert hidden.message == absent.message.replace("Nowhere", "Drafts")
    assert (await eve.refusal("describe", folder=None, uid=1)).code == "not_found"


async def test_a_folder_s_name_is_neither_shown_nor_confirmed_but_her_mail_in_it_can_be_read(rig, eve):
    for name in ("Suspects", "Bob's case"):
        await rig.call("create_folder", folder=name)
    rig.put(letter("filed", EVE, Message_ID="<1@x>"), folder="Suspects")
    rig.put(letter("new", EVE, References="<1@x>"))
    assert [each.name for each in (await eve.call("folders")).folders] == ["INBOX", "Archive", "Junk", "Sent", "Trash"]
    for action, field in (("status", "folder"), ("list_messages", "folder"), ("move", "to_folder")):
        uid = {"uid": 1} if action == "move" else {}
        hidden, absent = [await eve.refusal(action, **{field: name}, **uid) for name in ("Suspects", "Nowhere")]
        assert hidden.message == absent.message.replace("Nowhere", "Suspects")
    thread = await eve.call("get_thread", uid=1)
    filed = thread.messages[0]
    assert filed.subject == "filed" and "Suspects" not in str(thread)
    for caller in (eve, rig):  # Policy's follow-up work uses the name that the turn key was given.
        assert (await caller.call("get_message", folder=filed.folder, uid=1)).subject == "filed"
    assert "Suspects" not in (await eve.refusal("get_message", folder=filed.folder, uid=9)).message


async def test_the_cursor_of_a_search_in_all_folders_does_not_count_other_people_s(rig, eve):
    await rig.call("create_folder", folder="Hers")
    for folder in ("INBOX", "Hers", "Trash"):
        rig.put(letter(folder, EVE), folder=folder)
    before = await eve.call("search", all_folders=True, limit=2)
    await rig.call("create_folder", folder="Bob's case")
    rig.put(letter("Bob's", BOB), folder="Bob's case")
    assert await eve.call("search", all_folders=True, limit=2) == before
    assert [each.subject for each in before.messages] == ["INBOX", "Hers"]
    assert await eve.subjects("search", all_folders=True, before_uid=before.next) == ["Trash"]


async def test_her_mail_can_be_filed_but_not_as_if_the_mailbox_had_sent_it(rig, eve):
    rig.put(letter("hers", EVE))
    assert (await eve.refusal("copy", uid=1, to_folder="Sent")).code == "forbidden"
    assert (await eve.call("archive", uid=1)).to_folder == "Archive"


async def test_keywords_are_neither_shown_nor_searched(rig, eve):
    rig.put(letter("hers", EVE), flags=["\\Flagged", "SameAsBob"])
    assert (await eve.call("get_message", uid=1)).flags == ["\\Flagged"]
    assert await eve.subjects("search", flagged=True) == ["hers"]
    for field in ("flags", "without_flags"):
        assert (await eve.refusal("search", **{field: ["SameAsBob"]})).code == "forbidden"


async def test_what_the_server_or_the_watcher_says_is_not_passed_on(make_rig, proxy):
    rig = make_rig(watch=["INBOX", "Bob's case"])
    rig.put(letter("hers", EVE))
    await rig.start("unreachable", email_url=proxy.url)
    eve = AsEve(rig)
    assert "Bob" in (await rig.call("status")).reason and "Bob" not in str(await eve.call("status"))
    proxy.rewrite(rb"OK Store completed", b"NO Locked by Bob")
    assert "Bob" in (await rig.refusal("flag", uid=1)).message
    assert "Bob" not in (await eve.refusal("flag", uid=1)).message


async def test_naming_another_s_mail_neither_shows_it_nor_tells_that_it_is_there(make_rig):
    rig = make_rig({"alone": {}, "beside": {}})
    hers = [letter(f"hers {number}", EVE, References=f"<bob{number}@x>") for number in (1, 2)]
    for name in rig.mailboxes:
        rig.put(*hers, mailbox=name, time=NOON)
    first, second = letter("Bob's", BOB, Message_ID="<bob0@x>"), partial(letter, "Bob's", BOB, References="<bob0@x>")
    rig.put(first, second(Message_ID="<bob1@x>"), second(Message_ID="<bob2@x>"), mailbox="beside", time=EARLIER)
    await rig.start()
    assert len((await rig.call("get_thread", mailbox="beside", uid=1)).messages) == 5

    async def answers(mailbox):
        eve, bobs = AsEve(rig, mailbox=mailbox), thread_id_for("<bob0@x>")
        found = [await eve.call("get_thread", uid=1, format=format) for format in ("messages", "transcript")]
        found += [await eve.call(action) for action in ("list_messages", "summarize_threads")]
        found += [await eve.call("read_thread", thread_id=bobs), await eve.refusal("get_thread", thread_id=bobs)]
        return re.sub(r"'uidvalidity': \d+", "", str(found))

    assert await answers("alone") == await answers("beside")


async def test_the_turn_s_own_thread_holds_her_part_of_it_under_her_subject(rig):
    rig.put(letter("Bob's order", BOB, Message_ID="<1@x>"), letter("Re", BOB, Message_ID="<2@x>", References="<1@x>"))
    rig.put(letter("Me too", EVE, In_Reply_To="<2@x>"), time=NOON)
    answers = (letter(f"to {who}", rig.address(), To=who, References="<1@x>") for who in (BOB, EVE))
    rig.put(*answers, folder="Sent", time=LATER)
    thread_id = thread_id_for("<1@x>")
    eve = AsEve(rig, turn_thread=thread_id)
    for named in ({"thread_id": thread_id}, {"uid": 3}):
        assert await eve.subjects("get_thread", **named) == ["Me too", f"to {EVE}"]
    assert (await eve.call("read_thread", thread_id=thread_id)).subject == "Me too"
    assert (await eve.call("get_message", uid=3)).thread_id == thread_id
    await rig.call("give_to_person", thread_id=thread_id, by="helper", note="Bob is angry")
    (listed,) = (await eve.call("summarize_threads")).threads
    assert (listed.thread_id, listed.subject, listed.mails, listed.note) == (thread_id, "Me too", 2, None)
