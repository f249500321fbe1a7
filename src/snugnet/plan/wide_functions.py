"""Which functions of a 16-bit tensor have a kernel of their own. The others become tables of 65,536 entries."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Op, has_scale, ops
from snugnet.reference.approximations import curve_factor
from snugnet.reference.functions import clamp_bounds
from snugnet.reference.parameters import root_multiplier
from snugnet.reference.quantization import has_quantization, uses_fixed_point
from snugnet.reference.unary import is_interpolated


def is_widening(op: Op) -> bool:
    """From 8 bits to 16, which vectors compute faster than a table is read. It may still begin a table's chain."""
    is_fixed = isinstance(op, ops.Quantize) and uses_fixed_point(op)
    return is_fixed and op.input.dtype.itemsize == 1 and op.output.dtype == np.int16


def is_ramp(op: ops.Unary) -> bool:
    """Whether it is made of straight pieces that meet at zero or at its bounds."""
    return op.function in ("leaky_relu", "abs") or clamp_bounds(op) is not None


def needs_no_table(op: Op) -> bool:
    if isinstance(op, ops.Binary) and op.function in ("add", "sub", "mul", "prelu", "minimum", "maximum"):
        ends = (*op.inputs, op.output)
        if not all(v.dtype == np.int16 and has_scale(v) and v.q.per_tensor and not v.real_zero for v in ends):
            return False
        return not op.joins_inputs or len({value.quant for value in ends}) == 1
    if not isinstance(op, ops.Unary | ops.Quantize) or op.input.dtype != np.int16:
        return False
    if not all(has_scale(value) and value.q.per_tensor for value in (op.input, op.output)):
        return False
    if isinstance(op, ops.Quantize):
        is_fixed = op.rounding is ops.Rounding.INTEGER or uses_fixed_point(op)
        return is_fixed and (op.output.dtype.itemsize <= 2 or (op.output.dtype == np.int32 and not op.output.real_zero))
    if is_ramp(op) or is_interpolated(op):
        return op.output.dtype == np.int16
    if op.function == "rsqrt":
        return uses_fixed_point(op) and op.output.dtype == np.int16 and int(root_multiplier(op).exponent) <= 10
    if op.function not in ("sigmoid", "tanh") or not uses_fixed_point(op) or op.input.real_zero:
        return False
    factor, shift = curve_factor(op.input.q.scale)
    return op.output.dtype == np.int16 and has_quantization(op.output, 2**-15, 0) and factor < 2**15 and shift < 31
