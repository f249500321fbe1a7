"""From a tile of totals to memory, through the element-wise operators that a float layer has taken in."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from snugnet.codegen.kernel import Frame, ceil_div
from snugnet.codegen.kernels.floats.recipe import OVERLAPPED_VECTORS, Recipe
from snugnet.codegen.kernels.floats.vectors import SIZE, load, padded, store, vector_starts
from snugnet.codegen.language import F32, Expr, Index, concat

_LINE = 64
Offset = tuple[Expr, int]
"""A value, and a constant to add to it. Those that share the value share a register."""


class Side(NamedTuple):
    """A further operand, at the pointer `side0` and so on. Beyond its `channels` it reads as zero.

    With a `pitch` of 0 it is the same for every pixel.
    """

    pitch: int
    channels: int


class Columns(NamedTuple):
    """The channels of a tile: each vector starts so many after `first`. `example` is one value that `first` takes."""

    first: Expr
    starts: Sequence[int]
    example: int = 0


class Epilogue(NamedTuple):
    """The recipe takes the total and then the sides. Pixels of the output lie `pitch` elements apart."""

    pitch: int
    recipe: Recipe = Recipe()
    sides: tuple[Side, ...] = ()

    def coverage(self, first: int, lanes: int) -> tuple[int, ...]:
        """For a vector from channel `first`, the lanes that each side has."""
        return tuple(min(max(side.channels - first, 0), lanes) for side in self.sides)

    def leads(self, pixels: int, together: int) -> dict[str, int]:
        """Of the sides, for a kernel that goes through so many pixels in order, `together` at a time."""
        return {
            f"side{number}": self.lead(side.pitch, pixels, together)
            for number, side in enumerate(self.sides)
            if side.pitch
        }

    def lead(self, pitch: int, pixels: int, together: int) -> int:
        """Of a tensor whose pixels are read for the output's own. Vectors overlap, so some are read twice."""
        return (min(together, pixels) * self.pitch + max(self.pitch - pitch, 0) * pixels) * SIZE

    def each_vector(self, k: Frame, channels: int, lanes: int) -> Iterator[tuple[Expr, Columns]]:
        """Inside the loops over them, each vector's number and channels."""
        starts = vector_starts(channels, lanes)
        for _, alike in itertools.groupby(enumerate(starts), lambda each: self.coverage(each[1], lanes)):
            (number, example), *others = alike
            with k.loop(number, number + 1 + len(others)) as vector:
                first = (vector * lanes).min(starts[-1]) if channels % lanes else vector * lanes
                yield vector, Columns(first, [0], example)

    def prefetch(self, k: Frame, pixels: Sequence[Offset], columns: Columns) -> None:
        """Start bringing the lines that a tile's epilogue will touch."""
        names = {f"side{number}": side.pitch for number, side in enumerate(self.sides) if side.pitch}
        for name, pitch in {"output": self.pitch, **names}.items():
            lines: dict[tuple[Expr, int], int] = {}
            for (index, extra), start in itertools.product(pixels, columns.starts):
                lines.setdefault((index, (extra * pitch + start) * SIZE // _LINE), (extra * pitch + start) * SIZE)
            bases = {
                n: k.pointer(name) + (n * pitch + columns.first) * SIZE for n in dict.fromkeys(n for n, _ in lines)
            }
            for (index, _), offset in lines.items():
                k.isa.prefetch(bases[index] + offset)

    def write(
        self, k: Frame, totals: Sequence[Sequence[Expr]], pixel: Callable[[Index], Offset], columns: Columns
    ) -> None:
        """`totals` are by row and vector, and `pixel` gives a row's index in the output."""
        if not self.recipe.is_heavy:
            bases: dict[tuple[str, str], Expr] = {}
            for number, row in enumerate(totals):
                own = pixel(number)
                for total, start in zip(row, columns.starts, strict=True):
                    self._finish(k, [(total, own, start)], columns, bases)
            return
        # A loop keeps the code short.
        step = 1 << (totals[0][0].type.size - 1).bit_length()
        pitch = step * len(totals[0])
        kept = k.stack(F32.times(len(totals) * pitch // SIZE), alignment=step)
        for number, row in enumerate(totals):
            for vector, total in enumerate(row):
                store(kept + (number * pitch + vector * step), total)
        most = 1 if k.isa.scarce_memory else max(OVERLAPPED_VECTORS // len(totals[0]), 1)
        together = min(range(1, most + 1), key=lambda count: ceil_div(len(totals), count) * (count + 2))
        with k.loop(0, len(totals), together) as first:
            cells = []
            for index in ((first + number).min(len(totals) - 1) if number else first for number in range(together)):
                own = pixel(index)
                for vector, (total, start) in enumerate(zip(totals[0], columns.starts, strict=True)):
                    cells.append((load(kept + index * pitch + vector * step, total.lanes), own, start))
            self._finish(k, cells, columns, {})

    def _finish(
        self, k: Frame, cells: Sequence[tuple[Expr, Offset, int]], columns: Columns, bases: dict[tuple[str, str], Expr]
    ) -> None:
        """Each of `cells` is a vector of totals, with its pixel and its start among the columns."""

        def address(name: str, pitch: int, pixel: Offset, start: int) -> Expr:
            key = name, pixel[0].ref if pitch else ""
            if key not in bases:
                bases[key] = k.pointer(name) + (pixel[0] * pitch + columns.first if pitch else columns.first) * SIZE
            return bases[key] + (pixel[1] * pitch + start) * SIZE

        lanes, operands = cells[0][0].lanes, []
        for total, pixel, start in cells:
            counts = self.coverage(columns.example + start, total.lanes)
            sides = [
                load(address(f"side{number}", side.pitch, pixel, start), count) if count else total.like(0)
                for number, (side, count) in enumerate(zip(self.sides, counts, strict=True))
            ]
            operands.append([padded(each, lanes) for each in (total, *sides)])
        results = self.recipe.apply(k, *map(concat, zip(*operands, strict=True))).parts(lanes)
        for result, (total, pixel, start) in zip(results, cells, strict=True):
            store(address("output", self.pitch, pixel, start), result.part(0, total.lanes))
