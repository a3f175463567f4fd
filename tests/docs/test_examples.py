"""Every example in README.md and docs/ is run, or says what it needs. tests/support/pages.py lists the marks."""

import os
import re
import shlex
import shutil

import pytest

from postroom.cli.commands import COMMANDS
from postroom.contract.fleet import Fleet
from postroom.contract.yaml_file import parse_yaml
from postroom.dev import servers
from tests.support.conversations import TURNS
from tests.support.mails import with_attachments
from tests.support.pages import INTERPRETERS, PAGES, ROOT, SHELLS, blocks, command_lines, is_only_postroom, mistake_in
from tests.support.waiting import eventually

SCOPES = ["read", "write", "delete"]
RUNNABLE = [page for page in PAGES if any(block.runs for block in blocks(page))]


@pytest.fixture
async def acme(stack, make_tenant, postroom, page):
    """The world that the pages describe, under a fresh tenant's names."""
    helper = (TURNS if "`feed: [turn]`" in page.read_text() else {}) | {"mailboxes": {"support": SCOPES}}
    tenant = await make_tenant(agents={"helper": helper})
    tenant.deliver(raw=with_attachments(tenant.partner, tenant.address(), [("invoice.txt", b"Total: 42 EUR\n")]))
    tenant.deliver(subject="Where is my order?")
    tenant.deliver(subject="Opening hours")
    agent = await tenant.connect()

    async def all_are_there():
        return (await agent.call("has_unread"))["count"] == 3

    await eventually(all_are_there)
    postroom.as_operator(stack)
    postroom.as_agent(tenant)
    postroom.set(POSTROOM_HTTP_URL=stack.url("gateway"), PYTHONUNBUFFERED=1)
    postroom.set(PATH=os.pathsep.join([os.environ["PATH"], str(servers.require(servers.VAULT).path.parent)]))
    (postroom.folder / "examples").symlink_to(ROOT / "examples")
    return tenant


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
async def test_the_examples_of_a_page_run_from_top_to_bottom(page, acme, postroom):
    tenant = "shop" if page.name == "tutorial.md" else "acme"  # The tutorial's stack has the demo's acme already.
    for block in blocks(page):
        code = re.sub(rf"(?<![a-z]){tenant}\b", acme.id, block.code.replace("partner.test", acme.partners))
        expected = int(block.value) if block.mark == "exits" else 0
        if block.mark == "file":
            (postroom.folder / block.value).parent.mkdir(parents=True, exist_ok=True)
            (postroom.folder / block.value).write_text(code)
            (postroom.folder / block.value).chmod(0o755)
        elif not block.runs:
            continue
        elif block.language in SHELLS and block.mark != "until" and is_only_postroom(code):
            *first, last = command_lines(code)
            for arguments in first:
                await postroom(*arguments)
            await postroom(*last, exits=expected)
        else:
            assert shutil.which(INTERPRETERS[block.language][0]), f"{block.where} needs a program that is not here"
            running = postroom.start(*INTERPRETERS[block.language], code)
            if block.mark == "until":
                await running.prints(block.value)
                running.kill()
            else:
                assert await running.exit_code() == expected, f"{block.where}:\n{running.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_a_page_shows_without_running_it_is_still_right(page):
    mistakes = []
    for block in blocks(page):
        assert block.mark in (None, "needs", "tested-by", "file", "exits", "until"), block.where
        assert not (block.runs and "--prune" in block.code), f"{block.where} would remove the other tests' tenants"
        if block.mark == "tested-by":
            assert (ROOT / block.value.partition("::")[0]).is_file(), block.where
        if block.language in SHELLS:
            mistakes += [(block.where, line, mistake_in(line)) for line in command_lines(block.code)]
        elif block.language == "python":
            compile(block.code, block.where, "exec")
        elif block.language == "yaml" and re.match(r"(#.*\n)*tenants:", block.code):
            parse_yaml(Fleet, block.code.encode(), block.where)
    for named in re.findall(r"`postroom ([a-z][^`]*)`", page.read_text()):
        words = [word.partition("|")[0].strip("[]\\") for word in named.split()]
        mistakes.append((page.name, named, mistake_in(words, whole=False)))
    assert not [each for each in mistakes if each[2]]


@pytest.mark.parametrize("command", [each.words for each in COMMANDS if each.target])
async def test_a_commands_help_has_examples_that_it_takes(command, postroom):
    text = (await postroom(*command.split(), "--help")).out
    lines = command_lines(text.partition("Examples:")[2].partition("\n\n")[0])
    run_by_containers = command.startswith("setup")
    assert run_by_containers or any(shlex.join(line).startswith(command) for line in lines)
    assert [(line, mistake_in(line)) for line in lines] == [(line, None) for line in lines]


@pytest.mark.parametrize(
    "script",
    [
        "postroom lst",
        "postroom fetch",
        "postroom list --everything",
        "id=$(postroom key make acme.helper)",
        "true && A=b .venv/bin/postroom quota extra  # comment",
        "kubectl exec deploy/x -- postroom apply \\\n  --dry-run",
    ],
)
def test_a_wrong_command_line_is_noticed(script):
    [line] = command_lines(script)
    assert mistake_in(line)


def test_the_python_agent_in_the_docs_is_the_one_in_examples():
    assert (ROOT / "examples/turn_agent.py").read_text() in [block.code for block in blocks(ROOT / "docs/agents.md")]
