"""The least value that a tensor can hold, as far as its producers prove."""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Op, Value
from snugnet.ir.ops import (
    Activation,
    Cast,
    Concat,
    Dequantize,
    Identity,
    MaxPool,
    Pad,
    Quantize,
    Slice,
    SpaceToDepth,
    Split,
    Transpose,
    Unary,
    View,
)
from snugnet.ir.types import value_range

_COPIES = (Identity, Slice, SpaceToDepth, Split, Transpose, View)
_NEVER_NEGATIVE = {"abs", "exp", "hard_sigmoid", "relu", "relu6", "relu_0_to_1", "sigmoid", "softplus", "square"}
_MOST_STEPS = 16


def least_value(value: Value, steps: int = _MOST_STEPS) -> float:
    """A stored value that no cell is below."""
    least = value_range(value.dtype)[0]
    op = value.producer
    one_scale = op is not None and all(v.quant is None or v.quant.per_tensor for v in (value, *op.inputs[:1]))
    if op is None or not one_scale or steps <= 0:
        return least
    return max(least, clamp_floor(op), _inherited(op, steps - 1))


def clamp_floor(op: Op) -> float:
    """The stored value at which `op` itself cuts off its output."""
    if getattr(op, "activation", None) in (Activation.RELU, Activation.RELU6):
        return op.output.real_zero
    if isinstance(op, Unary) and op.function == "clip" and op.output.dtype.kind == "f":
        return float(op.output.dtype.type(min(op.alpha, op.beta)))
    if isinstance(op, Unary) and op.function in _NEVER_NEGATIVE:
        # Integer kernels differ on what they do when the two scales differ, and plain integers can wrap.
        exact = op.output.dtype.kind == "f" or (op.function.startswith("relu") and op.input.quant == op.output.quant)
        return op.output.real_zero if exact or op.function == "relu" else -math.inf
    return -math.inf


def _inherited(op: Op, steps: int) -> float:
    if op.moves_data and not isinstance(op, Identity) and any(v.quant != op.input.quant for v in op.outputs):
        return -math.inf
    if isinstance(op, _COPIES):
        return least_value(op.input, steps)
    if isinstance(op, Quantize | Dequantize) or (
        isinstance(op, Cast) and op.input.dtype.kind == op.output.dtype.kind == "f"
    ):
        return _converted(op, least_value(op.input, steps))
    if isinstance(op, Pad):
        return min(least_value(op.input, steps), op.fill if op.mode == "constant" else math.inf)
    if not isinstance(op, MaxPool | Concat) or op.activation is not Activation.NONE:
        return -math.inf
    if any(value.quant != op.output.quant for value in op.inputs):
        return -math.inf
    if isinstance(op, Concat):
        return min(least_value(value, steps // len(op.inputs)) for value in op.inputs)
    if op.count_pads:
        return min(least_value(op.input, steps), op.input.real_zero)
    return least_value(op.input, steps) if _never_only_padding(op) else -math.inf


def _never_only_padding(pool: MaxPool) -> bool:
    pads = pool.padding if isinstance(pool.padding, tuple) else ()
    return max(pool.dilations) == 1 and all(max(pair) < taps for pair, taps in zip(pads, pool.window, strict=False))


def _converted(op: Op, least: float) -> float:
    """These conversions keep the order of values."""
    from snugnet.reference import evaluate_op, refusal

    if math.isinf(least) or refusal(op):
        return -math.inf
    converted: float = evaluate_op(op, [np.full(1, least, op.input.dtype)])[0].item()
    return converted
