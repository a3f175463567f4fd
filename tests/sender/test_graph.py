"""Sending through Microsoft Graph, against a local server. No real tenant is reached."""

import random
import threading
from email import message_from_bytes, policy
from email.message import EmailMessage

import pytest

from postroom.contract.internal import CHECK_SMTP, ForMailbox
from postroom.contract.lifecycle import Step
from postroom.sender.graph_draft import MAX_MIME
from tests.support.graph import MIB, Graph, error
from tests.support.graph_description import description
from tests.support.waiting import eventually
from tests.support.without_policy import TenantWithoutPolicy


@pytest.fixture
async def outbox(stack, bus):
    return await TenantWithoutPolicy(stack, bus, {"support": {"sends_per_minute": 6000}}).apply()


@pytest.fixture
def graph(stack, outbox):
    with Graph(stack.mail) as server:
        outbox.write_secret(email_url=server.email_url, email_auth="xoauth2", email_graph_token="graph-token")
        yield server


def with_files(files):
    mail = EmailMessage(policy.SMTP)
    mail.set_content("See the files.")
    for name, data in files.items():
        mail.add_attachment(data, "application", "pdf", filename=name)
    header, _, body = mail.as_bytes().partition(b"\r\n\r\n")
    return {"header": header + b"\r\n", "body": body}


async def test_the_recipients_are_the_judged_envelope_and_bcc_stays_out_of_the_header(outbox, graph):
    ada, bob, hidden, stranger = outbox.to("ada", "bob", "hidden", "stranger")
    header = f"To: =?utf-8?q?Ad=C3=A1?= <{ada}>, {stranger}\r\nCc: {bob}\r\n".encode()
    record = await outbox.queue([ada, bob, hidden], header=header)
    await outbox.reaches(record, "sent")
    [item] = graph.sent
    assert [item.addresses(f"{name}Recipients") for name in ("to", "cc", "bcc")] == [[ada], [bob], [hidden]]
    assert item.fields["toRecipients"][0]["emailAddress"]["name"] == "Adá"
    assert [len(outbox.received(address)) for address in (ada, bob, hidden, stranger)] == [1, 1, 1, 0]
    assert hidden.encode() not in item.mime
    assert (await outbox.records.get(record.key)).provider_files_sent


async def test_a_draft_on_which_graph_lists_anybody_else_is_deleted_unsent(outbox, graph):
    extra = {"ccRecipients": [{"emailAddress": {"address": "eve@else.test"}}]}
    graph.script["update"] = [lambda usual: (200, usual()[1] | extra, {})]
    await outbox.reaches(await outbox.queue(), "failed", "eve@else.test")
    await eventually(lambda: not graph.items)
    assert "send" not in graph.steps


async def test_large_attachments_arrive_whole_by_a_post_or_an_upload_session(outbox, graph):
    sizes = {"small.pdf": 1000, "Müller.pdf": 2_500_000, "huge.pdf": 5 * MIB}
    files = {name: random.Random(size).randbytes(size) for name, size in sizes.items()}
    await outbox.reaches(await outbox.queue(**with_files(files)), "sent")
    [item] = graph.sent
    rest = message_from_bytes(item.mime, policy=policy.default)
    arrived = {part.get_filename(): part.get_content() for part in rest.iter_attachments()}
    assert arrived | {described["name"]: data for described, data in item.attachments} == files
    assert rest.get_body().get_content().strip() == "See the files." and not rest.defects
    assert [graph.steps.count(step) for step in ("attach", "session", "upload")] == [1, 1, 3]


async def test_an_upload_goes_to_no_other_host(outbox, graph):
    with Graph(outbox.stack.mail) as other:
        graph.script["session"] = [(201, {"uploadUrl": f"https://127.0.0.1:{other.server_port}/?authtoken=1"}, {})]
        sent = await outbox.reaches(await outbox.queue(**with_files({"a.pdf": bytes(3 * MIB)})), "sent")
        assert (sent.attempts, other.steps, len(graph.items)) == (2, [], 1)


async def test_text_that_no_request_can_hold_fails_with_the_limit(outbox, graph):
    await outbox.reaches(await outbox.queue(body=b"line\r\n" * 500_000), "failed", f"at most {MAX_MIME}")


def sent_and(answer):
    return lambda usual: usual() and answer


@pytest.mark.parametrize(
    ("script", "state", "attempts", "copies"),
    [
        ({"create": [error(503, "ErrorServerBusy")]}, "sent", 2, 1),
        ({"create": [error(200, "RequestBodyTooLarge")]}, "sent", 2, 1),
        ({"create": [error(400, "ErrorMimeContentInvalid")]}, "failed", 1, 0),
        ({"send": [error(403, "ErrorSendAsDenied")]}, "failed", 1, 0),
        ({"send": [error(429, "ApplicationThrottled", Retry_After=1)]}, "sent", 2, 1),
        ({"send": [sent_and(error(429, "ApplicationThrottled"))]}, "sent", 1, 1),
        ({"send": [sent_and(error(500, "UnknownError"))]}, "sent", 1, 1),
        ({"send": [sent_and(None)]}, "sent", 1, 1),
    ],
)
async def test_graphs_answer_and_then_the_draft_decide_the_state(outbox, graph, script, state, attempts, copies):
    graph.script = script
    assert (await outbox.reaches(await outbox.queue(), state)).attempts == attempts
    await outbox.settles()
    assert (len(graph.sent), len(graph.items)) == (copies, copies)


async def test_an_uncertain_mail_settles_by_itself_when_its_copy_appears(outbox, graph):
    graph.script = {"send": [sent_and(None)], "get": [error(404, "ErrorItemNotFound")] * 1000}
    record = await outbox.queue()
    await outbox.reaches(record, "uncertain", "may have done so")
    await eventually(lambda: graph.steps.count("get") >= 2)
    graph.script["get"] = []
    sent = await outbox.reaches(record, "sent", "shows its draft as sent")
    assert ([each.state for each in sent.recipients], len(graph.sent)) == (["sent"], 1)


async def test_a_draft_that_is_still_a_draft_stays_uncertain_and_a_retry_replaces_it(outbox, graph):
    graph.script["send"] = [error(504, "GatewayTimeout")]
    record = await outbox.queue()
    await eventually(lambda: graph.steps.count("get") >= 2)
    await outbox.reaches(record, "uncertain")
    await outbox.wake(await outbox.step(record, Step.RETRY))
    await outbox.reaches(record, "sent")
    assert (len(graph.sent), graph.drafts) == (1, [])


async def test_a_retry_of_a_mail_that_went_out_after_all_sends_nothing(outbox, graph):
    graph.script = {"send": [sent_and(None)], "get": [error(404, "ErrorItemNotFound")] * 1000}
    record = await outbox.queue()
    await outbox.reaches(record, "uncertain")
    await outbox.pause()
    await outbox.wake(await outbox.step(record, Step.RETRY))
    graph.script["get"] = []
    await outbox.resume()
    await outbox.reaches(record, "sent", "shows its draft as sent")
    assert graph.steps.count("create") == 1


async def test_a_cancel_while_the_draft_is_made_stops_the_mail_and_removes_the_draft(outbox, graph):
    go = threading.Event()
    graph.script["create"] = [lambda usual: go.wait(30) and usual()]
    record = await outbox.queue()
    await eventually(lambda: "create" in graph.steps)
    await outbox.step(record, Step.CANCEL)
    go.set()
    await eventually(lambda: "delete" in graph.steps and not graph.items)
    assert "send" not in graph.steps


@pytest.mark.parametrize(
    ("step", "refusal", "reason"),
    [
        ("open", error(401, "InvalidAuthenticationToken"), "refused the login"),
        ("open", error(404, "MailboxNotEnabledForRESTAPI"), "does not open this mailbox"),
        ("send", error(403, "ErrorAccessDenied"), "needs Mail.Send"),
        ("send", error(403, "ErrorExceededMessageLimit"), "ErrorExceededMessageLimit"),
    ],
)
async def test_what_is_not_the_mails_fault_makes_it_wait(outbox, graph, step, refusal, reason):
    graph.script[step] = [refusal] * 10
    record = await outbox.queue()
    await outbox.reaches(record, "queued", reason)
    await outbox.reaches(record, "queued", "It waits")
    assert graph.steps.count(step) <= 2  # Once for each replica.
    graph.script[step] = []

    async def is_sent():
        await outbox.announce()  # Each notice also ends an attempt that is under way, so they must not come too often.
        return await eventually(lambda: graph.sent, timeout=10)

    await eventually(is_sent)
    await outbox.reaches(record, "sent")
    assert (len(graph.sent), graph.drafts) == (1, [])


async def test_doctor_makes_a_draft_and_leaves_nothing(outbox, graph):
    findings = (await outbox.bus.call(CHECK_SMTP, ForMailbox(tenant=outbox.id, mailbox="support"))).findings
    assert [(each.check, each.ok) for each in findings] == [("graph login", True), ("graph sending", True)]
    assert (graph.steps, graph.items) == (["open", "create", "delete"], {})


@pytest.mark.parametrize(
    ("method", "path", "options", "body"),
    [
        ("POST", "messages/1/submit", {}, None),
        ("PUT", "messages/1", {}, None),
        ("GET", "messages/1", {"$filter": ""}, None),
        ("POST", "messages/1/send", {}, {}),
        ("PATCH", "messages/1", {}, {"bcc": []}),
        ("PATCH", "messages/1", {}, {"toRecipients": [{"address": "a@b.test"}]}),
        ("POST", "messages/1/attachments", {}, {"contentBytes": ""}),
        ("POST", "messages/1/attachments/createUploadSession", {}, {"AttachmentItem": {"size": "1"}}),
        ("POST", "messages/1/attachments/createUploadSession", {}, {"AttachmentItem": {"attachmentType": "pdf"}}),
    ],
)
def test_the_description_refuses_what_graph_does_not_have(method, path, options, body):
    if description() is None:
        pytest.skip("pip cannot fetch Microsoft's description, so nothing was checked against it.")
    with pytest.raises(AssertionError):
        description().check(method, f"/v1.0/users/ada/{path}", options, body, None)
