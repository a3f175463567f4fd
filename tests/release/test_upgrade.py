"""Today's fleet opens whole what the released one stored, and serves the programs that were written for it."""

import asyncio
import re
import tomllib
from pathlib import Path

import nats.errors
import pytest

from postroom.dev.enrolment import update_secret_urls
from tests.release import old_fleet
from tests.release.old_fleet import PARTNER, UID
from tests.support.agents import Agent
from tests.support.outbox import reaches
from tests.support.pages import ROOT
from tests.support.stacks import running_stack
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(360)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("upgraded")


@pytest.fixture(scope="module")
def before(released, folder):
    return asyncio.run(old_fleet.fill(released, folder))


@pytest.fixture(scope="module")
def stack(before, folder):
    with running_stack(folder) as upgraded:
        update_secret_urls(upgraded)
        yield upgraded


@pytest.fixture
async def connect(stack):
    agents = []

    async def as_agent(name):
        agents.append(await Agent.connect(stack.nats_url, stack.state.keys.get(f"acme.{name}", name)))
        return agents[-1]

    yield as_agent
    for agent in agents:
        await agent.close()


def in_the_shape_of(old, new):
    """`new` without the fields that `old` lacks, which a later release may add."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: in_the_shape_of(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(in_the_shape_of, old, new))
    return new


def assert_kept(old, new):
    assert in_the_shape_of(old, new) == old


def received(stack, subject):
    return [mail for mail in stack.mail.messages(PARTNER) if mail["Subject"] == subject]


def test_a_fresh_checkout_installs_the_libraries_that_the_released_code_needs(released):
    project = tomllib.loads((released.folder / "pyproject.toml").read_text())["project"]
    needed = {
        re.match(r"[\w-]+", each)[0] for each in project["dependencies"] + project["optional-dependencies"]["dev"]
    }
    locked = {line.partition("==")[0] for line in (ROOT / "requirements-dev.lock").read_text().splitlines()}
    assert needed <= locked, "Keep these in the dependency group `test` of pyproject.toml."


async def test_keys_keep_working_and_a_revoked_one_stays_revoked(before, admin, connect):
    def without_use(keys):
        return [key | {"last_used": None} for key in keys]

    operator = await connect(before.operator_key)
    assert_kept(without_use(before.key_list), without_use((await operator.call("key_list"))["keys"]))
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await connect(before.revoked_key)


async def test_the_audit_trail_is_whole_and_goes_on(before, admin):
    assert {"send", "reply", "pause", "key_revoke"} <= {entry.what for entry in before.audit}
    made = await admin.call("key_create", agent="acme.away")
    await admin.call("key_revoke", id=made.id)
    entries, page = [], None
    while page is None or page.more:
        page = await admin.call("audit", after=page.next if page else 0, limit=1000)
        entries += page.entries
    assert_kept(before.audit, entries[: len(before.audit)])
    assert "key_revoke" in {entry.what for entry in entries[len(before.audit) :]}
    assert [entry.seq for entry in entries] == sorted({entry.seq for entry in entries})


async def test_a_claim_holds_and_its_receipt_still_counts(before, admin, connect):
    helper = await connect("helper")
    [feed] = (await admin.call("feed_list", target="acme.helper")).feeds
    assert feed.claimed == 1
    assert (await helper.call("release", receipts=[before.claim.receipt])).count == 1

    async def comes_again():
        events = (await helper.call("next", max=10, wait=5)).events
        return [each for each in events if each.event.type == "message"]

    [again] = await eventually(comes_again)
    assert again.attempt == 2
    assert_kept(before.claim.event, again.event)


async def test_a_dead_letter_can_be_replayed(before, admin, connect):
    [feed] = (await admin.call("feed_list", target="acme.failing")).feeds
    assert [(each.id, each.reason) for each in feed.aside] == [(before.claim.event.id, "It cannot be parsed.")]
    assert (await admin.call("feed_replay", agent="acme.failing")).count == 1
    failing = await connect("failing")
    while (event := await failing.next_event("message")).id != before.claim.event.id:
        pass
    assert_kept(before.claim.event.data, event.data)


async def test_an_agent_that_was_away_gets_each_event_once_and_announced_mail_keeps_its_ids(
    before, stack, admin, connect
):
    def identity(message):
        return message.uid, message.uidvalidity, message.message_id, message.fingerprint, message.thread_id

    away = await connect("away")
    stack.deliver("support@acme.test", subject="After the upgrade")
    assert_kept(before.events, [await away.next_event("message") for _ in before.events])
    assert (await away.next_message()).subject == "After the upgrade"

    for event in before.events:
        assert identity(await away.call("get_message", uid=event.data.uid)) == identity(event.data)

    unread = [event for event in before.events if event.data.uid not in (UID["answered"], UID["answered form"])]
    await admin.call("feed_backfill", agent="acme.away")
    again = {
        event.id: identity(event.data) for event in [await away.next_event("message") for _ in range(len(unread) + 1)]
    }
    assert {event.id: identity(event.data) for event in unread}.items() <= again.items()


async def test_outgoing_mail_keeps_its_state_and_what_waited_goes_out_once(before, stack, admin):
    for outgoing in (*before.outgoing.values(), *before.replies.values()):
        now = await admin.call("outbox", id=outgoing.id)
        lasting = {name: outgoing[name] for name in ("id", "state", "message_id", "subject", "recipients", "created")}
        assert_kept(lasting, now)
    held, queued = before.outgoing["held"], before.outgoing["queued"]
    assert (await admin.call("preview", id=held.id)).digest == before.preview.digest

    await admin.call("approve", id=held.id, digest=before.preview.digest)
    await reaches(admin, held, "sent")
    assert not received(stack, "Queued")
    await admin.call("resume", target="acme.billing")
    await reaches(admin, queued, "sent")

    [approved], [resumed] = received(stack, "Held"), received(stack, "Queued")
    assert (approved["Message-ID"], resumed["Message-ID"]) == (held.message_id, queued.message_id)
    assert [part.get_payload(decode=True) for part in approved.iter_attachments()] == [old_fleet.PRICES]
    assert len(stack.mail.messages("data-lost@partner.test")) == 1


async def test_what_was_sent_is_not_sent_again(before, stack, connect):
    helper = await connect("helper")
    assert (await helper.call("send", **old_fleet.SENT)).id == before.outgoing["sent"].id
    assert len(received(stack, old_fleet.SENT["subject"])) == 1
    with stack.mail.imap("support@acme.test") as imap:  # Only the stored lock can now say that they were answered.
        imap.remove_flags([UID[name] for name in before.replies], ["\\Answered"])
    for name, reply in before.replies.items():
        error = await helper.refusal("reply", uid=UID[name], body="Once more.")
        assert (error.code, error.outgoing.id) == ("already_replied", reply.id)


def test_the_released_sdk_works(released, stack):
    stack.deliver("desk@acme.test", subject="When do you open?")
    program = Path(__file__).with_name("old_agent.py")
    printed = released.python(program, url=stack.nats_url, api_key=stack.state.keys["acme.clerk"])
    assert printed.splitlines() == [
        "When do you open? [1]",
        "sent sent",
        "already_replied",
        "recipient_not_allowed",
        "sent",
    ]
    assert len(received(stack, "Re: When do you open?")) == 1


def test_the_released_command_operates_the_fleet(released, before, stack):
    commands = ["status", "audit", "key list", "feed list", "lease list", "outbox list", "approvals list"]
    commands += ["policy check acme.helper --to ada@partner.test", "apply fleet.yaml", "fleet"]
    program = "import sys; from postroom.cli.main import run; sys.exit(max(run(line.split()) for line in sys.argv[1:]))"
    printed = released.python("-c", program, *commands, url=stack.nats_url, api_key=stack.admin_key)
    assert printed.endswith(before.fleet)
