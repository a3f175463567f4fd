import base64
import hashlib
import hmac
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from postroom.client.webhook import signed_headers, signing_keys
from tests.support.agents import parse
from tests.support.mails import with_attachments
from tests.support.waiting import eventually

QUICKLY = ("--retry-delay", "0.05s")
SHELL_TEXT = "$(touch pwned) `touch pwned`; touch pwned"


@pytest.fixture
async def tenant(make_tenant, postroom):
    made = await make_tenant({"support": {"watch": ["INBOX", "Archive"]}})
    postroom.as_agent(made)
    return made


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_handler_gets_the_mail_on_stdin_and_no_operators_secret(tenant, postroom):
    tenant.deliver(raw=with_attachments(tenant.partner, tenant.address(), [("a.txt", b"A")], SHELL_TEXT))
    postroom.as_operator(tenant.stack)
    await postroom("watch", "--exec", "cat > mail.json; env > variables", "--limit", 1)
    mail = parse((postroom.folder / "mail.json").read_text())
    assert (mail.mailbox, mail.subject, mail["from"]) == ("support", SHELL_TEXT, [tenant.partner])
    assert mail.attachments[0].contentType == "text/plain"
    variables = (postroom.folder / "variables").read_text()
    assert "POSTROOM_UID=1\n" in variables and "pwned" not in variables
    assert tenant.stack.admin_key not in variables and "VAULT_TOKEN" not in variables
    assert f"POSTROOM_API_KEY={tenant.key()}\n" in variables and "POSTROOM_THREAD_ID" not in variables


async def test_a_script_written_for_post_gets_posts_input(tenant, postroom):
    headers = {"Reply-To": "desk@partner.test", "Date": "Tue, 01 Jan 2030 10:00:00 +0100"}
    tenant.deliver(subject=SHELL_TEXT, headers=headers)
    script = "cat > mail.json; echo $POST_SUBJECT > /dev/null; env | grep ^POST_ > variables"
    await postroom("watch", "--format", "post", "--exec", script, "--limit", 1)
    given = parse((postroom.folder / "mail.json").read_text())
    assert (given.server, given.mailbox, given.message["from"]) == ("support", "INBOX", tenant.partner)
    assert dict(line.split("=", 1) for line in lines_of(postroom.folder / "variables")) == {
        "POST_UID": "1",
        "POST_FROM": tenant.partner,
        "POST_TO": tenant.address(),
        "POST_REPLY_TO": "desk@partner.test",
        "POST_SUBJECT": SHELL_TEXT,
        "POST_DATE": "2030-01-01T09:00:00Z",
        "POST_SERVER": "support",
        "POST_MAILBOX": "INBOX",
    }
    assert not (postroom.folder / "pwned").exists()


async def test_exit_0_and_2_finish_a_mail_and_any_other_sets_it_aside_after_five_tries(tenant, postroom):
    for _ in range(3):
        tenant.deliver()
    script = "echo $POSTROOM_UID >> runs; exit $((POSTROOM_UID - 1))"
    await postroom("watch", "--exec", script, "--limit", 7, *QUICKLY)
    assert sorted(lines_of(postroom.folder / "runs")) == ["1", *"22222", "3"]
    postroom.as_operator(tenant.stack)

    async def set_aside():
        return (await postroom("feed", "list", tenant.ref("helper"), "--json")).json.feeds[0].aside

    assert [(each.uid, each.reason) for each in await eventually(set_aside)] == [(2, "The handler exited with 1.")]
    await postroom("feed", "replay", tenant.ref("helper"), "mistyped", exits=6)
    assert (await postroom("feed", "replay", tenant.ref("helper"))).out == "Replayed 1 event.\n"
    assert (await postroom("watch", "--limit", 1, "--json")).json.data.uid == 2
    assert (await postroom("watch", "--once")).out == ""
    assert (await postroom("feed", "backfill", tenant.ref("helper"))).out == "Announced 3 mails.\n"


async def test_a_script_that_cannot_start_is_refused_before_any_mail_is_claimed(postroom):
    script, watch = postroom.folder / "handle.sh", ("watch", "--exec", "./handle.sh --quick")
    assert "no file ./handle.sh" in (await postroom(*watch, exits=5)).err
    script.write_bytes(b"#!/usr/bin/env bash\r\nexit 0\r\n")
    assert "chmod +x ./handle.sh" in (await postroom(*watch, exits=5)).err
    script.chmod(0o755)
    assert "Windows line ends" in (await postroom(*watch, exits=5)).err
    script.write_bytes(b"#!/usr/bin/env bash\nexit 0\n")
    assert "No API key" in (await postroom(*watch, exits=3)).err


async def test_a_handler_that_fails_after_forwarding_does_not_forward_again(tenant, postroom):
    with tenant.imap() as imap:
        imap.append("Archive", f"From: {tenant.partner}\r\nSubject: Filed\r\n\r\nHi\r\n")
    script = f'postroom forward $POSTROOM_UID --to {tenant.partner} --body "Try $POSTROOM_ATTEMPT" >> said'
    result = await postroom("watch", "--exec", f"{script} && [ $POSTROOM_ATTEMPT = 2 ]", "--limit", 2, *QUICKLY)
    assert "done (try 2)" in result.err and "nothing new was sent" in (postroom.folder / "said").read_text()
    assert [mail["Subject"] for mail in tenant.received()] == ["Fwd: Filed"]


async def test_a_handlers_two_mails_to_one_person_both_go_out_once(tenant, postroom):
    tenant.deliver()
    send = f'postroom send --to {tenant.partner} --body "Try $POSTROOM_ATTEMPT" --subject'
    script = f"{send} One && {send} Two && [ $POSTROOM_ATTEMPT = 2 ]"
    await postroom("watch", "--exec", script, "--limit", 2, *QUICKLY)
    assert [mail["Subject"] for mail in tenant.received()] == ["One", "Two"]


async def test_no_more_handlers_run_or_are_claimed_for_than_allowed(tenant, postroom, admin):
    for _ in range(5):
        tenant.deliver()
    script = "echo $POSTROOM_UID >> runs; while [ ! -e go ]; do sleep 0.05; done"
    watcher = postroom.start("postroom", "watch", "--exec", script, "--concurrency", 2, "--limit", 5)

    async def two_run_and_three_wait():
        [feed] = (await admin.call("feed_list", target=tenant.ref("helper"))).feeds
        return (len(lines_of(postroom.folder / "runs")), feed.claimed) == (2, 2) and feed.backlog >= 3

    try:
        await eventually(two_run_and_three_wait)
    finally:
        (postroom.folder / "go").touch()
    assert await watcher.exit_code() == 0
    assert sorted(lines_of(postroom.folder / "runs")) == list("12345")


async def test_a_handler_that_times_out_is_ended_with_its_children_and_tried_again(tenant, postroom):
    tenant.deliver()
    script = "[ $POSTROOM_ATTEMPT = 2 ] || { sleep 60 & echo $! > pid; wait; }"
    result = await postroom("watch", "--exec", script, "--timeout", "1s", "--limit", 2, *QUICKLY)
    assert "still running after 1 s" in result.err and "done (try 2)" in result.err
    await eventually(lambda: is_gone((postroom.folder / "pid").read_text()))


async def test_sigterm_lets_a_running_handler_finish(tenant, postroom):
    tenant.deliver()
    watcher = postroom.start("postroom", "watch", "--exec", "echo started; while [ ! -e go ]; do sleep 0.05; done")
    try:
        await watcher.prints("started")
        watcher.process.send_signal(signal.SIGTERM)
    finally:
        (postroom.folder / "go").touch()
    assert await watcher.exit_code() == 0 and "done (try 1)" in watcher.output


async def test_looking_on_takes_nothing_from_the_feed(tenant, postroom):
    onlooker = postroom.start("postroom", "watch", "--live")
    await onlooker.prints("Watching support")
    tenant.deliver(subject="For both")
    await onlooker.prints("For both")
    assert "For both" in (await postroom("watch", "--limit", 1)).out


async def test_the_timer_wakes_the_agent_only_while_there_is_unread_mail(tenant, postroom):
    await postroom("watch", "--every", "5m", "--exec", "touch woken", "--once")
    assert not (postroom.folder / "woken").exists()
    tenant.deliver()
    postroom.start("postroom", "watch", "--every", "0.1s", "--exec", "cat >> woken")
    await eventually(lambda: len(lines_of(postroom.folder / "woken")) >= 2)
    assert json.loads(lines_of(postroom.folder / "woken")[0])["count"] == 1


async def test_a_webhook_is_signed_and_repeated_under_one_id_until_it_answers_2xx(tenant, postroom):
    posts, answers, secret = [], [500, 307, 204], b"s" * 32

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(answers.pop(0))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    sent = tenant.deliver()
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            command = ("watch", "--webhook", f"http://127.0.0.1:{server.server_port}/mail", "--limit", 3, *QUICKLY)
            assert "POSTROOM_WEBHOOK_SECRET" in (await postroom(*command, exits=5)).err
            postroom.set(POSTROOM_WEBHOOK_SECRET=f"whsec_{base64.b64encode(secret).decode()}")
            await postroom(*command)
        finally:
            server.shutdown()
    assert [path for path, _, _ in posts] == ["/mail"] * 3
    for _, headers, body in posts:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        mac = base64.b64encode(hmac.new(secret, signed, hashlib.sha256).digest()).decode()
        assert headers["webhook-signature"] == f"v1,{mac}"
        assert list(json.loads(body)) == ["specversion", "id", "source", "type", "time", "tenant", "mailbox", "data"]
        assert (headers["webhook-id"], parse(body).data.message_id) == (parse(posts[0][2]).id, sent.message_id)


def test_the_signature_is_the_one_in_the_standards_own_example():
    keys = signing_keys(["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"])
    headers = signed_headers(keys, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
