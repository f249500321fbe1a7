"""The least and the greatest value of each channel, less the zero point, in whatever runtime the model runs."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, Op, Value, ops
from snugnet.ir.types import value_range
from snugnet.passes.clamps import clamp_bounds
from snugnet.reference.quantization import output_bounds, stored_bounds

Bounds = tuple[Array, Array]

_RELATIVE_ERROR = 2.0**-14
"""Of a multiplier with 16 bits, which is the coarsest that a runtime uses."""
_SLACK_OF_SUMS = 0.05
"""In steps. Each term of an addition is rounded on a much finer scale than the result."""


def of_type(value: Value, count: int) -> Bounds:
    low, high = value_range(value.dtype)
    return np.full(count, low - value.real_zero, np.float64), np.full(count, high - value.real_zero, np.float64)


def clamped(op: Op, bounds: Bounds) -> Bounds:
    least, greatest = (end - op.output.real_zero for end in output_bounds(op))
    return np.minimum(np.maximum(bounds[0], least), greatest), np.minimum(np.maximum(bounds[1], least), greatest)


def including(bounds: Bounds, number: float) -> Bounds:
    return np.minimum(bounds[0], number), np.maximum(bounds[1], number)


def scaled(sums: Bounds, multiplier: Array | float, most: float = 2.0**31) -> Bounds:
    """Integers times a multiplier, rounded in any runtime's way: so a constant near a tie is not constant.

    TFLite rounds twice, first to the multiplier's power of two. Nothing is known of what reaches `most`, and wraps.
    """
    with np.errstate(all="ignore"):
        exponent = np.frexp(multiplier)[1]
        slack = np.where(exponent < 0, np.ldexp(0.5, exponent), 0)
        low, high = (np.where(end == 0, 0, end * multiplier) for end in sums)
        size = np.maximum(np.abs(sums[0]), np.abs(sums[1]))
        is_safe = (size == 0) | ((np.ldexp(size, np.maximum(exponent, 0)) < most) & np.isfinite(multiplier))
        low, high = _rounded(low, high, slack)
        return np.where(is_safe, low, -np.inf), np.where(is_safe, high, np.inf)


def _rounded(low: Array, high: Array, slack: Array | float) -> Bounds:
    below, above = (np.abs(end) * _RELATIVE_ERROR + slack + 0.5 for end in (low, high))
    return np.ceil(low - below), np.floor(high + above)


def after(op: Op, given: list[Bounds]) -> Bounds:
    """For an operator that treats each channel by itself, and has no weights. `given` are its inputs'."""
    first, result = given[0], op.output
    if all((value.dtype, value.quant) == (result.dtype, result.quant) for value in op.inputs):
        if isinstance(op, ops.Pad) and op.mode == "constant":
            return including(first, op.fill - result.real_zero)
        if isinstance(op, ops.Pool):
            return clamped(op, including(first, 0) if op.count_pads else first)
        if limits := clamp_bounds(op):
            least, greatest = (end - result.real_zero for end in stored_bounds(result, limits))
            return first[0].clip(least, greatest), first[1].clip(least, greatest)
        if len(given) == 1 and (op.picks_cells or op.kind == "resize_linear"):
            return clamped(op, first)
    ratios = [value.q.scale / result.q.scale for value in op.inputs]
    if isinstance(op, ops.Quantize):
        return clamped(op, scaled(first, ratios[0]))
    if op.kind == "mul":
        corners = [a * b for a in first for b in given[1]]
        return clamped(op, scaled((np.min(corners, 0), np.max(corners, 0)), ratios[0] * op.inputs[1].q.scale))
    if op.kind in ("add", "sub") and result.dtype.itemsize == 1 and max(ratios) < 256:
        second = given[1] if op.kind == "add" else (-given[1][1], -given[1][0])
        low, high = (a * ratios[0] + b * ratios[1] for a, b in zip(first, second, strict=True))
        return clamped(op, _rounded(low, high, _SLACK_OF_SUMS))
    return clamped(op, of_type(result, len(first[0])))
