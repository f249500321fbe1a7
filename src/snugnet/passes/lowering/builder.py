"""Spelling one operator as several."""

from __future__ import annotations

from typing import Any

import numpy as np

from snugnet.ir import Op, Quant, Value
from snugnet.ir.ops import Binary, Dequantize, Gather, Quantize, Reshape, Slice, Transpose, Unary
from snugnet.ir.ops.arithmetic import BinaryFunction, UnaryFunction
from snugnet.passes.engine import Applied, Editor

WHOLE = (None, None, 1)


class Builder:
    """Emits operators that round as `op` does and are named after its output, and then puts the last in its place."""

    def __init__(self, op: Op, edit: Editor) -> None:
        self.op, self.edit = op, edit

    def emit(self, op: Op, like: Value | None = None, quant: Quant | None = None) -> Value:
        """The result has the type of `like`, or else that of the first input, unless `quant` is given."""
        op.rounding, op.name = self.op.rounding, ""
        stem = f"{self.op.output.name}_{op.kind}"
        if like is None:
            return self.edit.emit(op, stem, quant=quant)
        return self.edit.emit(op, stem, dtype=like.dtype, quant=quant or like.quant)

    def finish(self, result: Value, note: str = "") -> Applied:
        """Let the operator that made `result` write the old output."""
        last = result.producer
        assert last is not None
        return self.edit.replace(self.op, last.clone(last.inputs), note)

    def constant(self, data: Any, like: Value, quant: Quant | None = None) -> Value:
        """Stored values, in the type of `like`."""
        return self.edit.constant(f"{self.op.output.name}_constant", np.asarray(data, like.dtype), quant or like.quant)

    def unary(self, function: UnaryFunction, x: Value) -> Value:
        return self.emit(Unary([x], function=function))

    def binary(self, function: BinaryFunction, x: Value, y: Value | float, **attributes: Any) -> Value:
        other = y if isinstance(y, Value) else self.constant(y, x)
        return self.emit(Binary([x, other], function=function, **attributes))

    def reshape(self, x: Value, shape: tuple[int, ...]) -> Value:
        return self.emit(Reshape([x], shape=shape))

    def transpose(self, x: Value, order: tuple[int, ...]) -> Value:
        return self.emit(Transpose([x], order=order))

    def slice(self, x: Value, ranges: Any) -> Value:
        return self.emit(Slice([x], ranges=tuple(ranges)))

    def take(self, x: Value, indices: Any, axis: int) -> Value:
        chosen = self.edit.constant(f"{self.op.output.name}_indices", np.asarray(indices, np.int32))
        return self.emit(Gather([x, chosen], axis=axis))

    def quantize(self, x: Value, like: Value) -> Value:
        return self.emit(Quantize([x]), like)

    def dequantize(self, x: Value) -> Value:
        return self.edit.emit(Dequantize([x], rounding=self.op.rounding), f"{x.name}_real", dtype=np.float32)
