"""Maxima, minima and sums in the forms that a compiler reads rightly."""

from __future__ import annotations

import math

from snugnet.ir import ops
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.legalise.emit import is_fixed


@rule(ops.Reduce)
def keep_reduced_axes(op: ops.Reduce, edit: Editor) -> Outcome:
    if op.function not in ("max", "min") or op.keep_dims or not is_fixed(op):
        return None
    make = edit.builder(op)
    kept = make.emit(op.clone(op.inputs, keep_dims=True, name="", source=None), op.output)
    return make.finish(make.reshape(kept, op.output.sizes))


@rule(ops.Reduce)
def sum_along_one_axis(op: ops.Reduce, edit: Editor) -> Outcome:
    """The axes become one, so that the sum is still rounded once."""
    if op.function != "sum" or len(op.axes) < 2 or not is_fixed(op):
        return None
    make, source, axes = edit.builder(op), op.input, sorted(op.axes)
    sizes, first = source.sizes, axes[0]
    if axes[-1] - first >= len(axes):
        others = [axis for axis in range(len(sizes)) if axis not in axes]
        source, first = make.transpose(source, (*others, *axes)), len(others)
    outer, summed = math.prod(source.sizes[:first]), math.prod(sizes[axis] for axis in axes)
    rows = make.as_shape(source, (outer, summed, math.prod(sizes) // max(outer * summed, 1)))
    sums = make.emit(op.clone([rows], axes=(1,), keep_dims=True, name="", source=None), op.output)
    return make.finish(make.as_shape(sums, op.output.sizes))
