"""`postroom mailroom`: run the sorting agent, sweep an inbox, undo, and compile a briefing."""

import asyncio
import contextlib
import re
import sys
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import typer

from postroom.cli import exits, output
from postroom.cli.arguments import moment
from postroom.cli.session import until_signalled
from postroom.client import Client, Invalid, Unauthenticated, Unavailable
from postroom.client.settings import ClientSettings
from postroom.mailroom import journal, sources
from postroom.mailroom.archive import Archive
from postroom.mailroom.digest import briefing, item_of
from postroom.mailroom.mailbox import mailboxes_of
from postroom.mailroom.metrics import MAILS
from postroom.mailroom.model import Labeller
from postroom.mailroom.outcome import Outcome
from postroom.mailroom.rules import Rules, load_rules, shipped_text
from postroom.mailroom.sorter import Sorter
from postroom.mailroom.undo import undo as undo_since

_RulesFile = Annotated[Path | None, typer.Argument(metavar="[RULES.yaml]", help="Without it, the shipped rules.")]
_ArchiveDir = Annotated[
    Path | None,
    typer.Option("--archive", metavar="DIR", help="By default POSTROOM_MAILROOM_ARCHIVE, or else ./archive."),
]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]
_Mailbox = Annotated[str | None, typer.Option(help="Only this mailbox.")]
_Rule = Annotated[str | None, typer.Option(help="Only the mail of the rule with this name.")]
_Since = Annotated[str, typer.Option(help="A span such as 30m, 1h, 2d or 1w, or a time such as 2026-03-01T09:00.")]


async def run(
    rules_file: _RulesFile = None,
    archive: _ArchiveDir = None,
    dry_run: _DryRun = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here.")
    ] = None,
) -> None:
    """Sort mail as it arrives, until stopped. A dry run shows what would become of the unread mail, and ends.

    Examples:
      postroom mailroom run --archive ~/mail --dry-run
      postroom mailroom run rules.yaml --archive ~/mail
    """
    if dry_run:
        await sweep(rules_file, archive, dry_run=True, unread=True)
        return
    async with _sorter(rules_file, archive, dry_run=False) as sorter, _health(listen) as ready:
        # A signal cancels this wherever it is, even while it still waits for the fleet.
        await until_signalled(_follow(Client(), sorter, ready, deployed=bool(listen)))


async def sweep(
    rules_file: _RulesFile = None,
    archive: _ArchiveDir = None,
    dry_run: _DryRun = False,
    unread: Annotated[bool, typer.Option("--unread", help="Leave mail that has been read alone.")] = False,
    mailbox: _Mailbox = None,
) -> None:
    """Sort the mail that is already in the inbox.

    Examples:
      postroom mailroom sweep --archive ~/mail --dry-run
    """
    async with _sorter(rules_file, archive, dry_run=dry_run) as sorter, Client() as client:
        mailboxes = await mailboxes_of(client, mailbox, to_change=not dry_run)
        total = await sources.count(mailboxes, sorter.rules.folders, unread=unread)
        await _show_all(sources.sweep(mailboxes, sorter, unread=unread), "Sorting", total, dry_run)


async def undo(
    since: _Since, archive: _ArchiveDir = None, rule: _Rule = None, mailbox: _Mailbox = None, dry_run: _DryRun = False
) -> None:
    """Put back the mail that was sorted lately. It is not sorted away again.

    Examples:
      postroom mailroom undo --since 1h --archive ~/mail
    """
    start, store = moment(since, "--since", local=True), _archive(archive)
    if not (store.state / journal.FILE).exists():
        raise Invalid(f"Nothing has been sorted with the archive {store.root}. Name the right one with --archive.")
    with contextlib.closing(journal.Journal(store.state)) as done:
        async with Client() as client:
            mailboxes = await mailboxes_of(client, mailbox, to_change=not dry_run)
            await _show_all(undo_since(mailboxes, done, start, rule, dry_run=dry_run), "Putting back", None, dry_run)


async def digest(
    rules_file: _RulesFile = None,
    since: _Since = "1d",
    archive: _ArchiveDir = None,
    rule: _Rule = None,
    interest: Annotated[list[str] | None, typer.Option(help="In place of the rules file's interests.")] = None,
) -> None:
    """Compile the archived mail into one Markdown briefing. With a model and interests, it picks what matters.

    Examples:
      postroom mailroom digest --since 1d --archive ~/mail
      postroom mailroom digest rules.yaml --interest "database releases"
    """
    start, rules = moment(since, "--since", local=True), load_rules(rules_file)
    interests = [one.strip() for one in interest or rules.interests if one.strip()]
    if interests and not rules.model:
        raise Invalid("Picking by interest needs a model. Name a rules file that has `model`.")
    archived = _archive(archive).since(start, output.note)
    mails = [mail for mail in archived if rule is None or rule.casefold() == mail.about.rule.casefold()]
    items = []
    async with _labeller(rules) as labeller:
        with output.progress("Reading") as advance:
            for mail in sorted(mails, key=lambda mail: mail.about.received, reverse=True):
                items.append(await item_of(mail, labeller, interests))
                advance(len(items), len(mails))
    for cause, count in Counter(item.unjudged for item in items if item.unjudged).items():
        output.note(f"{output.counted(count, 'mail')} not judged: {cause}.")
    markdown = briefing(items, start, interests)
    output.show({"since": start, "mails": items, "markdown": markdown}, markdown)


def rules(rules_file: _RulesFile = None) -> None:
    """Check a rules file. With none, print the shipped rules as a start for your own.

    Examples:
      postroom mailroom rules > rules.yaml
      postroom mailroom rules rules.yaml
    """
    loaded = load_rules(rules_file)
    text = f"{rules_file} is valid: {output.counted(len(loaded.rules), 'rule')}." if rules_file else shipped_text()
    output.show(loaded, text.rstrip())


async def _follow(client: Client, sorter: Sorter, ready: asyncio.Event, *, deployed: bool) -> None:
    def report(outcome: Outcome) -> None:
        MAILS.labels(outcome.result).inc()
        output.show(outcome, _line(outcome))

    # Helm applies the fleet file, which may declare this very key, only once every pod is up.
    passing = (Unavailable, Unauthenticated) if deployed else (Unavailable,)
    try:
        while not ready.is_set():
            try:
                await _set_up(await client.connect(), sorter.rules)
                ready.set()
            except passing as error:
                output.note(f"Waiting: {error.message}")
                await asyncio.sleep(2)
        await sources.follow(client, sorter, report)
    finally:
        await client.close()


async def _set_up(client: Client, rules: Rules) -> None:
    mailboxes = await mailboxes_of(client)
    for mailbox in mailboxes if rules.pass_to else ():
        with contextlib.suppress(Unavailable):  # One mailbox that is away must not hold up the others.
            await mailbox.folder(rules.pass_to or "")  # It cannot be watched until it exists.
    for granted in (await client.mailboxes()).mailboxes:
        for folder in (*rules.folders, rules.pass_to):
            if folder and folder.casefold() not in map(str.casefold, granted.watch):
                output.note(f"{granted.mailbox} does not watch {folder}, so no agent hears of the mail in it.")
    output.note(f"Sorting new mail in {output.counted(len(mailboxes), 'mailbox')}.")


@contextlib.asynccontextmanager
async def _health(listen: str | None) -> AsyncIterator[asyncio.Event]:
    """Yields the event that makes `/readyz` say yes."""
    ready = asyncio.Event()
    if listen is None:
        yield ready
        return
    if not re.fullmatch(r".*:\d{1,5}", listen):
        raise Invalid(f"--listen takes a host and a port, such as 127.0.0.1:8080, not {listen!r}.")
    from postroom.runtime.service import HttpServer, Service  # Only a deployed mailroom needs a web server.

    service = Service("mailroom")
    service.started, service.checks["connected"] = True, ready.is_set
    server = HttpServer(service.http, listen)
    serving = asyncio.create_task(server.serve())
    try:
        yield ready
    finally:
        server.should_exit = True
        await serving


@contextlib.asynccontextmanager
async def _sorter(rules_file: Path | None, folder: Path | None, *, dry_run: bool) -> AsyncIterator[Sorter]:
    rules, archive = load_rules(rules_file), _archive(folder)
    if not dry_run:
        archive.prepare()
    has_journal = not dry_run or (archive.state / journal.FILE).exists()
    with contextlib.closing(journal.Journal(archive.state if has_journal else None)) as done:
        async with _labeller(rules) as labeller:
            yield Sorter(rules, archive, done, labeller, dry_run=dry_run)


def _labeller(rules: Rules) -> contextlib.AbstractAsyncContextManager[Labeller | None]:
    if rules.model is None:
        return contextlib.nullcontext()
    return contextlib.aclosing(Labeller(rules.model, ClientSettings.load().secret("MODEL_KEY")))


def _archive(folder: Path | None) -> Archive:
    return Archive((folder or Path(ClientSettings.load().get("MAILROOM_ARCHIVE") or "archive")).expanduser())


async def _show_all(outcomes: AsyncIterator[Outcome], doing: str, total: int | None, dry_run: bool) -> None:
    results: Counter[str] = Counter()
    with output.progress(doing) as advance:
        advance(0, total)
        async for outcome in outcomes:
            if sys.stderr.isatty():  # The bar leaves its line, and is drawn again below.
                print("\r\x1b[2K", end="", file=sys.stderr, flush=True)
            output.show(outcome, _line(outcome))
            results[outcome.result.replace("_", " ")] += 1
            advance(results.total(), total)
    summary = ", ".join(f"{count} {result}" for result, count in results.most_common()) or "No mail"
    output.note(f"{summary}. This was a dry run: nothing was changed." if dry_run else f"{summary}.")
    if results["failed"]:
        raise typer.Exit(exits.NO)


def _line(outcome: Outcome) -> str:
    what = outcome.result.replace("_", " ") + (f" to {outcome.to_folder}" if outcome.to_folder else "")
    sign = "-" if outcome.result == "restored" else "+"
    steps = ", ".join([what, *(sign + flag for flag in outcome.flags), *["archived"] * bool(outcome.archived)])
    why = "; ".join(filter(None, [outcome.rule and f"rule {outcome.rule}", outcome.reason]))
    mail = f"{outcome.mailbox} {outcome.folder} {outcome.uid}, {outcome.sender}: {outcome.subject[:100]}"
    return output.one_line(f"{'would be ' * outcome.dry_run}{steps} ({why})  {mail}")
