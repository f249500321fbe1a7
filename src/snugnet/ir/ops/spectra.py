"""Fourier transforms, and the ways back from complex numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from snugnet.ir.ops.base import Op
from snugnet.ir.ops.checks import require_kind
from snugnet.ir.types import Shape


@dataclass(eq=False, repr=False, kw_only=True)
class Fourier(Op):
    """ONNX's transform along `axis`, cut or padded to `length`. The last axis holds real and imaginary parts.

    An input may have only real parts. With `onesided` the spectrum is the lower half of a real signal's.
    """

    axis: int
    length: int
    inverse: bool = False
    onesided: bool = False

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        shape = list(shapes[0])
        self.check_axes([self.axis], len(shape) - 1)
        if self.length < 1 or (isinstance(shape[-1], int) and shape[-1] not in (1, 2)):
            self.fail("it needs a positive length, and a last axis of one or two parts")
        shape[self.axis] = self.length // 2 + 1 if self.onesided and not self.inverse else self.length
        return [(*shape[:-1], 1 if self.onesided and self.inverse else 2)]

    def _check_operands(self) -> None:
        require_kind(self, "f", self.input, self.output)


@dataclass(eq=False, repr=False, kw_only=True)
class RealFourier(Op):
    """TFLite's transform of the last two axes, cut or padded with zeros to `lengths`. The last keeps its lower half."""

    lengths: tuple[int, ...]

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if len(shapes[0]) < 2 or len(self.lengths) != 2 or min(self.lengths) < 1:
            self.fail(f"lengths {list(self.lengths)} do not suit a tensor of rank {len(shapes[0])}")
        return [(*shapes[0][:-2], self.lengths[0], self.lengths[1] // 2 + 1)]

    def _check_operands(self) -> None:
        require_kind(self, "f", self.input)
        require_kind(self, "c", self.output)


@dataclass(eq=False, repr=False, kw_only=True)
class ComplexPart(Op):
    part: Literal["real", "imaginary", "magnitude"]

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        return [shapes[0]]

    def _check_operands(self) -> None:
        require_kind(self, "c", self.input)
        require_kind(self, "f", self.output)
