"""Float convolutions over two axes by minimal filtering. For 3×3 that takes as little as a quarter of the products.

Each cell of a transformed tile is one group of a pointwise product.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share, round_up
from snugnet.codegen.kernels.floats.epilogue import Columns, Epilogue, Offset
from snugnet.codegen.kernels.floats.filtering import Filtering
from snugnet.codegen.kernels.floats.product import Pixels, Product
from snugnet.codegen.kernels.floats.vectors import SIZE, load, store
from snugnet.codegen.kernels.staging import Extent
from snugnet.codegen.language import F32, Expr, Index
from snugnet.ir import Array

CELLS = "cells_"
"""The prefix of the product's pointers."""
_LINE = 64
_Transform = Callable[[Sequence[Expr]], list[Expr]]


def cell_pitch(cells: int, channels: int) -> int:
    """The elements from one tile's cells to the next one's. An odd count of lines spreads tiles over the cache."""
    return (round_up(cells * channels * SIZE, _LINE) | _LINE) // SIZE


@dataclass(frozen=True)
class FloatWinograd(Kernel):
    """Pointers: `input`, whose pixels are `pitch` elements apart, `bias`, and those of the epilogue and the product.

    A work item is a strip of tiles. Scratch holds a pixel of zeros, the transformed inputs and their products.
    """

    down: Filtering
    across: Filtering
    pitch: int
    product: Product
    epilogue: Epilogue

    @property
    def name(self) -> str:
        return "float_winograd"

    def pack(self, filters: Array) -> Array:
        """From [filters, height, width, channels]."""
        count, height, width, _ = filters.shape
        matrix = np.kron(self.down.tap_matrix(height), self.across.tap_matrix(width)).astype(np.float32)
        return self.product.pack(np.tensordot(matrix, np.moveaxis(filters.reshape(count, height * width, -1), 1, 0), 1))

    def tiles(self, height: int, width: int) -> int:
        return self.down.tiles(height) * self.across.tiles(width)

    @property
    def tile_cycles(self) -> float:
        vectors = [ceil_div(count, self.product.lanes) for count in (self.product.run, self.product.filters)]
        return self.product.pixel_cycles + self.product.groups * (3 * vectors[0] + 2.5 * vectors[1] + 3) + 40

    def strip_tiles(self, isa: Isa) -> int:
        """Beside light weights the cells stay in the nearest cache. Heavy ones should be read only a few times."""
        product = self.product
        tile_bytes = (cell_pitch(product.groups, product.run) + product.epilogue.pitch) * SIZE
        is_near = product.weight_bytes <= 8 * isa.cache_bytes
        room = isa.cache_bytes if is_near else product.weight_bytes // 2
        return max(room // tile_bytes, product.tiling.rows)

    def launch(self, isa: Isa, extent: Extent, threads: int) -> Launch:
        down, across = self.down.tiles(extent.output[1]), self.across.tiles(extent.output[2])
        count, product = extent.batch * down * across, self.product
        strip = min(even_share(count, self.strip_tiles(isa), threads, product.tiling.rows), ceil_div(count, threads))
        inputs = round_up(product.run * SIZE, _LINE)
        outputs = inputs + strip * cell_pitch(product.groups, product.run) * SIZE
        sizes = {"down": down, "across": across, "tiles": count, "strip": strip, "inputs": inputs, "outputs": outputs}
        return Launch(extent.numbers() | sizes, ceil_div(count, strip), outputs + strip * product.epilogue.pitch * SIZE)

    def emit(self, k: Frame) -> None:
        product = self.product
        inputs, outputs = k.scratch + k.size("inputs"), k.scratch + k.size("outputs")
        spacings = cell_pitch(product.groups, product.run) * SIZE, product.epilogue.pitch * SIZE
        k.sweep(product.run, product.lanes, lambda at, n: store(k.scratch + at * SIZE, k.constant(F32.times(n), 0)))
        with k.loop(k.first, k.last) as item:
            first = item * k.size("strip")
            count = (k.size("tiles") - first).min(k.size("strip"))
            with k.loop(0, count) as tile:
                corner = self._corner(k, first + tile, (self.down.step, self.across.step))
                self._read(k, inputs + tile * spacings[0], *corner)
            with k.scope(CELLS, output=outputs):
                product.sweep(k, Pixels.spaced(count, inputs, spacings[0], k.index(0)))
            with k.loop(0, count) as tile:
                corner = self._corner(k, first + tile, (self.down.outputs, self.across.outputs))
                self._write(k, outputs + tile * spacings[1], *corner)

    def _corner(self, k: Frame, tile: Expr, steps: tuple[int, int]) -> tuple[Expr, Expr, Expr]:
        rest, column = divmod(tile, k.size("across"))
        image, row = divmod(rest, k.size("down"))
        axes = zip((row, column), steps, (self.down.gap, self.across.gap), strict=True)
        top, left = (index // gap * (step * gap) + index % gap for index, step, gap in axes)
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
        down, across, channels = self.down, self.across, self.product.run
        height, width, cell, pixel = k.size("height"), k.size("width"), channels * SIZE, self.pitch * SIZE
        top, left = top - k.size("before_height"), left - k.size("before_width")
        corner = k.pointer("input") + ((image * height + top) * width + left) * pixel

        def holds(y: Index, x: Index) -> Expr:
            row, column = top + y * down.gap, left + x * across.gap
            return (row >= 0) & (row < height) & (column >= 0) & (column < width)

        with k.branch(holds(0, 0) & holds(down.inputs - 1, across.inputs - 1)) as arms:
            for arm, is_inner in zip(arms, (True, False), strict=True):
                with arm, k.loop(0, across.inputs) as x:
                    start = corner + x * (across.gap * pixel)
                    sources = [start + width * (y * down.gap * pixel) for y in range(down.inputs)]
                    if not is_inner:
                        sources = [holds(y, x).select(source, k.scratch) for y, source in enumerate(sources)]
                    self._turn(k, sources, cells + x * cell, across.cells * cell, channels, down.spread)
        if across.cells > 1:
            with k.loop(0, down.cells) as y:
                row = cells + y * (across.cells * cell)
                self._turn(k, [row + x * cell for x in range(across.inputs)], row, cell, channels, across.spread)

    def _write(self, k: Frame, cells: Expr, image: Expr, top: Expr, left: Expr) -> None:
        down, across, filters = self.down, self.across, self.product.filters
        cell, lanes = filters * SIZE, min(self.product.lanes, filters)
        pitch = across.cells * cell
        if down.cells > 1:
            with k.loop(0, across.cells) as x:
                column = cells + x * cell
                self._turn(k, [column + y * pitch for y in range(down.cells)], column, pitch, filters, down.collect)
        rows, columns = (
            (((k.size(name) - start).max(0) + (axis.gap - 1)) // axis.gap).min(axis.outputs)
            for name, start, axis in zip(("output_height", "output_width"), (top, left), (down, across), strict=True)
        )
        with k.when(columns > 0), k.loop(0, rows) as y:
            pixel = (image * k.size("output_height") + top + y * down.gap) * k.size("output_width") + left
            for _, channels in self.epilogue.each_vector(k, filters, lanes):
                start, bias = cells + y * pitch + channels.first * SIZE, k.pointer("bias") + channels.first * SIZE
                totals = across.collect([load(start + x * cell, lanes) for x in range(across.cells)])
                self._write_row(k, [total + load(bias, lanes) for total in totals], pixel, columns, channels)

    def _write_row(self, k: Frame, totals: list[Expr], pixel: Expr, count: Expr, channels: Columns) -> None:
        """Of the outputs beyond the image's edge, each is written where the last one inside then replaces it."""
        last, gap = len(totals) - 1, self.across.gap

        def write(place: Callable[[Index], Offset]) -> None:
            self.epilogue.write(k, [[total] for total in reversed(totals)], lambda n: place(last - n), channels)

        with k.branch(count > last) as (whole, cut):
            with whole:
                write(lambda x: (pixel, x * gap) if isinstance(x, int) else (pixel + x * gap, 0))
            with cut:
                write(lambda x: (pixel + (count - 1).min(x) * gap, 0))
