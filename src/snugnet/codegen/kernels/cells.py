"""One step of an integer LSTM, and of an SVDF's filters over time. Each may update its memory in place."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels import curves
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.scaling import Scaling
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import F32, I16, I32, Expr, Type, concat


@dataclass(frozen=True)
class LstmCell(Kernel):
    """Pointers: `given`, `own`, `cell`, `output`, `next`, `segments`. A work item is one row of the batch.

    Numbers: `cell_low`, `cell_high`, and a `mantissa` and a `shift` under each of `forget`, `input` and `output`.
    `halvings` has, for those three, the exponent of a multiplier that is a power of two.
    """

    units: int
    output: Output
    cell_power: int
    halvings: tuple[int | None, ...]

    def emit(self, k: Frame) -> None:
        with k.loop(k.first, k.last) as row:
            k.sweep(self.units, k.isa.lanes, lambda first, lanes: self._update(k, row, first, lanes))

    def _update(self, k: Frame, row: Expr, first: Expr, lanes: int) -> None:
        def load(name: str, index: Expr) -> Expr:
            return (k.pointer(name) + index * 2).load(I16.times(lanes))

        def gate(number: int) -> Expr:
            index = (row * 4 + number) * self.units + first
            return load("given", index).math("sadd.sat", load("own", index)).to(I32) * 3

        index = row * self.units + first
        kept = self._scaled(k, curves.sigmoid(k, gate(1)) * load("cell", index).to(I32), 0, "forget")
        added = self._scaled(k, curves.sigmoid(k, gate(0)) * curves.tanh(k, gate(2)), 1, "input")
        cell = (kept + added.clamp(*I16.limits)).clamp(k.integer("cell_low"), k.integer("cell_high"))
        (k.pointer("next") + index * 2).store(cell.to(I16))
        shift = self.cell_power + 12
        position = cell * (3 << shift) if shift >= 0 else cell * 3 + (1 << -shift - 1) >> -shift
        steps = self._scaled(k, curves.sigmoid(k, gate(3)) * curves.tanh(k, position), 2, "output")
        (k.pointer("output") + index * self.output.type.size).store(self.output.narrow(k, [steps]))

    def _scaled(self, k: Frame, product: Expr, number: int, name: str) -> Expr:
        """TFLite's two roundings, of a product that has a bit to spare."""
        if (bits := self.halvings[number]) is None:
            mantissa, shift = (product.like(k.integer(f"{name}_{field}")) for field in ("mantissa", "shift"))
            return k.isa.scale_down(product, mantissa, shift, ties_away=True)
        half = product + 1 >> 1
        return half + (half >> 31) + (1 << bits - 2) >> bits - 1


@dataclass(frozen=True)
class TimeFilter(Kernel):
    """Pointers: `new`, `weights`, `bias`, `memory`, `output`, `next`. A work item is one row of the batch.

    `type` is that of the cells in the model, and `stored` has how `new`, `memory` and `next` hold them. In integers,
    the bias has the share of the number `memory_zero_point`, and the numbers under `sum` scale the result.
    """

    units: int
    rank: int
    taps: int
    type: Type
    stored: tuple[Type, Type, Type]
    output: Output | None = None
    scaling: Scaling | None = None

    @property
    def _sums(self) -> Type:
        return F32 if self.output is None else I32

    def emit(self, k: Frame) -> None:
        with k.loop(k.first, k.last) as row, k.loop(0, self.units) as unit:
            total = k.variable((k.pointer("bias") + unit * 4).load(self._sums))
            with k.loop(unit * self.rank, (unit + 1) * self.rank) as number:
                total.set(total.get() + self._filtered(k, number, row * (self.units * self.rank) + number))
            result = total.get()
            if self.output is not None and self.scaling is not None:
                result = self.output.narrow(k, [self.scaling.apply_numbers(k, result, "sum")])
            (k.pointer("output") + (row * self.units + unit) * result.type.size).store(result)

    def _filtered(self, k: Frame, number: Expr, line: Expr) -> Expr:
        """Shifts one filter's cells by one, and gives their weighted sum."""
        size, lanes = self.type.size, k.vector_lanes(self.type)
        weights = k.pointer("weights") + number * (self.taps * size)
        memory, following = (k.pointer(name) + line * (self.taps * size) for name in ("memory", "next"))
        total = k.variable(k.constant(self._sums, 0))

        def read(first: Expr, count: int) -> Expr:
            return restored((memory + first * size).load(self.stored[1].times(count)), self.type)

        def weigh(first: Expr, cells: Expr) -> None:
            (following + first * size).store(restored(cells, self.stored[2]))
            products = cells.to(self._sums) * (weights + first * size).load(cells.type).to(self._sums)
            terms = products.parts(1) if self.output is None else [products.reduce("add add -")]
            total.set(sum(terms, total.get()))

        new = restored((k.pointer("new") + line * size).load(self.stored[0]), self.type)
        if self.output is not None:
            new += k.integer("memory_zero_point").to(self.type)
        last = (self.taps - 1) % lanes + 1
        k.sweep(self.taps - last, lanes, lambda first, count: weigh(first, read(first + 1, count)))
        start = k.index(self.taps - last)
        weigh(start, concat([read(start, last).part(1, last - 1), new]) if last > 1 else new)
        return total.get()
