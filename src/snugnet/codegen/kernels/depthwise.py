"""Depthwise convolution over two axes.

A row of the output is treated as one flat run of elements, so that vectors are full whatever the channel count;
the packed weights repeat with a `period` of a few pixels. Each input row is staged once, into a ring, with the
columns of each phase of the stride together. Taps are then interleaved in registers to feed the dot product, and
rows that are computed together share that work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from snugnet.codegen.isa import Dot, Isa
from snugnet.codegen.kernel import Frame, Kernel, Launch, Numbers, ceil_div, even_share, round_up
from snugnet.codegen.kernels.epilogue import Epilogue
from snugnet.codegen.kernels.scaling import Fields
from snugnet.codegen.kernels.staging import Extent, RowSweep, Stager, Window
from snugnet.codegen.language import Expr, Index, Type, Variable
from snugnet.ir import Array

Tap = tuple[int, int]
"""A row and a column, counted from the first window's corner."""

_VECTORS = 4
UNROLLED_TAPS = 49


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Pointers: `input`, `weights`, `output`. Number: `padding`, the staged value of real zero."""

    dot: Dot
    stored: Type
    stager: Stager
    window: Window
    epilogue: Epilogue
    rows: int
    """The output rows that are computed together."""
    columns: int
    """The most output columns of a strip."""
    period: int

    @staticmethod
    def best_period(dot: Dot, channels: int, columns: int, slack: float) -> int:
        """The fewest pixels that need at most `slack` times the least number of blocks."""
        block = _VECTORS * dot.lanes

        def blocks(pixels: int) -> int:
            whole, rest = divmod(columns, pixels)
            return whole * ceil_div(pixels * channels, block) + ceil_div(rest * channels, block)

        candidates = range(1, min(columns, block) + 1) if dot.lanes > 1 else [1]
        fewest = min(map(blocks, candidates))
        least = next(pixels for pixels in candidates if blocks(pixels) <= slack * fewest)
        # Whole blocks keep every store whole and aligned, which is worth a few more weights.
        whole = block // math.gcd(channels, block)
        return whole if whole in candidates and whole <= 2 * least and dot.lanes >= 8 else least

    @cached_property
    def channels(self) -> int:
        return self.stager.channels * self.stager.repeat

    @cached_property
    def _block(self) -> int:
        return _VECTORS * self.dot.lanes

    @cached_property
    def _rolled(self) -> bool:
        """Whether the kernel's rows are a loop at run time. `rows` must then be 1."""
        return self.window.kernel[1] * self.window.kernel[2] > UNROLLED_TAPS

    @cached_property
    def _ring_rows(self) -> int:
        return (self.rows - 1) * self.window.strides[1] + self.window.span(1)

    @cached_property
    def _phases(self) -> list[int]:
        return sorted({tap * self.window.dilations[2] % self.window.strides[2] for tap in range(self.window.kernel[2])})

    @cached_property
    def _halo(self) -> int:
        return (self.window.span(2) - 1) // self.window.strides[2]

    @cached_property
    def _phase_bytes(self) -> int:
        block = self._block * self.stager.target.size
        return round_up((self.columns + self._halo) * self.stager.pixel_bytes + block, block)

    def _groups(self) -> list[tuple[list[Tap], list[list[int | None]]]]:
        """The taps of each dot product, and for each output row their places in the kernel, flattened."""
        (_, height, width), (_, stride, _), (_, row_gap, column_gap) = self.window
        height = 1 if self._rolled else height
        places = [
            {(row * stride + y * row_gap, x * column_gap): y * width + x for y in range(height) for x in range(width)}
            for row in range(self.rows)
        ]
        taps = sorted({tap for row in places for tap in row})
        chunks = [taps[first : first + self.dot.group] for first in range(0, len(taps), self.dot.group)]
        spare = [[None] * (self.dot.group - len(chunk)) for chunk in chunks]
        return [
            (chunk, [[*map(row.get, chunk), *rest] for row in places])
            for chunk, rest in zip(chunks, spare, strict=True)
        ]

    def _holds(self, isa: Isa) -> list[int]:
        """The element of a block in each lane of its vectors."""
        size = self.dot.group * self.dot.lanes
        return [first + n for first in range(0, self._block, size) for n in isa.spread(self.dot.group, self.dot.lanes)]

    def _products(self) -> list[list[int | None]]:
        return [places for _, rows in self._groups() for places in rows if any(place is not None for place in places)]

    def pack(self, isa: Isa, filters: Array, fields: Fields) -> Array:
        """From [channels, taps]. A block is [field, vector, lane], then [product, vector, lane, group]."""
        starts = np.arange(0, self.period * self.channels, self._block)
        channels = (starts[:, None] + np.array(self._holds(isa))) % self.channels
        passes = self.window.kernel[1] if self._rolled else 1
        by_pass = filters.reshape(self.channels, passes, -1).astype(self.stored.dtype)
        with_zero = np.concatenate([by_pass, np.zeros_like(by_pass[..., :1])], axis=2)
        places = np.array([[-1 if place is None else place for place in product] for product in self._products()])
        weights = with_zero[:, :, places][channels].transpose(0, 2, 3, 1, 4)
        constants = [fields[name].astype(np.int32)[channels] for name in self.epilogue.fields]
        parts = [np.ascontiguousarray(part).reshape(len(starts), -1).view(np.uint8) for part in (*constants, weights)]
        return np.concatenate(parts, axis=1).reshape(-1)

    def launch(self, extent: Extent, threads: int) -> Launch:
        _, height, width = extent.output
        column_strips = ceil_div(width, self.columns)
        if extent.batch % threads == 0:
            threads = 1
        rows = even_share(height, height, threads, self.rows)
        row_strips = ceil_div(height, rows)
        numbers = {**extent.numbers(), "rows": rows, "row_strips": row_strips, "column_strips": column_strips}
        scratch = self._ring_rows * len(self._phases) * self._phase_bytes
        return Launch(numbers, extent.batch * row_strips * column_strips, scratch)

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        if numbers["column_strips"] > 1 or numbers["row_strips"] > 1:
            return {}
        read, written = self.stager.pitch * self.stager.source.size, self.channels * self.epilogue.output.type.size
        return {
            "input": RowSweep(items, self.rows, self.window.strides[1], self._ring_rows, read, written).lead(numbers)
        }

    def emit(self, k: Frame) -> None:
        stride = self.window.strides[1]
        with k.loop(k.first, k.last) as item:
            rest, column_strip = divmod(item, k.size("column_strips"))
            image, row_strip = divmod(rest, k.size("row_strips"))
            top, left = row_strip * k.size("rows"), column_strip * self.columns
            bottom = (top + k.size("rows")).min(k.size("output_height"))
            columns = (k.size("output_width") - left).min(self.columns)
            staged = k.variable(0)
            with k.loop(top, bottom, self.rows) as y:
                with k.loop(staged.get().max(y * stride), y * stride + self._ring_rows) as row:
                    self._stage(k, image, row, left, columns)
                staged.set(y * stride + self._ring_rows)
                pixel = (image * k.size("output_height") + y) * k.size("output_width") + left
                self._output_rows(k, y * stride, pixel * self.channels, columns * self.channels, bottom - y)

    def _slot(self, k: Frame, row: Expr) -> Expr:
        return k.scratch + row % self._ring_rows * (len(self._phases) * self._phase_bytes)

    def _stage(self, k: Frame, image: Expr, row: Expr, left: Expr, columns: Expr) -> None:
        stager, stride = self.stager, self.window.strides[2]
        y = row - k.size("before_height")
        inside = (y >= 0) & (y < k.size("height"))
        pixel = (image * k.size("height") + y) * k.size("width")
        source = k.pointer("input") + pixel * (stager.pitch * stager.source.size)

        def stage(number: Index, phase: Index) -> None:
            first = left * stride + phase - k.size("before_width")
            count = columns + (self.window.span(2) - 1 - phase) // stride
            slot = self._slot(k, row) + number * self._phase_bytes
            stager.row(k, slot, source, inside, first, count, stride, self._bring)

        if self._phases[-1] < len(self._phases):
            with k.loop(0, len(self._phases)) as phase:
                stage(phase, phase)
        else:
            for pair in enumerate(self._phases):
                stage(*pair)

    def _bring(self, k: Frame, stage: Expr, source: Expr, count: Expr, step: int) -> None:
        self.stager.copy(k, stage, source, count, step)

    def _output_rows(self, k: Frame, row: Expr, origin: Expr, length: Expr, rows_left: Expr) -> None:
        """Blocks that share their weights are visited together."""
        dot, epilogue, period = self.dot, self.epilogue, self.period * self.channels
        constant_bytes = 4 * self._block * len(epilogue.fields)
        pass_bytes = len(self._products()) * self._block * dot.group * self.stored.size
        block_bytes = constant_bytes + pass_bytes * (self.window.kernel[1] if self._rolled else 1)
        slots = {tap[0]: self._slot(k, row + tap[0]) for taps, _ in self._groups() for tap in taps}
        with k.loop(0, ceil_div(period, self._block)) as block, k.loop(block * self._block, length, period) as first:
            constants = k.pointer("weights") + block * block_bytes
            fields = [epilogue.field(constants, _VECTORS, vector, dot.lanes) for vector in range(_VECTORS)]
            starts = [epilogue.start(k, field, dot.total.times(dot.lanes)) for field in fields]
            totals = [[k.variable(start) for start in starts] for _ in range(self.rows)]
            offset = first * self.stager.target.size
            if self._rolled:
                with k.loop(0, self.window.kernel[1]) as tap:
                    slot = self._slot(k, row + tap * self.window.dilations[1]) + offset
                    self._multiply(k, lambda _: slot, constants + constant_bytes + tap * pass_bytes, totals)
            else:
                self._multiply(k, lambda y: slots[y] + offset, k.isa.base(constants + constant_bytes), totals)

            count = (length - first).min(period - block * self._block)
            for number, sums in enumerate(totals):
                stored = epilogue.finish(k, [total.get() for total in sums], fields, holds=self._holds(k.isa))
                element = origin + first + k.size("output_width") * (number * self.channels)
                wanted = (rows_left > number).select(count, 0) if number else count
                k.isa.store_first(k.pointer("output") + element * epilogue.output.type.size, stored, wanted)

    def _multiply(self, k: Frame, slot: Callable[[int], Expr], weights: Expr, totals: list[list[Variable]]) -> None:
        dot, stride = self.dot, self.window.strides[2]
        operand, stored = (kind.times(dot.lanes * dot.group) for kind in (dot.activation, self.stored))

        row_start = cache(lambda y: k.isa.base(slot(y)))

        @cache
        def address(tap: Tap) -> Expr:
            phase = self._phases.index(tap[1] % stride)
            offset = phase * self._phase_bytes + tap[1] // stride * self.stager.pixel_bytes
            return k.isa.base(row_start(tap[0]) + offset)

        for taps, rows in self._groups():
            users = [sums for sums, places in zip(totals, rows, strict=True) if any(p is not None for p in places)]
            for piece in range(_VECTORS // dot.group):
                loaded = [(address(tap) + piece * operand.size).load(operand) for tap in taps]
                operands = _interleave(k.isa, dot, loaded + loaded[-1:] * (dot.group - len(taps)))
                for vector, activations in enumerate(operands, piece * dot.group):
                    for user, sums in enumerate(users):
                        weight = (weights + (user * _VECTORS + vector) * stored.size).load(stored).to(dot.weight)
                        sums[vector].set(k.isa.accumulate(dot, sums[vector].get(), activations, weight))
                    k.isa.settle([sums[vector].get() for sums in users])
            weights = weights + len(users) * _VECTORS * stored.size


def _interleave(isa: Isa, dot: Dot, taps: Sequence[Expr]) -> list[Expr]:
    """Vectors in which each lane holds one element of every tap, in the order of `Isa.spread`."""
    if len(taps) == 1:
        return list(taps)
    middle, pair = len(taps) // 2, Type("u", dot.activation.bits * len(taps) // 2)
    segment = min(isa.segment, dot.lanes) * dot.group // middle
    result = []
    for left, right in zip(_interleave(isa, dot, taps[:middle]), _interleave(isa, dot, taps[middle:]), strict=True):
        left, right = left.view(pair), right.view(pair)
        for half in (0, segment // 2):
            picks = [n - n % segment + half + n % segment // 2 + n % 2 * left.lanes for n in range(left.lanes)]
            result.append(left.shuffle(picks, right).view(dot.activation))
    return result
