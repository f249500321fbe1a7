"""Dense and grouped convolution over up to three axes, a strip of the output at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, Numbers, ceil_div, even_share, round_up
from snugnet.codegen.kernels.gemm import Gemm
from snugnet.codegen.kernels.staging import AXES, Extent, RowSweep, Stager, Window, is_planar
from snugnet.codegen.kernels.strips import Area, Pitches, Strips
from snugnet.codegen.kernels.tiles import Strip, Tiles, sum_rows
from snugnet.codegen.language import I32, U32, Expr, Index


def window_runs(window: Window, groups: int, depth: int) -> tuple[tuple[int, ...], int]:
    """The runs of a window, as `Gemm` counts them, and their length. Adjacent taps of a row make one run."""
    if groups == 1 and window.dilations[2] == 1:
        return (*window.kernel[:2], 1), window.kernel[2] * depth
    return window.kernel, depth


@dataclass(frozen=True)
class Convolution(Kernel):
    """Pointer: `input`. Number: `padding`, the staged value of real zero.

    Scratch holds the offset of each pixel's window and of its output, the sums of rows, and the stage. Where a
    dilation leaves cells between the taps that no output of a strip reads, the stage has a band for each tap instead.
    """

    gemm: Gemm
    stager: Stager
    window: Window

    def _band(self, axis: int, outputs: int) -> int:
        """The staged cells from one tap to the next."""
        return min(self.window.dilations[axis], (outputs - 1) * self.window.advance(axis) + 1)

    def _staged_cells(self, axis: int, outputs: int) -> int:
        return (
            (outputs - 1) * self.window.advance(axis) + 1 + (self.window.kernel[axis] - 1) * self._band(axis, outputs)
        )

    def _strip_pixels(self, isa: Isa, input_bytes: int) -> int:
        return self.gemm.strip_pixels(isa, input_bytes + 8)

    def launch(self, isa: Isa, extent: Extent, pitches: Pitches, threads: int) -> Launch:
        """`pitches` count bytes."""
        gemm, window, pixel_bytes = self.gemm, self.window, self.stager.pixel_bytes
        depth, height, width = extent.output
        planes = extent.batch * depth
        per_output = window.kernel[0] * window.advance(1) * window.advance(2) * pixel_bytes
        most = max(self._strip_pixels(isa, per_output), 2 * gemm.tile_pixels(isa))
        parts = gemm.parts(threads, planes * height * width * per_output)
        sharers = 1 if planes % threads == 0 else threads // parts
        columns = even_share(width, max(most // min(height, 2), 32), sharers if height == 1 else 1)
        rows = even_share(height, most // columns, sharers)
        strips = Strips(extent, rows, columns)

        row_pitch = round_up(self._staged_cells(2, columns) * pixel_bytes, 4 * isa.lanes)
        plane_pitch = self._staged_cells(1, rows) * row_pitch
        table = 4 * round_up(rows * columns + isa.lanes, isa.lanes)
        stage = (2 + gemm.row_sums) * table
        numbers = {
            **strips.numbers(pitches),
            "stage_row": row_pitch,
            "stage_plane": plane_pitch,
            "table_bytes": table,
            "stage": stage,
            "row_band": self._band(1, rows),
            "column_band": self._band(2, columns),
            **gemm.numbers(strips.total, ceil_div(rows * columns, gemm.tile_pixels(isa)), parts),
        }
        return Launch(numbers, strips.total * parts, stage + window.kernel[0] * plane_pitch + 4 * isa.lanes)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        written, rows = numbers["width_pitch"], numbers["rows"]
        if (
            not is_planar(numbers)
            or numbers["batch_pitch"] != numbers["output_height"] * numbers["output_width"] * written
        ):
            return {}
        batch = numbers["strips"] // (numbers["row_strips"] * numbers["column_strips"])
        sweep = RowSweep(batch, rows, self.window.strides[1], 0, self.stager.pitch * self.stager.source.size, written)
        return {"input": sweep.lead(numbers), "second": rows * numbers["height_pitch"]}

    def emit(self, k: Frame) -> None:
        gemm = self.gemm
        gemm.emit(
            k,
            lambda index: sum_rows(k, gemm, self._staged(k, Area.of(k, index))),
            lambda strip, block: Tiles(k, gemm, block).sweep(strip),
            self.stager.channels // gemm.groups * self.stager.target.size,
        )

    def _staged(self, k: Frame, area: Area) -> Strip:
        stage, pixel_bytes = k.scratch + k.size("stage"), self.stager.pixel_bytes
        self._stage(k, stage, area)
        windows, outputs = k.scratch, k.scratch + k.size("table_bytes")
        self._tabulate(
            k, windows, area, k.size("stage_row") * self.window.advance(1), pixel_bytes * self.window.advance(2)
        )
        self._tabulate(k, outputs, area, k.size("height_pitch"), k.size("width_pitch"))
        origin = area.image * k.size("batch_pitch")
        for place, axis in zip(area.corner, AXES, strict=True):
            origin = origin + place * k.size(f"{axis}_pitch")

        def entry(table: Expr, pixel: Expr, offset: int) -> Expr:
            return k.index((table + pixel * 4 + offset * 4).load(U32, aligned=True))

        return Strip(
            area.rows * area.columns,
            lambda pixel, offset: (stage + entry(windows, pixel, offset)).opaque(),
            lambda pixel, offset: origin + entry(outputs, pixel, offset),
            outputs + k.size("table_bytes"),
            [k.size("stage_plane"), k.size("stage_row") * self._gap(k, 1), pixel_bytes * self._gap(k, 2)],
        )

    def _stage(self, k: Frame, stage: Expr, area: Area) -> None:
        window, stager = self.window, self.stager
        front, top, left = (
            place * stride - k.size(f"before_{axis}")
            for place, stride, axis in zip(area.corner, window.strides, AXES, strict=True)
        )
        row_bytes = k.size("width") * (stager.pitch * stager.source.size)
        with (
            k.loop(0, window.kernel[0]) as tap,
            self._bands(k, 1, area.rows) as (first_row, down, rows),
            k.loop(0, rows) as row,
            self._bands(k, 2, area.columns) as (first_column, across, columns),
        ):
            z, y = front + tap * window.dilations[0], top + down + row * window.skip(1)
            inside = (z >= 0) & (z < k.size("depth")) & (y >= 0) & (y < k.size("height"))
            source = k.pointer("input") + ((area.image * k.size("depth") + z) * k.size("height") + y) * row_bytes
            target = stage + tap * k.size("stage_plane") + (row + first_row) * k.size("stage_row")
            stager.row(
                k,
                target + first_column * stager.pixel_bytes,
                source,
                inside,
                left + across,
                columns,
                self.window.skip(2),
            )

    def _gap(self, k: Frame, axis: int) -> Index:
        return 1 if self.window.dilations[axis] == 1 else k.size("row_band" if axis == 1 else "column_band")

    @contextmanager
    def _bands(self, k: Frame, axis: int, outputs: Expr) -> Iterator[tuple[Index, Index, Expr]]:
        """A loop over the bands along an axis: where each starts in the stage and in the input, and its length."""
        taps, gap, read = (
            self.window.kernel[axis],
            self.window.dilations[axis],
            (outputs - 1) * self.window.advance(axis) + 1,
        )
        if gap == 1:
            yield 0, 0, read + (taps - 1)
            return
        with k.loop(0, taps) as tap:
            yield tap * self._gap(k, axis), tap * gap, tap.equals(taps - 1).select(read, self._gap(k, axis))

    def _tabulate(self, k: Frame, table: Expr, area: Area, row_step: Expr, column_step: Index) -> None:
        """Whole vectors are written, and the next row overwrites the excess."""
        step = k.index(column_step).to(I32)
        ramp = k.vector(I32, range(k.isa.lanes)) * step
        with k.loop(0, area.rows) as row, k.loop(0, area.columns, k.isa.lanes) as column:
            (table + (row * area.columns + column) * 4).store(ramp + ((row * row_step).to(I32) + column.to(I32) * step))
