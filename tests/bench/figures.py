"""The benchmark's arithmetic. No I/O."""

import math
import statistics
from typing import NamedTuple


class Ratio(NamedTuple):
    """A figure of Postroom's over the same figure of the baseline's."""

    figure: str
    title: str
    bound: float
    more_is_better: bool = False

    def is_met(self, value: float | None) -> bool:
        return value is not None and (value >= self.bound if self.more_is_better else value <= self.bound)

    @property
    def demand(self) -> str:
        return f"{'≥' if self.more_is_better else '≤'} {self.bound:g}"


RATIOS = {
    "cpu_per_mail": Ratio("cpu_ms_per_mail", "CPU per mail in a burst, ms", 1),
    "mails_per_second": Ratio("mails_per_second", "Mails per second in a burst", 1, more_is_better=True),
    "memory_per_mailbox": Ratio("kb_per_mailbox", "Memory per added mailbox, KB", 0.8),
    "peak_memory": Ratio("peak_mb", "Peak memory in the burst, MB", 0.8),
    "p99_latency": Ratio("p99_ms", "p99 from notice to agent, ms", 1),
    "get_message": Ratio("get_message_ms", "get_message at a 20 ms round trip, ms", 1),
}


def percentile(values: list[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def latencies(seconds: list[float]) -> dict[str, float]:
    return {f"p{percent}_ms": 1000 * percentile(seconds, percent) for percent in (50, 99)}


def medians(rounds: list[dict]) -> dict:
    """The median of each figure, however deeply it is nested."""
    return {
        name: (medians if isinstance(first, dict) else statistics.median)([each[name] for each in rounds])
        for name, first in rounds[0].items()
    }


def ratios(ours: dict, theirs: dict) -> dict[str, float | None]:
    """Those that both were measured for. A difference of two readings can be noise below zero, and then has none."""
    pairs = {name: (ours.get(ratio.figure), theirs.get(ratio.figure)) for name, ratio in RATIOS.items()}
    return {name: pair[0] / pair[1] if min(pair) > 0 else None for name, pair in pairs.items() if None not in pair}


def drift(samples: list[float]) -> float:
    """The last third's median over the middle third's. The first third is left for pools and caches to fill."""
    third = len(samples) // 3
    return statistics.median(samples[-third:]) / statistics.median(samples[-2 * third : -third])


def rounded(figures):
    """With no more digits than a measurement can vouch for."""
    if isinstance(figures, dict):
        return {name: rounded(value) for name, value in figures.items()}
    if isinstance(figures, list):
        return [rounded(value) for value in figures]
    return float(f"{figures:.4g}") if isinstance(figures, float) else figures
