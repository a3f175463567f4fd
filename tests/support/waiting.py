"""Wait for a condition, never for a fixed time."""

import asyncio
import inspect
import time

TIMEOUT = 45
"""An upper bound for a busy machine. No passing test waits this long."""


async def eventually(check, timeout=TIMEOUT, interval=None):
    """Call `check` (plain or async) until it returns something true, and return that.

    An AssertionError counts as "not yet", and is raised if it is the last word. With no `interval`, a long wait
    asks less often.
    """
    began = time.monotonic()
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > began + timeout:
                raise
        await asyncio.sleep(interval or min(0.05 + (time.monotonic() - began) / 20, 0.25))
