"""Convolutions with new weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from snugnet.ir import Array, Quant, Value
from snugnet.ir.ops import Conv, Convolution, WeightLayout
from snugnet.passes.engine import Editor
from snugnet.passes.legalise.emit import is_image_op
from snugnet.passes.operands import picked_quant, units_axis

MOST_WEIGHTS = 1 << 24
"""The most weights that a rule gives one convolution."""


def has_plain_weights(op: Convolution) -> bool:
    """Whether it is an image's convolution whose weights and bias can be rearranged and filled out with zeros."""
    if not is_image_op(op) or op.weights.data is None or (op.bias is not None and op.bias.data is None):
        return False
    quant = op.weights.quant
    if quant is None:
        # A zero weight does not cancel a float input that is infinite.
        return False
    return len(set(quant.zero_points)) == 1 and (quant.per_tensor or quant.axis == units_axis(op))


def blank_filters(op: Convolution, shape: Sequence[int]) -> Array:
    """Stored weights that all stand for zero."""
    return np.full(shape, op.weights.q.zero_points[0], op.weights.dtype)


def refiltered(
    edit: Editor, op: Convolution, source: Value, filters: Array, channels: ArrayLike | None = None, **window: Any
) -> Value:
    """A convolution of `source` with [output, height, width, input] filters, quantised and activated as `op` is.

    `channels` says whose scale and bias each output channel has, if not its own. `window` has the other attributes.
    """
    picked = np.arange(len(filters)) if channels is None else np.asarray(channels)
    layout = window.pop("weight_layout", WeightLayout.OKI)
    order = layout.order(4)
    stored = np.ascontiguousarray(filters.transpose(np.argsort(order)))
    inputs = [source, edit.constant(op.weights.name, stored, picked_quant(op.weights.quant, picked, order[0]))]
    if op.bias is not None:
        bias = op.bias.array.reshape(-1)[picked]
        inputs.append(edit.constant(op.bias.name, bias, picked_quant(op.bias.quant, picked, 0)))
    conv = Conv(inputs, weight_layout=layout, activation=op.activation, rounding=op.rounding, **window)
    return edit.emit(conv, f"{op.output.name}/part", dtype=op.output.dtype, quant=op.output.quant)


def pointwise(
    edit: Editor, source: Value, weights: Array, *, scale: float = 1.0, bias: int = 0, quant: Quant | None = None
) -> Value:
    """A 1×1 convolution by whole numbers: an [output, input] matrix, or one weight for each channel."""
    zero_point = 128 if source.dtype == np.uint8 else 0
    stored = (weights + zero_point).astype(np.uint8 if zero_point else np.int8)
    depthwise = weights.ndim == 1
    stored = stored.reshape(1, 1, 1, -1) if depthwise else stored[:, None, None, :]
    biases = np.full(len(weights), bias, np.int64 if source.dtype == np.int16 else np.int32)
    inputs = [
        source,
        edit.constant(f"{source.name}/weights", stored, Quant.of(scale, zero_point)),
        edit.constant(f"{source.name}/bias", biases, Quant.of(source.q.scale * scale)),
    ]
    layout = WeightLayout.IKO if depthwise else WeightLayout.OKI
    conv = Conv(inputs, groups=len(weights) if depthwise else 1, weight_layout=layout)
    return edit.emit(conv, f"{source.name}/part", quant=quant)
