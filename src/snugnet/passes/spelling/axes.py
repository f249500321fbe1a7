"""Operators that work on inner axes, between transpositions that make those the last."""

from __future__ import annotations

from snugnet.ir import Op, ops
from snugnet.ir.orders import inverse
from snugnet.passes.engine import Applied, Editor, Outcome, rule


@rule(ops.AlongAxis)
def work_on_last_axis(op: ops.AlongAxis, edit: Editor) -> Outcome:
    rank = op.input.type.rank
    if rank is None or op.axis == rank - 1:
        return None
    return _turned(op, [op.axis], edit, axis=rank - 1)


@rule(ops.Reduce)
def reduce_adjacent_axes(op: ops.Reduce, edit: Editor) -> Outcome:
    rank, axes = op.input.type.rank, sorted(op.axes)
    if rank is None or not axes or axes[-1] - axes[0] < len(axes):
        return None
    return _turned(op, axes, edit, axes=tuple(range(rank - len(axes), rank)))


def _turned(op: Op, last: list[int], edit: Editor, **attributes: object) -> Applied:
    make, rank = edit.builder(op), len(op.input.shape or ())
    order = (*(axis for axis in range(rank) if axis not in last), *last)
    result = make.emit(op.clone([make.transpose(op.input, order), *op.inputs[1:]], **attributes), op.output)
    return make.finish(make.transpose(result, inverse(order)) if result.type.rank == rank else result)
