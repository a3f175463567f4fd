"""`postroom audit`: read the audit trail, filtered, and follow it."""

import asyncio
import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from postroom.cli import output, session
from postroom.cli.arguments import moment
from postroom.client.calls import retrying
from postroom.client.connection import Connection
from postroom.contract import operations
from postroom.contract.audit import AuditEntry, AuditKind
from postroom.contract.errors import Invalid
from postroom.contract.ids import MailboxRef
from postroom.contract.operations import AuditPage, ReadAudit
from postroom.deploy.audit_export import AuditExport, open_export

_PAGE = 1000
_POLL_SECONDS = 10
_PATIENCE = 3
_EXPORT_SECONDS = 2


async def audit(
    tenant: Annotated[str | None, typer.Option(help="Only what concerns this tenant.")] = None,
    mailbox: Annotated[str | None, typer.Option("--mailbox", "-m", help="<tenant>.<mailbox>, or an id.")] = None,
    who: Annotated[str | None, typer.Option("--who", "--agent", help="<tenant>.<agent> or system.<name>.")] = None,
    kind: Annotated[AuditKind | None, typer.Option(help="The kind of entry.")] = None,
    what: Annotated[str | None, typer.Option("--what", "--action", help="The action, such as reply.")] = None,
    verdict: Annotated[Literal["allowed", "held", "refused"] | None, typer.Option(help="What was decided.")] = None,
    recipient: Annotated[str | None, typer.Option(help="Only mail to this address or domain.")] = None,
    since: Annotated[str | None, typer.Option(help="All entries from a date, a time, or 2h ago.")] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help="The newest N (100), or with --since the first N.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Then print new entries, until Ctrl-C.")] = False,
    export: Annotated[
        Path | None, typer.Option(help="Add the entries that this folder lacks to its files, one for each day.")
    ] = None,
) -> None:
    """Print who did what, and by which rule, oldest first. With --json, each entry is one line.

    Examples:
      postroom audit --tenant acme --since 1h
      postroom audit --verdict refused --follow
      postroom audit --recipient ada@partner.test --json
      postroom audit --export audit --follow
    """
    if mailbox and "." in mailbox:
        tenant, mailbox = MailboxRef.parse(mailbox)
    wanted = ReadAudit(
        tenant=tenant,
        mailbox=mailbox,
        who=who,
        kind=kind,
        what=what,
        verdict=verdict,
        recipient=recipient,
        since=moment(since, "--since") if since else None,
    )
    if export and limit:
        raise Invalid("--export takes every entry, so it has no --limit.")
    async with session.operator() as operator:
        if export:
            with open_export(export) as files:
                await session.until_signalled(_export(operator, wanted, files, follow))
            return
        after = await (
            _print_since(operator, wanted, limit) if since else _print_newest(operator, wanted, limit or 100)
        )
        while follow:
            page = await _read(operator, wanted, math.inf, after=after, limit=_PAGE, wait=_POLL_SECONDS)
            _print(page.entries)
            after = page.next


async def _read(operator: Connection, wanted: ReadAudit, patience: float, **where: int | None) -> AuditPage:
    return await retrying(operator, operations.AUDIT, wanted.model_copy(update=where), patience)


async def _export(operator: Connection, wanted: ReadAudit, files: AuditExport, follow: bool) -> None:
    while True:
        if (count := await _add_missing(operator, wanted, files, math.inf if follow else _PATIENCE)) or not follow:
            output.show({"exported": count}, f"Entries exported: {count}.")
        if not follow:
            return
        await asyncio.sleep(_EXPORT_SECONDS)


async def _add_missing(operator: Connection, wanted: ReadAudit, files: AuditExport, patience: float) -> int:
    after: int | None = 0
    count, since = 0, None
    if last := files.last:
        found = (await _read(operator, wanted, patience, after=last.seq - 1, limit=1)).entries
        if [(each.seq, each.time) for each in found] == [(last.seq, last.time)]:
            after = last.seq
        else:  # After a restore, sequence numbers start again from those of the backup, so go by the time.
            after, since = None, last.time
            wanted = wanted.model_copy(update={"since": since})
    more = True
    while more:
        page = await _read(operator, wanted, patience, after=after, limit=_PAGE)
        after, more = page.next, page.more
        entries = [entry for entry in page.entries if not since or entry.time > since]
        files.append(entries)
        count += len(entries)
    if since and count:
        output.note(
            f"The trail no longer holds the entry of {since}. It was restored, or some may have expired unread."
        )
    return count


async def _print_since(operator: Connection, wanted: ReadAudit, limit: int | None) -> int:
    left, after = limit or math.inf, None
    while True:
        page = await _read(operator, wanted, _PATIENCE, after=after, limit=int(min(left, _PAGE)))
        _print(page.entries)
        left, after = left - len(page.entries), page.next
        if not (page.more and left):
            return after


async def _print_newest(operator: Connection, wanted: ReadAudit, limit: int) -> int:
    page = first = await _read(operator, wanted, _PATIENCE, limit=min(limit, _PAGE))
    entries = page.entries
    with output.progress("Reading"):
        while page.more and page.oldest and len(entries) < limit:
            page = await _read(operator, wanted, _PATIENCE, before=page.oldest, limit=min(limit - len(entries), _PAGE))
            entries = page.entries + entries
    _print(entries)
    return first.next


def _print(entries: list[AuditEntry]) -> None:
    for entry in entries:
        place = f"{entry.tenant}.{entry.mailbox}" if entry.mailbox else entry.tenant
        named = {"rule": entry.rule, "to": ",".join(entry.recipients), "id": entry.outgoing}
        named |= {
            "approved_by": entry.approved_by,
            "corrected_by": entry.corrected_by,
            "missed": ",".join(entry.missed),
        }
        named |= {"person": entry.person, "turn": entry.turn, "correspondent": entry.correspondent}
        named["times"] = str(entry.count) if entry.count > 1 else None
        words = [f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}", f"{entry.verdict:7}", entry.who, entry.what, place]
        words += [f"{name}={value}" for name, value in named.items() if value]
        output.show(entry, output.one_line("  ".join([*words, entry.detail or ""]).rstrip()))
