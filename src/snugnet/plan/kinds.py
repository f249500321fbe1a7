"""Which operators the kernels with weights take. Fusion, storage and lowering must agree on it."""

from __future__ import annotations

import math
from typing import TypeGuard

import numpy as np

from snugnet.ir import Op, is_quantized, ops
from snugnet.passes.operands import Weighted

_MOST_PHASES = 4096
"""Of a transposed convolution. Each has its own packed weights and its own call, however small the output is."""


def _geometry_refusal(op: Weighted) -> str | None:
    if any(value.data is None for value in op.inputs[1:]):
        return "its weights or its bias are computed"
    if isinstance(op, ops.Convolution) and (not op.channels_last or len(op.strides) > 3):
        return "it has more than three spatial axes, or its channels are not last"
    if isinstance(op, ops.ConvTranspose) and math.prod(op.strides) > _MOST_PHASES:
        return f"its strides make more than {_MOST_PHASES:,} phases"
    return None


def refusal(op: Weighted) -> str | None:
    """Why no integer kernel takes it."""
    if reason := _geometry_refusal(op):
        return reason
    source, weights = op.input, op.weights
    if source.dtype not in (np.int8, np.uint8, np.int16) or weights.dtype not in (np.int8, np.uint8):
        return f"no kernel multiplies {source.dtype} by {weights.dtype}"
    if source.quant is not None and not source.quant.per_tensor:
        return "its input has a scale for each channel"
    is_bare_sum = op.output.dtype == np.int32 and op.activation is ops.Activation.NONE
    return None if is_quantized(op.output) or is_bare_sum else "its output is neither quantised nor the bare sum"


def has_kernel(op: Op) -> TypeGuard[Weighted]:
    return isinstance(op, Weighted) and refusal(op) is None


def is_depthwise(op: Op) -> bool:
    """Whether the depthwise kernel takes it. With one input channel a convolution is simply dense."""
    if not isinstance(op, ops.Conv) or op.groups == 1 or op.filter_shape[-1] > 1:
        return False
    return len(op.strides) <= 2 and op.output.dtype.itemsize <= 2


def is_float(op: Op) -> bool:
    return all(value.dtype == np.float32 for value in (*op.inputs, *op.outputs))


def has_float_kernel(op: Op) -> TypeGuard[Weighted]:
    return isinstance(op, Weighted) and is_float(op) and _geometry_refusal(op) is None


def is_float_depthwise(op: Op) -> bool:
    return (
        has_float_kernel(op)
        and isinstance(op, ops.Conv)
        and op.filter_shape[-1] == 1 < op.groups
        and len(op.strides) <= 2
    )


def is_pointwise(op: Op) -> bool:
    """Whether each output pixel is a product of the same input pixel."""
    if isinstance(op, ops.Conv):
        return set(op.kernel + op.strides) == {1} and not any(map(any, op.pads_for(None) or ()))
    return isinstance(op, ops.FullyConnected)
