"""Hand out loopback ports that stay free while their server is down."""

import random
import socket
from collections.abc import Mapping

from postroom.dev.errors import StackError

LOOPBACK = "127.0.0.1"
# Below the range that the kernel gives to outgoing connections, one of which could take a port during a restart.
CHOICES = range(15000, 32000)
ATTEMPTS = 200


class Ports:
    """Ports by name. Each is reserved by holding the UDP port of the same number, which other stacks respect."""

    def __init__(self, preferred: Mapping[str, int]) -> None:
        self.chosen: dict[str, int] = {}
        self._preferred = dict(preferred)
        self._reservations: list[socket.socket] = []

    def __getitem__(self, name: str) -> int:
        if name not in self.chosen:
            candidates = random.SystemRandom().sample(CHOICES, ATTEMPTS)
            if name in self._preferred:
                candidates.insert(0, self._preferred[name])
            port = next(filter(self._reserve, candidates), None)
            if port is None:
                raise StackError(f"There is no free port between {CHOICES.start} and {CHOICES.stop}.")
            self.chosen[name] = port
        return self.chosen[name]

    def release(self) -> None:
        while self._reservations:
            self._reservations.pop().close()

    def _reserve(self, port: int) -> bool:
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((LOOPBACK, port))
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            reservation.close()
            return False
        self._reservations.append(reservation)
        return True


def accepts(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True
