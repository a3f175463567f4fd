"""imapclient on a BufferedSocket. Every private part of imapclient and imaplib that Postroom touches is in this module.

imaplib keeps its own read buffer, in another place from Python 3.14 on. It is never given one here.
"""

import imaplib
import ssl
from functools import lru_cache
from typing import Any, AnyStr

from imapclient import IMAPClient

from postroom.worker.imap.buffered_socket import BufferedSocket


@lru_cache(maxsize=64)
def _shared(capabilities: tuple[AnyStr, ...]) -> tuple[AnyStr, ...]:
    """One copy for all the connections to a server. A copy each would be a twentieth of what a mailbox costs."""
    return capabilities


class _Protocol(imaplib.IMAP4):
    # imaplib would choose a random prefix for its tags, and compile and keep a pattern for each connection.
    tagpre = property(lambda _: b"POST", lambda *_: None)

    def __init__(self, stream: BufferedSocket) -> None:
        self._stream = stream
        super().__init__()

    def open(self, host: str = "", port: int = 0, timeout: float | None = None) -> None:
        self.sock = self._stream.sock

    def read(self, size: int) -> bytes:
        return self._stream.read(size)

    def readline(self) -> bytes:
        return self._stream.readline()

    def send(self, data: Any) -> None:
        self._stream.send(data)

    def shutdown(self) -> None:
        self._stream.cut()

    def _get_capabilities(self) -> None:
        super()._get_capabilities()  # type: ignore[misc]
        self.capabilities = _shared(self.capabilities)

    def _log(self, line: str) -> None:
        """imaplib would keep the last ten lines, and with them the password."""


class Client(IMAPClient):  # type: ignore[misc]
    """Folder names go in and come out as the server writes them."""

    def __init__(self, stream: BufferedSocket) -> None:
        self._stream = stream
        super().__init__("", ssl=False)
        self._imap.debug = 0  # imapclient turns on a trace that formats every byte.
        self.folder_encode = False

    def _create_IMAP4(self) -> _Protocol:
        return _Protocol(self._stream)

    def _set_read_timeout(self) -> None:
        """The BufferedSocket has one deadline for a whole answer."""

    def _normalise_capabilites(self, raw_response: bytes) -> tuple[bytes, ...]:  # So spelled in imapclient.
        return _shared(super()._normalise_capabilites(raw_response))

    @property
    def is_logged_in(self) -> bool:
        return bool(self._imap.state != "NONAUTH")

    def upgrade(self, context: ssl.SSLContext, host: str) -> None:
        """STARTTLS. What the server offered before it is forgotten."""
        self._checkok("starttls", *self._imap._simple_command("STARTTLS"))
        self._stream.start_tls(context, host)
        self._imap.sock = self._stream.sock
        self.forget()
        self._imap._get_capabilities()

    def assume_selected(self) -> None:
        """Folders are selected on the event loop, where imaplib does not see it."""
        self._imap.state = "SELECTED"

    def code(self, name: str) -> str:
        """The argument of a response code, such as COPYUID, whether it came tagged or untagged. Several are joined."""
        found = self._imap.untagged_responses.pop(name, ())
        return "\n".join(each.decode(errors="replace") for each in found)

    def forget(self) -> None:
        """Drop the untagged responses, which imaplib would gather for ever."""
        self._imap.untagged_responses.clear()
        self._imap.mo = None
