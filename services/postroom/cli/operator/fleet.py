"""The commands that store, show and erase the fleet's configuration."""

import sys
from pathlib import Path
from typing import Annotated, TypeVar

import typer
import yaml

from postroom.cli import output, session
from postroom.cli.arguments import IfRevision, Target
from postroom.client.fleet import apply_fleet, fleet_and_revision
from postroom.client.settings import read_bytes
from postroom.contract import operations
from postroom.contract.fleet import Fleet
from postroom.contract.operations import Applied
from postroom.contract.wire import Input, Model
from postroom.contract.yaml_file import MAX_FILE_BYTES, parse_yaml

M = TypeVar("M", bound=Input)
_SIGNS = {"add": "+", "update": "~", "remove": "-"}


async def apply(
    file: Annotated[Path, typer.Argument(show_default=False, help="The fleet file, or - for stdin.")],
    prune: Annotated[bool, typer.Option("--prune", help="Also remove the tenants that it does not name.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    allow_remove: Annotated[
        bool, typer.Option("--allow-remove", help="Agree to the removal of tenants, mailboxes or agents.")
    ] = False,
    if_revision: IfRevision = None,
) -> None:
    """Check a whole fleet file, show what changes, and store it. Services follow within seconds.

    Each tenant in the file replaces the stored one. A bad file changes nothing. If it is interrupted, run it again.

    Examples:
      postroom apply fleet.yaml --dry-run
      postroom apply fleet.yaml
      postroom apply fleet.yaml --prune --allow-remove
    """
    with output.progress("Applying"):
        fleet = read_yaml(Fleet, file)
        async with session.operator() as operator:
            applied = await apply_fleet(
                operator, fleet, prune=prune, dry_run=dry_run, allow_remove=allow_remove, if_revision=if_revision
            )
    output.show(applied, _changes(applied))
    for warning in applied.warnings:
        output.note(f"Warning: {warning}")


def read_yaml(model: type[M], file: Path) -> M:
    if file == Path("-"):
        return parse_yaml(model, sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "stdin")
    return parse_yaml(model, read_bytes(file, MAX_FILE_BYTES), str(file))


def _changes(applied: Applied) -> str:
    if not (count := len(applied.changes) + applied.omitted):
        return "No changes."
    lines = []
    for each in applied.changes:
        lines += [f"{_SIGNS[each.change]} {each.change} {each.kind} {each.name}", *(f"    {d}" for d in each.details)]
    if applied.omitted:
        lines.append(f"and {applied.omitted} more")
    outcome = "would be made. Nothing was stored" if applied.dry_run else "stored"
    return "\n".join([*lines, f"{output.counted(count, 'change')} {outcome}."])


def as_yaml(settings: Model) -> str:
    content = settings.model_dump(mode="json", exclude_defaults=True)
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)


async def show_fleet(tenant: Annotated[str | None, typer.Argument(help="Only this tenant.")] = None) -> None:
    """Print the stored fleet as a file that `postroom apply` takes. Settings at their defaults are left out.

    Examples:
      postroom fleet acme > fleet.yaml
    """
    async with session.operator() as operator:
        fleet, revision = await fleet_and_revision(operator, tenant)
    text = f"{as_yaml(fleet)}# To overwrite nobody's later change, apply this with --if-revision {revision}"
    output.show(fleet.model_dump(mode="json", exclude_defaults=True), text)


async def purge(
    target: Target, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even on a terminal.")] = False
) -> None:
    """Erase all that is stored of a tenant or mailbox, its secrets included. Mail on the mail server stays.

    Remove it first, with `postroom apply --allow-remove`, `tenant remove` or `mailbox remove`.

    Examples:
      postroom purge acme.sales
    """
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Erase all of {output.one_line(target)} for good?", abort=True, err=True)
    with output.progress("Erasing"):
        await session.ask_as_operator(operations.PURGE, target=target)
    output.show({"purged": target}, f"Erased all of {target}.")
