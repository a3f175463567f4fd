"""The SMTP transport: one logged-in connection.

No credential is given before TLS is up and verified, unless the URL says `+insecure`. DATA is driven here, not by the
library, because everything rests on knowing whether the final dot has left.
"""

import asyncio
import base64
import contextlib
import re
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import UTC, datetime
from typing import Self, cast

from aiosmtplib import SMTP, SMTPException, SMTPResponse, SMTPResponseException

from postroom.contract.errors import PostroomError
from postroom.runtime.hosts import HostRefused, HostRules
from postroom.runtime.secret import Login, Server
from postroom.runtime.server_refusals import classify
from postroom.sender.outcome import Result, Results, for_all
from postroom.sender.stored_mail import StoredMail
from postroom.sender.transport import LoginRefused, Unreachable, refused_result, server_words

_MAX_AUTH_LINE = 510  # RFC 4954 §4: a longer initial response waits for the server's prompt.
_QUIT_SECONDS = 2
_SEND_BUFFER = 256 * 1024
_NEEDS_LOGIN = 530
_EXCHANGE_ACCEPTED = re.compile(r"2\.[06]\.0 (?:OK )?(<[!-;=?-~]{3,250}>)")
"""Exchange names the Message-ID under which the mail goes on. Outlook.com has replaced ours by then."""


def _said(reply: SMTPResponse | SMTPResponseException, hidden: Sequence[str] = ()) -> str:
    return server_words(f"{reply.code} {reply.message}", hidden)


def _refusal(reply: SMTPResponse) -> Result:
    return refused_result(classify(reply.message, smtp_code=reply.code), _said(reply))


def _cause(error: BaseException) -> str:
    for each in (error, error.__cause__):
        if isinstance(each, HostRefused):
            return str(each)
        if isinstance(each, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({each.verify_message})"
        if isinstance(each, ssl.SSLError):
            return f"TLS failed ({each.reason})"
        if isinstance(each, TimeoutError):
            return "it did not answer in time"
    if isinstance(error, SMTPResponseException):
        return f"it said {_said(error)}" if error.code > 0 else "its answer is not SMTP"
    return getattr(error.__cause__ or error, "strerror", None) or "the connection closed"


def _sasl_responses(login: Login, offered: Sequence[str]) -> tuple[str, list[str]]:
    """The SASL mechanism to use, and its responses. Only one is tried, since a provider counts failures."""
    server, user, password = login.server, login.user, login.password
    name, bearer = user.replace("=", "=3D").replace(",", "=2C"), f"auth=Bearer {password}\x01\x01"
    usable = {
        "password": {"plain": [f"\0{user}\0{password}"], "login": [user, password]},
        "xoauth2": {"xoauth2": [f"user={user}\x01{bearer}"]},
        "oauthbearer": {"oauthbearer": [f"n,a={name},\x01host={server.host}\x01port={server.port}\x01{bearer}"]},
    }[login.auth]
    for mechanism, responses in usable.items():
        if mechanism in offered:
            return mechanism.upper(), [base64.b64encode(each.encode()).decode() for each in responses]
    hint = "" if offered else " If it is a relay that needs no login, add ?auth=none to its URL."
    raise LoginRefused(f"{server} does not offer to log in by {' or '.join(usable).upper()}.{hint}")


class SmtpTransport:
    def __init__(self, server: Server, client: SMTP) -> None:
        self.server = server
        self.transactions = 0
        self.draft_id: str | None = None
        self._client = client
        self._socket: asyncio.Transport | None = None
        self._in_transaction = False

    @classmethod
    async def open(cls, login: Login, tls: ssl.SSLContext, timeout: float, helo: str | None, hosts: HostRules) -> Self:
        server = login.server
        client = SMTP(
            hostname=server.host,
            use_tls=server.security == "tls",
            start_tls=False,
            tls_context=tls,
            timeout=timeout,
            local_hostname="localhost",
        )
        transport = cls(server, client)
        try:
            with transport._failures():
                if server.is_from_tenant:
                    await client.connect(
                        sock=await hosts.connect(server.host, server.port, timeout, tls=server.uses_tls)
                    )
                else:
                    await client.connect(port=server.port)
                await transport._greet(helo)
                await transport._log_in(login)
        except BaseException:
            transport.abort()
            raise
        return transport

    @property
    def reusable(self) -> bool:
        return self._client.is_connected and not self._in_transaction

    @property
    def size_limit(self) -> int | None:
        """RFC 1870 §4: no number, or zero, means no stated limit."""
        stated = self._client.esmtp_extensions.get("size", "").strip()
        return int(stated) or None if stated.isascii() and stated.isdigit() and len(stated) < 20 else None

    async def probe(self, sender: str) -> Result | None:
        with self._failures():
            refused = await self._give_envelope(sender, [sender], [] if sender.isascii() else ["SMTPUTF8"])
        await self.reset()
        return refused.get(sender)

    async def prepare(self, sender: str, recipients: Sequence[str], content: StoredMail) -> Results:
        with self._failures():
            if not self._client.is_connected:
                raise ConnectionError
            if reason := self._cannot_carry(sender, content):
                return for_all(recipients, Result("failed", reason))
            refused: dict[str, Result] = {}
            if not self._client.supports_extension("smtputf8"):
                unfit = Result("failed", f"{self.server} lacks SMTPUTF8, which this address needs.")
                refused = {address: unfit for address in recipients if not address.isascii()}
            wanted = [address for address in recipients if address not in refused]
            options = {
                f"SIZE={content.blob.size}": self._client.supports_extension("size"),
                "BODY=8BITMIME": content.eight_bit,
                "SMTPUTF8": content.utf8_header or not "".join([sender, *wanted]).isascii(),
            }
            return {
                **refused,
                **await self._give_envelope(sender, wanted, [name for name, on in options.items() if on]),
            }

    async def submit(self, content: StoredMail, deadline: datetime, answer_seconds: float) -> Result:
        """Give DATA."""
        answer: asyncio.Task[SMTPResponse] | None = None
        try:
            try:
                async with asyncio.timeout((deadline - datetime.now(UTC)).total_seconds()):
                    if (reply := await self._command("DATA")).code != 354:
                        return _refusal(reply)
                    if (protocol := self._client.protocol) is None:
                        raise ConnectionError
                    answer = asyncio.create_task(protocol.read_response())  # A server may object half way.
                    await self._write(content.encoded(), answer)
                    if answer.done():
                        return _refusal(answer.result())
                if datetime.now(UTC) >= deadline:  # After a freeze, the timer above has not run yet.
                    raise TimeoutError
                protocol.write(b".\r\n")
            except (SMTPException, OSError, PostroomError) as error:
                cause = error.message if isinstance(error, PostroomError) else f"{_cause(error)}."
                return Result("deferred", f"The mail could not be handed to {self.server}: {cause}")
            return await self._final(answer, answer_seconds)
        finally:
            if answer and not answer.cancel() and not answer.cancelled():
                answer.exception()
            if self._in_transaction:
                self.abort()  # A server discards a mail whose connection ends before the dot (RFC 5321 §3.8).

    async def was_sent(self, draft_id: str, *, discard: bool = False) -> bool:
        return False

    async def reset(self) -> None:
        if self._in_transaction:
            with contextlib.suppress(SMTPException, OSError):
                await self._client.rset(timeout=_QUIT_SECONDS)
                self._in_transaction = False

    async def close(self) -> None:
        try:
            with contextlib.suppress(SMTPException, OSError):
                await self._client.quit(timeout=_QUIT_SECONDS)
        finally:
            self.abort()

    def abort(self) -> None:
        if self._socket:
            self._socket.abort()  # Closing would first send what is buffered.
        self._client.close()

    async def _greet(self, helo: str | None) -> None:
        client = self._client
        self._socket = cast(asyncio.Transport, client.transport)
        own = client.get_transport_info("sockname")[0].partition("%")[0]
        client.local_hostname = helo or (f"[IPv6:{own}]" if ":" in own else f"[{own}]")  # RFC 5321 §4.1.3
        await client.ehlo()
        if self.server.security == "starttls":
            if not client.supports_extension("starttls"):
                raise Unreachable(f"{self.server} does not offer STARTTLS, and nothing is sent without it.")
            await client.starttls()
            self._socket = cast(asyncio.Transport, client.transport)
            await client.ehlo()

    async def _log_in(self, login: Login) -> None:
        if login.auth == "none" or (self.server.security == "none" and not self._client.supports_extension("auth")):
            return  # A relay, or a test server, that wants no login.
        mechanism, responses = _sasl_responses(login, self._client.server_auth_methods)
        hidden, command = [*responses, login.password], f"AUTH {mechanism}"
        if mechanism != "LOGIN" and len(f"{command} {responses[0]}") <= _MAX_AUTH_LINE:
            command += f" {responses.pop(0)}"
        reply = await self._command(command)
        # A refused token gets one more challenge, which must be answered before the verdict (RFC 7628 §3.2.3).
        for response in (*responses, {"XOAUTH2": "", "OAUTHBEARER": "AQ=="}.get(mechanism, "*")):
            if reply.code == 334:
                reply = await self._command(response)
        if reply.code != 235:
            refusal = classify(reply.message, login=True, smtp_code=reply.code)
            if refusal.kind == "bad_login":
                raise LoginRefused(f"{self.server} refused the login: {_said(reply, hidden)}")
            raise Unreachable(f"{self.server} cannot take a login now: {_said(reply, hidden)}", refusal.wait)

    async def _give_envelope(self, sender: str, recipients: Sequence[str], options: Sequence[str]) -> Results:
        """Give MAIL and RCPT, and return the recipients that were not taken."""
        self.transactions += 1
        self._in_transaction = True
        reply = await self._command(f"MAIL FROM:<{sender}>", *options)
        if reply.code // 100 != 2:
            if self.transactions > 1:  # The connection may have reached a limit on mails, or its token's end.
                raise Unreachable(_said(reply))
            if reply.code == _NEEDS_LOGIN:
                raise LoginRefused(f"{self.server} does not honour the login: {_said(reply)}")
            return for_all(recipients, _refusal(reply))
        refused = {}
        for address in recipients:
            reply = await self._command(f"RCPT TO:<{address}>")
            if reply.code // 100 != 2:
                if not self._client.is_connected:
                    raise Unreachable(_said(reply))
                refused[address] = _refusal(reply)
        return refused

    def _cannot_carry(self, sender: str, content: StoredMail) -> str | None:
        if (limit := self.size_limit) and content.blob.size > limit:
            return f"The mail is {content.blob.size} bytes, and {self.server} takes at most {limit}."
        if (content.utf8_header or not sender.isascii()) and not self._client.supports_extension("smtputf8"):
            return f"{self.server} lacks SMTPUTF8, which an address or header of this mail needs."
        if content.eight_bit and not self._client.supports_extension("8bitmime"):
            return f"{self.server} lacks 8BITMIME, which this mail needs."
        return None

    async def _write(self, chunks: AsyncIterator[bytes], answer: asyncio.Task[SMTPResponse]) -> None:
        async for chunk in chunks:
            await asyncio.sleep(0)  # Lets `answer` start, and hear of a connection that has closed.
            if answer.done() or not self._socket or self._socket.is_closing():
                return
            self._socket.write(chunk)
            while self._socket.get_write_buffer_size() > _SEND_BUFFER and not answer.done():
                await asyncio.wait([answer], timeout=0.01)

    async def _final(self, answer: asyncio.Task[SMTPResponse], seconds: float) -> Result:
        try:
            reply = await asyncio.wait_for(answer, seconds)
        except (SMTPException, OSError) as error:
            cause = _cause(error)
        else:
            if reply.code // 100 in (2, 4, 5):
                self._in_transaction = False
                if reply.code // 100 != 2:
                    return _refusal(reply)
                named = _EXCHANGE_ACCEPTED.match(reply.message)
                return Result("sent", message_id=named[1] if named else None)
            cause = f"it said {_said(reply)}"
        return Result("uncertain", f"{self.server} was given the whole mail, and may have taken it: {cause}.")

    async def _command(self, *words: str) -> SMTPResponse:
        return await self._client.execute_command(*(word.encode() for word in words))

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (SMTPException, OSError) as error:
            self.abort()
            raise Unreachable(f"The SMTP server {self.server} cannot be used: {_cause(error)}.") from None
