"""The commands that list and revoke the leases on mailboxes' secrets."""

from typing import Annotated

import typer

from postroom.cli import output
from postroom.cli.arguments import AnyTarget
from postroom.cli.session import all_pages, ask_as_operator
from postroom.contract import operations
from postroom.contract.errors import Invalid


async def list_leases(target: AnyTarget = None) -> None:
    """List the live leases: who can read which mailbox's secret, and until when.

    Examples:
      postroom lease list acme
    """
    with output.progress("Asking Vault"):
        pages = await all_pages(operations.LEASE_LIST, target=target)
    leases = [lease for page in pages for lease in page.leases]
    rows = ((each.id, f"{each.tenant}.{each.mailbox}", each.holder, each.issued, each.expires) for each in leases)
    output.show({"leases": leases}, output.table(("id", "mailbox", "holder", "issued", "expires"), rows, "No leases."))


async def revoke(
    target: Annotated[str | None, typer.Argument(help="A tenant, or <tenant>.<mailbox>.")] = None,
    id: Annotated[str | None, typer.Option(help="One lease, in place of a target.")] = None,
) -> None:
    """Revoke leases. Their holders take new ones, unless the mailbox has been removed.

    Examples:
      postroom lease revoke acme.support
    """
    if (target is None) == (id is None):
        raise Invalid("Name a tenant or a mailbox, or one lease with --id.")
    with output.progress("Revoking"):
        done = await ask_as_operator(operations.LEASE_REVOKE, target=target, id=id)
    output.show(done, f"Revoked {output.counted(done.count, 'lease')}.")
