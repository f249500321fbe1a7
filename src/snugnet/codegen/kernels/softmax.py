"""Softmax along the last axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from snugnet.codegen.kernel import Frame, Kernel
from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.scaling import Scaling, high_multiply, nearest, rounding_shift
from snugnet.codegen.language import BOOL, F32, I16, I32, I64, Expr, Type, concat

# Below this, a table read for each lane costs more code than the vectors save time.
_WIDE_LANES = 8


@dataclass(frozen=True)
class Softmax(Kernel):
    """Pointers: `input`, `output`, `exponentials`. A work item is a row, and scratch holds 4 bytes a column.

    For `float` (with the number `scale`) and `fixed8`, the table is indexed by the distance from the row's maximum.
    `fixed16` scales that by the numbers under `distance`, and interpolates in the table and in `reciprocals`.
    """

    source: Type
    output: Output
    method: Literal["float", "fixed8", "fixed16"]
    count: int | None
    distance: Scaling | None = None

    def emit(self, k: Frame) -> None:
        count = k.size("count") if self.count is None else self.count
        with k.loop(k.first, k.last) as row:
            source = k.pointer("input") + row * count * self.source.size
            target = k.pointer("output") + row * count * self.output.type.size
            greatest, total = k.variable(source.load(self.source)), k.variable(k.constant(I64, 0))

            def raise_greatest(first: Expr, lanes: int) -> None:
                values = (source + first * self.source.size).load(self.source.times(lanes))
                greatest.set(greatest.get().max(values.reduce("smax umax -")))

            k.cover(count, k.vector_lanes(self.source), raise_greatest)

            def exponentiate(first: Expr, lanes: int) -> None:
                values = (source + first * self.source.size).load(self.source.times(lanes))
                terms = self._exponential(k, greatest.get().to(I32).splat(lanes) - values.to(I32))
                (k.scratch + first * 4).store(terms)
                if self.method == "fixed8":
                    terms = (terms >> 11) + 1 >> 1
                terms = terms.to(I64) if self.method == "float" else terms
                total.set(total.get() + terms.reduce("add add -").to(I64))

            if k.isa.lanes >= _WIDE_LANES:
                k.sweep(count, k.isa.lanes, exponentiate)
            else:
                with k.loop(0, count) as column:
                    exponentiate(column, 1)
            share = self._sharer(k, total.get())

            def write(first: Expr, lanes: int) -> None:
                steps = share((k.scratch + first * 4).load(I32.times(lanes)))
                (target + first * self.output.type.size).store(self.output.narrow(k, [steps]))

            k.cover(count, k.isa.lanes, write)

    def _exponential(self, k: Frame, distance: Expr) -> Expr:
        if self.distance is None:
            return _words(k, k.pointer("exponentials"), distance, 4)
        scaled = self.distance.apply_numbers(k, -distance, "distance")
        return interpolate(k, k.pointer("exponentials"), scaled.clamp(-65535, 0) + 32767)

    def _sharer(self, k: Frame, total: Expr) -> Callable[[Expr], Expr]:
        """The function from exponentials to the output's steps."""
        if self.method == "float":
            factor = k.constant(F32, 1) / (total.to(F32) * k.real("scale"))
            return lambda values: nearest(k, values.to(F32) * factor, careful=True)
        bits = 64 - k.call("llvm.ctlz.i64", I64, total, k.constant(BOOL, 0))
        if self.method == "fixed8":
            inverse, shift = reciprocal((total << 63 - bits) >> 31), bits + (11 - self.output.type.bits)
            return lambda values: rounding_shift(high_multiply(values.to(I64), inverse), shift).to(I32)
        place = rounding_shift(total << 17, bits) - (3 << 15)
        factor = interpolate(k, k.pointer("reciprocals"), place).to(I64)
        return lambda values: rounding_shift(values.to(I64) * factor, bits - 1).to(I32)


@dataclass(frozen=True)
class TwoClasses(Kernel):
    """Rows of two bytes, as a mask has. Pointer: `table`, with a row's output for each difference from -255 up."""

    source: Type
    row: Type

    @property
    def name(self) -> str:
        return "softmax"

    def emit(self, k: Frame) -> None:
        with k.loop(k.first, k.last) as row:
            first, second = (k.index((k.pointer("input") + row * 2 + n).load(self.source)) for n in range(2))
            shares = (k.pointer("table") + (first - second + 255) * self.row.size).load(self.row)
            (k.pointer("output") + row * self.row.size).store(shares)


def reciprocal(normalised: Expr) -> Expr:
    """2^62 / x for x in [2^31, 2^32), by three of Newton's steps in the fixed point that TFLite uses."""
    half = normalised >> 1
    estimate = high_multiply(half, -round(2**29 * 32 / 17)) + round(2**29 * 48 / 17)
    for _ in range(3):
        error = 2**29 - high_multiply(half, estimate)
        estimate = estimate + (high_multiply(estimate, error) << 2).clamp(*I32.limits)
    return (estimate << 1).clamp(*I32.limits)


def interpolate(k: Frame, table: Expr, place: Expr) -> Expr:
    """In a table of 513 int16 samples that spans the whole type."""
    place = place.clamp(*I16.limits).to(I32)
    if place.lanes == 1:
        address = table + k.index((place >> 7) + 256) * 2
        base, following = address.load(I16).to(I32), (address + 2).load(I16).to(I32)
    else:
        pairs = _words(k, table, (place >> 7) + 256, 2)
        base, following = pairs << 16 >> 16, pairs >> 16
    return base + ((following - base << 16 >> 16) * (place & 127) + 64 >> 7)


def _words(k: Frame, table: Expr, indices: Expr, stride: int) -> Expr:
    return concat([(table + k.index(index) * stride).load(I32) for index in indices.parts(1)])
