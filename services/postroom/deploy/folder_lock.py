"""A private folder that one process at a time writes to."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from postroom.contract.errors import Conflict


@contextlib.contextmanager
def locked(folder: Path, rival: str) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"{rival} is writing to {folder}.") from None
        yield
