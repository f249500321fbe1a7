"""Pools in the forms that a format's runtimes compute. Those for TFLite are channels-last here."""

from __future__ import annotations

import functools
import math

import numpy as np

from snugnet.formats.tflite import refusal
from snugnet.ir import Pads, Quant, Value
from snugnet.ir.builder import WHOLE, Builder
from snugnet.ir.ops import (
    AveragePool,
    Conv,
    MaxPool,
    Pad,
    Pool,
    Reduce,
    Same,
    WeightLayout,
)
from snugnet.ir.types import value_range
from snugnet.passes.clamps import split_activation
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.operands import dequantised
from snugnet.passes.pads.border import NO_CELLS, has_cells
from snugnet.passes.spelling.functions import compute_in_float


def _edges(op: Pool) -> list[tuple[int, int, int]]:
    """For each axis, the pads that windows reach before and after, and the cells that they reach beyond those."""
    pads = op.pads_for(op.input.shape)
    assert pads is not None
    edges = []
    sizes = op.split(op.input.shape or ())[1], op.split(op.output.shape or ())[1]
    for size, count, span, stride, (before, after) in zip(*sizes, op.spans, op.strides, pads, strict=True):
        assert isinstance(size, int) and isinstance(count, int)
        past = max((count - 1) * stride + span - before - size, 0)
        edges.append((before, min(past, after), max(past - after, 0)))
    return edges


@rule(MaxPool)
def maximum_of_taps(op: MaxPool, edit: Editor) -> Outcome:
    """A dilated or 3-D pool, as the maximum of one strided slice for each tap, an axis at a time."""
    if op.dilations == (1, 1):
        return None
    if op.count_pads or not op.input.type.is_static:
        return Declined("a maximum of slices needs fixed sizes, and padding that does not count")
    if outcome := split_activation(op, edit):
        return outcome
    make, pads = edit.builder(op), tuple((before, after + beyond) for before, after, beyond in _edges(op))
    result = _padded(make, op, pads, value_range(op.input.dtype)[0])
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
    if x.quant == op.output.quant:
        return None
    if x.dtype != np.int8 or not x.type.is_static or not _divides_evenly(op):
        return Declined("only an int8 average of whole windows can rescale in one rounding")
    pads = tuple((before, after) for before, after, _ in _edges(op))
    if op.window == op.spans == x.sizes[1:-1] and not has_cells(pads):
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
        return Declined("it rescales, and leaves out padding that SAME cannot say")
    if op.count_pads:
        return _unfold_counted_pads(op, edit)
    make, edges = edit.builder(op), _edges(op)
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


@rule(AveragePool)
def overhanging_average(op: AveragePool, edit: Editor) -> Outcome:
    """ONNX Runtime's quantised pool, if it counts its pads, also counts the cells beyond them that ceil mode adds."""
    is_quantised = op.input.quant is not None or dequantised(op.input) is not None
    if not (is_quantised and op.count_pads and op.ceil_mode) or isinstance(op.padding, Same) or op.input.shape is None:
        return None
    if all(isinstance(size, int) for size in op.split(op.input.shape)[1]):
        return _unfold_counted_pads(op, edit) if any(beyond for *_, beyond in _edges(op)) else None
    # Ceil mode drops a window that starts in the pool's own padding, and would keep one that starts in a Pad's cells.
    axes = zip(op.padding, op.strides, op.spans, strict=True)
    if any(after and after + stride > span for (_, after), stride, span in axes):
        return Declined("with open sizes, its last window may start in its padding")
    padded = _padded(edit.builder(op), op, op.padding, op.input.real_zero)
    return edit.update(op, input=padded, padding=(NO_CELLS,) * len(op.strides), count_pads=False)


def _unfold_counted_pads(op: AveragePool, edit: Editor) -> Outcome:
    """Leave the pool only the cells beyond its pads, which do not count."""
    edges = _edges(op)
    padded = _padded(edit.builder(op), op, tuple((before, after) for before, after, _ in edges), op.input.real_zero)
    rest = tuple((0, beyond) for *_, beyond in edges)
    return edit.update(op, input=padded, padding=rest, count_pads=False, ceil_mode=False)


@rule(AveragePool)
def average_volume(op: AveragePool, edit: Editor) -> Outcome:
    """A 3-D average is a 2-D one of each slice, and then one across the slices."""
    if len(op.strides) != 3:
        return None
    if max(op.dilations) > 1 or not op.input.type.is_static:
        return Declined("2-D averages of its slices need fixed sizes and no dilation")
    if outcome := split_activation(op, edit):
        return outcome
    make, pads = edit.builder(op), op.pads_for(op.input.shape)
    assert pads is not None
    batch, depth, height, width, channels = op.input.sizes

    def pooled(x: Value, window: tuple[int, ...], strides: tuple[int, ...], padding: Pads, like: Value) -> Value:
        if max(*window, *strides) == 1 and not has_cells(padding) and x.quant == like.quant:
            return x
        ceil_mode = op.ceil_mode and not isinstance(op.padding, Same)
        flat = op.clone([x], window=window, strides=strides, dilations=(1, 1), padding=padding, ceil_mode=ceil_mode)
        return make.emit(flat, like)

    slices = make.reshape(op.input, (batch * depth, height, width, channels))
    # The averages of the slices may exceed the output's range, unless they are the output.
    planes = pooled(slices, op.window[1:], op.strides[1:], pads[1:], op.input if op.window[0] > 1 else op.output)
    columns = make.reshape(planes, (batch, depth, -1, channels))
    result = pooled(columns, (op.window[0], 1), (op.strides[0], 1), (pads[0], NO_CELLS), op.output)
    return make.finish(make.reshape(result, op.output.sizes))


def _padded(make: Builder, op: Pool, pads: Pads, fill: float) -> Value:
    """The input of `op`, with these cells added."""
    if not has_cells(pads):
        return op.input
    return make.emit(Pad([op.input], widths=op.join(NO_CELLS, pads, NO_CELLS), fill=fill))


def _corrected_average(make: Builder, op: AveragePool) -> Value:
    """The average with zeros counted, times the window's size over the number of its cells that are real."""
    edges, shares = _edges(op), []
    sizes = op.input.sizes[1:-1], op.output.sizes[1:-1]
    for size, count, taps, stride, (before, *_) in zip(*sizes, op.window, op.strides, edges, strict=True):
        starts = np.arange(count) * stride - before
        shares.append(taps / np.maximum(np.minimum(starts + taps, size) - np.maximum(starts, 0), 1))
    padded = _padded(make, op, tuple((before, after + beyond) for before, after, beyond in edges), 0)
    diluted = make.emit(op.clone([padded], padding=(), ceil_mode=False))
    return make.binary("mul", diluted, make.constant_like(diluted, np.outer(*shares)[None, :, :, None]))
