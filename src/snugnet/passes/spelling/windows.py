"""1-D operators and transposed convolutions in the forms that TFLite has. All of them are channels-last here."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from snugnet.formats.tflite import refusal
from snugnet.ir import Op
from snugnet.ir.builder import WHOLE
from snugnet.ir.ops import (
    Concat,
    Convolution,
    ConvTranspose,
    Dequantize,
    Elementwise,
    Pad,
    Resize,
    Same,
    Squeeze,
    Unsqueeze,
    WeightLayout,
    Windowed,
)
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.operands import weights_in_layout
from snugnet.passes.pads.border import NO_CELLS

_ROW = (1,)
"""The axis of size 1 that makes an image of a signal."""


@rule(Windowed, Resize)
def signal_as_image(op: Windowed | Resize, edit: Editor) -> Outcome:
    """A 1-D operator as a 2-D one on an image of one row."""
    if op.input.type.rank != 3:
        return None
    if isinstance(op, Convolution) and op.weights.data is None:
        return Declined("only constant weights can be made 2-D")
    make = edit.builder(op)
    inputs = [make.emit(Unsqueeze([op.input], axes=_ROW)), *op.inputs[1:]]
    row = {
        "strides": 1,
        "dilations": 1,
        "window": 1,
        "sizes": 1,
        "scales": 1.0,
        "output_padding": 0,
        "padding": NO_CELLS,
    }
    own = {name: entries for name, entries in op.attributes().items() if name in row and isinstance(entries, tuple)}
    changes: dict[str, Any] = {name: (row[name], *entries) for name, entries in own.items() if entries}
    if isinstance(op, Convolution):
        weights = weights_in_layout(edit, op, WeightLayout.OKI)
        inputs[1] = edit.constant(weights.name, weights.array[:, None], weights.quant)
        changes["weight_layout"] = WeightLayout.OKI
    return edit.replace(op, Squeeze([make.emit(op.clone(inputs, **changes), op.output)], axes=_ROW))


@rule(Elementwise, Pad, Concat)
def stay_an_image(op: Op, edit: Editor) -> Outcome:
    """Compute on the images of one row that 1-D operators leave, so that no reshapes stay between those."""
    images = {value: maker.input for value in op.inputs if _drops_row(maker := value.producer) and maker}
    # An NPU can reshape the quantised tensor, and not the float one.
    if not images or op.output.type.rank != 3 or (isinstance(op, Dequantize) and edit.is_output(op.output)):
        return None
    for value in op.inputs:
        broadcasts = isinstance(op, Elementwise) and value.data is not None and math.prod(value.sizes[:-2]) == 1
        if (value not in images and not broadcasts) or (value.quant is not None and not value.quant.per_tensor):
            return None
    if op.output.quant is not None and not op.output.quant.per_tensor:
        return None
    lifted = op.clone([images.get(value, value) for value in op.inputs])
    if isinstance(lifted, Pad):
        lifted.widths = (lifted.widths[0], NO_CELLS, *lifted.widths[1:])
    elif isinstance(lifted, Concat):
        lifted.axis += lifted.axis > 0
    return edit.replace(op, Squeeze([edit.builder(op).emit(lifted, op.output)], axes=_ROW))


def _drops_row(op: Op | None) -> bool:
    return isinstance(op, Squeeze) and op.axes == _ROW and op.input.type.rank == 4


@rule(ConvTranspose)
def densify_transposed_conv(op: ConvTranspose, edit: Editor) -> Outcome:
    """Spell groups and dilation with zero weights."""
    weights = op.weights
    if op.groups == 1 and max(op.dilations) == 1:
        return None
    if weights.data is None or (weights.quant and any(weights.q.zero_points)):
        return Declined("only constant weights without a zero point can be filled out with zeros")
    weights = weights_in_layout(edit, op, WeightLayout.OKI)
    units, *_, depth = weights.sizes
    dense = np.zeros((units, *op.spans, depth * op.groups), weights.dtype)
    taps, share = [slice(None, None, gap) for gap in op.dilations], units // op.groups
    for group in range(op.groups):
        rows = slice(group * share, (group + 1) * share)
        dense[rows, *taps, group * depth : (group + 1) * depth] = weights.array[rows]
    inputs = [op.input, edit.constant(weights.name, dense, weights.quant), *op.inputs[2:]]
    return edit.update(op, inputs=inputs, groups=1, dilations=(1,) * len(taps), weight_layout=WeightLayout.OKI)


@rule(ConvTranspose)
def crop_transposed_conv(op: ConvTranspose, edit: Editor) -> Outcome:
    """Where neither SAME nor VALID crops as asked, compute every cell and slice."""
    assert not isinstance(op.padding, Same)
    if not any(map(any, op.padding)) or refusal(op) is None:
        return None
    if not op.output.type.is_static:
        return Declined("cropping by a slice needs fixed sizes")
    extras = tuple(max(extra - after, 0) for extra, (_, after) in zip(op.output_padding, op.padding, strict=True))
    make = edit.builder(op)
    whole = make.emit(op.clone(op.inputs, padding=(), output_padding=extras), op.output)
    kept = [(start, start + size, 1) for (start, _), size in zip(op.padding, op.output.sizes[1:-1], strict=True)]
    return make.finish(make.slice(whole, [WHOLE, *kept, WHOLE]))
