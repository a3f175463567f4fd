"""What Postroom promises on any server. Each test's docstring is its row in the table of scripts/test-servers."""

import asyncio
import base64
import secrets

import pytest

from postroom.contract.actions import ACTIONS
from postroom.worker.actions.dispatch import HANDLERS
from tests.support.conversations import TURNS, SupportDesk, as_bytes, written
from tests.support.mails import with_attachments
from tests.support.waiting import TIMEOUT, eventually


def subjects(listing):
    return [mail.subject for mail in listing.messages]


async def arrived(tenant, agent, *subjects):
    for subject in subjects:
        tenant.deliver(subject=subject)
    return [await agent.next_message() for _ in subjects]


async def folder_for(agent, role):
    return next(each.name for each in (await agent.call("folders")).folders if each.role == role)


async def failed_checks(admin, tenant, **how):
    findings = (await admin.call("doctor", mailbox=tenant.ref(), **how)).findings
    return {each.check: each.detail for each in findings if not each.ok}


async def test_events(tenant, agent):
    """New mail is announced once, in order"""
    names = ["First", "Grüße aus 東京", *(f"Burst {number}" for number in range(8))]
    assert [mail.subject for mail in await arrived(tenant, agent, *names)] == names
    assert (await arrived(tenant, agent, "Last"))[0].subject == "Last"


async def test_hints(tenant, agent):
    """Another client's flags and expunges are announced"""
    live, (_, mail) = await agent.subscribe(), await arrived(tenant, agent, "One", "Two")
    with tenant.imap() as imap:
        imap.add_flags([mail.uid], ["\\Flagged"])
        assert "\\Flagged" in (await live.next("flags", uid=mail.uid)).data.flags
        imap.delete_messages([mail.uid])
        imap.expunge()
    await live.next("expunged", uid=mail.uid)


async def test_catch_up(stack, tenant, agent):
    """Mail that came while the worker was down is announced, and none again"""
    [before] = await arrived(tenant, agent, "Before")
    await asyncio.to_thread(stack.stop, "worker")
    for subject in ("During 1", "During 2"):
        tenant.deliver(subject=subject)
    await asyncio.to_thread(stack.start, "worker")
    later = [await agent.next_message() for _ in range(2)]
    assert [(mail.subject, mail.uidvalidity) for mail in later] == [(f"During {n}", before.uidvalidity) for n in (1, 2)]
    assert (await agent.call("get_message", uid=before.uid)).subject == "Before"


async def test_every_action(tenant, agent):
    """Every action on mail and folders"""
    called = set()

    async def call(action, **body):
        called.add(action)
        return await agent.call(action, **body)

    for number in range(7):
        tenant.deliver(raw=with_attachments(tenant.partner, tenant.address(), [("a.txt", b"42")], f"Mail {number}"))
    uids = [(await agent.next_message()).uid for _ in range(7)]
    assert (await call("has_unread")).count == (await call("status")).messages == 7
    assert {"inbox", "sent", "drafts", "trash", "junk", "archive"} <= {f.role for f in (await call("folders")).folders}
    await call("quota")
    for listing in ("list_unread", "list_messages"):
        assert subjects(await call(listing, limit=2)) == ["Mail 6", "Mail 5"]
    assert subjects(await call("search", subject="Mail 3")) == ["Mail 3"]
    assert (await call("wait_for_mail", subject="Mail 3", wait=TIMEOUT)).message.uid == uids[3]
    assert (await call("get_message", uid=uids[0])).subject == "Mail 0"
    assert subjects(await call("get_thread", uid=uids[0])) == ["Mail 0"]
    assert b"Subject: Mail 0" in base64.b64decode((await call("get_raw", uid=uids[0])).data)
    assert base64.b64decode((await call("get_attachment", uid=uids[0], filename="a.txt")).data) == b"42"
    await call("mark_seen", uids=uids[:2])
    await call("mark_unseen", uid=uids[1])
    await call("flag", uid=uids[0], add=["\\Flagged", "invoice"])
    assert subjects(await call("search", unread=False, flagged=True, flags=["invoice"])) == ["Mail 0"]
    assert (await call("create_folder", folder="Erledigt ä")).created
    for action, uid in (("copy", uids[0]), ("move", uids[1])):
        filed = await call(action, uid=uid, to_folder="Erledigt ä")
        there = await call("get_message", folder=filed.to_folder, uid=filed.new_uid)
        assert there.subject == f"Mail {uids.index(uid)}"
    for number, action in enumerate(("archive", "junk", "trash"), 2):
        filed = await call(action, uid=uids[number])
        assert filed.to_folder == await folder_for(agent, action)
        assert subjects(await call("list_messages", folder=filed.to_folder)) == [f"Mail {number}"]
    with tenant.imap() as imap:
        imap.delete_messages([uids[6]])  # Another client's mark, which must not be acted on.
        await call("expunge", uid=uids[5])
    with tenant.imap() as imap:
        assert imap.search() == [uids[0], uids[6]]
    assert called >= HANDLERS.keys() & ACTIONS.keys()


async def test_search(tenant, agent):
    """Search by non-ASCII words, sender, header and day"""
    tenant.deliver(subject="Grüße", body="Ein Päckchen", headers={"X-Order": "A-17"})
    tenant.deliver(subject="Other", sender=f"bob@{tenant.partners}")
    first, _ = [await agent.next_message() for _ in range(2)]
    terms = {"subject": "grüße", "text": "Päckchen", "header": {"X-Order": "A-17"}, "message_id": first.message_id}
    for name, term in (terms | {"from": tenant.partner}).items():
        assert subjects(await agent.call("search", since="2020-01-01", **{name: term})) == ["Grüße"], name


async def test_threads(make, admin):
    """A thread spans folders, and each answer is a turn"""
    desk = await SupportDesk.open(tenant := await make(agents={"helper": TURNS}))
    desk.write("A question?")
    turn = await desk.turn()
    await desk.agent.call("reply", uid=turn.messages[0].uid, body="An answer.", wait=TIMEOUT)
    await desk.agent.call("archive", uid=turn.messages[0].uid)
    desk.write("Thanks.", after=(await eventually(tenant.received))[0])
    assert (await desk.turn()).thread_id == turn.thread_id

    async def is_whole():
        thread = await desk.agent.call("get_thread", thread_id=turn.thread_id)
        return len({mail.folder for mail in thread.messages}) == len(thread.messages) == 3

    await eventually(is_whole)
    assert [each.thread_id for each in (await desk.agent.call("list_threads")).threads] == [turn.thread_id]
    await desk.agent.call("hand_off", thread_id=turn.thread_id)
    assert subjects(await desk.agent.call("search", flagged=True, unread=True)) == ["Re: A question"]
    await admin.call("hand_back", mailbox=tenant.ref(), thread_id=turn.thread_id)
    assert (await desk.turn()).reason == "handed_back"


async def test_reply(tenant, agent):
    """A reply arrives once, flags its original, and is filed in Sent"""
    [mail] = await arrived(tenant, agent, "Grüße")
    hidden = f"hidden@{tenant.partners}"
    assert (await agent.call("reply", uid=mail.uid, body=".\nDanke schön", bcc=hidden, wait=TIMEOUT)).state == "sent"
    [reply], [copy] = await eventually(tenant.received), await eventually(lambda: tenant.received(hidden))
    assert (reply["Subject"], reply["In-Reply-To"], copy["Bcc"]) == ("Re: Grüße", mail.message_id, None)

    async def is_filed():
        assert "\\Answered" in (await agent.call("get_message", uid=mail.uid)).flags
        return subjects(await agent.call("list_messages", folder=await folder_for(agent, "sent"))) == ["Re: Grüße"]

    await eventually(is_filed)
    assert (await agent.refusal("reply", uid=mail.uid, body="Again")).code == "already_replied"


async def test_drafts(tenant, agent):
    """A draft and a forward go out with their attachments"""
    data = secrets.token_bytes(50_000)
    upload = await agent.call("upload", data=base64.b64encode(data).decode(), filename="Maße.bin")
    first, spare = [await agent.call("draft", to=tenant.partner, subject="Early") for _ in range(2)]
    assert (await agent.call("delete_draft", uid=spare.uid)).count == 1
    files = [{"upload": upload.id}]
    draft = await agent.call("draft", to=tenant.partner, subject="Entwürfe", attachments=files, replaces=first.uid)
    assert (await agent.call("send_draft", uid=draft.uid, wait=TIMEOUT)).state == "sent"
    [file] = (sent := (await eventually(tenant.received))[0]).iter_attachments()
    assert (sent["Subject"], file.get_filename(), file.get_content()) == ("Entwürfe", "Maße.bin", data)
    await eventually(lambda: not tenant.mail.messages(tenant.address(), draft.folder))
    [mail] = await arrived(tenant, agent, "Pass it on")
    assert (await agent.call("forward", uid=mail.uid, to=tenant.partner, wait=TIMEOUT)).state == "sent"
    assert (await eventually(lambda: tenant.received()[1:]))[0]["Subject"] == "Fwd: Pass it on"


async def test_bounce(postfix, tenant, agent):
    """Postfix's bounce names its Outgoing, and marks that recipient"""
    live = await agent.subscribe()
    sent = await agent.call("send", to=[f"nobody@{tenant.partners}", tenant.partner], body="Hello", wait=TIMEOUT)
    assert (await live.next("message")).data.bounce.outgoing_id == sent.id

    async def recipients():
        return [each.bounced for each in (await agent.call("outbox", id=sent.id)).recipients] == [True, False]

    await eventually(recipients)


async def test_relay(postfix, tenant, agent, admin):
    """A relay takes mail over TLS with no login"""
    tenant.write_secret(email_url=f"{tenant.mail.url.split()[0]} {postfix.relay_url}")
    assert await failed_checks(admin, tenant) == {}
    assert (await agent.call("send", to=tenant.partner, body="Hello", wait=TIMEOUT)).state == "sent"
    assert "with ESMTPS " in " ".join((await eventually(tenant.received))[0].get_all("Received"))  # Not ESMTPSA.


async def test_rotation(stack, tenant, agent, admin):
    """A changed password parks the mailbox, and the new one loses nothing"""
    stack.mail.set_password(tenant.address(), "a new password")
    await admin.call("lease_revoke", target=tenant.ref())
    await tenant.wait_until("auth_failed")
    tenant.deliver(subject="Meanwhile")
    waiting = await agent.call("send", to=tenant.partner, body="Hello")
    tenant.write_secret(email_url=tenant.email_url)
    await admin.call("mailbox_retry", target=tenant.ref())
    assert (await agent.next_message()).subject == "Meanwhile"
    assert (await agent.call("outbox", id=waiting.id, wait=TIMEOUT)).state == "sent"
    assert len(await eventually(tenant.received)) == 1


async def test_password_store_outage(server, tenant, agent, admin):
    """An outage of the password store parks nothing"""
    if not hasattr(server, "password_store_down"):
        pytest.skip("Dovecot reads its passwords from a file.")
    with server.password_store_down():
        await admin.call("lease_revoke", target=tenant.ref())
        await tenant.wait_until("unreachable")
    assert (await arrived(tenant, agent, "Afterwards"))[0].subject == "Afterwards"


async def test_full_mailbox(server, tenant, agent, admin):
    """A full mailbox is a final refusal, and `doctor` says so"""
    tenant.deliver(raw=as_bytes(written(tenant.partner, tenant.address(), ("x" * 70 + "\n") * 14_400)))
    mail = await agent.next_message()
    if hasattr(server, "set_quota"):  # Dovecot's is 1 MiB already.
        server.set_quota(tenant.address(), 1024)
    refusal = await agent.refusal("copy", uid=mail.uid, to_folder=await folder_for(agent, "archive"))
    assert (refusal.code, refusal.retryable) == ("too_large", False)
    assert list(await failed_checks(admin, tenant)) == ["imap quota"]


async def test_refused_sender(postfix, tenant, admin):
    """`doctor` finds a login that may not send from the address"""
    tenant.write_secret(email_url=tenant.email_url, email_smtp_token=f"another@{tenant.domain}")
    [(check, detail)] = (await failed_checks(admin, tenant)).items()
    assert check == "smtp sending" and "553 5.7.1" in detail


async def test_full_doctor(tenant, agent, admin):
    """`doctor --full` passes, and leaves nothing behind"""
    before = await agent.call("folders")
    assert await failed_checks(admin, tenant, full=True) == {}
    with tenant.imap() as imap:
        assert len(imap.list_folders()) == len(before.folders) and "doctor" not in str(imap.list_sub_folders())
        assert not any(imap.select_folder(each.name)[b"EXISTS"] for each in before.folders)
