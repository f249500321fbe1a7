"""Operators that copy cells, change shapes or make tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import numpy_helper

from snugnet.formats.onnx.encoders.emitter import Emitter, Refusal, encodes, flag, indices
from snugnet.formats.onnx.encoders.window import unpaired
from snugnet.ir import Value, ops
from snugnet.ir.ops.movement import Range

_END = 2**63 - 1


@encodes(ops.Identity)
def _identity(op: ops.Identity, out: Emitter) -> None:
    out.add("Identity", op.input, to=op.output)


@encodes(ops.Pad)
def _pad(op: ops.Pad, out: Emitter) -> None:
    if op.mode == "symmetric" or (op.mode == "wrap" and out.opset < 19):
        raise Refusal(f"Pad has no mode {op.mode} in ONNX's opset {out.opset}")
    amounts, filled = unpaired(op.widths), op.mode == "constant" and (op.fill != 0 or math.copysign(1, op.fill) < 0)
    # Early opsets pad only floats, and ONNX Runtime pads no 16-bit integers. Float32 holds them exactly.
    dtype = op.input.dtype
    widened = dtype.kind != "f" and (dtype.itemsize == 2 or (dtype.itemsize == 1 and out.opset < 11))
    x, y = (out.as_dtype(op.input, np.float32), out.scratch(np.float32)) if widened else (op.input, op.output)
    if out.opset < 11:
        out.add("Pad", x, to=y, pads=amounts, mode=op.mode, value=float(op.fill) if filled else None)
    else:
        out.add("Pad", x, indices(amounts), np.array(op.fill, x.dtype) if filled else None, to=y, mode=op.mode)
    if widened:
        out.cast(y, op.output)


@encodes(ops.Transpose)
def _transpose(op: ops.Transpose, out: Emitter) -> None:
    out.add("Transpose", op.input, to=op.output, perm=op.order or None)


@encodes(ops.Concat)
def _concat(op: ops.Concat, out: Emitter) -> None:
    out.add("Concat", *op.inputs, to=op.output, axis=op.axis)


def _squeezed(out: Emitter, value: Value, axes: Sequence[int] | None, to: Value | None) -> Value:
    if axes is not None and not axes:
        return out.add("Identity", value, to=to)
    return out.add_with_list("Squeeze", value, "axes", axes, since=13, to=to)


def _unsqueezed(out: Emitter, value: Value, axes: Sequence[int], to: Value | None) -> Value:
    if not axes:
        return out.add("Identity", value, to=to)
    return out.add_with_list("Unsqueeze", value, "axes", sorted(axes), since=13, to=to)


@encodes(ops.Squeeze)
def _squeeze(op: ops.Squeeze, out: Emitter) -> None:
    _squeezed(out, op.input, op.axes, op.output)


@encodes(ops.Unsqueeze)
def _unsqueeze(op: ops.Unsqueeze, out: Emitter) -> None:
    _unsqueezed(out, op.input, op.axes, op.output)


@encodes(ops.Stack)
def _stack(op: ops.Stack, out: Emitter) -> None:
    out.add("Concat", *(_unsqueezed(out, value, [op.axis], None) for value in op.inputs), to=op.output, axis=op.axis)


@encodes(ops.Split)
def _split(op: ops.Split, out: Emitter) -> None:
    parts = [out.scratch(value.dtype) for value in op.outputs] if op.squeeze else op.outputs
    shape = op.input.type.open_shape
    size = None if shape is None else shape[op.axis]
    lengths = op.lengths(size) if isinstance(size, int) else None if isinstance(op.parts, int) else op.parts
    count = op.count if lengths is None and out.opset >= 18 else None
    out.add_with_list("Split", op.input, "split", lengths, since=13, to=parts, axis=op.axis, num_outputs=count)
    for part, final in zip(parts, op.outputs, strict=True):
        if part is not final:
            _squeezed(out, part, [op.axis], final)


def _sliced(out: Emitter, value: Value, ranges: Sequence[Range], to: Value | None) -> Value:
    cuts = {axis: cut for axis, cut in enumerate(ranges) if cut not in ((None, None, 1), (0, None, 1))}
    if not cuts:
        return value if to is None else out.add("Identity", value, to=to)
    starts, ends, steps = [], [], []
    for axis, (start, stop, step) in cuts.items():
        size = (value.type.open_shape or [None] * len(ranges))[axis]
        if step < 0 and start is not None and isinstance(size, int) and start < -size:
            start, stop, step = 0, 0, 1  # Python takes nothing here, and ONNX would take the first cell.
        starts.append((0 if step > 0 else -1) if start is None else start)
        ends.append((_END if step > 0 else -_END) if stop is None else stop)
        steps.append(step)
    strided = set(steps) != {1}
    if out.opset < 10:
        return out.add(
            "Slice", value, to=to, starts=starts, ends=ends, axes=list(cuts), steps=steps if strided else None
        )
    return out.add(
        "Slice", value, *map(indices, (starts, ends, list(cuts))), indices(steps) if strided else None, to=to
    )


@encodes(ops.Slice)
def _slice(op: ops.Slice, out: Emitter) -> None:
    value = _sliced(out, op.input, op.ranges, None if op.squeeze or op.unsqueeze else op.output)
    if op.squeeze:
        value = _squeezed(out, value, op.squeeze, None if op.unsqueeze else op.output)
    if op.unsqueeze:
        _unsqueezed(out, value, op.unsqueeze, op.output)


@encodes(ops.Gather)
def _gather(op: ops.Gather, out: Emitter) -> None:
    if op.batch_dims:
        raise Refusal("ONNX's Gather has no batch axes")
    out.add("Gather", *op.inputs, to=op.output, axis=op.axis)


@encodes(ops.GatherNd)
def _gather_nd(op: ops.GatherNd, out: Emitter) -> None:
    out.add("GatherND", op.input, out.as_dtype(op.inputs[1], np.int64), to=op.output)


@encodes(ops.Tile)
def _tile(op: ops.Tile, out: Emitter) -> None:
    out.add("Tile", op.input, indices(op.repeats), to=op.output)


@encodes(ops.Expand)
def _expand(op: ops.Expand, out: Emitter) -> None:
    out.add("Expand", op.input, indices(op.shape), to=op.output)


@encodes(ops.Reshape)
def _reshape(op: ops.Reshape, out: Emitter) -> None:
    out.add("Reshape", op.input, indices(op.shape), to=op.output, allowzero=flag(0 in op.shape and not op.copy_zeros))


@encodes(ops.Flatten)
def _flatten(op: ops.Flatten, out: Emitter) -> None:
    out.add("Flatten", op.input, to=op.output, axis=op.axis)


@encodes(ops.ShapeOf)
def _shape(op: ops.ShapeOf, out: Emitter) -> None:
    sizes = op.output if op.output.dtype == np.int64 else out.scratch(np.int64)
    if out.opset >= 15 or (op.start, op.stop) == (0, None):
        out.add("Shape", op.input, to=sizes, start=op.start or None, end=op.stop)
    else:
        _sliced(out, out.add("Shape", op.input, to=out.scratch(np.int64)), [(op.start, op.stop, 1)], sizes)
    if sizes is not op.output:
        out.cast(sizes, op.output)


@encodes(ops.Fill)
def _fill(op: ops.Fill, out: Emitter) -> None:
    dtype, count = op.output.dtype, math.prod(op.shape)
    if not op.step and out.opset >= 9:
        value = numpy_helper.from_array(np.full(1, op.value, dtype))
        out.add("ConstantOfShape", indices(op.shape), to=op.output, value=value)
    elif op.step and len(op.shape) == 1 and dtype.kind == "i" and out.supports("Range", dtype):
        out.add("Range", *(np.array(n, dtype) for n in (op.value, op.value + count * op.step, op.step)), to=op.output)
    else:
        out.add("Identity", (op.value + np.arange(count) * op.step).astype(dtype).reshape(op.shape), to=op.output)
