"""Convolutions and pools in the forms that TFLite has. All of them are channels-last here."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from snugnet.formats.tflite import refusal
from snugnet.ir import Op, Quant, Value
from snugnet.ir.ops import (
    AveragePool,
    Concat,
    Conv,
    Convolution,
    ConvTranspose,
    Elementwise,
    MaxPool,
    Pad,
    Pool,
    Reduce,
    Resize,
    Same,
    Squeeze,
    Unsqueeze,
    WeightLayout,
    Windowed,
)
from snugnet.ir.types import value_range
from snugnet.passes.clamps import split_activation
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.lowering.builder import WHOLE, Builder
from snugnet.passes.lowering.functions import compute_in_float
from snugnet.passes.operands import weights_in_layout

_NO_PADS = (0, 0)
_ROW = (1,)
"""The axis of size 1 that makes an image of a signal."""


@rule(Windowed, Resize)
def signal_as_image(op: Windowed | Resize, edit: Editor) -> Outcome:
    """A 1-D operator as a 2-D one on an image of one row."""
    if op.input.type.rank != 3 or (isinstance(op, Convolution) and op.weights.data is None):
        return None
    make = Builder(op, edit)
    inputs = [make.emit(Unsqueeze([op.input], axes=_ROW)), *op.inputs[1:]]
    row = {
        "strides": 1,
        "dilations": 1,
        "window": 1,
        "sizes": 1,
        "scales": 1.0,
        "output_padding": 0,
        "padding": _NO_PADS,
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
    if not images or op.output.type.rank != 3:
        return None
    for value in op.inputs:
        broadcasts = isinstance(op, Elementwise) and value.data is not None and math.prod(value.sizes[:-2]) == 1
        if (value not in images and not broadcasts) or (value.quant is not None and not value.quant.per_tensor):
            return None
    if op.output.quant is not None and not op.output.quant.per_tensor:
        return None
    lifted = op.clone([images.get(value, value) for value in op.inputs])
    if isinstance(lifted, Pad):
        lifted.widths = (lifted.widths[0], _NO_PADS, *lifted.widths[1:])
    elif isinstance(lifted, Concat):
        lifted.axis += lifted.axis > 0
    return edit.replace(op, Squeeze([Builder(op, edit).emit(lifted, op.output)], axes=_ROW))


def _drops_row(op: Op | None) -> bool:
    return isinstance(op, Squeeze) and op.axes == _ROW and op.input.type.rank == 4


@rule(ConvTranspose)
def densify_transposed_conv(op: ConvTranspose, edit: Editor) -> Outcome:
    """Spell groups and dilation with zero weights."""
    weights = op.weights
    if (
        (op.groups == 1 and max(op.dilations) == 1)
        or weights.data is None
        or (weights.quant and any(weights.q.zero_points))
    ):
        return None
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
    if not any(map(any, op.padding)) or refusal(op) is None or not op.output.type.is_static:
        return None
    extras = tuple(max(extra - after, 0) for extra, (_, after) in zip(op.output_padding, op.padding, strict=True))
    make = Builder(op, edit)
    whole = make.emit(op.clone(op.inputs, padding=(), output_padding=extras), op.output)
    kept = [(start, start + size, 1) for (start, _), size in zip(op.padding, op.output.sizes[1:-1], strict=True)]
    return make.finish(make.slice(whole, [WHOLE, *kept, WHOLE]))


def _edges(op: Pool) -> list[tuple[int, int, int]]:
    """For each axis, the pads that windows reach before and after, and the cells that they reach beyond those."""
    pads = op.pads_for(op.input.shape)
    assert pads is not None
    edges = []
    sizes = op.input.sizes[1:-1], op.output.sizes[1:-1]
    for size, count, span, stride, (before, after) in zip(*sizes, op.spans, op.strides, pads, strict=True):
        past = max((count - 1) * stride + span - before - size, 0)
        edges.append((before, min(past, after), max(past - after, 0)))
    return edges


@rule(MaxPool)
def maximum_of_taps(op: MaxPool, edit: Editor) -> Outcome:
    """A dilated or 3-D pool, as the maximum of one strided slice for each tap, an axis at a time."""
    if op.dilations == (1, 1) or max(op.window) == 1 or op.count_pads or not op.input.type.is_static:
        return None
    if outcome := split_activation(op, edit):
        return outcome
    make, pads = Builder(op, edit), [(before, after + beyond) for before, after, beyond in _edges(op)]
    result = _padded(make, op.input, pads, value_range(op.input.dtype)[0])
    for axis, (taps, gap, stride) in enumerate(zip(op.window, op.dilations, op.strides, strict=True), start=1):
        reach = (op.output.sizes[axis] - 1) * stride + 1
        parts = [
            make.slice(result, [(n, n + reach, stride) if each == axis else WHOLE for each in range(len(pads) + 2)])
            for n in range(0, taps * gap, gap)
        ]
        result = functools.reduce(lambda first, second: make.binary("maximum", first, second), parts)
    return make.finish(result)


def _divides_evenly(op: Pool) -> bool:
    """Whether every window averages the same number of cells."""
    return not any(beyond or ((before or after) and not op.count_pads) for before, after, beyond in _edges(op))


@rule(AveragePool)
def rescaling_average(op: AveragePool, edit: Editor) -> Outcome:
    """TFLite's pools keep their input's scale. A mean or a depthwise convolution reaches another in one rounding."""
    x = op.input
    if x.quant == op.output.quant or x.dtype != np.int8 or not x.type.is_static or not _divides_evenly(op):
        return None
    pads = tuple((before, after) for before, after, _ in _edges(op))
    if op.window == op.spans == x.sizes[1:-1] and not any(map(any, pads)):
        axes = tuple(range(1, len(x.sizes) - 1))
        mean = Reduce([x], function="mean", axes=axes, keep_dims=True, rounding=op.rounding)
        return split_activation(op, edit) or edit.replace(op, mean)
    ones = np.ones((1, *op.window, x.sizes[-1]), np.int8)
    weights = edit.constant(f"{op.output.name}_ones", ones, Quant.of(1 / math.prod(op.window)))
    shared = {name: getattr(op, name) for name in ("strides", "dilations", "activation", "rounding")}
    return edit.replace(
        op, Conv([x, weights], groups=x.sizes[-1], weight_layout=WeightLayout.IKO, padding=pads, **shared)
    )


@rule(AveragePool)
def uneven_average(op: AveragePool, edit: Editor) -> Outcome:
    """An average that leaves out padding which SAME cannot say."""
    if op.dilations != (1, 1) or not op.input.type.is_static or _divides_evenly(op) or refusal(op) is None:
        return None
    if op.input.quant != op.output.quant:
        return None
    make, edges = Builder(op, edit), _edges(op)
    if op.count_pads:
        padded = _padded(make, op.input, [(before, after) for before, after, _ in edges], op.input.real_zero)
        rest = tuple((0, beyond) for *_, beyond in edges)
        return edit.update(op, input=padded, padding=rest, count_pads=False, ceil_mode=False)
    # Each window is also one of SAME's at stride 1, unless it hangs further over an edge than those do.
    starts = [(taps - 1) // 2 - before for taps, (before, *_) in zip(op.window, edges, strict=True)]
    overhangs = [after + beyond - taps // 2 for taps, (_, after, beyond) in zip(op.window, edges, strict=True)]
    if min(starts) >= 0 and max(overhangs) <= 0:
        dense = make.emit(op.clone(op.inputs, strides=(1, 1), padding=Same.UPPER, ceil_mode=False))
        places = zip(starts, op.output.sizes[1:-1], op.strides, strict=True)
        return make.finish(
            make.slice(dense, [WHOLE, *((n, n + (count - 1) * s + 1, s) for n, count, s in places), WHOLE])
        )
    if op.input.quant is not None:
        return compute_in_float(op, edit)
    return split_activation(op, edit) or make.finish(_corrected_average(make, op))


def _padded(make: Builder, x: Value, pads: list[tuple[int, int]], fill: float) -> Value:
    return make.emit(Pad([x], widths=(_NO_PADS, *pads, _NO_PADS), fill=fill)) if any(map(any, pads)) else x


def _corrected_average(make: Builder, op: AveragePool) -> Value:
    """The average with zeros counted, times the window's size over the number of its cells that are real."""
    edges, shares = _edges(op), []
    sizes = op.input.sizes[1:-1], op.output.sizes[1:-1]
    for size, count, taps, stride, (before, *_) in zip(*sizes, op.window, op.strides, edges, strict=True):
        starts = np.arange(count) * stride - before
        shares.append(taps / np.maximum(np.minimum(starts + taps, size) - np.maximum(starts, 0), 1))
    padded = _padded(make, op.input, [(before, after + beyond) for before, after, beyond in edges], 0)
    diluted = make.emit(op.clone([padded], padding=(), ceil_mode=False))
    return make.binary("mul", diluted, make.constant(np.outer(*shares)[None, :, :, None], diluted))
