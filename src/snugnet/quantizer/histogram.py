"""How a tensor's values are distributed."""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Array

_BINS = 8192
_MOST_COUNTED = 1 << 12
"""Of one array's cells."""
_FEWEST_FOR_ALL = 1 << 19
"""Of a tensor's cells, from as many samples as that takes, so that a few samples show their tails whole."""


def some_cells(array: Array, most: int, start: int = 0) -> Array:
    """About so many at most, with a stride that falls on every index of every axis."""
    stride = max(array.size // most, 1)
    while math.gcd(stride, array.size) > 1 and stride > 1:
        stride += 1
    return np.ascontiguousarray(array.reshape(-1)[start % stride :: stride])


class Histogram:
    """Counts over [−reach, reach), where `reach` is a power of two that doubles as larger values come.

    Zeros are left out, since every scale holds them exactly; so are infinities, which none can.
    """

    def __init__(self) -> None:
        self.least = self.greatest = self._reach = 0.0
        self._counts, self._seen = np.zeros(_BINS, np.int64), 0
        self.has_nan = self.has_infinity = False

    def add(self, array: Array) -> None:
        least, greatest = float(array.min(initial=0)), float(array.max(initial=0))
        if not math.isfinite(greatest - least):
            self.has_nan, self.has_infinity = self.has_nan or math.isnan(greatest), True
            return self.add(array[np.isfinite(array)])
        self.least, self.greatest = min(self.least, least), max(self.greatest, greatest)
        self._cover(max(-least, greatest, 2.0**-100))
        cells = some_cells(array, max(_MOST_COUNTED, (_FEWEST_FOR_ALL - self._seen) // 8), self._seen)
        self._seen += cells.size
        self._count(cells, round(array.size / max(cells.size, 1)))
        if cells.size < array.size:
            self._count(np.array([least, greatest], np.float32), 1)

    def _count(self, cells: Array, weight: int) -> None:
        places = cells * np.float32(_BINS / 2 / self._reach) + np.float32(_BINS / 2)
        np.add.at(self._counts, np.minimum(places, _BINS - 1).astype(np.intp), weight)
        self._counts[_BINS // 2] -= weight * np.count_nonzero(cells == 0)

    def _cover(self, magnitude: float) -> None:
        reach = max(self._reach, 2.0 ** math.frexp(magnitude)[1])
        if reach > self._reach > 0:
            merged = self._counts.reshape(-1, int(min(reach / self._reach, _BINS // 2))).sum(1)
            self._counts = np.pad(merged, (_BINS - len(merged)) // 2)
        self._reach = reach

    def points(self) -> tuple[Array, Array]:
        """The centre and the count of each bin that is not empty."""
        (filled,) = self._counts.nonzero()
        centres = (filled + 0.5 - _BINS / 2) * (2 * self._reach / _BINS)
        return centres.clip(self.least, self.greatest), self._counts[filled]
