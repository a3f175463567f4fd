"""The commands for API keys. A key is printed once, on stdout, and only its hash is kept."""

from collections.abc import Sequence
from typing import Annotated

import typer

from postroom.cli import output
from postroom.cli.arguments import AgentName, moment
from postroom.cli.session import all_pages, ask_as_operator, operator_login
from postroom.client.settings import ClientSettings
from postroom.contract import operations
from postroom.contract.ids import Caller
from postroom.contract.keys import caller_of, hash_key, key_id, new_key
from postroom.contract.operations import KeyInfo


async def create(
    agent: Annotated[str, typer.Argument(show_default=False, help="<tenant>.<agent>, or system.<name>: an operator.")],
    label: Annotated[str | None, typer.Option(help="What it is for.")] = None,
    expires: Annotated[
        str | None, typer.Option(help="When it ends: a date, a time, or a duration such as 90d.")
    ] = None,
    env: Annotated[bool, typer.Option("--env", help="Print it with the fleet's address, as the agent's .env.")] = False,
) -> None:
    """Make an API key and print it, this once. An agent can have several, so keys rotate without a gap.

    Examples:
      postroom key create acme.helper --label laptop --expires 90d
      postroom key create acme.helper --env > agent/.env
      postroom key create system.grace
    """
    end = moment(expires, "--expires", ahead=True) if expires else None
    settings = ClientSettings.load()
    url, _ = operator_login(settings)
    made = await ask_as_operator(operations.KEY_CREATE, agent=agent, label=label, expires=end)
    output.show(made, settings.env_file_for(url, made.key).rstrip() if env else made.key)
    if not output.JSON.get():
        output.note(f"Key {made.id} of {made.agent}. It cannot be shown again.")


async def list_keys(
    target: Annotated[str | None, typer.Argument(help="A tenant, or <tenant>.<agent>. By default, all.")] = None,
) -> None:
    """List keys by id, with their state and last use.

    Examples:
      postroom key list acme
    """
    _show([key for page in await all_pages(operations.KEY_LIST, target=target) for key in page.keys])


async def revoke(
    id: Annotated[str, typer.Argument(show_default=False, help="A key's id, the key, or <tenant>.<agent> for all.")],
) -> None:
    """Revoke a key. Its open connections end within seconds, and the mail that it queued is held.

    Examples:
      postroom key revoke 3f9a1c0de2b74a55
      postroom key revoke acme.helper
    """
    id = id.strip()
    _show((await ask_as_operator(operations.KEY_REVOKE, id=key_id(hash_key(id)) if caller_of(id) else id)).keys)


def generate(agent: AgentName) -> None:
    """Make a key with no fleet running. Put its hash under the agent's `keys` in the fleet file.

    For `system.admin`, the key itself is the fleet's POSTROOM_ADMIN_KEY.

    Examples:
      postroom key generate acme.helper
    """
    key = new_key(Caller.parse(agent))
    made = {"key": key, "hash": hash_key(key)}
    output.show({"agent": agent, "id": key_id(made["hash"]), **made}, output.fields(made))


def _show(keys: Sequence[KeyInfo]) -> None:
    rows = (
        (
            key.id,
            key.agent,
            key.state,
            "declared" if key.declared else key.created,
            key.expires,
            key.last_used,
            key.label,
        )
        for key in keys
    )
    headings = ("id", "agent", "state", "created", "expires", "last used", "label")
    output.show({"keys": keys}, output.table(headings, rows, "No keys."))
