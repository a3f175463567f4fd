"""Make the wall clock of a running service jump. Its monotonic clock goes on as before, as it does on a real machine.

`fork_server.py` calls `follow_jumps` in each service, and a test calls `set_clock`.
"""

import ctypes
import gc
import os
import signal
import time
from datetime import datetime
from pathlib import Path


def set_clock(process, seconds):
    """From now on, the clock of this process of the stack is `seconds` ahead of the machine's."""
    draft = process.log_file.with_name(f"{process.pid}.draft")
    draft.write_text(str(seconds))
    draft.replace(draft.with_suffix(".clock"))
    os.kill(process.pid, signal.SIGUSR1)


def follow_jumps():
    real_time, file = time.time, Path(f"{os.getpid()}.clock").absolute()

    def jump(*_):
        seconds = float(file.read_text())
        time.time = lambda: real_time() + seconds
        # `datetime.now` is in C, and its class is read-only. A subclass would not reach the modules that have it.
        [attributes] = gc.get_referents(vars(datetime))
        attributes["now"] = classmethod(lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))

    signal.signal(signal.SIGUSR1, jump)
