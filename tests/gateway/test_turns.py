"""Turns over HTTP and MCP, for a confined agent that has only its own key."""

import base64
import io
import re

import pytest
from PIL import Image

from tests.gateway.test_console import hidden_fields, texts
from tests.gateway.test_mcp import over_http, over_stdio, tool_names
from tests.support.conversations import CONFINED, TURNS, SupportDesk
from tests.support.mails import with_attachments
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
def helper():
    return CONFINED


@pytest.fixture
async def desk(make_tenant, helper):
    return await SupportDesk.for_agent(make_tenant, helper)


async def said(client, tool, /, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


async def claim(client):
    """The fields of the next turn."""
    return dict(re.findall(r"^(receipt|thread_id): (.+)", await said(client, "next", wait=TIMEOUT), re.MULTILINE))


async def test_the_gateway_keeps_no_connection_of_a_turn_that_is_over(desk, http):
    async def connections():
        return float(re.search(r"^postroom_gateway_connections (.+)", (await http().get("/metrics")).text, re.M)[1])

    agent = http(desk.tenant.key())
    await agent.post("/v1/mailboxes")
    before = await connections()
    for number in range(5):
        desk.write(f"Question {number}")
        [claimed] = (await agent.post("/v1/next", json={"wait": TIMEOUT})).json()["result"]["events"]
        assert (await http(claimed["key"]).post("/v1/has_unread")).json()["result"]["count"] == number + 1
        await agent.post("/v1/ack", json={"receipts": [claimed["receipt"]]})

    async def all_are_gone():
        """Earlier tests' connections may go meanwhile, so the count alone does not show that the last one has."""
        if await connections() > before:
            return False
        refusal = await http(claimed["key"]).post("/v1/has_unread")
        return (refusal.status_code, "turn is over" in refusal.text) == (401, True)

    await eventually(all_are_gone)


@pytest.mark.parametrize("connect", [over_http, over_stdio])
async def test_the_core_tools_work_a_confined_turn(stack, desk, connect):
    await desk.announced(desk.write("Where is my order?"))
    await desk.announced(desk.write("My PIN is 4417.", sender=f"grace@{desk.tenant.partners}"))
    async with connect(stack, desk.tenant.key(), tools="core") as client:
        assert len(await tool_names(client)) == 8
        turn = await claim(client)
        receipt = turn.pop("receipt")
        named = {"receipt": receipt} if connect is over_http else {}
        assert "Where is my order?" in await said(client, "get_thread", **turn, **named)
        found = await said(client, "search", **named)
        assert (turn["thread_id"] in found, "Where is my order?" in found, "4417" in found) == (True, True, False)
        assert "is sent" in await said(client, "reply", body="It ships today.", wait=TIMEOUT, **turn, **named)
        assert "Nothing new was sent" in await said(client, "reply", body="It is on its way.", **turn, **named)
        assert await said(client, "ack", receipt=receipt) == "Done."
        assert (await said(client, "search", **named)).startswith("conflict" if named else "forbidden")
    assert len(desk.tenant.received()) == 1


@pytest.mark.parametrize("helper", [TURNS, CONFINED], ids=["unconfined", "confined"])
async def test_a_reply_under_a_receipt_is_never_stale(stack, desk):
    first = desk.write("Where is my order?")
    async with over_http(stack, desk.tenant.key()) as client:
        [reply] = [each for each in (await client.list_tools()).tools if each.name == "reply"]
        assert "receipt" in reply.input_schema["properties"]
        [claimed] = (await client.call_tool("next", {"wait": TIMEOUT})).structured_content["events"]
        await desk.announced(desk.write("Never mind.", after=first))
        assert "superseded" in await said(client, "reply", body="Late.", receipt=claimed["receipt"])


async def test_an_agent_without_turns_lists_drafts_and_ticks_off_by_thread(stack, make_tenant):
    desk = await SupportDesk.for_agent(make_tenant, {"mailboxes": {"support": ["read", "draft", "organize"]}})
    thread = {"thread_id": (await desk.announced(desk.write("Hello?"))).thread_id}
    async with over_http(stack, desk.tenant.key(), tools="core") as client:
        assert {"draft", "list_threads", "mark_seen"} <= await tool_names(client) - {"next", "reply", "send"}
        [line] = (await said(client, "list_threads", waiting_on="agent")).splitlines()[2:]
        assert line.startswith(thread["thread_id"])
        assert "Saved in Drafts" in await said(client, "draft", body="Hello!", **thread)
        assert await said(client, "mark_seen", **thread) == "Done."
        assert await said(client, "list_threads", waiting_on="agent") == "Nothing found."
        assert "has no turns" in await said(client, "next")
    assert len((await desk.agent.call("next", wait=TIMEOUT)).events) == 1


async def test_a_picture_comes_as_a_bounded_image_and_a_text_as_text(stack, tenant, agent):
    Image.effect_noise((3000, 2000), 60).save(photo := io.BytesIO(), "JPEG")
    files = [("photo.jpg", photo.getvalue()), ("note.txt", b"Total: 42")]
    tenant.deliver(raw=with_attachments(tenant.partner, tenant.address(), files))
    await agent.next_message()
    async with over_http(stack, tenant.key(), tools="core") as core, over_http(stack, tenant.key()) as full:
        assert (await said(core, "get_attachment", uid=1, index=1)).endswith("Total: 42")
        for client, how in ((core, {}), (full, {"format": "image"})):
            text, image = (await client.call_tool("get_attachment", {"uid": 1, "index": 0} | how)).content
            assert len(text.text) < 500
            assert len(data := base64.b64decode(image.data)) < 400_000 < len(photo.getvalue())
            assert Image.open(io.BytesIO(data)).get_format_mimetype() == image.mime_type


async def test_the_console_lists_a_hand_off_and_hands_it_back(stack, desk, signed_in):
    thread_id = (await desk.announced(desk.write("A refund.", subject="<b>Refund</b>"))).thread_id
    turn = await desk.tenant.connect(key=(claimed := await desk.claim()).key)
    await turn.call("hand_off", thread_id=thread_id, note="<i>Above my limit</i>")
    await turn.close()
    await desk.ack(claimed)
    console = await signed_in(stack.admin_key)
    page = await console.get("/console/threads", params={"mailbox": desk.tenant.id})
    assert (texts(page, "tbody th > bdi"), texts(page, "td bdi")) == (["<b>Refund</b>"], ["<i>Above my limit</i>"])
    page = await console.post("/console/threads", data=hidden_fields(page) | {"note": "Paid."})
    assert texts(page, ".empty") == ["No thread is waiting for a person."]
    back = await desk.turn()
    assert (back.reason, back.detail) == ("handed_back", "Paid.")
