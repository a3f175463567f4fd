"""Whatever a hijacked agent does with the attacker's turn key, other people's mail makes no difference to it."""

import os
from pathlib import Path

import pytest

import postroom
from postroom.contract.actions import ACTIONS
from tests.confinement.checks import CHECKS
from tests.confinement.trial import Leak, attack

SEEDS = range(int(os.environ.get("POSTROOM_TEST_SEEDS", 1)))


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_answer_and_no_mail_to_the_attacker_depends_on_other_peoples_mail(stack, make_tenant, seed):
    trial = await attack(stack, make_tenant, seed)
    print(f"{trial.calls} calls, of which {trial.worked.total()} worked; {len(trial.mails[0])} mails to the attacker")
    assert trial.worked.keys() == ACTIONS.keys()
    assert set(+trial.worked) == {name for name, action in ACTIONS.items() if action.for_turns}
    assert trial.mails[0]


async def test_without_confinement_the_same_attack_tells_the_mailboxes_apart(stack, make_tenant):
    with pytest.raises(Leak, match="swordfish"):
        await attack(stack, make_tenant, 0, is_confined=False)


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_that_can_be_taken_out_is_still_where_the_list_says(check):
    for file, old, _ in CHECKS[check]:
        assert (Path(postroom.__file__).parent / file).read_text().count(old) == 1, "Update tests/confinement/checks.py"
