"""The command line behind `scripts/bench`."""

import argparse
import asyncio
import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from postroom.dev.errors import StackError
from tests.bench import mails, report
from tests.bench.answers import answers
from tests.bench.backup import backup
from tests.bench.changes import changes
from tests.bench.compare import QUICK, Plan, compare
from tests.bench.figures import rounded
from tests.bench.neighbours import neighbours
from tests.bench.rig import InvalidRun
from tests.bench.scale import IDLE_SECONDS, scale
from tests.bench.sends import sends
from tests.bench.soak import soak
from tests.bench.timers import timers
from tests.bench.transcripts import transcripts
from tests.bench.turn_keys import turn_keys
from tests.bench.turns import turns

RUNS = """runs:
  compare     Postroom against the baseline, on 1,000 mailboxes (the default; needs Node.js)
  scale       start-up, latency, memory and idle cost at 100, 1,000 and 10,000 mailboxes
  sends       mails sent per second, from 50 mailboxes
  neighbours  a quiet tenant's latency while another, of 100 mailboxes, takes a burst
  transcripts the time and the size of a transcript of 20, 125 and 500 mails
  soak        memory, sockets and Vault tokens over 20 minutes, on 100 mailboxes
  turns       how soon a turn is offered once its thread has settled
  answers     the time from the notice of a mail until the SMTP server has a confined agent's reply
  timers      the idle cost of 100,000 timers, and how late those that come due are
  changes     what one put_mailbox costs in a tenant of 10 mailboxes, and of 10,000
  backup      how many events a second are backed up, and restored
  turn-keys   what a turn key adds, how soon it ends, and what 10,000 leave behind
"""


def at_least(least: int):
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def mail_folder(text: str) -> list[bytes]:
    if not (found := mails.from_folder(Path(text))):
        raise argparse.ArgumentTypeError(f"{text} is not a folder with .eml files in it")
    return found


async def run(given: argparse.Namespace, folder: Path) -> dict:
    mail, count, quick = mails.Workload(given=given.mail), given.mailboxes, given.quick
    match given.run:
        case "compare":
            plan = QUICK if quick else Plan()
            return await compare(folder, replace(plan, mailboxes=count or plan.mailboxes), given.mail)
        case "scale":
            sizes = [count] if count else [100] if quick else [100, 1000, 10000]
            idle = 30 if quick else IDLE_SECONDS
            return {str(size): await scale(folder / str(size), size, idle, mail) for size in sizes}
        case "sends":
            return await sends(folder, count or 50, 5 if quick else 30)
        case "transcripts":
            return await transcripts(folder)
        case "neighbours":
            return await neighbours(folder, count or 100, 1 if quick else 3, mail)
        case "turns":
            return await turns(folder, count or 20, 50 if quick else 150)
        case "answers":
            return await answers(folder, count or 20, 50 if quick else 200)
        case "changes":
            return await changes(folder, [10, count or 10_000], 50 if quick else 300)
        case "backup":
            return await backup(folder, 20_000 if quick else 100_000)
        case "timers":
            return await (timers(folder, 2000, 100, 20, 4) if quick else timers(folder, 100_000, 1000, 60, 12))
        case "turn-keys":
            return await (turn_keys(folder, 50, 1000) if quick else turn_keys(folder, 200, 10_000))
        case _:
            return await soak(folder, count or 100, 2 if quick else 20, mail)


def main() -> None:
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description="Measure Postroom on a local stack of its own. Keep the machine quiet meanwhile.",
        epilog=RUNS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "run", nargs="?", default="compare", choices=[line.split()[0] for line in RUNS.splitlines()[1:]]
    )
    parser.add_argument("--quick", action="store_true", help="a short form, of a few minutes")
    parser.add_argument("--json", action="store_true", help="print every figure as JSON")
    parser.add_argument("--mail", type=mail_folder, metavar="DIR", help="deliver its .eml files, not the mix")
    parser.add_argument("--mailboxes", type=at_least(20), metavar="N", help="in place of the run's own number")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the comparison, as SVG")
    given = parser.parse_args()
    if given.chart and (given.run != "compare" or not given.chart.parent.is_dir()):
        parser.error("--chart goes with compare, and names a file in a folder that exists")
    folder = Path(tempfile.mkdtemp(prefix="postroom-bench-"))
    try:
        result = rounded(asyncio.run(run(given, folder)))
    except (InvalidRun, StackError) as error:
        sys.exit(f"{error}\nThe stack's logs are in {folder}.")
    as_text = report.table if given.run == "compare" else report.outline
    print(json.dumps(result, indent=2) if given.json else as_text(result).rstrip())
    if given.chart:
        given.chart.write_text(report.chart(result))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
