"""Layers that quantise their input as they run become float layers, which every format has and `quantize` takes."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, Graph, Op, Value, is_quantized, ops
from snugnet.passes.engine import Declined, Editor, Outcome, apply_rules, rule
from snugnet.passes.inlining import inline_definition
from snugnet.passes.operands import Weighted
from snugnet.reference.dynamic import is_hybrid
from snugnet.reference.quantization import centered, dequantize

_ONNX_OPERATORS = ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger")


def quantises_as_it_runs(op: Op) -> bool:
    return bool(_hybrid_weights(op)) or isinstance(op, ops.DynamicQuantize) or op.kind == _ONNX_OPERATORS[0]


def _hybrid_weights(op: Op) -> Value | None:
    """A transposed convolution whose output's size is computed has them in the same place."""
    if isinstance(op, ops.Deferred) and op.kind == "TRANSPOSE_CONV":
        return op.inputs[1] if op.output.dtype == np.float32 and is_quantized(op.inputs[1]) else None
    return op.inputs[1] if is_hybrid(op) else None


def use_float_layers(graph: Graph, embeddings: bool) -> None:
    """The weights keep their real values. The rounding of the activations goes, so results change a little."""
    for each in graph.nested():
        if any(map(quantises_as_it_runs, each)):
            apply_rules(each, [_widen_weights, _inline_integer_layer, _skip_quantisation, *[_widen_table] * embeddings])


@rule(ops.Convolution, ops.FullyConnected, ops.MatMul, ops.Deferred)
def _widen_weights(op: Op, edit: Editor) -> Outcome:
    if not _hybrid_weights(op):
        return None
    x, weights, *bias = op.inputs
    real = edit.make.dequantize(weights) if weights.data is None else edit.make.constant(_real(weights))
    return edit.update(op, inputs=[x, real, *bias])


def _real(weights: Value) -> Array:
    return np.asarray(np.nan_to_num(dequantize(weights, weights.array)))


@rule(ops.Dequantize)
def _widen_table(op: ops.Dequantize, edit: Editor) -> Outcome:
    """These quantisers look an embedding up in integers, and then dequantise its rows."""
    source = op.input.producer
    while isinstance(source, ops.Identity):
        source = source.input.producer
    if (
        not isinstance(source, ops.Gather)
        or source.input.data is None
        or not (op.input.quant and op.input.q.per_tensor)
    ):
        return None
    table = edit.constant(source.input.name, dequantize(op.input, source.input.data))
    return edit.replace(op, source.clone([table, source.inputs[1]], source=None, name=""))


@rule(ops.Composite)
def _inline_integer_layer(op: ops.Composite, edit: Editor) -> Outcome:
    return inline_definition.apply(op, edit) if op.kind in _ONNX_OPERATORS else None


@rule(ops.DynamicQuantize)
def _skip_quantisation(op: ops.DynamicQuantize, edit: Editor) -> Outcome:
    """As if the scale were 1, the zero point 0, and nothing rounded."""
    stored, scale, zero_point = op.outputs
    layers = [_whole_layer(reader, zero_point, edit) for reader in _readers(stored)]
    ends = [each for value in op.outputs for each in _copies(value)]
    if not layers or None in layers or any(map(edit.is_output, ends)) or len(_readers(zero_point)) != len(layers):
        return Declined(f"{op.label} feeds more than integer layers whose sums become floats")
    for layer, cast in filter(None, layers):
        weights = edit.constant(layer.weights.name, centered(layer.weights, layer.weights.array, np.float32))
        edit.replace(cast, layer.clone([op.input, weights]))
    return edit.forward(scale, edit.constant(scale.name, np.float32(1)))


def _copies(value: Value) -> list[Value]:
    found = [value]
    for each in found:
        found += [op.output for op in each.uses if isinstance(op, ops.Identity)]
    return found


def _readers(value: Value) -> list[Op]:
    return [op for each in _copies(value) for op in each.uses if not isinstance(op, ops.Identity)]


def _whole_layer(layer: Op, zero_point: Value, edit: Editor) -> tuple[Weighted, ops.Cast] | None:
    """The layer and the cast of its sums, if between them only the zero point's share is subtracted."""
    if not isinstance(layer, Weighted) or layer.weights.data is None or len(layer.output.uses) != 1:
        return None
    [difference] = layer.output.readers
    if difference.kind != "sub" or not _derives_from(difference.inputs[1], zero_point):
        return None
    readers = _readers(difference.output)
    if len(readers) != 1 or any(map(edit.is_output, _copies(difference.output))):
        return None
    [cast] = readers
    return (layer, cast) if isinstance(cast, ops.Cast) and cast.output.dtype == np.float32 else None


def _derives_from(value: Value, origin: Value) -> bool:
    while value is not origin and value.producer is not None and value.producer.inputs:
        value = value.producer.inputs[-1]
    return value is origin
