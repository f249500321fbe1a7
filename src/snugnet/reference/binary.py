"""Element-wise operators of several tensors."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, is_quantized
from snugnet.ir.ops import Binary, Rounding, Select
from snugnet.reference import parameters
from snugnet.reference.approximations import reciprocal
from snugnet.reference.fixed_point import (
    Multiplier,
    bit_length,
    high_multiply,
    quantize_multiplier,
    rescale,
    scale_double,
    wrap32,
)
from snugnet.reference.functions import BINARY_FUNCTIONS, COMPARISONS
from snugnet.reference.quantization import (
    activated,
    carried,
    centered,
    dequantize,
    from_reals,
    from_steps,
    uses_fixed_point,
)
from snugnet.reference.semantics import computes


@computes(Binary)
def binary(op: Binary, first: Array, second: Array) -> Array:
    function, (left, right) = BINARY_FUNCTIONS[op.function], op.inputs
    if not (is_quantized(left) or is_quantized(right) or first.dtype.kind == "f"):
        return activated(op, function(first, second))
    if all(is_quantized(value) and value.q.per_tensor for value in op.inputs):
        if op.function in COMPARISONS and op.rounding is Rounding.INTEGER and first.itemsize == 1:
            # TFLite compares real values that it has rounded to 8 binary places.
            pairs = (left, first), (right, second)
            return function(*(rescale(centered(value, stored) << 8, value.q.scale) for value, stored in pairs))
        if op.function in ("minimum", "maximum"):
            return activated(op, function(carried(op, left, first), carried(op, right, second)))
        if is_quantized(op.output) and op.output.q.per_tensor:
            formula = _fixed_point_steps if uses_fixed_point(op) else _float_steps
            if (steps := formula(op, centered(left, first), centered(right, second))) is not None:
                return from_steps(op, np.asarray(steps))
    return from_reals(op, np.asarray(function(dequantize(left, first), dequantize(right, second))))


def _fixed_point_steps(op: Binary, first: Array, second: Array) -> Array | None:
    if op.function in ("add", "sub", "squared_difference"):
        shift, to_first, to_second, to_output = parameters.alignment(op)
        aligned = scale_double(first << shift, to_first), scale_double(second << shift, to_second)
        return scale_double(BINARY_FUNCTIONS[op.function](*aligned), to_output)
    if op.function in ("mul", "prelu"):
        product = scale_double(wrap32(first * second), parameters.product_multiplier(op))
        if op.function == "mul":
            return product
        return np.where(first < 0, product, scale_double(first, parameters.input_multiplier(op)))
    return _quotient(op, first, second) if op.function == "div" else None


def _float_steps(op: Binary, first: Array, second: Array) -> Array | None:
    if op.function in ("add", "sub"):
        terms = (x.astype(np.float32) * parameters.input_factor(op, index) for index, x in enumerate((first, second)))
        return BINARY_FUNCTIONS[op.function](*terms)
    if op.function == "mul":
        return np.asarray((first * second).astype(np.float32) * parameters.product_factor(op))
    return None


def _quotient(op: Binary, first: Array, second: Array) -> Array:
    """The dividend, shifted to fill 32 bits, times the divisor's reciprocal. Division by zero saturates."""
    dividend, divisor = np.where(second < 0, -first, first), np.maximum(np.abs(second), 1)
    room = 31 - bit_length(np.where(dividend < 0, ~dividend, dividend))
    scales = [np.float64(value.q.scale) for value in (*op.inputs, op.output)]
    mantissa, exponent = quantize_multiplier(scales[0] / (scales[1] * scales[2]))
    exponent = np.maximum(exponent - room - (bit_length(divisor) - 1), -62)
    steps = scale_double(high_multiply(dividend << room, reciprocal(divisor)), Multiplier(mantissa, exponent))
    return np.where(second == 0, np.sign(first) << 16, steps)


@computes(Select)
def select(op: Select, condition: Array, chosen: Array, other: Array) -> Array:
    return np.where(condition, carried(op, op.inputs[1], chosen), carried(op, op.inputs[2], other))
