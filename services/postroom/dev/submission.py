"""The local SMTP submission server. It delivers to the local Dovecot, whatever the address, and passes no mail on.

A recipient's local part asks for a failure:

    rcpt-450, rcpt-550   that answer (any 4xx or 5xx) to this recipient
    data-451, data-554   that answer to the end of DATA; nobody gets the mail
    data-drop            the connection closes at the end of DATA; nobody gets the mail
    data-lost            the mail is delivered, and the connection closes with no answer
    data-discard         the mail is accepted, and nobody gets it
    data-slow5           the mail is delivered, and the answer comes 5 seconds later
    quit-drop            the mail is accepted, and the connection closes right after

With `-x2` added, only the first two tries fail. Anything may follow a dot: `rcpt-450-x2.ada@example.test`.
"""

import asyncio
import base64
import binascii
import json
import logging
import re
import smtplib
import ssl
import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any, cast

import httpx
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

from postroom.dev import lmtp
from postroom.dev.accounts import Passwords
from postroom.dev.dovecot_config import MailOptions, MailPorts

FAILURE = re.compile(
    r"(?P<step>rcpt|data|quit)-(?P<kind>[45]\d\d|drop|lost|discard|slow\d{1,3})(-x(?P<times>\d{1,6}))?[.+@]",
    re.IGNORECASE,
)
BEARER = re.compile(rb"(?:^user=|,a=)(?P<login>[^\x01,]+).*\x01auth=Bearer (?P<token>[^\x01]+)", re.DOTALL)
BEARER_MECHANISMS = ("XOAUTH2", "OAUTHBEARER")
ACCEPTED = "250 2.0.0 Accepted"
LONGEST_COMMAND = 12288  # RFC 4954 §4: room for a token on the AUTH line.
LONGEST_LINE = 998  # RFC 5322 §2.1.1


@dataclass(frozen=True)
class SubmissionSettings:
    options: MailOptions
    ports: MailPorts
    folder: Path
    password: str


class SubmissionProtocol(SMTP):
    line_length_limit = LONGEST_COMMAND
    command_size_limits = defaultdict(lambda: LONGEST_COMMAND)  # noqa: RUF012


class SubmissionHandler:
    """aiosmtpd calls these methods by name."""

    def __init__(self, settings: SubmissionSettings) -> None:
        self._settings = settings
        self._passwords = Passwords(settings.folder / "passwords", settings.password)
        self._tries: Counter[str] = Counter()

    def check_password(self, _server: SMTP, _session: Session, _mail: Envelope, how: str, given: Any) -> AuthResult:
        assert isinstance(given, LoginPassword)
        login, password = (part.decode(errors="replace") for part in given)
        return AuthResult(success=self._passwords.accepts(login, password), handled=False, auth_data=(login, how))

    async def auth_XOAUTH2(self, server: SMTP, arguments: list[str]) -> AuthResult:
        try:
            response = base64.b64decode(arguments[1]) if arguments[1:] else await server.challenge_auth("")
        except binascii.Error:
            response = b""
        if isinstance(response, bytes) and (given := BEARER.search(response)):
            login, token = (part.decode(errors="replace") for part in given.groups())
            async with httpx.AsyncClient(trust_env=False) as http:
                answer = await http.post(self._settings.options.introspection_url or "", data={"token": token})
            facts = answer.json() if answer.is_success else {}
            if facts.get("active") in (True, "true") and facts.get("username") == login:
                return AuthResult(success=True, auth_data=(login, arguments[0]))
        await server.challenge_auth('{"status":"invalid_token"}')  # RFC 7628 §3.2.2: an error is a challenge.
        return AuthResult(success=False, handled=False)

    auth_OAUTHBEARER = auth_XOAUTH2

    async def handle_RCPT(self, _server: SMTP, _session: Session, mail: Envelope, address: str, _options: Any) -> str:
        if (failure := self._failure("rcpt", [address])).isdigit():
            return _refusal(failure)
        mail.rcpt_tos.append(address)
        return ACCEPTED

    async def handle_DATA(self, server: SMTP, session: Session, mail: Envelope) -> str:
        if any(len(line) > LONGEST_LINE for line in (mail.original_content or b"").split(b"\r\n")):
            return "500 5.5.2 Line too long"
        failure = self._failure("data", mail.rcpt_tos)
        if failure.isdigit():
            return _refusal(failure)
        if failure != "drop":
            try:
                if failure != "discard":
                    await asyncio.to_thread(self._deliver, mail)
            except (OSError, smtplib.SMTPException) as error:
                return f"451 4.3.0 The mail store did not take it ({type(error).__name__})"
            self._note(session, mail)
        if failure.startswith("slow"):
            await asyncio.sleep(int(failure.removeprefix("slow")))
        if transport := server.transport:
            if failure in ("drop", "lost"):
                transport.close()
            elif self._failure("quit", mail.rcpt_tos):
                asyncio.get_running_loop().call_soon(transport.close)
        return ACCEPTED

    def _failure(self, step: str, recipients: Iterable[str]) -> str:
        for address in recipients:
            if (asked := FAILURE.match(address)) and asked["step"].lower() == step:
                self._tries[address] += 1
                if asked["times"] is None or self._tries[address] <= int(asked["times"]):
                    return asked["kind"].lower()
        return ""

    def _deliver(self, mail: Envelope) -> None:
        host, port = self._settings.options.reachable_at, self._settings.ports.lmtp
        lmtp.deliver(host, port, _sender(mail), mail.rcpt_tos, mail.original_content or b"")

    def _note(self, session: Session, mail: Envelope) -> None:
        login, mechanism = cast(tuple[str, str], session.auth_data)
        headers = BytesHeaderParser().parsebytes(mail.original_content or b"")
        entry = {
            "time": time.time(),
            "login": login,
            "mechanism": mechanism,
            "sender": _sender(mail),
            "recipients": mail.rcpt_tos,
            "options": mail.mail_options,
            "message_id": str(headers.get("Message-ID", "")).strip(),
            "in_reply_to": str(headers.get("In-Reply-To", "")).strip(),
            "subject": str(headers.get("Subject", "")),
        }
        with (self._settings.folder / "submissions.jsonl").open("a") as journal:
            journal.write(json.dumps(entry) + "\n")


def _sender(mail: Envelope) -> str:
    return (mail.mail_from or "").strip("<>")


def _refusal(code: str) -> str:
    return f"{code} {code[0]}.0.0 Refused, as the address asked"


async def serve(settings: SubmissionSettings) -> None:
    options, handler = settings.options, SubmissionHandler(settings)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(settings.folder / "server.pem")

    def connection(*, starttls: bool) -> SMTP:
        return SubmissionProtocol(
            handler,
            hostname=options.host,
            data_size_limit=options.max_size,
            enable_SMTPUTF8=options.smtputf8,
            tls_context=tls if starttls else None,
            require_starttls=starttls,
            auth_required=True,
            auth_require_tls=starttls,  # aiosmtpd knows only of the TLS that it started itself.
            auth_exclude_mechanism=() if options.introspection_url else BEARER_MECHANISMS,
            authenticator=handler.check_password,
        )

    loop = asyncio.get_running_loop()
    await loop.create_server(lambda: connection(starttls=False), options.listen, settings.ports.smtps, ssl=tls)
    server = await loop.create_server(lambda: connection(starttls=True), options.listen, settings.ports.smtp)
    await server.serve_forever()


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    warnings.simplefilter("ignore", UserWarning)  # aiosmtpd takes AUTH on the TLS port for AUTH without TLS.
    given = json.loads(Path(sys.argv[1]).read_text())
    options, ports = MailOptions(**given["options"]), MailPorts(**given["ports"])
    asyncio.run(serve(SubmissionSettings(options, ports, Path(given["folder"]), given["password"])))


if __name__ == "__main__":
    main()
