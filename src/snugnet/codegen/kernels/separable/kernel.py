"""The loops of a separable block: over bands of rows, then blocks of channels, then the band's rows.

A block's few rows and its weights so stay in the nearest cache, however many channels there are. The wide tensors of
an inverted residual block take no room in the arena.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, Numbers, ceil_div, even_share, round_up
from snugnet.codegen.kernels.gemm import Block, Gemm
from snugnet.codegen.kernels.separable.bundles import BLOCK_VECTORS, Bundles, Expansion
from snugnet.codegen.kernels.separable.taps import Taps
from snugnet.codegen.kernels.staging import Extent, RowSweep, Stager
from snugnet.codegen.kernels.tiles import Strip, Tiles, sum_rows
from snugnet.codegen.language import Expr, Index

EXPANSION, PROJECTION = "expansion_", "projection_"
_LINE = 64
_TALL = 32


class _Band(NamedTuple):
    """Output rows from `top` up to `bottom`. Rows of the padded input before `fresh` are in the rings already."""

    image: Expr
    top: Expr
    bottom: Expr
    fresh: Expr


class _Source(NamedTuple):
    """A band's input: the address and the sum of the first pixel of row `top`, and the bytes between pixels."""

    top: Expr
    pixels: Expr
    sums: Expr
    pitch: int


@dataclass(frozen=True)
class Separable(Kernel):
    """Pointers: `input`, `weights`, `output`. The pointwise layers' arguments start with `EXPANSION` and `PROJECTION`.

    `stager` describes the input, and `widths` are those of the input and the output, if they are known. Scratch has a
    ring of rows for each block, then a band's staged input and its sums, then the same for the projection.
    """

    stager: Stager
    expansion: Gemm | None
    taps: Taps
    channels: int
    projection: Gemm | None
    output_pitch: int
    widths: tuple[int, int] | None

    @property
    def name(self) -> str:
        return "pointwise_" * bool(self.expansion) + "depthwise" + "_pointwise" * bool(self.projection)

    @cached_property
    def _block(self) -> Bundles:
        return Bundles(self.taps.dot, min(self.channels, BLOCK_VECTORS * self.taps.dot.lanes))

    @cached_property
    def _span(self) -> int:
        return self.taps.window.span(1)

    @cached_property
    def _blocks(self) -> int:
        return ceil_div(self.channels, self._block.channels)

    @cached_property
    def _staged_bytes(self) -> int:
        """Of a pixel, or 0 if the input is read in place."""
        return self.stager.pixel_bytes if self.expansion and self.expansion.needs_stage(self.stager) else 0

    @cached_property
    def _filtered_bytes(self) -> int:
        """Of a pixel that the depthwise layer wrote."""
        return self.channels * self.taps.written.size

    @cached_property
    def _weight_bytes(self) -> int:
        own = ceil_div(self.channels, self.taps.dot.lanes) * self.taps.vector_bytes
        return own + sum(gemm.weight_bytes for gemm in (self.expansion, self.projection) if gemm)

    def launch(self, isa: Isa, extent: Extent, threads: int) -> Launch:
        batch, (_, height, width), (_, output_height, output_width), (_, before, _) = extent
        stride, span, blocks = self.taps.window.strides[1], self._span, self._blocks
        rows, parts = output_height, 1
        if batch % threads:
            # Strips of rows repeat the work on their edges, so threads rather share out the blocks of a short image.
            if rows < _TALL and not self.projection and round_up(blocks, threads) <= 1.1 * blocks:
                parts = threads
            else:
                rows = ceil_div(rows, threads)
        # Heavy weights stream past a long band, as in `Gemm.strip_pixels`.
        room = min(max(isa.cache_bytes, 4 * self._weight_bytes), 3 * isa.cache_bytes)
        band = even_share(
            rows, room // (stride * width * self.stager.pixel_bytes + output_width * self._filtered_bytes), 1
        )
        if self.taps.window.dilations[1] > 1 and span > height:
            # Between bands, every block would keep a ring that is larger than its share of the image.
            band = rows

        bundles = self.taps.row_bundles(width, output_width)
        end = ring = round_up(span * bundles * self._block.size, _LINE)
        numbers = {
            "height": height,
            "width": width,
            "output_height": output_height,
            "output_width": output_width,
            "before_height": before,
            "rows": rows,
            "row_strips": ceil_div(output_height, rows),
            "parts": parts,
            "part_blocks": ceil_div(blocks, parts),
            "band": band,
            "row_bundles": bundles,
            # After a single band, a block needs its ring no more.
            "ring_pitch": ring * (band < rows),
        }
        end += numbers["ring_pitch"] * (blocks - 1)
        if self.expansion:
            pixels = min(height, (band - 1) * stride + span) * width
            numbers["stage"], numbers["stage_sums"] = end, (end := end + _lines(pixels * self._staged_bytes))
            end += _lines(4 * pixels * self.expansion.row_sums)
        if gemm := self.projection:
            pixels = band * output_width
            numbers["filtered"], numbers["filtered_sums"] = end, (end := end + _lines(pixels * self._filtered_bytes))
            end += 4 * pixels * gemm.row_sums
            if gemm.prefetch:
                numbers[PROJECTION + "prefetch_step"] = gemm.prefetch_step(ceil_div(pixels, gemm.tile_pixels(isa)))
        return Launch(numbers, batch * numbers["row_strips"] * parts, end)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        if numbers["row_strips"] > 1 or numbers["parts"] > 1:
            return {}
        band, stride = numbers["band"], self.taps.window.strides[1]
        written = self.output_pitch * (self.projection or self.taps).epilogue.output.type.size
        # Otherwise one block writes its share of a band before the next has read the band's input.
        staged = (band - 1) * stride + self._span if self.projection or self._staged_bytes else 0
        lead = RowSweep(items, band, stride, staged, self.stager.pitch * self.stager.source.size, written).lead(numbers)
        residual = band * numbers["output_width"] * written
        return {"input": lead, EXPANSION + "input": lead, PROJECTION + "second": residual}

    def _sizes(self, k: Frame) -> tuple[Expr, Index, Index]:
        """The widths of the input and the output, and the bundles of a row."""
        if self.widths is None:
            return k.size("width"), k.size("output_width"), k.size("row_bundles")
        return k.index(self.widths[0]), self.widths[1], self.taps.row_bundles(*self.widths)

    def emit(self, k: Frame) -> None:
        window, whole = self.taps.window, self.channels // self._block.channels
        with k.loop(k.first, k.last) as item:
            rest, part = divmod(item, k.size("parts"))
            image, strip = divmod(rest, k.size("row_strips"))
            first = strip * k.size("rows")
            stop, fresh = (first + k.size("rows")).min(k.size("output_height")), k.variable(0)
            with k.loop(first, stop, k.size("band")) as top:
                band = _Band(image, top, (top + k.size("band")).min(stop), fresh.get().max(top * window.strides[1]))
                fresh.set((band.bottom - 1) * window.strides[1] + self._span)
                source = self._source(k, band, fresh.get())
                start, end = part * k.size("part_blocks"), (part + 1) * k.size("part_blocks")
                with k.loop(start, end.min(whole)) as block:
                    self._filter(k, band, source, block, self._block)
                if whole < self._blocks:
                    with k.when((start <= whole) & (end > whole)):
                        last = Bundles(self.taps.dot, self.channels % self._block.channels)
                        self._filter(k, band, source, k.index(whole), last)
                if self.projection:
                    self._project(k, self.projection, band)

    def _source(self, k: Frame, band: _Band, stop: Expr) -> _Source:
        width, pitch = self._sizes(k)[0], self.stager.pitch * self.stager.source.size
        top, bottom = ((row - k.size("before_height")).clamp(0, k.size("height")) for row in (band.fresh, stop))
        pixels, count = (
            k.pointer("input") + (band.image * k.size("height") + top) * width * pitch,
            (bottom - top) * width,
        )
        if self._staged_bytes:
            self.stager.copy(k, k.scratch + k.size("stage"), pixels, count)
            pixels, pitch = k.scratch + k.size("stage"), self._staged_bytes
        if not self.expansion:
            return _Source(top, pixels, k.scratch, pitch)
        sums = k.scratch + k.size("stage_sums")
        with k.scope(EXPANSION):
            sum_rows(k, self.expansion, Strip(count, lambda n, _: pixels + n * pitch, lambda n, _: n, sums))
        return _Source(top, pixels, sums, pitch)

    def _filter(self, k: Frame, band: _Band, source: _Source, block: Expr, bundles: Bundles) -> None:
        """One block of the depthwise layer, over a band."""
        taps, window, (_, width, count) = self.taps, self.taps.window, self._sizes(k)
        ring = k.scratch + block * k.size("ring_pitch")
        weights = k.pointer("weights") + block * (BLOCK_VECTORS * taps.vector_bytes)
        if self.projection:
            output, pitch = k.scratch + k.size("filtered"), self._filtered_bytes
        else:
            pitch = self.output_pitch * taps.written.size
            output = k.pointer("output") + (band.image * k.size("output_height") + band.top) * width * pitch
        output = output + block * (self._block.channels * taps.written.size)

        def slot(row: Expr) -> Expr:
            return ring + row % self._span * (count * bundles.size)

        fresh = k.variable(band.fresh)
        with k.loop(band.top, band.bottom) as y:
            top = y * window.strides[1]
            with k.loop(fresh.get().max(top), top + self._span) as row:
                self._bring(k, slot(row), source, row - k.size("before_height"), block, bundles)
            fresh.set(top + self._span)
            target = output + (y - band.top) * width * pitch
            taps.row(k, bundles, weights, lambda tap: slot(top + tap * window.dilations[1]), target, pitch, width)

    def _bring(self, k: Frame, row: Expr, source: _Source, y: Expr, block: Expr, bundles: Bundles) -> None:
        """Fill a row of the ring with the input's row `y`, which may be padding."""
        (width, _, count), left, padding = self._sizes(k), self.taps.left, bundles.padding(k)
        with k.branch((y >= 0) & (y < k.size("height"))) as (inside, outside):
            with inside:
                first, start = (y - source.top) * width, row + left * bundles.size
                pixels = source.pixels + first * source.pitch
                if gemm := self.expansion:
                    with k.scope(EXPANSION):
                        weights = k.pointer("weights") + block * (BLOCK_VECTORS * gemm.vector_bytes)
                        own = Block(weights, k.index(0), k.index(0), bundles.vectors * gemm.dot.lanes)
                        Expansion(k, gemm, own, bundles).write(
                            start, pixels, source.pitch, source.sums + first * 4, width
                        )
                else:
                    pixels = pixels + block * (self._block.channels * self.stager.source.size)
                    bundles.gather(k, start, pixels, self.stager.source, source.pitch, width)
                bundles.end_at(k, start, width, padding)
                bundles.fill(k, row, 0, left, padding)
                bundles.fill(k, row, (width + (bundles.dot.group - 1)) // bundles.dot.group + left, count, padding)
            with outside:
                bundles.fill(k, row, 0, count, padding)

    def _project(self, k: Frame, gemm: Gemm, band: _Band) -> None:
        width, spacing = self._sizes(k)[1], self._filtered_bytes
        pitch, filtered = self.output_pitch * gemm.epilogue.output.type.size, k.scratch + k.size("filtered")
        first = (band.image * k.size("output_height") + band.top) * width
        strip = Strip(
            (band.bottom - band.top) * width,
            lambda pixel, offset: filtered + pixel * spacing + offset * spacing,
            lambda pixel, offset: (first + pixel) * pitch + offset * pitch,
            k.scratch + k.size("filtered_sums"),
            spacing=spacing,
            adjacent=self.output_pitch == gemm.filters,
        )
        with k.scope(PROJECTION):
            sum_rows(k, gemm, strip)
            gemm.each_block(k, 0, gemm.blocks, lambda block: Tiles(k, gemm, block).sweep(strip), 0)


def _lines(size: int) -> int:
    """Whole lines of the cache, with room for a dot product that reads beyond the last pixel."""
    return (size + 16 + _LINE - 1) & -_LINE
