"""Equal forms for what ONNX Runtime refuses or gets wrong. `consumers.onnx_runtime` says what that is."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.consumers.onnx_runtime import (
    drops_a_window,
    is_moved_after_dequantising,
    miscounted_windows,
    missing_kernel,
    saturating_sums,
    stored,
    typed_quantiser,
)
from snugnet.ir import Op, Quant, Value, ops
from snugnet.passes.clamps import split_activation
from snugnet.passes.engine import Editor, Outcome, Rule, rule
from snugnet.passes.operands import restored


def _unsigned(quant: Quant) -> Quant:
    return replace(quant, zero_points=tuple(point + 128 for point in quant.zero_points))


@rule(ops.Conv, ops.FullyConnected, ops.MatMul)
def unsigned_factor(op: Op, edit: Editor) -> Outcome:
    """Products with a uint8 on the right are summed exactly on every CPU."""
    factor = op.inputs[1]
    source = stored(factor)
    if source.quant is None or source.dtype != np.int8 or stored(op.input).quant is None:
        return None
    if saturating_sums(op):
        unsigned = restored(edit, factor, source.array.view(np.uint8) ^ np.uint8(128), _unsigned(source.quant))
    elif factor.data is None and factor is source and source.quant.per_tensor:
        conversion = ops.Quantize([factor], rounding=ops.Rounding.FLOAT)
        unsigned = edit.emit(conversion, f"{factor.name}_unsigned", dtype=np.uint8, quant=_unsigned(source.quant))
    else:
        return None
    return edit.update(op, inputs=[op.input, unsigned, *op.inputs[2:]], rounding=ops.Rounding.FLOAT)


@rule(Op)
def compute_in_float32(op: Op, edit: Editor) -> Outcome:
    """The operators that lack a narrow type only choose among values, all of which float32 holds."""
    if not missing_kernel(op) or op.inputs[-1].dtype.itemsize > 2 or getattr(op, "mode", "") == "linear":
        return None
    make, first = edit.builder(op), int(isinstance(op, ops.Select))

    def widened(value: Value) -> Value:
        return make.dequantize(value) if value.quant else edit.emit(ops.Cast([value]), value.name, dtype=np.float32)

    wide = op.clone([*op.inputs[:first], *map(widened, op.inputs[first:])])
    if isinstance(op, ops.ArgReduce):
        return edit.replace(op, wide)
    result = edit.emit(wide, f"{op.output.name}_float", dtype=np.float32)
    return edit.replace(op, (ops.Quantize if op.output.quant else ops.Cast)([result], rounding=op.rounding))


@rule(ops.FullyConnected)
def rows_as_matrix(op: ops.FullyConnected, edit: Editor) -> Outcome:
    """Otherwise the file, or ONNX Runtime itself, reshapes the dequantised input."""
    shape, result = op.input.type.open_shape, op.output.type.open_shape
    if stored(op.input).quant is None or shape is None or result is None or not op.weights.type.is_static:
        return None
    depth = op.weights.sizes[0 if op.transposed else 1]
    sizes = tuple(size if isinstance(size, int) else -1 for size in result)
    if shape[1:] == (depth,) or sizes.count(-1) > 1 or 0 in sizes:
        return None
    make = edit.builder(op)
    rows = make.emit(op.clone([make.reshape(op.input, (-1, depth)), *op.inputs[1:]], keep_dims=False), op.output)
    return make.finish(make.reshape(rows, sizes) if op.keep_dims else rows)


@rule(ops.MatMul)
def transpose_stored_values(op: ops.MatMul, edit: Editor) -> Outcome:
    flags = ("transpose_left", "transpose_right")
    for position, (value, flag) in enumerate(zip(op.inputs, flags, strict=True)):
        rank = value.type.rank or 0
        if getattr(op, flag) and rank >= 2 and value.data is None and stored(value).quant is not None:
            inputs = list(op.inputs)
            inputs[position] = edit.builder(op).transpose(value, (*range(rank - 2), rank - 1, rank - 2))
            changes: dict[str, Any] = {flag: False}
            return edit.update(op, inputs=inputs, **changes)
    return None


@rule(ops.View, ops.Transpose, ops.Slice, ops.MaxPool)
def move_before_dequantising(op: Op, edit: Editor) -> Outcome:
    if stored(op.input).dtype == np.int8 and (outcome := split_activation(op, edit)):
        return outcome
    dequantize = op.input.producer
    if dequantize is None or not is_moved_after_dequantising(op):
        return None
    moved = edit.emit(op.clone([dequantize.input]), f"{op.output.name}_quantised")
    return edit.replace(op, dequantize.clone([moved], name=""))


@rule(ops.MaxPool, ops.AveragePool)
def pool_in_floor_mode(op: ops.Pool, edit: Editor) -> Outcome:
    """With pads that reach exactly to the end of the last window."""
    if not drops_a_window(op) or isinstance(op.padding, ops.Same):
        return None
    sizes, counts = op.split(op.input.shape or ())[1], op.split(op.output.shape or ())[1]
    pads = []
    for size, count, span, stride, (before, after) in zip(sizes, counts, op.spans, op.strides, op.padding, strict=True):
        if not isinstance(size, int) or not isinstance(count, int):
            return None
        pads.append((before, max((count - 1) * stride + span - before - size, 0)))
        if op.count_pads and pads[-1][1] > after:
            return None
    if any(after >= taps for (_, after), taps in zip(pads, op.window, strict=True)):
        return None
    return edit.update(op, padding=tuple(pads), ceil_mode=False)


@rule(ops.View, ops.Transpose, ops.Slice, ops.Pool)
def suit_onnx_runtime(op: Op, edit: Editor) -> Outcome:
    """For a file that keeps its own operators, only what ONNX Runtime would refuse in its opset."""
    if typed_quantiser(op):
        return move_before_dequantising.apply(op, edit)
    return pool_in_floor_mode.apply(op, edit) if isinstance(op, ops.Pool) and miscounted_windows(op) else None


ONNX_RUNTIME_RULES: list[Rule[Any]] = [
    compute_in_float32,
    rows_as_matrix,
    transpose_stored_values,
    move_before_dequantising,
    unsigned_factor,
    pool_in_floor_mode,
]
