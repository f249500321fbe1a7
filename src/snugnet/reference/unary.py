"""Element-wise operators of one tensor."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, is_quantized
from snugnet.ir.ops import BatchNorm, Cast, Dequantize, Quantize, Rounding, Unary
from snugnet.reference import approximations, quantization
from snugnet.reference.fixed_point import (
    Multiplier,
    quantize_multiplier,
    round_away,
    rounding_shift,
    scale_double,
)
from snugnet.reference.functions import clamp_bounds, truncating_divide, unary_function
from snugnet.reference.parameters import input_multiplier, leak_multiplier, root_multiplier
from snugnet.reference.quantization import (
    centered,
    from_reals,
    from_steps,
    has_quantization,
    stored_bounds,
    uses_fixed_point,
)
from snugnet.reference.semantics import computes

_INTERPOLATED = frozenset({"exp", "gelu", "gelu_tanh", "log"})


def lookup_table(op: Unary | Quantize | Dequantize) -> Array:
    """The output for each value of an 8-bit or 16-bit input, from the least value to the greatest."""
    limits = np.iinfo(op.input.dtype)
    stored = np.arange(limits.min, limits.max + 1).astype(op.input.dtype)
    with np.errstate(all="ignore"):
        table = _unary(op, stored) if isinstance(op, Unary) else convert(op, stored)
        return table.astype(op.output.dtype)


@computes(Unary)
def unary(op: Unary, x: Array) -> Array:
    if uses_fixed_point(op) and x.size > 256**x.itemsize:
        return np.asarray(lookup_table(op)[x.astype(np.int32) - np.iinfo(x.dtype).min])
    return _unary(op, x)


def _unary(op: Unary, x: Array) -> Array:
    if uses_fixed_point(op) and (steps := _tflite_steps(op, centered(op.input, x))) is not None:
        return from_steps(op, steps)
    if x.dtype.kind == "f" or is_quantized(op.input):
        return from_reals(op, unary_function(op, quantization.dequantize(op.input, x)))
    bounds = clamp_bounds(op)
    return np.asarray(np.clip(x, *stored_bounds(op.input, bounds))) if bounds else unary_function(op, x)


def _tflite_steps(op: Unary, x: Array) -> Array | None:
    """The centred output for a centred input, or None where TFLite has no formula."""
    source, target, narrow = op.input.q, op.output.q, op.input.dtype.itemsize == 1
    faithful = op.rounding is Rounding.INTEGER
    if bounds := clamp_bounds(op):
        if faithful and op.function == "relu6" and op.input.dtype.kind == "i":
            # TFLite Micro never looks at the output's parameters.
            return np.asarray(np.clip(x + source.zero_point, *stored_bounds(op.input, bounds)) - target.zero_point)
        low, high = stored_bounds(op.output, bounds)
        return np.asarray(
            np.clip(scale_double(x, input_multiplier(op)), low - target.zero_point, high - target.zero_point)
        )
    if op.function == "leaky_relu":
        leak = scale_double(x, leak_multiplier(op))
        return np.where(x < 0, -leak if op.alpha < 0 else leak, scale_double(x, input_multiplier(op)))
    if op.function == "abs":
        return scale_double(np.abs(x), input_multiplier(op))
    if op.function == "rsqrt":
        return _rsqrt(op, x)
    if op.function == "hard_swish" and narrow and source.scale / 128 < target.scale:
        return _hard_swish(op, x)
    if op.function in ("sigmoid", "tanh") and (steps := _sigmoid_or_tanh(op, x)) is not None:
        return steps
    if faithful and op.function == "sqrt":
        # LiteRT truncates this one.
        return np.asarray(np.trunc(np.sqrt(x.astype(np.float32) * source.scale) / target.scale))
    if narrow:
        reals = unary_function(op, x.astype(np.float32) * np.float32(source.scale))
        return round_away(reals * (1 / np.float32(target.scale)))
    if is_interpolated(op):
        return np.asarray(approximations.interpolate(samples(op), x + source.zero_point) - target.zero_point)
    return None


def is_interpolated(op: Unary) -> bool:
    """Whether TFLite computes it from `samples`."""
    return op.function in _INTERPOLATED and op.input.dtype == op.output.dtype == np.int16 and uses_fixed_point(op)


def samples(op: Unary) -> Array:
    source, target = op.input.q, op.output.q
    least = np.float32(target.scale) * (-32768 - target.zero_point)

    def function(reals: Array) -> Array:
        results = unary_function(op, reals)
        return np.where(reals > 0, results, least) if op.function == "log" else results

    with np.errstate(all="ignore"):
        return approximations.interpolation_table(function, source, target)


def _sigmoid_or_tanh(op: Unary, x: Array) -> Array | None:
    """TFLite Micro's forms, which take the output's scale for granted."""
    scale, is_tanh = op.input.q.scale, op.function == "tanh"
    if op.input.dtype == op.output.dtype == np.int16 and has_quantization(op.output, 2**-15, 0):
        return approximations.tanh16(x, scale) if is_tanh else approximations.sigmoid16(x, scale)
    if not op.input.dtype == op.output.dtype == np.int8 or not (is_tanh or op.output.real_zero == -128):
        return None
    multiplier = quantize_multiplier(scale * 2**27)
    reach = (15 << 27) >> max(int(multiplier.exponent), 0)
    fixed = scale_double(np.clip(x, -reach, reach), multiplier)
    if is_tanh:
        stored = rounding_shift(approximations.tanh(fixed), 24)
    else:
        stored = rounding_shift(approximations.sigmoid(fixed), 23) - 128
    return np.where(x <= -reach, -128, np.where(x >= reach, 127, stored)) - op.output.real_zero


def _rsqrt(op: Unary, x: Array) -> Array:
    """Zero gives the greatest value. So do negative inputs, at which TFLite stops."""
    root = approximations.inverse_sqrt(np.maximum(x, 1))
    scaled = scale_double(1, Multiplier(root.mantissa, root.exponent + 20))
    return np.where(x > 0, scale_double(scaled, root_multiplier(op)), 1 << 16)


def _hard_swish(op: Unary, x: Array) -> Array:
    """x times a gate from 0 to 1, both in 16 bits."""
    fine, fine_scale = x << 7, np.float32(op.input.q.scale) / 128
    to_output = quantize_multiplier(fine_scale / np.float32(op.output.q.scale))
    to_gate = quantize_multiplier(fine_scale / np.float32(3 / 32768))

    def times(values: Array, multiplier: Multiplier) -> Array:
        return np.asarray((values * multiplier.short_mantissa + (1 << 14)) >> 15)

    def doubled(values: Array, bits: Array | int) -> Array:
        return np.asarray(np.clip(values << bits, -32768, 32767))

    if to_gate.exponent > 0:
        gate = doubled(times(doubled(fine, to_gate.exponent - 1), to_gate), 1)
    else:
        gate = rounding_shift(times(fine, to_gate), -to_gate.exponent)
    product = truncating_divide(((gate + (1 << 15)) >> 1) * times(fine, to_output), 1 << 15)
    return rounding_shift(product, np.maximum(-to_output.exponent, 0))


@computes(Dequantize, Quantize)
def convert(op: Quantize | Dequantize, x: Array) -> Array:
    """The same real values in the output's type."""
    requantizes = x.dtype.kind != "f" and all(end.quant and end.quant.per_tensor for end in (op.input, op.output))
    if requantizes and op.output.dtype.kind != "f" and (op.rounding is Rounding.INTEGER or uses_fixed_point(op)):
        return from_steps(op, scale_double(centered(op.input, x), input_multiplier(op)))
    return quantization.quantize(op.output, quantization.dequantize(op.input, x), op.rounding)


@computes(Cast)
def cast(op: Cast, x: Array) -> Array:
    return x.astype(op.output.dtype)


@computes(BatchNorm)
def batch_norm(op: BatchNorm, *arrays: Array) -> Array:
    x, *statistics = map(quantization.dequantize, op.inputs, arrays)
    scale, offset, mean, variance = (each.reshape(-1, *(1,) * (x.ndim - op.axis - 1)) for each in statistics)
    return from_reals(op, (x - mean) * (scale / np.sqrt(variance + op.epsilon)) + offset)
