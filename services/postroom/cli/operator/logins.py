"""Try a secret's logins, to read and to send, from this machine, before it replaces one that works."""

import contextlib
import ssl
from pathlib import Path

from postroom.cli.session import local_stack
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Invalid, Unavailable
from postroom.runtime.secret import Secret
from postroom.runtime.tls import trusting
from postroom.sender.connector import Connector
from postroom.sender.transport import LoginRefused, Unreachable
from postroom.worker.imap import faults
from postroom.worker.imap.folders import INBOX
from postroom.worker.imap.login import Dialler
from postroom.worker.imap.query import unread_query

_SECONDS = 20
_UNTESTED = "If only the fleet can reach it, add --no-test."


def provider_tls(settings: ClientSettings) -> ssl.SSLContext:
    stack = local_stack(settings)
    ca_file = settings.get("CA_FILE") or (stack["mail"]["ca_file"] if stack else None)
    return trusting(Path(ca_file) if ca_file else None)


async def try_logins(secret: Secret, tls: ssl.SSLContext) -> int:
    """How many mails in INBOX are unread. Raises `Invalid` for a refused login, and else `Unavailable`."""
    try:
        unread = await _count_unread(secret, tls)
        if secret.transport_error:
            raise LoginRefused(secret.transport_error)
        if login := secret.transport_login:
            await (await Connector(tls, _SECONDS).open(login)).close()
    except (LoginRefused, faults.LoginRefused) as error:
        hint = " The password starts or ends with a space." if secret.password != secret.password.strip() else ""
        raise Invalid(f"{str(error).rstrip('.')}.{hint} Nothing was stored.") from None
    except (Unreachable, faults.ServerFault) as error:
        raise Unavailable(f"{str(error).rstrip('.')}. Nothing was stored. {_UNTESTED}") from None
    return unread


async def _count_unread(secret: Secret, tls: ssl.SSLContext) -> int:
    with contextlib.closing(await Dialler(tls, _SECONDS, logins_per_second=1).open(secret, tenant="")) as connection:
        await connection.open(INBOX)  # Exchange can take a login, and then refuse this.
        return sum([len(matches.uids) async for matches in connection.search(unread_query(None))])
