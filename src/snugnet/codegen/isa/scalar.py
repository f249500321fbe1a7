"""Plain scalar code for small cores. It keeps weights as bytes, and scratch small."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.codegen.isa.base import Dot, Isa
from snugnet.codegen.language import F32, I8, I16, I32, I64, U64, Expr, Type, concat


@dataclass(frozen=True)
class Scalar(Isa):
    name: str = "scalar"
    word: Type = I32
    lanes: int = 1
    segment: int = 1
    registers: int = 14
    dots: tuple[Dot, ...] = (Dot(I8, I8, 1, 1), Dot(I8, I16, 1, 1), Dot(I16, I16, 1, 1))
    cache_bytes: int = 1 << 10
    prefetches: bool = False
    compact_weights: bool = True
    vector_floats: bool = False
    rounds_shifts: bool = True
    scarce_memory: bool = True
    has_fpu: bool = True

    def tile(self, dot: Dot, vectors: int) -> int:
        return 2

    def tile_widths(self, dot: Dot) -> tuple[int, ...]:
        return (2,)

    def steps_together(self, dot: Dot) -> int:
        return 4

    def broadcast(self, dot: Dot, address: Expr) -> Expr:
        return address.load(dot.activation.times(dot.group))

    def rounded_high(self, total: Expr, mantissa: Expr) -> Expr:
        """total · mantissa / 2^31 with ties up, for a `mantissa` of at least 2^30."""
        # The doubled mantissa wraps round by 2^32, which adding the total makes up for.
        return (total.to(I64) * (mantissa << 1).to(I64) + (1 << 31) >> 32).to(I32) + total

    def scale_down(self, total: Expr, mantissa: Expr, shift: Expr, ties_away: bool) -> Expr:
        product = self.rounded_high(total, mantissa)
        return ((product + (product >> 31) if ties_away else product) >> ~shift) + 1 >> 1

    def sqrt(self, value: Expr) -> Expr:
        """Without an FPU, LLVM would call the maths library."""
        return super().sqrt(value) if self.has_fpu else concat([_root_by_bits(lane) for lane in value.parts(1)])

    def settle(self, values: Sequence[Expr]) -> None:
        if all(value.type == I32 for value in values):
            self._hold(values, "r")


def _root_by_bits(value: Expr) -> Expr:
    """The square root of a float32, one bit of its significand at a time."""
    function, is_subnormal = value.function, value < 2.0**-126
    bits = is_subnormal.select(value * 2.0**24, value).view(I32)
    exponent = (bits >> 23) - is_subnormal.select(bits.like(127 + 24), 127)
    square = ((bits & 0x7FFFFF | 0x800000) << (exponent & 1)).to(U64) << 23
    found = function.variable(bits.like(0))
    with function.loop(0, 24) as step:
        trial = found.get() | bits.like(1 << 23) >> step.to(I32)
        found.set((trial.to(U64) * trial.to(U64) <= square).select(trial, found.get()))
    root = found.get().to(U64)
    rounded = (square > root * root + root).select(root + 1, root).to(I32)
    # The significand's leading bit adds the last 1 of the exponent's bias.
    result = (((exponent >> 1) + 126 << 23) + rounded).view(F32)
    return ((value > 0) & (value < math.inf)).select(result, (value < 0).select(value.like(math.nan), value))
