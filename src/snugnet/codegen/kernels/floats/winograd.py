"""3×3 float convolutions by Winograd's minimal filtering: F(4×4) takes a quarter of the products, and F(2×2) 4/9.

Each cell of a transformed tile is one group of a pointwise product. The points are 0, ±1/√2, ±√2 and infinity, which
lose fewer digits than whole numbers do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share, round_up
from snugnet.codegen.kernels.floats.epilogue import Columns, Epilogue
from snugnet.codegen.kernels.floats.product import Pixels, Product
from snugnet.codegen.kernels.floats.vectors import SIZE, fma, load, store
from snugnet.codegen.kernels.staging import Extent
from snugnet.codegen.language import F32, Expr, Index
from snugnet.ir import Array

CELLS = "cells_"
"""The prefix of the product's pointers."""
_NEAR, _FAR = math.sqrt(0.5), math.sqrt(2)
_POINTS = {2: (0, 1, -1), 4: (0, _NEAR, -_NEAR, _FAR, -_FAR)}
_LINE = 64
_Transform = Callable[[Sequence[Expr]], list[Expr]]


def transform_filters(filters: Array, side: int) -> Array:
    """From [filters, 3, 3, channels] to [cells, filters, channels]."""
    points = _POINTS[side]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    matrix = np.array([*rows, [0, 0, 1]])
    taps = np.moveaxis(filters.reshape(len(filters), 9, -1), 1, 0)
    return np.asarray(np.tensordot(np.kron(matrix, matrix).astype(np.float32), taps, axes=1))


def cell_pitch(side: int, channels: int) -> int:
    """The elements from one tile's cells to the next one's. An odd count of lines spreads tiles over the cache."""
    return (round_up((side + 2) ** 2 * channels * SIZE, _LINE) | _LINE) // SIZE


def tiles_along(size: int, side: int, gap: int) -> int:
    """With a dilation of `gap`, that many tiles interleave."""
    return gap * ceil_div(size, side * gap)


def _spread(cells: Sequence[Expr]) -> list[Expr]:
    """The input's transform along one axis."""
    if len(cells) == 4:
        return [cells[2] - cells[0], cells[2] + cells[1], cells[2] - cells[1], cells[3] - cells[1]]
    middle = []
    for point, other in ((_NEAR, 2.0), (_FAR, 0.5)):
        even, odd = fma(cells[2], -other, cells[4]), fma(cells[1], -other, cells[3])
        middle += [fma(odd, point, even), fma(-odd, point, even)]
    return [fma(cells[2], -2.5, cells[0] + cells[4]), *middle, fma(cells[3], -2.5, cells[1] + cells[5])]


def _collect(cells: Sequence[Expr]) -> list[Expr]:
    """The output's."""
    even, odd = cells[1] + cells[2], cells[1] - cells[2]
    if len(cells) == 4:
        return [cells[0] + even, odd + cells[3]]
    far_even, far_odd = cells[3] + cells[4], cells[3] - cells[4]
    return [
        cells[0] + even + far_even,
        fma(odd, _NEAR, far_odd * _FAR),
        fma(even, 0.5, far_even + far_even),
        fma(odd, _NEAR**3, fma(far_odd, _FAR**3, cells[5])),
    ]


@dataclass(frozen=True)
class FloatWinograd(Kernel):
    """Pointers: `input`, whose pixels are `pitch` elements apart, `bias`, and those of the epilogue and the product.

    A work item is a strip of tiles, each of `side` by `side` outputs. Scratch holds a pixel of zeros, the
    transformed inputs and their products.
    """

    side: int
    gaps: tuple[int, ...]
    pitch: int
    product: Product
    epilogue: Epilogue

    @property
    def name(self) -> str:
        return "float_winograd"

    @property
    def tile_cycles(self) -> float:
        vectors = [ceil_div(count, self.product.lanes) for count in (self.product.run, self.product.filters)]
        return self.product.pixel_cycles + (self.side + 2) ** 2 * (2.6 * vectors[0] + 2 * vectors[1] + 2)

    def strip_tiles(self, isa: Isa) -> int:
        """Beside light weights the cells stay in the nearest cache. Heavy ones should be read only a few times."""
        product = self.product
        tile_bytes = (cell_pitch(self.side, product.run) + product.epilogue.pitch) * SIZE
        is_near = product.weight_bytes <= 8 * isa.cache_bytes
        return max((isa.cache_bytes if is_near else 2 * product.weight_bytes // 3) // tile_bytes, product.tiling.rows)

    def launch(self, isa: Isa, extent: Extent, threads: int) -> Launch:
        down, across = (tiles_along(n, self.side, gap) for n, gap in zip(extent.output[1:], self.gaps, strict=True))
        count, product = extent.batch * down * across, self.product
        strip = min(even_share(count, self.strip_tiles(isa), threads, product.tiling.rows), ceil_div(count, threads))
        inputs = round_up(product.run * SIZE, _LINE)
        outputs = inputs + strip * cell_pitch(self.side, product.run) * SIZE
        sizes = {"down": down, "across": across, "tiles": count, "strip": strip, "inputs": inputs, "outputs": outputs}
        return Launch(extent.numbers() | sizes, ceil_div(count, strip), outputs + strip * product.epilogue.pitch * SIZE)

    def emit(self, k: Frame) -> None:
        product = self.product
        inputs, outputs = k.scratch + k.size("inputs"), k.scratch + k.size("outputs")
        spacings = cell_pitch(self.side, product.run) * SIZE, product.epilogue.pitch * SIZE
        k.sweep(product.run, product.lanes, lambda at, n: store(k.scratch + at * SIZE, k.constant(F32.times(n), 0)))
        with k.loop(k.first, k.last) as item:
            first = item * k.size("strip")
            count = (k.size("tiles") - first).min(k.size("strip"))
            with k.loop(0, count) as tile:
                self._read(k, inputs + tile * spacings[0], *self._corner(k, first + tile))
            with k.scope(CELLS, output=outputs):
                product.sweep(k, Pixels.spaced(count, inputs, spacings[0], k.index(0)))
            with k.loop(0, count) as tile:
                self._write(k, outputs + tile * spacings[1], *self._corner(k, first + tile))

    def _corner(self, k: Frame, tile: Expr) -> tuple[Expr, Expr, Expr]:
        rest, column = divmod(tile, k.size("across"))
        image, row = divmod(rest, k.size("down"))
        top, left = (n // gap * (self.side * gap) + n % gap for n, gap in zip((row, column), self.gaps, strict=True))
        return image, top, left

    def _turn(
        self, k: Frame, sources: Sequence[Expr], target: Expr, step: int, channels: int, transform: _Transform
    ) -> None:
        """Transform the pixels at `sources`, into cells `step` bytes apart."""

        def vector(first: Expr, lanes: int) -> None:
            for number, value in enumerate(transform([load(source + first * SIZE, lanes) for source in sources])):
                store(target + first * SIZE + number * step, value)

        k.sweep(channels, self.product.lanes, vector)

    def _read(self, k: Frame, cells: Expr, image: Expr, top: Expr, left: Expr) -> None:
        size, channels, height, width = self.side + 2, self.product.run, k.size("height"), k.size("width")
        cell, pixel = channels * SIZE, self.pitch * SIZE
        top, left = top - k.size("before_height"), left - k.size("before_width")
        corner = k.pointer("input") + ((image * height + top) * width + left) * pixel

        def columns(find: Callable[[Expr, int, Expr], Expr]) -> None:
            with k.loop(0, size) as x:
                start = corner + x * (self.gaps[1] * pixel)
                sources = [find(start + width * (y * self.gaps[0] * pixel), y, x) for y in range(size)]
                self._turn(k, sources, cells + x * cell, size * cell, channels, _spread)

        def holds(place: Expr, extra: Index, axis: int) -> Expr:
            place = place + extra * self.gaps[axis]
            return (place >= 0) & (place < (height, width)[axis])

        is_inner = holds(top, 0, 0) & holds(top, size - 1, 0) & holds(left, 0, 1) & holds(left, size - 1, 1)
        with k.branch(is_inner) as (inner, edge):
            with inner:
                columns(lambda address, y, x: address)
            with edge:
                columns(lambda address, y, x: (holds(top, y, 0) & holds(left, x, 1)).select(address, k.scratch))
        with k.loop(0, size) as y:
            row = cells + y * (size * cell)
            self._turn(k, [row + x * cell for x in range(size)], row, cell, channels, _spread)

    def _write(self, k: Frame, cells: Expr, image: Expr, top: Expr, left: Expr) -> None:
        size, filters, width = self.side + 2, self.product.filters, k.size("output_width")
        cell, lanes = filters * SIZE, min(self.product.lanes, filters)
        with k.loop(0, size) as x:
            column = cells + x * cell
            self._turn(k, [column + y * size * cell for y in range(size)], column, size * cell, filters, _collect)
        rows, columns = (
            (((k.size(name) - start).max(0) + (gap - 1)) // gap).min(self.side)
            for name, start, gap in zip(("output_height", "output_width"), (top, left), self.gaps, strict=True)
        )
        with k.when(columns > 0), k.loop(0, rows) as y:
            pixel = (image * k.size("output_height") + top + y * self.gaps[0]) * width + left
            for _, channels in self.epilogue.each_vector(k, filters, lanes):
                start, bias = (
                    cells + y * (size * cell) + channels.first * SIZE,
                    k.pointer("bias") + channels.first * SIZE,
                )
                values = [load(start + x * cell, lanes) for x in range(size)]
                totals = [total + load(bias, lanes) for total in _collect(values)]
                self._write_row(k, totals, pixel, columns, channels)

    def _write_row(self, k: Frame, totals: list[Expr], pixel: Expr, count: Expr, channels: Columns) -> None:
        """Of the outputs beyond the image's edge, each is written where the last one inside then replaces it."""
        last, gap = len(totals) - 1, self.gaps[1]

        def write(place: Callable[[Index], tuple[Expr, int]]) -> None:
            self.epilogue.write(k, [[total] for total in reversed(totals)], lambda n: place(last - n), channels)

        with k.branch(count > last) as (whole, cut):
            with whole:
                write(lambda x: (pixel, x * gap) if isinstance(x, int) else (pixel + x * gap, 0))
            with cut:
                write(lambda x: (pixel + (count - 1).min(x) * gap, 0))
