"""Norms in float32."""

from __future__ import annotations

from snugnet.codegen.kernels.floats.norms import FloatNorm
from snugnet.ir import ops
from snugnet.passes.engine import Declined
from snugnet.plan.context import Context
from snugnet.plan.kinds import is_float
from snugnet.plan.layers.floats.lines import AlongLines, fixed_sizes
from snugnet.plan.lowering import Lowered, lowers


@lowers(ops.Norm)
def lower_float_norm(op: ops.Norm, context: Context) -> Lowered:
    axes = range(min(op.axes, default=0), max(op.axes, default=0) + 1)
    if not is_float(op) or len(axes) != len(op.axes):
        return Declined("the kernel takes float32, and only adjacent axes")
    kernel = FloatNorm(*fixed_sizes(op, axes, context), op.epsilon, op.centred)
    return AlongLines(op, axes, kernel, context.ends(op), 4)
