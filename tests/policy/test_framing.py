"""The guard on reply subjects fails closed when nats-py's private parts change."""

import re
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from nats.protocol.parser import Parser

from postroom.contract.actions import ACTIONS
from postroom.contract.errors import Invalid
from postroom.contract.operations import OPERATIONS
from postroom.policy.ingress.dispatcher import Dispatcher
from postroom.policy.ingress.framing import filtering_client, require_filtering


async def test_policy_does_not_start_unless_its_client_reads_through_the_filter(stack):
    async def checked(client):
        await client.connect(stack.nats_url, user="policy-door", password=stack.state.nats_passwords["policy"])
        try:
            await require_filtering(client)
        finally:
            await client.close()

    await checked(filtering_client(AsyncMock()))

    renamed = filtering_client(AsyncMock())
    own_parser = Parser(renamed)
    renamed._ps.parse = own_parser.parse  # The filter is set, and the client reads with another parser.
    with pytest.raises(Invalid, match="nats-py"):
        await checked(renamed)


@pytest.mark.parametrize("reply", ["_INBOX.globex.helper.x", "postroom.events.globex.support.message"])
async def test_a_foreign_reply_subject_that_gets_past_the_filter_is_neither_served_nor_answered(reply):
    parts = Mock()
    handlers = dict.fromkeys(ACTIONS | OPERATIONS, parts.handler)
    dispatcher = Dispatcher(*[parts] * 7, handlers=handlers, outcome_of=parts.outcome)
    await dispatcher.respond(SimpleNamespace(subject="postroom.api.acme.helper.send", reply=reply, data=b"{}"))
    assert parts.mock_calls == []


@pytest.mark.parametrize("library", ["nats-py", "imapclient"])
def test_a_library_whose_private_parts_are_used_has_a_highest_version(library):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert any(re.fullmatch(rf"{library}>=[\d.]+,<[\d.]+", each) for each in project["dependencies"])
