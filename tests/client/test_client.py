import asyncio
import random
from functools import partial

import pytest

from postroom.client import (
    AlreadyReplied,
    Client,
    Conflict,
    File,
    Forbidden,
    Invalid,
    NotFound,
    RecipientNotAllowed,
    StaleUid,
    Unauthenticated,
    Unavailable,
)
from postroom.client.calls import REPEATED
from tests.support.waiting import TIMEOUT, eventually


def client_of(tenant, **options):
    return Client(tenant.stack.nats_url, tenant.key(), **options)


@pytest.fixture
async def client(tenant):
    async with client_of(tenant) as connected:
        yield connected


async def feed_of(admin, tenant):
    [feed] = (await admin.call("feed_list", target=tenant.ref("helper"))).feeds
    return feed.backlog, feed.claimed


async def test_mail_is_acknowledged_when_the_loops_body_completes(tenant, client, admin):
    question = tenant.deliver(body="Where is it?")
    async for mail in client.inbox(limit=1, idle=TIMEOUT):
        assert mail.message.markdown.strip() == "Where is it?"
        assert (await feed_of(admin, tenant))[1] == 1
        assert (await mail.reply("On its **way**.", wait=TIMEOUT)).state == "sent"
    assert [each["In-Reply-To"] for each in tenant.received()] == [question.message_id]
    assert (await feed_of(admin, tenant))[1] == 0


async def test_an_agent_that_fails_after_forwarding_gets_the_mail_again_and_does_not_forward_twice(tenant):
    tenant.deliver()
    with pytest.raises(ZeroDivisionError):
        async with client_of(tenant) as client:
            async for mail in client.inbox(idle=TIMEOUT):
                first = await mail.forward(tenant.partner, "Have a look.", wait=TIMEOUT)
                raise ZeroDivisionError
    async with client_of(tenant) as client:
        async for mail in client.inbox(limit=1, idle=TIMEOUT):
            again = await client.forward(mail.message.uid, f"Ada <{tenant.partner.upper()}>", "Worded otherwise.")
            other = await mail.forward(f"bo@{tenant.partners}", wait=TIMEOUT)
    assert (mail.attempt, again.id, again.warnings) == (2, first.id, [REPEATED])
    assert other.id != first.id
    assert len(tenant.received()) == 1


async def test_two_different_mails_to_one_person_both_go_out_and_neither_is_repeated_by_the_next_try(tenant, client):
    tenant.deliver()
    tries = []
    async for mail in client.inbox(limit=2, idle=TIMEOUT):
        send = partial(client.send, tenant.partner, "Order", wait=TIMEOUT)
        files = [File("a.txt", b"Invoice")], [File("a.txt", b"Receipt")], [File("a.txt", b"Invoice")]
        tries.append([await send(f"Try {mail.attempt}", attachments=each) for each in files])
        await mail.release(delay=0)
    invoice, receipt, invoice_again = tries[0]
    assert invoice.id == invoice_again.id != receipt.id
    assert [each.repeated for each in tries[0] + tries[1]] == [False, False, True, True, True, True]
    assert [each.id for each in tries[1]] == [each.id for each in tries[0]]
    assert len(tenant.received()) == 2


async def test_a_second_reply_in_one_try_is_refused_and_not_reported_as_sent(tenant, client):
    tenant.deliver()
    async for mail in client.inbox(limit=1, idle=TIMEOUT):
        await mail.reply("One moment.")
        with pytest.raises(AlreadyReplied):
            await mail.reply("Here it is.")


async def test_a_draft_that_is_written_and_sent_again_goes_out_once(tenant, client):
    tenant.deliver()
    sent = []
    async for mail in client.inbox(limit=2, idle=TIMEOUT):
        for address in (tenant.partner, f"bo@{tenant.partners}"):
            draft = await client.draft(f"Try {mail.attempt}", to=address, subject="Offer")
            sent.append((await client.send_draft(draft)).id)
        await mail.release(delay=0)
    assert sent[:2] == sent[2:] and sent[0] != sent[1]


async def test_outside_the_loop_each_mail_is_new_and_a_reused_key_is_a_conflict(tenant, client):
    tenant.deliver()
    async for _ in client.inbox(limit=1, idle=TIMEOUT):
        sent = [await client.send(tenant.partner, "Hello", "One.")]
    sent += [await client.send(tenant.partner, "Hello", "One.", idempotency_key=key) for key in (None, None, "k")]
    assert len({each.id for each in sent}) == 4
    with pytest.raises(Conflict) as refusal:
        await client.send(tenant.partner, "Hello", "Two.", idempotency_key="k")
    assert refusal.value.outgoing.id == sent[-1].id


async def test_a_slow_agent_keeps_its_claim(tenant, client):
    tenant.deliver()
    async with client_of(tenant) as copy:
        async for _ in client.inbox(limit=1, idle=TIMEOUT, claim=2):
            taken = await copy.claim(wait=3.5)
    assert taken == []


async def test_refusals_are_exceptions_by_code(tenant, client):
    tenant.deliver()
    [mail] = await client.claim(wait=TIMEOUT)
    await client.reply(mail.message, "Once.")
    for error, call in [
        (AlreadyReplied, client.reply(mail.message, "Twice.")),
        (RecipientNotAllowed, client.send("mallory@stranger.test", "Hi", "Hi.")),
        (Forbidden, client.trash(mail.message)),
        (Forbidden, client.mailbox("sales").list_unread()),
        (NotFound, client.get_message(999)),
        (Invalid, client.send("no address", "Hi", "Hi.")),
        (Invalid, client.mark_seen([])),
        (Invalid, client.send(tenant.partner, "Hi", "Half an emoji: \ud83d")),
        (Invalid, client.list_unread("Entw\udcfcrfe")),
    ]:
        with pytest.raises(error):
            await call


async def test_large_files_go_up_and_come_down_in_chunks(client, tmp_path):
    data = random.Random(1).randbytes(1_300_000)
    (tmp_path / "big.bin").write_bytes(data)
    saved = await client.draft("Files.", to="a@b.test", attachments=[tmp_path / "big.bin", File("note.txt", b"Hello")])
    draft = await client.get_message(saved.uid, folder=saved.folder)
    assert await client.get_attachment(draft, filename="big.bin") == data
    assert (await client.attachment_markdown(draft, index=1)).strip() == "Hello"
    assert len(await client.get_raw(draft)) == draft.size


async def test_a_uid_from_before_a_renumbering_never_names_another_mail(tenant, client):
    def fill_anew(subject):
        with tenant.imap() as imap:
            if imap.folder_exists("Orders"):
                imap.delete_folder("Orders")
            imap.create_folder("Orders")
            imap.append("Orders", f"From: {tenant.partner}\r\nSubject: {subject}\r\n\r\nHi\r\n")

    fill_anew("old")
    [old] = (await client.list_messages("Orders")).messages
    await client.list_messages()
    fill_anew("new")
    for call in (client.mark_seen(old), client.mark_seen(old.uid, folder="Orders")):
        with pytest.raises(StaleUid):
            await call
    assert [each.subject for each in (await client.list_unread("Orders")).messages] == ["new"]
    assert (await client.mark_seen(old.uid, folder="Orders")).uids == [old.uid]


async def test_the_news_of_an_undelivered_mail_is_logged_and_is_no_mail(tenant, client, caplog):
    failed = await client.send(f"rcpt-550@{tenant.partners}", "Hi", "Hi.", wait=TIMEOUT)
    waiting = asyncio.ensure_future(anext(client.inbox()))
    await eventually(lambda: f"{failed.id} is failed" in caplog.text)
    assert not waiting.done()
    waiting.cancel()


async def test_a_revoked_key_ends_the_loop(tenant, client, admin):
    waiting = asyncio.ensure_future(anext(client.inbox()))
    await admin.call("key_revoke", id=tenant.ref("helper"))
    with pytest.raises(Unauthenticated):
        await asyncio.wait_for(waiting, TIMEOUT)


async def test_the_loop_rides_out_a_lost_connection(tenant, client):
    waiting = asyncio.ensure_future(anext(client.inbox()))
    await client.mailboxes()
    client.connection.nats._transport.close()
    await eventually(lambda: client.connection.nats.stats["reconnects"])
    sent = tenant.deliver()
    assert (await asyncio.wait_for(waiting, TIMEOUT)).message.message_id == sent.message_id


async def test_a_send_with_no_answer_names_the_key_that_makes_a_repeat_safe(tenant):
    async with client_of(tenant, patience=0) as client:
        client.connection.nats.request = lambda *_, **__: asyncio.wait_for(
            asyncio.Future(), 0
        )  # An answer that is lost.
        with pytest.raises(Unavailable, match=r"idempotency key [0-9a-f]{32}") as failure:
            await client.send(tenant.partner, "Hi", "Hi.")
    assert not failure.value.retryable
