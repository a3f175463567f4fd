"""Stacks for tests: each in a folder of its own, and watched for faults."""

import asyncio
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from postroom.dev.stack import SERVICES, Stack, StackOptions
from tests.support import fork_server
from tests.support.core import create_stores
from tests.support.faults import Faults

RUNNING = []
"""The stacks that are up now."""


@contextmanager
def running_stack(folder, services=SERVICES, *, forked="PYTEST_VERSION" in os.environ, **options):
    """`services` is a list of names, or replicas by name. The other options are those of StackOptions.

    A `forked` service starts quickly, but its memory is not what it is in production.
    """
    if not isinstance(services, dict):
        services = dict.fromkeys(services, 1)
    stack = Stack(folder, StackOptions(services, **options), fork_server.popen if forked else subprocess.Popen)
    stack.faults = Faults(stack)
    try:
        stack.launch()
        if not services.get("policy"):
            with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
                thread.submit(asyncio.run, create_stores(stack)).result()
        stack.wait_until_ready()
        RUNNING.append(stack)
        yield stack
    finally:
        if stack in RUNNING:
            RUNNING.remove(stack)
        stack.close(drain=False)
        for bulky in ("nats", "vault", "mail"):  # The logs stay, for as long as pytest keeps the folder.
            shutil.rmtree(folder / bulky, ignore_errors=True)
    faults = stack.faults.take()
    assert not faults, "\n\n".join(faults)
