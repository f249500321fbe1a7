"""Convolutions and fully connected layers: a tile of a few pixels meets each block of filters in turn.

So each weight is read from flash once for a whole tile, and scratch holds only the tile's inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from snugnet.codegen.isa.cortex_m import gathered
from snugnet.codegen.kernel import Frame, Numbers, ceil_div, round_up
from snugnet.codegen.kernels.micro.copying import copy, fill_unit
from snugnet.codegen.kernels.micro.cores import Core, Operands
from snugnet.codegen.kernels.micro.finish import Finisher
from snugnet.codegen.kernels.micro.kernel import MicroKernel
from snugnet.codegen.kernels.micro.memory import fence, load, store, turns, walk
from snugnet.codegen.kernels.micro.windows import Windows
from snugnet.codegen.kernels.scaling import Fields
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import I32, Expr, Type
from snugnet.ir import Array

_STRAIGHT = 2
"""A sum needs no loop if it is at most this many turns long."""
_VECTOR_REACH = {1: 127, 2: 254, 4: 508}
"""The offsets of Helium's loads, by their alignment."""


class Filters(NamedTuple):
    """`depth` weights for each of `channels`, in blocks of `block`. The last block may overlap the one before.

    With `nibbles`, each byte has a weight of two filters. With `row_sums`, the inputs' sum times the number
    `sum_factor` is added: that is the weights' zero point.
    """

    core: Core
    operand: Type
    channels: int
    depth: int
    block: int
    nibbles: bool
    row_sums: bool
    finisher: Finisher

    @property
    def steps(self) -> list[int]:
        return self.core.steps(self.depth, self.operand)

    @property
    def blocks(self) -> int:
        return ceil_div(self.channels, self.block)

    @property
    def cells(self) -> int:
        """The bytes that a block has for each input."""
        return self.block // 2 if self.nibbles else self.block

    @property
    def constant_bytes(self) -> int:
        return 4 * self.block * len(self.finisher.packed)

    @property
    def block_bytes(self) -> int:
        return self.constant_bytes + round_up(sum(self.steps) * self.cells, 4)

    @property
    def places(self) -> list[int]:
        """A block's filters in their packed order. Helium fills the lanes 0 and 2 by one move, and then 1 and 3."""
        return [0, 2, 1, 3] if self.core.lanes > 1 else list(range(self.block))

    def pack(self, filters: Array, fields: Fields) -> Array:
        """From [filter, input]. A block is [field, filter], then [step, filter, input]."""
        firsts = np.minimum(np.arange(self.blocks) * self.block, max(self.channels - self.block, 0))
        chosen = np.minimum(firsts[:, None] + np.arange(self.block), self.channels - 1)
        steps, order = self.steps, self.core.order(self.operand)
        weights: Array = np.pad(filters.astype(np.int8), ((0, 0), (0, sum(steps) - self.depth))).view(np.uint8)
        weights = weights.reshape(self.channels, -1, len(order))[..., order].reshape(self.channels, -1)
        weights = weights[chosen[:, self.places]]
        if self.nibbles:
            weights = weights[:, ::2] & 15 | weights[:, 1::2] << 4
        whole = sum(steps[:-1])
        body = weights[..., :whole].reshape(self.blocks, self.cells, len(steps) - 1, steps[0]).swapaxes(1, 2)
        constants = [fields[name].astype(np.int32)[chosen] for name in self.finisher.packed]
        parts = [np.ascontiguousarray(part).view(np.uint8) for part in (*constants, body, weights[..., whole:])]
        blocks = np.concatenate([part.reshape(self.blocks, part.size // self.blocks) for part in parts], axis=1)
        return np.pad(blocks, ((0, 0), (0, self.block_bytes - blocks.shape[1]))).reshape(-1)


@dataclass(frozen=True)
class MicroDense(MicroKernel):
    """Pointers: `input`, `weights`, `output`. Numbers: `padding`, and `pixels`, of each image. An item is an image.

    Tiles have `tile` pixels, and a last one has the `rest`. Without `windows`, the pixels lie `pitch` elements apart,
    at multiples of `alignment` bytes. A `lone` pixel needs no panel.
    """

    filters: Filters
    source: Type
    pitch: int
    alignment: int
    output_pitch: int
    windows: Windows | None
    lone: bool
    tile: int
    rest: int

    @property
    def name(self) -> str:
        return "convolution" if self.windows else "pointwise"

    @cached_property
    def _panel(self) -> Type | None:
        return None if self.lone else self.filters.core.panel(self.filters.operand)

    @cached_property
    def _gathered(self) -> Type:
        return self.source if self._panel else self.filters.operand

    @cached_property
    def _run_bytes(self) -> int:
        """Of one pixel's inputs in scratch, or 0 if they are read where they lie."""
        filters = self.filters
        if not self.windows and sum(filters.steps) == filters.depth and self._gathered == self.source:
            return 0
        return round_up(sum(filters.steps) * self.source.size, fill_unit(filters.core))

    @cached_property
    def _panel_bytes(self) -> int:
        return round_up(self.tile * sum(self.filters.steps) * self._panel.size, 4) if self._panel else 0

    @cached_property
    def _sums_at(self) -> int:
        return self._panel_bytes + self._run_bytes * (1 if self._panel else self.tile)

    @property
    def scratch(self) -> int:
        """The panel, the gathered runs, and the sums of rows."""
        return self._sums_at + 4 * self.tile * self.filters.row_sums

    @property
    def _written(self) -> int:
        return self.output_pitch * self.filters.finisher.epilogue.output.type.size

    def instructions(self, numbers: Numbers, items: int) -> float:
        filters, core, steps = self.filters, self.filters.core, len(self.filters.steps)
        gathering = 2.5 * self._run_bytes / core.unit + 30 * bool(self.windows) + 4 * steps * bool(self._panel)

        def tile(pixels: int) -> float:
            block = steps * core.step_cost(pixels, filters.block) + pixels * filters.block * core.finishing + 12
            return pixels and 20 + pixels * gathering + filters.blocks * block

        return 50 + items * (numbers["pixels"] // self.tile * tile(self.tile) + tile(self.rest))

    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        pixels, read = numbers["pixels"], self.pitch * self.source.size
        image = numbers["height"] * self.windows.row_bytes if self.windows else pixels * read
        firsts = np.append(self.windows.firsts(numbers) if self.windows else np.arange(pixels) * read, image)
        starts = np.arange(0, pixels, self.tile)
        stops = np.minimum(starts + self.tile, pixels)
        lead = int(np.max(stops * self._written - firsts[stops if self._sums_at else starts]))
        lead = max(lead, 0) + (items - 1) * max(pixels * self._written - image, 0)
        return {"input": lead, "second": self.tile * self._written}

    def aliases(self) -> tuple[str, ...]:
        return ("second",) if self.filters.channels % self.filters.block == 0 else ()

    def emit(self, k: Frame) -> None:
        pixels, read, windows = k.size("pixels"), self.pitch * self.source.size, self.windows
        with k.loop(k.first, k.last) as item:
            image = k.pointer("input") + item * (k.size("height") * windows.row_bytes if windows else pixels * read)
            y, x = k.variable(0), k.variable(0)

            def run_of(pixel: Expr, room: Expr) -> Expr:
                """The next pixel's inputs, which are gathered into `room` unless they can be read where they lie."""
                if windows:
                    padding = restored(k.integer("padding").to(self.filters.operand), self._gathered)
                    windows.gather(k, self.filters.core, room, image, y.get(), x.get(), padding)
                    wraps = x.get().equals(windows.output_width - 1)
                    y.set(y.get() + wraps.to(k.word))
                    x.set(wraps.select(k.index(0), x.get() + 1))
                elif self._run_bytes:
                    size, flip = self.filters.depth * self.source.size, self._gathered != self.source
                    copy(self.filters.core, room, image + pixel * read, size, self.source.size, flip)
                return room if self._run_bytes else image + pixel * read

            with k.loop(0, pixels, self.tile) as first:
                count = (pixels - first).min(self.tile) if self.rest else self.tile
                if self._panel or self._run_bytes or self.filters.row_sums:
                    with k.loop(0, count) as number:
                        room = k.scratch + self._panel_bytes + number * (0 if self._panel else self._run_bytes)
                        self._prepare(k, run_of(first + number, room), number)
                inputs = k.scratch if self._panel or self._run_bytes else image + first * read
                offset = (item * pixels + first) * self._written
                if not self.rest:
                    self._tile(k, inputs, offset, self.tile)
                else:
                    with k.branch(k.index(count).equals(self.tile)) as (whole, last):
                        with whole:
                            self._tile(k, inputs, offset, self.tile)
                        with last:
                            self._tile(k, inputs, offset, self.rest)

    def _prepare(self, k: Frame, run: Expr, number: Expr) -> None:
        """Lay one pixel's inputs into the panel, and sum them."""
        filters, core, kind = self.filters, self.filters.core, self._gathered
        if self._panel:
            step = filters.steps[0]
            cell = step * self._panel.size
            cursors = (run, step * kind.size), (k.scratch + number * cell, self.tile * cell)
            for source, target in turns(len(filters.steps), 4, *cursors):
                if step == 1:
                    operands = [restored(load(source, kind), filters.operand)]
                else:
                    operands = core.inputs(source, kind, step, kind.size)
                core.lay(target, operands, self._panel)
        if filters.row_sums:
            total = k.variable(k.constant(I32, 0))

            def add(first: Expr, count: int) -> None:
                values = restored(load(run + first * kind.size, kind.times(count)), filters.operand)
                total.set(total.get() + values.to(I32).reduce("add"))

            k.sweep(filters.depth, 16 // kind.size if core.lanes > 1 else 1, add)
            store(k.scratch + self._sums_at + 4 * number, total.get() * k.integer("sum_factor"))

    def _tile(self, k: Frame, inputs: Expr, offset: Expr, pixels: int) -> None:
        filters, epilogue = self.filters, self.filters.finisher.epilogue
        step, tensors = filters.block * epilogue.output.type.size, ["output", "second"][: 1 + bool(epilogue.residual)]
        weights, starts = k.pointer("weights"), [k.pointer(name) + offset for name in tensors]
        cursors = (weights, filters.block_bytes), *((start, step) for start in starts)
        with walk(filters.blocks, *cursors) as (constants, *places):
            if filters.blocks > 1 and (spare := -filters.channels % filters.block):
                is_last = constants.equals(weights + (filters.blocks - 1) * filters.block_bytes)
                back = is_last.select(k.index(-spare * epilogue.output.type.size), 0)
                places = [place + back for place in places]
            self._block(k, inputs, constants, places, pixels)

    def _block(self, k: Frame, inputs: Expr, constants: Expr, places: Sequence[Expr], pixels: int) -> None:
        filters, lanes, finisher = self.filters, self.filters.core.lanes, self.filters.finisher
        vectors, output = filters.block // lanes, finisher.epilogue.output.type
        fields = [cache(finisher.field(k, constants, lanes, vectors, vector)) for vector in range(vectors)]
        has_bias = lanes == 1 and not filters.nibbles
        starts = [fields[n]("bias") if has_bias else k.constant(I32, 0) for n in range(filters.block)]
        weights = constants + filters.constant_bytes
        if lanes == 1:
            totals = self._sums(k, inputs, weights, pixels, starts, range(filters.block))
        else:
            totals = self._vector_sums(k, inputs, weights, pixels, starts)
        count = min(filters.channels, lanes)
        for vector, field in enumerate(fields[: ceil_div(filters.channels, lanes)]):
            for pixel in range(pixels):
                total = totals[pixel][vector] >> 4 * filters.nibbles
                total = total if has_bias else total + field("bias")
                if filters.row_sums:
                    total = total + load(k.scratch + self._sums_at + 4 * pixel, I32)
                offset, second = pixel * self._written + vector * output.size, None
                if kind := finisher.epilogue.residual_type:
                    second = load(places[1] + offset, kind.times(count)).part(0, lanes)
                store(places[0] + offset, finisher.stored(k, [total], [field], second).part(0, count))
                if second is not None and pixel + 1 < pixels:
                    fence([totals[pixel + 1][vector]])

    def _vector_sums(
        self, k: Frame, inputs: Expr, weights: Expr, pixels: int, starts: Sequence[Expr]
    ) -> list[list[Expr]]:
        """More than two pixels leave registers for only two filters, so those take two passes."""
        vectors = [Expr(k, I32.times(4), "poison")] * pixels
        for places in [range(4)] if pixels <= 2 else [range(2), range(2, 4)]:
            sums = self._sums(k, inputs, weights, pixels, starts, places)
            lanes = [self.filters.places[place] for place in places]
            vectors = [gathered(own, lanes, vector) for own, vector in zip(sums, vectors, strict=True)]
            fence(vectors)
        return [[vector] for vector in vectors]

    def _sums(
        self, k: Frame, inputs: Expr, weights: Expr, pixels: int, starts: Sequence[Expr], places: range
    ) -> list[list[Expr]]:
        """By pixel, the sums of the block's filters at these places."""
        filters, core, steps = self.filters, self.filters.core, self.filters.steps
        totals = [[k.variable(starts[place]) for place in places] for _ in range(pixels)]
        whole = steps.count(steps[0])
        together = max(1, int(core.unrolled * (0.6 if core.lean else 1) // core.step_cost(pixels, len(places))))
        if whole <= (1 if core.lean else _STRAIGHT) * together + 1:
            together = whole
        bases, advance, reader = self._reader(inputs, pixels, min(whole, together + together // 2))

        def step(cells: Expr, addresses: Sequence[Expr], count: int) -> None:
            cell = cache(lambda number: core.cell(cells + number * count, count, filters.operand))
            factors = [
                core.weights(core.nibbles(cell(place // 2))[place % 2] if filters.nibbles else cell(place))
                for place in (places if pixels > 1 else ())
            ]
            for pixel, own in enumerate(totals):
                operands = reader(addresses, pixel, count)
                for number, (place, total) in enumerate(zip(places, own, strict=True)):
                    if pixels == 1:
                        packed = core.nibbles(cell(place // 2))[place % 2] if filters.nibbles else cell(place)
                        factors.append(core.weights(packed))
                    total.set(core.multiply(total.get(), operands, factors[number]))
                    if pixels == 1 and core.lanes == 1:
                        fence([total.get()])
                fence([total.get() for total in own])

        cursors = (weights, steps[0] * filters.cells), *((base, advance) for base in bases)
        for cells, *addresses in turns(whole, together, *cursors):
            step(cells, addresses, steps[0])
        if whole < len(steps):
            step(weights + whole * cursors[0][1], [base + whole * advance for base in bases], steps[-1])
        return [[total.get() for total in own] for own in totals]

    def _reader(
        self, inputs: Expr, pixels: int, steps: int
    ) -> tuple[list[Expr], int, Callable[[Sequence[Expr], int, int], Operands]]:
        """A few addresses, their advance in a step, and what loads a pixel's inputs for `steps` steps from them."""
        core, size, kind = self.filters.core, self.filters.steps[0], self._gathered
        if panel := self._panel:
            cell = size * panel.size
            return [inputs.opaque()], self.tile * cell, lambda at, pixel, n: core.laid(at[0] + pixel * cell, panel, n)
        pitch, alignment = (self._run_bytes, 4) if self._run_bytes else (self.pitch * kind.size, self.alignment)
        reach = _VECTOR_REACH[alignment if size * kind.size == 16 else kind.size]
        sharers = 1 + max(reach - (steps - 1) * size * kind.size, 0) // pitch

        def read(addresses: Sequence[Expr], pixel: int, count: int) -> Operands:
            return core.inputs(addresses[pixel // sharers] + pixel % sharers * pitch, kind, count, alignment)

        return [(inputs + first * pitch).opaque() for first in range(0, pixels, sharers)], size * kind.size, read
