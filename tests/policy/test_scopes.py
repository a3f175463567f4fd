"""Scopes go by effect. The first test walks the table of actions, so a new action cannot ship unguarded."""

from postroom.contract.actions import ACTIONS
from postroom.contract.scopes import Scope
from tests.support.mails import with_attachments
from tests.support.outbox import arrival, settled

SCOPES = [scope.value for scope in Scope if scope is not Scope.WRITE]
NEEDS = {
    "read": "folders status quota has_unread list_unread list_messages search get_message get_thread get_raw "
    "get_attachment outbox list_outbox list_threads wait_for_mail",
    "organize": "mark_seen mark_unseen flag move copy archive junk create_folder",
    "delete": "trash expunge move",
    "draft": "draft delete_draft upload",
    "reply": "upload cancel",
    "send": "send upload cancel outbox",
    "approve": "preview approve reject outbox list_outbox list_threads hand_back",
    "read reply": "reply hand_off",
    "read organize": "hand_off",
    "read send": "forward send_draft",
    "": "mailboxes next ack extend release",
}
"""Written out again, so that a slip in the table is not also a slip in its test."""


def arguments(action, tenant):
    given = {"uid": 1, "index": 0, "id": "0" * 32, "to_folder": "Work", "folder": "Work", "data": "", "receipts": []}
    given |= {"to": tenant.partner, "body": "Hello", "thread_id": "0" * 32, "wait": 0}
    fields = action.request.model_fields
    wanted = {name for name, field in fields.items() if field.is_required()}
    wanted |= {"uid"} if "uids" in fields or action.name in ("reply", "get_thread") else set()
    wanted |= {"index"} if "index" in fields else set()
    wanted |= {"wait"} if action.name == "wait_for_mail" else set()
    wanted |= {"to"} if "bcc" in fields and "to" in fields else set()
    return {name: given[name] for name in wanted} | ({"waiting_on": "person"} if "waiting_on" in fields else {})


async def test_every_action_is_allowed_by_its_scopes_and_by_no_others(make_tenant):
    grants = [[], *([scope] for scope in SCOPES), ["read", "reply"], ["read", "send"], ["read", "write"]]
    agents = {"-".join(grant) or "none": {"mailboxes": {"support": grant}} for grant in grants}
    tenant = await make_tenant(agents=agents)
    with tenant.imap() as imap:
        imap.create_folder("Work")
    assert {name for names in NEEDS.values() for name in names.split()} == set(ACTIONS)
    for name, grant in zip(agents, grants, strict=True):
        has = {*grant, *(("organize", "draft", "reply", "send") if "write" in grant else ())}
        expected = {action for need, names in NEEDS.items() if has >= set(need.split()) for action in names.split()}
        agent, allowed = await tenant.connect(name), set()
        for action in ACTIONS.values():
            answer = await agent.request(action.name, arguments(action, tenant))
            assert answer.ok or answer.error.code in ("forbidden", "not_found"), (action.name, answer)
            if answer.ok or answer.error.code != "forbidden":
                allowed.add(action.name)
        assert allowed == expected, name


async def test_deleting_needs_delete_whichever_verb_is_used(tenant, agent):
    mail = await arrival(tenant, agent)
    [trash] = [folder.name for folder in (await agent.call("folders")).folders if folder.role == "trash"]
    for action, how in (("move", {"to_folder": trash}), ("flag", {"add": ["\\DELETED"]})):
        refusal = await agent.refusal(action, uid=mail.uid, **how)
        assert refusal.code == "forbidden"
        assert "delete" in refusal.message
    assert (await agent.call("has_unread")).count == 1


async def test_delete_alone_moves_mail_into_trash_and_nowhere_else(make_tenant):
    tenant = await make_tenant(agents={"helper": {"mailboxes": {"support": ["read", "delete"]}}})
    agent = await tenant.connect()
    mail = await arrival(tenant, agent)
    assert "organize" in (await agent.refusal("move", uid=mail.uid, to_folder="Drafts")).message
    assert (await agent.call("move", uid=mail.uid, to_folder="Trash")).uids == [mail.uid]


async def test_an_agent_that_may_only_reply_cannot_make_its_reply_a_send(make_tenant):
    tenant = await make_tenant(agents={"helper": {"mailboxes": {"support": ["read", "reply", "draft"]}}})
    agent, bob = await tenant.connect(), f"bob@{tenant.partners}"
    files = [("a.txt", b"figures")]
    other = await arrival(tenant, agent, raw=with_attachments(bob, tenant.address(), files))
    mail = await arrival(tenant, agent, raw=with_attachments(tenant.partner, tenant.address(), files))
    draft = await agent.call("draft", to=bob, subject="Anything", body="At all")
    for how in (
        {"uid": mail.uid, "cc": bob},
        {"uid": mail.uid, "bcc": bob},
        {"uid": mail.uid, "attachments": [{"uid": other.uid, "index": 0}]},
        {"uid": mail.uid, "attachments": [{"uid": other.uid}]},
        {"uid": draft.uid, "folder": draft.folder, "reply_all": True},
    ):
        refusal = await agent.refusal("reply", body="Here", **how)
        assert refusal.code == "forbidden", how
        assert "send scope" in refusal.message
    own_part = [{"uid": mail.uid, "index": 0}]
    assert (await agent.call("reply", uid=mail.uid, body="Here", attachments=own_part, wait=30)).state == "sent"


async def test_nothing_draws_on_stored_mail_without_read(make_tenant):
    tenant = await make_tenant(agents={"helper": {"mailboxes": {"support": ["write"]}}})
    agent = await tenant.connect()
    tenant.deliver()
    for action, how in (
        ("send", {"to": tenant.partner, "attachments": [{"uid": 1}]}),
        ("draft", {"attachments": [{"uid": 1}]}),
        ("draft", {"uid": 1}),
    ):
        assert "read scope" in (await agent.refusal(action, body="", **how)).message


async def test_sending_a_received_mail_as_a_draft_does_not_erase_it(tenant, agent):
    mail = await arrival(tenant, agent, raw=with_attachments(tenant.partner, f"team@{tenant.partners}", []))
    moved = await agent.call("move", uid=mail.uid, to_folder="Drafts")
    sent = await agent.call("send_draft", uid=moved.new_uid, wait=30)
    assert sent.state == "sent"
    await settled(tenant.stack, sent)
    assert (await agent.call("get_message", folder="Drafts", uid=moved.new_uid)).message_id == mail.message_id
