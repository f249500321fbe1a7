"""Norms in float32."""

from __future__ import annotations

from snugnet.codegen.kernels.floats.norms import FloatNorm
from snugnet.codegen.kernels.floats.recipe import Recipe
from snugnet.ir import ops
from snugnet.passes.engine import Declined
from snugnet.plan.context import Context
from snugnet.plan.kinds import is_float
from snugnet.plan.layers.floats.lines import AlongLines, fixed_sizes
from snugnet.plan.layers.floats.recipes import recipe_of
from snugnet.plan.lowering import Lowered, lowers


@lowers(ops.Norm)
def lower_float_norm(op: ops.Norm, context: Context) -> Lowered:
    axes = range(min(op.axes, default=0), max(op.axes, default=0) + 1)
    if not is_float(op) or len(axes) != len(op.axes):
        return Declined("the kernel takes float32, and only adjacent axes")
    chain = context.chain(op)
    recipe, (_, *weights) = recipe_of(chain.ops)
    kernel = FloatNorm(
        *fixed_sizes(op, axes, context), "centred" if op.centred else "rms", op.epsilon, recipe, len(weights)
    )
    pointers = {"input": context.place(op.input), "output": context.place(chain.output)}
    pointers |= {f"side{number}": context.place(value) for number, value in enumerate(weights)}
    return AlongLines(op, axes, kernel, pointers, 4 + recipe.cycles)


@lowers(ops.L2Norm)
def lower_float_l2_norm(op: ops.L2Norm, context: Context) -> Lowered | None:
    if not is_float(op):
        return None
    axes = range(op.axis, op.axis + 1)
    kernel = FloatNorm(*fixed_sizes(op, axes, context), "l2", op.EPSILON, Recipe(), 0)
    return AlongLines(op, axes, kernel, context.ends(op), 3)
