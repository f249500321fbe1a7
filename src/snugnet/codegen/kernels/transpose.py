"""Transposition of a batch of matrices, which is what a change between channels-first and channels-last is."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import Expr, Type, concat

FEW = 8
"""The most rows or columns that are worth a kernel of their own."""


@dataclass(frozen=True)
class Transpose(Kernel):
    """Pointers: `input`, `output`. Numbers: the input's `rows` and `columns`. Each matrix is `parts` work items.

    They cut its columns, or with `few_columns` alone its rows.
    """

    source: Type
    target: Type
    few_rows: int | None = None
    few_columns: int | None = None

    def emit(self, k: Frame) -> None:
        rows, columns, size = k.size("rows"), k.size("columns"), self.source.size
        with k.loop(k.first, k.last) as item:
            matrix, part = divmod(item, k.size("parts"))
            whole = rows if self.few_columns and not self.few_rows else columns
            share = (whole + k.size("parts") - 1) // k.size("parts")
            start = (part * share).min(whole)
            length = (whole - start).min(share)
            source, target = (k.pointer(name) + matrix * rows * columns * size for name in ("input", "output"))

            def load(element: Expr, count: int) -> Expr:
                return restored((source + element * size).load(self.source.times(count)), self.target)

            def interleave(first: Expr, count: int, few: int = self.few_rows or 0) -> None:
                planes = concat([load(columns * row + first, count) for row in range(few)])
                picks = [row * count + column for column in range(count) for row in range(few)]
                (target + first * (few * size)).store(planes.shuffle(picks))

            def separate(first: Expr, count: int, few: int = self.few_columns or 0) -> None:
                pixels = load(first * few, count * few)
                for column in range(few):
                    (target + (rows * column + first) * size).store(pixels.shuffle(range(column, count * few, few)))

            def square(row: Expr, column: Expr, side: int) -> None:
                vectors = [load((row + n) * columns + column, side) for n in range(side)]
                for n, vector in enumerate(transposed(vectors)):
                    (target + ((column + n) * rows + row) * size).store(vector)

            if self.few_rows:
                k.cover(length, k.vector_lanes(self.source), lambda first, count: interleave(start + first, count))
            elif self.few_columns:
                k.cover(length, k.vector_lanes(self.source), lambda first, count: separate(start + first, count))
            else:
                side = min(k.vector_lanes(self.source), 16 // size) if k.isa.lanes > 1 else 1
                with k.branch(rows.min(length) >= side) as arms:
                    for arm, step in zip(arms, (side, 1), strict=True):
                        with arm, k.loop(0, length, step) as column, k.loop(0, rows, step) as row:
                            square(row.min(rows - step), start + column.min(length - step), step)


def transposed(vectors: list[Expr]) -> list[Expr]:
    """Zipping the two halves of the list, once for each bit of its length, transposes it."""
    side, half = len(vectors), len(vectors) // 2
    for _ in range(side.bit_length() - 1):
        vectors = [
            vectors[n].shuffle([start + lane // 2 + lane % 2 * side for lane in range(side)], vectors[n + half])
            for n in range(half)
            for start in (0, half)
        ]
    return vectors
