"""Softmax and its logarithm."""

from __future__ import annotations

from functools import cache

import numpy as np

from snugnet.ir import Array, Quant, is_quantized
from snugnet.ir.ops import Softmax
from snugnet.reference import approximations, parameters
from snugnet.reference.fixed_point import (
    INT32_MAX,
    Multiplier,
    bit_length,
    high_multiply,
    quantize_multiplier,
    rounding_shift,
    scale_double,
)
from snugnet.reference.functions import exp
from snugnet.reference.quantization import dequantize, from_reals, from_steps, has_quantization, uses_fixed_point
from snugnet.reference.semantics import computes


def is_fixed_point_softmax(op: Softmax) -> bool:
    """Whether TFLite's formula applies. Each of its forms has one output quantisation."""
    if not uses_fixed_point(op) or op.beta < 0:
        return False
    limits = np.iinfo(op.output.dtype)
    if op.input.dtype.itemsize == 2:
        return not op.log and op.output.dtype == np.int16 and has_quantization(op.output, 2**-15, 0)
    if op.log:
        return limits.bits == 8 and has_quantization(op.output, 1 / 16, limits.max)
    return has_quantization(op.output, 2.0**-limits.bits, limits.min)


@computes(Softmax)
def softmax(op: Softmax, x: Array) -> Array:
    if x.size == 0:
        return x
    if is_fixed_point_softmax(op):
        formula = _log_softmax8 if op.log else _softmax8 if x.itemsize == 1 else _softmax16
    elif is_quantized(op.input) and is_quantized(op.output) and not op.log and op.beta >= 0:
        formula = _float_softmax
    else:
        return from_reals(op, _real_softmax(op, dequantize(op.input, x)))
    return from_steps(op, formula(op, x.max(op.axis, keepdims=True).astype(np.int64) - x))


def _real_softmax(op: Softmax, x: Array) -> Array:
    exponents = x.astype(np.float64) * op.beta
    exponents -= exponents.max(op.axis, keepdims=True)
    exponentials = np.exp(exponents)
    total = exponentials.sum(op.axis, keepdims=True)
    return np.asarray(exponents - np.log(total) if op.log else exponentials / total, x.dtype)


def _float_softmax(op: Softmax, distances: Array) -> Array:
    exponentials = parameters.float_softmax_table(op)[distances]
    total = exponentials.sum(op.axis, keepdims=True).astype(np.float32)
    return np.asarray(exponentials.astype(np.float32) * (1 / (total * np.float32(op.output.q.scale))))


def _softmax8(op: Softmax, distances: Array) -> Array:
    """Rows whose exponentials sum to 512 or more, at which TFLite aborts, follow the same formula in 64 bits."""
    exponentials = parameters.softmax_table(op)[distances]
    total = rounding_shift(exponentials, 12).sum(op.axis, keepdims=True)
    shares = high_multiply(approximations.reciprocal(total), exponentials)
    return rounding_shift(shares, bit_length(total) + 11 - 8 * op.output.dtype.itemsize)


def _log_softmax8(op: Softmax, distances: Array) -> Array:
    exponents = parameters.softmax_exponents(op)
    total = rounding_shift(parameters.softmax_table(op), 12)[distances].sum(op.axis, keepdims=True)
    logarithms = exponents.take(distances, mode="clip") - approximations.log(np.minimum(total, INT32_MAX))
    return np.where(distances < len(exponents), rounding_shift(logarithms, 22), -255)


@cache
def tables16() -> tuple[Array, Array]:
    """exp(x) over [−10, 0], and 1 / (1 + x) over [0, 1]."""
    target = Quant.of(2 / 65535)
    return (
        approximations.interpolation_table(exp, Quant.of(10 / 65535, 32767), target),
        approximations.interpolation_table(lambda x: 1 / (1 + x), Quant.of(1 / 65535, -32768), target),
    )


def distance_multiplier(op: Softmax) -> Multiplier:
    """From an int16 distance to a place in the first of `tables16`."""
    return quantize_multiplier(op.input.q.scale * float(np.float32(op.beta)) / (10 / 65535))


def _softmax16(op: Softmax, distances: Array) -> Array:
    exp_table, reciprocal_table = tables16()
    exponentials = approximations.interpolate(exp_table, scale_double(-distances, distance_multiplier(op)) + 32767)
    total = exponentials.sum(op.axis, keepdims=True)
    bits = bit_length(total)
    fraction = rounding_shift(total << 17, bits) - (1 << 16)
    return rounding_shift(exponentials * approximations.interpolate(reciprocal_table, fraction - 32768), bits - 1)
