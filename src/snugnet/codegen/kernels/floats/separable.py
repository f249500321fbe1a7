"""A float depthwise layer with the layers on either side of it, a row at a time.

The layer before writes into a ring of a few rows, and the depthwise layer into one row that the layer after reads. So
the wide tensors of an inverted residual block stay in the nearer caches, and take no room in the arena.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.kernel import Frame, Kernel, Launch, Numbers, ceil_div, round_up
from snugnet.codegen.kernels.floats.depthwise import Sources, Taps
from snugnet.codegen.kernels.floats.product import Pixels, Product
from snugnet.codegen.kernels.floats.recipe import Recipe
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes, load, store
from snugnet.codegen.kernels.staging import Extent, RowSweep
from snugnet.codegen.language import Expr, Index

BEFORE, DEPTHWISE = "expansion_", "depthwise_"
"""The prefixes of the pointers of all layers but the last."""
_LINE = 64


class Mapping(NamedTuple):
    """An element-wise function of one tensor. Each of its results stands `repeat` times in the ring."""

    recipe: Recipe
    channels: int
    repeat: int = 1


@dataclass(frozen=True)
class FloatDepthwise(Kernel):
    """Pointer: `input`, whose pixels are `pitch` elements apart."""

    pitch: int
    before: Product | Mapping | None
    taps: Taps
    after: Product | None

    @property
    def name(self) -> str:
        first = "pointwise_" if isinstance(self.before, Product) else ""
        return f"float_{first}depthwise{'_pointwise' if self.after else ''}"

    @property
    def _gap(self) -> int:
        """Rows that lie a dilation apart share their inputs, so they are visited together and the ring stays short."""
        window = self.taps.window
        return window.dilations[1] if self.before is not None and window.strides[1] == 1 else 1

    @property
    def _ring_rows(self) -> int:
        return 0 if self.before is None else (self.taps.window.span(1) - 1) // self._gap + 1

    @property
    def pixel_cycles(self) -> float:
        _, down, across = self.taps.window.strides
        before = self.before.pixel_cycles * down * across if isinstance(self.before, Product) else 0
        return before + self.taps.pixel_cycles + (self.after.pixel_cycles if self.after else 0)

    def launch(self, extent: Extent, threads: int, word: int) -> Launch:
        phases = extent.batch * self._gap
        strips = 1 if phases % threads == 0 else threads
        pixel_bytes = self.taps.channels * SIZE
        # One more line keeps the ring's rows out of each other's cache sets.
        slot = round_up(extent.input[2] * pixel_bytes, _LINE) | _LINE
        ring = round_up(self.taps.window.kernel[1] * word, _LINE)
        row = ring + self._ring_rows * slot
        rows = ceil_div(ceil_div(extent.output[1], self._gap), strips)
        numbers = {**extent.numbers(), "strips": strips, "rows": rows, "slot": slot, "ring": ring, "row": row}
        return Launch(numbers, phases * strips, row + extent.output[2] * pixel_bytes * (self.after is not None))

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        if self._gap > 1:
            return {}
        epilogue, width = (self.after or self.taps).epilogue, numbers["output_width"]
        batch = items // numbers["strips"]
        sweep = RowSweep(batch, 1, self.taps.window.strides[1], 0, self.pitch * SIZE, epilogue.pitch * SIZE)
        return {"input": sweep.lead(numbers), **epilogue.leads(batch * numbers["output_height"] * width, width)}

    def emit(self, k: Frame) -> None:
        window, gap, height = self.taps.window, self._gap, k.size("height")
        with k.loop(k.first, k.last) as item:
            rest, strip = divmod(item, k.size("strips"))
            image, phase = divmod(rest, gap)
            first = strip * k.size("rows") * gap + phase
            filled = k.variable(0)
            with k.loop(first, (first + k.size("rows") * gap).min(k.size("output_height")), gap) as y:
                top = y * window.strides[1] - k.size("before_height")
                if self.before is not None:
                    start = top + ((-top).max(0) + (gap - 1)) // gap * gap
                    with k.loop(start.max(filled.get()), (top + window.span(1)).min(height), gap) as row:
                        self._fill(k, self._slot(k, row), self._input_row(k, image, row))
                    filled.set(top + (window.span(1) - 1 + gap))
                pixel = (image * k.size("output_height") + y) * k.size("output_width")
                self._output_row(k, self._sources(k, image, top), pixel)

    def _slot(self, k: Frame, row: Expr) -> Expr:
        return k.scratch + k.size("ring") + row // self._gap % self._ring_rows * k.size("slot")

    def _input_row(self, k: Frame, image: Expr, row: Expr) -> Expr:
        return k.pointer("input") + (image * k.size("height") + row) * k.size("width") * (self.pitch * SIZE)

    def _sources(self, k: Frame, image: Expr, top: Expr) -> Sources:
        taps, gap = self.taps.window.kernel[1], self.taps.window.dilations[1]
        first, stop = (((room.max(0) + (gap - 1)) // gap).min(taps) for room in (-top, k.size("height") - top))
        with k.loop(first, stop) as tap:
            row = top + tap * gap
            address = self._input_row(k, image, row) if self.before is None else self._slot(k, row)
            (k.scratch + tap * k.word.size).store(address)
        return Sources(k.scratch, first, stop)

    def _fill(self, k: Frame, slot: Expr, source: Expr) -> None:
        width: Index = self.taps.row.input if self.taps.row else k.size("width")
        if isinstance(self.before, Product):
            with k.scope(BEFORE, output=slot):
                self.before.sweep(k, Pixels.spaced(width, source, self.pitch * SIZE, k.index(0)))
            return
        assert self.before is not None
        recipe, channels, repeat = self.before
        lanes = max(1, float_lanes(k.isa) >> (repeat - 1).bit_length())

        def convert(target: Expr, source: Expr, length: Index) -> None:
            def vector(first: Expr, count: int) -> None:
                value = recipe.apply(k, load(source + first * SIZE, count))
                store(target + first * (repeat * SIZE), value.shuffle([n // repeat for n in range(count * repeat)]))

            k.cover(length, lanes if recipe.is_heavy or lanes == 1 else 2 * lanes, vector)

        if self.pitch == channels:
            convert(slot, source, width * channels)
        else:
            with k.loop(0, width) as x:
                convert(slot + x * (channels * repeat * SIZE), source + x * (self.pitch * SIZE), channels)

    def _output_row(self, k: Frame, sources: Sources, pixel: Expr) -> None:
        sizes = k.size("width"), k.size("output_width"), k.size("before_width")
        if self.after is None:
            self.taps.emit(k, sources, pixel, sizes)
            return
        row = k.scratch + k.size("row")
        with k.scope(DEPTHWISE, output=row):
            self.taps.emit(k, sources, k.index(0), sizes)
        width: Index = self.taps.row.output if self.taps.row else k.size("output_width")
        self.after.sweep(k, Pixels.spaced(width, row, self.taps.channels * SIZE, pixel))
