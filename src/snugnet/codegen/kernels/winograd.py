"""3×3 convolution by Winograd's F(2×2, 3×3) or F(4×4, 3×3), exact in 16-bit operands.

A patch of outputs takes 4 or 2.25 multiplications for each instead of 9. The weights' transform is scaled to leave
only integers, so the totals are 4 or 64 · 9 times the true sums. They wrap at 32 bits, where 9 has an inverse: the
result is right as long as 4 or 64 times the true sum fits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Launch, Numbers, ceil_div, round_up
from snugnet.codegen.kernels.convolution import Convolution
from snugnet.codegen.kernels.gemm import Block
from snugnet.codegen.kernels.staging import Extent, Window
from snugnet.codegen.kernels.strips import Area, Pitches
from snugnet.codegen.kernels.tiles import Strip, Tiles
from snugnet.codegen.language import I16, I32, Expr, Index
from snugnet.ir import Array

T = TypeVar("T", Expr, Array)
_FEWEST_PATCHES = 48
_WITH_TRANSFORMS = 1.5
"""Roughly, all the work over that of the products."""
_NINTH = pow(9, -1, 2**32)


def patch_window(side: int) -> Window:
    return Window((1, side + 2, side + 2), (1, side, side), (1, 1, 1))


def is_exact(filters: Array, side: int) -> bool:
    """Whether the transformed weights fit 16 bits, and the scaled sums of any bytes 32."""
    taps, (growth, shift) = filters.reshape(len(filters), -1), (9, 2) if side == 2 else (144, 6)
    heaviest = max(np.abs(half(taps, 0).sum(1, dtype=np.int64)).max() for half in (np.minimum, np.maximum))
    return bool(growth * max(-int(taps.min()), int(taps.max())) < 2**15 and 256 * heaviest << shift < 2**31)


def transform_filters(filters: Array, side: int) -> Array:
    """From [filters, 3, 3, depth] to [filters, side + 2, side + 2, depth]."""
    result = filters.astype(np.int16)
    for axis in (1, 2):
        first, middle, last = np.moveaxis(result, axis, 0)
        if side == 2:
            cells = [2 * first, *_butterfly(first + last, middle), 2 * last]
        else:
            near, far = _butterfly(-4 * (first + last), -4 * middle), _butterfly(first + 4 * last, 2 * middle)
            cells = [6 * first, *near, *far, 6 * last]
        result = np.stack(cells, axis)
    return result


def _butterfly(even: T, odd: T) -> tuple[T, T]:
    return even + odd, even - odd


def _transform_inputs(d: Sequence[Expr]) -> list[Expr]:
    if len(d) == 4:
        return [d[0] - d[2], *_butterfly(d[2], d[1]), d[1] - d[3]]
    even, odd = d[4] - d[2], d[3] - d[1]
    near = _butterfly(d[4] - (d[2] << 2), d[3] - (d[1] << 2))
    return [(d[0] - d[2] << 2) + even, *near, *_butterfly(even, odd + odd), d[5] - d[3] - (odd << 2)]


def _transform_totals(m: Sequence[Expr]) -> list[Expr]:
    total, difference = _butterfly(m[1], m[2])
    if len(m) == 4:
        return [m[0] + total, difference - m[3]]
    even, odd = _butterfly(m[3], m[4])
    doubled = odd + odd
    return [m[0] + total + even, difference + doubled, total + (even << 2), difference + (doubled + m[5] << 2)]


@dataclass(frozen=True)
class Winograd(Convolution):
    """A convolution with a `patch_window`, whose product has one run for each position in that window.

    Behind the stage, scratch holds a row of patches that is transformed down the columns, then a tile's totals, and
    then the patches. Each has its transformed inputs, and the counts of its rows and columns that lie in the image.
    """

    @property
    def _side(self) -> int:
        return self.window.strides[1]

    @property
    def _span(self) -> int:
        return self.window.kernel[1]

    @property
    def _position_bytes(self) -> int:
        return round_up(self.stager.pixel_bytes, 4)

    @property
    def _patch_bytes(self) -> int:
        # The extra line keeps the patches of one tile in different sets of the cache.
        return self._span**2 * self._position_bytes + 64

    def _strip_pixels(self, isa: Isa, input_bytes: int) -> int:
        # An export that is short of RAM asks for less scratch by naming a smaller cache than any real one.
        fewest = min(_FEWEST_PATCHES + 1, isa.cache_bytes // 256)
        return max(fewest, 2 * isa.cache_bytes // self._patch_bytes)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        """Its numbers count patches, not rows."""
        return {}

    def share_of_work(self, numbers: Numbers) -> float:
        """Of a plain convolution's, roughly. It is above 1 where few of a patch's outputs lie in the image."""
        products = numbers["output_height"] * numbers["output_width"] * self._span**2
        return _WITH_TRANSFORMS * products / (9 * numbers["image_rows"] * numbers["image_columns"])

    def launch(self, isa: Isa, extent: Extent, pitches: Pitches, threads: int) -> Launch:
        (_, height, width), side = extent.output, self._side
        patches = extent._replace(output=(1, ceil_div(height, side), ceil_div(width, side)))
        spaced = pitches._replace(height=side * pitches.height, width=side * pitches.width)
        numbers, items, scratch = super().launch(isa, patches, spaced, threads)
        numbers |= {"image_rows": height, "image_columns": width, "halfway": round_up(scratch, 64)}
        numbers["totals"] = numbers["halfway"] + round_up(self._span * numbers["stage_row"], 64)
        numbers["patches"] = numbers["totals"] + self._span**2 * isa.registers * 4 * isa.lanes
        return Launch(numbers, items, numbers["patches"] + numbers["rows"] * numbers["columns"] * self._patch_bytes)

    def emit(self, k: Frame) -> None:
        self.gemm.emit(k, lambda index: self._transformed(k, index), lambda s, b: self._sweep(k, s, b), 0)

    def _patch(self, k: Frame, index: Expr, offset: int = 0) -> Expr:
        return k.scratch + k.size("patches") + index * self._patch_bytes + offset * self._patch_bytes

    def _transformed(self, k: Frame, index: Expr) -> Strip:
        area, side, span, pixel_bytes = Area.of(k, index), self._side, self._span, self.stager.pixel_bytes
        strip, halfway, vector = self._staged(k, area), k.scratch + k.size("halfway"), I16.times(k.vector_lanes(I16))
        with k.loop(0, area.rows) as row:
            source, rows = strip.input(row * area.columns, 0), [k.size("stage_row") * y for y in range(span)]
            with k.loop(0, (area.columns * side + 2) * pixel_bytes, vector.size) as offset:
                cells = _transform_inputs([(source + at + offset).load(vector) for at in rows])
                for at, value in zip(rows, cells, strict=True):
                    (halfway + at + offset).store(value)
            with k.loop(0, area.columns) as column:
                patch = self._patch(k, row * area.columns + column)
                self._transform_across(k, halfway + column * (side * pixel_bytes), patch)
                places = (area.corner[1] + row, "image_rows"), (area.corner[2] + column, "image_columns")
                for number, (place, size) in enumerate(places):
                    inside = (k.size(size) - place * side).min(side)
                    (patch + span**2 * self._position_bytes + 4 * number).store(inside.to(I32))
        return strip

    def _transform_across(self, k: Frame, corner: Expr, patch: Expr) -> None:
        with k.loop(0, self._span) as y:
            source, target = corner + y * k.size("stage_row"), patch + y * (self._span * self._position_bytes)

            def transform(first: Expr, count: int) -> None:
                places = (source + first * 2 + x * self.stager.pixel_bytes for x in range(self._span))
                for x, value in enumerate(_transform_inputs([place.load(I16.times(count)) for place in places])):
                    (target + first * 2 + x * self._position_bytes).store(value)

            k.cover(self.stager.channels, k.vector_lanes(I16), transform)

    def _total(self, k: Frame, tiles: Tiles, patch: Index, position: Index, vector: Index) -> Expr:
        index = k.index(patch * self._span**2) + position
        return k.scratch + k.size("totals") + (index * tiles.vectors + vector) * (4 * tiles.lanes)

    def _sweep(self, k: Frame, strip: Strip, block: Block) -> None:
        gemm, tiles = self.gemm, Tiles(k, self.gemm, block)
        position_weights = gemm.run_steps * tiles.vectors * gemm.dot.lanes * gemm.dot.group * gemm.stored.size

        def tile(patches: list[tuple[Expr, int]], _: bool) -> None:
            with k.loop(0, self._span**2) as position:
                inputs = [self._patch(k, *patch) + position * self._position_bytes for patch in patches]
                zeros = [[k.constant(I32.times(tiles.lanes), 0)] * tiles.vectors] * len(patches)
                for row, sums in enumerate(tiles.multiply(tiles.weights + position * position_weights, inputs, zeros)):
                    for vector, value in enumerate(sums):
                        self._total(k, tiles, row, position, vector).store(value)
            first = patches[0][0]
            with k.loop(0, (strip.pixels - first).min(len(patches))) as patch:
                self._finish(k, tiles, patch, self._patch(k, first + patch), strip.output(first + patch, 0))

        tiles.cover(strip.pixels, tile)

    def _finish(self, k: Frame, tiles: Tiles, number: Expr, patch: Expr, corner: Expr) -> None:
        """The outputs of a tile's patch with this `number`."""
        side, span, total = self._side, self._span, I32.times(tiles.lanes)
        with k.loop(0, span * tiles.vectors) as column:
            top = self._total(k, tiles, number, 0, column)
            places = [top + y * span * tiles.vectors * total.size for y in range(span)]
            for place, value in zip(places, _transform_totals([place.load(total) for place in places]), strict=False):
                place.store(value)
        rows, columns = (k.index((patch + span**2 * self._position_bytes + 4 * n).load(I32)) for n in range(2))
        offsets = [(columns - 1).min(x) * (k.size("width_pitch") // side) for x in range(side)]
        with k.loop(0, rows) as y:
            outputs = []
            for vector, start in enumerate(tiles.starts()):
                left = self._total(k, tiles, number, y * span, vector)
                sums = _transform_totals([(left + x * tiles.vectors * total.size).load(total) for x in range(span)])
                outputs.append([start + (value >> 2 if side == 2 else value * _NINTH >> 6) for value in sums])
            row = corner + y * (k.size("height_pitch") // side)
            # An output beyond the image lands on its neighbour, which is stored later.
            tiles.store(list(zip(*outputs, strict=True))[::-1], [row + offset for offset in offsets[::-1]])
