"""Tiles of the matrix product: a few pixels by a block of output channels, with the totals in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from snugnet.codegen.kernel import Frame, ceil_div
from snugnet.codegen.kernels.gemm import Block, Gemm
from snugnet.codegen.kernels.scaling import Field
from snugnet.codegen.kernels.wide_sums import Rows, WideTotals
from snugnet.codegen.language import I32, Expr, Index, Type, Variable, concat

_UNROLLED_STEPS = 9
_UNROLLED_RUN = 6
_CROSSED_TOGETHER = 4


class Strip(NamedTuple):
    """Pixels to compute. A pixel's inputs are runs, which `steps` space on each axis of `Gemm.runs`."""

    pixels: Expr
    input: Callable[[Expr, int], Expr]
    """The first input's address, for the pixel so many places after an index."""
    output: Callable[[Expr, int], Expr]
    """The same for the output's byte offset."""
    sums: Expr
    """Room for one number a pixel, if the product needs row sums."""
    steps: Sequence[Index] = ()
    spacing: int | None = None
    """The bytes between pixels' inputs, where that is a constant."""
    adjacent: bool = False
    """Whether each pixel's outputs follow the last one's."""


def sum_rows(k: Frame, gemm: Gemm, strip: Strip) -> Strip:
    """Fill in the strip's `sums`, if they are needed."""
    if not gemm.row_sums:
        return strip
    if gemm.crossed:
        with k.loop(0, strip.pixels) as pixel:
            start, excess = strip.input(pixel, 0), k.variable(k.constant(I32.times(gemm.dot.lanes), 0))
            _nested(
                k,
                gemm.runs,
                strip.steps,
                k.index(0),
                lambda at: _add_crossed_inputs(k, gemm, start + at, excess),
                False,
            )
            (strip.sums + pixel * 4).store(-excess.get().reduce("add"))
        return strip
    element = gemm.dot.activation
    with k.loop(0, strip.pixels) as pixel:
        address, total = strip.input(pixel, 0), k.variable(k.constant(I32, 0))

        def add_run(offset: Expr) -> None:
            def add(first: Expr, count: int) -> None:
                values = (address + offset + first * element.size).load(element.times(count))
                total.set(total.get() + values.to(I32).reduce("add"))

            k.sweep(gemm.run, k.vector_lanes(element), add)

        _nested(k, gemm.runs, strip.steps, k.index(0), add_run, unrolled=False)
        (strip.sums + pixel * 4).store(total.get() * k.integer("sum_factor"))
    return strip


def _add_crossed_inputs(k: Frame, gemm: Gemm, run: Expr, total: Variable) -> None:
    """Add to the lanes of `total` the products a·b of one run of a crossed product."""
    dot = gemm.dot
    half, lanes = gemm.crossed_steps * dot.group, dot.lanes * dot.group

    def add(first: Expr, count: int) -> None:
        if count < lanes <= half:
            # The last whole vector, with the cells that are counted already made zero.
            first, kept = first + (count - lanes), k.vector(dot.activation, [0] * (lanes - count) + [-1] * count)
            a, b = (
                (run + (first + side) * dot.activation.size).load(dot.activation.times(lanes)) for side in (0, half)
            )
            a = a & kept
        else:
            a, b = (
                (run + (first + side) * dot.activation.size).load(dot.activation.times(count)) for side in (0, half)
            )
            if count < lanes:
                a, b = (concat([side, k.constant(dot.activation.times(lanes - count), 0)]) for side in (a, b))
        total.set(k.isa.accumulate(dot, total.get(), a, b))

    k.sweep(half, lanes, add)


class Tiles:
    """Emits the tiles of one block."""

    def __init__(self, k: Frame, gemm: Gemm, block: Block) -> None:
        self.k, self.gemm, self.block = k, gemm, block
        self.fold, self.lanes = gemm.layout.fold, gemm.dot.lanes
        self.vectors = ceil_div(block.channels * self.fold, self.lanes)
        self.weights = block.weights + self.vectors * self.lanes * 4 * len(gemm.epilogue.fields)
        self._ahead = k.variable(block.weights + self.vectors * gemm.vector_bytes) if gemm.prefetch else None

    def field(self, vector: int) -> Field:
        return self.gemm.epilogue.field(self.block.weights, self.vectors, vector, self.lanes)

    def starts(self) -> list[Expr]:
        total = self.gemm.dot.total.times(self.lanes)
        return [self.gemm.epilogue.start(self.k, self.field(vector), total) for vector in range(self.vectors)]

    def sizes(self) -> tuple[int, int]:
        """The pixels of a whole tile, and of a small one."""
        rows = self.gemm.tile_rows(self.k.isa, self.vectors)
        small = max(1, rows // (3 if self.vectors > 1 else 2) // self.fold) * self.fold
        return rows * self.fold, 1 if self.gemm.few_pixels else small

    def cover(self, count: Expr, tile: Callable[[list[tuple[Expr, int]], bool], None]) -> None:
        """Whole tiles, then small ones, whose pixels beyond `count` repeat the last.

        `tile` takes its pixels, as an index and the places after it, and whether they are consecutive.
        """
        k, (large, small) = self.k, self.sizes()
        done: Index = 0
        if not self.gemm.one_pixel:
            done = count - count % large
            with k.loop(0, done, large) as first:
                tile([(first, offset) for offset in range(large)], True)
        if large > 1 or self.gemm.one_pixel:
            with k.loop(done, count, small) as first:
                tile([((first + offset).min(count - 1) if offset else first, 0) for offset in range(small)], False)

    def sweep(self, strip: Strip) -> None:
        def tile(pixels: list[tuple[Expr, int]], consecutive: bool) -> None:
            starts = [self.starts()] * (len(pixels) // self.fold)
            if self.gemm.row_sums:
                sums = [(strip.sums + index * 4 + offset * 4).load(I32).splat(self.lanes) for index, offset in pixels]
                extras = [self._mixed(sums[first : first + self.fold]) for first in range(0, len(sums), self.fold)]
                starts = [[a + b for a, b in zip(*pair, strict=True)] for pair in zip(starts, extras, strict=True)]
            inputs = [strip.input(*pixel) + self.block.input_offset for pixel in pixels]
            spacing = strip.spacing if consecutive else None
            if self.gemm.wide:
                totals = self._multiply_wide(inputs, starts, strip.steps)
            else:
                totals = self.multiply(self.weights, inputs, starts, self.gemm.runs, strip.steps, spacing)
            self.store(totals, [strip.output(*pixel) for pixel in pixels], consecutive and strip.adjacent)

        self.cover(strip.pixels, tile)

    def _multiply_wide(self, inputs: Sequence[Expr], starts: Rows, steps: Sequence[Index]) -> list[list[Expr]]:
        zeros = [[start.like(0) for start in row] for row in starts]

        def piece(count: int, weights: Expr, offset: Expr) -> Rows:
            short = copy(self)
            short.gemm = replace(self.gemm, runs=(), run=count * self.gemm.dot.group)
            return short.multiply(self.weights + weights, [address + offset for address in inputs], zeros)

        totals = WideTotals(self.k, self.gemm, starts, piece)
        _nested(self.k, self.gemm.runs, steps, self.k.index(0), totals.add_run, unrolled=False)
        return totals.get()

    def _prefetch(self, steps: int) -> None:
        if self._ahead is not None and steps:
            self.k.isa.prefetch(self._ahead.get())
            self._ahead.set(self._ahead.get() + self.k.size("prefetch_step") * steps)

    def _owners(self, vector: int) -> list[int]:
        """For each lane, which of a row's pixels it belongs to."""
        return [min((vector * self.lanes + n) // self.block.channels, self.fold - 1) for n in range(self.lanes)]

    def _mixed(self, by_pixel: Sequence[Expr]) -> list[Expr]:
        """For each vector of a row, each lane from the vector of its own pixel."""
        result = []
        for owners in map(self._owners, range(self.vectors)):
            mixed = by_pixel[owners[0]]
            for pixel in range(owners[0] + 1, owners[-1] + 1):
                picks = [lane + self.lanes * (owner >= pixel) for lane, owner in enumerate(owners)]
                mixed = mixed.shuffle(picks, by_pixel[pixel])
            result.append(mixed)
        return result

    def _activations(self, inputs: Sequence[Expr], offset: Expr, step: int | None, spacing: int | None) -> list[Expr]:
        """One group of a folded row's inputs, for each vector. `step` is the group's number, where that is known."""
        dot, isa = self.gemm.dot, self.k.isa
        cell = Type("u", dot.activation.bits * dot.group)
        if step is not None and spacing == self.gemm.run_steps * cell.size and self.fold * spacing <= 4 * self.lanes:
            # The row's inputs fit one register.
            apart = spacing // cell.size
            whole = inputs[0].load(cell.times(self.fold * apart))
            mixed = [whole.shuffle([owner * apart + step for owner in self._owners(n)]) for n in range(self.vectors)]
        else:
            mixed = self._mixed([isa.broadcast(dot, address + offset).view(cell) for address in inputs])
        return [vector.view(dot.activation) for vector in mixed]

    def multiply(
        self,
        weights: Expr,
        inputs: Sequence[Expr],
        starts: Sequence[Sequence[Expr]],
        runs: Sequence[int] = (),
        steps: Sequence[Index] = (),
        spacing: int | None = None,
    ) -> list[list[Expr]]:
        """The totals by row and vector, for pixels whose runs begin at `inputs`."""
        k, gemm, dot = self.k, self.gemm, self.gemm.dot
        totals = [[k.isa.running_total(dot, start) for start in row] for row in starts]
        rows = [inputs[first : first + self.fold] for first in range(0, len(inputs), self.fold)]
        cursor, stored = k.variable(weights), gemm.stored.times(self.lanes * dot.group)
        unrolled = gemm.run_steps * (gemm.steps // gemm.run_steps if runs else 1) <= _UNROLLED_STEPS
        group_bytes = dot.group * dot.activation.size

        def weight(vector: int) -> Expr:
            return (cursor.get() + vector * stored.size).load(stored).to(dot.weight)

        def add(total: Variable, activations: Expr, factor: Expr) -> Expr:
            total.set(k.isa.accumulate(dot, total.get(), activations, factor))
            return total.get()

        def feed(row: Sequence[Expr], offset: Expr, count: int, whole: bool) -> Iterator[list[Expr]]:
            """A row's activations for `count` steps, which may be the `whole` sum."""
            if self.fold == 1:
                yield from ([each] * self.vectors for each in k.isa.broadcasts(dot, row[0] + offset, count))
                return
            for n in range(count):
                yield self._activations(row, offset + n * group_bytes, n if whole else None, spacing)

        def step(feeds: Sequence[Iterator[list[Expr]]]) -> None:
            """The shorter side of the tile stays in registers while the longer one streams past."""
            self._prefetch(1)
            if self.vectors > 5:
                held = list(map(next, feeds))
                for vector, factor in enumerate(map(weight, range(self.vectors))):
                    k.isa.settle([add(own[vector], a[vector], factor) for own, a in zip(totals, held, strict=True)])
            else:
                factors = [weight(vector) for vector in range(self.vectors)]
                for activations, own in zip(feeds, totals, strict=True):
                    k.isa.settle(list(map(add, own, next(activations), factors)))
            cursor.set(cursor.get() + self.vectors * stored.size)

        def turn(offset: Expr, count: int) -> None:
            feeds = [feed(row, offset, count, unrolled and not runs) for row in rows]
            for _ in range(count):
                step(feeds)

        def crossed_step(offset: Expr) -> None:
            self._prefetch(2)
            halves = [(weight(n), weight(n + gemm.crossed_steps * self.vectors)) for n in range(self.vectors)]
            for (address,), own in zip(rows, totals, strict=True):
                a, b = (k.isa.broadcast(dot, address + offset + side * group_bytes) for side in (0, gemm.crossed_steps))
                for total, (v, w) in zip(own, halves, strict=True):
                    k.isa.settle([add(total, a + w, b + v)])
            cursor.set(cursor.get() + self.vectors * stored.size)

        def crossed_run(offset: Expr) -> None:
            half = gemm.crossed_steps
            together = half if half <= _UNROLLED_RUN else _CROSSED_TOGETHER
            turns, rest = divmod(half, together)

            def steps_from(first: Expr, count: int) -> None:
                _nested(k, [count], [group_bytes], first, crossed_step, unrolled=True)

            _nested(k, [turns], [together * group_bytes], offset, lambda at: steps_from(at, together), turns <= 1)
            steps_from(offset + turns * together * group_bytes, rest)
            cursor.set(cursor.get() + half * self.vectors * stored.size)
            if gemm.run_steps > 2 * half:
                turn(offset + 2 * half * group_bytes, gemm.run_steps - 2 * half)

        def run(offset: Expr) -> None:
            whole = unrolled or gemm.run_steps <= _UNROLLED_RUN
            together = gemm.run_steps if whole else k.isa.steps_together(dot)
            turns, rest = divmod(gemm.run_steps, together)
            _nested(k, [turns], [together * group_bytes], offset, lambda at: turn(at, together), turns <= 1)
            if rest:
                turn(offset + turns * together * group_bytes, rest)

        _nested(k, runs, steps, k.index(0), crossed_run if gemm.crossed else run, unrolled)
        return [[total.get() for total in row] for row in totals]

    def store(self, totals: Sequence[Sequence[Expr]], offsets: Sequence[Expr], adjacent: bool = False) -> None:
        """Four vectors are packed at a time, from one pixel or from several. `offsets` has each pixel's output."""
        k, epilogue, lanes, channels = self.k, self.gemm.epilogue, self.lanes, self.block.channels
        size = (epilogue.widened or epilogue.output.type).size
        adjacent &= channels == self.gemm.filters * self.gemm.groups and channels * self.fold % lanes == 0
        cells = [(row, vector) for row in range(len(totals)) for vector in range(self.vectors)]
        together = 3 if self.vectors == 3 and not adjacent else 4
        for chunk in (cells[first : first + together] for first in range(0, len(cells), together)):
            # Each piece is a first lane, a count of lanes, and the byte offset that they go to.
            pieces: list[tuple[int, int, Expr]] = []
            last = None
            for position, (row, vector) in enumerate(chunk):
                for lane in range(min(lanes, channels * self.fold - vector * lanes)):
                    pixel, channel = divmod(row * channels * self.fold + vector * lanes + lane, channels)
                    if pieces and (adjacent or pixel == last):
                        pieces[-1] = pieces[-1][0], pieces[-1][1] + 1, pieces[-1][2]
                    else:
                        place = offsets[pixel] + (self.block.first_channel + channel) * size
                        pieces.append((position * lanes + lane, 1, place))
                    last = pixel
            residuals = self._residuals(pieces, len(chunk)) if epilogue.residual_type else []
            fields = [self.field(vector) for _, vector in chunk]
            stored = epilogue.finish(k, [totals[row][vector] for row, vector in chunk], fields, residuals)
            for first, count, place in pieces:
                (k.pointer("output") + place).store(stored.part(first, count))

    def _residuals(self, pieces: list[tuple[int, int, Expr]], vectors: int) -> list[Expr]:
        kind = self.gemm.epilogue.residual_type
        assert kind is not None
        parts: list[list[Expr]] = [[] for _ in range(vectors)]
        for first, count, place in pieces:
            lane = first
            while lane < first + count:
                length = min(first + count - lane, self.lanes - lane % self.lanes)
                address = self.k.pointer("second") + place + (lane - first) * kind.size
                parts[lane // self.lanes].append(address.load(kind.times(length)))
                lane += length
        return [concat(own).part(0, self.lanes) for own in parts]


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
