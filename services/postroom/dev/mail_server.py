"""A whole mail provider on this machine: Dovecot, and an SMTP submission server that delivers only to it.

Any address has a mailbox. Mail, passwords and the certificate authority stay in its folder between runs.
"""

import grp
import hashlib
import json
import os
import pwd
import resource
import smtplib
import ssl
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import asdict, dataclass
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import formatdate, make_msgid, parseaddr
from functools import cached_property
from pathlib import Path
from typing import Any

import trustme
from imapclient import IMAPClient
from imapclient.exceptions import LoginError

from postroom.dev import lmtp, servers
from postroom.dev.accounts import Passwords, login_name
from postroom.dev.dovecot_config import Installation, MailOptions, MailPorts, render_files
from postroom.dev.errors import StackError
from postroom.dev.ports import accepts
from postroom.dev.process import ProcessSpec, Supervisor, wait_for
from postroom.dev.state import write_private

CORRESPONDENT = "ada@partner.test"
PASSWORD_CHANGE_TIMEOUT = 20.0
# Without the secure bit, access(2) would ignore the capability.
ENTER_ANY_FOLDER = ("--inh-caps=+dac_override", "--ambient-caps=+dac_override", "--securebits=+no_setuid_fixup")


@dataclass(frozen=True)
class Delivered:
    message_id: str | None
    subject: str | None
    raw: bytes


class ImapServer(ABC):
    """A server on which any address has a mailbox."""

    def __init__(self, host: str, imaps_port: int, ca_file: Path, passwords: Passwords) -> None:
        self.host, self.imaps_port, self.ca_file, self.passwords = host, imaps_port, ca_file, passwords

    @property
    @abstractmethod
    def url(self) -> str:
        """A mailbox secret's `email_url`."""

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """A client's context that trusts this server."""
        return ssl.create_default_context(cafile=self.ca_file)

    def secret(self, address: str) -> dict[str, str]:
        """What Vault must hold for the mailbox of this address."""
        return {"email_url": self.url, "email_token": f"{login_name(address)}:{self.passwords.of(address)}"}

    def deliver(
        self,
        to: str,
        raw: bytes | None = None,
        *,
        sender: str = CORRESPONDENT,
        subject: str = "Hello",
        body: str = "Hello there.",
        html: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> Delivered:
        """Deliver `raw`, or else a mail made of the other arguments. An empty `sender` is a bounce's."""
        if raw is None:
            mail = EmailMessage(policy.SMTP)
            fields = {"From": sender, "To": to, "Subject": subject, "Date": formatdate(usegmt=True)}
            for name, value in {**fields, "Message-ID": make_msgid(domain="partner.test"), **(headers or {})}.items():
                mail[name] = value
            mail.set_content(body)
            if html is not None:
                mail.add_alternative(html, subtype="html")
            delivered = Delivered(str(mail["Message-ID"]), subject, mail.as_bytes())
        else:
            delivered = Delivered(None, None, raw)
        self._store(parseaddr(sender)[1], to, delivered.raw)
        return delivered

    def imap(self, address: str, folder: str | None = "INBOX") -> Any:
        """An IMAPClient of one's own, logged in and with `folder` selected. Use it in a `with`."""
        client = IMAPClient(self.host, self.imaps_port, ssl_context=self.tls, timeout=60)
        try:
            client.plain_login(login_name(address), self.passwords.of(address))
        except LoginError:
            client.shutdown()
            raise
        if folder is not None:
            client.select_folder(folder)
        return client

    def messages(self, address: str, folder: str = "INBOX") -> list[EmailMessage]:
        """Every mail in a folder, oldest first. It marks nothing as read."""
        with self.imap(address, folder) as client:
            rows = client.fetch(client.search(), ["BODY.PEEK[]"])
        return [message_from_bytes(rows[uid][b"BODY[]"], policy=policy.default) for uid in sorted(rows)]

    @abstractmethod
    def _store(self, sender: str, to: str, raw: bytes) -> None:
        """Put the mail into the INBOX of `to`."""


class MailServer(ImapServer):
    def __init__(
        self, supervisor: Supervisor, folder: Path, options: MailOptions, ports: MailPorts, password: str
    ) -> None:
        super().__init__(options.host, ports.imaps, folder / "ca.pem", Passwords(folder / "passwords", password))
        self.options, self.ports, self.password = options, ports, password
        self.certificate_file = folder / "server.pem"
        self._folder = folder
        (folder / "mail").mkdir(parents=True, exist_ok=True)
        (folder / "passwords").touch()
        (folder / "submissions.jsonl").touch()
        self._issue_certificate()
        self.dovecot = supervisor.add("dovecot", self._dovecot_command(supervisor.scratch_folder()))
        self.smtp = supervisor.add("smtp", self._submission_command())

    @property
    def url(self) -> str:
        return f"imaps://{self.host}:{self.ports.imaps} smtp://{self.host}:{self.ports.smtp}"

    def start(self) -> None:
        self.dovecot.start(wait=False)
        self.smtp.start()
        self.dovecot.wait_until_ready()

    def maildir(self, address: str) -> Path:
        """The INBOX on disk, which exists after the first login. Files put in `new` or `cur` are mail."""
        name = hashlib.md5(login_name(address).encode(), usedforsecurity=False).hexdigest()
        return self._folder / "mail" / name / "Maildir"

    def submissions(self) -> list[dict[str, Any]]:
        """Each mail that SMTP delivered.

        Its keys are time, login, mechanism, sender, recipients, options, message_id, in_reply_to and subject.
        """
        lines = (self._folder / "submissions.jsonl").read_text().split("\n")
        return [json.loads(line) for line in lines[:-1]]

    def set_password(self, address: str, password: str) -> None:
        """Returns once IMAP and SMTP take this password and no other. Open sessions stay open."""
        self.passwords.set(address, password)
        # Dovecot looks at the file at most once a second.
        if not wait_for(lambda: self.dovecot.pid is None or self._logs_in(address), PASSWORD_CHANGE_TIMEOUT):
            raise StackError(f"Dovecot does not take the new password of {address}.")

    def _logs_in(self, address: str) -> bool:
        with suppress(LoginError), self.imap(address, None):
            return True
        return False

    def _store(self, sender: str, to: str, raw: bytes) -> None:
        lmtp.deliver(self.options.reachable_at, self.ports.lmtp, sender, [to], raw)

    def _issue_certificate(self) -> None:
        key_file = self._folder / "ca.key"
        if key_file.exists():
            authority = trustme.CA.from_pem(self.ca_file.read_bytes(), key_file.read_bytes())
        else:
            authority = trustme.CA(organization_name="Postroom local stack")
            authority.cert_pem.write_to_path(self.ca_file)
            write_private(key_file, authority.private_key_pem.bytes().decode())
        certificate = authority.issue_cert(*dict.fromkeys([self.host, "localhost", "127.0.0.1"]))
        write_private(self.certificate_file, certificate.private_key_and_cert_chain_pem.bytes().decode())

    def _dovecot_command(self, scratch: Path) -> ProcessSpec:
        run = scratch / "run"  # Dovecot opens its folder to everybody, so the private one around it guards it.
        run.mkdir(0o755)
        program = servers.require(servers.DOVECOT)
        uid, gid = mail_owner()
        installation = Installation(
            run, pwd.getpwuid(uid).pw_name, grp.getgrgid(gid).gr_name, unpacked=program.root is not None
        )
        for name, text in render_files(program.version, installation, self.options, self.ports, self.password).items():
            (run / name).write_text(text)
        for name in ("mail", "passwords", "server.pem"):
            (run / name).symlink_to(self._folder / name)
        environment = {}
        if program.root:
            (run / "usr").symlink_to(program.root / "usr")
            environment["LD_LIBRARY_PATH"] = servers.library_path(run)
        arguments = as_mail_owner([program.path, "-F", "-c", run / "postroom.conf"], run, self._folder / "mail")
        _allow_many_sockets()
        return ProcessSpec(arguments, self._dovecot_serves, environment, run)

    def _dovecot_serves(self) -> bool:
        try:
            with smtplib.LMTP(self.options.reachable_at, self.ports.lmtp, local_hostname="localhost", timeout=5):
                return True
        except OSError:
            return False

    def _submission_command(self) -> ProcessSpec:
        settings = {"options": asdict(self.options), "ports": asdict(self.ports), "password": self.password}
        file = self._folder / "submission.json"
        write_private(file, json.dumps({**settings, "folder": str(self._folder)}))
        return ProcessSpec(
            [sys.executable, "-m", "postroom.dev.submission", file],
            lambda: accepts(self.options.reachable_at, self.ports.smtp),
        )


def mail_owner() -> tuple[int, int]:
    """The user and the group that a mail server runs as. None of them will keep mail as root."""
    if os.geteuid() != 0:
        return os.geteuid(), os.getegid()
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


def as_mail_owner(arguments: list[str | Path], *folders: Path) -> list[str | Path]:
    """The command that runs a program as `mail_owner`, who is given `folders`."""
    if os.geteuid() != 0:
        return arguments
    uid, gid = mail_owner()
    for folder in folders:
        os.chown(folder, uid, gid)
    # The program lies in root's folders, which no other user may enter without this capability.
    return ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", *ENTER_ANY_FOLDER, *arguments]


def _allow_many_sockets() -> None:
    """Raise this process's limit on open files, which every server and service inherits."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS has a ceiling of its own below the hard limit.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
