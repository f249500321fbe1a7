"""The matrix product inside every dense layer: tiles of pixels by output channels, and the weights' packing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from snugnet.codegen.isa import Dot, Isa
from snugnet.codegen.kernel import Frame, Numbers, ceil_div
from snugnet.codegen.kernels.epilogue import Epilogue
from snugnet.codegen.kernels.scaling import Fields
from snugnet.codegen.language import I32, Expr, Index, Type, Variable
from snugnet.ir import Array

_UNROLLED_STEPS = 9
_LINE = 64


class Strip(NamedTuple):
    """Pixels to compute. A pixel's inputs are runs, which `steps` space on each axis of `Gemm.runs`."""

    count: Expr
    locate: Callable[[Expr, int], tuple[Expr, Expr]]
    """The first input's address and the output's byte offset, for the pixel so many places after an index."""
    steps: Sequence[Index] = ()
    sums: Expr | None = None
    """Room for one number a pixel."""


class Gemm(NamedTuple):
    """Pointers: `weights`, `output`. The output channels of each group are cut into blocks of `width` vectors.

    With `row_sums`, the inputs' sum times the number `sum_factor` is added: that is the weights' zero point.
    With `few_pixels` only the small tile is made. With `prefetch`, each block fetches the next.
    """

    dot: Dot
    stored: Type
    groups: int
    filters: int
    runs: tuple[int, ...]
    run: int
    width: int
    epilogue: Epilogue
    row_sums: bool = False
    few_pixels: bool = False
    prefetch: bool = False

    @staticmethod
    def best_width(isa: Isa, dot: Dot, filters: int) -> int:
        vectors, widths = ceil_div(filters, dot.lanes), isa.tile_widths(dot)
        if dot.total != I32:
            return 1
        return vectors if vectors <= max(widths) else next((n for n in widths if vectors % n == 0), widths[0])

    @property
    def run_steps(self) -> int:
        return ceil_div(self.run, self.dot.group)

    @property
    def steps(self) -> int:
        return math.prod(self.runs) * self.run_steps

    @property
    def blocks(self) -> int:
        """Of one group."""
        return ceil_div(self.filters, self.width * self.dot.lanes)

    @property
    def vector_bytes(self) -> int:
        """What one vector of output channels takes in the packed weights."""
        return self.dot.lanes * (4 * len(self.epilogue.fields) + self.steps * self.dot.group * self.stored.size)

    @property
    def group_bytes(self) -> int:
        return ceil_div(self.filters, self.dot.lanes) * self.vector_bytes

    def pack(self, filters: Array, fields: Fields) -> Array:
        """From [groups · filters, runs · run]. A block is [field, vector, lane], then [step, vector, lane, group]."""
        lanes, group = self.dot.lanes, self.dot.group
        padded = ceil_div(self.filters, lanes) * lanes
        weights = filters.reshape(self.groups, self.filters, -1, self.run).astype(self.stored.dtype, copy=False)
        if padded > self.filters or self.run % group:
            weights = np.pad(weights, ((0, 0), (0, padded - self.filters), (0, 0), (0, -self.run % group)))
        cells = np.ascontiguousarray(weights).view(f"u{group * self.stored.size}").reshape(self.groups, padded, -1)
        constants = np.zeros((self.groups, padded, len(self.epilogue.fields)), np.int32)
        for position, name in enumerate(self.epilogue.fields):
            constants[:, : self.filters, position] = fields[name].reshape(self.groups, -1)

        packed = np.empty((self.groups, self.group_bytes), np.uint8)
        block = self.width * lanes
        whole = padded - padded % block
        for first, last, size in ((0, whole, block), (whole, padded, padded - whole)):
            if first < last:
                room = packed[:, first * self.vector_bytes // lanes : last * self.vector_bytes // lanes]
                room = room.reshape(self.groups, (last - first) // size, -1)
                split = size * constants.shape[2] * 4
                for source, target in ((constants, room[..., :split]), (cells, room[..., split:])):
                    blocks = source[:, first:last].reshape(*room.shape[:2], size, -1).swapaxes(2, 3)
                    target.view(source.dtype).reshape(blocks.shape)[...] = blocks
        return packed.reshape(-1)

    def numbers(self, isa: Isa, strips: int, pixels: int, parts: int) -> Numbers:
        """For `strips` of up to `pixels`, each of which is `parts` work items."""
        numbers = {"strips": strips, "part_blocks": ceil_div(self.groups * self.blocks, parts)}
        if self.prefetch:
            visits = ceil_div(pixels, isa.tile(self.dot, self.width)) * self.steps
            numbers["prefetch_step"] = min(_LINE, ceil_div(self.width * self.vector_bytes, visits))
        return numbers

    def parts(self, threads: int, input_bytes: int) -> int:
        """Into how many work items to cut the output channels. Threads share whichever operand is the smaller."""
        blocks = self.groups * self.blocks
        balanced = ceil_div(blocks, threads) * threads <= 1.15 * blocks
        return threads if balanced and self.groups * self.group_bytes > 2 * input_bytes else 1

    def emit(self, k: Frame, prepare: Callable[[Expr], Strip], group_stride: int) -> None:
        """Do the kernel's work items. `prepare` emits what a strip needs, given its index."""
        channels = self.width * self.dot.lanes
        whole, rest = divmod(self.filters, channels)
        with k.loop(k.first, k.last) as item:
            part, index = divmod(item, k.size("strips"))
            strip = prepare(index)
            if self.row_sums:
                self._sum_rows(k, strip)
            first = part * k.size("part_blocks")
            with k.loop(first, (first + k.size("part_blocks")).min(self.groups * self.blocks)) as number:
                group, block = divmod(number, self.blocks) if self.groups > 1 else (k.index(0), number)
                weights = k.pointer("weights") + group * self.group_bytes + block * (self.width * self.vector_bytes)
                place = _Block(weights, group * group_stride, group * self.filters + block * channels, channels)
                if whole and rest:
                    with k.branch(block < whole) as (full, last):
                        with full:
                            self._sweep(k, strip, place)
                        with last:
                            self._sweep(k, strip, place._replace(channels=rest))
                else:
                    self._sweep(k, strip, place._replace(channels=rest or channels))

    def _sum_rows(self, k: Frame, strip: Strip) -> None:
        assert strip.sums is not None
        element = self.dot.activation
        with k.loop(0, strip.count) as pixel:
            address, total = strip.locate(pixel, 0)[0], k.variable(k.constant(I32, 0))

            def add_run(offset: Expr) -> None:
                def add(first: Expr, count: int) -> None:
                    values = (address + offset + first * element.size).load(element.times(count))
                    total.set(total.get() + values.to(I32).reduce("add"))

                k.sweep(self.run, k.vector_lanes(element), add)

            _nested(k, self.runs, strip.steps, k.index(0), add_run, unrolled=False)
            (strip.sums + pixel * 4).store(total.get() * k.integer("sum_factor"))

    def _sweep(self, k: Frame, strip: Strip, block: _Block) -> None:
        """Whole tiles, then small ones, whose pixels beyond the strip repeat its last."""
        vectors = ceil_div(block.channels, self.dot.lanes)
        large = k.isa.tile(self.dot, vectors) if self.dot.total == I32 else 2
        small = max(1, large // 3 if vectors > 1 else large // 2)
        ahead = k.variable(block.weights + vectors * self.vector_bytes) if self.prefetch else None
        done: Index = 0
        if not self.few_pixels:
            done = strip.count - strip.count % large
            with k.loop(0, done, large) as first:
                self._tile(k, strip, block, [(first, offset) for offset in range(large)], ahead)
        if large > 1 or self.few_pixels:
            small = 1 if self.few_pixels else small
            with k.loop(done, strip.count, small) as first:
                self._tile(k, strip, block, [((first + n).min(strip.count - 1), 0) for n in range(small)], ahead)

    def _tile(
        self, k: Frame, strip: Strip, block: _Block, pixels: list[tuple[Expr, int]], ahead: Variable | None
    ) -> None:
        dot, epilogue = self.dot, self.epilogue
        vectors = ceil_div(block.channels, dot.lanes)
        inputs = [strip.locate(*pixel)[0] + block.input_offset for pixel in pixels]
        fields = [epilogue.field(block.weights, vectors, vector, dot.lanes) for vector in range(vectors)]
        starts = [[epilogue.start(k, field, dot.total.times(dot.lanes)) for field in fields]] * len(pixels)
        if strip.sums is not None and self.row_sums:
            sums = [(strip.sums + index * 4 + offset * 4).load(I32) for index, offset in pixels]
            starts = [[start + extra for start in row] for row, extra in zip(starts, sums, strict=True)]
        totals = [[k.variable(start) for start in row] for row in starts]
        cursor = k.variable(block.weights + vectors * dot.lanes * 4 * len(epilogue.fields))
        stored, group_bytes = self.stored.times(dot.lanes * dot.group), dot.group * dot.activation.size

        def step(offset: Expr) -> None:
            weights = [(cursor.get() + n * stored.size).load(stored).to(dot.weight) for n in range(vectors)]
            cursor.set(cursor.get() + vectors * stored.size)
            if ahead is not None:
                k.isa.prefetch(ahead.get())
                ahead.set(ahead.get() + k.size("prefetch_step"))
            for address, row in zip(inputs, totals, strict=True):
                activations = k.isa.broadcast(dot, address + offset)
                for total, weight in zip(row, weights, strict=True):
                    total.set(k.isa.accumulate(dot, total.get(), activations, weight))
                k.isa.settle([total.get() for total in row])

        def run(offset: Expr) -> None:
            _nested(k, [self.run_steps], [group_bytes], offset, step, self.run_steps <= _UNROLLED_STEPS * 2 // 3)

        if self.steps <= _UNROLLED_STEPS:
            _nested(k, [*self.runs, self.run_steps], [*strip.steps, group_bytes], k.index(0), step, unrolled=True)
        else:
            _nested(k, self.runs, strip.steps, k.index(0), run, unrolled=False)
        offsets = [strip.locate(*pixel)[1] + block.first_channel * epilogue.output.type.size for pixel in pixels]
        self._store(k, block, [[total.get() for total in row] for row in totals], offsets)

    def _store(self, k: Frame, block: _Block, totals: list[list[Expr]], offsets: list[Expr]) -> None:
        """Four vectors are packed at a time, from one pixel or from several."""
        epilogue, lanes, vectors = self.epilogue, self.dot.lanes, len(totals[0])
        size = epilogue.output.type.size
        cells = [(pixel, vector) for pixel in range(len(totals)) for vector in range(vectors)]
        together = 3 if vectors == 3 else 4
        for chunk in (cells[first : first + together] for first in range(0, len(cells), together)):
            counts = [min(lanes, block.channels - vector * lanes) for _, vector in chunk]
            places = [offsets[pixel] + vector * lanes * size for pixel, vector in chunk]
            residuals = [
                (k.pointer("second") + place).load(kind.times(count)).part(0, lanes)
                for place, count in zip(places, counts, strict=True)
                if (kind := epilogue.residual_type)
            ]
            fields = [epilogue.field(block.weights, vectors, vector, lanes) for _, vector in chunk]
            stored = epilogue.finish(k, [totals[pixel][vector] for pixel, vector in chunk], fields, residuals)
            for pixel in dict.fromkeys(pixel for pixel, _ in chunk):
                own = [position for position, cell in enumerate(chunk) if cell[0] == pixel]
                value = stored.part(own[0] * lanes, sum(counts[position] for position in own))
                (k.pointer("output") + places[own[0]]).store(value)


class _Block(NamedTuple):
    weights: Expr
    input_offset: Expr
    first_channel: Expr
    channels: int


def _nested(
    k: Frame, counts: Sequence[int], steps: Sequence[Index], offset: Expr, body: Callable[[Expr], None], unrolled: bool
) -> None:
    """Call `body` with `offset` plus each sum of multiples of `steps`."""
    if not counts:
        body(offset)
    elif unrolled:
        for index in range(counts[0]):
            _nested(k, counts[1:], steps[1:], offset + steps[0] * index if index else offset, body, unrolled)
    else:
        with k.loop(0, counts[0]) as counter:
            _nested(k, counts[1:], steps[1:], offset + counter * steps[0], body, unrolled)
