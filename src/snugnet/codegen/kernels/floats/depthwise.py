"""One output row of a float depthwise convolution. It reads its input in place, and skips the taps on the padding.

A tile is a few adjacent pixels by one vector of channels, so each input that is loaded serves several taps.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, ceil_div
from snugnet.codegen.kernels.floats.epilogue import Epilogue
from snugnet.codegen.kernels.floats.vectors import SIZE, fma, load, vector_starts
from snugnet.codegen.kernels.staging import Window
from snugnet.codegen.language import POINTER, Expr, Index, Variable
from snugnet.ir import Array

_HELD_TAPS = 5
_MOST_UNROLLED_TAPS = 32
_MOST_KINDS_OF_TILE = 5


class Row(NamedTuple):
    """The sizes along the width, where they are known before the run."""

    input: int
    output: int
    before: int


class Sources(NamedTuple):
    """The rows of the kernel that meet the input. `table` has the address of each one's input row."""

    table: Expr
    first: Expr
    stop: Expr


@dataclass(frozen=True)
class Taps:
    """Pointers: `weights`, `output`, and the epilogue's. Input pixels are `pitch` elements apart."""

    lanes: int
    channels: int
    pitch: int
    window: Window
    epilogue: Epilogue
    row: Row | None

    def pack(self, filters: Array, bias: Array) -> Array:
        """From [channels, taps]. Each vector has its bias and then its taps."""
        cells = np.column_stack([bias, filters.reshape(self.channels, -1)]).astype(np.float32)
        return cells[np.add.outer(vector_starts(self.channels, self.lanes), np.arange(self.lanes))].swapaxes(1, 2)

    @property
    def pixel_cycles(self) -> float:
        taps = self.window.kernel[1] * self.window.kernel[2]
        return ceil_div(self.channels, self.lanes) * (taps + 2 + self.epilogue.recipe.cycles) / 2

    def _most_pixels(self, isa: Isa) -> int:
        held = min(self.window.kernel[2], _HELD_TAPS)
        return max(2, min(isa.registers - held - 2 - (isa.lanes < 8), 4 if isa.scarce_memory else 16))

    def _reach(self, x: int, count: int, row: Row) -> range:
        """The columns of a tile's windows that are in the input, counted from the first window's start."""
        left = x * self.window.strides[2] - row.before
        return range(max(-left, 0), min((count - 1) * self.window.strides[2] + self.window.span(2), row.input - left))

    def _fixed_tiles(self, isa: Isa) -> list[tuple[tuple[int, range], list[int]]]:
        """Each kind of tile, as its pixels and their reach, with the first pixels of all such tiles."""
        if (row := self.row) is None or self.window.kernel[2] > _MOST_UNROLLED_TAPS:
            return []
        size = ceil_div(row.output, ceil_div(row.output, self._most_pixels(isa)))

        def kind(x: int) -> tuple[int, range]:
            return min(size, row.output - x), self._reach(x, min(size, row.output - x), row)

        kinds = [(key, list(each)) for key, each in itertools.groupby(range(0, row.output, size), kind)]
        return kinds if len(kinds) <= _MOST_KINDS_OF_TILE else []

    def emit(self, k: Frame, sources: Sources, first_pixel: Expr, sizes: tuple[Expr, Expr, Expr]) -> None:
        """The row starts at this pixel of the output. `sizes` are those of a `Row`."""
        (_, _, width), (_, _, stride), (_, _, gap) = self.window

        def tile(x: Expr, count: int, reach: range, before: Index) -> None:
            def add(cell: Expr, weights: Expr, totals: Sequence[Variable]) -> None:
                self._add_row(k, cell, weights, totals, reach)

            self._tile(k, sources, x * stride - before, first_pixel + x, count, add)

        if self.row and (kinds := self._fixed_tiles(k.isa)):
            for (count, reach), places in kinds:
                with k.loop(places[0], places[-1] + 1, count) as x:
                    tile(x, count, reach, self.row.before)
            return
        cells, length, before = sizes
        start = stop = length
        if width <= _MOST_UNROLLED_TAPS:
            count = min(self._most_pixels(k.isa), 8)
            start = (before + (stride - 1)) // stride
            stop = ((cells + before + (stride - self.window.span(2))).max(0) // stride).min(length)
            start, stop = ((stop - start >= count).select(bound, length) for bound in (start, stop))
            with k.loop(start, stop, count) as x:
                tile(x.min(stop - count), count, range((count - 1) * stride + self.window.span(2)), before)
        with k.loop(0, length - (stop - start)) as number:
            x = (number < start).select(number, number + (stop - start))
            left = x * stride - before
            taps = [((room.max(0) + (gap - 1)) // gap).min(width) for room in (-left, cells - left)]

            def add_cut(cell: Expr, weights: Expr, totals: Sequence[Variable]) -> None:
                with k.loop(*taps) as tap:
                    value = load(cell + tap * (gap * self.pitch * SIZE), self.lanes)
                    totals[0].set(fma(value, load(weights + tap * (self.lanes * SIZE), self.lanes), totals[0].get()))

            self._tile(k, sources, left, first_pixel + x, 1, add_cut)

    def _tile(
        self,
        k: Frame,
        sources: Sources,
        left: Expr,
        pixel: Expr,
        count: int,
        add: Callable[[Expr, Expr, Sequence[Variable]], None],
    ) -> None:
        """The first window starts at column `left`. `add` takes its address in one row, and that row's weights."""
        _, height, width = self.window.kernel
        size = self.lanes * SIZE
        for vector, columns in self.epilogue.each_vector(k, self.channels, self.lanes):
            weights = k.pointer("weights") + vector * ((1 + height * width) * size)
            bias, offset = load(weights, self.lanes), (left * self.pitch + columns.first) * SIZE
            totals = [k.variable(bias) for _ in range(count)]
            with k.loop(sources.first, sources.stop) as tap:
                row = (sources.table + tap * k.word.size).load(POINTER, aligned=True)
                add(row + offset, weights + tap * (width * size) + size, totals)
            results = [[total.get()] for total in totals]
            self.epilogue.write(k, results, lambda n: (pixel, n) if isinstance(n, int) else (pixel + n, 0), columns)

    def _add_row(self, k: Frame, cell: Expr, weights: Expr, totals: Sequence[Variable], reach: range) -> None:
        (_, _, width), (_, _, stride), (_, _, gap) = self.window
        held = ceil_div(width, ceil_div(width, _HELD_TAPS))
        for taps in (range(first, min(first + held, width)) for first in range(0, width, held)):
            uses: dict[int, list[tuple[int, Variable]]] = {}
            for (pixel, total), tap in itertools.product(enumerate(totals), taps):
                uses.setdefault(pixel * stride + tap * gap, []).append((tap, total))
            factors = {tap: load(weights + tap * self.lanes * SIZE, self.lanes) for tap in taps}
            for column in sorted(column for column in uses if column in reach):
                value = load(cell + column * self.pitch * SIZE, self.lanes)
                for tap, total in uses[column]:
                    total.set(fma(value, factors[tap], total.get()))
                k.isa.settle([total.get() for _, total in uses[column]])
