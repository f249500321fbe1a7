"""L2 normalisation."""

from __future__ import annotations

import numpy as np

from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.normalisation import L2Norm
from snugnet.ir import ops
from snugnet.passes.engine import Declined
from snugnet.plan.context import Context
from snugnet.plan.layers.rows import Rows
from snugnet.plan.lowering import Lowered, lowers
from snugnet.reference.normalisation import is_fixed_point_l2_norm


@lowers(ops.L2Norm)
def lower_l2_norm(op: ops.L2Norm, context: Context) -> Lowered:
    known = context.known(op.input)
    if not is_fixed_point_l2_norm(op) or op.input.dtype != np.int8 or op.axis != len(known) - 1:
        return Declined("the kernel takes int8 tensors along their last axis, with integer rounding")
    middle = context.number(op.output, 0)
    kernel = L2Norm(context.stored(op.input), Output(context.stored(op.output), middle != 0, clamp=False), known[-1])
    return Rows(
        op.input, kernel, context.ends(op), {"input_zero_point": context.zero_point(op.input), "zero_point": middle}
    )
