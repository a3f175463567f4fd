import socket
import struct
import threading

import pytest
import uvloop

from postroom.contract.errors import Unavailable
from postroom.runtime.oidc import IdentityProvider, OidcSettings

RESETS = 50
"""A reset has to fall just after the connect, which only some do."""


def test_a_provider_that_resets_new_connections_is_unavailable_under_uvloop():
    def reset_each():
        for _ in range(RESETS):
            with listener.accept()[0] as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def ask():
        for _ in range(RESETS):
            with pytest.raises(Unavailable, match="cannot be reached"):
                await provider.endpoints()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        provider = IdentityProvider(f"http://127.0.0.1:{listener.getsockname()[1]}", OidcSettings())
        threading.Thread(target=reset_each, daemon=True).start()
        uvloop.run(ask())
