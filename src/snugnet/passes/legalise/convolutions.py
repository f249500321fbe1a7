"""Grouped, depthwise and transposed convolutions as plain ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from snugnet.ir.ops import Conv, ConvTranspose, WeightLayout
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.legalise.emit import MOST_PIECES, joined, leading_pads
from snugnet.passes.legalise.filters import MOST_WEIGHTS, blank_filters, has_plain_weights, refiltered


def window_of(op: Conv) -> dict[str, Any]:
    return {"strides": op.strides, "dilations": op.dilations, "padding": op.padding}


@rule(Conv)
def merge_groups(op: Conv, edit: Editor) -> Outcome:
    """One dense convolution, whose weights are zero outside each output's group."""
    if not has_plain_weights(op) or (op.groups == 1 and op.weight_layout is not WeightLayout.IKO):
        return None
    count, *kernel, depth = op.filter_shape
    if math.prod(op.filter_shape) * op.groups > MOST_WEIGHTS:
        return Declined(f"{op.label} would need too many weights")
    dense = blank_filters(op, (count, *kernel, op.groups, depth))
    outputs = np.arange(count)
    dense[outputs, :, :, outputs // (count // op.groups)] = op.filters()
    return edit.finish(op, refiltered(edit, op, op.input, dense.reshape(count, *kernel, -1), **window_of(op)))


@rule(Conv)
def split_groups(op: Conv, edit: Editor) -> Outcome:
    """One convolution for each group, and a concatenation."""
    if not has_plain_weights(op) or op.is_depthwise or not 1 < op.groups <= MOST_PIECES:
        return None
    count, *_, depth = op.filter_shape
    parts = []
    for group, channels in enumerate(np.arange(count).reshape(op.groups, -1)):
        source = edit.make.cut(op.input, {3: range(group * depth, (group + 1) * depth)})
        parts.append(refiltered(edit, op, source, op.filters()[channels], channels, **window_of(op)))
    return edit.finish(op, joined(edit, parts, 3))


@rule(ConvTranspose)
def convolve_by_phase(op: ConvTranspose, edit: Editor) -> Outcome:
    """A plain convolution makes each block of stride × stride outputs in its channels, and depth-to-space follows."""
    if not has_plain_weights(op) or op.groups > 1:
        return None
    count, *_, depth = op.filter_shape
    (down, across), (batch, *sizes, _) = op.strides, op.input.sizes
    taps = [-(-span // stride) for span, stride in zip(op.spans, op.strides, strict=True)]
    if count * math.prod(taps) * down * across * depth > MOST_WEIGHTS:
        return Declined(f"{op.label} would need too many weights")

    padding, crops = [], {}
    for axis, (before, stride) in enumerate(zip(leading_pads(op), op.strides, strict=True)):
        length = op.output.sizes[axis + 1]
        first, last = before // stride, (before + length - 1) // stride
        # Block q of the uncropped output reads the inputs from q − taps + 1 to q.
        padding.append((max(taps[axis] - 1 - first, 0), max(last + 1 - sizes[axis], 0)))
        start = before - min(first, taps[axis] - 1) * stride
        crops[axis + 1] = range(start, start + length)

    spread = blank_filters(op, (count, taps[0] * down, taps[1] * across, depth))
    spread[:, : op.spans[0] : op.dilations[0], : op.spans[1] : op.dilations[1]] = op.filters()
    phases = spread.reshape(count, taps[0], down, taps[1], across, depth)[:, ::-1, :, ::-1]
    filters = phases.transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, depth)
    blocks = refiltered(edit, op, op.input, filters, np.tile(np.arange(count), down * across), padding=tuple(padding))
    _, height, width, _ = blocks.sizes
    shape = (batch, height * down, width * across, count)
    image = edit.make.rearranged(blocks, (batch * height, width, down, across * count), (0, 2, 1, 3), shape)
    return edit.finish(op, edit.make.cut(image, crops))
