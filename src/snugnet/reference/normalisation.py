"""Norms."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, is_quantized
from snugnet.ir.ops import L2Norm, Norm, Rounding
from snugnet.reference.approximations import inverse_sqrt
from snugnet.reference.fixed_point import Multiplier, scale_double
from snugnet.reference.quantization import centered, dequantize, from_reals
from snugnet.reference.semantics import computes

LARGEST_ROOTED = 1 << 29
"""A larger sum of squares is quartered before its root is taken."""


@computes(Norm)
def norm(op: Norm, x: Array) -> Array:
    spread = deviations(op, x)
    return np.asarray(spread / np.sqrt(np.square(spread).mean(op.axes, keepdims=True) + op.epsilon))


def deviations(op: Norm, x: Array) -> Array:
    """What the norm squares, in float64."""
    wide = x.astype(np.float64)
    return np.asarray(wide - wide.mean(op.axes, keepdims=True)) if op.centred else wide


def is_fixed_point_l2_norm(op: L2Norm) -> bool:
    """TFLite's 8-bit kernels write steps of 1/128 from the middle of the range, whatever the output declares."""
    is_narrow = op.input.dtype == op.output.dtype and op.input.dtype.itemsize == 1
    return is_narrow and is_quantized(op.input) and op.rounding is Rounding.INTEGER


@computes(L2Norm)
def l2_norm(op: L2Norm, x: Array) -> Array:
    if not is_fixed_point_l2_norm(op):
        real = dequantize(op.input, x)
        length = np.sqrt(np.square(real, dtype=np.float64).sum(op.axis, keepdims=True))
        return from_reals(op, (real / np.maximum(length, op.EPSILON)).astype(real.dtype))
    steps = centered(op.input, x)
    squares = np.clip(np.square(steps).sum(op.axis, keepdims=True), 1, 2**31 - 1)
    quartered = squares >= LARGEST_ROOTED
    mantissa, exponent = inverse_sqrt(squares >> 2 * quartered)
    if x.dtype == np.int8:
        return np.asarray(np.clip(scale_double(steps, Multiplier(mantissa, exponent - quartered + 7)), -128, 127))
    return np.asarray(np.clip(128 + scale_double(128 * steps, Multiplier(mantissa, exponent - quartered)), 0, 255))
