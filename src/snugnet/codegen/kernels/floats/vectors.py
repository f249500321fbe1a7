"""Vectors of float32, and the few operations on them that the kernel language lacks."""

from __future__ import annotations

from collections.abc import Sequence

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame
from snugnet.codegen.language import F32, I32, Expr, Numeric

SIZE = F32.size
_SIGN = -(2**31)


def float_lanes(isa: Isa) -> int:
    return isa.lanes if isa.vector_floats else 1


def load(address: Expr, lanes: int) -> Expr:
    """An FPU takes only aligned addresses, so LLVM is told that these are."""
    return address.load(F32.times(lanes), aligned=True)


def store(address: Expr, value: Expr) -> None:
    address.function.statement(f"store {value}, {address}, align {SIZE}")


def fma(left: Expr, right: Numeric, addend: Numeric) -> Expr:
    """left · right + addend, rounded once where the CPU has an instruction for that."""
    return left.function.call(f"llvm.fmuladd.{left.type.suffix}", left.type, left, left.like(right), left.like(addend))


def square_root(value: Expr) -> Expr:
    assert isinstance(value.function, Frame)
    return value.function.isa.sqrt(value)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def at_least(value: Expr, low: float) -> Expr:
    """What is not a number stays so."""
    return value.like(low).max(value)


def at_most(value: Expr, high: float) -> Expr:
    return value.like(high).min(value)


def is_nan(value: Expr) -> Expr:
    return ~value.equals(value)


def greater(first: Expr, second: Expr) -> Expr:
    """Not a number if either is not."""
    return _spoilt(first.max(second), is_nan(first))


def lesser(first: Expr, second: Expr) -> Expr:
    return _spoilt(first.min(second), is_nan(first))


def _spoilt(value: Expr, condition: Expr) -> Expr:
    """All ones are not a number, and are what a comparison leaves in a vector."""
    bits = value.view(I32)
    return (bits | condition.select(bits.like(-1), 0)).view(F32)


def magnitude(value: Expr) -> Expr:
    return (value.view(I32) & ~_SIGN).view(F32)


def with_sign(value: Expr, model: Expr) -> Expr:
    return (value.view(I32) & ~_SIGN | model.view(I32) & _SIGN).view(F32)


def padded(value: Expr, lanes: int, filler: float = 0) -> Expr:
    if value.lanes == lanes:
        return value
    return value.shuffle([min(lane, value.lanes) for lane in range(lanes)], value.like(filler))


def vector_starts(channels: int, lanes: int) -> list[int]:
    """The first channel of each vector. The last overlaps the one before, so that it too is whole."""
    return [max(min(first, channels - lanes), 0) for first in range(0, channels, lanes)]
