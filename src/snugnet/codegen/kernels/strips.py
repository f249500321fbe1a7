"""A convolution's output, cut into strips of some rows by some columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from snugnet.codegen.kernel import Frame, ceil_div
from snugnet.codegen.kernels.staging import Extent
from snugnet.codegen.language import Expr


class Pitches(NamedTuple):
    """From one output to the next along each axis. A transposed convolution's phases leave gaps for each other."""

    batch: int
    depth: int
    height: int
    width: int

    @classmethod
    def of(cls, sizes: Sequence[int], pixel: int = 1, strides: Sequence[int] = (1, 1, 1)) -> Pitches:
        depth, height, width = sizes
        row = width * pixel
        return cls(depth * height * row, height * row * strides[0], row * strides[1], pixel * strides[2])

    def offset(self, corner: Sequence[int]) -> int:
        return sum(place * pitch for place, pitch in zip(corner, self[1:], strict=True))


class Strips(NamedTuple):
    """Each plane of the output has its own. The last along an axis may be smaller."""

    extent: Extent
    rows: int
    columns: int

    @property
    def total(self) -> int:
        depth, height, width = self.extent.output
        return self.extent.batch * depth * ceil_div(height, self.rows) * ceil_div(width, self.columns)

    def numbers(self, pitches: Pitches) -> dict[str, int]:
        _, height, width = self.extent.output
        return {
            **self.extent.numbers(),
            "batch_pitch": pitches.batch,
            "depth_pitch": pitches.depth,
            "height_pitch": pitches.height,
            "width_pitch": pitches.width,
            "rows": self.rows,
            "columns": self.columns,
            "row_strips": ceil_div(height, self.rows),
            "column_strips": ceil_div(width, self.columns),
        }


class Area(NamedTuple):
    """The outputs of one strip, as the kernel runs."""

    image: Expr
    corner: tuple[Expr, ...]
    rows: Expr
    columns: Expr

    @classmethod
    def of(cls, k: Frame, index: Expr) -> Area:
        index, column_strip = divmod(index, k.size("column_strips"))
        plane, row_strip = divmod(index, k.size("row_strips"))
        image, layer = divmod(plane, k.size("output_depth"))
        corner = layer, row_strip * k.size("rows"), column_strip * k.size("columns")
        rows = (k.size("output_height") - corner[1]).min(k.size("rows"))
        return cls(image, corner, rows, (k.size("output_width") - corner[2]).min(k.size("columns")))
