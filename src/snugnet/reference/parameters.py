"""The constants of quantised arithmetic, derived once for the reference and for the generated kernels.

A `Multiplier` serves an operator for which `uses_fixed_point` holds, and a float32 factor serves the others.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from snugnet.ir import Array, Op, Value
from snugnet.ir.ops import Binary, Convolution, FullyConnected, MatMul, Softmax, Unary, WeightLayout
from snugnet.reference.approximations import exp_of_negative
from snugnet.reference.fixed_point import INT32_MAX, Multiplier, quantize_multiplier, scale_double

Linear: TypeAlias = Convolution | FullyConnected | MatMul


def _single(value: Value) -> np.float32:
    return np.float32(value.q.scale)


def weight_scales(op: Linear) -> Array | None:
    """A float32 scale for all output channels or for each, or None if the scales vary along a summed axis."""
    quant, shape = op.inputs[1].q, op.inputs[1].shape or ()
    scales = np.array(quant.scales, np.float32)
    if quant.per_tensor:
        return scales
    if isinstance(op, MatMul):
        return scales if len(shape) > 1 and quant.axis == len(shape) - 1 - op.transpose_right else None
    if isinstance(op, FullyConnected):
        return scales if quant.axis == int(op.transposed) else None
    if quant.axis == op.weight_layout.order(len(shape))[0]:
        return np.resize(scales, op.filter_shape[0])
    if op.weight_layout is WeightLayout.IOK and quant.axis == 0 and len(scales) == op.groups:
        return np.repeat(scales, op.filter_shape[0] // op.groups)
    return None


def _output_scales(op: Linear) -> Array:
    scales = weight_scales(op)
    if scales is None:
        op.fail("its weights' scales vary along an axis that it sums")
    return scales


def linear_multipliers(op: Linear) -> Multiplier:
    """From the sums to the output's steps: one for all output channels, or one for each."""
    with np.errstate(all="ignore"):
        return quantize_multiplier(op.input.q.scale * _output_scales(op).astype(np.float64) / op.output.q.scale)


def linear_factors(op: Linear) -> Array:
    """The float32 form of `linear_multipliers`. An infinite scale, which only all-zero weights have, gives 0."""
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(_single(op.input) * _output_scales(op) / _single(op.output), posinf=0))


def has_wide_sums(op: Linear) -> bool:
    """Whether the sums have 64 bits and take `scale_wide`, where others wrap at 32 and take `scale_double`."""
    return op.input.dtype.itemsize == 2 and all(bias.dtype == np.int64 for bias in op.inputs[2:])


class Alignment(NamedTuple):
    """Each centred input is shifted left and multiplied onto a common scale; `output` leads on from there."""

    shift: int
    first: Multiplier
    second: Multiplier
    output: Multiplier


def alignment(op: Binary) -> Alignment:
    """For add, sub and squared_difference."""
    narrow = all(value.dtype.itemsize == 1 for value in op.inputs)
    shift, power = (7 * narrow, 2) if op.function == "squared_difference" else (20 if narrow else 15, 1)
    first, second = (value.q.scale for value in op.inputs)
    common = 2 * max(first, second) or 1.0
    output = common**power / (2 ** (shift * power) * op.output.q.scale)
    return Alignment(shift, *map(quantize_multiplier, (first / common, second / common, output)))


def input_multiplier(op: Op, index: int = 0) -> Multiplier:
    """From an input's steps to the output's."""
    return quantize_multiplier(op.inputs[index].q.scale / op.output.q.scale)


def leak_multiplier(op: Unary) -> Multiplier:
    """A leaky ReLU's for what lies below zero, without its sign: TFLite negates the rounded product."""
    return quantize_multiplier(op.input.q.scale * abs(float(np.float32(op.alpha))) / op.output.q.scale)


def root_multiplier(op: Op) -> Multiplier:
    """From 2^20 over the root of the centred input to the output's steps."""
    mantissa, exponent = quantize_multiplier(1 / (np.sqrt(op.input.q.scale) * op.output.q.scale))
    return Multiplier(mantissa, exponent - 20)


def input_factor(op: Op, index: int = 0) -> np.float32:
    return _single(op.inputs[index]) / _single(op.output)


def product_multiplier(op: Binary) -> Multiplier:
    """From the product of the centred inputs to the output's steps: for mul, and prelu's negative side."""
    return quantize_multiplier(op.inputs[0].q.scale * op.inputs[1].q.scale / op.output.q.scale)


def product_factor(op: Binary) -> np.float32:
    return _single(op.inputs[0]) * _single(op.inputs[1]) / _single(op.output)


def mean_multiplier(op: Op, count: int) -> Multiplier:
    """From the centred sum of `count` cells to their mean in the output's steps."""
    mantissa, exponent = input_multiplier(op)
    shift = min(count.bit_length() - 1, 32, 31 + int(exponent))
    return Multiplier((mantissa << shift) // count, exponent - shift)


def mean_factor(op: Op, count: Array | int) -> Array:
    return np.asarray(_single(op.input) / (_single(op.output) * np.asarray(count, np.float32)))


def softmax_exponents(op: Softmax) -> Array:
    """−beta · scale · d in Q5, for each distance d from the row's maximum whose exponential TFLite does not drop."""
    multiplier = quantize_multiplier(min(float(np.float32(op.beta)) * op.input.q.scale * 2**26, INT32_MAX))
    reach = (31 << 26) >> max(int(multiplier.exponent), 0)
    return scale_double(-np.arange(min(reach, 255) + 1), multiplier)


def softmax_table(op: Softmax) -> Array:
    """2^31 · exp(−beta · scale · d) in fixed point, for the 256 distances d of an 8-bit input."""
    exponentials = exp_of_negative(softmax_exponents(op), 5)
    return np.pad(exponentials, (0, 256 - len(exponentials)))


def float_softmax_table(op: Softmax) -> Array:
    """2^22 · exp(−beta · scale · d) as int64, for each distance d that the input's type can hold."""
    distances = np.arange(256**op.input.dtype.itemsize)
    return np.asarray(np.rint(2**22 * np.exp(-op.beta * op.input.q.scale * distances)), np.int64)
