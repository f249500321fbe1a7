"""One frame of an integer LSTM and of an SVDF."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernel import Kernel, Numbers
from snugnet.codegen.kernels import cells, curves
from snugnet.codegen.kernels.scaling import as_numbers, fixed_scaling
from snugnet.codegen.language import Type
from snugnet.ir import Value, has_scale, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.layers.sums import centred_reach
from snugnet.plan.lowering import Lowered, lowers
from snugnet.reference.cells import cell_bounds, cell_multipliers, filter_multiplier


@dataclass(frozen=True)
class _Batched:
    result: Value
    kernel: Kernel
    pointers: dict[str, Place]
    numbers: Numbers

    def calls(self, sizing: Sizing) -> list[Call]:
        rows, units = sizing.shapes[self.result]
        return [Call(self.kernel, self.pointers, self.numbers, rows, 0, sizing.threads_for(rows * units * 10))]


def _places(names: str, values: list[Value], context: Context) -> dict[str, Place]:
    return dict(zip(names.split(), map(context.place, values), strict=True))


@lowers(ops.LstmCell)
def lower_lstm_cell(op: ops.LstmCell, context: Context) -> Lowered:
    multipliers = cell_multipliers(op)
    if any(multiplier.exponent >= 0 or not multiplier.mantissa for multiplier in multipliers.values()):
        return Declined("a state's scale is out of range")
    output, numbers = context.output(op)
    numbers["cell_low"], numbers["cell_high"] = cell_bounds(op)
    for name, (mantissa, exponent) in multipliers.items():
        numbers |= {f"{name}_mantissa": int(mantissa), f"{name}_shift": int(exponent)}
    halvings = tuple(1 - int(exponent) if mantissa == 1 << 30 else None for mantissa, exponent in multipliers.values())
    pointers = _places("given own cell output next", [*op.inputs, *op.outputs], context)
    pointers["segments"] = context.constant(curves.segments())
    kernel = cells.LstmCell(context.channels(op.output), output, op.cell_power, halvings)
    return _Batched(op.output, kernel, pointers, numbers)


@lowers(ops.TimeFilter)
def lower_time_filter(op: ops.TimeFilter, context: Context) -> Lowered:
    new, weights, bias, memory = op.inputs
    if weights.data is None or bias.data is None or (memory.dtype != np.float32 and not has_scale(memory)):
        return Declined("its weights are computed, or are neither quantised nor float32")
    (filters, taps), units, start = weights.sizes, bias.data.size, bias.data.reshape(-1)
    pointers = _places("new weights memory output next", [new, weights, memory, *op.outputs], context)
    stored = context.stored(new), context.stored(memory), context.stored(op.outputs[1])
    output, scaling, numbers = None, None, Numbers()
    if has_scale(memory):
        rows = weights.data.reshape(units, -1).astype(np.int64)
        reach = int((np.abs(rows).sum(1) * centred_reach(memory) + np.abs(start.astype(np.int64))).max())
        scaling, fields = fixed_scaling(filter_multiplier(op), -reach, reach)
        output, numbers = context.output(op)
        numbers |= {"memory_zero_point": memory.real_zero, **as_numbers(fields, "sum")}
        start = (start - memory.real_zero * rows.sum(1)).astype(np.int32)
    pointers["bias"] = context.constant(start)
    kernel = cells.TimeFilter(units, filters // units, taps, Type.of(memory.dtype), stored, output, scaling)
    return _Batched(op.output, kernel, pointers, numbers)
