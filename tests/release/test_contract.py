"""The released contract may only grow. Never edit the snapshot: keep the old name working beside the new one."""

from pathlib import Path

import pytest

from tests.release.contract import breaks, declared_facts, served_facts

RELEASED = set((Path(__file__).parent / "contract-0.1.0.txt").read_text().splitlines())
SERVED = {
    fact for fact in RELEASED if fact.startswith(("request ", "result ", "route ", "tool ")) or " has status " in fact
}


def test_the_released_events_sdk_commands_settings_metrics_fleet_file_and_chart_values_remain():
    assert breaks(RELEASED - SERVED, declared_facts()) == []


async def test_the_released_actions_routes_and_tools_remain(stack):
    assert breaks(SERVED, await served_facts(stack)) == []


@pytest.mark.parametrize(
    ("removed", "added", "is_break"),
    [
        ("result send.id exists", None, True),
        ("request next.max maximum 1000", "request next.max maximum 10", True),
        ("request next.max maximum 1000", "request next.max maximum 5000", False),
        ("request reply.uid required", None, False),
        (None, "request send.colour exists", False),
        (None, "request send.colour required", True),
        (None, "request paint.colour required", False),
        (None, "command postroom fetch.--colour required", True),
        (None, "result send.id is null", True),
    ],
)
def test_the_comparison_tells_growth_from_a_break(removed, added, is_break):
    assert removed is None or removed in RELEASED
    assert bool(breaks(RELEASED, (RELEASED - {removed} | {added}) - {None})) == is_break
