"""What operators demand of their tensors' types and scales. Each raises ModelError through the operator."""

from __future__ import annotations

import math
from collections.abc import Sequence

from snugnet.ir.ops.base import Op, Rounding
from snugnet.ir.types import value_range
from snugnet.ir.value import Value, has_scale, is_quantized

_KINDS = {"b": "truth values", "c": "complex numbers", "f": "floats", "iu": "integers", "iuf": "numbers"}


def require_kind(op: Op, kinds: str, *values: Value) -> None:
    for value in values:
        if value.dtype.kind not in kinds:
            op.fail(f"tensor {value.name!r} must hold {_KINDS[kinds]}, not {value.dtype}")


def require_one_type(op: Op, values: Sequence[Value]) -> None:
    first = values[0]
    for value in values:
        if value.dtype != first.dtype:
            op.fail(f"tensor {first.name!r} is {first.dtype} but {value.name!r} is {value.dtype}")


def require_copies(op: Op, inputs: Sequence[Value]) -> None:
    """The outputs hold the inputs' stored values, unless the operator rescales them as ONNX does."""
    values = [*inputs, *op.outputs]
    if op.rounding is Rounding.FLOAT and all(value.quant for value in values):
        require_scales(op, inputs)
    else:
        require_one_type(op, values)


def require_scales(op: Op, inputs: Sequence[Value]) -> None:
    """Real values are computed from the inputs, and then divided by the output's scale."""
    for value in inputs:
        if not has_scale(value):
            op.fail(f"its output is quantised but tensor {value.name!r} has no scale")
        if value.data is None and value.q.scales == (math.inf,):
            op.fail(f"its input {value.name!r} has an infinite scale")
    for value in op.outputs:
        if any(value.quant != each.quant for each in inputs):
            require_divisor(op, value)


def require_divisor(op: Op, value: Value) -> None:
    if min(value.q.scales) <= 0 or max(value.q.scales) == math.inf:
        op.fail(f"its output {value.name!r} has a scale that is zero or infinite")


def require_arithmetic(op: Op, inputs: Sequence[Value]) -> None:
    if is_quantized(op.output):
        require_scales(op, inputs)
    else:
        require_one_type(op, [*inputs, op.output])


def require_real(op: Op) -> None:
    if not has_scale(op.output):
        require_kind(op, "f", op.output)


def require_storable(op: Op, number: float) -> None:
    low, high = value_range(op.output.dtype)
    if op.output.dtype.kind != "f" and not low <= number <= high:
        op.fail(f"{op.output.dtype} cannot hold {number}")


def require_linear(op: Op) -> None:
    x, weights, *bias = op.inputs
    require_kind(op, "iuf", x, weights)
    if x.dtype.kind == "f":
        # With integer weights it is hybrid, and quantises its input as it runs.
        require_kind(op, "f", op.output, *bias)
        return
    require_kind(op, "iu", weights, op.output, *bias)
    if op.output.quant is not None:
        require_scales(op, [x, weights])
        require_divisor(op, op.output)
        if any(value.dtype.name not in ("int32", "int64") for value in bias):
            op.fail(f"its bias must be int32 or int64, not {bias[0].dtype}")


def require_counts(op: Op) -> None:
    if op.output.dtype.name not in ("int32", "int64"):
        op.fail(f"its output must be int32 or int64, not {op.output.dtype}")
