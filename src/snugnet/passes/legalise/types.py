"""Operators in another type, with the same results."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Value, ops
from snugnet.passes.clamps import has_one_scale
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.spelling.signed import shifted, shifted_data

_FLOAT32 = np.finfo(np.float32)


def _signed(edit: Editor, value: Value) -> Value:
    """The same real values in int8."""
    quant = shifted(value.q)
    if value.data is not None:
        return edit.constant(value.name, shifted_data(value.data), quant)
    maker = value.producer
    if isinstance(maker, ops.Quantize) and maker.input.dtype == np.int8 and maker.input.quant == quant:
        return maker.input
    return edit.emit(ops.Quantize([value]), f"{value.name}/int8", dtype=np.int8, quant=quant)


@rule(ops.Transpose, ops.Binary)
def compute_in_int8(op: ops.Transpose | ops.Binary, edit: Editor) -> Outcome:
    """A transpose and a PReLU see only a value's distance from its zero point."""
    tensors = (*op.inputs, op.output)
    if op.kind not in ("transpose", "prelu") or not all(v.dtype == np.uint8 and has_one_scale(v) for v in tensors):
        return None
    twin = op.clone([_signed(edit, value) for value in op.inputs], name="", source=None)
    result = edit.emit(twin, f"{op.output.name}/int8", dtype=np.int8, quant=shifted(op.output.q))
    return edit.replace(op, ops.Quantize([result]))


@rule(ops.Quantize)
def skip_change_of_sign(op: ops.Quantize, edit: Editor) -> Outcome:
    """Going between int8 and uint8 loses nothing, so what follows can read the tensor from before."""
    source = op.input
    while isinstance(source.producer, ops.View):
        source = source.producer.input
    first = source.producer
    if not isinstance(first, ops.Quantize) or {first.input.dtype.name, source.dtype.name} != {"int8", "uint8"}:
        return None
    signed, unsigned = sorted((first.input, source), key=lambda value: value.dtype.name)
    if not (has_one_scale(unsigned) and signed.quant == shifted(unsigned.q) and op.input.type.is_static):
        return None
    return edit.update(op, input=edit.builder(op).as_shape(first.input, op.input.sizes))


@rule(ops.ArgReduce)
def rank_stored_values(op: ops.ArgReduce, edit: Editor) -> Outcome:
    """Dequantising keeps the order of 8-bit values, and keeps them apart."""
    maker = op.input.producer
    if not isinstance(maker, ops.Dequantize) or maker.input.dtype.itemsize != 1 or not has_one_scale(maker.input):
        return None
    stored = maker.input
    if not _FLOAT32.tiny < stored.q.scale < _FLOAT32.max / 256:
        return None
    # TFLite Micro has no uint8 form.
    return edit.update(op, input=_signed(edit, stored) if stored.dtype == np.uint8 else stored)
