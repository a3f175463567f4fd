"""`postroom secret set`. A password goes from this machine straight to Vault, and is never an argument."""

import asyncio
import contextlib
import csv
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
from postroom.cli.operator.new_secret import LoginOptions, NewSecret, checked, read_stdin
from postroom.client.settings import ClientSettings
from postroom.contract import operations
from postroom.contract.errors import Invalid, NotFound, PostroomError
from postroom.contract.ids import MailboxRef
from postroom.runtime.secret import LINK_FIELD, NoSecret, parse_secret, parse_urls, secret_path, text_fields

NoTest = Annotated[bool, typer.Option("--no-test", help="Store it without trying to log in.")]

_AT_ONCE = 4
_COLUMNS = ("mailbox", "url", "login", "password")


@dataclass(frozen=True)
class CsvRow:
    """An empty `url` or `login` keeps the stored one."""

    mailbox: MailboxRef
    url: str
    login: str
    password: str = field(repr=False)


async def set_secret(
    vault: VaultAccess, ref: MailboxRef, email_url: str, login: str, password: str, smtp_token: str = "", *, test: bool
) -> int:
    """Try both logins, store the secret, and return its version. `announce` then makes it take effect."""
    new = checked(email_url, login, password, smtp_token)
    return await store_tested(vault, ref, await _with_stored_smtp_login(vault, ref, new), test=test)


async def store_tested(vault: VaultAccess, ref: MailboxRef, new: NewSecret, *, test: bool, shared: bool = False) -> int:
    if test:
        await try_logins(new.secret, provider_tls(ClientSettings.load()))
    return await asyncio.to_thread(new.store, vault, ref, shared=shared)


async def _with_stored_smtp_login(vault: VaultAccess, ref: MailboxRef, new: NewSecret) -> NewSecret:
    """A new password leaves a separate SMTP login as it is, unless that would now go to another server."""
    stored = await _stored(vault, ref)
    with contextlib.suppress(NoSecret):
        if "email_smtp_token" in stored and parse_urls(stored.get("email_url", "")).smtp == new.secret.smtp:
            fields = {"email_smtp_token": stored["email_smtp_token"], **new.fields}
            return NewSecret(fields, parse_secret(fields))
    return new


async def _stored(vault: VaultAccess, ref: MailboxRef) -> dict[str, str]:
    try:
        return text_fields(await asyncio.to_thread(vault.read, secret_path(ref)))
    except NoSecret:
        return {}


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


def parse_entries(text: str) -> list[CsvRow]:
    """Read CSV. No error repeats a cell, since a password may be in the wrong column."""
    text = re.sub(r"\A\s*(sep=.\n)?", "", text)  # Excel's own first line.
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    entries: dict[MailboxRef, CsvRow] = {}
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


def _entry(cells: Mapping[str, str]) -> CsvRow:
    try:
        mailbox = MailboxRef.parse(cells["mailbox"].strip().lower())
    except Invalid:
        raise Invalid("the mailbox is not of the form <tenant>.<mailbox>.") from None
    if not cells["password"]:
        raise Invalid("the password is empty.")
    return CsvRow(mailbox, cells.get("url", "").strip(), cells.get("login", "").strip(), cells["password"])


async def _completed(vault: VaultAccess, mailbox: MailboxRef, url: str, login: str, *, ask: bool) -> tuple[str, str]:
    if not (url and login):
        stored = await _stored(vault, mailbox)
        if LINK_FIELD in stored and not url and not ask:
            raise Invalid(f"The servers of {mailbox} came through a connect link, so give its url to vouch for them.")
        # Servers that came through a connect link are not reused: once an operator stores them, they are trusted.
        if LINK_FIELD in stored:
            stored.pop("email_url", None)
        name, colon, _ = stored.get("email_token", "").partition(":")
        url, login = url or stored.get("email_url", ""), login or (name if colon else "")
    if ask:
        url = url or typer.prompt("Mail server (a host, or imaps:// and smtp:// URLs)", err=True)
        login = login or typer.prompt("Login", err=True)
    if not (url and login):
        raise Invalid(f"No stored secret of {mailbox} can be read, so give its url and its login too.")
    return url, login


async def store(
    options: LoginOptions,
    mailbox: Annotated[str | None, typer.Argument(help="<tenant>.<mailbox>. Without it, CSV is read.")] = None,
    url: Annotated[str, typer.Option(help="A host, or IMAP and SMTP URLs. Default: the stored ones.")] = "",
    login: Annotated[str, typer.Option(help="Default: the stored one.")] = "",
    no_test: NoTest = False,
) -> None:
    """Try a password or a grant, store it in Vault, and tell the fleet to use it.

    It asks for the password, or reads it from standard input, with that of --send-login on a second line. With no
    mailbox it reads CSV there, with the columns mailbox, url, login and password, and stores each one that works. It
    uses your own VAULT_ADDR and VAULT_TOKEN.

    Examples:
      postroom secret set acme.support --url mail.acme.test --login support@acme.test
      postroom secret set acme.support < new-password.txt
      postroom secret set acme.support --login support@acme.test --graph CLIENT_ID --directory DIR
      postroom secret set < secrets.csv
    """
    settings = ClientSettings.load()
    vault = VaultAccess.find(settings)
    if mailbox is None:
        if sys.stdin.isatty() or login or options.send_login or options.uses_grant:
            raise Invalid("Name a mailbox, as <tenant>.<mailbox>, or give CSV on standard input and no --login.")
        await _store_many(vault, parse_entries(read_stdin()), url, test=not no_test)
        return
    ref = MailboxRef.parse(mailbox.strip().lower())
    if not options.uses_grant:
        url, login = await _completed(vault, ref, url, login, ask=sys.stdin.isatty())
    elif not (login := login or (await _stored(vault, ref)).get("email_token", "").partition(":")[0]):
        raise Invalid(f"No stored secret of {ref} can be read, so give its --login.")
    new = await options.obtain(url, login, provider_tls(settings))
    if not (options.uses_grant or options.send_login):
        new = await _with_stored_smtp_login(vault, ref, new)
    version = await store_tested(vault, ref, new, test=not no_test)
    result = {"mailbox": str(ref), "version": version, "tested": not no_test, "announced": await announce(ref)}
    output.show(result, f"Stored version {version} of the secret of {ref} in Vault at {vault.address}.")


async def _store_many(vault: VaultAccess, entries: list[CsvRow], usual_url: str, *, test: bool) -> None:
    at_once = asyncio.Semaphore(_AT_ONCE)  # A provider slows down, or locks out, an address that logs in too fast.
    stored: dict[MailboxRef, int] = {}
    failed: dict[str, str] = {}

    async def store_one(entry: CsvRow) -> None:
        async with at_once:
            try:
                url, login = await _completed(vault, entry.mailbox, entry.url or usual_url, entry.login, ask=False)
                stored[entry.mailbox] = await set_secret(vault, entry.mailbox, url, login, entry.password, test=test)
            except PostroomError as error:
                failed[str(entry.mailbox)] = error.message
            advance(len(stored) + len(failed), len(entries))

    with output.progress("Storing secrets") as advance:
        await asyncio.gather(*map(store_one, entries))
    announced = bool(stored) and await announce(*stored)
    versions = {str(ref): version for ref, version in stored.items()}
    result = {"stored": versions, "failed": failed, "announced": announced}
    lines = [f"{name}: {cause}" for name, cause in sorted(failed.items())]
    output.show(result, "\n".join([*lines, f"Stored {len(stored)} of {output.counted(len(entries), 'secret')}."]))
    if failed:
        raise typer.Exit(exits.NO)
