"""Offsets in one arena, such that buffers that are alive together never overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

ALIGNMENT = 64


class Need(NamedTuple):
    """So many bytes, from the first step to the last."""

    size: int
    first: int
    last: int


def allocate(needs: Sequence[Need], alignment: int = ALIGNMENT) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size. The largest are placed first, each as low as it fits."""
    taken: list[list[tuple[int, int]]] = [[] for _ in range(1 + max((need.last for need in needs), default=0))]
    offsets, total = [0] * len(needs), 0
    for index in sorted(range(len(needs)), key=lambda index: -needs[index].size):
        size, first, last = needs[index]
        size += -size % alignment
        steps, offset = taken[first : last + 1], 0
        for start, stop in sorted({span for step in steps for span in step}):
            if start >= offset + size:
                break
            offset = max(offset, stop)
        for step in steps:
            step.append((offset, offset + size))
        offsets[index], total = offset, max(total, offset + size)
    return offsets, total


def allocate_by_size(needs: Sequence[Need]) -> tuple[list[int], int]:
    """As `allocate`, but only buffers of one size take each other's place. `needs` are ordered by their first step.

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
