"""Weights of 4 bits. They are int8 through every rewrite, and are marked for packing only at the end."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from snugnet.consumers.onnx_runtime import TYPED_QUANTISERS_OPSET
from snugnet.errors import InputError
from snugnet.ir import Graph, Model, Value, ops
from snugnet.jobs.convert.stages import use_opset
from snugnet.passes.engine import Editor, Outcome, apply_rules, rule


def has_four_bit_weights(graph: Graph) -> bool:
    return any(value.quant is not None and value.quant.bits == 4 for value in graph.values())


def pack_weights(model: Model, opset: int | None) -> None:
    """Mark in place all weights that fit 4 bits, for a writer to pack where their readers take them so."""
    if model.format == "onnx":
        if opset is not None and opset < TYPED_QUANTISERS_OPSET:
            raise InputError(f"4-bit weights need ONNX's opset {TYPED_QUANTISERS_OPSET} or a later one")
        use_opset(model, opset or TYPED_QUANTISERS_OPSET)
    else:
        apply_rules(model.graph, [as_convolution])
    for value in model.graph.values():
        if _fits(value) and all(_is_weights_of(op, value) for op in value.uses):
            value.type, value.source = replace(value.type, quant=replace(value.q, bits=4)), None


def _fits(value: Value) -> bool:
    if value.data is None or value.dtype != np.int8 or value.quant is None or any(value.quant.zero_points):
        return False
    return value.data.size > 0 and value.data.min() >= -8 and value.data.max() <= 7


def _is_weights_of(op: ops.Op, value: Value) -> bool:
    return isinstance(op, ops.Dequantize) or (isinstance(op, ops.Conv | ops.FullyConnected) and op.weights is value)


@rule(ops.FullyConnected)
def as_convolution(op: ops.FullyConnected, edit: Editor) -> Outcome:
    """TFLite Micro takes 4-bit weights with a scale for each channel only there. The arithmetic is the same."""
    weights = op.weights
    if not _fits(weights) or weights.q.per_tensor or op.input.dtype != np.int8 or op.transposed:
        return None
    if not op.input.type.is_static or op.input.type.resizable:
        return None
    make, (units, depth) = edit.builder(op), weights.sizes
    filters = edit.constant(weights.name, weights.array.reshape(units, 1, 1, depth), weights.quant)
    rows = make.as_shape(op.input, (1, 1, math.prod(op.input.sizes) // depth, depth))
    result = make.emit(ops.Conv([rows, filters, *op.inputs[2:]], activation=op.activation), op.output)
    return make.finish(make.as_shape(result, op.output.sizes))
