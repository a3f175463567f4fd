"""`postroom import post`: Post's JSON configuration as a fleet file and Vault secrets.

Passwords go only to Vault. Whatever cannot be carried over is named, never dropped in silence.
"""

import json
import shlex
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import BeforeValidator, Field, StringConstraints

from postroom.cli import output
from postroom.cli.arguments import starting_point
from postroom.cli.deployment.vault import VaultAccess
from postroom.cli.operator.fleet import as_yaml
from postroom.cli.operator.new_secret import checked
from postroom.cli.operator.onboarding import Since, as_id
from postroom.cli.operator.secret import set_secret
from postroom.client.settings import ClientSettings, read_text
from postroom.contract.addresses import comparable, normal_address
from postroom.contract.answers import parse_request
from postroom.contract.errors import Conflict, Invalid
from postroom.contract.fleet import Fleet
from postroom.contract.ids import MailboxRef
from postroom.contract.wire import Model

Trimmed = Annotated[str, StringConstraints(strip_whitespace=True)]
_HEADING = "# Imported from Post. Agents can send to nobody until a mailbox has `send_to` or `reply_to_sender`.\n"


class PostLogin(Model):
    host: Trimmed
    port: int = Field(ge=1, le=65535)
    username: Trimmed
    password: str = Field("", repr=False)
    security: Literal["tls", "starttls"] | None = None

    def url(self, protocol: str, tls_port: int) -> str:
        """As in Post, any port but the usual one for TLS means STARTTLS."""
        tls = self.security == "tls" if self.security else self.port == tls_port
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{protocol}{'s' * tls}://{host}:{self.port}"


class Smtp(Model):
    credentials: PostLogin | None = None


class PostServer(Model):
    credentials: PostLogin | None = None
    smtp: Smtp | None = None
    idle: bool | None = None
    idle_mailbox: Trimmed | None = Field(None, alias="idleMailbox")
    command: str | None = None


def _by_id(servers: object) -> object:
    """Post's first versions had a list, with the credentials beside the other settings."""
    if isinstance(servers, list) and all(isinstance(each, dict) and "id" in each for each in servers):
        return {each["id"]: each | {"credentials": each if "host" in each else None} for each in servers}
    return servers


class Configuration(Model):
    servers: Annotated[dict[str, PostServer], BeforeValidator(_by_id)]


@dataclass
class Plan:
    mailboxes: dict[str, dict[str, Any]] = field(default_factory=dict)
    secrets: dict[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """For each mailbox, its `email_url`, login and password."""
    commands: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def fleet(self, tenant: str) -> Fleet:
        # An agent each, because a feed is one agent's, and each server has its own command.
        agents = {name: {"mailboxes": {name: ["read", "write"]}} for name in self.mailboxes}
        return parse_request(Fleet, {"tenants": {tenant: {"mailboxes": self.mailboxes, "agents": agents}}})


def read_configuration(path: Path) -> Configuration:
    def once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
        found: dict[str, object] = {}
        for name, value in pairs:
            if name in found:
                raise Invalid(f"{name!r} is given twice.")
            found[name] = value
        return found

    text = read_text(path)
    try:
        content = json.loads(text, object_pairs_hook=once_each)
        return parse_request(Configuration, content if isinstance(content, dict) else {})
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at column {error.colno}. JSON has no comments, and no comma before }} or ]"
        raise Invalid(f"{path}:{error.lineno}: not JSON: {cause if text.strip() else 'it is empty'}.") from None
    except (RecursionError, ValueError):
        raise Invalid(f"{path} is not a configuration of Post.") from None
    except Invalid as error:
        raise Invalid(f"{path}: {error.message}") from None


def plan_import(configuration: Configuration, addresses: dict[str, str], since: datetime | None) -> Plan:
    plan = Plan()
    if unknown := addresses.keys() - configuration.servers.keys():
        raise Invalid(f"--address names {min(unknown)!r}, which is not a server of this file. Write ID=ADDRESS.")
    for name, server in configuration.servers.items():
        imap, smtp, id = server.credentials, server.smtp and server.smtp.credentials, as_id(name)
        logins = [each.username for each in (imap, smtp) if each]
        address = addresses.get(name) or next(filter(comparable, logins), None)
        if address is None:
            plan.warnings.append(f"{name} is LEFT OUT: the file has no address for it. Add --address {name}=ADDRESS.")
            continue
        if id in plan.mailboxes:
            raise Invalid(f"Two servers would both have the id {id}. Rename {name!r} in the file.")
        if id != name:
            plan.warnings.append(f"{name} has the id {id} here.")
        plan.mailboxes[id] = {"address": address, "watch": [server.idle_mailbox or "INBOX"], "since": since}
        if server.command and server.idle:
            plan.commands[id] = server.command
        elif server.command:
            plan.warnings.append(f"{name} has a command, which is left out because `idle` is off.")
        if not (imap and imap.password):
            plan.warnings.append(f"{name} has its password in the Keychain. Store it with `postroom secret set`.")
            continue
        urls = [imap.url("imap", 993)]
        if not smtp:
            plan.warnings.append(f"{name} has no SMTP credentials in the file, so it only reads and drafts.")
        else:
            urls.append(smtp.url("smtp", 465))
        plan.secrets[id] = (" ".join(urls), imap.username, imap.password)
        if smtp and (smtp.username.lower() != imap.username.lower() or smtp.password not in ("", imap.password)):
            plan.secrets[id] += (":".join(filter(None, [smtp.username, smtp.password])),)
        try:
            checked(*plan.secrets[id])
            normal_address(address)
        except (Invalid, ValueError) as error:
            raise Invalid(f"servers.{name}: {error}") from None
    if not plan.mailboxes:
        raise Invalid(" ".join(["There is no server to import.", *plan.warnings]))
    return plan


async def import_post(
    file: Annotated[Path, typer.Argument(show_default=False, help="Post's configuration, usually ~/.post.json.")],
    tenant: Annotated[str, typer.Option(help="The tenant to put its servers in.")] = "post",
    out: Annotated[Path, typer.Option("--output", "-o", help="The fleet file to make.")] = Path("fleet.yaml"),
    address: Annotated[
        list[str] | None, typer.Option(metavar="ID=ADDRESS", help="For a server whose username is no address.")
    ] = None,
    since: Since = "now",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the fleet file, and store nothing.")] = False,
) -> None:
    """Turn Post's configuration into a fleet file, and store its passwords in Vault. Then apply the file.

    Each server becomes a mailbox, and an agent of the same id that can send to nobody yet.

    Examples:
      postroom import post ~/.post.json --dry-run
      postroom import post ~/.post.json --tenant home --address work=ada@example.com
    """
    addresses = {name.strip(): given.strip() for name, _, given in (each.partition("=") for each in address or ())}
    plan = plan_import(read_configuration(file), addresses, starting_point(since))
    fleet = plan.fleet(tenant)
    text = _HEADING + as_yaml(fleet)
    steps = [
        f"postroom apply {shlex.quote(str(out))}",
        *(
            f"POSTROOM_API_KEY=$(postroom key create {tenant}.{id}) "
            f"postroom watch --format post --exec {shlex.quote(command)}"
            for id, command in plan.commands.items()
        ),
    ]
    secrets = [f"{tenant}.{id}" for id in plan.secrets]
    result = {"fleet": fleet.model_dump(exclude_defaults=True), "secrets": secrets, "next": steps, "dry_run": dry_run}
    if not dry_run:
        await _store(plan, tenant, out, text)
        stored = f"Wrote {out}, and stored {output.counted(len(secrets), 'secret')} in Vault. Next:"
        text = "\n  ".join([stored, *steps])
    warnings = [*plan.warnings, "An empty `send_to` means nobody here. Name who may receive mail in the fleet file."]
    output.show(result | {"warnings": warnings}, text.rstrip())
    for warning in warnings:
        output.note(output.one_line(f"Warning: {warning}"))


async def _store(plan: Plan, tenant: str, out: Path, text: str) -> None:
    if out.exists():  # noqa: ASYNC240
        raise Conflict(f"{out} exists. Name a new file with --output.")
    if plan.secrets:
        vault = VaultAccess.find(ClientSettings.load())
        with output.progress("Storing secrets") as advance:
            for done, (id, secret) in enumerate(plan.secrets.items()):
                advance(done, len(plan.secrets))
                await set_secret(vault, MailboxRef(tenant, id), *secret, test=False)
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
