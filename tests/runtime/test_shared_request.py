import asyncio

import pytest

from postroom.contract.errors import Unavailable
from postroom.runtime.shared_request import SharedRequest
from tests.support.waiting import eventually


@pytest.fixture
def sent():
    """A future for each request's answer."""
    return []


@pytest.fixture
def ask(sent):
    def request():
        sent.append(asyncio.get_running_loop().create_future())
        return sent[-1]

    shared = SharedRequest(request)
    return lambda: asyncio.create_task(shared())


async def test_callers_share_only_a_request_that_is_sent_after_they_ask_and_a_lost_one_holds_none_up(sent, ask):
    early = ask()
    await eventually(lambda: sent)
    late = [ask() for _ in range(3)]
    await eventually(lambda: len(sent) == 2)
    late.pop().cancel()
    sent[1].set_result("new")
    assert await asyncio.gather(*late) == ["new", "new"]
    sent[0].set_result("old")
    assert await early == "old" and len(sent) == 2


async def test_a_failure_reaches_all_who_share_the_request_and_nobody_later(sent, ask):
    callers = [ask(), ask()]
    await eventually(lambda: sent)
    sent[0].set_exception(Unavailable("Down."))
    assert [type(each) for each in await asyncio.gather(*callers, return_exceptions=True)] == [Unavailable] * 2
    later = ask()
    await eventually(lambda: len(sent) == 2)
    sent[1].set_result("up")
    assert await later == "up"
