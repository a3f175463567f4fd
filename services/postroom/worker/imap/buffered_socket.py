"""One socket and its only read buffer, shared by the event loop and by imapclient in a thread, one at a time.

Because no other buffer exists, nothing that the server has said can sit where a parked watcher does not look.
"""

import asyncio
import contextlib
import socket
import ssl
import time

from postroom.worker.imap.faults import Broken, Silent, TooLong

_READ = 65536
_SLOWEST = 16384
"""Bytes a second. A transfer that keeps this pace may outlast the timeout; a trickle may not."""
_LONGEST_LINE = 1_000_000
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_SILENT = "The mail server did not answer in time."
_CLOSED = "The mail server closed the connection."


class BufferedSocket:
    __slots__ = ("_reading_loop", "_timeout", "_waiter", "buffer", "deadline", "sock")

    def __init__(self, sock: socket.socket, timeout: float) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock = sock
        self.buffer = bytearray()
        self._timeout = timeout
        self._waiter: asyncio.Future[bool] | None = None
        self._reading_loop: asyncio.AbstractEventLoop | None = None
        """It goes on watching the socket between two waits, since each change of that is a system call."""
        self.start_deadline()

    def start_deadline(self) -> None:
        """Call it before each command."""
        self.deadline = time.monotonic() + self._timeout

    def cut(self) -> None:
        """End the connection, and wake whoever waits on it. Safe while a thread is using it."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)  # SSLSocket's own would leave the thread in plain text.

    # In a thread.

    def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        if self.buffer:  # RFC 9051 §6.2.1: it would pass for something that the verified server said.
            raise Broken("The mail server sent plain text after agreeing to start TLS.")
        self._block()
        self.sock = context.wrap_socket(self.sock, server_hostname=host)

    def read(self, size: int) -> bytes:
        while len(self.buffer) < size:
            self._read_more()
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data

    def readline(self) -> bytes:
        while (end := self.buffer.find(b"\n")) < 0:
            self._read_more()
        return self.read(end + 1)

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _READ):
            self._block()
            try:
                self.sock.sendall(data[start : start + _READ])
            except OSError as error:
                raise lost(error) from None
            self._progress(min(_READ, len(data) - start))

    def _read_more(self) -> None:
        if len(self.buffer) > _LONGEST_LINE:
            raise TooLong
        self._block()
        self._receive()

    def _block(self) -> None:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise Silent(_SILENT)
        self.sock.settimeout(left)

    # On the event loop.

    def drain(self) -> bool:
        """Take in what has come, without waiting. Says whether there was anything.

        TLS gives one record at a time, and a turn of the event loop for each would cost more than reading it.
        """
        before = len(self.buffer)
        try:
            while len(self.buffer) < before + _READ:
                self._receive()
        except _WOULD_BLOCK:
            pass
        except Broken:
            if len(self.buffer) == before:  # Else the server's last words come first, and the next call raises.
                raise
        return len(self.buffer) > before

    async def receive(self) -> None:
        """Take in more of an answer that the server owes."""
        while True:
            await self.readable(self.deadline)
            if self.drain():
                return
            if time.monotonic() >= self.deadline:
                raise Silent(_SILENT)

    async def readable(self, until: float) -> bool:
        """Park the socket until it has something. False if the time came first, or `interrupt`."""
        if isinstance(self.sock, ssl.SSLSocket) and self.sock.pending():
            return True
        if not self._reading_loop:
            number, self._reading_loop = self._number(), asyncio.get_running_loop()
            self._reading_loop.add_reader(number, self._on_readable)
        return await self._wait(until)

    def interrupt(self) -> None:
        self._wake(False)

    async def write(self, data: bytes) -> None:
        while data:
            try:
                data = data[self.sock.send(data) :]
            except _WOULD_BLOCK:
                if time.monotonic() >= self.deadline:
                    raise Silent(_SILENT) from None
                await self._writable()
            except OSError as error:
                raise lost(error) from None

    def close(self) -> None:
        self.interrupt()
        self._stop_reading()  # The number may be given to another socket before the waiter wakes.
        if self._waiter and self.sock.fileno() >= 0:
            self._waiter.get_loop().remove_writer(self.sock.fileno())
        self.sock.close()

    async def _writable(self) -> None:
        loop = asyncio.get_running_loop()
        self._stop_reading()
        loop.add_writer(number := self._number(), self._wake, True)
        try:
            await self._wait(self.deadline)
        finally:
            if self.sock.fileno() >= 0:
                loop.remove_writer(number)

    async def _wait(self, until: float) -> bool:
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = loop.call_later(until - time.monotonic(), self._wake, False)
        try:
            return await self._waiter
        finally:
            self._waiter = None
            timer.cancel()

    def _number(self) -> int:
        if (number := self.sock.fileno()) < 0:
            raise Broken("The connection was closed.")
        return number

    def _on_readable(self) -> None:
        if self._waiter:
            self._wake(True)
        else:  # Else the loop would spin until somebody reads.
            self._stop_reading()

    def _stop_reading(self) -> None:
        if loop := self._reading_loop:
            self._reading_loop = None
            loop.remove_reader(self.sock.fileno())

    def _wake(self, is_ready: bool) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(is_ready)

    def _receive(self) -> None:
        try:
            data = self.sock.recv(_READ)
        except _WOULD_BLOCK:
            raise
        except OSError as error:
            raise lost(error) from None
        if not data:
            raise Broken(_CLOSED)
        self.buffer += data
        self._progress(len(data))

    def _progress(self, size: int) -> None:
        self.deadline = min(self.deadline + size / _SLOWEST, time.monotonic() + self._timeout)


def lost(error: OSError) -> Broken:
    if isinstance(error, TimeoutError):
        return Silent(_SILENT)
    return Broken(f"The connection to the mail server failed: {error.strerror or type(error).__name__}.")
