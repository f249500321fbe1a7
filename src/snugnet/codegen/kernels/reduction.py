"""Sums, means, extremes and their positions, over the middle axis of [outer, count, inner]."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.pooling import Average
from snugnet.codegen.kernels.scaling import Scaling
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import I32, Expr, Index, Type


@dataclass(frozen=True)
class Reduce(Kernel):
    """Pointers: `input`, `output`. Numbers: `count`, and `inner` unless it is fixed. A work item is an outer index.

    A quantised sum is centred by `input_zero_point` and scaled by the numbers under `sum`, or is an `Average`.
    """

    source: Type
    output: Output
    total: Type
    inner: int | None
    finish: Scaling | Average | Literal["max", "min"]

    @property
    def _picks(self) -> bool:
        return self.finish in ("max", "min")

    def _combine(self, total: Expr, value: Expr) -> Expr:
        value = value.to(self.total)
        return total.max(value) if self.finish == "max" else total.min(value) if self.finish == "min" else total + value

    def _start(self, k: Frame, lanes: int) -> Expr:
        return k.constant(self.total.times(lanes), self.source.limits[self.finish == "min"] if self._picks else 0)

    def _stored(self, k: Frame, totals: list[Expr]) -> Expr:
        count = k.size("count")
        if isinstance(self.finish, Average):
            return self.output.narrow(k, [self.finish.steps(k, total, count, count) for total in totals])
        if isinstance(self.finish, Scaling):
            centre = count.to(self.total) * k.integer("input_zero_point").to(self.total)
            return self.output.narrow(k, [self.finish.apply_numbers(k, total - centre, "sum") for total in totals])
        return restored(totals[0], self.output.type)

    def emit(self, k: Frame) -> None:
        inner: Index = k.size("inner") if self.inner is None else self.inner
        with k.loop(k.first, k.last) as outer:
            source = k.pointer("input") + outer * k.size("count") * inner * self.source.size
            target = k.pointer("output") + outer * inner * self.output.type.size
            if self.inner == 1:
                target.store(self._stored(k, [self._along_row(k, source)]))
            else:
                self._across_rows(k, source, target, inner)

    def _across_rows(self, k: Frame, source: Expr, target: Expr, inner: Index) -> None:
        single = isinstance(self.finish, str)
        lanes = k.vector_lanes(self.source) if single else k.isa.lanes

        def columns(first: Expr, count: int) -> None:
            widths = [min(lanes, count - offset) for offset in range(0, count, lanes)]
            totals = [k.variable(self._start(k, width)) for width in widths]
            with k.loop(0, k.size("count")) as row:
                address = source + (row * inner + first) * self.source.size
                for number, (total, width) in enumerate(zip(totals, widths, strict=True)):
                    value = (address + number * lanes * self.source.size).load(self.source.times(width))
                    total.set(self._combine(total.get(), value))
            (target + first * self.output.type.size).store(self._stored(k, [total.get() for total in totals]))

        k.cover(inner, lanes if single else 4 * lanes, columns)

    def _along_row(self, k: Frame, source: Expr) -> Expr:
        total = k.variable(self._start(k, 1))
        reduction = {"max": "smax umax -", "min": "smin umin -"}.get(str(self.finish), "add")

        def add(first: Expr, count: int) -> None:
            values = (source + first * self.source.size).load(self.source.times(count))
            total.set(self._combine(total.get(), values.to(self.total).reduce(reduction)))

        k.sweep(k.size("count"), k.vector_lanes(self.source), add)
        return total.get()


@dataclass(frozen=True)
class ArgReduce(Kernel):
    """Pointers: `input`, `output`. Numbers: `count`, `inner`. A work item is one result.

    `row` is the count, where the axis is the last and its 8-bit or 16-bit values are few enough for vectors.
    """

    source: Type
    index: Type
    greatest: bool
    last: bool
    row: int | None

    MOST_IN_VECTORS = 1 << 14

    def emit(self, k: Frame) -> None:
        with k.loop(k.first, k.last) as item:
            found = self._scan(k, item) if self.row is None else self._rank(k, item, self.row)
            (k.pointer("output") + item * self.index.size).store(found.to(self.index))

    def _rank(self, k: Frame, item: Expr, row: int) -> Expr:
        """Each value carries its position in the low bits, so that one maximum finds both."""
        mask = self.MOST_IN_VECTORS - 1
        lanes = min(k.isa.lanes, 1 << row.bit_length() - 1)
        best = k.variable(k.constant(I32.times(lanes), I32.limits[0]))

        def visit(first: Expr, count: int) -> None:
            address = k.pointer("input") + (item * row + first) * self.source.size
            values = address.load(self.source.times(count)).to(I32)
            positions = k.vector(I32, range(count)) + first.to(I32)
            keys = (values if self.greatest else -values) * (mask + 1) | (positions if self.last else positions ^ mask)
            best.set(best.get().max(keys))

        k.sweep(row - row % lanes, lanes, visit)
        if row % lanes:
            visit(k.index(row - lanes), lanes)
        position = best.get().reduce("smax") & mask
        return position if self.last else position ^ mask

    def _scan(self, k: Frame, item: Expr) -> Expr:
        """As in NumPy, a float that is not a number beats every other."""
        count, inner = k.size("count"), k.size("inner")
        outer, offset = divmod(item, inner)

        def at(step: Expr) -> tuple[Expr, Expr]:
            position = count - 1 - step if self.last else step
            element = (outer * count + position) * inner + offset
            return (k.pointer("input") + element * self.source.size).load(self.source), position

        best, found = map(k.variable, at(k.index(0)))
        with k.loop(1, count) as step:
            value, position = at(step)
            better = ~(value <= best.get() if self.greatest else value >= best.get()) & best.get().equals(best.get())
            best.set(better.select(value, best.get()))
            found.set(better.select(position, found.get()))
        return found.get()
