"""The quantised log-softmax."""

from __future__ import annotations

import numpy as np

from snugnet.codegen.kernels.log_softmax import LogSoftmax
from snugnet.ir import ops
from snugnet.plan.context import Context
from snugnet.plan.layers.rows import Rows
from snugnet.plan.lowering import Lowered, lowers
from snugnet.reference import parameters
from snugnet.reference.fixed_point import rounding_shift
from snugnet.reference.softmax import is_fixed_point_softmax


@lowers(ops.Softmax)
def lower_log_softmax(op: ops.Softmax, context: Context) -> Lowered | None:
    if not op.log or not is_fixed_point_softmax(op) or op.axis + 1 != op.input.type.rank:
        return None
    exponents, (output, numbers) = parameters.softmax_exponents(op), context.output(op)
    tables = {"exponents": np.resize(exponents, 256), "terms": rounding_shift(parameters.softmax_table(op), 12)}
    pointers = context.ends(op) | {name: context.constant(table.astype(np.int32)) for name, table in tables.items()}
    return Rows(op.input, LogSoftmax(context.stored(op.input), output), pointers, numbers | {"reach": len(exponents)})
