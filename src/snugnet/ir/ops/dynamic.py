"""Quantisation by a range that is measured as the model runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from snugnet.ir.ops.base import Op
from snugnet.ir.types import Shape, TensorType

Method = Literal["unsigned", "asymmetric", "symmetric"]
"""ONNX's uint8, and TFLite's two forms of int8."""


@dataclass(eq=False, repr=False, kw_only=True)
class DynamicQuantize(Op):
    """Outputs: the stored values, their scales and their zero points.

    Each index of the first `row_axes` axes has its own range, so the scales and zero points have those axes alone.
    """

    method: Method = "unsigned"
    row_axes: int = 0

    @property
    def stored_type(self) -> np.dtype[np.generic]:
        return np.dtype(np.uint8 if self.method == "unsigned" else np.int8)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes([self.row_axes], len(shapes[0]) + 1)
        return [shapes[0], *[shapes[0][: self.row_axes]] * 2]

    def new_output_types(self, types: Sequence[TensorType]) -> list[TensorType]:
        dtypes = self.stored_type, np.dtype(np.float32), self.stored_type
        return [replace(types[n % len(types)], dtype=dtype, quant=None) for n, dtype in enumerate(dtypes)]

    def _check_operands(self) -> None:
        found = [value.dtype for value in (self.input, *self.outputs)]
        if found != [np.float32, self.stored_type, np.float32, self.stored_type]:
            self.fail(f"it takes float32, and gives {self.stored_type} with a scale of float32")
