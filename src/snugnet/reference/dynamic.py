"""Quantisation by a measured range, and TFLite's hybrid layers, which begin with it."""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Array, Op, ops
from snugnet.ir.ops.dynamic import DynamicQuantize, Method
from snugnet.reference.fixed_point import round_away
from snugnet.reference.semantics import computes


def quantize_rows(method: Method, x: Array, row_axes: int) -> list[Array]:
    """The stored values, scales and zero points, all as float32. A row of zeros has the scale 1."""
    rows = x.reshape(math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:]))
    low, high = (extreme.reduce(rows, 1, initial=0, keepdims=True) for extreme in (np.fmin, np.fmax))
    span = np.maximum(high, -low) if method == "symmetric" else high - low
    steps = np.float32(127 if method == "symmetric" else 255)
    span = np.where(span > 0, span, steps)
    scale = span / steps
    if method == "unsigned":
        zero = np.rint(_held(-low / scale, 0, 255))
        stored = _held(np.rint(rows / scale) + zero, 0, 255)
    elif method == "symmetric":
        zero, stored = np.zeros_like(scale), round_away(_held(rows * (steps / span), -127, 127))
    else:
        zero = round_away(_held(127 - high / span * steps, -128, 127))
        stored = round_away(_held(zero + rows * (1 / scale), -128, 127))
    return [stored.reshape(x.shape), scale.reshape(x.shape[:row_axes]), zero.reshape(x.shape[:row_axes])]


def _held(values: Array, low: int, high: int) -> Array:
    return np.asarray(np.minimum(np.fmax(values, low), high))


@computes(DynamicQuantize)
def dynamic_quantize(op: DynamicQuantize, x: Array) -> list[Array]:
    return quantize_rows(op.method, x, op.row_axes)


def is_hybrid(op: Op) -> bool:
    """Whether it multiplies float32 activations by quantised int8 weights."""
    if not isinstance(op, ops.Convolution | ops.FullyConnected | ops.MatMul):
        return False
    x, weights, *bias = op.inputs
    is_real = all(value.dtype == np.float32 for value in (x, op.output, *bias))
    return is_real and weights.dtype == np.int8 and weights.quant is not None


def hybrid_method(op: ops.Convolution | ops.FullyConnected | ops.MatMul) -> Method:
    """How LiteRT quantises the input: each image of a convolution, and each row of a matrix product."""
    if isinstance(op, ops.FullyConnected | ops.MatMul):
        return "asymmetric" if op.asymmetric_inputs else "symmetric"
    is_plain = len(set(op.weights.q.scales)) == 1 and op.groups == 1 and not op.is_depthwise
    return "symmetric" if is_plain and isinstance(op, ops.Conv) else "asymmetric"


def as_hybrid_sees(op: ops.Convolution | ops.FullyConnected | ops.MatMul, x: Array, depth: int) -> Array:
    """The real values that are left of the input once it is quantised."""
    is_turned = isinstance(op, ops.MatMul) and op.transpose_left and x.ndim > 1
    rows = x.mT if is_turned else x
    flat = rows.reshape(len(x), math.prod(x.shape[1:])) if isinstance(op, ops.Convolution) else rows.reshape(-1, depth)
    stored, scale, zero = quantize_rows(hybrid_method(op), flat, 1)
    real = ((stored - zero[:, None]).astype(np.float64) * scale[:, None]).reshape(rows.shape)
    return np.asarray(real.mT if is_turned else real)
