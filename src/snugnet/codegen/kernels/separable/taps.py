"""One row of a depthwise layer's output, from rows of bundles.

A window's taps fall into a few bundles, at places that depend on the output's phase. So each phase has its own weights,
with zeros for the pixels of a bundle that lie outside the window.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from snugnet.codegen.isa import Dot, Isa
from snugnet.codegen.kernel import Frame, ceil_div, round_up
from snugnet.codegen.kernels.epilogue import Epilogue
from snugnet.codegen.kernels.scaling import Field, Fields
from snugnet.codegen.kernels.separable.bundles import BLOCK_VECTORS, Bundles, finished
from snugnet.codegen.kernels.staging import Window
from snugnet.codegen.language import Expr, Index, Type, Variable, concat
from snugnet.ir import Array

_UNROLLED_ROWS = 3


def lane_channels(isa: Isa, dot: Dot, channels: int) -> Array:
    """The channel in each lane of all blocks. Idle lanes repeat the last."""
    block = BLOCK_VECTORS * dot.lanes
    blocks = [
        first + np.array(Bundles(dot, min(block, channels - first)).holds(isa)) for first in range(0, channels, block)
    ]
    return np.asarray(np.minimum(np.concatenate(blocks), channels - 1))


@dataclass(frozen=True)
class Taps:
    """`before` is the padding at a row's start. The results are written as `written`, `tile` pixels at a time."""

    dot: Dot
    window: Window
    before: int
    epilogue: Epilogue
    written: Type
    tile: int

    @staticmethod
    def best_tile(isa: Isa, dot: Dot, width: int | None) -> int:
        """Whole bundles. A few totals may spill, which costs less than reading the weights more often."""
        return 8 if isa.registers >= 32 or (width or 9) <= 8 else 6 - 6 % dot.group

    @cached_property
    def left(self) -> int:
        """The bundles of padding before a row's first pixel."""
        return ceil_div(self.before, self.dot.group)

    @cached_property
    def _period(self) -> int:
        return self.dot.group // math.gcd(self.dot.group, self.window.strides[2])

    def _place(self, pixel: int, tap: int) -> tuple[int, int]:
        """The bundle and the place in it."""
        column = pixel * self.window.strides[2] + tap * self.window.dilations[2] - self.before
        return divmod(column + self.left * self.dot.group, self.dot.group)

    @cached_property
    def _products(self) -> dict[tuple[int, int], list[int]]:
        """For each phase and bundle, the tap of a kernel's row in each place, or -1."""
        products: dict[tuple[int, int], list[int]] = {}
        for phase in range(self._period):
            for tap in range(self.window.kernel[2]):
                bundle, place = self._place(phase, tap)
                products.setdefault((phase, bundle), [-1] * self.dot.group)[place] = tap
        return dict(sorted(products.items(), key=lambda entry: entry[0][::-1]))

    @property
    def products(self) -> float:
        """For each vector of outputs."""
        return self.window.kernel[1] * len(self._products) / self._period

    @cached_property
    def vector_bytes(self) -> int:
        return 4 * self.dot.lanes * (len(self.epilogue.fields) + self.window.kernel[1] * len(self._products))

    def row_bundles(self, width: int, output_width: int) -> int:
        columns = (round_up(output_width, self.tile) - 1) * self.window.strides[2] + self.window.span(2) - self.before
        return self.left + ceil_div(max(columns, width), self.dot.group)

    def pack(self, isa: Isa, filters: Array, fields: Fields) -> Array:
        """From [channels, taps]. A block is [field, vector, lane], then [row, vector, product, lane, place]."""
        rows = filters.reshape(len(filters), self.window.kernel[1], -1).astype(self.dot.weight.dtype)
        weights = np.pad(rows, ((0, 0), (0, 0), (0, 1)))[:, :, list(self._products.values())]
        constants = np.stack([fields[name].astype(np.int32) for name in self.epilogue.fields])
        vectors = lane_channels(isa, self.dot, len(filters)).reshape(-1, self.dot.lanes)
        blocks = (vectors[first : first + BLOCK_VECTORS] for first in range(0, len(vectors), BLOCK_VECTORS))
        parts = [part for block in blocks for part in (constants[:, block], weights[block].transpose(2, 0, 3, 1, 4))]
        return np.concatenate([np.ascontiguousarray(part).reshape(-1).view(np.uint8) for part in parts])

    def row(
        self,
        k: Frame,
        bundles: Bundles,
        weights: Expr,
        rows: Callable[[Index], Expr],
        output: Expr,
        pitch: int,
        width: Index,
    ) -> None:
        """`rows` gives the bundles for each row of the kernel. The `width` output pixels lie `pitch` bytes apart."""
        dot, vectors, height = self.dot, bundles.vectors, self.window.kernel[1]
        fields = [self.epilogue.field(weights, vectors, vector, dot.lanes) for vector in range(vectors)]
        factors = weights + len(self.epilogue.fields) * bundles.size
        row_bytes = len(self._products) * bundles.size
        starts = [rows(row) for row in range(height)] if height <= _UNROLLED_ROWS else []

        def tile(first: Expr, places: Sequence[Expr]) -> None:
            biases = [self.epilogue.start(k, field, dot.total.times(dot.lanes)) for field in fields]
            totals = [[k.variable(bias) for bias in biases] for _ in places]
            offset = first * (self.window.strides[2] * bundles.size // dot.group)
            for row, start in enumerate(starts):
                self._multiply(k, bundles, start + offset, factors + row * row_bytes, totals)
            if not starts:
                with k.loop(0, height) as tap:
                    self._multiply(k, bundles, rows(tap) + offset, factors + tap * row_bytes, totals)
            self._store(k, bundles, totals, fields, [output + place * pitch for place in places])

        whole = k.index(width - width % self.tile)
        with k.loop(0, whole, self.tile) as first:
            tile(first, [first + n for n in range(self.tile)])
        if rest := width % self.tile if isinstance(width, int) else self.tile:
            with k.when(whole < width):
                tile(whole, [(whole + n).min(width - 1) for n in range(rest)])

    def _multiply(self, k: Frame, bundles: Bundles, row: Expr, factors: Expr, totals: list[list[Variable]]) -> None:
        size, stride = bundles.vector.size, self.window.strides[2]
        load = cache(lambda bundle, vector: (row + (bundle * bundles.size + vector * size)).load(bundles.vector))
        for vector in range(bundles.vectors):
            for number, (phase, bundle) in enumerate(self._products, vector * len(self._products)):
                weight = (factors + number * size).load(self.dot.weight.times(bundles.vector.lanes))
                for pixel in range(phase, len(totals), self._period):
                    cells, total = (
                        load(bundle + (pixel - phase) * stride // self.dot.group, vector),
                        totals[pixel][vector],
                    )
                    total.set(k.isa.accumulate(self.dot, total.get(), cells, weight))
                    k.isa.settle([total.get()])

    def _store(
        self, k: Frame, bundles: Bundles, totals: list[list[Variable]], fields: list[Field], places: list[Expr]
    ) -> None:
        """The last pixel goes first, since one beyond the row lands on its neighbour."""
        holds, together = bundles.holds(k.isa), 4 // bundles.vectors
        for first in reversed(range(0, len(totals), together)):
            pixels = totals[first : first + together]
            wanted = [pixel * len(holds) + holds.index(n) for pixel in range(len(pixels)) for n in range(len(holds))]
            sums = [total.get() for pixel in pixels for total in pixel]
            results = concat(finished(k, self.epilogue, sums, fields * len(pixels), wanted, self.written))
            for pixel in reversed(range(len(pixels))):
                places[first + pixel].store(results.part(pixel * len(holds), bundles.channels))
