import asyncio
import random
import re
import time
from datetime import UTC, datetime

import pytest

from postroom.contract.events import MAX_EVENT_BYTES
from postroom.runtime.streams import get_stored
from postroom.worker.reader import START_BYTES
from tests.support.waiting import eventually
from tests.worker.rig import letter

SEEDS, STEPS = 3, 40


async def test_new_mail_is_announced_as_markdown_and_stays_unread(rig):
    sent = rig.deliver(html="<p>Some <b>bold</b> words.</p>")
    message = await rig.event("message", message_id=sent.message_id)
    assert (message.folder, message.uid, message["from"], message.flags) == ("INBOX", 1, [rig.partner], [])
    assert message.markdown == "Some **bold** words."
    await rig.unread_becomes(1)
    assert [each.data.state for each in await rig.events("status")] == ["watching"]
    assert rig.flags() == {1: set()}
    assert rig.stack.metric("worker", "postroom_messages_announced_total", tenant=rig.id) == 1
    assert rig.stack.metric("worker", "postroom_arrival_to_event_seconds_count") >= 1


async def test_a_first_watch_announces_only_unread_mail_and_later_every_arrival(make_rig):
    rig = make_rig()
    rig.put("read", flags=["\\Seen"])
    rig.put("deleted", flags=["\\Deleted"])
    rig.put("unread")
    await rig.start()
    rig.put("arrived read", flags=["\\Seen"])
    await rig.event("message", subject="arrived read")
    assert await rig.announced() == ["unread", "arrived read"]
    await rig.unread_becomes(1)


async def test_mail_that_races_the_watcher_is_never_stranded(make_rig):
    """The second mail of each pair lands while the first is being fetched or published, or as IDLE begins again."""
    rig = await make_rig({f"box{number}": {} for number in range(25)}).start()
    pauses = random.Random(7)

    def pair(client, pause):
        client.append("INBOX", letter())
        time.sleep(pause)
        client.append("INBOX", letter())

    async def race(mailbox):
        with await asyncio.to_thread(rig.imap, mailbox, None) as client:
            for done in range(2, 9, 2):
                await asyncio.to_thread(pair, client, pauses.choice([0, 0.5]) + pauses.uniform(0, 0.03))
                await eventually(lambda done=done: heard(mailbox, done), timeout=20)

    async def heard(mailbox, count):
        async with reading:
            return len(await rig.announced(mailbox)) == count

    reading = asyncio.Lock()
    await asyncio.gather(*map(race, rig.mailboxes))
    assert len({each.id for each in await rig.events("message")}) == 200


async def test_a_notice_is_heard_wherever_it_falls_between_two_idles(proxied, proxy):
    """Each new mail's notice is moved: into the answer to a FETCH, before the `+`, and into one packet with it."""
    for place in ("in fetch", "before +", "with +"):
        count, delivered, moved = len(await proxied.announced()), [], []

        def deliver(link, line, place=place, count=count, delivered=delivered):
            """Before IDLE reaches Dovecot, which must know of the mail that it is made to announce."""
            if line.endswith(b" IDLE\r\n") and not delivered and proxy.sent(rb"UID FETCH %d\b" % (count + 1)):
                delivered.append(proxied.put(place))

        def move_notice(link, data, place=place, count=count, delivered=delivered, moved=moved):
            notice = b"* %d EXISTS\r\n" % (count + 2)
            if data == notice or re.match(rb"\* \d+ RECENT", data):  # Any later word would wake the watcher.
                return b""
            is_due = re.match(rb"\S+ OK Fetch", data) if place == "in fetch" else data.startswith(b"+ idling")
            if is_due and delivered and not moved:
                moved.append(notice)
                return data + notice if place == "with +" else notice + data
            return None

        await eventually(lambda: proxy.links[0].is_idling)
        proxy.on_command, proxy.on_response = deliver, move_notice
        proxied.put("first")
        await proxied.event("message", subject=place)
        assert moved
    assert len(proxy.links) == 1


async def test_a_wake_costs_one_command_and_a_keep_alive_none(proxied, proxy):
    (link,) = proxy.links
    await eventually(lambda: link.is_idling)
    link.commands.clear()
    link.say(b"* OK Still here\r\n* OK Sti")
    await link.client.drain()
    link.say(b"ll here\r\n")
    proxied.put("Hello")
    await proxied.unread_becomes(1)
    await eventually(lambda: link.is_idling)
    assert [re.sub(rb"^p\d+ | \(.*", b"", line) for line in link.commands] == [b"DONE", b"UID FETCH 1", b"IDLE"]


async def test_a_wake_is_one_round_trip(proxied, proxy):
    (link,) = proxy.links
    await eventually(lambda: link.is_idling)
    link.commands.clear()
    proxy.on_response = lambda _, data: None if b"EXISTS" in data or data.startswith(b"+ ") else b""
    proxied.put("Hello")
    await eventually(lambda: link.is_idling)
    assert len(link.commands) == 3


async def test_flag_changes_and_expunges_are_announced_by_uid_and_keep_the_count(make_rig):
    rig = make_rig()
    rig.put("one", "two", "three")
    await rig.start()
    await rig.unread_becomes(3)
    with rig.imap() as other:
        other.delete_messages([1])
        other.expunge()
        await rig.event("expunged", folder="INBOX", uid=1)
        await rig.unread_becomes(2)
        other.add_flags([3], ["\\Seen"])
        await rig.event("flags", uid=3, flags=["\\Seen"])
        await rig.unread_becomes(1)
        other.remove_flags([3], ["\\Seen"])
        await rig.unread_becomes(2)
    assert await rig.announced() == ["one", "two", "three"]


async def test_mail_outside_the_working_set_raises_no_event(make_rig):
    rig = make_rig(intake=["partner.test"], since="2020-01-01", aliases=["help@partner.test"])
    rig.put(letter("old stranger", "eve@evil.test"))
    await rig.start()
    rig.put(
        letter("stranger", "eve@evil.test"),
        letter("both", "ada@partner.test, eve@evil.test"),
        letter("nobody", None),
        letter("own", "Help+tag@partner.test"),
    )
    rig.put("early", time=datetime(2019, 12, 31, 23, tzinfo=UTC))
    rig.put("inside")
    await rig.unread_becomes(1)
    health = await rig.health()
    assert (health.unread, health.hidden_own, health.hidden_intake) == (1, 1, 4)
    with rig.imap() as other:
        other.delete_messages([1, 2, 7])
        other.expunge()
    await rig.event("expunged", uid=7)
    assert {each.data.get("uid") for each in await rig.events()} == {None, 7}


async def test_a_change_of_intake_changes_the_count_with_no_new_connection(make_rig, proxy):
    rig = make_rig()
    rig.put("inside", letter("stranger", "eve@evil.test"))
    await rig.start(email_url=proxy.url)
    await rig.unread_becomes(2)
    rig.mailboxes["support"]["intake"] = ["partner.test"]
    await rig.apply()
    await rig.unread_becomes(1)
    assert len(proxy.links) == 1


async def test_each_watched_folder_has_one_connection_and_actions_one_more(make_rig, proxy):
    rig = make_rig(watch=["INBOX", "Büro/請求"])
    with rig.imap() as client:
        client.create_folder("Büro/請求")
    await rig.start(email_url=proxy.url)
    rig.put("invoice", folder="Büro/請求")
    await rig.event("message", subject="invoice", folder="Büro/請求")
    await asyncio.gather(*(rig.call("has_unread", folder=folder) for folder in ["INBOX", "Büro/請求", "Sent"] * 5))
    assert len(proxy.links) == 3
    rig.mailboxes["support"]["watch"] = ["INBOX"]
    await rig.apply()
    await eventually(lambda: len(proxy.open_links) == 2)
    await rig.remove("support")
    await eventually(lambda: not proxy.open_links)


async def test_a_watched_folder_that_is_missing_is_named_and_the_others_run_on(make_rig):
    rig = await make_rig(watch=["INBOX", "Orders"]).start("unreachable")
    assert "'Orders' does not exist" in (await rig.health()).reason
    rig.put("Hello")
    await rig.event("message", subject="Hello")
    await rig.call("create_folder", folder="Orders")
    await rig.reaches_state("watching")


@pytest.mark.parametrize("change", [-1, 1])
async def test_any_other_uidvalidity_is_a_first_watch(make_rig, proxy, change):
    rig = make_rig()
    rig.put("unread")
    await rig.start(email_url=proxy.url)
    number = (await rig.event("message")).uidvalidity
    proxy.rewrite(rb"UIDVALIDITY \d+", b"UIDVALIDITY %d" % (number + change))
    proxy.on_command = lambda link, line: b"" if link is proxy.links[0] else None  # Until it is cut.
    rig.put("read", flags=["\\Seen"])
    rig.put("new")
    proxy.cut()
    await rig.event("message", subject="new")
    found = [(each.data.subject, each.data.uidvalidity - number) for each in await rig.events("message")]
    assert found == [("unread", 0), ("unread", change), ("new", change)]


async def test_a_secret_for_another_login_is_a_first_watch_even_under_the_same_uidvalidity(make_rig, proxy):
    """Some providers give every INBOX the same UIDVALIDITY."""
    proxy.rewrite(rb"UIDVALIDITY \d+", b"UIDVALIDITY 14")
    rig = await make_rig().start(email_url=proxy.url)
    rig.put("answered long ago", flags=["\\Seen"], mailbox="right")
    rig.put("unread", mailbox="right")
    rig.write_secret(email_url=proxy.url, email_token=rig.stack.mail.secret(rig.address("right"))["email_token"])
    await rig.announce_secret()
    await rig.unread_becomes(1)
    assert await rig.announced() == ["unread"]


async def test_mail_that_cannot_be_parsed_is_announced_and_blocks_nothing(make_rig):
    nested = "".join(f"--{n}\r\nContent-Type: multipart/mixed; boundary={n + 1}\r\n\r\n" for n in range(2000))
    rig = make_rig()
    rig.put(letter("nested", body=nested, Content_Type="multipart/mixed; boundary=0"))
    rig.fill([b"", random.Random(3).randbytes(5000), letter("(" * 300_000, "(" * 300_000)])
    rig.put("after")
    await rig.start()
    await rig.unread_becomes(5)
    found = [each.data for each in await rig.events("message")]
    assert [each.uid for each in found] == [1, 2, 3, 4, 5] and found[0].warnings and found[4].markdown == "Hello there."
    assert len(await rig.subjects("list_unread")) == 5
    for each in found:
        assert await rig.call("get_message", uid=each.uid) == each


async def test_a_large_mail_is_read_whole_and_one_past_the_limit_is_degraded(rig):
    line = "word " * 15 + "\r\n"
    rig.put(letter("large", body=line * 10_000), letter("huge", body=line * 60_000), "after")
    await rig.event("message", subject="after")
    large, huge, _ = (each.data for each in await rig.events("message"))
    assert large.truncated and large.next_offset and large.size > 700_000 and not large.warnings
    assert huge.truncated and huge.markdown.startswith("word") and "larger than 4 MiB" in huge.warnings[-1]
    stored = await get_stored(rig.bus, "EVENTS", seq=1, last_by_subj=f"event.{rig.id}.support.message")
    assert 200_000 < len(stored.data) <= MAX_EVENT_BYTES
    assert (await rig.call("get_raw", uid=2)).size == huge.size
    assert "larger than 4 MiB" in (await rig.call("get_message", uid=2)).warnings[-1]


@pytest.mark.parametrize("size", [START_BYTES, START_BYTES + 1, 2 * START_BYTES])
@pytest.mark.parametrize("ignores_ranges", [False, True])
async def test_a_mail_that_fills_the_first_fetch_is_put_together_exactly(proxied, proxy, size, ignores_ranges):
    if ignores_ranges:
        proxy.on_command = lambda link, line: re.sub(rb"<\d+\.\d+>", b"", line)
    mail = letter("large", body=("word " * 15 + "\r\n") * 10_000)[:size].rstrip().ljust(size, b"x")
    proxied.put(mail)
    announced = await proxied.event("message")
    assert (announced.size, announced.warnings) == (len(mail), [])
    if size > START_BYTES and not ignores_ranges:
        assert len(proxy.sent(rb"PEEK\[\]<0\.")) == 1


def bounce_of(message_id, subject):
    body = (
        "--b\r\nContent-Type: message/delivery-status\r\n\r\nReporting-MTA: dns; far.test\r\n\r\n"
        "Final-Recipient: rfc822; bob@far.test\r\nAction: failed\r\nStatus: 5.1.1\r\n\r\n"
        f"--b\r\nContent-Type: text/rfc822-headers\r\n\r\nMessage-ID: {message_id}\r\n\r\n--b--"
    )
    kind = "multipart/report; report-type=delivery-status; boundary=b"
    return letter(subject, "MAILER-DAEMON@far.test", body, Content_Type=kind)


async def test_only_a_bounce_of_the_mailbox_s_own_outgoing_passes_intake(make_rig):
    rig = await make_rig({"support": {"intake": ["partner.test"]}, "sales": {}}).start()
    own, other = [(await rig.queue(mailbox=name, wake_ups=0)).outgoing for name in ("support", "sales")]
    guessed = f"<{own.id}.{'0' * 16}@{rig.domain}>"
    rig.put(bounce_of(guessed, "guessed"), bounce_of(other.message_id, "other"), bounce_of(own.message_id, "own"))
    bounce = (await rig.event("message", subject="own")).bounce
    assert (bounce.outgoing_id, bounce.recipients[0].status) == (own.id, "5.1.1")
    assert await rig.announced() == await rig.subjects("list_unread") == ["own"]
    assert (await rig.call("get_raw", uid=3)).size > 0
    assert (await rig.refusal("get_message", uid=1)).code == "not_found"


async def test_a_full_stream_holds_the_cursor_back_and_drops_nothing(rig):
    async def cursor():
        return (await get_stored(rig.bus, "KV_cursors", last_by_subj=f"$KV.cursors.{rig.ref()}.*")).data

    await rig.event("status")
    before, info = await cursor(), await rig.bus.api("STREAM.INFO.EVENTS")
    await rig.bus.api("STREAM.UPDATE.EVENTS", info["config"] | {"max_bytes": info["state"]["bytes"] + 10})
    try:
        rig.put("one", "two")
        await eventually(lambda: rig.stack.metric("worker", "postroom_folders_held_back") == 1)
        assert "maximum bytes" in (await rig.health()).reason
        await asyncio.to_thread(rig.stack.restart, "worker-0")  # A clean stop saves every cursor that has moved.
        assert await cursor() == before
    finally:
        await rig.bus.api("STREAM.UPDATE.EVENTS", info["config"])
    await rig.event("message", subject="two")  # The count can be stored first, while the mail still waits for room.
    await rig.unread_becomes(2)
    assert await rig.announced() == ["one", "two"]


async def test_a_large_first_watch_goes_in_windows_and_behind_new_mail(make_rig, proxy):
    rig = make_rig()
    rig.fill([letter("oldest")])
    rig.fill([letter("read")] * 10_500, seen=True)
    rig.fill([letter("backlog")] * 1500)
    await rig.start(email_url=proxy.url)
    rig.put("new")
    await rig.event("message", subject="new")
    announced = await rig.announced()
    assert announced[0] == "oldest" and "read" not in announced and announced.index("new") < 1500
    assert proxy.sent(rb"SEARCH UID 1:\* 1:10000")
    await rig.unread_becomes(1502)
    assert await rig.subjects("search", subject="oldest") == ["oldest"]
    page = await rig.call("list_messages", before_uid=2004, limit=3)
    assert ([each.uid for each in page.messages], page.next) == ([2003, 2002, 2001], 2001)


async def test_a_folder_in_turmoil_ends_with_every_mail_announced_and_the_true_count(make_rig, proxy):
    """In each mailbox, by its own seed, another client files mail while more arrives and connections are cut."""
    rig = await make_rig({f"box{seed}": {"intake": ["partner.test"]} for seed in range(SEEDS)}).start(
        email_url=proxy.url
    )

    def turmoil(name, loop):
        chance, inside, there = random.Random(name), set(), []
        with rig.imap(name) as client:
            for _ in range(STEPS):
                move, some = chance.random(), chance.sample(there, min(len(there), chance.randint(1, 3)))
                if move < 0.5 or not some:
                    sender = chance.choice(["ada@partner.test", "ada@partner.test", "eve@evil.test"])
                    there.append(int(client.append("INBOX", letter(sender=sender)).split()[2].rstrip(b"]")))
                    inside |= {there[-1]} if "partner" in sender else set()
                elif move < 0.85:
                    chance.choice([client.add_flags, client.remove_flags])(some, ["\\Seen"])
                elif move < 0.96:
                    client.move(some, "Archive")
                    there = [uid for uid in there if uid not in some]
                else:
                    loop.call_soon_threadsafe(chance.choice(proxy.links).cut)
                time.sleep(chance.choice([0, 0, 0.01, 0.05]))
            return inside, inside & set(there), len(inside & set(client.search("UNSEEN")))

    loop = asyncio.get_running_loop()
    outcomes = await asyncio.gather(*(asyncio.to_thread(turmoil, name, loop) for name in rig.mailboxes))
    for name, (inside, left, unread) in zip(rig.mailboxes, outcomes, strict=True):

        async def is_true(name=name, inside=inside, left=left, unread=unread):
            announced = [each.data.uid for each in await rig.events("message", name)]
            assert left <= set(announced) <= inside and announced == sorted(set(announced))
            assert [0, *(each.data["count"] for each in await rig.events("unread", name))][-1] == unread
            return True

        await eventually(is_true)
        assert {each.data.get("uid") for each in await rig.events(mailbox=name)} <= {None, *inside}
