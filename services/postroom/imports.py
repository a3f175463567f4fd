"""Keep a library from loading an optional one that Postroom does not use it with, which would stay in memory."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def without_module(name: str) -> Iterator[None]:
    """Inside the block the module seems not to be installed, unless it is loaded already."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[name] is None:
            del sys.modules[name]
