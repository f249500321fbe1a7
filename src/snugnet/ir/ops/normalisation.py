"""Operators that scale cells by statistics of their own tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from snugnet.ir.ops.arithmetic import AlongAxis
from snugnet.ir.ops.base import Int8Form, Op, Permuted
from snugnet.ir.ops.checks import require_arithmetic, require_kind
from snugnet.ir.orders import Order, source_axes
from snugnet.ir.types import Quant, Shape


@dataclass(eq=False, repr=False, kw_only=True)
class Norm(Op):
    """x / √(mean(x²) + epsilon) over `axes`, in float. If `centred`, x first loses its mean over them.

    This is the core of layer, RMS, group and instance norms. Their scale and offset are operators of their own.
    """

    axes: tuple[int, ...]
    epsilon: float = 1e-5
    centred: bool = True

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes(self.axes, len(shapes[0]))
        return [shapes[0]]

    def _check_operands(self) -> None:
        require_kind(self, "f", self.input)
        require_arithmetic(self, self.inputs)
        if not 0 <= self.epsilon < math.inf:
            self.fail(f"its epsilon cannot be {self.epsilon}")

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, axes=source_axes(self.axes, order)), order


class L2Norm(AlongAxis):
    """Each line divided by its length, or by `EPSILON` if that is more."""

    EPSILON: ClassVar[float] = 1e-6

    @classmethod
    def mnemonic(cls) -> str:
        return "l2_norm"

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.PORTABLE

    @property
    def int8_output(self) -> Quant | None:
        return Quant.of(1 / 128)
