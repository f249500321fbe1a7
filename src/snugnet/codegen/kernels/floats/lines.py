"""Kernels that work on each line along the middle axis of [outer, count, inner]: reductions, softmax and norms.

Each is written once, for a `Line`. Vectors run along the line where it is contiguous, and otherwise across several.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from snugnet.codegen.kernel import Frame, Kernel, Numbers
from snugnet.codegen.kernels.floats import functions
from snugnet.codegen.kernels.floats.vectors import (
    SIZE,
    float_lanes,
    greater,
    lesser,
    load,
    padded,
    store,
)
from snugnet.codegen.language import F32, I32, Expr, Index, Variable, concat

_TERMS_PER_SUM = 128
"""Longer sums go in stages, so that a large total does not swallow small terms."""
_MOST_IN_REGISTERS = 4


class Fold(NamedTuple):
    start: float
    combine: Callable[[Expr, Expr], Expr]
    """Takes a value and the total so far."""

    def across(self, vector: Expr) -> Expr:
        """Of the lanes, which are a power of two."""
        while vector.lanes > 1:
            vector = self.combine(*vector.parts(vector.lanes // 2))
        return vector


SUM = Fold(0, lambda value, total: total + value)
LARGEST = Fold(-math.inf, lambda value, total: value.max(total))
"""It passes over what is not a number."""
_FOLDS = {
    "sum": SUM,
    "mean": SUM,
    "prod": Fold(1, lambda value, total: total * value),
    "max": Fold(-math.inf, greater),
    "min": Fold(math.inf, lesser),
}


class Cells(NamedTuple):
    """Some cells of a line. `weights` loads their entries from a table that has one for each place on the line."""

    read: Callable[[str], Expr]
    write: Callable[[Expr], None]
    weights: Callable[[str], Expr]


class Line:
    """One line, or several side by side. What `fold` gives can be combined with any of their cells."""

    def visit(self, body: Callable[[Cells], object]) -> None:
        raise NotImplementedError

    def fold(self, fold: Fold, term: Callable[[Cells], Expr]) -> Expr:
        raise NotImplementedError


@dataclass
class _Strided(Line):
    """`lanes` lines, whose cells lie `pitch` elements apart. With no `lanes` it is one line, and contiguous."""

    k: Frame
    offset: Expr
    count: Index
    pitch: Index = 1
    lanes: int | None = None

    def _cells(self, place: Expr, lanes: int) -> Cells:
        k, at = self.k, (self.offset + place * self.pitch) * SIZE
        return Cells(
            lambda name: load(k.pointer(name) + at, lanes),
            lambda value: store(k.pointer("output") + at, value),
            lambda name: load(k.pointer(name) + place * SIZE, 1 if self.lanes else lanes).splat(lanes),
        )

    def _sweep(self, first: Index, count: Index, lanes: int, body: Callable[[Cells], object]) -> None:
        def visit(place: Expr, length: int) -> None:
            body(self._cells(place + first, self.lanes or length))

        if self.lanes or lanes == 1:
            with self.k.loop(0, count) as place:
                visit(place, 1)
        else:
            self.k.sweep(count, lanes, visit)

    def visit(self, body: Callable[[Cells], object]) -> None:
        self._sweep(0, self.count, float_lanes(self.k.isa), body)

    def fold(self, fold: Fold, term: Callable[[Cells], Expr]) -> Expr:
        lanes = float_lanes(self.k.isa)
        if isinstance(self.count, int) and not self.lanes:
            # Several vectors hide the latency of each other's sums.
            lanes = min(lanes * (4 if self.count >= 16 * lanes > 16 else 1), 1 << (self.count - 1).bit_length())
        width = self.lanes or lanes
        total = self.k.variable(self.k.constant(F32.times(width), fold.start))
        with self._stages(fold, total, _TERMS_PER_SUM * (1 if self.lanes else lanes)) as (first, count, own):

            def add(cells: Cells) -> None:
                own.set(fold.combine(padded(term(cells), width, fold.start), own.get()))

            self._sweep(first, count, lanes, add)
        return total.get() if self.lanes else fold.across(total.get())

    @contextmanager
    def _stages(self, fold: Fold, total: Variable, most: int) -> Iterator[tuple[Index, Index, Variable]]:
        if fold is not SUM or (isinstance(self.count, int) and self.count <= 2 * most):
            yield 0, self.count, total
            return
        with self.k.loop(0, self.count, most) as first:
            own = self.k.variable(total.get().like(0))
            yield first, (self.k.index(self.count) - first).min(most), own
            total.set(total.get() + own.get())


class _Short(Line):
    """Consecutive lines of a few cells, turned in registers so that each has a lane."""

    def __init__(self, k: Frame, offset: Expr, count: int, lanes: int) -> None:
        self._k, self._lanes, self._at = k, lanes, offset * SIZE
        whole = load(k.pointer("input") + self._at, count * lanes)
        self._values = {"input": [whole.shuffle(range(place, whole.lanes, count)) for place in range(count)]}
        self._values["output"] = list(self._values["input"])

    def _cells(self, place: int) -> Cells:
        return Cells(
            lambda name: self._values[name][place],
            lambda value: self._values["output"].__setitem__(place, value),
            lambda name: load(self._k.pointer(name) + place * SIZE, 1).splat(self._lanes),
        )

    def visit(self, body: Callable[[Cells], object]) -> None:
        for place in range(len(self._values["input"])):
            body(self._cells(place))

    def fold(self, fold: Fold, term: Callable[[Cells], Expr]) -> Expr:
        terms: list[Expr] = []
        self.visit(lambda cells: terms.append(term(cells)))
        total = terms[0]
        for value in terms[1:]:
            total = fold.combine(value, total)
        return total

    def store(self) -> None:
        count, lanes = len(self._values["output"]), self._lanes
        picks = [place * lanes + line for line in range(lanes) for place in range(count)]
        store(self._k.pointer("output") + self._at, concat(self._values["output"]).shuffle(picks))


@dataclass(frozen=True)
class Lines(Kernel):
    """Pointers: `input`, `output`. Numbers: `count` and `inner`, unless fixed. A work item is an outer index."""

    count: int | None
    inner: int | None

    def compute(self, k: Frame, line: Line, count: Expr) -> Expr | None:
        """Write the line's cells, or give the one result that it is reduced to. `count` is a float."""
        raise NotImplementedError

    def emit(self, k: Frame) -> None:
        lanes = float_lanes(k.isa)
        count: Index = k.size("count") if self.count is None else self.count
        inner: Index = k.size("inner") if self.inner is None else self.inner

        def work(line: Line, position: Expr) -> None:
            if (result := self.compute(k, line, k.index(count).to(I32).to(F32))) is not None:
                store(k.pointer("output") + position * SIZE, result)
            elif isinstance(line, _Short):
                line.store()

        if self.inner == 1 and self.count and self.count <= min(_MOST_IN_REGISTERS, lanes // 2):
            cells = self.count
            k.sweep(k.last - k.first, lanes, lambda n, m: work(_Short(k, (k.first + n) * cells, cells, m), k.first + n))
            return
        with k.loop(k.first, k.last) as outer:
            start = outer * count * inner
            if self.inner == 1:
                work(_Strided(k, start, count), outer)
            else:
                wide = lanes if k.isa.scarce_memory else 4 * lanes
                k.sweep(inner, wide, lambda n, m: work(_Strided(k, start + n, count, inner, m), outer * inner + n))


@dataclass(frozen=True)
class FloatReduce(Lines):
    function: Literal["sum", "mean", "prod", "max", "min"]

    @property
    def name(self) -> str:
        return "float_reduce"

    def compute(self, k: Frame, line: Line, count: Expr) -> Expr:
        total = line.fold(_FOLDS[self.function], lambda cells: cells.read("input"))
        return total / count if self.function == "mean" else total


@dataclass(frozen=True)
class InPlace(Lines):
    def leads(self, numbers: Numbers, items: int) -> dict[str, int]:
        return {"input": 0}


@dataclass(frozen=True)
class FloatSoftmax(InPlace):
    beta: float
    log: bool

    @property
    def name(self) -> str:
        return "float_softmax"

    def compute(self, k: Frame, line: Line, count: Expr) -> None:
        def signed(cells: Cells) -> Expr:
            return -cells.read("input") if self.beta < 0 else cells.read("input")

        def exponent(cells: Cells) -> Expr:
            distance = signed(cells) - largest
            return distance if abs(self.beta) == 1 else distance * abs(self.beta)

        def decayed(cells: Cells) -> Expr:
            return functions.decay(exponent(cells))

        def keep(cells: Cells) -> Expr:
            cells.write(exponential := decayed(cells))
            return exponential

        largest = line.fold(LARGEST, signed)
        if self.log:
            # The largest cell's 1 is kept out of the sum, where it would swallow the digits of a confident answer.
            others = line.fold(SUM, lambda cells: (exponent(cells) >= 0).select(count.like(0), decayed(cells)))
            rest = others + (line.fold(SUM, lambda cells: (exponent(cells) >= 0).select(count.like(1), 0)) - 1)
            total = rest + 1
            logarithm = functions.log(total) + (rest - (total - 1)) / total
            line.visit(lambda cells: cells.write(exponent(cells) - logarithm))
        else:
            share = count.like(1) / line.fold(SUM, keep)
            line.visit(lambda cells: cells.write(cells.read("output") * share))
