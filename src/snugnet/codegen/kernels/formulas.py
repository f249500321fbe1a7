"""What an element-wise kernel can compute. Operands are named `first`, `second` and `third`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.epilogue import Output, Sum, centred
from snugnet.codegen.kernels.scaling import Scaling, nearest
from snugnet.codegen.kernels.staging import restored
from snugnet.codegen.language import F32, I32, U8, U16, Expr, Type, concat

Parts = Sequence[Sequence[Expr]]
"""Up to `Formula.parts` consecutive vectors, each with one entry for every operand."""


@dataclass(frozen=True)
class Formula:
    parts: ClassVar[int] = 1

    @property
    def result(self) -> Type:
        raise NotImplementedError

    @property
    def effort(self) -> int:
        """Roughly, the quarters of a cycle that one vector of 32-bit lanes takes."""
        return self.parts

    def lanes(self, k: Frame, operands: Sequence[Type]) -> int:
        """Of one part."""
        return min(map(k.vector_lanes, (self.result, *operands)))

    def apply(self, k: Frame, parts: Parts) -> Expr:
        return concat([self.compute(k, *operands) for operands in parts])

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        raise NotImplementedError


@dataclass(frozen=True)
class Plain(Formula):
    """A formula that works on stored values."""

    type: Type

    @property
    def result(self) -> Type:
        return self.type


@dataclass(frozen=True)
class Copy(Plain):
    def compute(self, k: Frame, *operands: Expr) -> Expr:
        return restored(operands[0], self.type)


@dataclass(frozen=True)
class Lookup(Plain):
    """Pointer: `table`, with an entry for each pattern of the operand's bits."""

    def lanes(self, k: Frame, operands: Sequence[Type]) -> int:
        return k.vector_lanes(U8) if operands[0].bits == self.type.bits == 8 else 1

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        index = operands[0]
        if index.type.bits == self.type.bits == 8:
            return k.isa.lookup(k.pointer("table"), index)
        return (k.pointer("table") + k.index(index.to(U8 if index.type.bits == 8 else U16)) * self.type.size).load(
            self.type
        )


@dataclass(frozen=True)
class Dequantize(Plain):
    """Numbers: `first_zero_point`, `scale`."""

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        return centred(k, operands[0], "first").to(F32) * k.real("scale")


@dataclass(frozen=True)
class Cast(Plain):
    """`original` is the operand's type in the model. Floats are cut towards zero, and must fit."""

    original: Type

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        return restored(operands[0], self.original).to(self.type)


@dataclass(frozen=True)
class Arithmetic(Plain):
    """Functions of plain integers. With `clamp`, numbers `low` and `high` bound it."""

    function: str
    clamp: bool = False

    INTEGERS: ClassVar[frozenset[str]] = frozenset({"add", "sub", "mul", "minimum", "maximum"})
    DIVISIONS: ClassVar[frozenset[str]] = frozenset({"div", "floor_div", "floor_mod"})
    """Only by divisors that are known to be positive."""

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        first, second = (restored(operands[index], self.type) for index in (0, -1))
        value = {
            "add": lambda: first + second,
            "sub": lambda: first - second,
            "mul": lambda: first * second,
            "div": lambda: first / second,
            "floor_div": lambda: _floor_divide(first, second),
            "floor_mod": lambda: first - _floor_divide(first, second) * second,
            "minimum": lambda: first.min(second),
            "maximum": lambda: first.max(second),
        }[self.function]()
        return value.clamp(k.integer("low").to(self.type), k.integer("high").to(self.type)) if self.clamp else value


def _floor_divide(first: Expr, second: Expr) -> Expr:
    """For divisors that are known to be positive."""
    quotient = first / second
    return (quotient * second > first).select(quotient - 1, quotient)


@dataclass(frozen=True)
class Quantized(Formula):
    """A formula that computes an output's steps. With `lookup`, the pointer `table` has the last word."""

    output: Output
    lookup: bool

    parts: ClassVar[int] = 4

    @property
    def result(self) -> Type:
        return self.output.type

    def lanes(self, k: Frame, operands: Sequence[Type]) -> int:
        return k.isa.lanes

    def apply(self, k: Frame, parts: Parts) -> Expr:
        stored = self.output.narrow(k, [self.compute(k, *operands) for operands in parts])
        return k.isa.lookup(k.pointer("table"), stored) if self.lookup else stored


@dataclass(frozen=True)
class Quantize(Quantized):
    """Number: `scale`. Ties go to even, or with `ties_away` away from zero."""

    ties_away: bool

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        steps = operands[0] / k.real("scale")
        if not self.ties_away:
            return nearest(k, steps, careful=True)
        steps = steps.clamp(-(2**22), 2**22)
        whole = steps.to(I32)
        fraction = steps - whole.to(F32)
        return whole + (fraction + fraction).to(I32)


@dataclass(frozen=True)
class Add(Quantized):
    sum: Sum

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        return self.sum.steps(k, centred(k, operands[0], "first"), centred(k, operands[1], "second"))


@dataclass(frozen=True)
class Multiply(Quantized):
    """Numbers under `product`. With a `positive` scaling this is PReLU, which only rescales what is not negative."""

    scaling: Scaling
    positive: Scaling | None = None

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        first = centred(k, operands[0], "first")
        product = self.scaling.apply_numbers(k, first * centred(k, operands[1], "second"), "product")
        if self.positive is None:
            return product
        return (first < 0).select(product, self.positive.apply_numbers(k, first, "positive"))


@dataclass(frozen=True)
class ThroughFloat(Quantized):
    """Dequantise, compute, quantise with ties to even. Numbers: each operand's scale, and `scale`."""

    function: str

    FUNCTIONS: ClassVar[frozenset[str]] = frozenset({"prelu", "minimum", "maximum", "div", "squared_difference"})

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        first, second = (
            centred(k, operand, name).to(F32) * k.real(f"{name}_scale")
            for operand, name in zip(operands, ("first", "second"), strict=True)
        )
        real = {
            "prelu": lambda: (first < 0).select(first * second, first),
            "minimum": lambda: first.min(second),
            "maximum": lambda: first.max(second),
            "div": lambda: first / second,
            "squared_difference": lambda: (first - second) * (first - second),
        }[self.function]()
        return nearest(k, real / k.real("scale"), careful=True)


@dataclass(frozen=True)
class SquaredDifference(Quantized):
    """TFLite's form. The `scalings` are of each operand and of the result."""

    scalings: tuple[Scaling, ...]

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        first, second = (
            scaling.apply_numbers(k, centred(k, operand, name), name)
            for scaling, operand, name in zip(self.scalings, operands, ("first", "second"), strict=False)
        )
        return self.scalings[2].apply_numbers(k, (first - second) * (first - second), "sum")
