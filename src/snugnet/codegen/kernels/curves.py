"""Functions of a 16-bit tensor that are computed, since a table of every value would take 128 KiB."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.epilogue import centred
from snugnet.codegen.kernels.formulas import Plain, Quantized
from snugnet.codegen.kernels.normalisation import inverse_root
from snugnet.codegen.kernels.scaling import Scaling, high_multiply, nearest
from snugnet.codegen.kernels.softmax import interpolate
from snugnet.codegen.language import F32, I32, I64, Expr, Type, concat
from snugnet.ir import Array
from snugnet.reference.approximations import sigmoid_samples


def segments() -> Array:
    """For the pointer `segments`: each sample of the sigmoid, with the rise to the next in the upper half."""
    samples = sigmoid_samples()
    return np.asarray(samples | np.diff(samples, append=samples[-1]) << 16, np.int32)


def _interpolated(k: Frame, position: Expr, bits: int) -> Expr:
    magnitude = position.max(-position)
    offsets = (magnitude >> bits).min(255) * 4
    entries = concat([(k.pointer("segments") + k.index(each)).load(I32, aligned=True) for each in offsets.parts(1)])
    return ((entries & 0xFFFF) << bits) + (magnitude & (1 << bits) - 1) * (entries >> 16)


def sigmoid(k: Frame, position: Expr) -> Expr:
    """32768 · sigmoid(position / 12288), as TFLite computes it."""
    upper = (_interpolated(k, position, 9) + 512 >> 10).min(32767)
    return (position < 0).select(32768 - upper, upper)


def tanh(k: Frame, position: Expr) -> Expr:
    """32768 · tanh(position / 12288), as TFLite computes it."""
    upper = (_interpolated(k, position, 8) + 128 >> 8) - 32768
    return (position < 0).select(-upper, upper)


@dataclass(frozen=True)
class Curve(Plain):
    """Pointer: `segments`. The numbers `factor`, `half` and `shift` turn the operand into a position."""

    is_tanh: bool

    def lanes(self, k: Frame, operands: Sequence[Type]) -> int:
        return k.isa.lanes

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        position = centred(k, operands[0], "first") * k.integer("factor") + k.integer("half") >> k.integer("shift")
        return (tanh if self.is_tanh else sigmoid)(k, position).to(self.type)


@dataclass(frozen=True)
class Requantize(Quantized):
    """Numbers under `rescale`."""

    scaling: Scaling

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        return self.scaling.apply_numbers(k, centred(k, operands[0], "first"), "rescale")


@dataclass(frozen=True)
class Ramps(Quantized):
    """Numbers under `rescale`, and under `negative` for what lies below zero, where one side may be `negated`."""

    scaling: Scaling
    negative: Scaling
    negated: Literal["operand", "result"] | None

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        x = centred(k, operands[0], "first")
        below = self.negative.apply_numbers(k, -x if self.negated == "operand" else x, "negative")
        above = self.scaling.apply_numbers(k, x, "rescale")
        return (x < 0).select(-below if self.negated == "result" else below, above)


@dataclass(frozen=True)
class RealRamps(Quantized):
    """In float, from `first_scale` to `scale`: `slope` below zero, and then held between `floor` and `ceiling`."""

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        x = centred(k, operands[0], "first").to(F32) * k.real("first_scale")
        real = (x < 0).select(x * k.real("slope"), x).clamp(k.real("floor"), k.real("ceiling"))
        return nearest(k, real / k.real("scale"), careful=True)


@dataclass(frozen=True)
class Interpolated(Quantized):
    """Pointer: `samples`, 513 stored values that span the operand's type."""

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        return interpolate(k, k.pointer("samples"), operands[0].to(I32))


@dataclass(frozen=True)
class InverseRoot(Quantized):
    """TFLite Micro's: 2^20 over the root, scaled by the numbers under `rescale`. A norm needs one for each row."""

    scaling: Scaling

    parts: ClassVar[int] = 1

    def lanes(self, k: Frame, operands: Sequence[Type]) -> int:
        return 1

    def compute(self, k: Frame, *operands: Expr) -> Expr:
        x = centred(k, operands[0], "first")
        mantissa, exponent = inverse_root(k, x.max(1).to(I64))
        root = high_multiply(mantissa.like(1) << exponent + 20, mantissa).to(I32)
        return (x > 0).select(self.scaling.apply_numbers(k, root, "rescale"), 1 << 16)
