"""Kill the processes and remove the scratch folders of a stack whose owner died without stopping it.

Run as a script. Its input names what exists (`+123`, a process group; `+/path`, a folder) and what is gone (`-123`).
The input ends when the owner does, however that happens.
"""

import contextlib
import os
import shutil
import signal
import sys


def main() -> None:
    left: set[str] = set()
    for line in sys.stdin:
        (left.add if line.startswith("+") else left.discard)(line[1:].rstrip("\n"))
    for group in filter(str.isdigit, left):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(group), signal.SIGKILL)
    for folder in left:
        if not folder.isdigit():
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
