"""What real providers are reported to do, played by a proxy in front of Dovecot."""

import asyncio
import re
import time

import pytest

from tests.support.waiting import eventually
from tests.worker.rig import letter


async def states(rig):
    return [each.data.state for each in await rig.events("status")]


async def test_a_bye_is_routine_and_raises_no_alarm(proxied, proxy):
    proxy.links[0].say(b"* BYE Session invalidated - AccessTokenExpired\r\n")
    proxy.cut()
    proxied.put("after")
    await proxied.event("message", subject="after")
    assert await states(proxied) == ["watching"]
    assert proxied.stack.metric("worker", "postroom_imap_reconnects_total", tenant=proxied.id) == 1


@pytest.mark.parametrize("how", ["absent", "refused"])
async def test_a_server_without_idle_is_polled(make_rig, proxy, how):
    proxy.hidden = [b"IDLE"] if how == "absent" else []
    proxy.refuse(rb" IDLE", b"BAD Unknown command")
    rig = await make_rig().start("polling", email_url=proxy.url)
    rig.put("polled")
    await rig.unread_becomes(1)
    await rig.call("mark_seen", uid=1)
    await rig.unread_becomes(0)
    assert await rig.announced() == ["polled"] and len(proxy.sent(b" IDLE")) == (how == "refused")


async def test_a_login_is_healthy_only_after_select(make_rig, proxy):
    proxy.refuse(rb"SELECT", b"BAD User is authenticated but not connected.", times=2)
    rig = await make_rig().start(email_url=proxy.url)
    await rig.event("status", state="watching")
    assert await states(rig) == ["unreachable", "watching"]
    assert "not connected" in (await rig.health()).last_error


async def test_a_server_that_accepts_and_drops_is_tried_ever_more_slowly(make_rig, proxy):
    dropped = []
    proxy.on_command = lambda link, line: dropped.append(time.monotonic()) or link.cut() if b" IDLE" in line else None
    rig = await make_rig().start("watching", "unreachable", email_url=proxy.url)
    await eventually(lambda: len(dropped) >= 4)
    assert dropped[3] - dropped[2] >= 0.5
    await rig.event("status", state="unreachable")


async def test_the_wait_that_a_throttling_server_names_is_kept(proxied, proxy):
    throttled = b"BAD Request is throttled. Suggested Backoff Time: %d milliseconds"
    proxy.refuse(rb"UID FETCH", throttled % 1000, times=1)
    began = time.monotonic()
    proxied.put("delayed")
    assert not (await proxied.event("message", subject="delayed")).warnings
    assert time.monotonic() - began >= 1 and len(proxy.links) == 2
    assert "throttling" in (await proxied.event("status", state="unreachable")).reason
    proxy.refuse(rb"SELECT", throttled % 600_000, times=1)
    assert [(await proxied.refusal("has_unread")).code for _ in range(2)] == ["rate_limited"] * 2
    assert len(proxy.links) == 3


async def test_a_login_refused_for_too_many_connections_is_not_parked(make_rig, proxy):
    proxy.refuse(rb" LOGIN ", b"NO [ALERT] Too many simultaneous connections. (Failure)", times=1)
    rig = await make_rig().start(email_url=proxy.url)
    assert "auth_failed" not in await states(rig)


async def test_id_is_sent_before_select_and_capabilities_are_read_after_login(make_rig, proxy):
    def script(link, data):
        is_login = b" LOGIN " in b"".join(link.commands[-1:])
        return re.sub(rb" \[CAPABILITY [^]]*\]|^\* CAPABILITY .*\n", b"", data) if is_login else None

    proxy.on_response = script
    rig = await make_rig().start(email_url=proxy.url)
    names = [line.split()[1] for line in proxy.links[0].commands]
    assert list(dict.fromkeys(names[names.index(b"LOGIN") :]))[:4] == [b"LOGIN", b"CAPABILITY", b"ID", b"SELECT"]
    rig.put("one")
    await rig.call("archive", uid=1)
    assert proxy.sent(b"UID MOVE")


async def test_rows_out_of_order_and_unasked_flags_change_nothing(make_rig, proxy):
    held = []

    def script(link, data):
        if re.match(rb"\* \d+ FETCH .*BODY", data):
            held.append(data)
            return b""
        rows, held[:] = held[::-1], []
        return b"".join([*rows, b"* 2 FETCH (FLAGS (Late))\r\n" if rows else b"", data])

    proxy.on_response = script
    rig = make_rig()
    rig.put("a", "b", "c")
    await rig.start(email_url=proxy.url)
    await rig.unread_becomes(3)
    assert await rig.announced() == ["a", "b", "c"] and await rig.subjects() == ["c", "b", "a"]
    assert not proxy.sent(rb"RFC822[ )]|ENVELOPE|BODYSTRUCTURE|BODY\[")


@pytest.mark.parametrize("how", ["refuses", "gives no body", "hangs up"])
async def test_a_mail_that_cannot_be_fetched_is_announced_and_blocks_nothing(make_rig, proxy, how):
    def script(link, data):
        if not re.match(rb"\* 2 FETCH .*BODY\[" + (b"" if how == "refuses" else rb"\]"), data):
            return re.sub(rb"OK Fetch", b"NO [UNAVAILABLE] Fetch", data) if link.__dict__.pop("failed", 0) else None
        link.failed = how == "refuses"
        if how == "hangs up":
            link.cut()
        return b"* 2 FETCH (UID 2 BODY[] NIL)\r\n" if how == "gives no body" else b""

    proxy.on_response = script
    rig = make_rig()
    rig.put("before", "bad", "after")
    await rig.start(email_url=proxy.url)
    await rig.event("message", subject="after")
    before, bad, after = (each.data for each in await rig.events("message"))
    assert (bad.uid, bad.subject, bad.truncated) == (2, "" if how == "refuses" else "bad", True)
    assert "did not give" in bad.warnings[0] and before.markdown == after.markdown == "Hello there."
    assert rig.stack.metric("worker", "postroom_messages_degraded_total", tenant=rig.id) == 1
    if how != "hangs up":
        assert "did not give" in (await rig.call("get_message", uid=2)).warnings[0]
        assert {"before", "after"} <= set(await rig.subjects())


@pytest.mark.parametrize("mails", [["alone"], ["one", "two"]])
async def test_a_server_that_gives_no_mail_for_a_while_loses_none_to_intake(make_rig, proxy, mails):
    proxy.refuse(rb"UID FETCH", b"NO [UNAVAILABLE] Server error")
    rig = make_rig(intake=["partner.test"])
    rig.put(*mails)
    await rig.start("watching", "unreachable", email_url=proxy.url)
    await rig.event("status", state="unreachable")
    proxy.on_command = lambda link, line: None
    await rig.unread_becomes(len(mails))
    assert [(each.data.subject, each.data.warnings) for each in await rig.events("message")] == [(s, []) for s in mails]


async def test_a_server_with_no_uidvalidity_or_uidnext_is_followed(make_rig, proxy):
    proxy.rewrite(rb"^\* OK \[UID(VALIDITY|NEXT).*", b"")
    rig = make_rig()
    mail = letter("old")
    rig.put(mail)
    await rig.start(email_url=proxy.url)
    await rig.unread_becomes(1)
    proxy.cut()
    rig.put(mail, flags=["\\Seen"])  # As an Outlook add-in uploads it again.
    again, first = await rig.event("message", uid=2), await rig.event("message", uid=1)
    assert (again.uidvalidity, again.fingerprint) == (0, first.fingerprint)
    assert (await rig.call("get_message", uid=2, uidvalidity=0)).subject == "old"


async def test_a_missed_expunge_does_not_hide_the_next_mail(make_rig, proxy):
    proxy.rewrite(rb"^\* \d+ EXPUNGE.*", b"")
    rig = make_rig()
    rig.put("one", "two", "three")
    await rig.start(email_url=proxy.url)
    await rig.unread_becomes(3)
    with rig.imap() as other:
        other.delete_messages([1, 2])
        other.expunge()
    rig.put("four")
    await rig.event("message", subject="four")
    await rig.unread_becomes(2)


async def test_charset_is_declared_only_for_terms_that_need_it(proxied, proxy):
    proxied.put("Grüße")
    assert await proxied.subjects("search", subject="Gr") == ["Grüße"] and not proxy.sent(b"CHARSET")
    assert await proxied.subjects("search", subject="üß") == ["Grüße"] and proxy.sent(b"CHARSET UTF-8")
    proxy.refuse(rb"CHARSET", b"NO [BADCHARSET (US-ASCII)] The specified charset is not supported.")
    assert await proxied.subjects("search", subject="üß") == ["Grüße"]


async def test_special_folders_are_found_by_their_usual_names(make_rig, proxy):
    proxy.rewrite(rb"^\* LIST [^\n]*(Junk|Trash)\r\n", b"")
    rig = await make_rig().start(email_url=proxy.url)
    with rig.imap() as client:
        client.create_folder("Gelöschte Elemente")
    rig.put("one")
    assert (await rig.call("trash", uid=1)).to_folder == "Gelöschte Elemente"


async def test_a_warm_connection_that_died_unnoticed_is_replaced_within_the_call(proxied, proxy):
    proxied.put("one")
    await proxied.call("has_unread")
    proxy.on_command = lambda link, line: link.cut() if link is proxy.links[1] else None
    assert await proxied.subjects() == ["one"]


async def test_a_stalled_server_holds_up_no_other_and_its_calls_end_in_time(make_rig, proxy):
    proxy.on_response = lambda link, data: b""
    stalled = make_rig({f"box{number}": {} for number in range(30)})
    await stalled.start("starting", email_url=proxy.url)
    await eventually(lambda: len(proxy.links) >= 12)
    rig = await make_rig().start()
    rig.put("Hello")
    late, _ = await asyncio.gather(stalled.refusal("has_unread", mailbox="box0", timeout=1), rig.event("message"))
    assert (late.code, late.retryable) == ("unavailable", True) and len(proxy.links) == 12
