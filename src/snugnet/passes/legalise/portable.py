"""Equal forms of the operators that TFLite Micro or CMSIS-NN lacks or gets wrong."""

from __future__ import annotations

import math
from collections.abc import Container
from itertools import groupby
from typing import Any

import numpy as np

from snugnet import consumers
from snugnet.consumers.cmsis_nn import MOST_AXES, ignored_activation, ignored_groups
from snugnet.consumers.micro import missing_kernel, pads_with_zero
from snugnet.consumers.micro_kernels import MOST_JOINED
from snugnet.ir import Model, Op, Value, ops
from snugnet.ir.orders import simplest_transposition
from snugnet.passes.clamps import clamp_bounds, has_one_scale, split_activation
from snugnet.passes.engine import Applied, Editor, Outcome, Rule, Trace, apply_rules, rule
from snugnet.passes.layout.rules import merge_views
from snugnet.passes.legalise import convolutions, movement, selection
from snugnet.passes.legalise.emit import is_fixed, joined, keeps_quant
from snugnet.passes.pads.unfold import unfold_space_to_batch
from snugnet.passes.spelling.functions import clamp_by_extremes
from snugnet.passes.spelling.movement import transpose_batch_blocks
from snugnet.passes.spelling.tflite import narrow_indices

_COPYABLE = ("float32", "int8", "int16")
"""The types for which Micro has every operator that the rules build from."""


def make_portable(model: Model, trace: Trace, spared: Container[Op] = ()) -> None:
    """Rewrite a TFLite model in place. The operators in `spared` will not run in those runtimes, and stay."""

    def where_flawed(each: Rule[Any]) -> Rule[Any]:
        def apply(op: Op, edit: Editor) -> Outcome:
            is_flawed = op not in spared and consumers.problems(op, "tflite")
            return each.apply(op, edit) if is_flawed else None

        return Rule(each.name, each.kinds, apply)

    if model.format != "tflite":
        return
    for graph in model.graphs():
        if any(op not in spared for op in graph if consumers.problems(op, "tflite")):
            settled = len(trace.applied)
            apply_rules(graph, [*map(where_flawed, _RULES)], trace)
            if len(trace.applied) > settled:
                apply_rules(graph, [merge_views], trace)


def _can_copy(op: Op) -> bool:
    """Reshapes and slices hold sizes, so none may be open."""
    tensors = (*op.inputs, *op.outputs)
    return is_fixed(op) and op.input.dtype.name in _COPYABLE and not any(value.type.resizable for value in tensors)


def _by_copies(each: Rule[Any]) -> Rule[Any]:
    return Rule(each.name, each.kinds, lambda op, edit: each.apply(op, edit) if _can_copy(op) else None)


def _around(value: Value, axis: int) -> tuple[int, int, int, int]:
    """A shape of four axes for the same cells, in which `axis` is the third."""
    return 1, math.prod(value.sizes[:axis]), value.sizes[axis], math.prod(value.sizes[axis + 1 :])


def _restored(edit: Editor, flat: Value, like: Value, axis: int) -> Value:
    return edit.make.as_shape(flat, (*like.sizes[:axis], flat.sizes[2], *like.sizes[axis + 1 :]))


@rule(ops.Transpose)
def transpose_fewer_axes(op: ops.Transpose, edit: Editor) -> Outcome:
    """Axes that stay together are one. If too many remain, each step brings one to its place."""
    if not keeps_quant(op):
        return None
    sizes, order = simplest_transposition(op.input.sizes, op.order)
    if len(order) <= MOST_AXES:
        return edit.finish(op, edit.make.rearranged(op.input, sizes, order, op.output.sizes))
    result, axes = op.input, list(range(len(sizes)))
    for place, wanted in enumerate(order):
        found = axes.index(wanted)
        groups = (axes[:place], axes[place:found], [wanted], axes[found + 1 :])
        a, b, c, d = (math.prod(sizes[axis] for axis in group) for group in groups)
        result = edit.make.rearranged(result, (a, b, c, d), (0, 2, 1, 3), (a, c, b, d))
        axes.insert(place, axes.pop(found))
    return edit.finish(op, edit.make.as_shape(result, op.output.sizes))


@rule(ops.Slice)
def slice_each_axis(op: ops.Slice, edit: Editor) -> Outcome:
    if not keeps_quant(op):
        return None
    result = op.input
    for axis, (size, bounds) in enumerate(zip(op.input.sizes, op.ranges, strict=True)):
        if range(size)[slice(*bounds)] != range(size):
            flat = edit.make.as_shape(result, _around(result, axis))
            ranges = tuple(bounds if each == 2 else (None, None, 1) for each in range(4))
            result = _restored(edit, edit.emit(ops.Slice([flat], ranges=ranges), flat.name), result, axis)
    return edit.finish(op, edit.make.as_shape(result, op.output.sizes))


@rule(ops.Pad)
def pad_each_axis(op: ops.Pad, edit: Editor) -> Outcome:
    if op.mode != "constant" or not keeps_quant(op):
        return None
    result = op.input
    for axis, pair in enumerate(op.widths):
        if any(pair):
            flat = edit.make.as_shape(result, _around(result, axis))
            padded = op.clone([flat], widths=((0, 0), (0, 0), pair, (0, 0)), name="", source=None)
            result = _restored(edit, edit.emit(padded, flat.name), result, axis)
    return edit.finish(op, result)


@rule(ops.Concat)
def join_in_groups(op: ops.Concat, edit: Editor) -> Outcome:
    is_plain = op.activation is ops.Activation.NONE and all(value.quant == op.output.quant for value in op.inputs)
    if not is_plain or not missing_kernel(op):
        return None
    if len(op.inputs) > MOST_JOINED and op.input.dtype != np.uint8:
        return edit.finish(op, joined(edit, op.inputs, op.axis))
    if not _can_copy(op):
        return None
    parts = [edit.make.as_shape(value, _around(value, op.axis)) for value in op.inputs]
    return edit.finish(op, edit.make.as_shape(joined(edit, parts, 2), op.output.sizes))


@rule(ops.Tile)
def tile_by_joining(op: ops.Tile, edit: Editor) -> Outcome:
    if not keeps_quant(op) or len(op.repeats) != len(op.input.sizes) or max(op.repeats, default=1) > MOST_JOINED**3:
        return None
    result = op.input
    for axis, times in enumerate(op.repeats):
        result = joined(edit, [result] * times, axis)
    return edit.finish(op, result)


@rule(ops.Binary)
def merge_alike_axes(op: ops.Binary, edit: Editor) -> Outcome:
    """Neighbouring axes along which the same inputs are broadcast are one."""
    sizes = op.output.sizes
    if len(sizes) <= MOST_AXES or op.function not in ("maximum", "minimum", "prelu"):
        return None
    shapes = [(1,) * (len(sizes) - len(value.sizes)) + value.sizes for value in op.inputs]
    columns = [column for column in zip(*shapes, strict=True) if max(column) > 1]
    runs = [list(run) for _, run in groupby(columns, lambda column: [size == 1 for size in column])]
    if len(runs) > MOST_AXES or not all(value.quant is None or value.quant.per_tensor for value in op.inputs):
        return None
    merged = [[math.prod(column[index] for column in run) for run in runs] or [1] for index in range(2)]
    inputs = [
        edit.make.as_shape(value, shape)
        if value.data is None
        else edit.constant(value.name, value.data.reshape(shape), value.quant)
        for value, shape in zip(op.inputs, merged, strict=True)
    ]
    result = edit.emit(op.clone(inputs, name="", source=None), f"{op.output.name}/part", quant=op.output.quant)
    return edit.finish(op, edit.make.as_shape(result, sizes))


@rule(ops.Unsqueeze)
def unsqueeze_by_reshape(op: ops.Unsqueeze, edit: Editor) -> Outcome:
    shape = op.output.type.open_shape
    if shape is None or 0 in shape or sum(not isinstance(size, int) for size in shape) > 1:
        return None
    return edit.replace(op, ops.Reshape([op.input], shape=tuple(n if isinstance(n, int) else -1 for n in shape)))


@rule(ops.Unary)
def clamp_by_maximum_and_minimum(op: ops.Unary, edit: Editor) -> Applied | None:
    is_exact = op.input.dtype == np.float32 or (op.input.dtype.name in _COPYABLE and has_one_scale(op.input))
    return clamp_by_extremes(op, edit) if is_exact and clamp_bounds(op) and keeps_quant(op) else None


@rule(ops.ConvTranspose)
def unfuse_activation(op: ops.ConvTranspose, edit: Editor) -> Outcome:
    return split_activation(op, edit) if ignored_activation(op) else None


@rule(ops.Conv)
def convolve_without_groups(op: ops.Conv, edit: Editor) -> Outcome:
    if not ignored_groups(op):
        return None
    return (convolutions.split_groups if _can_copy(op) else convolutions.merge_groups).apply(op, edit)


@rule(ops.SpaceToBatch)
def pad_before_space_to_batch(op: ops.SpaceToBatch, edit: Editor) -> Outcome:
    return unfold_space_to_batch(op, edit) if pads_with_zero(op) and op.input.dtype != np.uint8 else None


_RULES: list[Rule[Any]] = [
    unfuse_activation,
    convolve_without_groups,
    pad_before_space_to_batch,
    clamp_by_maximum_and_minimum,
    unsqueeze_by_reshape,
    join_in_groups,
    narrow_indices,
    _by_copies(transpose_fewer_axes),
    _by_copies(slice_each_axis),
    _by_copies(pad_each_axis),
    _by_copies(tile_by_joining),
    _by_copies(merge_alike_axes),
    _by_copies(selection.gather_by_slices),
    _by_copies(selection.gather_by_convolution),
    _by_copies(selection.mirror_by_copies),
    _by_copies(movement.transpose_blocks),
    _by_copies(transpose_batch_blocks),
    _by_copies(transpose_batch_blocks),
]
