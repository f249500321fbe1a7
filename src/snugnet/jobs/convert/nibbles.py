"""Weights of 4 bits. They are int8 through every rewrite, and are marked for packing only at the end."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from snugnet.consumers.onnx_runtime import TYPED_QUANTISERS_OPSET
from snugnet.errors import InputError
from snugnet.ir import Graph, Model, Value, ops
from snugnet.jobs.convert.stages import use_opset


def has_four_bit_weights(graph: Graph) -> bool:
    return any(value.quant is not None and value.quant.bits == 4 for value in graph.values())


def pack_weights(model: Model, opset: int | None) -> None:
    """Mark in place all weights that fit 4 bits, and whose readers take them so."""
    if model.format == "onnx":
        if opset is not None and opset < TYPED_QUANTISERS_OPSET:
            raise InputError(f"4-bit weights need ONNX's opset {TYPED_QUANTISERS_OPSET} or a later one")
        use_opset(model, opset or TYPED_QUANTISERS_OPSET)
    for value in model.graph.values():
        if _fits(value) and all(_takes_nibbles(op, value, model) for op in value.uses):
            value.type, value.source = replace(value.type, quant=replace(value.q, bits=4)), None


def _fits(value: Value) -> bool:
    if value.data is None or value.dtype != np.int8 or value.quant is None or any(value.quant.zero_points):
        return False
    return value.data.size > 0 and value.data.min() >= -8 and value.data.max() <= 7


def _takes_nibbles(op: ops.Op, value: Value, model: Model) -> bool:
    if model.format == "onnx" and isinstance(op, ops.Dequantize):
        return True
    is_weights = isinstance(op, ops.Conv | ops.FullyConnected) and op.weights is value
    return is_weights and (model.format == "onnx" or op.input.dtype == np.int8)
