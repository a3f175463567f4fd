import asyncio
import json
import random
from email import policy
from email.message import EmailMessage
from functools import partial
from unittest.mock import create_autospec

import pytest

from postroom.client.connection import Connection
from postroom.contract.answers import success
from postroom.contract.errors import ErrorCode
from postroom.contract.wire import MAX_PAYLOAD
from postroom.gateway.downloads import disposition
from postroom.gateway.http import STATUS
from postroom.gateway.relay import EVERY_ACTION, relay
from tests.support.agents import parse
from tests.support.waiting import eventually


async def call(client, action, **body):
    answer = await client.post(f"/v1/{action}", json=body)
    assert answer.status_code == 200, answer.text
    return parse(answer.content).result


def refusal(answer):
    return answer.status_code, answer.json()["error"]["code"]


def in_hand(stack):
    return stack.metric("gateway", "postroom_gateway_requests_in_flight")


async def test_an_agent_is_woken_by_a_long_poll_and_answers_over_http(stack, tenant, http):
    client = http(tenant.key())
    assert (await call(client, "next", wait=0.1)).events == []
    poll = asyncio.create_task(call(client, "next", wait=40))
    await eventually(lambda: in_hand(stack))
    sent = tenant.deliver(subject="Grüße")

    [claimed] = (await poll).events
    assert (claimed.event.data.message_id, claimed.event.data.subject) == (sent.message_id, "Grüße")
    outgoing = await call(client, "reply", uid=claimed.event.data.uid, body="Danke.", wait=40)
    assert outgoing.state == "sent"
    assert (await call(client, "ack", receipts=[claimed.receipt])).count == 1
    assert len(tenant.received()) == 1


async def test_a_poll_whose_caller_has_hung_up_keeps_no_event(stack, tenant, agent, http):
    poll = asyncio.create_task(call(http(tenant.key()), "next", wait=300, claim=3000))
    await eventually(lambda: in_hand(stack))
    poll.cancel()
    sent = tenant.deliver()

    await eventually(lambda: not in_hand(stack))
    assert (await agent.next_message()).message_id == sent.message_id


async def test_a_poll_whose_caller_has_hung_up_costs_the_next_mail_no_try(stack, tenant, http):
    client = http(tenant.key())
    poll = asyncio.create_task(call(client, "next", wait=300))
    await eventually(lambda: in_hand(stack))
    poll.cancel()
    await eventually(lambda: not in_hand(stack))
    tenant.deliver()

    [claimed] = (await client.post("/v1/next", json={"wait": 30})).json()["result"]["events"]
    assert claimed["attempt"] == 1


async def test_each_answer_is_the_one_given_over_nats_with_a_fitting_status(tenant, agent, http):
    tenant.deliver()
    tenant.deliver(headers={"Auto-Submitted": "auto-replied"})
    mail, _ = await agent.next_message(), await agent.next_message()
    client = http(tenant.key())
    for action, body, status, code in [
        ("mailboxes", {}, 200, None),
        ("get_message", {"uid": 1}, 200, None),
        ("get_message", {"uid": "one"}, 400, "invalid"),
        ("get_message", b"{not json", 400, "invalid"),
        ("get_message", b"\xff\xfe", 400, "invalid"),
        ("next", {"wait": -1}, 400, "invalid"),
        ("get_message", {"uid": 999}, 404, "not_found"),
        ("get_message", {"uid": 1, "uidvalidity": mail.uidvalidity + 1}, 409, "stale_uid"),
        ("folders", {"mailbox": "other"}, 403, "forbidden"),
        ("trash", {"uid": 1}, 403, "forbidden"),
        ("key_create", {"agent": tenant.ref("helper")}, 403, "forbidden"),
        ("send", {"to": "eve@elsewhere.test", "body": "."}, 403, "recipient_not_allowed"),
        ("send", {"to": tenant.address(), "body": "."}, 403, "own_address"),
        ("reply", {"uid": 2, "body": "."}, 403, "machine_mail"),
    ]:
        answer = await client.post(f"/v1/{action}", content=body if isinstance(body, bytes) else json.dumps(body))
        assert (answer.status_code, answer.json().get("error", {}).get("code")) == (status, code), (action, body)
        assert answer.json() == await agent.request(action, body)


@pytest.mark.parametrize(("name", "seconds"), [("status", 45), ("put_agent", 130), ("doctor", 180), ("purge", 600)])
async def test_a_slow_action_gets_as_much_time_as_from_the_command(name, seconds):
    connection = create_autospec(Connection, instance=True)
    connection.call_raw = partial(Connection.call_raw, connection)
    connection.ask.return_value = success(b"{}")
    await relay(connection, EVERY_ACTION[name], b"{}", None, asyncio.Event())
    assert connection.ask.call_args.kwargs["timeout"] == seconds


def test_every_error_code_has_a_status():
    assert STATUS.keys() == set(ErrorCode)


async def test_a_missing_or_wrong_key_is_refused_and_never_repeated(stack, http):
    wrong = f"pr_system.admin.{'0' * 64}"
    for key, words in [(None, "No API key"), ("hunter2", "Invalid API key"), (wrong, "Invalid API key")]:
        for method, path in [("POST", "/v1/mailboxes"), ("POST", "/mcp"), ("GET", "/v1/download/raw?uid=1")]:
            answer = await http(key).request(method, path)
            assert refusal(answer) == (401, "unauthenticated")
            assert answer.headers["www-authenticate"].startswith("Bearer")
            assert words in answer.text
            assert str(key) not in answer.text
    assert wrong not in stack.logs("gateway")


async def test_a_revoked_key_stops_working_although_its_connection_was_open(stack, tenant, admin, http):
    spare = await admin.call("key_create", agent=tenant.ref("helper"))
    revoked, kept = http(spare.key), http(tenant.key())
    await call(revoked, "mailboxes")
    poll = asyncio.create_task(revoked.post("/v1/next", json={"wait": 300}))
    await eventually(lambda: in_hand(stack))
    await admin.call("key_revoke", id=spare.id)

    assert refusal(await poll) == refusal(await revoked.post("/v1/mailboxes")) == (401, "unauthenticated")
    assert (await call(kept, "mailboxes")).agent == "helper"


async def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(stack, http):
    async def endless():
        for _ in range(17):
            yield b" " * (MAX_PAYLOAD // 16)

    client = http(stack.admin_key)
    for path in ("/v1/mailboxes", "/mcp"):
        for content in (b" " * (MAX_PAYLOAD + 1), endless()):
            answer = await client.post(path, content=content, headers={"content-type": "application/json"})
            assert answer.status_code == 413
    assert (await client.post("/v1/mailboxes", content=b"{}".ljust(MAX_PAYLOAD // 2))).status_code == 200


async def test_an_unknown_action_or_method_is_told_what_exists(stack, http):
    client = http(stack.admin_key)
    assert refusal(await client.post("/v1/postroom.api.>")) == (404, "not_found")
    answer = await client.get("/v1/send")
    assert (answer.status_code, answer.headers["allow"]) == (405, "POST")


async def test_a_request_works_as_people_type_it_but_a_field_in_the_query_is_never_ignored(tenant, http):
    client, mail = http(tenant.key()), json.dumps({"to": tenant.partner, "body": "."}, indent=2)
    assert refusal(await client.post("/v1/send?dry_run=true", content=mail)) == (400, "invalid")
    assert (await call(client, "list_outbox")).outgoing == []
    saved_on_windows = mail.replace("\n", "\r\n").encode("utf-8-sig")
    assert (await client.post("/v1/draft/", content=saved_on_windows)).json()["result"]["folder"] == "Drafts"


async def test_an_attachment_of_many_chunks_comes_whole_as_a_file_that_no_browser_draws(tenant, agent, http):
    page = b"<script>alert(1)</script>" + random.Random(1).randbytes(1_200_000)
    mail = EmailMessage(policy.SMTP)
    mail["From"] = tenant.partner
    mail.set_content("See the page.")
    mail.add_attachment(page, "text", "html", filename="../Größe.html")
    tenant.deliver(raw=mail.as_bytes())
    message = await agent.next_message()
    client = http(tenant.key())

    where = {"uid": message.uid, "index": message.attachments[0].index}
    answer = await client.get("/v1/download/attachment", params=where)
    assert answer.content == page
    assert answer.headers["content-type"] == "application/octet-stream"
    assert answer.headers["content-disposition"].startswith("attachment;")
    assert answer.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in answer.headers["content-security-policy"]
    assert (await client.get("/v1/download/raw", params={"uid": message.uid})).content.endswith(mail.as_bytes())
    assert refusal(await client.get("/v1/download/attachment", params=where | {"index": 9})) == (404, "not_found")
    assert refusal(await client.get("/v1/download/raw?uid=1&uid=2")) == (400, "invalid")


@pytest.mark.parametrize(
    ("filename", "plain", "encoded"),
    [
        ("Größe.pdf", "Gr__e.pdf", "Gr%C3%B6%C3%9Fe.pdf"),
        ("../../.bashrc", "bashrc", "bashrc"),
        ("C:\\boot.ini", "boot.ini", "boot.ini"),
        ('a"\r\nSet-Cookie: b', "a_Set-Cookie_ b", "a%22Set-Cookie%3A%20b"),
        ("..", "attachment", "attachment"),
    ],
)
def test_a_file_name_is_neither_a_path_nor_a_header(filename, plain, encoded):
    assert disposition(filename) == f"attachment; filename=\"{plain}\"; filename*=UTF-8''{encoded}"
