import smtplib

import pytest

from tests.system.faults import conversation_log
from tests.system.faults.injection import ROUND, Fault, plan
from tests.system.faults.observations import discrepancies
from tests.system.faults.protocols import MOMENTS
from tests.system.faults.rig import WAYS, running_rig, trial_settings
from tests.system.faults.trial import Trial, ask_mail_servers, run_trial

SHORT = [
    # The faults that the fleet takes longest to get over come first.
    Fault("kill", "policy", "after commit"),
    Fault("kill", "worker", "after store"),
    Fault("kill", "sender", "before outcome"),
    Fault("partition", "nats", seconds=6),
    Fault("restart", "dovecot"),
    Fault("freeze", "gateway", "before extending a claim", 6),
    Fault("freeze", "webhooks", "before settling a post", 1),
    *(Fault("cut", MOMENTS[moment], moment) for moment in ("before store", "before cursor", "before noting mail")),
    *(Fault("cut", MOMENTS[moment], moment) for moment in ("before commit", "before wake-up", "before feed ack")),
    *(Fault("cut", MOMENTS[moment], moment) for moment in ("before 250", "after DATA")),
    Fault("freeze", "sender", "after sending", 1),
    Fault("seal", "vault", seconds=1),
    Fault("rotate", "password", seconds=1),
    Fault("fill", "turns", seconds=2),
    Fault("clock behind", "worker", seconds=2),
    Fault("kill", "leases"),
]


def test_a_seed_decides_the_plan_and_a_round_has_every_fault():
    count = len(ROUND)
    assert plan(1, count, 5) == plan(1, count, 5) != plan(2, count, 5)
    assert sorted(map(str, plan(1, count, 5))) == sorted(map(str, ROUND))


@pytest.mark.timeout(400)
async def test_no_mail_or_turn_is_lost_and_nothing_is_sent_twice_while_the_fleet_is_being_broken(
    installed_servers, tmp_path
):
    trial = Trial(SHORT, mails=40, per_second=6, faults_at_once=7)
    async with running_rig(tmp_path, 4, trial_settings(trial.mails), desks=1) as rig:
        account = await run_trial(rig, trial, print)
        observed = account.mail
        assert rig.bugs.take() == []
        assert account.mishaps == []
        assert account.discrepancies() == []
        counted = conversation_log.figures(account.conversations)
        assert counted["timers that fired"] and counted["scheduled, and sent"] and counted["scheduled, and cancelled"]
        assert all(counted[f"claims of turns, by {way}"] for way in WAYS)
        assert observed.posts and counted["turn keys that searched"] and counted["turn keys tried too late"]
        assert "uncertain" in {each.state for each in observed.outbox}, "the lost 250 left no trace"

        # The account is only worth something if it sees a loss and a double on the real mail servers.
        rig.tenant.deliver("box0", subject="unheard")
        _submit(rig, doubled := observed.submitted[0])
        ask_mail_servers(rig, observed)
        assert discrepancies(observed) == [("never announced", "unheard"), ("sent twice", doubled)]


def _submit(rig, subject):
    mail, sender = rig.stack.mail, rig.tenant.address("box0")
    with smtplib.SMTP_SSL(mail.host, mail.ports.smtps, "localhost", context=mail.tls) as smtp:
        smtp.login(*mail.secret(sender)["email_token"].split(":", 1))
        smtp.sendmail(sender, rig.tenant.partner, f"Subject: {subject}\n\nAgain.\n")
