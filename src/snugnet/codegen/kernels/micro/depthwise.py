"""Depthwise convolution over two axes, a block of channels at a time.

A block's weights leave flash once, widened, for scratch. Its channels of a strip of rows are staged there too, padded
and close together, so every load has a small, fixed offset. Each input is staged before its place is written, and so
the output may be the input itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from snugnet.codegen.kernel import Frame, Numbers, ceil_div, round_up
from snugnet.codegen.kernels.micro.copying import copy, fill, fill_unit, word_of
from snugnet.codegen.kernels.micro.cores import Core
from snugnet.codegen.kernels.micro.finish import Finisher
from snugnet.codegen.kernels.micro.kernel import MicroKernel
from snugnet.codegen.kernels.micro.memory import fence, load, store, turns, walk
from snugnet.codegen.kernels.micro.windows import Windows
from snugnet.codegen.kernels.scaling import Fields
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import I8, I16, I32, Expr, Type, Variable
from snugnet.ir import Array

_UNROLLED_TAPS = 9


class Taps(NamedTuple):
    """`window` weights for each of `channels`, in blocks of `block`. The last block may overlap the one before.

    With `nibbles`, each byte has two taps. With `offset`, the number `sum_factor` is added to every weight.
    """

    core: Core
    operand: Type
    channels: int
    window: int
    block: int
    nibbles: bool
    offset: bool
    finisher: Finisher

    @property
    def blocks(self) -> int:
        return ceil_div(self.channels, self.block)

    @property
    def constant_bytes(self) -> int:
        return 4 * self.block * len(self.finisher.packed)

    @property
    def block_bytes(self) -> int:
        return self.constant_bytes + round_up(ceil_div(self.window, 1 + self.nibbles) * self.block, 4)

    def pack(self, filters: Array, fields: Fields) -> Array:
        """From [channel, tap]. A block is [field, channel], with the even ones of eight first, then [tap, channel]."""
        firsts = np.minimum(np.arange(self.blocks) * self.block, self.channels - self.block)
        chosen = firsts[:, None] + np.arange(self.block)
        by_vector = chosen.reshape(self.blocks, self.core.lanes, -1).swapaxes(1, 2)
        weights: Array = filters.astype(np.int8).view(np.uint8)
        if self.nibbles:
            weights = np.pad(weights, ((0, 0), (0, self.window % 2)))
            weights = weights[:, ::2] & 15 | weights[:, 1::2] << 4
        constants = [fields[name].astype(np.int32)[by_vector] for name in self.finisher.packed]
        parts = [np.ascontiguousarray(part) for part in (*constants, weights[chosen].swapaxes(1, 2))]
        blocks = np.concatenate([part.reshape(self.blocks, -1).view(np.uint8) for part in parts], axis=1)
        return np.pad(blocks, ((0, 0), (0, self.block_bytes - blocks.shape[1]))).reshape(-1)


@dataclass(frozen=True)
class MicroDepthwise(MicroKernel):
    """Pointers: `input`, `weights`, `output`. Numbers: `padding`, `output_height`, and those of `windows`.

    An item is an image. It is staged for `strip` output rows at a time, or without that whole. If it `shrinks`,
    no output pixel lies beyond the input that has been staged for it.
    """

    taps: Taps
    windows: Windows
    strip: int | None
    shrinks: bool

    @property
    def name(self) -> str:
        return "depthwise"

    @cached_property
    def _staged(self) -> Type:
        return I16 if self.taps.core.taps_together > 1 else self.taps.operand

    @cached_property
    def _widened(self) -> Type:
        return I32 if self.taps.core.lanes == self.taps.core.taps_together == 1 else I16

    @cached_property
    def _together(self) -> int:
        return self.taps.core.taps_together if self.windows.window.dilations[2] == 1 else 1

    @cached_property
    def _tap_bytes(self) -> int:
        """From one product's weights to the next. Beside a tap that has no partner stands a zero."""
        return self.taps.core.taps_together * self.taps.block * self._widened.size

    @cached_property
    def _products(self) -> int:
        """In each row of the window."""
        return ceil_div(self.windows.window.kernel[2], self._together)

    @cached_property
    def _weight_bytes(self) -> int:
        return round_up(self.windows.window.kernel[1] * self._products * self._tap_bytes, fill_unit(self.taps.core))

    @cached_property
    def _cell_bytes(self) -> int:
        return self.taps.block * self._staged.size

    @cached_property
    def _columns(self) -> int:
        """Those that the windows cover."""
        return (self.windows.output_width - 1) * self.windows.window.strides[2] + self.windows.window.span(2)

    @cached_property
    def _row_bytes(self) -> int:
        spare = self.taps.core.taps_together - 1
        return round_up((self._columns + spare) * self._cell_bytes, fill_unit(self.taps.core))

    @cached_property
    def _tile(self) -> int:
        """The widest that needs no second one for the rest of a row, unless that is much narrower."""
        most, width = self.taps.core.columns(), self.windows.output_width
        return next((n for n in range(most, (most + 1) // 2, -1) if width % n == 0), min(most, width))

    def _rows(self, outputs: int) -> int:
        return (outputs - 1) * self.windows.window.strides[1] + self.windows.window.span(1)

    def scratch(self, numbers: Numbers) -> int:
        """The constants, the weights and the stage."""
        rows = self._rows(self.strip or numbers["output_height"])
        return self.taps.constant_bytes + self._weight_bytes + rows * self._row_bytes

    def instructions(self, numbers: Numbers, items: int) -> float:
        taps, core, height = self.taps, self.taps.core, numbers["output_height"]
        pixel = taps.window * core.tap_cost(taps.block) + taps.block * core.finishing / (1 + (taps.block == 8))
        rows = height * (10 + self.windows.output_width * pixel) + self._rows(height) * (12 + 2.5 * self._columns)
        halo = max(self._rows(1) - self.windows.window.strides[1], 0) * self._row_bytes / fill_unit(core)
        strips = ceil_div(height, self.strip) * (25 + 2.5 * halo) if self.strip else 0
        return 80 + items * taps.blocks * (30 + 2 * taps.window + rows + strips)

    def aliases(self) -> tuple[str, ...]:
        windows, taps = self.windows, self.taps
        alike = windows.pitch == taps.channels and windows.source.size == taps.finisher.epilogue.output.type.size
        return ("input",) if alike and self.shrinks and taps.channels % taps.block == 0 else ()

    def emit(self, k: Frame) -> None:
        taps, windows, core = self.taps, self.windows, self.taps.core
        weights, size = k.scratch + taps.constant_bytes, taps.finisher.epilogue.output.type.size
        stage, height = weights + self._weight_bytes, k.size("output_height")
        padding = word_of(k.integer("padding").to(self._staged))
        if core.taps_together > 1:
            fill(core, weights, k.constant(I32, 0), self._weight_bytes)
        if windows.padded:
            with walk(self._staged_rows(k.index(self.strip or height)), (stage, self._row_bytes)) as (row,):
                fill(core, row, padding, self._row_bytes)
        written = windows.output_width * taps.channels * size
        with k.loop(k.first, k.last) as item, k.loop(0, taps.blocks) as block:
            self._prepare(k, (k.pointer("weights") + block * taps.block_bytes).opaque())
            channel = block * taps.block
            channel = channel.min(taps.channels - taps.block) if taps.channels % taps.block else channel
            source = k.pointer("input") + item * k.size("height") * windows.row_bytes + channel * windows.source.size
            target = k.pointer("output") + item * height * written + channel * size
            with k.loop(0, height if self.strip else 1, self.strip or 1) as y:
                count = (height - y).min(self.strip) if self.strip else height
                self._stage(k, stage, source, y, count, padding)
                rows = (stage, windows.window.strides[1] * self._row_bytes), (target + y * written, written)
                with walk(count, *rows) as (inputs, outputs):
                    self._row(k, inputs, outputs)

    def _staged_rows(self, outputs: Expr) -> Expr:
        return (outputs - 1) * self.windows.window.strides[1] + self.windows.window.span(1)

    def _prepare(self, k: Frame, block: Expr) -> None:
        taps, (_, rows, columns) = self.taps, self.windows.window.kernel
        if taps.constant_bytes:
            copy(taps.core, k.scratch, block, taps.constant_bytes, 4)
        packed, widened = block + taps.constant_bytes, k.scratch + taps.constant_bytes
        row_bytes, kind = self._products * self._tap_bytes, I16 if taps.block == 8 else I32
        # Two rows of nibbles end with a whole byte.
        unit = 2 if taps.nibbles and columns % 2 else 1

        def widen(source: Expr, target: Expr, count: int) -> None:
            for tap in range(count * columns):
                cell = load(source + tap // (1 + taps.nibbles) * taps.block, I8.times(taps.block)).to(kind)
                if taps.nibbles:
                    cell = cell >> 4 if tap % 2 else cell << kind.bits - 4 >> kind.bits - 4
                if taps.offset:
                    cell = cell + k.integer("sum_factor").to(kind)
                row, column = divmod(tap, columns)
                product, partner = divmod(column, self._together)
                store(target + (row * row_bytes + product * self._tap_bytes + 2 * partner), cell.to(self._widened))

        read = unit * columns * taps.block // (1 + taps.nibbles)
        together = max(1, _UNROLLED_TAPS // (unit * columns))
        for source, target in turns(rows // unit, together, (packed, read), (widened, unit * row_bytes)):
            widen(source, target, unit)
        if rows % unit:
            widen(packed + rows // unit * read, widened + (rows - 1) * row_bytes, 1)

    def _stage(self, k: Frame, stage: Expr, image: Expr, y: Expr, count: Expr, padding: Expr) -> None:
        """The rows for `count` output rows from `y` on. Those that the strip before had too are moved up."""
        windows, core, stride = self.windows, self.taps.core, self.windows.window.strides[1]
        top, first = y * stride - k.size("before"), k.index(0)
        if self.strip and (halo := windows.window.span(1) - stride) > 0:
            first = (y > 0).select(k.index(halo), 0)
            with k.when(y > 0):
                copy(core, stage, stage + self.strip * stride * self._row_bytes, halo * self._row_bytes, 4)
        stop = self._staged_rows(count)
        start, end = first.max(-top).min(stop), stop.min(k.size("height") - top)
        if self.strip and windows.padded:
            with k.loop(first, stop) as row, k.when((row < start) | (row >= end)):
                fill(core, stage + row * self._row_bytes, padding, self._row_bytes)
        cells = min(windows.width, self._columns - windows.left)
        if cells <= 0:
            return
        target = stage + start * self._row_bytes + windows.left * self._cell_bytes
        rows = (target, self._row_bytes), (image + (top + start) * windows.row_bytes, windows.row_bytes)
        with k.when(start < end), walk(end - start, *rows) as (to, source):
            for cell, pixel in turns(
                cells, 4 if core.lean else 8, (to, self._cell_bytes), (source, windows.pixel_bytes)
            ):
                value = restored(load(pixel, windows.source.times(self.taps.block)), self.taps.operand)
                store(cell, value.to(self._staged))

    def _row(self, k: Frame, inputs: Expr, outputs: Expr) -> None:
        read = self.windows.window.strides[2] * self._cell_bytes
        written = self.taps.channels * self.taps.finisher.epilogue.output.type.size
        tiles, rest = divmod(self.windows.output_width, self._tile)
        with walk(tiles, (inputs, self._tile * read), (outputs, self._tile * written)) as (source, target):
            self._pixels(k, source, target, self._tile)
        if rest:
            self._pixels(k, inputs + tiles * self._tile * read, outputs + tiles * self._tile * written, rest)

    def _pixels(self, k: Frame, inputs: Expr, outputs: Expr, pixels: int) -> None:
        taps, lanes, window = self.taps, self.taps.core.lanes, self.windows.window
        vectors, constants = taps.block // lanes, k.scratch.opaque()
        fields = [cache(taps.finisher.field(k, constants, lanes, vectors, vector)) for vector in range(vectors)]
        totals = [[k.variable(field("bias")) for field in fields] for _ in range(pixels)]
        rows = (
            (constants + taps.constant_bytes, self._products * self._tap_bytes),
            (inputs, window.dilations[1] * self._row_bytes),
        )
        together = window.kernel[1] if taps.window <= _UNROLLED_TAPS and not taps.core.lean else 1
        for weights, row in turns(window.kernel[1], together, *rows):
            self._multiply(weights, row.opaque() if lanes > 1 else row, totals)
        for pixel, own in enumerate(totals):
            value = taps.finisher.stored(k, [total.get() for total in own], fields)
            store(outputs + pixel * taps.channels * value.type.element.size, value)

    def _multiply(self, weights: Expr, row: Expr, totals: list[list[Variable]]) -> None:
        """One row of the window. Each input is loaded once for all the weights that are held."""
        core, block, window = self.taps.core, self.taps.block, self.windows.window
        stride, gap = window.strides[2], window.dilations[2] * self._together
        held = core.taps_held(stride * window.dilations[2])
        for first in range(0, self._products, held):
            weight = cache(lambda product: core.tap(weights + product * self._tap_bytes, self._widened, block))
            products = range(first, min(first + held, self._products))
            uses = sorted((pixel * stride + n * gap, pixel, n) for pixel in range(len(totals)) for n in products)
            for column, users in groupby(uses, key=lambda use: use[0]):
                inputs = core.tap(row + column * self._cell_bytes, self._staged, block)
                for _, pixel, product in users:
                    sums = core.tap_products([total.get() for total in totals[pixel]], inputs, weight(product))
                    for total, value in zip(totals[pixel], sums, strict=True):
                        total.set(value)
                    fence(sums)
