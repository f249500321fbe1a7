"""Ranking, gathering and scattering in the forms that TFLite has."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.ir import Value, is_quantized, ops
from snugnet.ir.composed.indexing import compare, select
from snugnet.ir.orders import inverse
from snugnet.passes.engine import Declined, Editor, Outcome, Rule, rule
from snugnet.passes.spectra import spell_fourier
from snugnet.reference import evaluate_op


@rule(ops.TopK)
def top_k_of_stored_values(op: ops.TopK, edit: Editor) -> Outcome:
    """Dequantising keeps the order, so only the values that are kept need it."""
    source = op.input.producer
    if not isinstance(source, ops.Dequantize) or not is_quantized(source.input) or not op.largest:
        return None
    if not source.input.q.per_tensor or source.input.q.scale == 0:
        return None
    edit.make.emit(early := op.clone(source.inputs))
    values, indices = early.outputs
    return edit.replace_each(op, [ops.Dequantize([values], rounding=op.rounding), ops.Identity([indices])])


@rule(ops.TopK)
def plain_top_k(op: ops.TopK, edit: Editor) -> Outcome:
    """The greatest values along the last axis, with int32 indices."""
    rank, make, x = op.input.type.rank, edit.builder(op), op.input
    if rank is None or (op.largest and op.axis == rank - 1 and op.index_type == "int32"):
        return None
    if not op.largest and x.dtype.kind != "f":
        return Declined("the least of integers are not the greatest of their negations")
    order = [*(axis for axis in range(rank) if axis != op.axis), op.axis]
    x = x if op.axis == rank - 1 else make.transpose(x, order)
    plain = ops.TopK([x if op.largest else make.unary("neg", x)], count=op.count, axis=rank - 1, index_type="int32")
    make.emit(plain)
    values, indices = (each if op.axis == rank - 1 else make.transpose(each, inverse(order)) for each in plain.outputs)
    results = values if op.largest else make.unary("neg", values), make.cast(indices, op.index_type)
    return edit.replace_each(op, [ops.Identity([value]) for value in results])


@rule(ops.ScatterNd)
def scatter_onto_zeros(op: ops.ScatterNd, edit: Editor) -> Outcome:
    """TFLite's scatter sums its updates in a tensor of zeros. Their count in each cell says which are replaced."""
    data, indices, updates = op.inputs
    if op.combine == "add" and data.data is not None and not data.data.any() and indices.dtype == np.int32:
        return None
    if op.combine not in ("add", "replace") or data.quant or not (data.type.is_static and updates.type.is_static):
        return Declined("only a sum or a replacement of plain numbers, with fixed sizes, can be made from it")
    make = edit.builder(op)
    zeros, places = make.constant(np.zeros(data.sizes, data.dtype)), make.cast(indices, np.int32)
    placed = make.emit(ops.ScatterNd([zeros, places, updates], combine="add"))
    if op.combine == "add":
        return make.finish(make.binary("add", data, placed))
    counts = make.emit(ops.ScatterNd([zeros, places, make.constant(np.ones(updates.sizes, data.dtype))], combine="add"))
    return make.finish(select(make, compare(make, "greater", counts, 0), placed, data))


@rule(ops.Binary)
def divide_narrow_indices(op: ops.Binary, edit: Editor) -> Outcome:
    """TFLite divides no int64. The indices that its top-k and arg-max find have 32 bits anyway."""
    divisor = op.inputs[1].data
    if op.function not in ("div", "floor_div") or op.output.dtype != np.int64 or divisor is None:
        return None
    source = op.input.producer
    while source is not None and source.moves_data and len(source.data_inputs) == 1 and not isinstance(source, ops.Pad):
        source = source.input.producer
    is_narrow = isinstance(source, ops.ArgReduce) or (isinstance(source, ops.Cast) and source.input.dtype == np.int32)
    if not is_narrow or not np.all((divisor > 0) & (divisor < 2**31)):
        return Declined("TFLite divides no int64, and these are not known to fit 32 bits")
    make = edit.builder(op)
    quotient = make.binary(op.function, make.cast(op.input, np.int32), make.constant(divisor, np.int32))
    return make.finish(make.cast(quotient, np.int64))


@rule(ops.Gather, ops.GatherNd)
def reshape_flags(op: ops.Gather | ops.GatherNd, edit: Editor) -> Outcome:
    """Hugging Face's models pick every cell of a mask in its order, and TFLite Micro gathers no booleans."""
    x, indices = op.input, op.inputs[1].data
    if x.dtype != bool or indices is None or not (x.type.is_static and op.output.type.is_static):
        return None
    if (count := math.prod(x.sizes)) != math.prod(op.output.sizes):
        return None
    numbered = Value.constant(x.name, np.arange(count).reshape(x.sizes))
    places = Value(op.output.name, replace(op.output.type, dtype=numbered.dtype))
    (picked,) = evaluate_op(op.clone([numbered, op.inputs[1]], outputs=[places]), [numbered.array, indices])
    is_in_order = np.array_equal(picked.ravel(), numbered.array.ravel())
    return edit.replace(op, ops.Reshape([x], shape=op.output.sizes)) if is_in_order else None


@rule(ops.NonMaxSuppression)
def explain_suppression(op: ops.NonMaxSuppression, edit: Editor) -> Outcome:
    return Declined("its output has no fixed size; --outputs ends the model before it")


INDEXING_RULES: list[Rule[Any]] = [
    top_k_of_stored_values,
    plain_top_k,
    scatter_onto_zeros,
    divide_narrow_indices,
    reshape_flags,
    explain_suppression,
    spell_fourier,
]
