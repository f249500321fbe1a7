"""Between stored values and real ones, and into an operator's output type."""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Array, DType, Op, Value, is_quantized
from snugnet.ir.ops import Activation, Rounding
from snugnet.ir.types import value_range
from snugnet.reference.fixed_point import round_away

Bounds = tuple[float, float]


def uses_fixed_point(op: Op) -> bool:
    """Whether a quantised operator takes TFLite's integer formula.

    Symmetric int16 does in both roundings, as float32 cannot hold its sums, unless the formula only approximates.
    """
    ends = (op.input, op.output)
    if not all(is_quantized(value) and value.q.per_tensor for value in ends):
        return False
    if op.rounding is Rounding.INTEGER:
        return True
    wide = [value for value in ends if value.dtype == np.int16]
    return bool(wide) and not any(value.real_zero for value in wide) and not op.approximates


def has_quantization(value: Value, scale: float, zero_point: float) -> bool:
    """Whether the tensor has these parameters, within the slack that TFLite allows."""
    return value.q.zero_point == zero_point and math.isclose(value.q.scale, scale, rel_tol=1e-3)


def working_float(dtype: DType) -> DType:
    """The float type in which values of this type are computed."""
    return np.dtype(np.float32 if dtype.itemsize <= 2 or dtype == np.float32 else np.float64)


def centered(value: Value, stored: Array, dtype: DType | type = np.int64) -> Array:
    """stored − zero point."""
    if value.quant is None or stored.dtype.kind == "f" or not any(value.quant.zero_points):
        return stored.astype(dtype, copy=False)
    return np.asarray(np.subtract(stored, value.quant.broadcast(stored.ndim)[1].astype(dtype), dtype=dtype))


def dequantize(value: Value, stored: Array) -> Array:
    """Real values: float32 for a tensor with a scale, and otherwise the tensor's `working_float`."""
    if value.quant is None or stored.dtype.kind == "f":
        return stored.astype(working_float(stored.dtype), copy=False)
    steps = centered(value, stored, working_float(stored.dtype)).astype(np.float32, copy=False)
    return np.asarray(steps * value.quant.broadcast(stored.ndim)[0])


def quantize(value: Value, reals: Array, rounding: Rounding) -> Array:
    """The stored values that are nearest to `reals`. NaN becomes the type's minimum."""
    if value.dtype.kind not in "iu":
        return reals.astype(value.dtype, copy=False)
    scales, zero_points = value.quant.broadcast(reals.ndim) if value.quant else (np.float32(1), 0)
    steps = reals / scales
    whole = round_away(steps) if rounding is Rounding.INTEGER else np.rint(steps)
    return _clamped(whole + np.asarray(zero_points, working_float(value.dtype)), value_range(value.dtype), value.dtype)


def stored_bounds(value: Value, bounds: Bounds) -> Bounds:
    """Real bounds as values of the tensor, cut to its type's range. They are ints for an integer type."""
    if value.dtype.kind not in "iu":
        return bounds
    least, greatest = value_range(value.dtype)
    ends = np.array(bounds)
    if is_quantized(value):
        with np.errstate(all="ignore"):
            ends = round_away(ends.astype(np.float32) / np.float32(value.q.scale)) + value.q.zero_point
    low, high = ends.tolist()
    return int(min(low, greatest) if low > least else least), int(max(high, least) if high < greatest else greatest)


def output_bounds(op: Op) -> Bounds:
    """The least and the greatest stored value that the output's type and the fused activation allow."""
    activation: Activation = getattr(op, "activation", Activation.NONE)
    if activation is Activation.NONE:
        return value_range(op.output.dtype)
    return stored_bounds(op.output, activation.bounds)


def activated(op: Op, stored: Array) -> Array:
    """Values for the output, after the fused activation if there is one."""
    if getattr(op, "activation", Activation.NONE) is Activation.NONE:
        return stored
    return np.asarray(np.clip(stored, *output_bounds(op)))


def from_steps(op: Op, steps: Array) -> Array:
    """A quantised output from its distance to the zero point. A float distance rounds to even."""
    whole = np.rint(steps) if steps.dtype.kind == "f" else steps
    return _clamped(whole + op.output.real_zero, output_bounds(op), op.output.dtype)


def from_reals(op: Op, reals: Array) -> Array:
    """The output, quantised or not, from its real values."""
    return activated(op, quantize(op.output, reals, op.rounding) if is_quantized(op.output) else reals)


def rescales(op: Op, value: Value) -> bool:
    """Whether an operator that copies or picks cells of this input must requantise them. TFLite's never do."""
    comparable = all(is_quantized(end) and end.q.per_tensor for end in (value, op.output))
    return op.rounding is Rounding.FLOAT and comparable and value.quant != op.output.quant


def carried(op: Op, value: Value, stored: Array) -> Array:
    """Cells of this input, as an operator that copies or picks them writes them."""
    return quantize(op.output, dequantize(value, stored), op.rounding) if rescales(op, value) else stored


def _clamped(whole: Array, bounds: Bounds, dtype: DType) -> Array:
    # Unlike `maximum`, `fmax` drops NaN.
    return np.asarray(np.minimum(np.fmax(whole, bounds[0]), bounds[1])).astype(dtype)
