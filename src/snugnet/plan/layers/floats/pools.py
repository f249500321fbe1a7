"""Float pools."""

from __future__ import annotations

from snugnet.codegen.kernels.epilogue import Output
from snugnet.codegen.kernels.floats.pooling import FloatPool
from snugnet.codegen.kernels.pooling import Average
from snugnet.codegen.language import F32
from snugnet.ir import ops
from snugnet.plan.context import Context
from snugnet.plan.kinds import is_float
from snugnet.plan.layers.floats.recipes import recipe_of
from snugnet.plan.layers.reductions import Pooled
from snugnet.plan.layers.windows import window_of
from snugnet.plan.lowering import Lowered, lowers


@lowers(ops.MaxPool, ops.AveragePool)
def lower_float_pool(op: ops.Pool, context: Context) -> Lowered | None:
    if not is_float(op) or not op.channels_last or len(op.window) > 3:
        return None
    average = Average("float") if isinstance(op, ops.AveragePool) else None
    shape = context.channels(op.input), window_of(op), op.count_pads
    return Pooled(op, FloatPool(F32, Output(F32), *shape, average, F32, recipe_of([op])[0]), context.ends(op), {})
