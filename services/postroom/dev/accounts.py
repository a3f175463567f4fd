"""Logins on the local mail server. Every address has one, with the common password unless it was given its own."""

import os
import time
from base64 import b64decode
from pathlib import Path
from urllib.parse import quote

from postroom.dev.dovecot_config import encode_password


def login_name(address: str) -> str:
    """The name of an address's mailbox. Dovecot's LMTP takes only ASCII, so anything else is spelled in it."""
    local, at, domain = address.lower().rpartition("@")
    return quote(local, safe="!#$%&'*+-/=?^_`{|}~.") + at + domain.encode("idna").decode()


class Passwords:
    """The mailboxes that have a password of their own, in a passwd-file that Dovecot and the SMTP server share."""

    def __init__(self, file: Path, common: str) -> None:
        self._file = file
        self._common = common

    def accepts(self, login: str, password: str) -> bool:
        return encode_password(password) == self._read().get(login.lower(), encode_password(self._common))

    def of(self, address: str) -> str:
        own = self._read().get(login_name(address))
        return self._common if own is None else b64decode(own).decode()

    def set(self, address: str, password: str) -> None:
        entries = {**self._read(), login_name(address): encode_password(password)}
        # Dovecot notices a change by the file's time, in whole seconds.
        stamp = max(time.time(), self._file.stat().st_mtime + 1)
        draft = self._file.with_suffix(".new")
        draft.write_text("".join(f"{login}:::::::noauthenticate own={own}\n" for login, own in entries.items()))
        os.utime(draft, (stamp, stamp))
        draft.replace(self._file)

    def _read(self) -> dict[str, str]:
        lines = self._file.read_text().splitlines()
        return {line.partition(":")[0]: line.partition(" own=")[2] for line in lines}
