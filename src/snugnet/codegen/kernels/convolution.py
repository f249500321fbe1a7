"""Dense and grouped convolution over up to three axes, a strip of the output at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share, round_up
from snugnet.codegen.kernels.gemm import Gemm, Strip
from snugnet.codegen.kernels.pointwise import strip_pixels
from snugnet.codegen.kernels.staging import AXES, Extent, Stager, Window
from snugnet.codegen.language import I32, U32, Expr, Index


class Pitches(NamedTuple):
    """The bytes between outputs along each axis. A transposed convolution's phases leave gaps for each other."""

    batch: int
    depth: int
    height: int
    width: int


def window_runs(window: Window, groups: int, depth: int) -> tuple[tuple[int, ...], int]:
    """The runs of a window, as `Gemm` counts them, and their length. Adjacent taps of a row make one run."""
    if groups == 1 and window.dilations[2] == 1:
        return (*window.kernel[:2], 1), window.kernel[2] * depth
    return window.kernel, depth


@dataclass(frozen=True)
class Convolution(Kernel):
    """Pointer: `input`. Number: `padding`, the staged value of real zero.

    Scratch holds the offset of each pixel's window and of its output, the sums of rows, and the stage.
    """

    gemm: Gemm
    stager: Stager
    window: Window

    def _skip(self, axis: int) -> int:
        """With a single tap, the cells that the stride passes over are not staged at all."""
        return self.window.strides[axis] if self.window.kernel[axis] == 1 else 1

    def _stride(self, axis: int) -> int:
        return self.window.strides[axis] // self._skip(axis)

    def launch(self, isa: Isa, extent: Extent, pitches: Pitches, threads: int) -> Launch:
        gemm, window, pixel_bytes = self.gemm, self.window, self.stager.pixel_bytes
        depth, height, width = extent.output
        planes = extent.batch * depth
        per_output = window.kernel[0] * self._stride(1) * self._stride(2) * pixel_bytes
        most = max(strip_pixels(isa, gemm, per_output + 8), 2 * isa.tile(gemm.dot, gemm.width))
        parts = gemm.parts(threads, planes * height * width * per_output)
        sharers = 1 if planes % threads == 0 else threads // parts
        columns = even_share(width, max(most // min(height, 2), 32), sharers if height == 1 else 1)
        rows = even_share(height, most // columns, sharers)
        row_strips, column_strips = ceil_div(height, rows), ceil_div(width, columns)

        row_pitch = round_up(((columns - 1) * self._stride(2) + window.span(2)) * pixel_bytes, 4 * isa.lanes)
        plane_pitch = ((rows - 1) * self._stride(1) + window.span(1)) * row_pitch
        table = 4 * round_up(rows * columns + isa.lanes, isa.lanes)
        stage = (2 + gemm.row_sums) * table
        strips = planes * row_strips * column_strips
        numbers = {
            **extent.numbers(),
            **dict(zip(("batch_pitch", "depth_pitch", "height_pitch", "width_pitch"), pitches, strict=True)),
            "rows": rows,
            "columns": columns,
            "row_strips": row_strips,
            "column_strips": column_strips,
            "stage_row": row_pitch,
            "stage_plane": plane_pitch,
            "table_bytes": table,
            "stage": stage,
            **gemm.numbers(isa, strips, rows * columns, parts),
        }
        return Launch(numbers, strips * parts, stage + window.kernel[0] * plane_pitch + 4 * isa.lanes)

    def emit(self, k: Frame) -> None:
        depth = self.stager.channels // self.gemm.groups
        self.gemm.emit(k, lambda index: self._prepare(k, index), depth * self.stager.target.size)

    def _prepare(self, k: Frame, index: Expr) -> Strip:
        index, column_strip = divmod(index, k.size("column_strips"))
        plane, row_strip = divmod(index, k.size("row_strips"))
        image, layer = divmod(plane, k.size("output_depth"))
        corner = layer, row_strip * k.size("rows"), column_strip * k.size("columns")
        rows = (k.size("output_height") - corner[1]).min(k.size("rows"))
        columns = (k.size("output_width") - corner[2]).min(k.size("columns"))
        stage = k.scratch + k.size("stage")
        self._stage(k, stage, image, corner, rows, columns)

        windows, outputs = k.scratch, k.scratch + k.size("table_bytes")
        self._tabulate(
            k, windows, rows, columns, k.size("stage_row") * self._stride(1), self.stager.pixel_bytes * self._stride(2)
        )
        self._tabulate(k, outputs, rows, columns, k.size("height_pitch"), k.size("width_pitch"))
        origin = image * k.size("batch_pitch")
        for place, axis in zip(corner, AXES, strict=True):
            origin = origin + place * k.size(f"{axis}_pitch")

        def locate(pixel: Expr, offset: int) -> tuple[Expr, Expr]:
            window, output = (k.index((table + pixel * 4 + offset * 4).load(U32)) for table in (windows, outputs))
            return stage + window, origin + output

        gaps = self.window.dilations
        steps = [k.size("stage_plane"), k.size("stage_row") * gaps[1], k.index(self.stager.pixel_bytes * gaps[2])]
        return Strip(rows * columns, locate, steps, outputs + k.size("table_bytes"))

    def _stage(self, k: Frame, stage: Expr, image: Expr, corner: tuple[Expr, ...], rows: Expr, columns: Expr) -> None:
        window, stager = self.window, self.stager
        front, top, left = (
            place * stride - k.size(f"before_{axis}")
            for place, stride, axis in zip(corner, window.strides, AXES, strict=True)
        )
        count = (columns - 1) * self._stride(2) + window.span(2)
        row_bytes = k.size("width") * (stager.pitch * stager.source.size)
        with k.loop(0, window.kernel[0]) as tap, k.loop(0, (rows - 1) * self._stride(1) + window.span(1)) as row:
            z, y = front + tap * window.dilations[0], top + row * self._skip(1)
            inside = (z >= 0) & (z < k.size("depth")) & (y >= 0) & (y < k.size("height"))
            source = k.pointer("input") + ((image * k.size("depth") + z) * k.size("height") + y) * row_bytes
            target = stage + tap * k.size("stage_plane") + row * k.size("stage_row")
            stager.row(k, target, source, inside, left, count, self._skip(2))

    def _tabulate(self, k: Frame, table: Expr, rows: Expr, columns: Expr, row_step: Expr, column_step: Index) -> None:
        """Whole vectors are written, and the next row overwrites the excess."""
        step = k.index(column_step).to(I32)
        ramp = k.vector(I32, range(k.isa.lanes)) * step
        with k.loop(0, rows) as row, k.loop(0, columns, k.isa.lanes) as column:
            (table + (row * columns + column) * 4).store(ramp + ((row * row_step).to(I32) + column.to(I32) * step))
