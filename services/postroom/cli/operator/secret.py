"""`postroom secret set`. A password goes from this machine straight to Vault, and is never an argument."""

import asyncio
import csv
import getpass
import io
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

import typer

from postroom.cli import exits, output, session
from postroom.cli.deployment.vault import VaultAccess
from postroom.cli.operator.logins import provider_tls, try_logins
from postroom.client.settings import ClientSettings, as_text
from postroom.contract import operations
from postroom.contract.errors import Invalid, NotFound, PostroomError, TooLarge
from postroom.contract.ids import MailboxRef
from postroom.runtime.secret import NoSecret, Secret, parse_secret, secret_path, text_fields

NoTest = Annotated[bool, typer.Option("--no-test", help="Store it without trying to log in.")]

_MAX_INPUT = 16 * 2**20
_AT_ONCE = 4
_COLUMNS = ("mailbox", "url", "login", "password")


@dataclass(frozen=True)
class Entry:
    """An empty `url` or `login` keeps the stored one."""

    mailbox: MailboxRef
    url: str
    login: str
    password: str = field(repr=False)


def checked(email_url: str, login: str, password: str, **more: str) -> tuple[dict[str, str], Secret]:
    """The fields to store, and what a service will read from them."""
    if ":" in login:
        raise Invalid("A login cannot hold a colon, since email_token is cut at the first one.")
    if not (login.strip() and password):
        raise Invalid(f"The {'password' if login.strip() else 'login'} is empty.")
    fields = {"email_url": email_url.strip(), "email_token": f"{login.strip()}:{password}", **more}
    try:
        return fields, parse_secret(fields)
    except NoSecret as error:
        raise Invalid(str(error)) from None


async def set_secret(
    ref: MailboxRef, email_url: str, login: str, password: str, *, vault: VaultAccess | None = None, test: bool = True
) -> int:
    """Try both logins, store the secret, and return its version. `announce` then makes it take effect."""
    settings = ClientSettings.load()
    vault = vault or VaultAccess.find(settings)
    fields, secret = checked(email_url, login, password)
    if test:
        await try_logins(secret, provider_tls(settings))
    return await asyncio.to_thread(vault.write, secret_path(ref), fields)


async def announce(*targets: MailboxRef | str) -> bool:
    """Tell the fleet to read these secrets again. They are stored either way, so a failure is only a remark."""
    try:
        async with session.operator() as connection:
            for target in targets:
                try:
                    await connection.call(operations.MAILBOX_RETRY, operations.Target(target=str(target)))
                except NotFound:
                    output.note(f"{target} is not in the fleet yet. Its secret is used once it is applied.")
    except PostroomError as error:
        output.note(f"The fleet was not told, and will notice at the next login or lease. {error.message}")
        return False
    return True


def read_stdin() -> str:
    data = sys.stdin.buffer.read(_MAX_INPUT + 1)
    if len(data) > _MAX_INPUT:
        raise TooLarge(f"Standard input is larger than {_MAX_INPUT // 2**20} MiB.")
    return as_text(data, "Standard input")


def ask_hidden(prompt: str) -> str:
    """From the terminal without an echo, or else the one line of standard input."""
    if sys.stdin.isatty():
        try:
            return getpass.getpass(f"{prompt}: ")
        except EOFError:
            raise typer.Abort from None
    if "\n" in (line := read_stdin().rstrip("\n")):
        raise Invalid("Standard input holds several lines, and only the secret itself belongs there.")
    return line


def parse_entries(text: str) -> list[Entry]:
    """Read CSV. No error repeats a cell, since a password may be in the wrong column."""
    text = re.sub(r"\A\s*(sep=.\n)?", "", text)  # Excel's own first line.
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    entries: dict[MailboxRef, Entry] = {}
    try:
        header = [name.strip().lower() for name in next(rows, [])]
        if not {"mailbox", "password"} <= set(header) or any(header.count(name) > 1 for name in _COLUMNS):
            raise Invalid(f"it must name the columns {','.join(_COLUMNS)}, once each; url and login may be left out.")
        if unused := [name for name in header if name and name not in _COLUMNS]:
            output.note(f"Warning: these columns are not used: {output.cell(unused)[:200]}")
        for row in rows:
            if not "".join(row).strip():
                continue
            if len(row) != len(header):
                raise Invalid(f"it has {len(row)} cells, not {len(header)}. Quote a cell that holds {delimiter!r}.")
            entry = _entry(dict(zip(header, row, strict=True)))
            if entries.setdefault(entry.mailbox, entry) is not entry:
                raise Invalid(f"{entry.mailbox} is there twice.")
    except (Invalid, csv.Error) as error:
        raise Invalid(f"Nothing was stored. Line {max(rows.line_num, 1)} of the input: {error}") from None
    if not entries:
        raise Invalid("The input names no mailbox.")
    return list(entries.values())


def _entry(cells: Mapping[str, str]) -> Entry:
    try:
        mailbox = MailboxRef.parse(cells["mailbox"].strip().lower())
    except Invalid:
        raise Invalid("the mailbox is not of the form <tenant>.<mailbox>.") from None
    if not cells["password"]:
        raise Invalid("the password is empty.")
    return Entry(mailbox, cells.get("url", "").strip(), cells.get("login", "").strip(), cells["password"])


async def _completed(vault: VaultAccess, mailbox: MailboxRef, url: str, login: str, *, ask: bool) -> tuple[str, str]:
    if not (url and login):
        try:
            stored = text_fields(await asyncio.to_thread(vault.read, secret_path(mailbox)))
        except NoSecret:
            stored = {}
        name, colon, _ = stored.get("email_token", "").partition(":")
        url, login = url or stored.get("email_url", ""), login or (name if colon else "")
    if ask:
        url = url or typer.prompt("Mail server (a host, or imaps:// and smtp:// URLs)", err=True)
        login = login or typer.prompt("Login", err=True)
    if not (url and login):
        raise Invalid(f"No stored secret of {mailbox} can be read, so give its url and its login too.")
    return url, login


async def store(
    mailbox: Annotated[str | None, typer.Argument(help="<tenant>.<mailbox>. Without it, CSV is read.")] = None,
    url: Annotated[str, typer.Option(help="A host, or IMAP and SMTP URLs. Default: the stored ones.")] = "",
    login: Annotated[str, typer.Option(help="Default: the stored one.")] = "",
    no_test: NoTest = False,
) -> None:
    """Try a password, store it in Vault, and tell the fleet to use it.

    It asks for the password, or reads it from standard input. With no mailbox it reads CSV there, with the columns
    mailbox, url, login and password, and stores each one that works. It uses your own VAULT_ADDR and VAULT_TOKEN.

    Examples:
      postroom secret set acme.support --url mail.acme.test --login support@acme.test
      postroom secret set acme.support < new-password.txt
      postroom secret set < secrets.csv
    """
    vault = VaultAccess.find(ClientSettings.load())
    if mailbox is None:
        if sys.stdin.isatty() or login:
            raise Invalid("Name a mailbox, as <tenant>.<mailbox>, or give CSV on standard input and no --login.")
        await _store_many(vault, parse_entries(read_stdin()), url, test=not no_test)
        return
    ref = MailboxRef.parse(mailbox.strip().lower())
    url, login = await _completed(vault, ref, url, login, ask=sys.stdin.isatty())
    password = ask_hidden(f"Password of {output.one_line(login)}")
    version = await set_secret(ref, url, login, password, vault=vault, test=not no_test)
    result = {"mailbox": str(ref), "version": version, "tested": not no_test, "announced": await announce(ref)}
    output.show(result, f"Stored version {version} of the secret of {ref} in Vault at {vault.address}.")


async def _store_many(vault: VaultAccess, entries: list[Entry], usual_url: str, *, test: bool) -> None:
    at_once = asyncio.Semaphore(_AT_ONCE)  # A provider slows down, or locks out, an address that logs in too fast.
    stored: dict[MailboxRef, int] = {}
    failed: dict[str, str] = {}

    async def store_one(entry: Entry) -> None:
        async with at_once:
            try:
                url, login = await _completed(vault, entry.mailbox, entry.url or usual_url, entry.login, ask=False)
                stored[entry.mailbox] = await set_secret(
                    entry.mailbox, url, login, entry.password, vault=vault, test=test
                )
            except PostroomError as error:
                failed[str(entry.mailbox)] = error.message
            advance(len(stored) + len(failed), len(entries))

    with output.progress("Storing secrets") as advance:
        await asyncio.gather(*map(store_one, entries))
    announced = bool(stored) and await announce(*stored)
    result = {
        "stored": {str(ref): version for ref, version in stored.items()},
        "failed": failed,
        "announced": announced,
    }
    lines = [f"{name}: {cause}" for name, cause in sorted(failed.items())]
    output.show(result, "\n".join([*lines, f"Stored {len(stored)} of {output.counted(len(entries), 'secret')}."]))
    if failed:
        raise typer.Exit(exits.NO)
