"""Operators that scale cells by statistics of their own tensor."""

from __future__ import annotations

from typing import ClassVar

from snugnet.ir.ops.arithmetic import AlongAxis
from snugnet.ir.ops.base import Int8Form
from snugnet.ir.types import Quant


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
