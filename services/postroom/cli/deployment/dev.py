"""`postroom dev` and `postroom dev-mail`: a whole fleet, or only its mail server, on this machine."""

import json
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from postroom.cli.output import note, show
from postroom.cli.session import DEV_DIR, dev_file
from postroom.client.settings import ClientSettings, read_text
from postroom.contract.errors import Invalid, Unavailable
from postroom.dev import lmtp
from postroom.dev.eml import read_eml
from postroom.dev.errors import StackError, require_dev_extra
from postroom.dev.fleet_file import read_fleet

KEPT = "Where mail, secrets, keys and logs are kept between runs."
Install = Annotated[bool, typer.Option("--install", help="First get any server that is missing. Needs no root.")]
Folder = Annotated[Path | None, typer.Option("--dir", help=f"{KEPT} By default POSTROOM_DEV_DIR, or else {DEV_DIR}.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]


def dev(
    folder: Folder = None,
    fleet: Annotated[Path | None, typer.Option(help="The fleet file. By default, a small demo fleet.")] = None,
    workers: Annotated[int, typer.Option(min=1, max=64, help="How many workers to run.")] = 1,
    install: Install = False,
) -> None:
    """Run a whole fleet on free loopback ports, with real servers and no Docker, until Ctrl-C.

    Once every mailbox is watched, DIR/dev.json has every address, key and pid. --json also prints it.

    Examples:
      postroom dev --install
      postroom dev --dir /tmp/fleet --fleet fleet.yaml --workers 3
    """
    folder = folder or dev_file(ClientSettings.load()).parent
    with _local_stack():
        from postroom.dev import foreground, servers

        wanted = read_fleet(fleet) if fleet else None
        if install:
            servers.install_all()
        with foreground.running_fleet(folder, wanted, workers, note) as stack:
            show(
                foreground.describe(stack),
                f"Ready. Ctrl-C stops it.\n"
                f"  NATS     {stack.nats_url}\n"
                f"  Console  {stack.url('gateway')}/console\n"
                f"  Vault    {stack.vault.address}\n"
                f"  Mail     {stack.mail.url}\n"
                f"Keys, passwords and ports are in {folder / 'dev.json'}",
            )
            foreground.keep_description_current(stack, note)


def dev_deliver(
    files: Annotated[list[Path], typer.Argument(help="Mail files, such as saved .eml files.", metavar="FILE...")],
    to: Annotated[
        str | None, typer.Option(help="An address, or <tenant>.<mailbox>. By default, the fleet's first mailbox.")
    ] = None,
    folder: Folder = None,
) -> None:
    """Deliver saved mail to a mailbox of the running local stack, whomever its header names.

    Examples:
      postroom dev-deliver complaint.eml --to support@acme.test
    """
    described = folder / "dev.json" if folder else dev_file(ClientSettings.load())
    if not described.is_file():
        raise Unavailable(f"No local stack runs in {described.parent}. Start `postroom dev`, or give its --dir.")
    stack = json.loads(read_text(described, 2**26))
    mailboxes: dict[str, str] = stack["mailboxes"]
    address = mailboxes.get(to or next(iter(mailboxes), ""), to or "")
    if not re.fullmatch(r"[^@\s]+@[\w-]{1,63}(\.[\w-]{1,63})*", address):
        raise Invalid(f"--to: give an address, or one of the mailboxes {', '.join(list(mailboxes)[:20])}.")
    for file in files:  # One bad file stops the command before anything is delivered.
        read_eml(file)
    for file in files:
        saved = read_eml(file)
        try:
            lmtp.deliver(stack["mail"]["host"], stack["mail"]["lmtp_port"], saved.sender, [address], saved.raw)
        except OSError as error:
            raise Unavailable(f"The local stack's mail server did not take {file}: {error}.") from None
        show({"file": str(file), "to": address}, f"Delivered {file} to {address}.")


def dev_mail(
    folder: Annotated[Path, typer.Option("--dir", help=KEPT)] = Path(".postroom-mail"),
    listen: Annotated[
        str, typer.Option(help="The address to listen on. LMTP there takes mail from anybody.")
    ] = "127.0.0.1",
    host: Annotated[str, typer.Option(help="The name that clients use, and the certificate is for.")] = "localhost",
    imaps_port: Port = 1993,
    imap_port: Port = 1143,
    smtp_port: Port = 1587,
    smtps_port: Port = 1465,
    lmtp_port: Port = 1024,
    password: Annotated[
        str | None, typer.Option(envvar="POSTROOM_MAIL_PASSWORD", help="Every mailbox's password. By default, random.")
    ] = None,
    install: Install = False,
) -> None:
    """Run only the local stack's mail server, where any address has a mailbox and no mail is passed on.

    Examples:
      postroom dev-mail --install --imaps-port 2993
    """
    with _local_stack():
        from postroom.dev import foreground, servers
        from postroom.dev.dovecot_config import MailOptions, MailPorts

        if install:
            servers.install(servers.DOVECOT, note)
        ports = MailPorts(imaps_port, imap_port, smtp_port, smtps_port, lmtp_port)
        with foreground.running_mail(folder, MailOptions(listen, host), ports, password) as mail:
            ready = f"Ready at {mail.url}. The password and the CA's file are in {folder / 'mail.json'}"
            show(foreground.describe_mail(mail), ready)
            while True:
                signal.pause()


@contextmanager
def _local_stack() -> Iterator[None]:
    """The local stack is imported only inside this block, since other commands must work without its extra."""
    try:
        require_dev_extra()
        from postroom.dev.foreground import until_signalled

        with until_signalled():
            yield
    except StackError as error:
        raise Invalid(str(error)) from None
