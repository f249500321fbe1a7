"""Winograd's minimal filtering along one axis: m outputs of r taps from m + r − 1 products, not m · r.

A stride, a transposition or a long filter comes down to several such pieces, each over some inputs and taps.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from snugnet.codegen.kernel import ceil_div
from snugnet.codegen.kernels.floats.vectors import fma
from snugnet.codegen.language import Expr
from snugnet.ir import Array

MOST_TAPS = 3
_ROOT = math.sqrt(2)
_POINTS: dict[int, tuple[float, ...]] = {
    3: (0, 1),
    4: (0, 1, -1),
    5: (0, 1, -1, 0.5),
    6: (0, 1 / _ROOT, -1 / _ROOT, _ROOT, -_ROOT),
}
"""For so many products, the points besides infinity. Those near 1 and −1 lose the fewest digits."""


def _weighted(factors: Iterable[float], values: Iterable[Expr]) -> Expr:
    terms = [(round(float(factor), 12), value) for factor, value in zip(factors, values, strict=False)]
    (factor, total), *others = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in others:
        total = total + value if factor == 1 else total - value if factor == -1 else fma(value, factor, total)
    return total


def _with_roots(roots: Iterable[float]) -> list[float]:
    """The coefficients of that polynomial, the constant first."""
    return list(np.polynomial.polynomial.polyfromroots(list(roots)))


class Piece(NamedTuple):
    """outputs[i] gains the sum over t of taps[t] · inputs[i + t]. With one tap, nothing is transformed."""

    inputs: tuple[int, ...]
    taps: tuple[int, ...]
    outputs: tuple[int, ...]

    def tap_matrix(self) -> list[list[float]]:
        """The factor of each tap in each product."""
        if len(self.taps) == 1:
            return [[1]] * len(self.inputs)
        points, powers = _POINTS[len(self.inputs)], range(len(self.taps))
        rows = [[p**n / math.prod(p - q for q in points if q != p) for n in powers] for p in points]
        return [*rows, [n == powers[-1] for n in powers]]

    def spread(self, values: list[Expr]) -> list[Expr]:
        if len(self.taps) == 1:
            return values
        points, cells = _POINTS[len(values)], dict[float, Expr]()
        for point in points:
            if point <= 0 or -point not in points:
                continue
            # A point and its opposite share two sums.
            shared = _with_roots(other for other in points if abs(other) != point)
            pair = _weighted(shared, values[1:]), _weighted(shared, values)
            cells |= {each: _weighted((1, each), pair) for each in (point, -point)}
        return [
            cells[point] if point in cells else _weighted(_with_roots(q for q in points if q != point), values)
            for point in (*points, math.inf)
        ]

    def collect(self, cells: list[Expr]) -> list[Expr]:
        if len(self.taps) == 1:
            return cells
        own = dict(zip(_POINTS[len(cells)], cells, strict=False))
        by_parity = {
            point: (cell + own[-point], cell - own[-point]) if point and -point in own else (cell, cell)
            for point, cell in own.items()
            if point >= 0
        }
        return [
            _weighted(
                [*(point**n for point in by_parity), n == len(self.outputs) - 1],
                [*(pair[n % 2] for pair in by_parity.values()), cells[-1]],
            )
            for n in range(len(self.outputs))
        ]


class Filtering(NamedTuple):
    """From tile to tile the input advances by `step` cells. With a dilation of `gap`, that many tiles interleave."""

    pieces: tuple[Piece, ...]
    step: int
    gap: int = 1

    @classmethod
    def of(cls, outputs: int, taps: int, stride: int, gap: int) -> Filtering:
        """For a convolution."""
        pieces = []
        for phase in range(stride):
            own = range(phase, taps, stride)
            for part in np.array_split(own, ceil_div(len(own), MOST_TAPS)):
                inputs = range(part[0], part[-1] + outputs * stride, stride)
                pieces.append(Piece(tuple(inputs), tuple(part.tolist()), tuple(range(outputs))))
        return cls(tuple(pieces), outputs * stride, gap)

    @property
    def inputs(self) -> int:
        return 1 + max(piece.inputs[-1] for piece in self.pieces)

    @property
    def cells(self) -> int:
        return sum(len(piece.inputs) for piece in self.pieces)

    @property
    def outputs(self) -> int:
        return 1 + max(piece.outputs[-1] for piece in self.pieces)

    def tiles(self, output_size: int) -> int:
        return self.gap * ceil_div(output_size, self.outputs * self.gap)

    def tap_matrix(self, taps: int) -> Array:
        """[cells, taps]."""
        parts = [np.array(piece.tap_matrix()) @ np.eye(taps)[list(piece.taps)] for piece in self.pieces]
        return np.concatenate(parts)

    def spread(self, values: Sequence[Expr]) -> list[Expr]:
        """From a tile's inputs to its cells."""
        return [cell for piece in self.pieces for cell in piece.spread([values[n] for n in piece.inputs])]

    def collect(self, cells: Sequence[Expr]) -> list[Expr]:
        """From the cells' products to the tile's outputs."""
        totals: dict[int, Expr] = {}
        waiting = iter(cells)
        for piece in self.pieces:
            for output, value in zip(piece.outputs, piece.collect([next(waiting) for _ in piece.inputs]), strict=True):
                totals[output] = totals[output] + value if output in totals else value
        return [totals[output] for output in range(self.outputs)]
