"""The tile inside every float product: a few pixels by a few vectors of output channels, summed in registers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.floats.epilogue import Offset
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes, fma, load
from snugnet.codegen.language import F32, F64, Expr, Index, Variable

_LINE = 64
_LATENCY = 4
_PRODUCTS_PER_TURN = 48
_MOST_VECTORS = 8


def _multiplies_by_lane(isa: Isa) -> bool:
    """Narrow vectors in many registers, as NEON has: one load then brings a pixel's inputs for several steps."""
    return float_lanes(isa) == 4 and isa.registers >= 32


def most_rows(isa: Isa, vectors: int, spaced: bool) -> int:
    """The pixels that fit beside so many vectors. Unless they are evenly `spaced`, each takes a pointer register."""
    # Narrow vectors may come without a fused multiply-add, and then a product needs a register.
    free = isa.registers - 1 - (isa.lanes < 8)
    if _multiplies_by_lane(isa):
        return min(8, (free - vectors) // (vectors + 1))
    rows = max((free - vectors) // vectors, free // (vectors + 1))
    return min(rows, 4 if isa.scarce_memory else 12 if spaced else 8)


def widths(isa: Isa) -> range:
    """The counts of vectors that a tile may have."""
    return range(1, 1 + (4 if isa.scarce_memory else _MOST_VECTORS))


def step_cycles(rows: int, vectors: int) -> float:
    """On a core that starts two products and two loads a cycle. Weights come from further off than inputs do."""
    return max(rows * vectors / 2, (rows + vectors) / 2, _LATENCY) + 0.03 * rows + 0.1 * vectors + 0.2


class Depth(NamedTuple):
    """What a total sums over: runs of `run` inputs, `counts` of them on axes whose cells are `steps` bytes apart.

    With a `split`, that many consecutive inputs are in each vector at once, and each has its own lane of the totals.
    """

    run: Index
    counts: Sequence[int] = ()
    steps: Sequence[Index] = ()
    split: int = 1


def multiply(
    k: Frame,
    weights: Expr,
    inputs: Sequence[Offset],
    starts: Sequence[Expr],
    depth: Depth,
    ahead: Variable | None = None,
) -> list[list[Expr]]:
    """The totals by pixel and vector. `weights` are [step, vector, lane], and every pixel begins with `starts`.

    Meanwhile the lines from `ahead` on are fetched, a few steps apart.
    """
    lanes, split = float_lanes(k.isa), depth.split
    totals = [[k.variable(start) for start in starts] for _ in inputs]
    cursor, step_bytes = k.variable(weights), len(starts) * lanes * SIZE
    together = max(1, min(4, _PRODUCTS_PER_TURN // (len(inputs) * len(starts))))
    together = lanes if _multiplies_by_lane(k.isa) else together

    def turn(offset: Expr, count: int) -> None:
        bases = {ref: base + offset for ref, base in {base.ref: base for base, _ in inputs}.items()}
        first = cursor.get()
        if ahead is not None:
            k.isa.prefetch(ahead.get())
            ahead.set(ahead.get() + _LINE)

        @cache
        def several(row: int, step: int) -> Expr:
            base, extra = inputs[row]
            return load(bases[base.ref] + (extra + step * SIZE), min(lanes, count - step))

        def activation(row: int, step: int) -> Expr:
            if _multiplies_by_lane(k.isa) and split == 1:
                return several(row, step - step % lanes).shuffle([step % lanes] * lanes)
            base, extra = inputs[row]
            return _repeated(bases[base.ref] + (extra + step * split * SIZE), split, lanes)

        def add(row: int, vector: int, left: Expr, right: Expr) -> Expr:
            totals[row][vector].set(total := fma(left, right, totals[row][vector].get()))
            return total

        rows, vectors = range(len(inputs)), range(len(starts))
        for step in range(count):
            factors = (load(first + (step * step_bytes + vector * lanes * SIZE), lanes) for vector in vectors)
            # The shorter side of the tile stays in registers while the longer one streams past.
            if len(vectors) > len(rows):
                held = [activation(row, step) for row in rows]
                for vector, factor in enumerate(factors):
                    k.isa.settle([add(row, vector, held[row], factor) for row in rows])
            else:
                held = list(factors)
                for row in rows:
                    own = activation(row, step)
                    k.isa.settle([add(row, vector, own, held[vector]) for vector in vectors])
        cursor.set(first + count * step_bytes)

    def run(offset: Expr) -> None:
        steps, size = depth.run // split, split * SIZE
        if isinstance(steps, int) and steps <= 2 * together + 1:
            turn(offset, steps)
            return
        whole = steps - steps % together
        with k.loop(0, whole * size, together * size) as done:
            turn(offset + done, together)
        if isinstance(steps, Expr):
            with k.loop(whole * size, steps * size, size) as done:
                turn(offset + done, 1)
        elif steps > whole:
            turn(offset + whole * size, steps % together)

    def axis(number: int, offset: Expr) -> None:
        if number == len(depth.counts):
            run(offset)
        elif depth.counts[number] == 1:
            axis(number + 1, offset)
        else:
            with k.loop(0, depth.counts[number]) as index:
                axis(number + 1, offset + index * depth.steps[number])

    axis(0, k.index(0))
    return [[total.get() for total in row] for row in totals]


def _repeated(address: Expr, count: int, lanes: int) -> Expr:
    """`count` floats, over and over. Two are read as one double, which x86 spreads as it loads it."""
    if count == 2:
        return address.load(F64).splat(lanes // 2).view(F32)
    return load(address, count).shuffle([lane % count for lane in range(lanes)])
