"""Operators that fold axes away."""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Array, is_quantized
from snugnet.ir.ops import ArgReduce, Reduce
from snugnet.ir.types import value_range
from snugnet.reference import parameters
from snugnet.reference.fixed_point import quantize_multiplier, scale_double, scale_wide, wrap32
from snugnet.reference.functions import truncating_divide
from snugnet.reference.layout import output_shape
from snugnet.reference.quantization import carried, centered, dequantize, from_reals, from_steps, uses_fixed_point
from snugnet.reference.semantics import computes


@computes(Reduce)
def reduce(op: Reduce, x: Array) -> Array:
    return np.reshape(_reduce(op, x, math.prod(x.shape[axis] for axis in op.axes)), output_shape(op, x))


def _reduce(op: Reduce, x: Array, count: int) -> Array:
    if op.function in ("max", "min"):
        least, greatest = value_range(x.dtype)
        picked = x.max(op.axes, initial=least) if op.function == "max" else x.min(op.axes, initial=greatest)
        return carried(op, op.input, np.asarray(picked))
    if is_quantized(op.input) and is_quantized(op.output) and count:
        if op.function != "prod":
            return from_steps(op, _sum_steps(op, np.asarray(centered(op.input, x).sum(op.axes)), count))
        if uses_fixed_point(op):
            return from_steps(op, _product_steps(op, centered(op.input, x), count))
    combine = np.multiply if op.function == "prod" else np.add
    if x.dtype.kind != "f" and not is_quantized(op.input):
        total = np.asarray(combine.reduce(x, op.axes, np.int64))
        return truncating_divide(total, count) if op.function == "mean" else total
    total = combine.reduce(dequantize(op.input, x), op.axes, np.float64)
    return from_reals(op, np.asarray(total / count if op.function == "mean" else total))


def _sum_steps(op: Reduce, sums: Array, count: int) -> Array:
    divisor = count if op.function == "mean" else 1
    if uses_fixed_point(op):
        return scale_double(sums, parameters.mean_multiplier(op, divisor))
    return np.asarray(sums.astype(np.float32) * parameters.mean_factor(op, divisor))


def _product_steps(op: Reduce, x: Array, count: int) -> Array:
    """LiteRT rescales after each factor, by the same share of the output's scale."""
    factors = np.moveaxis(x, sorted(op.axes), range(len(op.axes))).reshape(count, -1)
    multiplier = quantize_multiplier(op.input.q.scale / op.output.q.scale ** (1 / count))
    product = factors[0]
    for factor in factors[1:]:
        product = wrap32(scale_wide(product * factor, multiplier))
    return scale_wide(product, multiplier)


@computes(ArgReduce)
def arg_reduce(op: ArgReduce, x: Array) -> Array:
    search = np.argmax if op.function == "max" else np.argmin
    found = search(np.flip(x, op.axis) if op.last else x, op.axis, keepdims=op.keep_dims)
    return np.asarray(x.shape[op.axis] - 1 - found if op.last else found)
