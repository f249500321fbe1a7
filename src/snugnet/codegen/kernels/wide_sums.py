"""Sums of 64 bits at the speed of those of 32: the dot product takes pieces that are too short to overflow."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.gemm import Gemm
from snugnet.codegen.language import I64, Expr, Index

PIECE = 256
"""So many products of a 16-bit input and a weight of up to ±255 fit 32 bits."""

Rows = Sequence[Sequence[Expr]]


class WideTotals:
    """A tile's totals. `multiply` sums so many steps, from an offset into the weights and one into the inputs."""

    def __init__(self, k: Frame, gemm: Gemm, starts: Rows, multiply: Callable[[int, Expr, Expr], Rows]) -> None:
        self._k, self._gemm, self._starts, self._multiply = k, gemm, starts, multiply
        self._totals = [[k.variable(k.constant(I64.times(start.lanes), 0)) for start in row] for row in starts]
        self._weights = k.variable(0)

    def add_run(self, offset: Expr) -> None:
        gemm, dot = self._gemm, self._gemm.dot
        if gemm.bytewise:
            for total in (total for row in self._totals for total in row):
                total.set(total.get() << 8)
        steps = PIECE // dot.group
        whole, rest = divmod(gemm.run_steps, steps)
        if whole:
            with self._k.loop(0, whole) as piece:
                self._add_piece(offset, piece, steps)
        if rest:
            self._add_piece(offset, whole, rest)

    def _add_piece(self, run: Expr, piece: Index, steps: int) -> None:
        dot, weights = self._gemm.dot, self._weights.get()
        sums = self._multiply(steps, weights, run + piece * (PIECE * dot.activation.size))
        for totals, row in zip(self._totals, sums, strict=True):
            for total, value in zip(totals, row, strict=True):
                total.set(total.get() + value.to(I64))
        self._weights.set(weights + steps * len(sums[0]) * dot.lanes * dot.group * self._gemm.stored.size)

    def get(self) -> list[list[Expr]]:
        return [
            [total.get() + start.to(I64) for total, start in zip(*row, strict=True)]
            for row in zip(self._totals, self._starts, strict=True)
        ]
