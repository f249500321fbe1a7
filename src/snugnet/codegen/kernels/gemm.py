"""The matrix product inside every dense layer: its blocks of output channels, their packing and the work items."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from snugnet.codegen.isa import Dot, Isa
from snugnet.codegen.kernel import Frame, Numbers, ceil_div, round_up
from snugnet.codegen.kernels.epilogue import Epilogue
from snugnet.codegen.kernels.scaling import Fields
from snugnet.codegen.kernels.staging import Stager
from snugnet.codegen.language import I32, Expr, Index, Type
from snugnet.ir import Array

T = TypeVar("T")
_LINE = 64
_SHALLOW_STEPS = 12


class Block(NamedTuple):
    """Output channels that one tile computes."""

    weights: Expr
    input_offset: Expr
    first_channel: Expr
    channels: int


class Layout(NamedTuple):
    """A block is `width` vectors wide. Where channels would leave lanes idle, `fold` pixels share a block's vectors."""

    width: int
    fold: int = 1

    @classmethod
    def for_few_pixels(cls, isa: Isa, dot: Dot, filters: int) -> Layout:
        """A lone pixel needs many vectors to hide the latency of its sums."""
        if dot.lanes < 8 or dot.total != I32:
            return cls.best(isa, dot, filters, 0, 1, adjacent=False)
        return cls(min(ceil_div(filters, dot.lanes), isa.registers // 4))

    @classmethod
    def best(cls, isa: Isa, dot: Dot, filters: int, steps: int, most_fold: int, adjacent: bool) -> Layout:
        """With `adjacent`, each pixel's outputs follow the last one's."""
        vectors, widths = ceil_div(filters, dot.lanes), isa.tile_widths(dot)
        if dot.total != I32:
            return cls(1)
        fold = dot.lanes // math.gcd(filters, dot.lanes)
        if dot.lanes >= 8 and 1 < fold <= most_fold and fold * filters <= max(*widths, 3) * dot.lanes:
            return cls(fold * filters // dot.lanes, fold)
        # A shallow layer is bound by its stores, and those are whole and in order if one block has every channel.
        if adjacent and dot.lanes >= 16 and steps <= _SHALLOW_STEPS and vectors % 4 and vectors <= 9:
            return cls(vectors)
        return cls(vectors if vectors <= max(widths) else next((n for n in widths if vectors % n == 0), widths[0]))


@dataclass(frozen=True)
class Gemm:
    """Pointers: `weights`, `output`. Each output sums `runs` runs of `run` inputs.

    With `row_sums`, the inputs' sum times the number `sum_factor` is added: that is the weights' zero point.
    With `few_pixels` the small tile has one pixel, and with `one_pixel` it is the only tile.
    With `prefetch`, each block fetches the next.

    A `crossed` product pairs each input a of a run's first half with the input b of its second half, whose weights are
    v and w. It sums (a + w)(b + v), with half the multiplications. Each pixel's sum of a·b is taken off as a row sum,
    and each filter's sum of v·w must be taken off by the caller: see `crossed_excess`.

    A `wide` product gathers its 32-bit totals in 64 bits. If it is `bytewise` too, its weights have 16 bits, and its
    two runs pass over the same inputs with their upper and then their lower bytes.
    """

    dot: Dot
    stored: Type
    groups: int
    filters: int
    runs: tuple[int, ...]
    run: int
    layout: Layout
    epilogue: Epilogue
    row_sums: bool = False
    few_pixels: bool = False
    one_pixel: bool = False
    prefetch: bool = False
    crossed: bool = False
    wide: bool = False
    bytewise: bool = False

    @cached_property
    def run_steps(self) -> int:
        return ceil_div(self.run, self.dot.group)

    @cached_property
    def crossed_steps(self) -> int:
        """Of each half of a run. Any steps after both halves are plain ones."""
        return self.run // (2 * self.dot.group) * self.crossed

    def crossed_excess(self, filters: Array) -> Array:
        """The sums of v·w for each filter, wrapped to 32 bits as the totals are."""
        half, weights = self.crossed_steps * self.dot.group, filters.reshape(len(filters), -1, self.run)
        return np.asarray(np.einsum("frn,frn->f", weights[..., :half], weights[..., half : 2 * half], dtype=np.int32))

    @cached_property
    def steps(self) -> int:
        return math.prod(self.runs) * self.run_steps

    @cached_property
    def vectors(self) -> int:
        """Of one group."""
        return ceil_div(self.filters * self.layout.fold, self.dot.lanes)

    @cached_property
    def blocks(self) -> int:
        """Of one group."""
        return ceil_div(self.vectors, self.layout.width)

    @cached_property
    def vector_bytes(self) -> int:
        """What one vector of output channels takes in the packed weights. It keeps every block's fields aligned."""
        lane_bytes = 4 * len(self.epilogue.fields) + self.steps * self.dot.group * self.stored.size
        return round_up(self.dot.lanes * lane_bytes, 4)

    @cached_property
    def weight_bytes(self) -> int:
        return self.groups * self.vectors * self.vector_bytes

    def needs_stage(self, stager: Stager) -> bool:
        """Whether pixels cannot be read in place: they have another type, or the last step would read beyond them."""
        return stager.source != stager.target or self.run % self.dot.group > 0

    def tile_rows(self, isa: Isa, vectors: int) -> int:
        """The rows of totals in a whole tile. Each holds `fold` pixels."""
        if self.dot.total != I32:
            return 2
        if self.crossed:
            return min(8, (isa.registers - 4 - 2 * vectors) // vectors)
        rows = isa.tile(self.dot, vectors) if vectors <= 5 else (isa.registers - 1) // (vectors + 1)
        # Pixels that are not evenly spaced take a register each.
        return max(1, min(rows, 8 // self.layout.fold)) if self.runs and self.layout.fold > 1 else rows

    def tile_pixels(self, isa: Isa) -> int:
        return self.tile_rows(isa, self.layout.width) * self.layout.fold

    def pack(self, filters: Array, fields: Fields) -> Array:
        """From [groups · filters, runs · run]. A block is [field, vector, lane], then [step, vector, lane, group]."""
        lanes, group, (width, fold) = self.dot.lanes, self.dot.group, self.layout
        padded, count = self.vectors * lanes, self.filters * fold
        weights = filters.reshape(self.groups, self.filters, -1, self.run).astype(self.stored.dtype, copy=False)
        if fold > 1:
            weights = np.tile(weights, (1, fold, 1, 1))
        if padded > count or self.run % group:
            weights = np.pad(weights, ((0, 0), (0, padded - count), (0, 0), (0, -self.run % group)))
        cells = np.ascontiguousarray(weights).view(_cell_type(group * self.stored.size))
        cells = cells.reshape(self.groups, padded, -1)
        constants = np.zeros((self.groups, padded, len(self.epilogue.fields)), np.int32)
        for position, name in enumerate(self.epilogue.fields):
            constants[:, :count, position] = np.concatenate([fields[name].reshape(self.groups, -1)] * fold, axis=1)

        packed = np.zeros((self.groups, self.vectors * self.vector_bytes), np.uint8)
        block = width * lanes
        whole = padded - padded % block
        for first, last, size in ((0, whole, block), (whole, padded, padded - whole)):
            if first < last:
                room = packed[:, first * self.vector_bytes // lanes : last * self.vector_bytes // lanes]
                room = room.reshape(self.groups, (last - first) // size, -1)
                split = size * constants.shape[2] * 4
                stop = split + size * cells[0, 0].nbytes
                for source, target in ((constants, room[..., :split]), (cells, room[..., split:stop])):
                    blocks = source[:, first:last].reshape(*room.shape[:2], size, -1).swapaxes(2, 3)
                    target.view(source.dtype).reshape(blocks.shape)[...] = blocks
        return packed.reshape(-1)

    def strip_pixels(self, isa: Isa, input_bytes: int) -> int:
        """Light weights stay in the nearest cache beside a short strip. Heavy ones stream past a long one."""
        if self.weight_bytes <= isa.cache_bytes // 2:
            return (isa.cache_bytes - self.weight_bytes) // (input_bytes + self.groups * self.filters)
        return min(3 * isa.cache_bytes, 4 * self.weight_bytes) // input_bytes

    def parts(self, threads: int, input_bytes: int) -> int:
        """Into how many work items to cut the output channels. Threads share whichever operand is the smaller."""
        if threads == 1 or self.weight_bytes <= 2 * input_bytes:
            return 1
        blocks = self.groups * self.blocks
        return threads if ceil_div(blocks, threads) * threads <= 1.15 * blocks else 1

    def numbers(self, strips: int, tiles: int, parts: int) -> Numbers:
        """For `strips` of up to so many `tiles`, each of which is `parts` work items."""
        numbers = {"strips": strips, "part_blocks": ceil_div(self.groups * self.blocks, parts)}
        if self.prefetch:
            numbers["prefetch_step"] = self.prefetch_step(tiles)
        return numbers

    def prefetch_step(self, tiles: int) -> int:
        """The bytes by which each step fetches on, so that so many `tiles` fetch one block."""
        return min(_LINE, ceil_div(self.layout.width * self.vector_bytes, tiles * self.steps))

    def emit(self, k: Frame, prepare: Callable[[Expr], T], sweep: Callable[[T, Block], None], depth_bytes: int) -> None:
        """Do the work items: `prepare` a strip by its index, and `sweep` it with each block."""
        count = self.groups * self.blocks
        with k.loop(k.first, k.last) as item:
            part, index = divmod(item, k.size("strips")) if count > 1 else (None, item)
            strip = prepare(index)
            first = 0 if part is None else part * k.size("part_blocks")
            stop = 1 if part is None else (first + k.size("part_blocks")).min(count)
            self.each_block(k, first, stop, lambda block: sweep(strip, block), depth_bytes)

    def each_block(self, k: Frame, first: Index, stop: Index, visit: Callable[[Block], None], depth_bytes: int) -> None:
        """A group's inputs lie `depth_bytes` after those of the one before."""
        channels = self.layout.width * self.dot.lanes
        whole, rest = divmod(self.filters, channels)
        with k.loop(first, stop) as number:
            group, index = divmod(number, self.blocks) if self.groups > 1 else (k.index(0), number)
            weights = k.pointer("weights") + (group * self.vectors + index * self.layout.width) * self.vector_bytes
            block = Block(weights, group * depth_bytes, group * self.filters + index * channels, channels)
            if whole and rest:
                with k.branch(index < whole) as (full, last):
                    with full:
                        visit(block)
                    with last:
                        visit(block._replace(channels=rest))
            else:
                visit(block._replace(channels=rest or channels))


def _cell_type(size: int) -> str:
    """NumPy moves integers faster than other records."""
    return f"u{size}" if size <= 8 else f"V{size}"
