"""A layout that takes little time to find, since a session needs one for each new size."""

from __future__ import annotations

from collections.abc import Sequence

from snugnet.plan.arena.layout import ArenaLayout, Need
from snugnet.plan.blocks import ALIGNMENT
from snugnet.plan.schedule import Schedule

_MOST_BYTES_BY_SIZE = 32 << 20
"""No cache keeps more, so beyond this the smallest arena is the best."""


def quick_layout(schedule: Schedule) -> ArenaLayout:
    """The tensors, of which none that are alive together overlap, and then scratch for each thread."""
    lifetimes, calls = schedule.program.lifetimes, [call for own in schedule.calls for call in own]
    needs = [Need(schedule.root_bytes[root], *span) for root, span in lifetimes.items()]
    threads = max((call.threads for call in calls), default=1)
    offsets, end = allocate_by_size(needs) if threads > 1 else allocate(needs)
    if threads > 1 and end > _MOST_BYTES_BY_SIZE:
        offsets, end = allocate(needs)
    scratch = max((call.scratch for call in calls), default=0)
    scratch += -scratch % ALIGNMENT
    schedule.check_memory(size := end + threads * scratch)
    return ArenaLayout(
        dict(zip(lifetimes, offsets, strict=True)), [end] * len(schedule.calls), scratch, size, ALIGNMENT
    )


def allocate(needs: Sequence[Need], alignment: int = ALIGNMENT) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size. The largest are placed first, each as low as it fits."""
    taken: list[list[tuple[int, int]]] = [[] for _ in range(1 + max((need.last for need in needs), default=0))]
    offsets, total = [0] * len(needs), 0
    for index in sorted(range(len(needs)), key=lambda index: -needs[index].size):
        size, first, last = needs[index]
        size += -size % alignment
        layers, offset = taken[first : last + 1], 0
        for start, stop in sorted({span for layer in layers for span in layer}):
            if start >= offset + size:
                break
            offset = max(offset, stop)
        for layer in layers:
            layer.append((offset, offset + size))
        offsets[index], total = offset, max(total, offset + size)
    return offsets, total


def allocate_by_size(needs: Sequence[Need]) -> tuple[list[int], int]:
    """As `allocate`, but only buffers of one size take each other's place. `needs` are ordered by their first layer.

    Threads cut equal buffers at equal places, so each then writes where its own cache has the lines already.
    """
    places: dict[int, list[list[int]]] = {}
    offsets, total = [], 0
    for size, first, last in needs:
        place = next((place for place in places.setdefault(size, []) if place[1] < first), None)
        if place is None:
            places[size].append(place := [total, last])
            total += size + -size % ALIGNMENT
        place[1] = last
        offsets.append(place[0])
    return offsets, total
