import pytest
import yaml

from postroom.contract.fleet import Fleet, Tenant
from postroom.policy.admin.exposure import exposures

CONFINED = {"feed": ["turn"], "confine": "correspondent"}


@pytest.mark.parametrize(
    ("mailbox", "scopes", "agent", "is_exposed"),
    [
        ({"reply_to_sender": True}, "read, reply", {}, True),
        ({"reply_to_sender": True, "approval": "send"}, "read, write", {}, True),
        ({"send_to": "*"}, "read, send", {}, True),
        ({"send_to": "*", "approval": "reply"}, "read, write", {}, True),
        ({"send_to": "*", "approval": "send"}, "read, write", {}, True),
        ({"send_to": "*", "approval": "send, reply"}, "read, write", {}, False),
        ({"reply_to_sender": True, "approval": "reply"}, "read, write", {}, False),
        ({"reply_to_sender": True}, "read, write", CONFINED, False),
        ({"reply_to_sender": True, "intake": "partner.test"}, "read, write", {}, False),
        ({"reply_to_sender": True}, "read, organize, draft", {}, False),
        ({"send_to": "partner.test"}, "read, write", {}, False),
        ({"send_to": "*"}, "send", {}, False),
    ],
)
def test_an_agent_is_exposed_if_strangers_reach_it_and_it_reaches_them_unchecked(mailbox, scopes, agent, is_exposed):
    tenant = Tenant(
        mailboxes={"support": {"address": "support@acme.test", **mailbox}},
        agents={"helper": {"mailboxes": {"support": scopes}, **agent}},
    )
    assert len(exposures({"acme": tenant})) == is_exposed


def test_reading_in_one_mailbox_and_writing_from_another_is_as_dangerous():
    mailboxes = {"in": {"address": "in@acme.test"}, "out": {"address": "out@acme.test", "send_to": "*"}}
    tenant = Tenant(mailboxes=mailboxes, agents={"helper": {"mailboxes": {"in": "read", "out": "send"}}})
    assert "reads strangers' mail in in, and may write to strangers from out" in exposures({"acme": tenant})[0]


def test_no_agent_can_be_named_like_a_turn_key():
    with pytest.raises(ValueError, match="named like a turn key"):
        Fleet(tenants={"acme": {"agents": {f"turn-{'0' * 32}": {}}}})


async def test_apply_and_doctor_warn_and_still_succeed(stack, make_tenant, postroom, tmp_path):
    tenant = await make_tenant({"support": {"reply_to_sender": True}})
    (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(tenant.fleet()))
    postroom.as_operator(stack)
    warning = f"{tenant.ref('helper')} reads strangers' mail"
    assert f"Warning: {warning}" in (await postroom("apply", "fleet.yaml")).err
    assert f"WARN    exposure: {warning}" in (await postroom("doctor", tenant.ref())).out
