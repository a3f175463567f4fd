from dataclasses import replace

import pytest

from tests.system.faults.conversation_log import Answer, Conversation, Period, Submitted, discrepancies, figures

SENT = Submitted("x", 6, "a")
ANSWERED = Conversation(
    "burst",
    arrived=["a"],
    worked={"a"},
    claims=[Period(0, 4), Period(4, 5), Period(4.5, 4.2)],  # The last had run out before it reached the agent.
    replying=[Period(4, 4.5)],
    submitted=[SENT],
    answers={"x": Answer("sent", "a")},
    seen_by_key={"a"},
    late_keys=[False],
)
TIMED = replace(ANSWERED, kind="silent", timer_due=8, timer_turns={"t": 9})
SCHEDULED = replace(ANSWERED, kind="scheduled", send_at=5)
CANCELLED = replace(SCHEDULED, kind="cancelled", cancelled_at=5, submitted=[], answers={"x": Answer("cancelled", "a")})
TWO_MAILS = replace(ANSWERED, arrived=["a", "b"], worked={"a", "b"})


def answered_again(conversation, in_reply_to):
    answers = conversation.answers | {"y": Answer("sent", in_reply_to)}
    return replace(conversation, submitted=[SENT, Submitted("y", 7, in_reply_to)], answers=answers)


def kinds(conversation, wrong_clocks=(), forgotten=()):
    (conversation := replace(conversation)).note_faults(wrong_clocks, forgotten)
    return [each.kind for each in discrepancies({"talk": conversation})]


@pytest.mark.parametrize(
    "conversation",
    [ANSWERED, TIMED, SCHEDULED, CANCELLED, replace(SCHEDULED, answered_at=5.5), answered_again(TWO_MAILS, "b")],
)
def test_a_conversation_that_went_well_has_no_discrepancy(conversation):
    assert kinds(conversation) == []


@pytest.mark.parametrize(
    ("kind", "conversation"),
    [
        ("a mail is in no turn", replace(ANSWERED, arrived=["b", "a"])),
        ("two live claims", replace(ANSWERED, claims=[Period(0, 4), Period(5, 6), Period(3, 3.5)])),
        ("a turn key saw another's mail", replace(ANSWERED, seen_by_key={"a", "z"})),
        ("a turn key outlived its claim", replace(ANSWERED, late_keys=[False, True])),
        ("refused for no reason: forbidden", replace(ANSWERED, refused=["forbidden"])),
        ("never answered", replace(TIMED, submitted=[], answers={})),
        ("never answered", TWO_MAILS),
        ("a timer never fired", replace(TIMED, timer_turns={})),
        ("a timer fired twice", replace(TIMED, timer_turns={"t": 9, "u": 10})),
        ("a timer fired before its time", replace(TIMED, timer_turns={"t": 7})),
        ("a timer fired after an answer", replace(TIMED, answered_at=7)),
        ("sent twice", replace(ANSWERED, submitted=[SENT, SENT._replace(time=7)])),
        ("sent twice", answered_again(ANSWERED, "a")),
        ("sent twice", answered_again(ANSWERED, "x")),
        ("sent twice", answered_again(SCHEDULED, "a")),
        ("sent before its time", replace(SCHEDULED, send_at=7)),
        ("sent after its cancellation", replace(CANCELLED, cancelled_at=None, submitted=[SENT])),
        ("sent after its cancellation", replace(SCHEDULED, cancelled_at=4)),
        ("sent after an answer", replace(SCHEDULED, answered_at=4)),
        ("called sent, but lost", replace(SCHEDULED, submitted=[])),
        ("left queued", replace(SCHEDULED, submitted=[], answers={"x": Answer("queued", "a")})),
        ("left cancelled", replace(SCHEDULED, submitted=[], answers={"x": Answer("cancelled", "a")})),
        ("sent, but never accepted", replace(SCHEDULED, answers={"y": Answer("uncertain", "a")})),
    ],
)
def test_the_account_finds_each_kind_of_discrepancy(kind, conversation):
    assert kinds(conversation) == [kind]


def test_a_wrong_clock_excuses_only_the_timing_of_the_threads_that_it_met():
    early = replace(SCHEDULED, send_at=7, cancelled_at=4, submitted=[SENT, SENT])
    assert kinds(early, wrong_clocks=[Period(5.5, 8)]) == ["sent after its cancellation", "sent twice"]
    assert "sent before its time" in kinds(early, wrong_clocks=[Period(7, 8)])


def test_a_restore_excuses_only_the_loss_of_an_answer_that_came_after_the_backup():
    lost = replace(SCHEDULED, submitted=[], answers={})
    assert kinds(lost, forgotten=[Period(4.2, 20)]) == []
    assert kinds(lost, forgotten=[Period(5, 20)]) == ["never answered"]
    assert kinds(answered_again(SCHEDULED, "a"), forgotten=[Period(0, 20)]) == ["sent twice"]
    assert figures({"talk": replace(lost, may_be_forgotten=True)})["excused: never answered"] == 1
