"""Float reductions and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.codegen.kernels.floats.lines import FloatReduce, FloatSoftmax, Lines
from snugnet.codegen.kernels.floats.vectors import float_lanes
from snugnet.ir import Op, ops
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.kinds import is_float
from snugnet.plan.lowering import Lowered, lowers


def fixed_sizes(op: Op, axes: range, context: Context) -> tuple[int | None, int | None]:
    """The cells along these axes, and those inside them, where a kernel may be specialised on them."""
    known = context.known(op.input)

    def cells(sizes: Sequence[int | None]) -> int | None:
        return None if None in sizes else math.prod(size or 0 for size in sizes)

    return cells(known[axes.start : axes.stop]), cells(known[axes.stop :])


@dataclass(frozen=True)
class AlongLines:
    """`cycles` are roughly those of one vector."""

    op: Op
    axes: range
    kernel: Lines
    pointers: dict[str, Place]
    cycles: int

    def calls(self, sizing: Sizing) -> list[Call]:
        shape, first, stop = sizing.shapes[self.op.input], self.axes.start, self.axes.stop
        numbers = {"count": math.prod(shape[first:stop]), "inner": math.prod(shape[stop:])}
        threads = sizing.threads_for(math.prod(shape) * self.cycles / float_lanes(sizing.isa))
        return [Call(self.kernel, self.pointers, numbers, math.prod(shape[:first]), 0, threads)]


@lowers(ops.Reduce)
def lower_float_reduce(op: ops.Reduce, context: Context) -> Lowered | None:
    axes = sorted(op.axes)
    span = range(axes[0], axes[-1] + 1) if axes else range(op.input.type.rank or 0, op.input.type.rank or 0)
    if not is_float(op) or len(span) > len(axes):
        return None
    count, inner = fixed_sizes(op, span, context)
    return AlongLines(op, span, FloatReduce(count or None, inner, op.function), context.ends(op), 1)


@lowers(ops.Softmax)
def lower_float_softmax(op: ops.Softmax, context: Context) -> Lowered | None:
    if not is_float(op):
        return None
    axes = range(op.axis, op.axis + 1)
    return AlongLines(op, axes, FloatSoftmax(*fixed_sizes(op, axes, context), op.beta, op.log), context.ends(op), 12)
