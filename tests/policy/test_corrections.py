"""What an approver gets beyond yes and no: the conversation, a corrected text, and their name in the trail."""

import asyncio
import base64

import pytest

from postroom.contract.audit import is_meant
from postroom.runtime import stores
from postroom.runtime.streams import get_stored
from tests.support.conversations import SupportDesk
from tests.support.core import core_bus
from tests.support.waiting import eventually


@pytest.fixture
async def tenant(make_tenant):
    boxes = {name: {"approval": ["send", "reply"]} for name in ("support", "legal")}
    scopes = {
        "helper": {"support": ["read", "write"]},
        "boss": {"support": ["approve"]},
        "other": {"legal": ["approve"]},
    }
    return await make_tenant(boxes, {name: {"mailboxes": grant} for name, grant in scopes.items()})


async def test_an_approver_reads_the_one_thread_of_a_held_answer_and_only_while_it_is_held(tenant, admin):
    desk, boss = await SupportDesk.open(tenant), await tenant.connect("boss")
    desk.write("Another matter.")
    asked = await desk.announced(first := desk.write("Can I keep the lamp?"))
    held = await desk.agent.call("reply", uid=asked.uid, body="Yes")
    await desk.announced(desk.write("And 20 EUR back?", after=first))

    mails = (await boss.call("preview", id=held.id, conversation=True)).conversation.mails
    assert [(each.text.strip(), each.sender, each.is_answered, each.is_newer) for each in mails] == [
        ("Can I keep the lamp?", tenant.partner, True, False),
        ("And 20 EUR back?", tenant.partner, False, True),
    ]
    assert (await boss.refusal("get_thread", thread_id=held.thread_id)).code == "forbidden"
    assert (await (await tenant.connect("other")).refusal("preview", id=held.id, conversation=True)).code == "not_found"
    new = await desk.agent.call("send", to=tenant.partner, body="Hello")
    assert (await boss.call("preview", id=new.id, conversation=True)).conversation.mails == []
    await boss.call("reject", id=held.id)
    assert (await boss.refusal("preview", id=held.id, conversation=True)).code == "conflict"

    async def readings():
        entries = (await admin.call("audit", tenant=tenant.id, who=tenant.ref("boss"), what="preview")).entries
        return [each.outgoing for each in entries if each.detail]

    assert await eventually(readings) == [held.id]


async def test_of_two_corrections_one_is_sent_with_the_attachments_and_audited(stack, tenant, agent, admin):
    boss = await tenant.connect("boss")
    upload = await agent.call("upload", data=base64.b64encode(b"1,2").decode(), filename="a.csv")
    held = await agent.call("send", to=tenant.partner, body="Wrong", attachments=[{"upload": upload.id}])
    part = await boss.call("preview", id=held.id, part=2, raw_offset=0)
    assert base64.b64decode(part.raw.data) == b"1,2"
    for wrong, code in (
        ({"body": " "}, "invalid"),
        ({"body": "x" * 600_000}, "too_large"),
        ({"digest": "0"}, "conflict"),
    ):
        assert (await boss.refusal("approve", **{"id": held.id, "body": "No"} | wrong)).code == code

    texts = {tenant.ref("boss"): boss, "system.admin": admin}
    answers = await asyncio.gather(
        *(who.request("approve", {"id": held.id, "body": f"By {name}", "wait": 30}) for name, who in texts.items())
    )
    [sent] = [each.result for each in answers if each.ok]
    assert (sent.state, sent.version, sent.corrected_by) == ("sent", 2, sent.approved_by)
    with stack.mail.imap(tenant.partner) as imap:
        [raw] = [each[b"BODY[]"] for each in imap.fetch(imap.search(), ["BODY.PEEK[]"]).values()]
    assert (raw.count(f"By {sent.approved_by}".encode()), b"Wrong" in raw, b"a.csv" in raw) == (2, False, True)

    async def trail():
        entries = (await admin.call("audit", tenant=tenant.id, recipient=tenant.partner)).entries
        assert {each.what: (each.who, each.approved_by, each.corrected_by) for each in entries} == {
            "send": (tenant.ref("helper"), None, None),
            "approve": (sent.approved_by, None, sent.approved_by),
            "sent": (tenant.ref("helper"), sent.approved_by, sent.approved_by),
        }
        return True

    await eventually(trail)
    async with core_bus(stack) as bus:

        async def every_version_is_erased():
            subject = f"{stores.BODIES.prefix}{tenant.id}.>"
            return not await get_stored(bus, stores.BODIES.stream.name, last_by_subj=subject)

        await eventually(every_version_is_erased)


async def test_a_correction_is_judged_by_todays_rules(tenant, agent):
    held = await agent.call("send", to=tenant.partner, body="Hello")
    tenant.mailboxes["support"]["send_to"] = []
    await tenant.apply()
    boss = await tenant.connect("boss")
    assert (await boss.refusal("approve", id=held.id, body="Hi")).code == "recipient_not_allowed"
    shown = await boss.call("preview", id=held.id)
    assert (shown.outgoing.version, shown.parts[0].text.strip(), shown.allowed_by) == (1, "Hello", {})


def test_the_trail_is_searched_by_a_whole_address_or_a_whole_domain():
    for wanted in ("Ada@Bücher.test", " <ada@xn--bcher-kva.test> ", "bücher.test", "@BÜCHER.test"):
        assert is_meant(wanted, "ada@bücher.test"), wanted
    for wanted in ("da@bücher.test", "ada", "ada@bücher", "cher.test", "test", "@"):
        assert not is_meant(wanted, "ada@bücher.test"), wanted
