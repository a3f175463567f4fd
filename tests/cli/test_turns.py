import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from tests.support.agents import parse
from tests.support.conversations import CONFINED, TURNS, SupportDesk
from tests.support.waiting import eventually

QUICKLY = ("--retry-delay", "0.05s")


@pytest.fixture
def helper():
    return CONFINED


@pytest.fixture
async def desk(make_tenant, helper, postroom):
    made = await SupportDesk.for_agent(make_tenant, helper)
    postroom.as_agent(made.tenant)
    return made


async def test_a_handler_gets_the_turn_and_its_key_and_no_other(desk, postroom):
    own, admin = desk.tenant.key(), desk.tenant.stack.admin_key
    (postroom.folder / ".env").write_text(f"POSTROOM_API_KEY={own}\nPOSTROOM_ADMIN_KEY={admin}\n")
    postroom.set(MY_HEADER=f"Bearer {own}")
    desk.write("Where is my order?")
    script = (
        "cat > turn.json; env > variables; postroom key list; echo $? > refused; postroom thread | postroom reply -b -"
    )
    assert "Warning" in (await postroom("watch", "--exec", script, "--limit", 1)).err
    turn, variables = parse((postroom.folder / "turn.json").read_text()), (postroom.folder / "variables").read_text()
    assert (turn.mailbox, turn.reason, turn.messages[0].markdown.strip()) == ("support", "mail", "Where is my order?")
    assert f"POSTROOM_THREAD_ID={turn.thread_id}\n" in variables
    assert f"POSTROOM_API_KEY=pr_{desk.tenant.id}.turn-" in variables
    assert own not in variables and admin not in variables
    assert (postroom.folder / "refused").read_text() == "4\n"
    assert "Where is my order?" in desk.tenant.received()[0].get_body(["plain"]).get_content()


@pytest.mark.parametrize("helper", [TURNS])
async def test_a_handlers_reply_is_refused_when_they_have_written_since(desk, postroom):
    first = desk.write("Where is my order?")
    script = 'touch started; while [ ! -e go ]; do sleep 0.05; done; postroom reply -b Late; echo "exit $?"'
    watch = postroom.start("postroom", "watch", "--exec", script, "--limit", 1)
    await eventually((postroom.folder / "started").exists)
    await desk.announced(desk.write("Never mind.", after=first))
    (postroom.folder / "go").touch()
    await watch.prints("exit 17")


async def test_a_webhook_carries_a_key_that_works_until_it_answers(stack, desk, postroom):
    bodies, states = [], []

    def reply(event):
        body = {"thread_id": event["data"]["thread_id"], "body": "Hello.", "wait": 40}
        headers = {"authorization": f"Bearer {event['key']}"}
        return httpx.post(f"{stack.url('gateway')}/v1/reply", json=body, headers=headers, timeout=50, trust_env=False)

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            states.append(reply(bodies[-1]).json()["result"]["state"])
            self.send_response(204)
            self.end_headers()

    desk.write("Hello?")
    postroom.set(POSTROOM_WEBHOOK_SECRET=f"whsec_{base64.b64encode(b's' * 32).decode()}")
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        await postroom("watch", "--webhook", f"http://127.0.0.1:{server.server_port}", "--limit", 1)
    assert (bodies[0]["type"], states) == ("turn", ["sent"])
    await eventually(lambda: reply(bodies[0]).status_code == 401)


@pytest.mark.parametrize("helper", [TURNS])
async def test_a_thread_is_listed_handed_off_and_handed_back(stack, desk, postroom):
    await desk.announced(desk.write("I want a refund."))
    [thread] = (await postroom("threads", "--waiting-on", "agent", "--json")).json.threads
    await postroom("hand-off", thread.thread_id, "--note", "A refund.")
    await postroom("reply", thread.thread_id, "--body", "No.", exits=18)
    await postroom("hand-back", thread.thread_id, exits=4)
    postroom.as_operator(stack)
    assert "A refund." in (await postroom("threads", "--waiting-on", "person", "-m", desk.tenant.ref())).out
    await postroom("hand-back", thread.thread_id, "--mailbox", desk.tenant.ref(), "--note", "Paid.")
    assert "handed_back" in (await postroom("watch", "--limit", 1)).out


@pytest.mark.parametrize(("named", "cause"), [((), "Name the mail or thread"), (("twelve",), "neither a UID nor")])
async def test_a_reply_that_names_nothing_says_so(postroom, named, cause):
    assert cause in (await postroom("reply", *named, "--body", "Hello.", exits=5)).err


@pytest.mark.parametrize("helper", [TURNS])
async def test_the_command_waits_schedules_cancels_and_replaces_a_draft(desk, postroom):
    assert (await postroom("wait", "--subject", "code", "--wait", "0", "--json", exits=1)).json.message is None
    desk.write("It is 4417.", subject="Your code")
    mail = (await postroom("wait", "--subject", "code", "--from", desk.tenant.partners, "--json")).json.message
    assert "4417" in (await postroom("search", "--all-folders", "--no-attachment", "--compact")).out
    assert "headers" not in (await postroom("fetch", mail.uid, "--compact", "--links", "--json")).json
    first = (await postroom("draft", mail.thread_id, "--body", "One", "--json")).json
    second = (await postroom("draft", mail.thread_id, "--body", "Two", "--replaces", first.uid, "--json")).json
    await postroom("delete-draft", second.uid)
    assert (await postroom("list", "--all", "--folder", "Drafts", "--json")).json.messages == []
    later = (
        await postroom("reply", mail.thread_id, "-b", "Well?", "--send-at", "3d", "--cancel-if-reply", "--json")
    ).json
    assert (later.state, later.cancel_if_reply) == ("queued", True)
    assert "scheduled" in (await postroom("thread", mail.thread_id)).out
    assert "cancelled" in (await postroom("cancel", later.id)).out
