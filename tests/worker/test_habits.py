"""The habits of Gmail, Exchange and Yahoo, and refusals that must not be taken for one another."""

import pytest

from tests.worker.providers import Exchange, Gmail, Yahoo
from tests.worker.rig import letter

BANDWIDTH = b"NO [OVERQUOTA] Account exceeded command or bandwidth limits."


async def test_on_gmail_expunge_erases_where_a_plain_one_would_archive(make_rig, proxy):
    Gmail(proxy)
    rig = await make_rig().start(email_url=proxy.url)
    rig.put("one", "two", "kept")
    rig.put("trashed before", folder="Trash")
    assert (await rig.call("expunge", uids=[1, 2])).warnings == []
    left = {folder: await rig.subjects(folder=folder) for folder in ("INBOX", "Archive", "Trash")}
    assert left == {"INBOX": ["kept"], "Archive": [], "Trash": ["trashed before"]}


async def test_on_gmail_expunge_is_refused_where_trash_is_not_shown(make_rig, proxy):
    gmail = Gmail(proxy)
    gmail.response = lambda link, data: b"" if data.startswith(b"* LIST") and b"Trash" in data else data
    rig = await make_rig().start(email_url=proxy.url)
    rig.put("one")
    error = await rig.refusal("expunge", uid=1)
    assert error.code == "invalid" and "Show in IMAP" in error.message and rig.flags() == {1: set()}


async def test_a_draft_in_gmail_s_all_mail_is_flagged_as_one(make_rig, proxy):
    Gmail(proxy).labels["Archive", 1] = [r'"\\Draft"']
    rig = await make_rig().start(email_url=proxy.url)
    rig.put(letter("unsent", rig.address()), folder="Archive")
    assert (await rig.call("get_message", folder="Archive", uid=1)).flags == ["\\Draft"]


async def test_on_gmail_a_thread_follows_its_own_ids_and_holds_no_draft(make_rig, proxy):
    gmail = Gmail(proxy)
    gmail.threads |= {("INBOX", 1): 77, ("INBOX", 2): 78, ("INBOX", 3): 77, ("Archive", 1): 77}
    gmail.labels["Archive", 1] = [r'"\\Draft"']
    rig = await make_rig().start(email_url=proxy.url)
    rig.put(letter("unsent", rig.address()), folder="Archive")
    rig.put("one", "other", "two")
    one, other, two = [(await rig.event("message", uid=uid)).thread_id for uid in (1, 2, 3)]
    assert one == two != other
    assert [mail.subject for mail in (await rig.call("get_thread", thread_id=one)).messages] == ["one", "two"]


async def test_gmail_s_bandwidth_block_is_a_pause_and_no_full_mailbox(proxied, proxy):
    proxied.put("one")
    await proxied.event("message")
    proxy.refuse(rb"UID (COPY|FETCH)", BANDWIDTH)
    error = await proxied.refusal("copy", uid=1, to_folder="Archive")
    assert error.code == "rate_limited" and "full" not in error.message
    proxied.put("two")
    assert "throttling" in (await proxied.event("status", state="unreachable")).reason
    assert await proxied.announced() == ["one"]


async def test_on_exchange_a_keyword_is_refused_for_good_and_changes_nothing(make_rig, proxy):
    Exchange(proxy)
    rig = await make_rig().start(email_url=proxy.url)
    rig.put("one")
    error = await rig.refusal("flag", uid=1, add=["\\Flagged", "invoice"])
    assert (error.code, error.retryable) == ("invalid", False) and "keeps no keywords" in error.message
    assert rig.flags() == {1: set()}
    await rig.call("flag", uid=1, add=["\\Flagged"], remove=["invoice"])
    assert await rig.subjects("search", flags=["invoice"]) == []
    assert await rig.subjects("search", flagged=True, without_flags=["invoice"]) == ["one"]


async def test_on_exchange_a_search_outside_ascii_finds_the_mail_or_says_that_it_cannot(make_rig, proxy):
    Exchange(proxy)
    rig = await make_rig().start(email_url=proxy.url)
    rig.put("=?iso-8859-1?q?Gr=FC=DFe?=", "Gruesse", letter("from Jörg", "Jörg <j@partner.test>"))
    assert await rig.subjects("search", subject="grü") == ["Grüße"]
    assert await rig.subjects("search", text="there", **{"from": "JÖRG"}) == ["from Jörg"]
    error = await rig.refusal("search", text="Grüße")
    assert error.code == "invalid" and "only ASCII" in error.message


@pytest.mark.parametrize("answer", [b"NO Server Unavailable. 15", b"BAD User is authenticated but not connected."])
async def test_exchange_s_passing_refusals_park_no_login_and_blame_no_request(make_rig, proxy, answer):
    proxy.refuse(rb" LOGIN ", answer, times=1)
    rig = await make_rig().start(email_url=proxy.url)
    assert "auth_failed" not in [each.data.state for each in await rig.events("status")]
    rig.put("one")
    await rig.unread_becomes(1)
    proxy.refuse(rb"SEARCH|STORE|CREATE", answer)
    calls = {"search": {"subject": "one"}, "mark_seen": {"uid": 1}, "create_folder": {"folder": "New"}}
    for action, request in calls.items():
        error = await rig.refusal(action, **request)
        assert (error.code, error.retryable) == ("unavailable", True), action


async def test_an_outage_of_cyrus_s_password_store_parks_no_login(make_rig, proxy):
    proxy.refuse(rb" LOGIN ", b"NO Login failed: generic failure", times=2)
    rig = await make_rig().start(email_url=proxy.url)
    await rig.event("status", state="watching")
    assert [each.data.state for each in await rig.events("status")] == ["unreachable", "watching"]


async def test_a_definite_no_is_neither_doubtful_nor_worth_a_retry(proxied, proxy):
    proxied.put("one")
    answers = {
        b"NO [OVERQUOTA] Over quota": "too_large",
        b"NO [ALERT] You exceeded your mail quota.": "too_large",
        b"NO Permission denied": "forbidden",
        b"BAD Command Argument Error. 11": "invalid",
    }
    for answer, code in answers.items():
        proxy.refuse(rb"UID (STORE|COPY|MOVE)", answer)
        for action, request in {"mark_seen": {}, "copy": {"to_folder": "Archive"}, "archive": {}}.items():
            error = await proxied.refusal(action, uid=1, **request)
            assert (error.code, error.retryable) == (code, False) and "may or may not" not in error.message


async def test_a_flag_that_the_login_has_no_right_to_keep_is_refused(make_rig, proxy):
    """A server may say OK to it, and forget it with the session."""
    proxy.rewrite(rb"(PERMANENTFLAGS \([^)]*) \\Seen", rb"\1")
    rig = await make_rig().start(email_url=proxy.url)
    rig.put("one")
    assert (await rig.refusal("mark_seen", uid=1)).code == "forbidden" and not proxy.sent(b"STORE")


async def test_a_watched_folder_that_is_shared_is_called_that(make_rig, proxy):
    proxy.rewrite(rb"^(\* NAMESPACE \(\(.*?\)\)) .*", rb'\1 (("Team/" "/")) NIL\r\n')
    rig = await make_rig(watch=["Team/sales"]).start("unreachable", email_url=proxy.url)
    assert "is a shared one" in (await rig.health()).reason


async def test_yahoo_s_partial_answers_lose_no_mail(make_rig, proxy):
    Yahoo(proxy)
    rig, names = make_rig(), [f"mail {number}" for number in range(1, 25)]
    rig.put(*names[:12])
    rig.put(*names[12:], folder="Archive")
    await rig.start(email_url=proxy.url)
    await rig.unread_becomes(12)
    with rig.imap(folder="Archive") as client:
        client.move("1:*", "INBOX")
    await rig.unread_becomes(24)
    assert await rig.announced() == names and await rig.subjects(limit=50) == names[::-1]
    assert len((await rig.call("mark_seen", uids=list(range(1, 25)))).uids) == 24
    await rig.unread_becomes(0)


async def test_a_partial_answer_that_cannot_be_continued_is_not_called_watching(make_rig, proxy):
    proxy.rewrite(rb"OK Search", b"OK [MESSAGELIMIT 5] Search")
    rig = make_rig()
    rig.put("one")
    await rig.start("watching", "unreachable", email_url=proxy.url)
    assert "part of an answer" in (await rig.event("status", state="unreachable")).reason
    proxy.on_response = lambda link, data: None
    await rig.event("message", subject="one")


async def test_a_folder_as_full_as_yahoo_shows_is_pointed_out(make_rig, proxy):
    Yahoo(proxy)
    rig = make_rig()
    rig.put(*["mail"] * Yahoo.LIMIT)
    await rig.start(email_url=proxy.url)
    assert "only the newest" in (await rig.health()).reason


@pytest.mark.parametrize("action", ["move", "copy"])
async def test_on_yahoo_new_uids_name_the_right_mails(make_rig, proxy, action):
    Yahoo(proxy)
    rig, names = await make_rig().start(email_url=proxy.url), [f"mail {number}" for number in range(1, 8)]
    rig.put(*names)
    done = await rig.call(action, uids=list(range(1, 8)), to_folder="Archive")
    assert [(await rig.call("get_message", folder="Archive", uid=uid)).subject for uid in done.new_uids] == names


async def test_on_yahoo_a_search_by_the_headers_of_a_thread_works(make_rig, proxy):
    Yahoo(proxy)
    rig = await make_rig().start(email_url=proxy.url)
    rig.put(letter("question", Message_ID="<q@x>"), "other", letter("answer", In_Reply_To="<q@x>", References="<q@x>"))
    assert await rig.subjects("search", header={"references": "<q@x>"}) == ["answer"]
