"""`postroom mailbox add`: from a mail account to an agent with a key.

Nothing is stored until both logins work, and the new agent can send nothing.
"""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from postroom.cli import output, session
from postroom.cli.arguments import comma_list, starting_point
from postroom.cli.deployment.vault import VaultAccess
from postroom.cli.operator.logins import provider_tls, try_logins
from postroom.cli.operator.new_secret import LoginOptions
from postroom.client.connection import Connection
from postroom.client.fleet import apply_fleet, fleet_and_revision
from postroom.client.settings import ENV_FILE, ClientSettings, read_env_file
from postroom.contract import operations
from postroom.contract.addresses import normal_address
from postroom.contract.answers import parse_request
from postroom.contract.errors import Conflict, Invalid, NotFound
from postroom.contract.fleet import Agent, Fleet, Mailbox, Tenant
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.operations import CreateKey, Target
from postroom.leases.providers import PROVIDERS, provider_of
from postroom.runtime.secret import NoSecret, Secret, parse_secret, secret_path

OWN_ACCOUNT = (
    "Warning: give an agent a mail account of its own, never a person's. It can read all that is there, "
    "password resets included, and anybody can write to it."
)
_NEAR_THE_STACK = (
    "Beside an agent's .env, operators' commands need POSTROOM_ADMIN_KEY: the admin_key in {}. That file also opens "
    "Vault, so keep it out of the reach of an agent that has a shell."
)
Since = Annotated[str, typer.Option(help="Which unread mail is work: `now` on, `all`, or from a date or 7d ago.")]


def as_id(name: str) -> str:
    """The id that is closest to a name."""
    return re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")[:63] or "mailbox"


async def add(
    address: Annotated[str, typer.Argument(show_default=False, help="The account's mail address.")],
    options: LoginOptions,
    url: Annotated[
        str | None, typer.Option("--url", "--host", help="Its server: a host, or IMAP and SMTP URLs.")
    ] = None,
    provider: Annotated[str | None, typer.Option(help=f"For a domain of your own: {', '.join(PROVIDERS)}.")] = None,
    login: Annotated[str | None, typer.Option(help="By default, the address.")] = None,
    tenant: Annotated[str, typer.Option(help="The tenant, which is made if it is new.")] = "default",
    id: Annotated[str | None, typer.Option(help="The mailbox's id. By default, from the address.")] = None,
    agent: Annotated[str | None, typer.Option(help="The new agent's id. By default, the mailbox's.")] = None,
    scopes: Annotated[str, typer.Option(help="What the agent may do.")] = "read,draft",
    since: Since = "now",
    env_file: Annotated[Path, typer.Option(help="Where to write the agent's URL and key.")] = ENV_FILE,
    stored: Annotated[
        bool, typer.Option("--stored", help="Use the secret that is in Vault already, as after `secret oauth`.")
    ] = False,
    no_test: Annotated[bool, typer.Option("--no-test", help="Do not try to log in from this machine.")] = False,
) -> None:
    """Connect a mail account: test its logins, store its secret, make an agent for it, and write the agent's .env.

    It asks for the password, or reads it from stdin. It works on the local stack in ./.postroom, or on the fleet that
    POSTROOM_URL, POSTROOM_ADMIN_KEY, VAULT_ADDR and VAULT_TOKEN name.

    Examples:
      postroom mailbox add agent@gmail.com
      postroom mailbox add bot@example.com --provider fastmail --since 7d
      postroom mailbox add bot@example.com --url mail.example.com --tenant acme --env-file bot.env
      postroom mailbox add bot@example.com --graph CLIENT_ID --directory DIR
      postroom mailbox add bot@example.com --stored
    """
    try:
        address = normal_address(address.strip())
    except ValueError as error:
        raise Invalid(f"{error}.") from None
    settings = ClientSettings.load()
    ref = MailboxRef.parse(f"{tenant}.{id or as_id(address.partition('@')[0])}")
    caller = Caller.parse(f"{tenant}.{agent or ref.mailbox}")
    mailbox = Mailbox(address=address, since=starting_point(since))
    grant = parse_request(Agent, {"mailboxes": {ref.mailbox: comma_list([scopes])}})
    if stored and (url or provider or login or options.send_login or options.uses_grant):
        raise Invalid("The stored secret names the server and the login. Leave out --url, --provider and --login.")
    is_named = url or stored or options.uses_grant
    email_url, hint = (url or "", None) if is_named else _known_server(ref, address, provider, settings)
    fleet_url, _ = session.operator_login(settings)
    _check_env_file(env_file, fleet_url)
    vault = VaultAccess.find(settings)

    async with session.operator() as operator:
        await _with_mailbox(operator, ref, mailbox, caller, grant)  # Refuse before a password is asked for.
        output.note(OWN_ACCOUNT)
        if hint:
            output.note(f"This provider takes {hint}.")
        new = None if stored else await options.obtain(email_url, login or address, provider_tls(settings))
        secret = new.secret if new else _stored_secret(vault, ref)
        with output.progress("Logging in"):
            unread = None if no_test else await try_logins(secret, provider_tls(settings))
        if new:
            new.store(vault, ref)
        grown, revision = await _with_mailbox(operator, ref, mailbox, caller, grant)
        await apply_fleet(operator, grown, if_revision=revision)
        await operator.call(operations.MAILBOX_RETRY, Target(target=str(ref)))
        made = await operator.call(operations.KEY_CREATE, CreateKey(agent=str(caller), label="mailbox add"))
    _append(env_file, settings.env_file_for(fleet_url, made.key))

    work = f"from {output.cell(mailbox.since)} on" if mailbox.since else "of any age"
    sending = " and SMTP logins work" if secret.smtp else " and Graph logins work" if secret.transport_login else ""
    lines = [
        "The logins were not tested." if no_test else f"The IMAP{sending or ' login works'}.",
        f"Added {address} as {ref}, with its secret in Vault.",
        *([] if unread is None else [f"INBOX has {output.counted(unread, 'unread mail')}."]),
        f"The agent's work is the unread mail {work}.",
        f"The agent {caller} has the scopes {scopes}, and can send to nobody. Its key is in {env_file}.",
        f"Try `postroom list --all`. To allow more, edit what `postroom fleet {tenant}` prints, and apply it.",
    ]
    result = {"mailbox": str(ref), "agent": str(caller), "unread": unread, "since": mailbox.since, "env_file": env_file}
    output.show(result, "\n".join(lines))
    if session.local_stack(settings):
        output.note(_NEAR_THE_STACK.format(session.dev_file(settings)))


def _stored_secret(vault: VaultAccess, ref: MailboxRef) -> Secret:
    if not (fields := vault.read(secret_path(ref))):
        raise NotFound(f"Your token finds no secret of {ref} in Vault. Check --tenant and --id, or leave out --stored.")
    try:
        return parse_secret(fields)
    except NoSecret as error:
        raise Invalid(f"The stored secret of {ref} cannot be used. {error}") from None


def _known_server(ref: MailboxRef, address: str, name: str | None, settings: ClientSettings) -> tuple[str, str | None]:
    """The `email_url`, and what to say about the password."""
    if provider := PROVIDERS.get(name.strip().lower()) if name else provider_of(address):
        if provider.password is None:
            command = f"postroom secret oauth {ref} --provider microsoft --login {address} --client-id ID"
            raise Invalid(
                f"Microsoft takes no password for IMAP. Add --graph CLIENT_ID. Or, to send by SMTP, run `{command}`, "
                "and then this with --stored."
            )
        return provider.email_url, provider.password
    if not name and address.endswith(".test") and (stack := session.local_stack(settings)):
        url = "imaps://{host}:{imaps_port} smtp://{host}:{smtp_port}".format_map(stack["mail"])
        return url, "the mail password in the local stack's dev.json"
    unknown = f"The provider {name!r}" if name else f"The server of {address.rpartition('@')[2]}"
    raise Invalid(f"{unknown} is not known. Give --url mail.example.com, or a --provider: {', '.join(PROVIDERS)}.")


async def _with_mailbox(
    operator: Connection, ref: MailboxRef, mailbox: Mailbox, caller: Caller, grant: Agent
) -> tuple[Fleet, int]:
    """The stored tenant with the new mailbox and agent, and its revision.

    A mailbox or agent that exists with the same settings is no conflict, so an interrupted run can be repeated.
    """
    fleet, revision = await fleet_and_revision(operator, ref.tenant)
    tenant = fleet.tenants.get(ref.tenant, Tenant())
    stored = tenant.mailboxes.get(ref.mailbox, mailbox)
    if stored.model_copy(update={"since": mailbox.since}) != mailbox:
        raise Conflict(f"{ref} exists, as {stored.address}. Choose another --id, or use `postroom secret set {ref}`.")
    if tenant.agents.get(caller.agent, grant) != grant:
        raise Conflict(f"The agent {caller} exists, with another grant. Choose another --agent.")
    added = {"mailboxes": tenant.mailboxes | {ref.mailbox: mailbox}, "agents": tenant.agents | {caller.agent: grant}}
    return Fleet(tenants={ref.tenant: tenant.model_copy(update=added)}), revision


def _check_env_file(path: Path, url: str) -> None:
    present = read_env_file(path)
    if any(re.fullmatch("POSTROOM_(API|ADMIN)_KEY(_FILE)?", name) for name, value in present.items() if value):
        raise Conflict(f"{path} holds a key already. Name another file for the new agent with --env-file.")
    if present.get("POSTROOM_URL", url).strip() not in (url, ""):
        raise Conflict(f"{path} names another fleet. Name another file for the new agent with --env-file.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise Invalid(f"Cannot write {path}. Name another file with --env-file.")


def _append(path: Path, text: str) -> None:
    """What the file holds stays, and only its owner can read it afterwards."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "a", encoding="utf-8") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(f"\n{text}" if file.tell() else text)
