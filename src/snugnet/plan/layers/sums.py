"""The constants of a quantised sum, whether it stands alone or in a convolution's epilogue."""

from __future__ import annotations

from snugnet.codegen.kernel import Numbers, float_bits
from snugnet.codegen.kernels.epilogue import Sum
from snugnet.codegen.kernels.scaling import Scaling, as_numbers, fixed_scaling
from snugnet.ir import Value, ops
from snugnet.ir.types import value_range
from snugnet.plan.context import Context
from snugnet.reference import parameters
from snugnet.reference.fixed_point import scale_double
from snugnet.reference.quantization import output_bounds, uses_fixed_point


def centred_reach(value: Value) -> int:
    """The furthest that a tensor's values lie from its zero point."""
    low, high = value_range(value.dtype)
    return int(max(high - value.real_zero, value.real_zero - low))


def lower_sum(op: ops.Binary, context: Context, swapped: bool = False) -> tuple[Sum, Numbers]:
    """With `swapped`, the kernel's first operand is the operator's second."""
    names = ("second", "first") if swapped else ("first", "second")
    numbers = {f"{name}_zero_point": context.zero_point(v) for name, v in sorted(zip(names, op.inputs, strict=True))}
    if uses_fixed_point(op):
        scalings, extra = aligned_scalings(op, names)
        return Sum(op.function == "sub", scalings), numbers | extra
    factors = {name: parameters.input_factor(op, index) for index, name in enumerate(names)}
    numbers |= {f"{name}_factor": float_bits(factors[name]) for name in sorted(names)}
    return Sum(op.function == "sub", careful=not sum(factors.values()) < 2**13), numbers


def aligned_scalings(op: ops.Binary, names: tuple[str, str]) -> tuple[tuple[Scaling, ...], Numbers]:
    """TFLite's three multiplications: of each operand onto a common scale, and of the result from there."""
    alignment = parameters.alignment(op)
    numbers: Numbers = {}
    scalings, total = [], 0
    for name, value, multiplier in sorted(zip(names, op.inputs, alignment[1:3], strict=True)):
        reach = centred_reach(value)
        scaling, fields = fixed_scaling(multiplier, -reach, reach, alignment.shift)
        scalings.append(scaling)
        numbers |= as_numbers(fields, name)
        total += int(scale_double(reach << alignment.shift, multiplier)) + 1
    total **= 2 if op.function == "squared_difference" else 1
    scaling, fields = fixed_scaling(alignment.output, -total, total, 0, output_bounds(op)[0] < op.output.real_zero)
    return (*scalings, scaling), numbers | as_numbers(fields, "sum")
