"""3×3 convolution with 16 multiplications for 2×2 outputs instead of 36, exact in 16-bit operands.

This is Winograd's F(2×2, 3×3) with the weights' transform scaled by 4, which leaves only integers. The totals wrap
at 32 bits, and the result is right as long as four times the true sum fits them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Launch, Numbers, round_up
from snugnet.codegen.kernels.convolution import Convolution
from snugnet.codegen.kernels.gemm import Block
from snugnet.codegen.kernels.staging import Extent, Window
from snugnet.codegen.kernels.strips import Area, Pitches
from snugnet.codegen.kernels.tiles import Strip, Tiles
from snugnet.codegen.language import I16, I32, Expr
from snugnet.ir import Array

WINDOW = Window((1, 4, 4), (1, 2, 2), (1, 1, 1))
POSITIONS = 16
LARGEST_SUM = 2**29
_FEWEST_PATCHES = 48


def transform_filters(filters: Array) -> Array:
    """From [filters, 3, 3, depth] to [filters, 4, 4, depth]."""
    result = filters.astype(np.int16)
    for axis in (1, 2):
        first, middle, last = np.moveaxis(result, axis, 0)
        result = np.stack([2 * first, first + middle + last, first - middle + last, 2 * last], axis)
    return result


def _transform_inputs(cells: Sequence[Expr]) -> list[Expr]:
    return [cells[0] - cells[2], cells[1] + cells[2], cells[2] - cells[1], cells[1] - cells[3]]


def _transform_totals(cells: Sequence[Expr]) -> list[Expr]:
    return [cells[0] + cells[1] + cells[2], cells[1] - cells[2] - cells[3]]


@dataclass(frozen=True)
class Winograd(Convolution):
    """A convolution with `WINDOW` over patches of 2×2 outputs, whose product has one run for each of 16 positions.

    Behind the stage, scratch holds each patch's transformed inputs, and then its steps to the row and the column
    beside its corner. Those are 0 where the image ends.
    """

    @property
    def _position_bytes(self) -> int:
        return round_up(self.stager.pixel_bytes, 4)

    @property
    def _patch_bytes(self) -> int:
        # The extra line keeps the patches of one tile in different sets of the cache.
        return POSITIONS * self._position_bytes + 64

    def _strip_pixels(self, isa: Isa, input_bytes: int) -> int:
        return max(_FEWEST_PATCHES + 1, 2 * isa.cache_bytes // self._patch_bytes)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        """Its numbers count patches, not rows."""
        return {}

    def launch(self, isa: Isa, extent: Extent, pitches: Pitches, threads: int) -> Launch:
        _, height, width = extent.output
        patches = extent._replace(output=(1, (height + 1) // 2, (width + 1) // 2))
        doubled = pitches._replace(height=2 * pitches.height, width=2 * pitches.width)
        numbers, items, scratch = super().launch(isa, patches, doubled, threads)
        numbers |= {"last_row": height - 1, "last_column": width - 1, "patches": round_up(scratch, 64)}
        return Launch(numbers, items, numbers["patches"] + numbers["rows"] * numbers["columns"] * self._patch_bytes)

    def emit(self, k: Frame) -> None:
        self.gemm.emit(k, lambda index: self._transformed(k, index), lambda s, b: self._sweep(k, s, b), 0)

    def _patch(self, k: Frame, index: Expr, offset: int = 0) -> Expr:
        return k.scratch + k.size("patches") + index * self._patch_bytes + offset * self._patch_bytes

    def _transformed(self, k: Frame, index: Expr) -> Strip:
        area = Area.of(k, index)
        strip = self._staged(k, area)
        with k.loop(0, area.rows) as row, k.loop(0, area.columns) as column:
            patch = row * area.columns + column
            source, target = strip.input(patch, 0), self._patch(k, patch)

            def transform(first: Expr, count: int) -> None:
                rows = [source + k.size("stage_row") * y + first * 2 for y in range(4)]
                cells = [[(at + x * self.stager.pixel_bytes).load(I16.times(count)) for x in range(4)] for at in rows]
                for x, column in enumerate(zip(*map(_transform_inputs, cells), strict=True)):
                    for y, value in enumerate(_transform_inputs(column)):
                        (target + first * 2 + (4 * y + x) * self._position_bytes).store(value)

            k.cover(self.stager.channels, k.vector_lanes(I16), transform)
            places = (
                (area.corner[1] + row, "last_row", "height_pitch"),
                (area.corner[2] + column, "last_column", "width_pitch"),
            )
            for number, (place, last, pitch) in enumerate(places):
                step = (place * 2 < k.size(last)).select(k.size(pitch) >> 1, 0)
                (target + POSITIONS * self._position_bytes + 4 * number).store(step.to(I32))
        return strip

    def _sweep(self, k: Frame, strip: Strip, block: Block) -> None:
        gemm, tiles = self.gemm, Tiles(k, self.gemm, block)
        total = I32.times(gemm.dot.lanes)
        position_weights = gemm.run_steps * tiles.vectors * gemm.dot.lanes * gemm.dot.group * gemm.stored.size
        most = gemm.tile_rows(k.isa, tiles.vectors)
        kept = k.stack(total.times(total.lanes * most * POSITIONS * tiles.vectors), alignment=total.size)

        def keep(patch: Expr | int, position: Expr | int, vector: int) -> Expr:
            return (
                kept
                + patch * (POSITIONS * tiles.vectors * total.size)
                + (position * tiles.vectors + vector) * total.size
            )

        def tile(patches: list[tuple[Expr, int]], _: bool) -> None:
            with k.loop(0, POSITIONS) as position:
                inputs = [self._patch(k, *patch) + position * self._position_bytes for patch in patches]
                zeros = [[k.constant(total, 0)] * tiles.vectors] * len(patches)
                for row, sums in enumerate(tiles.multiply(tiles.weights + position * position_weights, inputs, zeros)):
                    for vector, value in enumerate(sums):
                        keep(row, position, vector).store(value)
            first = patches[0][0]
            with k.loop(0, (strip.pixels - first).min(len(patches))) as patch:
                outputs = []
                for vector, start in enumerate(tiles.starts()):
                    cells = [[keep(patch, 4 * y + x, vector).load(total) for x in range(4)] for y in range(4)]
                    columns = map(_transform_totals, zip(*map(_transform_totals, cells), strict=True))
                    outputs.append([start + (value >> 2) for column in columns for value in column])
                beside = self._patch(k, first + patch) + POSITIONS * self._position_bytes
                down, right = (k.index((beside + 4 * number).load(I32)) for number in range(2))
                corner = strip.output(first + patch, 0)
                # An output beyond the image lands on its neighbour, which is stored later.
                offsets = [corner, corner + down, corner + right, corner + right + down]
                tiles.store(list(zip(*outputs, strict=True))[::-1], offsets[::-1])

        tiles.cover(strip.pixels, tile)
