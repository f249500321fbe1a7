"""Padding a layer's input channels to a multiple, for a converter that does not do so itself."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Value
from snugnet.ir.ops import Conv, Convolution, FullyConnected, Pad, WeightLayout
from snugnet.passes.engine import Editor, Outcome, Rule
from snugnet.passes.legalise.convolutions import window_of
from snugnet.passes.legalise.emit import is_fixed
from snugnet.passes.legalise.filters import blank_filters, has_plain_weights, refiltered
from snugnet.passes.operands import Weighted


def align_channels(multiple: int) -> Rule[Weighted]:
    """The new channels hold the zero point, and get zero weights."""

    def apply(op: Weighted, edit: Editor) -> Outcome:
        if isinstance(op, FullyConnected):
            return _align_rows(op, multiple, edit)
        if not has_plain_weights(op) or not (extra := -op.input.sizes[3] % multiple):
            return None
        if op.groups == 1 and op.weight_layout is WeightLayout.OKI:
            return _align_dense(op, op.input, extra, edit)
        return _align_depthwise(op, extra, edit) if isinstance(op, Conv) and op.is_depthwise else None

    return Rule("align_channels", (Convolution, FullyConnected), apply)


def _widened(edit: Editor, value: Value, extra: int) -> Value:
    widths = (*[(0, 0)] * (len(value.sizes) - 1), (0, extra))
    return edit.emit(Pad([value], widths=widths, fill=value.real_zero), f"{value.name}/aligned")


def _align_dense(op: Weighted, source: Value, extra: int, edit: Editor) -> Outcome:
    """For weights whose last axis is the input's channels."""
    weights = op.weights
    zeros = np.full((*weights.sizes[:-1], extra), weights.q.zero_points[0], weights.dtype)
    wide = edit.constant(weights.name, np.concatenate([weights.array, zeros], axis=-1), weights.quant)
    return edit.update(op, inputs=[_widened(edit, source, extra), wide, *op.inputs[2:]])


def _align_rows(op: FullyConnected, multiple: int, edit: Editor) -> Outcome:
    weights = op.weights
    if not is_fixed(op) or op.transposed or weights.data is None or weights.quant is None:
        return None
    depth = weights.sizes[1]
    if not depth % multiple or weights.quant.axis == 1 or len(set(weights.quant.zero_points)) > 1:
        return None
    rows = op.input if op.keep_dims else edit.make.as_shape(op.input, (op.output.sizes[0], depth))
    return _align_dense(op, rows, -depth % multiple, edit)


def _align_depthwise(op: Conv, extra: int, edit: Editor) -> Outcome:
    """The output grows too, and is cut back."""
    count, *kernel, _ = op.filter_shape
    added = extra * count // op.groups
    filters = np.concatenate([op.filters(), blank_filters(op, (added, *kernel, 1))])
    channels = np.minimum(np.arange(count + added), count - 1)
    window = {**window_of(op), "groups": op.groups + extra, "weight_layout": WeightLayout.IKO}
    wide = refiltered(edit, op, _widened(edit, op.input, extra), filters, channels, **window)
    return edit.finish(op, edit.make.cut(wide, {3: range(count)}))
