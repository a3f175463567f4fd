"""The long form of the fault suite, behind `scripts/faults`."""

import argparse
import asyncio
import logging
import pprint
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from postroom.runtime.logs import configure_logs
from tests.system.faults import conversation_log
from tests.system.faults.failover import time_failovers
from tests.system.faults.injection import ROUND, TURNS_ROUND, plan
from tests.system.faults.observations import figures
from tests.system.faults.rig import running_rig, trial_settings
from tests.system.faults.traffic import SEND_EVERY
from tests.system.faults.trial import Trial, run_trial

LONGEST_FAULT = 25
"""Seconds. It outlasts a worker's membership, NATS's patience with a silent client, and a lease."""


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S", time.gmtime()), text, file=sys.stderr, flush=True)


async def trial(given: argparse.Namespace, folder: Path) -> list[str]:
    every = TURNS_ROUND if given.turns else ROUND
    chosen = [each for each in every if not given.only or {each.effect, each.target}.intersection(given.only)]
    faults = plan(given.seed, given.faults or len(chosen), given.longest, chosen)
    planned = Trial(
        faults, given.mails, given.rate, given.at_once, given.conversations, 60 * given.minutes, given.send_every
    )
    desks = max(given.mailboxes // 8, 1)
    async with running_rig(folder, given.mailboxes, trial_settings(given.mails), desks=desks) as rig:
        began = time.monotonic()
        account = await run_trial(rig, planned, say)
        bugs = rig.bugs.take()
    done = Counter(sorted(f"faults: {each.effect}" for each in account.faults))
    run = {"seed": given.seed, "seconds": round(time.monotonic() - began), "faults": len(account.faults)}
    for name, figure in (run | done | figures(account.mail) | conversation_log.figures(account.conversations)).items():
        print(f"{name:<40}{figure:>7}")
    doubtful = {mail: account.conversations.get(mail) for _, mail in account.discrepancies()}
    (folder / "conversations.txt").write_text(pprint.pformat(doubtful, width=120))
    return [f"{mail}: {kind}" for kind, mail in account.discrepancies()] + account.mishaps + bugs


async def failover(given: argparse.Namespace, folder: Path) -> list[str]:
    async with running_rig(folder, given.mailboxes, {}) as rig:
        pauses = await time_failovers(rig, given.failover, given.rounds, say)
        bugs = rig.bugs.take()
    print("Seconds after the signal, median and longest")
    for (kind, signal), rounds in pauses.items():
        times = {name: [each[name] for each in rounds] for name in rounds[0]}
        shown = (f"{name} {statistics.median(each):4.1f} {max(each):4.1f}" for name, each in times.items())
        print(f"{kind:<8}{signal}", *shown, sep="   ")
    return bugs


def main() -> None:
    parser = argparse.ArgumentParser(
        "scripts/faults",
        description="Break a replicated fleet while mail flows through it, and account for every mail.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=1, help="decides the faults, their order and their length")
    parser.add_argument("--mails", type=int, default=5000, help="at least this many, in and out together")
    parser.add_argument("--faults", type=int, default=0, help="how many; 0 means one round")
    parser.add_argument("--minutes", type=float, default=60, help="after which the trial ends early")
    words = sorted({word for each in ROUND for word in (each.effect, each.target)})
    parser.add_argument("--only", nargs="+", choices=words, help="only the faults with these effects or targets")
    parser.add_argument("--turns", action="store_true", help="only kills and freezes, aimed at turns and timers")
    parser.add_argument("--longest", type=float, default=LONGEST_FAULT, help="seconds that a fault may last")
    parser.add_argument("--at-once", type=int, default=3, help="how many faults may overlap")
    parser.add_argument("--rate", type=float, default=8, help="mails a second, at most, besides the replies")
    parser.add_argument("--send-every", type=int, default=SEND_EVERY, help="mails in for each send, and each reply")
    parser.add_argument("--conversations", type=float, default=0.6, help="new threads a second, at most")
    parser.add_argument("--mailboxes", type=int, default=16, help="how many")
    kinds = ("worker", "policy", "sender", "nats")
    parser.add_argument("--failover", nargs="+", choices=kinds, help="instead, time the loss of one replica of each")
    parser.add_argument("--rounds", type=int, default=3, help="of --failover")
    given = parser.parse_args()
    configure_logs("faults", "error")  # The faults wait for NATS as a service does, and would log it.
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # It warns of every write to a connection that was cut.
    folder = Path(tempfile.mkdtemp(prefix="postroom-faults-"))
    say(f"The fleet and its logs are in {folder}, which stays if anything goes wrong")
    if problems := asyncio.run((failover if given.failover else trial)(given, folder)):
        sys.exit("\n".join([*problems, f"{len(problems)} problems."]))
    shutil.rmtree(folder)
    print("No problems.")


if __name__ == "__main__":
    main()
