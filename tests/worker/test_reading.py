import base64
import io
import random
from datetime import UTC, datetime
from email.message import EmailMessage
from email.policy import SMTP

from PIL import Image

from postroom.contract.actions import ACTIONS
from postroom.contract.internal import WORKER_TASKS
from postroom.mail.limits import IMAGE_SIDE
from postroom.worker.actions.dispatch import HANDLERS
from postroom.worker.actions.scan import MOST_HEADERS
from tests.support.mail_parts import pdf, zipped
from tests.worker.rig import letter


def with_files(**files):
    mail = EmailMessage(SMTP)
    mail["From"], mail["Subject"] = "ada@partner.test", "Files"
    mail.set_content("See the files.")
    for name, data in files.items():
        kind = ("text", "html") if name == "page" else ("application", "octet-stream")
        mail.add_attachment(data, *kind, filename=name, cid=f"<{name}@x>")
    return mail.as_bytes()


async def chunks(rig, action, **request):
    found, offset = [], 0
    while offset is not None:
        found.append(await rig.call(action, offset=offset, **request))
        offset = found[-1].next_offset
    return found


def joined(found):
    return b"".join(base64.b64decode(chunk.data) for chunk in found)


def test_every_task_and_every_action_on_stored_mail_has_a_handler():
    policy_s_own = {"mailboxes", "send", "reply", "forward", "send_draft", "draft", "upload", "outbox", "list_outbox"}
    policy_s_own |= {"preview", "approve", "reject", "next", "ack", "extend", "release"}
    policy_s_own |= {"hand_off", "hand_back", "list_threads", "cancel", "delete_draft", "wait_for_mail"}
    assert HANDLERS.keys() == (ACTIONS.keys() | WORKER_TASKS.keys()) - policy_s_own


async def test_get_message_gives_the_event_s_message_in_one_round_trip(proxied, proxy):
    await proxied.call("has_unread")
    proxied.deliver(body="Yes.\n\nOn Monday, Bob wrote:\n> Well?")
    announced = await proxied.event("message")
    actions = proxy.links[1]
    waited_for = []
    proxy.on_response = lambda link, data: waited_for.append(len(actions.commands)) if link is actions else None
    for commands in (2, 1):  # SELECT goes with the first FETCH, because the mail is newer than the selection.
        actions.commands.clear()
        waited_for.clear()
        assert await proxied.call("get_message", uid=1) == announced
        assert set(waited_for) == {commands}
    assert (await proxied.call("get_message", uid=1, include=["new_text"])).new_text == "Yes."
    assert proxied.flags() == {1: set()} and len(proxy.links) == 2


async def test_mail_that_another_client_erased_is_not_found_on_a_warm_connection(rig):
    rig.put("one", "two")
    await rig.call("get_message", uid=1)
    with rig.imap() as other:
        other.add_flags([2], ["\\Flagged"])
        assert (await rig.call("get_message", uid=2)).flags == ["\\Flagged"]
        other.delete_messages([1, 2])
        other.expunge()
    assert (await rig.refusal("get_raw", uid=2)).code == "not_found"
    assert (await rig.refusal("get_message", uid=1)).code == "not_found"


async def test_a_long_body_is_paged_to_its_end(rig):
    body = "\r\n".join(f"line {number}" for number in range(40_000))
    rig.put(letter(body=body))
    pages = await chunks(rig, "get_message", uid=1)
    assert len(pages) > 1 and "".join(page.markdown for page in pages).split() == body.split()


async def test_listings_page_newest_first_and_fetch_no_bodies(proxied, proxy):
    proxied.put("a", "b", "c", "d")
    first = await proxied.call("list_messages", limit=2)
    second = await proxied.call("list_messages", limit=2, before_uid=first.next)
    assert [[each.subject for each in page.messages] for page in (first, second)] == [["d", "c"], ["b", "a"]]
    assert second.next is None and first.messages[0].markdown is first.messages[0].attachments is None
    assert not [line for line in proxy.links[1].commands if b"BODY.PEEK[]" in line]
    assert await proxied.call("list_messages", before_uid=1) == {"messages": [], "next": None}


async def test_a_listing_of_huge_headers_fits_the_payload_and_goes_on(rig):
    to = ",\r\n ".join(f"somebody-number-{number}@partner.test" for number in range(900))
    rig.fill([letter(To=to, Cc=to)] * 14, seen=True)
    first = await rig.call("list_messages", limit=100)
    second = await rig.call("list_messages", limit=100, before_uid=first.next)
    assert first.next and [each.uid for each in first.messages + second.messages] == list(range(14, 0, -1))


async def test_hidden_mail_neither_hides_other_mail_nor_shows_on_any_path(make_rig, proxy):
    rig = make_rig(intake=["partner.test"])
    rig.put(letter("inside", Message_ID="<in@x>"))
    rig.fill([letter("outside", "eve@evil.test", Message_ID="<out@x>", References="<in@x>")] * 200)
    proxy.rewrite(rb"\(STORAGE ", b"(MESSAGE 201 1000 STORAGE ")
    await rig.start(email_url=proxy.url)
    await rig.unread_becomes(1)
    for action in ("list_unread", "list_messages", "search"):
        page = await rig.call(action, limit=1)
        assert ([each.subject for each in page.messages], page.next) == (["inside"], None)
    assert await rig.call("search", subject="outside", limit=1) == {"messages": [], "next": None}
    assert await rig.call("has_unread") == {"unread": True, "count": 1}
    status = await rig.call("status")
    assert (status.state, status.messages, status.unread) == ("watching", 1, 1)
    assert (await rig.call("quota")).used_messages is None
    assert await rig.subjects("get_thread", uid=1) == ["inside"]
    assert (await rig.call("announce", agent="late", folder="INBOX"))["count"] == 1
    assert await rig.announced() == ["inside"]
    assert (await rig.refusal("find_mail", message_id="<out@x>")).code == "not_found"
    more = {"get_attachment": {"index": 0}, "describe": {"folder": "INBOX"}}
    more |= {name: {"to_folder": "Archive"} for name in ("move", "copy")}
    for name in HANDLERS:
        if "uid" in (ACTIONS | WORKER_TASKS)[name].request.model_fields and name != "remove_draft":
            hidden, absent = [await rig.refusal(name, uid=uid, **more.get(name, {})) for uid in (2, 999)]
            assert hidden.code == "not_found" and hidden.message == absent.message.replace("999", "2"), name
    assert rig.flags() == {uid: set() for uid in range(1, 202)}


async def test_a_narrowed_intake_holds_for_the_very_next_call(rig):
    rig.put(letter("stranger", "eve@evil.test"))
    assert (await rig.call("get_raw", uid=1)).size
    rig.mailboxes["support"]["intake"] = ["partner.test"]
    await rig.apply()
    assert (await rig.refusal("get_raw", uid=1)).code == "not_found"
    assert (await rig.call("has_unread")).count == 0


async def test_intake_can_require_an_aligned_pass(make_rig):
    rig = make_rig(intake=["partner.test"], trust_authentication="mx.test", require_authentication=True)
    verdict = "; dmarc=pass header.from=partner.test"
    rig.put(letter("real", Authentication_Results="mx.test" + verdict), "bare")
    rig.put(letter("forged", Authentication_Results="evil.test" + verdict))
    await rig.start()
    await rig.unread_becomes(1)
    assert await rig.subjects() == await rig.announced() == ["real"]


async def test_a_results_header_with_no_server_id_is_trusted_only_where_the_mailbox_says_so(make_rig):
    rig = make_rig({trust: {"trust_authentication": trust} for trust in ("topmost", "none")})
    passed, failed = (f"Authentication-Results: dmarc={word} header.from=partner.test\r\n" for word in ("pass", "fail"))
    for name in rig.mailboxes:
        rig.put(passed.encode() + letter(), (failed + passed).encode() + letter(), mailbox=name)
    await rig.start()
    for name, verdicts in (("topmost", ["fail", "pass"]), ("none", [None, None])):
        listed = (await rig.call("list_messages", mailbox=name)).messages
        assert [each.authentication.dmarc for each in listed] == verdicts


async def test_own_and_early_mail_is_listed_but_is_no_work(make_rig):
    rig = make_rig(since="2020-06-01T12:00:00Z")
    rig.put("early", time=datetime(2020, 6, 1, 11, tzinfo=UTC))
    rig.put("late", time=datetime(2020, 6, 1, 13, tzinfo=UTC))
    rig.put(letter("own", rig.address()))
    await rig.start()
    assert await rig.subjects() == ["own", "late", "early"]
    assert await rig.subjects("list_unread") == ["late"]
    assert (await rig.call("has_unread")).count == 1


async def test_search_meets_every_condition(rig):
    rig.put(letter("Grüße 請求", To="bob@x.test", Message_ID="<one@x>", X_Order="17"), flags=["\\Flagged", "Paid"])
    rig.put(letter("plain", "eve@evil.test", "needle"), flags=["\\Seen"], time=datetime(2020, 1, 5, 12, tzinfo=UTC))
    first, second = ["Grüße 請求"], ["plain"]
    for conditions, expected in [
        ({"subject": "請求", "to": "bob"}, first),
        ({"subject": "grüße", "text": "Grüße", "from": "ada"}, first),
        ({"from": "evil.test"}, second),
        ({"text": "needle"}, second),
        ({"header": {"X-Order": "17"}}, first),
        ({"message_id": "<one@x>"}, first),
        ({"before": "2020-01-07", "since": "2020-01-03"}, second),
        ({"unread": True, "flagged": True, "answered": False}, first),
        ({"unread": False}, second),
        ({"flags": ["Paid", "\\flagged"]}, first),
        ({"without_flags": ["Paid"]}, second),
        ({"subject": "plain", "unread": True}, []),
    ]:
        assert await rig.subjects("search", **conditions) == expected, conditions
    assert (await rig.refusal("search", flags=["\\Nonsense"])).code == "invalid"


async def test_search_terms_and_folder_names_stay_text(proxied, proxy):
    odd = ['" OR ALL "', "x) ALL (", "{5}", "back\\", "*", "é{3}", "a\tb"]
    proxied.put(*(letter(f"<{text}>") for text in odd[:-1]), "other")
    for text in odd[:-1]:
        assert await proxied.subjects("search", subject=text) == [f"<{text}>"]
    assert await proxied.subjects("search", subject=odd[-1]) == []
    for name in ('a" (b) {3}', "2024", "007", "NIL", "R&D", "[Gmail]"):
        await proxied.call("create_folder", folder=name)
        await proxied.call("copy", uid=7, to_folder=name)
        assert await proxied.subjects(folder=name) == ["other"]
    assert (await proxied.refusal("search", subject="a\r\nx DELETE Sent")).code == "invalid"
    assert (await proxied.refusal("find_mail", message_id="<a>\r\nx DELETE Sent")).code == "not_found"
    assert await proxied.subjects(folder="Sent") == []
    assert len(proxy.links) == 2


async def test_a_thread_holds_the_mailbox_s_own_answers_in_order(make_rig):
    rig = await make_rig(intake=["partner.test"]).start()
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    rig.put(letter("third", Message_ID="<3@x>", In_Reply_To="<2@x>"), "unrelated", time=moment)
    rig.put(letter("first", Message_ID="<1@x>"), folder="Archive", time=moment)
    answer = letter("answer", rig.address(), "We agree.", Message_ID="<2@x>", References="<1@x>")
    rig.put(answer, letter("stranger", "eve@evil.test", References="<1@x>"), folder="Sent", time=moment)
    rig.put(letter("draft", rig.address(), References="<1@x>"), folder="Drafts")
    thread = await rig.call("get_thread", uid=1)
    assert [(each.subject, each.folder) for each in thread.messages] == [
        ("first", "Archive"),
        ("answer", "Sent"),
        ("third", "INBOX"),
    ]
    assert thread.messages[1].markdown == "We agree." and not thread.truncated
    short = await rig.call("get_thread", folder="Archive", uid=1, limit=2, bodies=False)
    assert [(each.subject, each.markdown) for each in short.messages] == [("answer", None), ("third", None)]
    assert short.truncated


async def test_a_thread_of_long_mails_fits_the_payload(rig):
    rig.put(*[letter(str(number), body=("é" * 70 + "\r\n") * 2000, References="<1@x>") for number in range(6)])
    thread = await rig.call("get_thread", uid=1)
    assert len(thread.messages) == 6 and thread.truncated and thread.messages[-1].markdown


async def test_raw_source_and_attachments_come_in_chunks_from_one_fetch(proxied, proxy):
    data = random.Random(1).randbytes(1_300_000)
    raw = with_files(big=data, page=b"<h1>Title</h1>")
    proxied.put(raw)
    assert joined(await chunks(proxied, "get_raw", uid=1)) == raw
    for which in ({"index": 0}, {"filename": "big"}, {"content_id": "big@x"}):
        found = await chunks(proxied, "get_attachment", uid=1, **which)
        assert len(found) == 3 and joined(found) == data and found[0].filename == "big"
    pages = await chunks(proxied, "get_attachment", uid=1, index=1, format="markdown", length=4)
    assert "".join(page.markdown for page in pages) == "# Title"
    assert len([line for line in proxy.links[1].commands if b"BODY.PEEK[]" in line]) == 1
    assert "big" in (await proxied.refusal("get_attachment", uid=1, index=5)).message
    assert (await proxied.refusal("get_attachment", uid=1, index=0, format="markdown")).code == "invalid"
    assert (await proxied.refusal("get_raw", uid=1, offset=len(raw) + 1)).code == "invalid"


async def test_files_in_a_container_and_pictures_are_read_within_the_converter_s_memory(rig):
    Image.new("RGB", (6000, 4000), "teal").save(photo := io.BytesIO(), "PNG")
    files = {"prices.csv": "item,price\nbolt,2\n", "photo.png": photo.getvalue(), "scan.pdf": pdf("")}
    rig.put(with_files(**{"all.zip": zipped(files)}))
    listed = (await rig.call("get_message", uid=1)).attachments
    assert [each.filename for each in listed] == ["all.zip", *files]
    assert joined(await chunks(rig, "get_attachment", uid=1, filename="photo.png")) == photo.getvalue()
    assert "| bolt | 2 |" in (await rig.call("get_attachment", uid=1, index=1, format="markdown")).markdown
    for name in ("photo.png", "scan.pdf"):
        (image,) = await chunks(rig, "get_attachment", uid=1, filename=name, format="image")
        assert (image.content_type, image.pages) == ("image/jpeg", 1)
        assert max(Image.open(io.BytesIO(joined([image]))).size) <= IMAGE_SIDE
    assert (await rig.refusal("get_attachment", uid=1, index=3, format="image", page=2)).code == "invalid"


async def test_an_attachment_is_given_up_to_the_limit_and_refused_past_it(rig):
    rig.put(with_files(fits=bytes(2 * 2**20)), with_files(over=bytes(2 * 2**20 + 1)))
    assert (await rig.call("get_attachment", uid=1, index=0)).size == 2 * 2**20
    assert (await rig.refusal("get_attachment", uid=2, index=0)).code == "too_large"


async def test_folders_have_their_roles_and_quota_its_limit(rig):
    rig.put(letter(body="x" * 5000))
    roles = {each.name: each.role for each in (await rig.call("folders")).folders}
    assert roles == {name: name.lower() for name in ("INBOX", "Archive", "Drafts", "Junk", "Sent", "Trash")}
    quota = await rig.call("quota")
    assert quota.limit_bytes == 10 * 2**30 and 5000 < quota.used_bytes < 8000


async def test_a_listing_does_bounded_work_and_goes_on_behind_a_wall_of_hidden_mail(make_rig):
    rig = make_rig(intake=["partner.test"])
    rig.put("inside", flags=["\\Seen"])
    rig.fill([letter("outside", "eve@evil.test")] * (MOST_HEADERS + 500), seen=True)
    await rig.start()
    page = await rig.call("list_messages")
    assert not page.messages
    while not page.messages:
        assert page.next
        page = await rig.call("list_messages", before_uid=page.next)
    assert ([each.subject for each in page.messages], page.next) == (["inside"], None)


async def test_a_compact_answer_has_short_links_snippets_and_nothing_empty(rig):
    url = "https://shop.test/track?" + "x" * 200
    page = f'<p>Your parcel has left. <a href="{url}">Follow it</a></p>'
    rig.put(letter("Parcel", body=page, Content_Type="text/html", Message_ID="<first@x>"))
    rig.put(letter("Re: Parcel", body="Thanks!\r\n" + "word " * 30_000, References="<first@x>"))
    mail = await rig.call("get_message", uid=1, compact=True, include=["links"])
    assert url not in mail.markdown and "shop.test" in mail.markdown and [each.url for each in mail.links] == [url]
    assert "headers" not in mail and all(value not in (None, [], {}, "") for value in mail.values())
    assert url in (await rig.call("get_message", uid=1)).markdown

    for action in ("list_messages", "list_unread", "search"):
        long, short = (await rig.call(action, compact=True)).messages
        assert long.snippet.startswith("Thanks! word") and short.snippet == "Your parcel has left. Follow it"
        assert long.thread_id == mail.thread_id and not {"headers", "markdown"} & short.keys()
    assert (await rig.call("list_messages")).messages[0].snippet is None

    assert (await rig.call("get_thread", uid=2, compact=True, include=["links"])).messages[0] == mail
    assert (await rig.call("get_thread", uid=2, compact=True, bodies=False)).messages[0].snippet == short.snippet
    assert url not in (await rig.call("get_thread", uid=2, compact=True, format="transcript")).transcript
    assert (await rig.call("summarize_threads", compact=True)).threads[0].snippet == long.snippet
