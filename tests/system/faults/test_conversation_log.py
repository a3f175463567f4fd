from dataclasses import replace

import pytest

from tests.system.faults.conversation_log import Conversation, Held, Submitted, discrepancies

ANSWERED = Conversation(
    "burst",
    arrived={"a"},
    worked={"a"},
    claims=[Held(0, 4), Held(4, 5), Held(4.5, 4.2)],  # The last had run out before it reached the agent.
    submitted=[Submitted("x", 6)],
    states={"x": "sent"},
)
TIMED = replace(ANSWERED, kind="silent", timer_due=8, timer_turns={"t": 9})
SCHEDULED = replace(ANSWERED, kind="scheduled", send_at=5)
CANCELLED = replace(SCHEDULED, kind="cancelled", is_cancelled=True, submitted=[], states={"x": "cancelled"})


def kinds(conversation):
    return [each.kind for each in discrepancies({"talk": conversation})]


@pytest.mark.parametrize("conversation", [ANSWERED, TIMED, SCHEDULED, CANCELLED, replace(SCHEDULED, answered_at=5.5)])
def test_a_conversation_that_went_well_has_no_discrepancy(conversation):
    assert kinds(conversation) == []


@pytest.mark.parametrize(
    ("kind", "conversation"),
    [
        ("a mail is in no turn", replace(ANSWERED, arrived={"a", "b"})),
        ("two live claims", replace(ANSWERED, claims=[Held(0, 4), Held(5, 6), Held(3, 3.5)])),
        ("refused for no reason: forbidden", replace(ANSWERED, refused=["forbidden"])),
        ("never answered", replace(ANSWERED, submitted=[], states={})),
        ("a timer never fired", replace(TIMED, timer_turns={})),
        ("a timer fired twice", replace(TIMED, timer_turns={"t": 9, "u": 10})),
        ("a timer fired before its time", replace(TIMED, timer_turns={"t": 7})),
        ("a timer fired after an answer", replace(TIMED, answered_at=7)),
        ("sent twice", replace(ANSWERED, submitted=[Submitted("x", 6), Submitted("x", 7)])),
        ("sent before its time", replace(SCHEDULED, send_at=7)),
        ("sent after its cancellation", replace(CANCELLED, submitted=[Submitted("x", 6)])),
        ("sent after its cancellation", replace(SCHEDULED, is_cancelled=True)),
        ("sent after its cancellation", replace(SCHEDULED, answered_at=4)),
        ("called sent, but lost", replace(SCHEDULED, submitted=[])),
        ("left queued", replace(SCHEDULED, submitted=[], states={"x": "queued"})),
        ("left cancelled", replace(SCHEDULED, submitted=[], states={"x": "cancelled"})),
        ("sent, but never accepted", replace(ANSWERED, submitted=[Submitted("x", 6), Submitted("y", 7)])),
    ],
)
def test_the_account_finds_each_kind_of_discrepancy(kind, conversation):
    assert kinds(conversation) == [kind]
