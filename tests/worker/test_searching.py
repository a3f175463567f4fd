"""Search across folders, by attachment and by Gmail's labels."""

import re
from datetime import UTC, datetime
from email.message import EmailMessage

import pytest

from tests.worker.providers import Gmail
from tests.worker.rig import letter


def with_file(subject, content_type="application/pdf", size=10, **options):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "ada@partner.test", subject
    mail.set_content("See the invoice.")
    mail.add_attachment(b"x" * size, *content_type.split("/"), **options)
    return mail.as_bytes()


async def places(rig, **request):
    """Every page of a search, as folders and subjects."""
    found, page = [], None
    while page is None or page.next:
        page = await rig.call("search", all_folders=True, before_uid=page and page.next, **request)
        found += [(each.folder, each.subject) for each in page.messages]
    return found


@pytest.mark.parametrize("limit", [1, 2, 20])
async def test_all_folders_are_searched_in_pages_and_hidden_mail_stays_hidden(make_rig, limit):
    rig = await make_rig(intake=["partner.test"]).start()
    await rig.call("create_folder", folder="Kunden/Müller")
    rig.put("order 1", "other", "order 2", letter("order", "eve@evil.test"))
    rig.put(letter("Re: order", rig.address()), folder="Sent")
    rig.put("order 3", folder="Kunden/Müller")
    rig.put("order 4", folder="Trash")
    assert await places(rig, subject="order", limit=limit) == [
        *(("INBOX", "order 2"), ("INBOX", "order 1"), ("Sent", "Re: order")),
        *(("Kunden/Müller", "order 3"), ("Trash", "order 4")),
    ]


async def test_a_page_is_not_continued_in_another_folder_than_it_ended_in(rig):
    rig.put("one", "two", folder="Trash")
    following = (await rig.call("search", all_folders=True, limit=1)).next
    assert "all_folders" in (await rig.refusal("search", before_uid=following)).message
    await rig.call("create_folder", folder="New")
    assert (await rig.refusal("search", all_folders=True, before_uid=following)).code == "stale_uid"


async def test_mail_is_found_by_its_attachments_and_only_likely_mail_is_downloaded(proxied, proxy):
    proxied.put(
        letter("none", body="invoice.pdf"),
        with_file("pdf", filename="Invoice 7.PDF", size=300_000),
        with_file("umlaut", "text/csv", filename="Prüfung.csv"),
        with_file("logo", "image/png", disposition="inline", cid="<logo>"),
        with_file("unnamed", "application/zip"),
        with_file("crafted", "image/gif", filename='x" UID 1 "'),
    )
    await proxied.unread_becomes(6)
    (found,) = (await proxied.call("search", attachment="invoice 7")).messages
    assert (found.subject, found.attachments[0].filename, found.markdown) == ("pdf", "Invoice 7.PDF", None)
    assert not [line for line in proxy.links[-1].commands if re.search(rb"FETCH [145] .*BODY.PEEK\[\]", line)]
    for text, subjects in {
        "application/pdf": ["pdf"],
        "PRÜF": ["umlaut"],
        "fung.csv": ["umlaut"],
        "png": ["logo"],
    }.items():
        assert await proxied.subjects("search", attachment=text) == subjects
    assert await proxied.subjects("search", has_attachment=True) == ["crafted", "unnamed", "umlaut", "pdf"]
    assert await proxied.subjects("search", has_attachment=False) == ["logo", "none"]


async def test_a_mail_whose_parts_the_server_cannot_describe_briefly_stops_no_search(proxied, proxy):
    part = '--b\r\nContent-Type: text/csv; name="é{}"\r\n\r\nx\r\n'
    body = "".join(map(part.format, range(300))) + "--b--"
    proxied.put(
        with_file("pdf", filename="a.pdf"), letter("crafted", body=body, Content_Type="multipart/mixed; boundary=b")
    )
    assert await proxied.subjects("search", attachment="a.pdf") == ["pdf"]
    assert len(proxy.links) > len(proxy.open_links)  # The answer was too long, and its connection was ended.


@pytest.fixture
async def gmail(proxy):
    return Gmail(proxy)


async def test_gmail_s_labels_are_read_set_and_searched(make_rig, proxy, gmail):
    gmail.labels["INBOX", 1] = [r'"\\Important"', '"Say \\"hi\\""']
    rig = await make_rig().start(email_url=proxy.url)
    rig.put("one", "two")
    assert (await rig.event("message", uid=1)).labels == ["\\Important", 'Say "hi"']
    await rig.call("flag", uid=1, add_labels=["Büro/請求"], remove_labels=['Say "hi"'])
    mail = await rig.call("get_message", uid=1)
    assert (mail.labels, mail.flags) == (["\\Important", "Büro/請求"], [])
    assert await rig.subjects("search", labels=["Büro/請求"]) == ["one"]


async def test_a_label_cannot_file_mail_in_trash_or_a_watched_folder(make_rig, proxy, gmail):
    rig = make_rig(watch=["INBOX", "For agents"])
    with rig.imap() as client:
        client.create_folder("For agents")
    await rig.start(email_url=proxy.url)
    rig.put("one")
    for label in ("\\Trash", "trash", "[Gmail]/Bin", "\\Inbox", "for-agents"):
        assert (await rig.refusal("flag", uid=1, add_labels=[label])).code == "invalid"
    assert not proxy.sent(b"STORE")


async def test_labels_are_refused_where_there_are_none(rig):
    rig.put("one")
    assert "Only Gmail" in (await rig.refusal("flag", uid=1, add=["\\Seen"], add_labels=["Orders"])).message
    assert (await rig.call("get_message", uid=1)).labels is None and rig.flags() == {1: set()}


async def test_on_gmail_a_search_of_all_folders_gives_each_mail_once(make_rig, proxy, gmail):
    rig = await make_rig().start(email_url=proxy.url)
    await rig.call("create_folder", folder="Orders")
    new, filed = letter("new"), letter("filed")
    rig.put(new)
    rig.put(filed, folder="Orders")
    rig.put(new, filed, folder="Archive")
    gmail.labels |= {("Archive", 1): [r'"\\Inbox"'], ("Archive", 2): ["Orders"]}
    assert await places(rig) == [("INBOX", "new"), ("Archive", "filed")]


async def test_a_turn_key_finds_and_awaits_only_its_correspondent_s_mail_and_no_labels(make_rig, proxy, gmail):
    gmail.labels["INBOX", 2] = ["Troublemakers"]
    rig, ada = await make_rig().start(email_url=proxy.url), {"correspondent": "ada@partner.test"}
    bobs = with_file("from bob", filename="a.pdf").replace(b"ada@", b"bob@")
    rig.put(bobs, with_file("from ada", filename="a.pdf"))
    rig.put(bobs, folder="Archive")
    assert await places(rig, attachment="pdf", **ada) == [("INBOX", "from ada")]
    look = {"began": datetime.now(UTC).isoformat(), **ada}
    found = (await rig.call("look_for_mail", wanted={"subject": "from"}, **look)).message
    assert (found.subject, found.labels) == ("from ada", None)
    assert (await rig.call("look_for_mail", wanted={"from": "bob@partner.test"}, **look)).message is None
    assert (await rig.refusal("flag", uid=2, add_labels=["Orders"], **ada)).code == "forbidden"
