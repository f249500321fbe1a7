"""Rules that merge and remove transposes and reshapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from snugnet.ir import Op, Value
from snugnet.ir.ops import (
    Dequantize,
    Elementwise,
    FullyConnected,
    Pad,
    Reduce,
    Reshape,
    Squeeze,
    Transpose,
    Unsqueeze,
    View,
)
from snugnet.ir.orders import (
    composed,
    inverse,
    keeps_cells,
    reshape_target,
    through_reshape,
    view_sizes,
)
from snugnet.passes.engine import Applied, Editor, Outcome, Rule, rule
from snugnet.passes.layout.carry import bypass, merge_transposes, plain_transpose, transpose_around
from snugnet.passes.layout.regions import turn_region
from snugnet.passes.operands import reordered_along, restored, stored_constant, unit_count, units_axis
from snugnet.passes.redundancy import merge_twins


def _is_plain_view(op: Op | None) -> bool:
    if not isinstance(op, View):
        return False
    return op.input.quant == op.output.quant and (op.input.quant is None or op.input.quant.per_tensor)


@rule(View)
def merge_views(op: View, edit: Editor) -> Outcome:
    """Two views in a row are one, or none. A transposition that moves no cell counts as a view."""
    if not _is_plain_view(op):
        return None
    source, before = op.input, op.input.producer
    turn = plain_transpose(before)
    if _is_plain_view(before) or (turn is not None and keeps_cells(turn.order, turn.input.type.open_shape)):
        assert before is not None
        source = before.input
    if source.quant != op.output.quant or (sizes := view_sizes(source, op.output)) is None:
        return None
    if sizes[0] == sizes[1]:
        return bypass(op, source, edit)
    if source is op.input:
        return None
    return edit.replace(op, Reshape([source], shape=reshape_target(sizes[1]), rounding=op.rounding))


@rule(Transpose)
def merge_across_view(op: Transpose, edit: Editor) -> Outcome:
    """Transpose → view → Transpose needs one transposition, if the view lets either of them through."""
    view = op.input.producer
    if view is None or not _is_plain_view(view) or edit.only_reader(view.output) is not op:
        return None
    first = plain_transpose(view.input.producer)
    if first is None or plain_transpose(op) is None or edit.only_reader(first.output) is not view:
        return None
    if carried := view.permuted(first.order):
        transpose_around(edit, view, first.order, carried)
        return Applied()
    sizes = view_sizes(view.input, view.output)
    undo = None if sizes is None else through_reshape(inverse(op.order), sizes[1], sizes[0])
    if sizes is None or undo is None:
        return None
    turned = edit.emit(Transpose([first.input], order=composed(first.order, inverse(undo))), first.output.name)
    return edit.replace(op, Reshape([turned], shape=reshape_target(composed(sizes[1], op.order))))


@rule(Reduce)
def reduce_untransposed(op: Reduce, edit: Editor) -> Outcome:
    """Reduce first, so that a transposition has a smaller tensor to move, or nothing to do."""
    turn = plain_transpose(op.input.producer)
    if turn is None or edit.only_reader(op.input) is not op or (carried := op.permuted(turn.order)) is None:
        return None
    transpose_around(edit, op, turn.order, carried)
    return Applied()


@rule(FullyConnected)
def permute_weights(op: FullyConnected, edit: Editor) -> Outcome:
    """Reorder the weights, in place of the tensor that is flattened for them."""
    weights = stored_constant(op.weights)
    if weights is None or op.output.type.rank != 2 or (weights.quant and weights.quant.axis == 1 - units_axis(op)):
        return None
    if not all(isinstance(reader, FullyConnected) for reader in op.input.uses) or edit.is_output(op.input):
        return None
    if (chain := _before_views_and_maps(edit, op.input)) is None:
        return None
    value, functions = chain
    turn, shape = plain_transpose(value.producer), value.type.open_shape
    if turn is None or shape is None or (functions and len(op.input.uses) > 1):
        return None
    depth = weights.sizes[1 - units_axis(op)]
    # The axes that the transposition reorders must all lie within one row.
    kept = next((place for place, axis in enumerate(turn.order) if place != axis), len(shape))
    row = [size for size in shape[kept:] if isinstance(size, int)]
    if len(row) < len(shape) - kept or not math.prod(row) or depth % math.prod(row):
        return None
    columns = np.arange(depth).reshape(-1, *row).transpose(0, *(n - kept + 1 for n in inverse(turn.order)[kept:]))
    value = _mapped_again(edit, turn.input, functions)
    rows = op.output.type.open_shape[0] if op.output.type.open_shape else None
    flat = edit.emit(Reshape([value], shape=(rows if isinstance(rows, int) else -1, depth)), op.input.name)
    reordered = restored(edit, op.weights, weights.array.take(columns.reshape(-1), 1 - units_axis(op)), weights.quant)
    return edit.update(op, inputs=[flat, reordered, *op.inputs[2:]])


@rule(Transpose)
def permute_units(op: Transpose, edit: Editor) -> Outcome:
    """Reorder a layer's outputs through its weights, in place of the image that is unflattened from them."""
    shape = op.input.type.open_shape
    if plain_transpose(op) is None or shape is None or op.order[0] != 0 or keeps_cells(op.order, shape):
        return None
    if edit.only_reader(op.input) is None or (chain := _before_views_and_maps(edit, op.input)) is None:
        return None
    value, functions = chain
    if not isinstance(maker := value.producer, FullyConnected):
        return None
    row = [size for size in shape[1:] if isinstance(size, int)]
    operands = [stored for operand in maker.inputs[1:] if (stored := stored_constant(operand)) is not None]
    if len(operands) < len(maker.inputs) - 1 or len(row) < len(shape) - 1 or math.prod(row) != unit_count(maker):
        return None
    if maker.bias is not None and maker.bias.shape != (math.prod(row),):
        return None
    units = np.arange(math.prod(row)).reshape(1, *row).transpose(op.order)
    reordered = [
        restored(edit, operand, *reordered_along(stored, units.reshape(-1), axis))
        for operand, stored, axis in zip(maker.inputs[1:], operands, (units_axis(maker), 0), strict=False)
    ]
    value = edit.emit(maker.clone([maker.input, *reordered]), value.name, dtype=value.dtype, quant=value.quant)
    batch = shape[0] if isinstance(shape[0], int) else -1
    return edit.replace(op, Reshape([_mapped_again(edit, value, functions)], shape=(batch, *units.shape[1:])))


def _before_views_and_maps(edit: Editor, value: Value) -> tuple[Value, list[Op]] | None:
    """The tensor that views and cell-wise functions turn into `value`, and those functions, last first.

    None if one of them shares its input with another reader.
    """
    functions: list[Op] = []
    while (maker := value.producer) is not None and (_is_plain_view(maker) or _maps_cells(maker)):
        if edit.only_reader(maker.input) is not maker:
            return None
        functions += [] if isinstance(maker, View) else [maker]
        value = maker.input
    return value, functions


def _mapped_again(edit: Editor, value: Value, functions: list[Op]) -> Value:
    """`value` through copies of the `functions`, which are listed last first."""
    for function in reversed(functions):
        result = function.output
        value = edit.emit(function.clone([value]), result.name, dtype=result.dtype, quant=result.quant)
    return value


def _maps_cells(op: Op) -> bool:
    """Whether `op` applies the same function to every cell of one tensor."""
    ends = (*op.inputs, *op.outputs)
    return isinstance(op, Elementwise) and len(ends) == 2 and all(v.quant is None or v.quant.per_tensor for v in ends)


@rule(Transpose)
def transpose_fewer_bytes(op: Transpose, edit: Editor) -> Outcome:
    """Transpose before padding or dequantising. That also leaves a pad next to the window that reads it."""
    before = op.input.producer
    if not isinstance(before, Dequantize | Pad) or edit.only_reader(op.input) is not op or not plain_transpose(op):
        return None
    if isinstance(before, Pad) and min(map(min, before.widths)) < 0:
        return None
    if (carried := before.permuted(inverse(op.order))) is None:
        return None
    transpose_around(edit, before, inverse(op.order), carried)
    return Applied()


@rule(Transpose)
def transpose_as_view(op: Transpose, edit: Editor) -> Outcome:
    shape = op.input.type.open_shape
    if shape is None or not keeps_cells(op.order, shape) or op.input.quant != op.output.quant:
        return None
    if op.input.quant is not None and not op.input.quant.per_tensor:
        return None
    if sizes := view_sizes(op.input, op.output):
        return edit.replace(op, Reshape(op.inputs, shape=reshape_target(sizes[1])))
    ones = tuple(axis for axis, size in enumerate(shape) if size == 1)
    if not ones:
        return None
    squeezed = edit.emit(Squeeze(op.inputs, axes=ones), f"{op.input.name}_squeezed")
    return edit.replace(op, Unsqueeze([squeezed], axes=tuple(sorted(op.order.index(axis) for axis in ones))))


LAYOUT_RULES: list[Rule[Any]] = [
    merge_transposes,
    merge_twins,
    merge_views,
    merge_across_view,
    reduce_untransposed,
    permute_weights,
    permute_units,
    turn_region,
]
"""What is a gain on any file as it is: none of these adds a transposition, or an operator that a format lacks."""
