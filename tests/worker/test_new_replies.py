"""The thread of a reply that has just arrived, and what the worker asks the mail server to find it."""

from postroom.mail.thread_links import thread_id_for
from tests.worker.rig import letter


def reply(name, to):
    return letter(name, Message_ID=f"<{name}@x>", In_Reply_To=f"<{to}@x>")


async def thread_of(rig, name):
    return (await rig.event("message", subject=name)).thread_id


async def test_replies_within_the_watched_folder_need_no_second_login(proxied, proxy):
    proxied.put(letter("draft"), folder="Drafts")
    for name, to in (("two", "one"), ("three", "two"), ("four", "three")):
        proxied.put(reply(name, to))
        assert await thread_of(proxied, name) == thread_id_for("<one@x>")
    assert len(proxy.links) == 1


async def test_a_reply_to_an_unknown_mail_is_fetched_once(proxied, proxy):
    proxied.put(reply("first", "elsewhere"))
    await thread_of(proxied, "first")
    fetches = len(proxy.sent(b"FETCH"))
    proxied.put(reply("second", "missing"))
    assert await thread_of(proxied, "second") == thread_id_for("<missing@x>")
    assert len(proxy.sent(b"FETCH")) == fetches + 1


async def test_a_reply_to_a_mail_that_has_since_been_filed_elsewhere_joins_its_thread(proxied):
    proxied.put(reply("two", "one"))
    await thread_of(proxied, "two")
    proxied.put(reply("three", "two"), folder="Sent")
    proxied.put(reply("four", "three"))
    assert await thread_of(proxied, "four") == thread_id_for("<one@x>")


async def test_a_mail_that_is_told_of_during_the_look_at_other_folders_is_announced(proxied, proxy):
    def deliver_once(link, line):
        if b" LIST " in line and len(proxy.sent(b" LIST ")) == 1:
            proxied.put("meanwhile")

    proxy.on_command = deliver_once
    proxied.put(reply("two", "one"))
    await proxied.event("message", subject="meanwhile")
    assert await proxied.announced() == ["two", "meanwhile"]


async def test_a_server_that_always_hangs_up_at_status_holds_no_mail_back(proxied, proxy):
    proxy.on_command = lambda link, line: link.cut() if b" STATUS " in line else None
    for name in ("two", "three"):
        proxied.put(reply(name, "one"))
        assert await thread_of(proxied, name) == thread_id_for("<one@x>")
    assert await proxied.announced() == ["two", "three"]


async def test_folders_are_not_listed_if_the_namespaces_cannot_be_read(proxied, proxy):
    proxy.rewrite(rb"^\* NAMESPACE .*", b'* NAMESPACE (("" "/"))\r\n')
    assert "namespaces could not be read" in (await proxied.refusal("folders")).message
