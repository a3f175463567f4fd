"""An action is its row, its models and its handler. These tests say what else must offer it."""

import inspect
import re
import typing
from pathlib import Path

import pytest

import postroom.cli
from postroom.client import Client
from postroom.contract.actions import ACTIONS
from postroom.contract.operations import OPERATIONS

BY_THE_FEED = {"next", "ack", "extend", "release"}
BY_THE_SDK_ITSELF = {"mailbox", "offset", "length", "raw_offset", "repeat_window", "uidvalidity"}
NOT_OFFERED = {
    "get_attachment": {"format", "page"},  # Each format has a method of its own.
    "list_outbox": {"tenant", "search"},  # For operators.
    "preview": {"part"},  # It goes with `raw_offset`.
    "approve": {"attempt"},  # Held mail has had none.
    "reject": {"attempt", "digest", "wait"},
    "upload": {"data", "id", "filename", "content_type"},  # It takes a file.
}
CALLED_AS = {
    "get_raw": "raw_chunks",
    "get_attachment": "attachment_chunks",
    "next": "claim",
    "extend": "claim",
    "stage_fleet": "apply_fleet",
    "apply": "apply_fleet",
    "fleet": "fleet_and_revision",
}
COMMANDS_SOURCE = "".join(path.read_text() for path in Path(postroom.cli.__file__).parent.rglob("*.py"))


def keywords_of(method):
    hints = typing.get_type_hints(method)
    for name, parameter in inspect.signature(method).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from typing.get_type_hints(typing.get_args(hints[name])[0])
        else:
            yield from {"uid", "uids", "folder", "thread_id"} if name in ("mail", "answers", "draft") else {name}


@pytest.mark.parametrize("name", sorted(ACTIONS.keys() - BY_THE_FEED))
def test_the_sdk_has_a_method_for_the_action_that_takes_every_field(name):
    assert hasattr(Client, name), f"Add `{name}` to client/mailbox.py."
    wanted = ACTIONS[name].request.model_fields.keys() - BY_THE_SDK_ITSELF - NOT_OFFERED.get(name, set())
    assert wanted - set(keywords_of(getattr(Client, name))) == set(), "Add these to client/options.py."


@pytest.mark.parametrize("name", sorted(ACTIONS | OPERATIONS))
def test_a_command_calls_the_action(name):
    method = CALLED_AS.get(name, name)
    calls = rf"(actions|operations)\.{name.upper()}\b|(client|admin|Mailbox|delivery|\))\.{method}\b|await {method}\("
    assert re.search(calls, COMMANDS_SOURCE), f"Add a command for `{name}` to cli/commands.py."
