"""Dequantize → float operator → Quantize, as one quantised operator.

Only ONNX's rounding is collapsed: a float island in a TFLite file rounds in another way. Moving a Quantize or a
Dequantize keeps every bit. A collapsed operator sums in integers, where the float form leaves the order of the sum
open, so it is within one step of any float evaluation.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from snugnet.ir import Graph, Op, Quant, Value
from snugnet.ir.ops import (
    Activation,
    ArgReduce,
    Binary,
    Concat,
    Dequantize,
    Int8Form,
    MatMul,
    Pad,
    Quantize,
    Rounding,
    ShapeOf,
)
from snugnet.passes.activations import recognise_activation
from snugnet.passes.clamps import clamp, clamp_bounds, fuse_activation, has_one_scale, stored_number
from snugnet.passes.constants import FILE_CONSTANT_RULES
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, Rule, Trace, apply_rules, rule
from snugnet.passes.fusion import fold_into_layer, matmul_as_fully_connected
from snugnet.passes.inlining import INLINING_RULES
from snugnet.passes.operands import Weighted, dequantised, real_constant
from snugnet.passes.redundancy import merge_twins
from snugnet.reference import evaluate_op
from snugnet.reference.parameters import weight_scales

_BIAS_SCALE_TOLERANCE = 1e-6


def collapse_qdq(graph: Graph, trace: Trace | None = None) -> Trace:
    """Rewrite `graph` in place. The trace says why an operator stays in float."""
    if not any(isinstance(op, Quantize | Dequantize | MatMul) and op.rounding is Rounding.FLOAT for op in graph):
        return Trace() if trace is None else trace
    return apply_rules(graph, [*FILE_CONSTANT_RULES, *INLINING_RULES, *QDQ_RULES], trace)


def _quantised_source(value: Value) -> Value | None:
    stored = dequantised(value)
    return stored if stored is not None and value.dtype == np.float32 and has_one_scale(stored) else None


def _same_parameters(first: Value, second: Value) -> bool:
    return (first.dtype, first.quant) == (second.dtype, second.quant)


@rule(Op)
def fold_quantised_constant(op: Op, edit: Editor) -> Outcome:
    """Quantise and rearrange weights now, where the file leaves that to the run."""
    if not (isinstance(op, Quantize) or op.moves_data) or any(value.data is None for value in op.inputs):
        return None
    if any(value.quant is None or edit.is_pinned(value) for value in op.outputs):
        return None
    return edit.make_constants(op, evaluate_op(op, [value.array for value in op.inputs]))


@rule(Op)
def sink_dequantize(op: Op, edit: Editor) -> Outcome:
    """Move and select quantised cells, and dequantise afterwards."""
    if not op.inputs or dequantised(op.input) is None or not (op.selects_cells or isinstance(op, ArgReduce | ShapeOf)):
        return None
    maker, first = op.input.producer, dequantised(op.input)
    assert maker is not None and first is not None
    transposes_weights = op.kind == "transpose" and first.data is not None
    if maker.rounding is not Rounding.FLOAT or not (transposes_weights or _quantised_source(op.input)):
        return None
    if isinstance(op, ArgReduce | ShapeOf):
        return edit.update(op, input=first) if first.dtype.itemsize <= 2 else None
    stored = [found for value in op.data_inputs if (found := dequantised(value)) and _same_parameters(found, first)]
    if len(stored) < len(op.data_inputs):
        return None
    moved = op.clone([*stored, *op.inputs[len(stored) :]])
    if isinstance(moved, Pad) and moved.mode == "constant":
        fill = moved.fill
        if np.isnan(fill):
            return None
        moved.fill = stored_number(fill, first, Rounding.FLOAT)
        if np.float32(moved.fill - first.real_zero) * np.float32(first.q.scale) != np.float32(fill):
            return None
    edit.emit(moved, f"{op.output.name}_quantised")
    return edit.replace_each(op, [maker.clone([value], name="") for value in moved.outputs])


@rule(Quantize)
def absorb_quantize(quantize: Quantize, edit: Editor) -> Outcome:
    """Let the operator before a Quantize write the quantised tensor itself."""
    real, result, op = quantize.input, quantize.output, quantize.input.producer
    if quantize.rounding is not Rounding.FLOAT or op is None or real.dtype != np.float32 or not has_one_scale(result):
        return None
    if stored := _quantised_source(real):
        if _same_parameters(stored, result) and stored.dtype.itemsize <= 2:
            return edit.forward(result, stored)
        return (
            edit.update(quantize, input=stored)
            if _are_bytes(stored, result) or all(map(_is_computable, (stored, result)))
            else None
        )
    readers = [reader for value in op.outputs for reader in value.uses]
    if any(map(edit.is_output, op.outputs)) or not all(isinstance(reader, Quantize) for reader in readers):
        return Declined(f"{op.label} stays in float, as its result is needed in float too", op)
    if op.selects_cells:
        return _hoist(quantize, op, readers, edit)
    if not _is_computable(result):
        return Declined(f"{op.label} stays in float, as its result is quantised to {result.dtype}", op)
    if (bounds := clamp_bounds(op)) and bounds[0] <= bounds[1] and _quantised_source(op.input) is None:
        unclamped = _quantised_like(result, op.input, edit)
        return edit.replace(quantize, clamp(unclamped, bounds, Rounding.FLOAT))
    collapsed = (
        _quantised_layer(op, result, edit) if isinstance(op, Weighted) else _quantised_function(op, result, edit)
    )
    if isinstance(collapsed, str):
        return Declined(f"{op.label} stays in float, as {collapsed}", op)
    activation = collapsed.fused_activation
    if activation is Activation.NONE:
        return edit.replace(quantize, collapsed)
    # A fused activation rounds its bounds away from zero. `fuse_activation` puts it back where that is the same.
    bare = collapsed.clone(collapsed.inputs, activation=Activation.NONE)
    unclamped = edit.emit(bare, f"{result.name}_unclamped", dtype=result.dtype, quant=result.quant)
    return edit.replace(quantize, clamp(unclamped, activation.bounds, Rounding.FLOAT))


def _are_bytes(*values: Value) -> bool:
    return all(value.dtype.kind in "iu" and value.dtype.itemsize == 1 for value in values)


def _is_computable(value: Value) -> bool:
    """Whether integer kernels take such an activation: 8 bits, or 16 that are symmetric."""
    return _are_bytes(value) or (value.dtype == np.int16 and not any(value.q.zero_points))


def _suits(stored: Value, result: Value) -> bool:
    return _is_computable(stored) and stored.dtype.itemsize == result.dtype.itemsize


def _kind_of(result: Value) -> str:
    return "an 8-bit tensor with one scale" if _are_bytes(result) else "a symmetric 16-bit tensor with one scale"


def _quantised_like(model: Value, real: Value, edit: Editor, before: Op | None = None) -> Value:
    op = Quantize([real], rounding=Rounding.FLOAT)
    return edit.emit(op, f"{real.name}_quantised", dtype=model.dtype, quant=model.quant, before=before)


def _hoist(quantize: Quantize, op: Op, readers: list[Op], edit: Editor) -> Outcome:
    """Quantise the inputs of an operator that only selects cells, in place of its outputs."""
    result = quantize.output
    if isinstance(op, Pad) and np.isnan(op.fill):
        return None
    if len(op.outputs) > 1 and not all(_same_parameters(reader.output, result) for reader in readers):
        return Declined(f"{op.label} stays in float, as its results are quantised in different ways", op)

    def quantised(real: Value) -> Value:
        stored = _quantised_source(real)
        # A concatenation rescales its inputs by itself.
        if isinstance(op, Concat) and stored and stored.dtype == result.dtype and _are_bytes(result):
            return stored
        return _quantised_like(result, real, edit, before=op)

    inputs = [quantised(value) for value in op.data_inputs]
    moved = op.clone([*inputs, *op.inputs[len(inputs) :]], rounding=Rounding.FLOAT)
    if isinstance(moved, Pad):
        moved.fill = stored_number(moved.fill, result, Rounding.FLOAT)
    if len(op.outputs) == 1:
        return edit.replace(quantize, moved)
    edit.emit(moved, f"{op.output.name}_quantised", dtype=result.dtype, quant=result.quant, before=op)
    for reader in readers:
        edit.forward(reader.output, moved.outputs[op.outputs.index(reader.input)])
    return Applied()


def _quantised_function(op: Op, result: Value, edit: Editor) -> Op | str:
    """`op` on quantised inputs, or why there is no such operator."""
    if op.int8_form is Int8Form.NONE:
        return "it has no quantised form"
    inputs: list[Value] = []
    for value in op.inputs:
        stored = _quantised_source(value)
        if stored is None and isinstance(op, Binary):
            stored = _exactly_quantised(value, op, edit)
        if stored is None or not _suits(stored, result):
            return f"its input {value.name!r} is not {_kind_of(result)}"
        inputs.append(stored)
    return op.clone(inputs, rounding=Rounding.FLOAT)


def _exactly_quantised(constant: Value, op: Op, edit: Editor) -> Value | None:
    """A float constant whose cells are 0, m and −m, in the type of the other input of `op`."""
    partner = next(filter(None, map(_quantised_source, op.inputs)), None)
    if partner is None or constant.data is None or not _is_computable(partner):
        return None
    magnitude = np.abs(constant.data).max(initial=0) or 1
    if not np.isfinite(magnitude) or not np.isin(np.abs(constant.data), (0, magnitude)).all():
        return None
    middle = 128 * (partner.dtype == np.uint8)
    stored = (np.sign(constant.data) + middle).astype(partner.dtype)
    return edit.constant(constant.name, stored, Quant.of(magnitude, middle))


def _quantised_layer(layer: Weighted, result: Value, edit: Editor) -> Op | str:
    """`layer` on quantised inputs, or why there is no such operator."""
    source, weights = _quantised_source(layer.input), dequantised(layer.weights)
    if source is None or not _suits(source, result):
        return f"its input is not {_kind_of(result)}"
    if source.dtype == np.int16 and weights is not None and (weights.dtype != np.int8 or any(weights.q.zero_points)):
        return "its weights are not symmetric int8, which 16-bit activations need"
    if weights is None or not _are_bytes(weights) or not weights.type.is_static:
        return "its weights are not quantised to 8 bits"
    collapsed = layer.clone([source, weights], rounding=Rounding.FLOAT)
    scales = weight_scales(collapsed)
    if scales is None or not np.isfinite(scales).all():
        return "its weights do not have one finite scale, or one for each output channel"
    if layer.bias is not None:
        bias = _accumulator_bias(layer.bias, Quant.of(np.float32(source.q.scale) * scales, axis=0), result, edit)
        if isinstance(bias, str):
            return bias
        collapsed.inputs.append(bias)
    return collapsed


def _accumulator_bias(bias: Value, quant: Quant, result: Value, edit: Editor) -> Value | str:
    """The bias as integers in the accumulator's scale: the file's own tensor where it is that, or else a new one."""
    real, stored = real_constant(bias), dequantised(bias)
    if real is None:
        return "its bias is not constant"
    scales = np.array(quant.scales)
    dtype, limit = (np.int32, 2**30) if _are_bytes(result) else (np.int64, 2**31)
    if stored is not None and stored.dtype == dtype and real.ndim == 1 and not any(stored.q.zero_points):
        own = stored.q.scales
        if len(own) == len(scales) and np.allclose(own, scales, rtol=_BIAS_SCALE_TOLERANCE, atol=0):
            return stored
    real = real.reshape(-1)
    steps = np.rint(np.divide(real, scales, out=np.zeros_like(real), where=scales > 0))
    if not np.all((np.abs(steps) < limit) & (np.abs(steps * scales - real) <= result.q.scale / 2)):
        return "its bias cannot be held in the scale of its sums"
    return edit.constant(bias.name, steps.astype(dtype), quant)


QDQ_RULES: list[Rule[Any]] = [
    fold_quantised_constant,
    sink_dequantize,
    matmul_as_fully_connected,
    recognise_activation,
    fold_into_layer,
    merge_twins,
    absorb_quantize,
    fuse_activation,
]
