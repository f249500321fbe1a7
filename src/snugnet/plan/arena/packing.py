"""Offsets in an arena as small as a search can make it, where some buffers may run into each other."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

from snugnet.plan.arena.layout import Need

Leads = Mapping[tuple[int, int], int]
"""For an output and an input, by their numbers: they may overlap if the output starts this much earlier, or more."""
Aliases = Collection[tuple[int, int]]
"""The outputs and inputs that may also start at the very same byte."""

_MOST_ROUNDS = 600
_MOST_VISITS = 1_000_000


def crowding(needs: Sequence[Need], leads: Leads) -> list[int]:
    """The bytes that each layer needs, however the buffers are placed."""
    totals = [0] * (1 + max((need.last for need in needs), default=0))
    for size, first, last in needs:
        for layer in range(first, last + 1):
            totals[layer] += size
    saved: dict[int, int] = defaultdict(int)
    for (output, source), lead in leads.items():
        saved[output] += max(0, min(needs[output].size - lead, needs[source].size))
    for output, count in saved.items():
        totals[needs[output].first] -= min(count, needs[output].size)
    return totals


class _Packer:
    """Buffers are placed in some order, each as low as it fits. Every best packing comes from some order."""

    def __init__(self, needs: Sequence[Need], leads: Leads, aliases: Aliases) -> None:
        self.sizes = [need.size for need in needs]
        alive = defaultdict(list)
        for number, (_, first, last) in enumerate(needs):
            for layer in range(first, last + 1):
                alive[layer].append(number)
        self.rivals: list[list[tuple[int, int, int]]] = [[] for _ in needs]
        """The other buffer, and how far this one must start below it or else above it."""
        for one, other in sorted({pair for numbers in alive.values() for pair in combinations(numbers, 2)}):
            below, above = (min(leads.get(p, self.sizes[p[0]]), self.sizes[p[0]]) for p in ((one, other), (other, one)))
            may_coincide = (one, other) in aliases or (other, one) in aliases
            for low, high in [(below, 0), (0, above)] if may_coincide else [(below, above)]:
                self.rivals[one].append((other, low, high))
                self.rivals[other].append((one, high, low))

    def ends(self, order: Sequence[int]) -> list[int]:
        offsets = [-1] * len(order)
        for number in order:
            offset, rivals = 0, self.rivals[number]
            for start, stop in sorted((at - low, at + high) for n, low, high in rivals if (at := offsets[n]) >= 0):
                if start >= offset:
                    break
                offset = max(offset, stop)
            offsets[number] = offset
        return [offset + size for offset, size in zip(offsets, self.sizes, strict=True)]


def pack(needs: Sequence[Need], leads: Leads, aliases: Aliases = ()) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size. Offsets are sums of sizes and leads, so they share their alignment.

    From the best of a few plain orders, a buffer near one that sticks out is moved at random, while that does no harm.
    """
    packer, chance = _Packer(needs, leads, aliases), random.Random(0)
    bound = max(crowding(needs, {**leads, **dict.fromkeys(aliases, 0)}))

    def trial(order: list[int]) -> tuple[int, list[int], list[int]]:
        ends = packer.ends(order)
        return sum((end - bound) ** 2 for end in ends if end > bound), order, ends

    by_size = sorted(range(len(needs)), key=lambda n: -needs[n].size)
    excess, order, ends = min(map(trial, (by_size, sorted(by_size, key=lambda n: -needs[n].first))))
    best = ends
    for _ in range(min(_MOST_ROUNDS, _MOST_VISITS // (1 + sum(map(len, packer.rivals))))):
        if not excess:
            break
        moved, changed = chance.choice([n for n, end in enumerate(ends) if end > bound]), order.copy()
        for _ in range(chance.randint(1, 3)):
            for _ in range(chance.randint(0, 2)):
                moved = chance.choice(packer.rivals[moved])[0]
            changed.remove(moved)
            neighbour = changed.index(chance.choice(packer.rivals[moved])[0])
            changed.insert(chance.choice([0, neighbour, neighbour + 1, len(changed)]), moved)
        if (outcome := trial(changed))[0] <= excess:
            excess, order, ends = outcome
            best = min(best, ends, key=max)
    return [end - need.size for end, need in zip(best, needs, strict=True)], max(best, default=0)
