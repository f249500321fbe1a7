"""A mean over the height and the width of one image. Its rounding depends only on how many cells it sums."""

from __future__ import annotations

import math

from snugnet.ir import Value
from snugnet.ir.ops import Reduce
from snugnet.passes.engine import Applied, Editor, Outcome, rule
from snugnet.passes.legalise.emit import is_fixed


def _is_quantised_mean(op: Reduce) -> bool:
    # The order of a float sum matters.
    return op.function == "mean" and op.input.quant is not None and is_fixed(op)


@rule(Reduce)
def mean_along_width(op: Reduce, edit: Editor) -> Outcome:
    """Reduced axes that lie together are the width of an image, whose rows are the axes before them."""
    if not _is_quantised_mean(op) or not op.axes:
        return None
    sizes, first, last = op.input.sizes, min(op.axes), max(op.axes)
    count = math.prod(sizes[axis] for axis in op.axes)
    shape = (1, math.prod(sizes[:first]), count, math.prod(sizes[last + 1 :]))
    if count != math.prod(sizes[first : last + 1]) or shape == sizes:
        return None
    return _mean_of(op, edit.make.as_shape(op.input, shape), (2,), edit)


@rule(Reduce)
def mean_over_image(op: Reduce, edit: Editor) -> Outcome:
    """The reduced axes become a nearly square image, and all the others its channels."""
    if not _is_quantised_mean(op):
        return None
    sizes = op.input.sizes
    count = math.prod(sizes[axis] for axis in op.axes)
    height = max(rows for rows in range(1, math.isqrt(count) + 1) if count % rows == 0)
    shape = (1, height, count // height, math.prod(sizes) // count)
    if shape == sizes and set(op.axes) == {1, 2}:
        return None
    order = sorted(range(len(sizes)), key=lambda axis: axis not in op.axes)
    return _mean_of(op, edit.make.rearranged(op.input, sizes, order, shape), (1, 2), edit)


def _mean_of(op: Reduce, source: Value, axes: tuple[int, ...], edit: Editor) -> Applied:
    mean = op.clone([source], axes=axes, keep_dims=True)
    result = edit.emit(mean, f"{op.output.name}/part", dtype=op.output.dtype, quant=op.output.quant)
    return edit.finish(op, edit.make.as_shape(result, op.output.sizes))
