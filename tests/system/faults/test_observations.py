import pytest

from tests.system.faults.observations import Observations, Outcome, SeenEvent, discrepancies, figures

SENT, REPLY, DOUBTED = (
    Outcome("out 1", "a", "sent"),
    Outcome("Re: in 1", "b", "sent"),
    Outcome("out 2", "c", "uncertain"),
)


def balanced():
    return Observations(
        arrived={"in 1", "in 2"},
        answered={"in 1"},
        submitted=["out 1", "Re: in 1"],
        fed=[SeenEvent("in 1", "x"), SeenEvent("in 2", "y"), SeenEvent("in 1", "x")],
        live=[SeenEvent("in 2", "y")],
        accepted=[each._replace(state="queued") for each in (SENT, REPLY, DOUBTED, SENT)],
        reported={SENT, REPLY, DOUBTED},
        outbox=[SENT, REPLY, DOUBTED],
    )


def test_repeats_under_the_first_id_and_reported_doubt_are_in_order():
    assert discrepancies(balanced()) == []
    counted = figures(balanced())
    assert (counted["repeated events"], counted["sent"], counted["uncertain, and did not"]) == (1, 2, 1)


@pytest.mark.parametrize(
    ("kind", "mail", "change"),
    [
        ("never announced", "in 3", lambda it: it.arrived.add("in 3")),
        ("never announced", "in 2", lambda it: it.fed.pop(1)),
        ("announced, but never arrived", "in 2", lambda it: it.arrived.remove("in 2")),
        ("repeated under another id", "in 1", lambda it: it.live.append(SeenEvent("in 1", "z"))),
        ("announced under another mail's id", "in 2", lambda it: it.fed.append(SeenEvent("in 2", "x"))),
        ("sent twice", "out 1", lambda it: it.submitted.append("out 1")),
        ("called sent, but lost", "out 1", lambda it: it.submitted.remove("out 1")),
        ("sent, but never accepted", "out 9", lambda it: it.submitted.append("out 9")),
        ("accepted twice", "out 1", lambda it: it.accepted.append(Outcome("out 1", "d", "queued"))),
        ("accepted, and forgotten", "out 2", lambda it: it.outbox.remove(DOUBTED)),
        ("refused for no reason", "out 9", lambda it: it.refused.append("out 9")),
        ("left queued", "out 2", lambda it: it.outbox.append(DOUBTED._replace(state="queued"))),
        ("left failed", "out 1", lambda it: it.outbox.append(SENT._replace(state="failed"))),
        ("uncertain, and the agent was not told", "out 2", lambda it: it.reported.remove(DOUBTED)),
        ("sent, and its original is not marked", "Re: in 1", lambda it: it.answered.clear()),
    ],
)
def test_the_account_finds_each_kind_of_discrepancy(kind, mail, change):
    observed = balanced()
    change(observed)
    assert (kind, mail) in discrepancies(observed)
