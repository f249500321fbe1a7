"""The constants of a quantised sum, whether it stands alone or in a convolution's epilogue."""

from __future__ import annotations

import numpy as np

from snugnet.codegen.kernel import Numbers, float_bits
from snugnet.codegen.kernels.epilogue import Sum
from snugnet.codegen.kernels.flooring import floor_sum
from snugnet.codegen.kernels.scaling import Scaling, as_numbers, down_scaling, fixed_scaling
from snugnet.ir import Op, Value, ops
from snugnet.ir.types import element_count, value_range
from snugnet.plan.context import Context
from snugnet.plan.tables import every_value
from snugnet.reference import evaluate_op, parameters
from snugnet.reference.fixed_point import scale_double
from snugnet.reference.quantization import output_bounds, uses_fixed_point

_FEWEST_FLOORED_CELLS = 1024


def centred_reach(value: Value) -> int:
    """The furthest that a tensor's values lie from its zero point."""
    low, high = value_range(value.dtype)
    return int(max(high - value.real_zero, value.real_zero - low))


def lower_sum(op: ops.Binary, context: Context, swapped: bool = False, may_floor: bool = True) -> tuple[Sum, Numbers]:
    """With `swapped`, the kernel's first operand is the operator's second.

    `may_floor` says that no other part of the kernel needs floats that round to the nearest.
    """
    names = ("second", "first") if swapped else ("first", "second")
    numbers = {f"{name}_zero_point": context.zero_point(v) for name, v in sorted(zip(names, op.inputs, strict=True))}
    if uses_fixed_point(op) and may_floor and is_worth_flooring(op, context) and (extra := _floored(op, swapped)):
        return Sum(op.function == "sub", floored=True), numbers | extra
    if uses_fixed_point(op):
        scalings, extra = aligned_scalings(op, names, context.isa.rounds_shifts)
        return Sum(op.function == "sub", scalings), numbers | extra
    factors = {name: parameters.input_factor(op, index) for index, name in enumerate(names)}
    numbers |= {f"{name}_factor": float_bits(factors[name]) for name in sorted(names)}
    return Sum(op.function == "sub", careful=not sum(factors.values()) < 2**13), numbers


def is_worth_flooring(op: Op, context: Context) -> bool:
    """Changing the rounding mode takes as long as flooring saves on a few hundred cells."""
    cells = element_count(op.output.shape)
    return (
        context.isa.rounds_down and op.output.dtype.itemsize == 1 and (cells is None or cells >= _FEWEST_FLOORED_CELLS)
    )


def output_steps(op: Op) -> range:
    """Those that are not clamped, from the zero point."""
    low, high = (int(bound) - op.output.real_zero for bound in output_bounds(op))
    return range(low, high + 1)


def _floored(op: ops.Binary, swapped: bool) -> Numbers | None:
    if any(value.dtype.itemsize > 1 for value in op.inputs):
        return None
    stored = [every_value(value.dtype) for value in op.inputs]
    wanted = evaluate_op(op, [stored[0][:, None], stored[1]])[0].astype(np.int64) - op.output.real_zero
    steps = [cells.astype(np.int64) - value.real_zero for cells, value in zip(stored, op.inputs, strict=True)]
    first, second = (value.q.scale / op.output.q.scale for value in op.inputs)
    second *= -1 if op.function == "sub" else 1
    if not abs(first) + abs(second) < 2**12:
        return None
    found = (
        floor_sum(steps[1], steps[0], (second, first), wanted.T, output_steps(op))
        if swapped
        else floor_sum(steps[0], steps[1], (first, second), wanted, output_steps(op))
    )
    names = "first_factor", "second_factor", "sum_addend"
    return None if found is None else dict(zip(names, map(float_bits, found), strict=True))


def aligned_scalings(op: ops.Binary, names: tuple[str, str], down: bool = False) -> tuple[tuple[Scaling, ...], Numbers]:
    """TFLite's three multiplications: of each operand onto a common scale, and of the result from there.

    With `down`, they use `Isa.scale_down` where they can.
    """
    alignment = parameters.alignment(op)
    numbers: Numbers = {}
    scalings, total = [], 0
    for name, value, multiplier in sorted(zip(names, op.inputs, alignment[1:3], strict=True)):
        reach = centred_reach(value)
        scaling, fields = fixed_scaling(multiplier, -reach, reach, alignment.shift)
        if (
            down
            and scaling.method == "high"
            and reach << alignment.shift < 2**31
            and (found := down_scaling(multiplier, True))
        ):
            scaling, fields = Scaling("raised_down", careful=True), found[1] | {"left": np.asarray(alignment.shift)}
        scalings.append(scaling)
        numbers |= as_numbers(fields, name)
        total += int(scale_double(reach << alignment.shift, multiplier)) + 1
    total **= 2 if op.function == "squared_difference" else 1
    negatives = output_bounds(op)[0] < op.output.real_zero
    found = down_scaling(alignment.output, negatives) if down else None
    scaling, fields = found or fixed_scaling(alignment.output, -total, total, 0, negatives)
    return (*scalings, scaling), numbers | as_numbers(fields, "sum")
