"""Every action succeeds once over HTTP, and its request and answer are what the OpenAPI document says."""

import base64
import hashlib
import json
import zlib

import pytest
from jsonschema import Draft202012Validator

from postroom.gateway.relay import EVERY_ACTION
from tests.support.agents import parse
from tests.support.mails import with_attachments
from tests.support.waiting import eventually


class Documented:
    """Calls actions, holds each to the document, and remembers which it has called."""

    def __init__(self, document):
        self._document = document
        self.called = set()

    def _check(self, described, value):
        schema = described["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": self._document["components"]}).validate(value)

    def through(self, client):
        async def call(action, /, **body):
            operation = self._document["paths"][f"/v1/{action}"]["post"]
            self._check(operation["requestBody"], body)
            answer = await client.post(f"/v1/{action}", json=body)
            assert answer.status_code == 200, (action, answer.text)
            self._check(operation["responses"]["200"], answer.json())
            self.called.add(action)
            return parse(answer.content).result

        return call


@pytest.fixture
async def api(http):
    return Documented((await http().get("/openapi.json")).json())


async def read(helper, tenant):
    for number in range(1, 7):
        tenant.deliver(raw=with_attachments(tenant.partner, tenant.address(), [("a.txt", b"42")], f"Mail {number}"))
    for finish in ("release", "ack"):
        receipts = [claimed.receipt for claimed in (await helper("next", wait=40)).events]
        assert (await helper("extend", receipts=receipts)).count == (await helper(finish, receipts=receipts)).count == 1

    async def all_have_come():
        return (await helper("has_unread")).count == 6

    await eventually(all_have_come)
    assert (await helper("mailboxes")).mailboxes[0].address == tenant.address()
    assert "INBOX" in [folder.name for folder in (await helper("folders")).folders]
    assert (await helper("status")).messages == 6
    await helper("quota")
    for listing in ("list_unread", "list_messages"):
        assert [mail.uid for mail in (await helper(listing, limit=2)).messages] == [6, 5]
    assert [mail.uid for mail in (await helper("search", subject="Mail 3")).messages] == [3]
    assert (await helper("wait_for_mail", subject="Mail 3")).message.uid == 3
    assert (await helper("get_message", uid=1)).subject == "Mail 1"
    assert len((await helper("get_thread", uid=1)).messages) == 1
    assert b"Subject: Mail 1" in base64.b64decode((await helper("get_raw", uid=1)).data)
    assert base64.b64decode((await helper("get_attachment", uid=1, filename="a.txt")).data) == b"42"


async def file(helper):
    assert (await helper("create_folder", folder="Done")).created
    for action in ("mark_seen", "mark_unseen", "flag"):
        assert (await helper(action, uid=1)).uids == [1]
    for action in ("copy", "move"):
        assert (await helper(action, uid=2, to_folder="Done")).to_folder == "Done"
    for uid, action in enumerate(("archive", "junk", "trash", "expunge"), 3):
        await helper(action, uid=uid)
    assert [mail.uid for mail in (await helper("list_messages")).messages] == [1]


async def write(helper, operator, tenant):
    upload = await helper("upload", data="NDI=", filename="b.txt")
    draft = await helper("draft", to=tenant.partner, subject="Draft", attachments=[{"upload": upload.id}])
    assert (await helper("delete_draft", uid=(await helper("draft", body="No.")).uid)).count == 1
    scheduled = await helper("send", to=tenant.partner, body="Later.")
    assert (await helper("cancel", id=scheduled.id)).state == "cancelled"
    approved = await helper("send_draft", uid=draft.uid)
    rejected = await helper("reply", uid=1, body="No.")
    cancelled = await helper("forward", uid=1, to=tenant.partner)
    retried = await helper("send", to=f"data-554-x1@{tenant.partners}", body="Again.")
    assert len((await helper("list_outbox", state="held")).outgoing) == 4
    delivered = await helper("send", to=tenant.partner, body="By other means.")
    assert (await operator("outbox_confirm", id=delivered.id)).state == "sent"

    digest = (await operator("preview", id=approved.id)).digest
    assert (await operator("approve", id=approved.id, digest=digest, wait=40)).state == "sent"
    assert (await operator("reject", id=rejected.id)).state == "rejected"
    assert (await operator("outbox_cancel", id=cancelled.id)).state == "cancelled"
    assert (await operator("approve", id=retried.id, wait=40)).state == "failed"
    await operator("outbox_retry", id=retried.id)
    assert (await helper("outbox", id=retried.id, wait=40)).state == "sent"


async def converse(helper, operator, tenant):
    thread = {"thread_id": (await helper("list_threads")).threads[0].thread_id}
    assert (await helper("hand_off", **thread)).waiting_on == "person"
    assert (await operator("hand_back", mailbox=tenant.ref(), **thread)).waiting_on != "person"


async def operate(operator, tenant):
    agent, mailbox = tenant.ref("helper"), tenant.ref()
    key = await operator("key_create", agent=agent)
    assert key.id in [each.id for each in (await operator("key_list", target=agent))["keys"]]
    assert (await operator("key_revoke", id=key.id))["keys"][0].state == "revoked"
    assert mailbox in [each.target for each in (await operator("pause", target=mailbox)).paused]
    assert mailbox not in [each.target for each in (await operator("resume", target=mailbox)).paused]
    assert (await operator("policy_check", agent=agent, to=tenant.partner)).verdict == "held"
    assert (await operator("audit", tenant=tenant.id, kind="approval")).entries
    assert (await operator("health", target=tenant.id)).counts == {"watching": 1}
    assert (await operator("doctor", mailbox=mailbox)).findings
    assert [feed.agent for feed in (await operator("feed_list", target=tenant.id)).feeds] == [agent]
    assert (await operator("feed_replay", agent=agent)).count == 0
    await operator("feed_backfill", agent=agent)
    assert (await operator("webhook_secret", agent=agent, rotate=True)).secret.startswith("whsec_")
    assert (await operator("lease_list", target=mailbox)).leases
    assert (await operator("lease_revoke", target=mailbox)).count
    assert "/connect/" in (await operator("connect_link", tenant=tenant.id, id="support")).url
    assert (await operator("mailbox_retry", target=mailbox)).count == 1


async def provision(operator, name):
    made = await operator("put_tenant", tenant=name, quota={"mailboxes": 1})
    await operator("put_mailbox", tenant=name, id="a", settings={"address": "a@acme.test"}, if_revision=made.revision)
    await operator("put_agent", tenant=name, id="b", settings={"mailboxes": {"a": ["read"]}})
    assert list((await operator("get_tenant", tenant=name)).settings.agents) == ["b"]
    assert (await operator("usage", tenant=name)).mailboxes == 1
    await operator("remove_agent", tenant=name, id="b")
    await operator("remove_mailbox", tenant=name, id="a")
    assert (await operator("remove_tenant", tenant=name)).revision == 0


async def remove(operator, tenant):
    stored = zlib.decompress(base64.b64decode((await operator("fleet", tenant=tenant.id)).data))
    assert tenant.address() in stored.decode()
    emptied = zlib.compress(json.dumps({"tenants": {tenant.id: {}}}).encode())
    sha256 = hashlib.sha256(emptied).hexdigest()
    await operator("stage_fleet", sha256=sha256, index=0, data=base64.b64encode(emptied).decode())
    staged = {"name": sha256, "sha256": sha256, "size": len(emptied)}
    assert {each.change for each in (await operator("apply", staged=staged, allow_remove=True)).changes} == {"remove"}
    await operator("purge", target=tenant.ref())


async def test_every_action_works_as_the_document_describes_it(stack, make_tenant, http, api):
    agents = {"helper": {"mailboxes": {"support": ["read", "write", "delete"]}}}
    tenant = await make_tenant({"support": {"approval": ["send", "reply"]}}, agents)
    helper, operator = api.through(http(tenant.key())), api.through(http(stack.admin_key))
    await read(helper, tenant)
    await converse(helper, operator, tenant)
    await file(helper)
    await write(helper, operator, tenant)
    await operate(operator, tenant)
    await provision(operator, f"{tenant.id}-labs")
    await remove(operator, tenant)
    assert api.called == EVERY_ACTION.keys()
