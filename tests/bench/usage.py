"""What processes use, read from outside. A process is always counted with all its descendants."""

import asyncio
import contextlib
import time

import psutil

MB = 10**6
SAMPLE_SECONDS = 0.1


def family(pids: list[int]) -> list[psutil.Process]:
    parents = [psutil.Process(pid) for pid in pids]
    return parents + [child for parent in parents for child in parent.children(recursive=True)]


def _total(processes: list[psutil.Process], read) -> float:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += read(process)
    return total


def cpu_seconds(pids: list[int]) -> float:
    """User and system time, with that of the children that have ended."""
    return _total(family(pids), lambda process: sum(process.cpu_times()[:4]))


def event_loop_seconds(pid: int) -> float:
    """The CPU time of a service's main thread. Only Linux numbers that thread like the process."""
    return sum(each.user_time + each.system_time for each in psutil.Process(pid).threads() if each.id == pid)


def memory_mb(pids: list[int]) -> float:
    """Resident memory. Pages that processes share are counted for each, which is against whoever has more of them."""
    return _total(family(pids), lambda process: process.memory_info().rss) / MB


def proportional_mb(pids: list[int]) -> float:
    """As `memory_mb`, but a shared page is divided among its users. Only Linux can tell."""
    return _total(family(pids), lambda process: getattr(info := process.memory_full_info(), "pss", info.rss)) / MB


def sockets(pids: list[int]) -> int:
    return _total(family(pids), lambda process: len(process.net_connections("tcp")))


class Meter:
    """The time and the CPU time that named groups of processes have taken since it was made."""

    def __init__(self, groups: dict[str, list[int]]) -> None:
        self._groups = groups
        self._before = {name: cpu_seconds(pids) for name, pids in groups.items()}
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def cpu_ms_per(self, count: float) -> dict[str, float]:
        return {name: 1000 * (cpu_seconds(pids) - self._before[name]) / count for name, pids in self._groups.items()}


async def peak_mb(pids: list[int], work: asyncio.Future) -> float:
    """The most memory that they held until the work was done."""
    processes, peak = family(pids), 0  # Looking for children at each sample would take the CPU that is being measured.
    while not work.done():
        peak = max(peak, _total(processes, lambda process: process.memory_info().rss) / MB)
        await asyncio.wait([work], timeout=SAMPLE_SECONDS)
    return max(peak, memory_mb(pids))
