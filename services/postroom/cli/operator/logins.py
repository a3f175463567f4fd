"""Try a secret's logins, to read and to send, from this machine, before it replaces one that works."""

import asyncio
import contextlib
import ssl
from pathlib import Path

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError

from postroom.cli.session import local_stack
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Invalid, Unavailable
from postroom.runtime.secret import Secret
from postroom.runtime.tls import trusting
from postroom.sender.connector import Connector
from postroom.sender.transport import LoginRefused, Unreachable

_SECONDS = 20
_UNTESTED = "If only the fleet can reach it, add --no-test."


def provider_tls(settings: ClientSettings) -> ssl.SSLContext:
    stack = local_stack(settings)
    ca_file = settings.get("CA_FILE") or (stack["mail"]["ca_file"] if stack else None)
    return trusting(Path(ca_file) if ca_file else None)


async def try_logins(secret: Secret, tls: ssl.SSLContext) -> int:
    """How many mails in INBOX are unread. Raises `Invalid` for a refused login, and else `Unavailable`."""
    try:
        unread = await asyncio.to_thread(_try_imap, secret, tls)
        if secret.transport_error:
            raise LoginRefused(secret.transport_error)
        if login := secret.transport_login:
            await (await Connector(tls, _SECONDS).open(login)).close()
    except LoginRefused as error:
        hint = " The password starts or ends with a space." if secret.password != secret.password.strip() else ""
        raise Invalid(f"{str(error).rstrip('.')}.{hint} Nothing was stored.") from None
    except Unreachable as error:
        raise Unavailable(f"{str(error).rstrip('.')}. Nothing was stored. {_UNTESTED}") from None
    return unread


def _try_imap(secret: Secret, tls: ssl.SSLContext) -> int:
    server, greeted = secret.imap, False
    try:
        imap = IMAPClient(server.host, server.port, ssl=server.security == "tls", ssl_context=tls, timeout=_SECONDS)
        try:
            if server.security == "starttls":
                imap.starttls(tls)
            greeted = True
            _log_in(imap, secret)
            if imap.has_capability("ID"):
                imap.id_({"name": "Postroom"})
            unread = int(imap.folder_status("INBOX", ["UNSEEN"]).get(b"UNSEEN", 0))
            imap.select_folder("INBOX", readonly=True)  # Exchange can take a login, and then refuse this.
            return unread
        finally:
            with contextlib.suppress(OSError):
                imap.shutdown()
    except ssl.SSLCertVerificationError as error:
        cause = f"its certificate is not trusted ({error.verify_message}); POSTROOM_CA_FILE adds a private CA"
        raise Unreachable(f"The IMAP server {server} cannot be used: {cause}") from None
    except (OSError, IMAPClientError) as error:
        said = str(error).replace(secret.password, "[hidden]")[:300]
        if greeted and not isinstance(error, OSError | IMAPClientAbortError):
            raise LoginRefused(f"{server} refused the IMAP login: {said}") from None
        raise Unreachable(f"The IMAP server {server} cannot be used: {said}") from None


def _log_in(imap: IMAPClient, secret: Secret) -> None:
    if secret.auth == "xoauth2":
        imap.oauth2_login(secret.login, secret.password)
    elif secret.auth == "oauthbearer":
        imap.oauthbearer_login(secret.login, secret.password)
    elif imap.has_capability("AUTH=PLAIN") or not (secret.login + secret.password).isascii():
        imap.plain_login(secret.login, secret.password)
    else:
        imap.login(secret.login, secret.password)
