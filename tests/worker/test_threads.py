import re
from datetime import UTC, datetime, timedelta

from postroom.mail.thread_links import thread_id_for
from tests.worker.rig import letter

START = datetime(2024, 1, 1, tzinfo=UTC)
THREAD = thread_id_for("<m0@x>")


def conversation(rig, texts, *, quoting=True):
    """Ada and a colleague write in turn, and each quotes all that went before."""
    body = ""
    for number, text in enumerate(texts):
        quote = "".join(f"> {line}\r\n" for line in body.splitlines())
        body = f"{text}\r\n\r\nOn 1 Jan 2024, someone wrote:\r\n{quote}" if number and quoting else text
        fields = {"Message_ID": f"<m{number}@x>", "In_Reply_To": f"<m{number - 1}@x>" if number else None}
        people = {"sender": rig.address(), "To": "ada@partner.test"} if number % 2 else {}
        mail = letter("Re: " * bool(number) + "Order", body=body, **people, **fields)
        rig.put(mail, folder="Sent" if number % 2 else "INBOX", time=START + timedelta(minutes=number))


async def test_a_thread_is_found_by_its_id_or_any_of_its_mails_in_whichever_folder(rig):
    conversation(rig, ["one", "two", "three"])
    await rig.call("create_folder", folder="Orders")
    await rig.call("move", uid=1, to_folder="Orders")
    await rig.call("copy", uid=2, to_folder="Archive")
    found = await rig.call("get_thread", thread_id=THREAD)
    assert [(each.folder, each.thread_id) for each in found.messages] == [
        (folder, THREAD) for folder in ("Orders", "Sent", "INBOX")
    ]
    assert (found.latest, found.waiting_on) == (found.messages[-1].fingerprint, "person")
    assert found == await rig.call("get_thread", folder="Sent", uid=1)
    assert (await rig.call("get_thread", uid=2, bodies=False)).messages[0].headers["subject"] == "Order"


async def test_a_draft_is_in_the_thread_only_if_it_is_the_mail_named(rig):
    conversation(rig, ["one"])
    rig.put(letter("draft", rig.address(), References="<m0@x>"), folder="Drafts")
    assert await rig.subjects("get_thread", uid=1) == ["Order"]
    assert await rig.subjects("get_thread", uid=1, folder="Drafts") == ["Order", "draft"]


async def test_a_thread_that_is_not_named_well_gets_a_clear_error(rig):
    assert (await rig.refusal("get_thread", thread_id="0" * 32)).code == "not_found"
    for request in ({}, {"uid": 1, "thread_id": THREAD}, {"thread_id": "17"}, {"uid": 1, "max_chars": 5}):
        assert (await rig.refusal("get_thread", **request)).code == "invalid"
    assert (await rig.refusal("summarize_threads", before="yesterday")).code == "invalid"


async def test_a_transcript_has_each_mail_once_without_quotes_and_a_line_for_each(rig):
    texts = [f"This is what was said in mail {number}." for number in range(50)]
    conversation(rig, texts)
    found = await rig.call("get_thread", thread_id=THREAD, format="transcript")
    lines = [line for line in found.transcript.split("\n") if line]
    assert lines[1::2] == texts and not (found.truncated or found.messages)
    assert lines[0] == "⟦correspondent ada@partner.test, 2024-01-01 00:00Z⟧ Order"
    assert lines[2] == "⟦colleague to ada@partner.test, 2024-01-01 00:01Z⟧"

    cut = await rig.call("get_thread", thread_id=THREAD, format="transcript", max_chars=350)
    assert cut.truncated and len(cut.transcript) <= 350
    assert re.findall(r"mail \d+|\d+ mails left", cut.transcript) == ["mail 0", "47 mails left", "mail 48", "mail 49"]


async def test_a_transcript_of_long_mails_fits_the_payload_and_says_where_they_go_on(rig):
    conversation(rig, [f"{number}\r\n" + ("語" * 70 + "\r\n") * 700 for number in range(12)], quoting=False)
    found = await rig.call("get_thread", thread_id=THREAD, format="transcript", max_chars=10**7)
    assert found.truncated and found.transcript.endswith("⟦more at uid 6⟧ in Sent")


async def test_threads_are_listed_by_who_has_the_next_move_and_in_pages(make_rig):
    rig = await make_rig(intake=["partner.test"]).start()
    conversation(rig, ["one", "two"])
    for day, subject in enumerate(["done", "open", "handed off", "held"], 1):
        flags = ["\\Seen"] * (subject in ("done", "held"))
        rig.put(letter(subject, Message_ID=f"<day{day}@x>"), flags=flags, time=START + timedelta(days=day))
    rig.put(letter("hidden", "eve@evil.test"))
    await rig.call("give_to_person", thread_id=thread_id_for("<day3@x>"), by="helper", note="A refund.")

    async def listed(**request):
        return await rig.call("summarize_threads", held=[thread_id_for("<day4@x>")], **request)

    for party, subjects in {
        "agent": ["open"],
        "correspondent": ["done"],
        "person": ["held", "handed off", "Order"],
    }.items():
        page = await listed(waiting_on=party)
        assert ([each.subject for each in page.threads], page.next) == (subjects, None)
    first = await listed(limit=2)
    second = await listed(limit=5, before=first.next)
    assert [(each.subject, each.mails, each.note) for each in first.threads + second.threads] == [
        ("held", 1, None),
        ("handed off", 1, "A refund."),
        ("open", 1, None),
        ("done", 1, None),
        ("Order", 2, None),
    ]
    assert second.next is None and second.threads[-1].correspondent == "ada@partner.test"
