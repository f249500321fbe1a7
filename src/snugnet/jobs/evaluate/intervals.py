"""95% confidence intervals, from sums whose size does not grow with the data."""

from __future__ import annotations

import math
import random
from collections.abc import Callable

import numpy as np

from snugnet.ir import Array

Interval = tuple[float, float]

_Z = 1.959964
_GROUPS = 100
_FEWEST = 5
"""With fewer samples, their spread says too little."""


def of_share(hits: int, count: int) -> Interval:
    """Wilson's, which holds near 0 and 1 too."""
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return centre - half if hits else 0.0, centre + half if hits < count else 1.0


def of_paired_drop(lost: int, gained: int, count: int) -> Interval:
    """Agresti and Min's, for two shares of the same samples. Only those on which the models differ widen it."""
    changed, total = lost + gained + 1, count + 2
    centre, half = (lost - gained) / total, _Z * math.sqrt(changed - (lost - gained) ** 2 / total) / total
    return max(centre - half, -1.0), min(centre + half, 1.0)


class GroupedSums:
    """Sums over samples, kept apart for up to a hundred groups of them, for a jackknife of any function of the sums.

    The pixels of one image go together, so a mask's interval must come from how whole images differ.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._sums = np.zeros((_GROUPS, *shape))
        self._lots = random.Random(0)
        self.count = 0

    def add(self, amounts: Array | list[float]) -> None:
        # By lot, since data that repeats its classes in turn would otherwise give each group one class.
        self._sums[self.count if self.count < _GROUPS else self._lots.randrange(_GROUPS)] += amounts
        self.count += 1

    def estimate(self, statistic: Callable[[Array], float]) -> tuple[float, Interval | None]:
        groups, total = min(self.count, _GROUPS), self._sums.sum(0)
        with np.errstate(all="ignore"):
            value = float(statistic(total))
            if groups < _FEWEST:
                return value, None
            spread = np.std([statistic(total - group) for group in self._sums[:groups]]) * math.sqrt(groups - 1)
        half = _student(groups - 1) * float(spread)
        return value, (value - half, value + half) if math.isfinite(half) else None


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t, by its expansion in 1 / freedom. From 4 on it is within 0.3%."""
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return float(sum(term / freedom**power for power, term in enumerate(terms)))
