"""What the event loop takes from a socket in one turn."""

import select
import socket

import pytest

from postroom.worker.imap.buffered_socket import BufferedSocket
from postroom.worker.imap.faults import Broken


def test_a_servers_last_words_are_taken_in_before_its_close_is_raised():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        stream = BufferedSocket(client, timeout=30)
        client.setblocking(False)
        with server.accept()[0] as accepted:
            assert not stream.drain()
            accepted.sendall(b"* BYE Going down\r\n")
        select.select([client], [], [], 30)
        assert stream.drain()
        assert stream.buffer == b"* BYE Going down\r\n"
        select.select([client], [], [], 30)
        with pytest.raises(Broken):
            stream.drain()
