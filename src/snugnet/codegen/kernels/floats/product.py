"""A float layer's matrix product: the shape of its tiles, its packed weights, and the sweep over some pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Numbers, ceil_div
from snugnet.codegen.kernels.floats import tiles
from snugnet.codegen.kernels.floats.epilogue import Columns, Epilogue, Offset
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes, load, vector_starts
from snugnet.codegen.language import Expr, Index, Variable, concat
from snugnet.ir import Array

_MANY_PIXELS = 1009
_STEPS_TO_HIDE_A_MISS = 16
_Tile = tuple[int, Callable[[Index], Offset]]
"""Its rows, and the function that gives each one's pixel."""
_Block = tuple[Expr, Expr, Columns]
"""Its weights, the offset of its inputs, and its channels."""


class Pixels(NamedTuple):
    """`input` gives the address of a pixel's first input, and `output` its index in the output."""

    length: Index
    input: Callable[[Offset], Expr]
    output: Callable[[Offset], Expr]
    steps: Sequence[Index] = ()
    """The bytes between runs, on each axis of `Product.runs`."""
    spacing: int | None = None
    """The bytes between pixels' inputs, if that is a constant and their outputs follow each other."""

    @classmethod
    def spaced(cls, count: Index, start: Expr, spacing: int, first: Expr) -> Pixels:
        """Their outputs begin at pixel `first`."""
        return cls(count, lambda at: start + (at[0] + at[1]) * spacing, lambda at: first + at[0] + at[1], (), spacing)


class Tiling(NamedTuple):
    """Whole tiles have `rows` pixels and up to `width` vectors. Tiles of `tail` pixels take those left over.

    With a `split`, each output channel has that many lanes, so that few channels still fill their vectors.
    """

    width: int
    rows: int
    tail: int
    split: int
    cycles: float
    """Roughly, for one pixel of one group."""


@cache
def best_tiling(isa: Isa, filters: int, run: int, runs: int, pixels: int | None, spaced: bool, splits: bool) -> Tiling:
    """For sweeps over so many `pixels`, or a multiple of them."""
    lanes, count, options = float_lanes(isa), pixels or _MANY_PIXELS, []
    for split in (n for n in (1, 2, 4, 8, 16) if n == 1 or (splits and lanes >= max(n, 8) and run % n == 0)):
        vectors = ceil_div(filters * split, lanes)
        for width in (n for n in tiles.widths(isa) if n == vectors or (n < vectors and split == 1)):
            sizes = _block_sizes(vectors, width)

            def cycles(rows: int, sizes: list[int] = sizes, split: int = split) -> float:
                steps = runs * run // split
                return sum(
                    sizes.count(size) * (steps * tiles.step_cycles(rows, size) + rows * size * split.bit_length() + 6)
                    for size in set(sizes)
                )

            for rows in range(1, 1 + min(tiles.most_rows(isa, width, spaced), count)):
                tail = count % rows if pixels and count % rows else ceil_div(rows, 2)
                total = count // rows * cycles(rows) + ceil_div(count % rows, tail) * cycles(tail)
                options.append(Tiling(width, rows, tail, split, total / count))
    return min(options, key=lambda tiling: tiling.cycles)


def _block_sizes(vectors: int, width: int) -> list[int]:
    """As even as can be, so that no block is too narrow to hide the latency of its sums."""
    blocks = ceil_div(vectors, width)
    size, wider = divmod(vectors, blocks)
    return [size + 1] * wider + [size] * (blocks - wider)


class _Span(NamedTuple):
    """Consecutive blocks that share their code. `starts` are the channels of a block's vectors, from its first."""

    block: int
    length: int
    vector: int
    channel: int
    starts: tuple[int, ...]


@dataclass(frozen=True)
class Product:
    """Pointers: `weights`, `output`, and the epilogue's. Each output sums `runs` runs of `run` inputs.

    A group's inputs lie `group_pitch` elements after those of the one before.
    """

    lanes: int
    groups: int
    group_pitch: int
    filters: int
    runs: tuple[int, ...]
    run: int
    tiling: Tiling
    epilogue: Epilogue
    biased: bool = True
    into_scratch: bool = False

    @cached_property
    def _starts(self) -> list[int]:
        if self.tiling.split > 1:
            return list(range(0, self.filters, self.lanes // self.tiling.split))
        return vector_starts(self.filters, self.lanes)

    @cached_property
    def _sizes(self) -> list[int]:
        return _block_sizes(len(self._starts), self.tiling.width)

    @cached_property
    def _vector_bytes(self) -> int:
        return (self.biased + math.prod(self.runs) * self.run // self.tiling.split) * self.lanes * SIZE

    @property
    def weight_bytes(self) -> int:
        return self.groups * len(self._starts) * self._vector_bytes

    @property
    def pixel_cycles(self) -> float:
        return self.groups * (self.tiling.cycles + len(self._starts) * self.epilogue.recipe.cycles / 2)

    def pack(self, filters: Array, bias: Array | None = None) -> Array:
        """From [groups · filters, runs · run]. A block is its bias and then each step, as [vector, lane]."""
        split, grouped = self.tiling.split, filters.reshape(self.groups, self.filters, -1)
        cells = np.zeros((self.groups, self.filters + 1, self.biased * split + grouped.shape[2]), np.float32)
        cells[:, :-1, self.biased * split :] = grouped
        if bias is not None:
            cells[:, :-1, 0] = bias.reshape(self.groups, -1)
        channels = np.minimum(np.add.outer(self._starts, np.arange(self.lanes // split)), self.filters)
        parts, done = [], 0
        for size, equal in itertools.groupby(self._sizes):
            count = len(list(equal))
            own = cells[:, channels[done : done + size * count].reshape(count, -1)]
            parts.append(own.reshape(*own.shape[:3], -1, split).swapaxes(2, 3).reshape(self.groups, -1))
            done += size * count
        return np.concatenate(parts, axis=1)

    def is_light(self, isa: Isa) -> bool:
        """Whether all the weights stay in the nearest cache, so that each tile of pixels can meet them all in turn."""
        return self.weight_bytes <= isa.cache_bytes * 3 // 4

    def strip_pixels(self, isa: Isa, input_bytes: int) -> int:
        """Light weights stay in the nearest cache beside a short strip. Heavy ones stream past a long one."""
        room = min(max(isa.cache_bytes // 2, self.weight_bytes // 2), 4 * isa.cache_bytes)
        return max(room // input_bytes, 2 * self.tiling.rows)

    def parts(self, threads: int, input_bytes: int) -> int:
        """Into how many work items to cut the output channels. Threads share whichever operand is the smaller."""
        blocks = len(self._sizes)
        is_even = ceil_div(blocks, threads) * threads <= 1.15 * blocks
        return threads if is_even and self.weight_bytes > 2 * input_bytes else 1

    def numbers(self, strips: int, parts: int) -> Numbers:
        return {"strips": strips, "part_blocks": ceil_div(len(self._sizes), parts)}

    def emit(self, k: Frame, strip: Callable[[Expr], Pixels]) -> None:
        """Do the work items. Each is one part of the channels of a `strip`, which is found by its index."""
        with k.loop(k.first, k.last) as item:
            part, index = divmod(item, k.size("strips"))
            first = part * k.size("part_blocks")
            self.sweep(k, strip(index), (first, first + k.size("part_blocks")))

    def sweep(self, k: Frame, pixels: Pixels, blocks: tuple[Expr, Expr] | None = None) -> None:
        """Compute the pixels' outputs: all of them, or those in a range of each group's blocks."""
        if self.is_light(k.isa):
            for tile in self._each_tile(k, pixels.length):
                for block in self._each_block(k, blocks):
                    self._tile(k, pixels, tile, block)
        else:
            for block in self._each_block(k, blocks):
                following = block[0] + len(block[2].starts) * self._vector_bytes
                is_far = k.isa.prefetches and self.weight_bytes > 2 * k.isa.cache_bytes
                ahead = k.variable(following) if is_far else None
                for tile in self._each_tile(k, pixels.length):
                    self._tile(k, pixels, tile, block, ahead)

    def _spans(self) -> list[_Span]:
        blocks, vector = [], 0
        for number, size in enumerate(self._sizes):
            starts = self._starts[vector : vector + size]
            span = _Span(number, 1, vector, starts[0], tuple(start - starts[0] for start in starts))
            coverage = [self.epilogue.coverage(start, self.lanes) for start in starts]
            blocks.append(((span.starts, coverage, vector * self.lanes - starts[0]), span))
            vector += size
        alike = (list(each) for _, each in itertools.groupby(blocks, key=lambda block: block[0]))
        return [each[0][1]._replace(length=len(each)) for each in alike]

    def _each_block(self, k: Frame, blocks: tuple[Expr, Expr] | None) -> Iterator[_Block]:
        """Each is given inside the loop over it and its like."""
        with k.loop(0, self.groups) as group:
            for span in self._spans():
                bounds: tuple[Index, Index] = 0, span.length
                if blocks is not None and len(self._sizes) > 1:
                    bounds = (blocks[0] - span.block).max(0), (blocks[1] - span.block).min(span.length)
                with k.loop(*bounds) as index:
                    vector = index * len(span.starts)
                    weights = (group * len(self._starts) + vector + span.vector) * self._vector_bytes
                    first = group * self.filters + vector * self.lanes + span.channel
                    columns = Columns(first, span.starts, span.channel)
                    yield k.pointer("weights") + weights, group * (self.group_pitch * SIZE), columns

    def _each_tile(self, k: Frame, count: Index) -> Iterator[_Tile]:
        """As `_each_block`. Rows beyond `count` repeat the last pixel."""
        rows, tail = self.tiling.rows, self.tiling.tail
        whole = count - count % rows

        def following(first: Expr) -> Callable[[Index], Offset]:
            return lambda row: (first, row) if isinstance(row, int) else (first + row, 0)

        if not isinstance(whole, int) or whole:
            with k.loop(0, whole, rows) as first:
                yield rows, following(first)
        if isinstance(count, int):
            if count % rows:
                yield count % rows, following(k.index(whole))
        elif rows > 1:
            with k.loop(whole, count, tail) as first:
                yield tail, lambda row: ((first + row).min(count - 1), 0)

    def _tile(self, k: Frame, pixels: Pixels, tile: _Tile, block: _Block, ahead: Variable | None = None) -> None:
        (rows, pixel), (weights, offset, columns) = tile, block
        lanes, vectors, split = self.lanes, len(columns.starts), self.tiling.split
        source = cache(lambda at: pixels.input(at) + offset if self.groups > 1 else pixels.input(at))
        # An index that is found anew after the sums needs no register during them.
        early, late = cache(pixels.output), cache(pixels.output)

        def find(place: Callable[[Offset], Expr], row: Index, step: int) -> Offset:
            index, extra = pixel(row)
            return (place((index, 0)), extra * step) if pixels.spacing else (place((index, extra)), 0)

        inputs = [find(source, row, pixels.spacing or 0) for row in range(rows)]
        starts = [load(weights + vector * lanes * SIZE, lanes) for vector in range(vectors)]
        starts = starts if self.biased else [start.like(0) for start in starts]
        if k.isa.prefetches and not self.into_scratch and math.prod(self.runs) * self.run >= _STEPS_TO_HIDE_A_MISS:
            self.epilogue.prefetch(k, [find(early, row, 1) for row in range(rows)], columns)
        depth = tiles.Depth(self.run, self.runs, pixels.steps, split)
        totals = tiles.multiply(k, weights + self.biased * vectors * lanes * SIZE, inputs, starts, depth, ahead)
        if split > 1 or self.filters < lanes:
            columns = columns._replace(starts=range(0, self.filters, lanes))
            totals = [self._gathered(row) for row in totals]
        self.epilogue.write(k, totals, lambda row: find(late, row, 1), columns)

    def _gathered(self, totals: list[Expr]) -> list[Expr]:
        """One lane for each channel, and no more."""
        for _ in range(self.tiling.split.bit_length() - 1):
            pairs = [concat(totals[first : first + 2]) for first in range(0, len(totals), 2)]
            totals = [pair.shuffle(range(0, pair.lanes, 2)) + pair.shuffle(range(1, pair.lanes, 2)) for pair in pairs]
        return [total.part(0, min(self.lanes, self.filters - n * self.lanes)) for n, total in enumerate(totals)]
