"""Element-wise formulas on integers: comparisons, logic, choices, and TFLite's quotient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.epilogue import centred
from snugnet.codegen.kernels.formulas import Formula, Plain, Quantized
from snugnet.codegen.kernels.scaling import Scaling, high_multiply, rounding_shift
from snugnet.codegen.kernels.softmax import reciprocal
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import BOOL, F32, I32, I64, U8, Expr, Type

RELATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "equal": Expr.equals,
    "not_equal": lambda first, second: ~first.equals(second),
    "less": Expr.__lt__,
    "less_equal": Expr.__le__,
    "greater": Expr.__gt__,
    "greater_equal": Expr.__ge__,
    "and": Expr.__and__,
    "or": Expr.__or__,
}


@dataclass(frozen=True)
class Relation(Formula):
    """`reading` is the type of plain integers. Quantised ones are compared as `real` numbers or in `fixed` point."""

    function: str
    reading: Type | Literal["real", "fixed"]

    @property
    def result(self) -> Type:
        return U8

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        first, second = (self._read(k, *pair) for pair in zip(operands, ("first", "second"), strict=True))
        return RELATIONS[self.function](first, second).to(U8)

    def _read(self, k: Frame, stored: Expr, name: str) -> Expr:
        if isinstance(self.reading, Type):
            return restored(stored, self.reading)
        if self.reading == "real":
            return centred(k, stored, name).to(F32) * k.real(f"{name}_scale")
        return Scaling("double").apply_numbers(k, centred(k, stored, name) << 8, name)


@dataclass(frozen=True)
class Negate(Plain):
    def compute(self, k: Frame, *operands: Expr) -> Expr:
        return operands[0].equals(0).to(U8)


@dataclass(frozen=True)
class Choose(Plain):
    def compute(self, k: Frame, *operands: Expr) -> Expr:
        condition, chosen, other = operands
        return condition.equals(0).select(restored(other, self.type), restored(chosen, self.type))


@dataclass(frozen=True)
class Quotient(Quantized):
    """The dividend, shifted to fill 32 bits, times the divisor's reciprocal. Numbers: `mantissa`, `exponent`."""

    @property
    def effort(self) -> int:
        return 400

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        first, second = (centred(k, *pair).to(I64) for pair in zip(operands, ("first", "second"), strict=True))
        dividend, divisor = (second < 0).select(-first, first), second.max(-second).max(1)
        room, bits = 31 - _bit_length(dividend.max(~dividend)), _bit_length(divisor)
        exponent = (-room - bits + 1 + k.integer("exponent").to(I64)).max(-62)
        product = high_multiply(dividend << room, reciprocal(divisor << 32 - bits))
        raised = (product << exponent.max(0)).to(I32).to(I64)
        steps = rounding_shift(high_multiply(raised, k.integer("mantissa").to(I64)), (-exponent).max(0))
        return second.equals(0).select(first.clamp(-1, 1) << 16, steps).clamp(-(2**22), 2**22).to(I32)


def _bit_length(value: Expr) -> Expr:
    k = value.function
    return 64 - k.call(f"llvm.ctlz.{value.type.suffix}", value.type, value, k.constant(BOOL, 0))
