"""Taps that only ever read padding, as wide dilations have on small images."""

from __future__ import annotations

import numpy as np

from snugnet.ir.ops import Conv, WeightLayout
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.operands import weights_in_layout


@rule(Conv)
def drop_idle_taps(op: Conv, edit: Editor) -> Outcome:
    """Padding is real zero, so such a tap adds nothing."""
    shape, pads = op.input.type.open_shape, op.pads_for(op.input.type.open_shape)
    if op.weights.data is None or shape is None or pads is None or op.output.shape is None:
        return None
    kept, padding = [], []
    axes = zip(op.split(shape)[1], op.split(op.output.shape)[1], op.kernel, op.strides, op.dilations, pads, strict=True)
    for size, count, taps, stride, gap, (before, after) in axes:
        first = last = 0
        if isinstance(size, int) and isinstance(count, int):
            reach = (count - 1) * stride
            first = min(max(-((reach - before) // gap), 0), before // gap, taps - 1)
            last = min(max(taps - 1 - (size - 1 + before) // gap, 0), after // gap, taps - 1 - first)
        kept.append(slice(first, taps - last))
        padding.append((before - first * gap, after - last * gap))
    if tuple(padding) == pads or (op.weights.dtype.kind == "f" and not np.isfinite(op.weights.data).all()):
        return None
    weights = weights_in_layout(edit, op, WeightLayout.OKI)
    fewer = edit.constant(weights.name, np.ascontiguousarray(weights.array[:, *kept]), weights.quant)
    return edit.update(
        op, inputs=[op.input, fewer, *op.inputs[2:]], padding=tuple(padding), weight_layout=WeightLayout.OKI
    )
