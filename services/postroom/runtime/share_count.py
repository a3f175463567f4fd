"""Count the bytes that one tenant has in one store, from the messages that are really there.

JetStream tells how many messages match a subject, but not their size. So sizes are read once, and summed by slices of
the stream. A stored message never changes, so a slice is read again only when some of its messages have gone.
"""

from contextlib import aclosing
from typing import NamedTuple

from postroom.runtime.bus import Bus
from postroom.runtime.stores import Stream
from postroom.runtime.streams import count_from, last_seq, scan_sizes

_SHORTEST_SLICE = 2000
_SLICES = 64


class Slice(NamedTuple):
    first_seq: int
    last_seq: int
    messages: int
    size: int


async def count_slices(bus: Bus, stream: Stream, tenant: str, known: list[Slice]) -> list[Slice]:
    """The tenant's slices now, oldest first. `known` is the result of an earlier call, or empty."""
    subject, end = stream.subject_of(tenant), await last_seq(bus, stream.name)
    if known and known[-1].last_seq > end:  # The stream was restored from a backup, or made anew.
        known = []
    length = max(sum(each.messages for each in known) // _SLICES, _SHORTEST_SLICE)

    async def read(first: int, last: int) -> list[Slice]:
        found: list[Slice] = []
        async with aclosing(scan_sizes(bus, stream.name, subject, first)) as sizes:
            async for seq, size in sizes:
                if seq > last:
                    break
                _append(found, Slice(seq, seq, 1, size), length)
        return found

    unread = known[-1].last_seq + 1 if known else 1
    slices = await read(unread, end)
    # What is left of a slice is the difference of two counts. Going from the newest slice back, a write between those
    # counts can only hide a removal until the next call. It never makes a whole slice look as if it had lost messages.
    later = await count_from(bus, stream.name, subject, unread) if known else 0
    for each in reversed(known):
        from_here = await count_from(bus, stream.name, subject, each.first_seq)
        if from_here - later >= each.messages:
            slices.insert(0, each)
        elif from_here != later:
            slices[:0] = await read(each.first_seq, each.last_seq)
        later = from_here
    merged: list[Slice] = []
    for each in slices:
        _append(merged, each, length)
    return merged


def _append(slices: list[Slice], new: Slice, length: int) -> None:
    if slices and (last := slices[-1]).messages + new.messages <= length:
        slices[-1] = Slice(last.first_seq, new.last_seq, last.messages + new.messages, last.size + new.size)
    else:
        slices.append(new)
