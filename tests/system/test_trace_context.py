"""A caller's W3C trace context reaches policy's log, the audit trail and the sender's log, by every way in."""

import json
import secrets

import httpx
import pytest
from opentelemetry import propagate, trace

from postroom.client import Client, traced
from postroom.contract.trace import valid_traceparent
from tests.support.waiting import eventually

VALID = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (f" {VALID} ", VALID),
        (f"cc{VALID[2:]}-more", VALID),
        (f"{VALID}-more", None),
        (f"ff{VALID[2:]}", None),
        (VALID.upper(), None),
        (f"00-{'0' * 32}-00f067aa0ba902b7-01", None),
        (f"{VALID[:36]}{'0' * 16}-01", None),
        (f"{VALID}\r\nX: y", None),
        (None, None),
    ],
)
def test_only_a_valid_traceparent_is_kept(text, kept):
    assert valid_traceparent(text) == kept


async def by_nats(tenant, mail, traceparent, postroom):
    agent, headers = await tenant.connect(), {"Other": "header", "Traceparent": traceparent}
    await agent.nats.request(f"postroom.api.{tenant.id}.helper.send", json.dumps(mail).encode(), 60, headers=headers)


async def post(tenant, path, body, traceparent):
    headers = {"Authorization": f"Bearer {tenant.key()}", "traceparent": traceparent}
    headers["Accept"] = "application/json, text/event-stream"
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        (await http.post(tenant.stack.url("gateway") + path, json=body, headers=headers)).raise_for_status()


async def by_http(tenant, mail, traceparent, postroom):
    await post(tenant, "/v1/send", mail, traceparent)


async def by_mcp(tenant, mail, traceparent, postroom):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "send", "arguments": mail}}
    await post(tenant, "/mcp", call, traceparent)


async def by_the_sdk(tenant, mail, traceparent, postroom):
    async with Client(tenant.stack.nats_url, tenant.key()) as client:
        with traced(traceparent):
            await client.send(**mail)


async def by_opentelemetry(tenant, mail, traceparent, postroom):
    async with Client(tenant.stack.nats_url, tenant.key()) as client:
        with trace.use_span(trace.get_current_span(propagate.extract({"traceparent": traceparent}))):
            await client.send(**mail)


async def by_the_command(tenant, mail, traceparent, postroom):
    postroom.as_agent(tenant)
    postroom.set(TRACEPARENT=traceparent)
    await postroom("send", "--to", *mail["to"], "--subject", mail["subject"], "--body", mail["body"])


def logged(stack, service, text):
    return [json.loads(line) for line in stack.logs(service).splitlines() if text in line]


async def test_a_trace_is_carried_to_the_submission_and_stays_out_of_the_mail(stack, tenant, admin, postroom):
    tenant.mailboxes["support"]["unmetered"] = [tenant.partners]
    await tenant.apply()
    for way in (by_nats, by_http, by_mcp, by_the_sdk, by_opentelemetry, by_the_command):
        trace_id, mail = secrets.token_hex(16), {"to": [tenant.partner], "subject": way.__name__, "body": "Hi"}
        await way(tenant, mail, f"00-{trace_id}-00f067aa0ba902b7-01", postroom)
        (request,) = [each for each in logged(stack, "policy", trace_id) if each["action"] == "send"]
        (attempt,) = await eventually(lambda trace_id=trace_id: logged(stack, "sender", trace_id))
        assert (attempt["outcome"], attempt["span_id"]) == ("sent", "00f067aa0ba902b7")
        assert request["outgoing"] == attempt["outgoing"]
        entries = (await admin.call("audit", tenant=tenant.id, kind="send", what="send")).entries
        assert (entries[-1].outgoing, entries[-1].trace_id) == (attempt["outgoing"], trace_id)
        assert not any(trace_id in str(each) for each in tenant.received())


async def test_a_mail_with_a_broken_trace_context_is_sent_without_one(stack, tenant, postroom):
    await by_nats(tenant, {"to": [tenant.partner], "body": "Hi"}, "x" * 55, postroom)
    (attempt,) = await eventually(lambda: logged(stack, "sender", tenant.id + '.support", "outgoing"'))
    assert (attempt["outcome"], "trace_id" in attempt) == ("sent", False)
