"""Connect over verified TLS and log in, at a pace that no server takes for an attack."""

import asyncio
import base64
import contextlib
import imaplib
import random
import re
import socket
import ssl

from imapclient.exceptions import LoginError

from postroom.runtime.hosts import HostRefused, HostRules
from postroom.runtime.secret import Secret
from postroom.worker.fair_semaphore import FairSemaphore, ShareKey
from postroom.worker.flood_pause import FloodPause
from postroom.worker.imap.buffered_socket import BufferedSocket, lost
from postroom.worker.imap.client import Client
from postroom.worker.imap.connection import Connection
from postroom.worker.imap.faults import Broken, ServerFault, refusal
from postroom.worker.imap.pool import PER_SERVER, THREADS, Pool
from postroom.worker.imap.session import Session, server_words
from postroom.worker.imap.syntax import string

_ATOM = re.compile(r"[A-Za-z0-9@._+=/-]+")
_ENCODED = re.compile(r"[A-Za-z0-9+/]{16,}={0,2}")


class Dialler:
    def __init__(
        self,
        tls: ssl.SSLContext,
        timeout: float,
        logins_per_second: float,
        hosts: HostRules | None = None,
        floods: FloodPause | None = None,
    ) -> None:
        self._floods = floods
        self._hosts = hosts or HostRules()
        self._tls, self._timeout, self._logins_per_second = tls, timeout, logins_per_second
        self._pool = Pool()
        self._logins = FairSemaphore(THREADS * 2 // 3, PER_SERVER * 2 // 3)  # The other threads stay free for actions.
        self._pace = FairSemaphore(THREADS, per_server=1)

    async def open(self, secret: Secret, tenant: str, *, urgent: bool = False) -> Connection:
        """An `urgent` login has a caller waiting, and does not queue behind the tenant's watchers."""
        share_key = ShareKey(str(secret.imap), tenant)
        own_key = share_key._replace(tenant=f"{tenant} urgent") if urgent else share_key
        attempt = _Attempt(secret, self._tls, self._timeout, self._hosts)
        async with self._logins.reserve(own_key):
            if self._floods:  # Before the pace, or all that have waited would start together.
                await self._floods.wait(tenant)
            await self._keep_pace(own_key)
            running = await self._pool.start(own_key, attempt.run)
            try:
                client, stream = await asyncio.shield(running)
            except BaseException:
                attempt.abandon()
                running.add_done_callback(lambda _: attempt.close())
                raise
        return Connection(Session(client, stream, self._pool, share_key, secret.login))

    async def _keep_pace(self, key: ShareKey) -> None:
        """Tenants take turns, so that one's many logins do not delay another's one."""
        await self._pace.acquire(key)
        gap = random.uniform(0.5, 1.5) / self._logins_per_second
        asyncio.get_running_loop().call_later(gap, self._pace.release, key)


class _Attempt:
    def __init__(self, secret: Secret, tls: ssl.SSLContext, timeout: float, hosts: HostRules) -> None:
        self._secret, self._tls, self._timeout, self._hosts = secret, tls, timeout, hosts
        self._is_abandoned = False
        self._stream: BufferedSocket | None = None

    def abandon(self) -> None:
        self._is_abandoned = True
        if self._stream:
            self._stream.cut()

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def run(self) -> tuple[Client, BufferedSocket]:
        server = self._secret.imap
        try:
            self._stream = stream = BufferedSocket(self._connect(), self._timeout)
            if self._is_abandoned:
                raise Broken("The login is no longer needed.")
            client = self._greet(stream)
            self._log_in(client)
            stream.start_deadline()
            if client.has_capability("ID"):  # 163.com selects no folder for a client that has not named itself.
                with contextlib.suppress(imaplib.IMAP4.error):
                    client.id_({"name": "Postroom"})
            client.forget()
            stream.sock.setblocking(False)
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted ({error.verify_message}). POSTROOM_CA_FILE adds a private CA"
            raise Broken(f"{server} cannot be verified: {cause}.") from None
        except HostRefused as error:
            raise Broken(f"{error}.") from None
        except OSError as error:
            raise Broken(f"{server} cannot be reached. {lost(error)}") from None
        except (imaplib.IMAP4.error, ValueError) as error:
            raise Broken(f"{server} does not serve IMAP now: {self._scrubbed(error)}") from None
        return client, stream

    def _connect(self) -> socket.socket:
        server = self._secret.imap
        if server.is_from_tenant:
            return self._hosts.dial(server.host, server.port, self._timeout, tls=server.uses_tls)
        return socket.create_connection((server.host, server.port), self._timeout)

    def _greet(self, stream: BufferedSocket) -> Client:
        server = self._secret.imap
        if server.security == "tls":
            stream.start_tls(self._tls, server.host)
        client = Client(stream)
        if server.security == "starttls":
            if client.is_logged_in or not client.has_capability("STARTTLS"):
                raise Broken(f"{server} does not offer STARTTLS, and the password is never sent without it.")
            client.upgrade(self._tls, server.host)
        client.forget()  # Microsoft lists some extensions only after the login, so the greeting's must not stand.
        return client

    def _log_in(self, client: Client) -> None:
        login, password = self._secret.login, self._secret.password
        if client.is_logged_in:
            return
        is_simple = _ATOM.fullmatch(login) and password.isascii() and not client.has_capability("LOGINDISABLED")
        try:
            if self._secret.auth == "xoauth2":
                client.oauth2_login(login, password)
            elif self._secret.auth == "oauthbearer":
                client.oauthbearer_login(login, password)
            elif is_simple:
                client.login(login, password)
            elif client.has_capability("AUTH=PLAIN") or not (login + password).isascii():
                client.plain_login(login, password)
            else:
                client.login(string(login).decode(), password)
        except LoginError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> ServerFault:
        if isinstance(error.__context__, imaplib.IMAP4.abort):
            return Broken(f"The mail server hung up during the login: {self._scrubbed(error)}")
        return refusal("the IMAP login", self._scrubbed(error), login=True)

    def _scrubbed(self, error: Exception) -> str:
        """Some servers repeat the command that they refuse."""
        password, text = self._secret.password, server_words(error)
        quoted = password.replace("\\", "\\\\").replace('"', '\\"')
        forms = {repr(form.encode())[2:-1] for form in (password, quoted)} | {password, quoted}
        for form in sorted({*forms, base64.b64encode(password.encode()).decode()}, key=len, reverse=True):
            text = text.replace(form, "…")
        return _ENCODED.sub(lambda found: found[0] if found[0].isalpha() and found[0].isupper() else "…", text)
