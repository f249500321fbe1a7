"""The loops of a separable block: over bands of rows, then blocks of channels, then the band's rows.

A block's few rows and its weights so stay in the nearest cache, however many channels there are. The wide tensors of
an inverted residual block take no room in the arena.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, ceil_div, even_share, round_up
from snugnet.codegen.kernels.gemm import Block, Gemm
from snugnet.codegen.kernels.separable.bundles import BLOCK_VECTORS, Bundles, Expansion
from snugnet.codegen.kernels.separable.taps import Taps
from snugnet.codegen.kernels.staging import Extent, Stager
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
    def _blocks(self) -> int:
        return ceil_div(self.channels, self._block.channels)

    @cached_property
    def _staged_bytes(self) -> int:
        """Of a pixel, or 0 if the input is read in place."""
        gemm, stager = self.expansion, self.stager
        return stager.pixel_bytes if gemm and (stager.source != stager.target or gemm.run % gemm.dot.group) else 0

    @cached_property
    def _filtered_bytes(self) -> int:
        """Of a pixel that the depthwise layer wrote."""
        return self.channels * self.taps.written.size

    @cached_property
    def _weight_bytes(self) -> int:
        own = ceil_div(self.channels, self.taps.dot.lanes) * self.taps.vector_bytes
        return own + sum(gemm.weight_bytes for gemm in (self.expansion, self.projection) if gemm)

    def launch(self, isa: Isa, extent: Extent, threads: int) -> Launch:
        (_, height, width), input_width, window = extent.output, extent.input[2], self.taps.window
        threads = 1 if extent.batch % threads == 0 else threads
        # Strips of rows repeat the work on their edges, so threads rather share out the blocks of a short image.
        is_even = round_up(self._blocks, threads) <= 1.1 * self._blocks
        parts = threads if is_even and height < _TALL and not self.projection else 1
        rows = even_share(height, height, threads // parts)
        # Heavy weights stream past a long band, as in `Gemm.strip_pixels`.
        room = min(max(isa.cache_bytes, 4 * self._weight_bytes), 3 * isa.cache_bytes)
        row_bytes = window.strides[1] * input_width * self.stager.pixel_bytes + width * self._filtered_bytes
        band = even_share(rows, room // row_bytes, 1)

        bundles = self.taps.row_bundles(input_width, width)
        ring = window.span(1) * bundles * self._block.size
        # After a single band, a block needs its rows no more.
        ring_pitch = ring * (band < rows)
        read = min(extent.input[1], (band - 1) * window.strides[1] + window.span(1)) * input_width
        sizes = [ring + ring_pitch * (self._blocks - 1)]
        sizes += [read * self._staged_bytes + 16, 4 * read * self.expansion.row_sums] if self.expansion else [0, 0]
        sizes += [band * width * self._filtered_bytes + 16, 4 * band * width] if self.projection else [0, 0]
        *offsets, scratch = accumulate(round_up(size, _LINE) for size in sizes)
        numbers = {
            **extent.numbers(),
            **dict(zip(("stage", "stage_sums", "filtered", "filtered_sums"), offsets, strict=True)),
            "rows": rows,
            "row_strips": ceil_div(height, rows),
            "part_blocks": ceil_div(self._blocks, parts),
            "parts": parts,
            "band": band,
            "row_bundles": bundles,
            "ring_pitch": ring_pitch,
        }
        if self.projection and self.projection.prefetch:
            tiles = ceil_div(band * width, self.projection.tile_pixels(isa))
            numbers[PROJECTION + "prefetch_step"] = self.projection.numbers(1, tiles, 1)["prefetch_step"]
        return Launch(numbers, extent.batch * numbers["row_strips"] * parts, scratch)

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
                fresh.set((band.bottom - 1) * window.strides[1] + window.span(1))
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
        source = _Source(top, pixels, k.scratch + k.size("stage_sums"), pitch)
        if self.expansion:
            with k.scope(EXPANSION):
                strip = Strip(count, lambda pixel, _: pixels + pixel * pitch, lambda pixel, _: pixel, source.sums)
                sum_rows(k, self.expansion, strip)
        return source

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
            return ring + row % window.span(1) * (count * bundles.size)

        fresh = k.variable(band.fresh)
        with k.loop(band.top, band.bottom) as y:
            top = y * window.strides[1]
            with k.loop(fresh.get().max(top), top + window.span(1)) as row:
                self._bring(k, slot(row), source, row - k.size("before_height"), block, bundles)
            fresh.set(top + window.span(1))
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
