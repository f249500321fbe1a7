"""Operators that copy, select and reorder cells."""

from __future__ import annotations

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes
from snugnet.formats.tflite.entry import INT32_MAX, Entry, integers, require
from snugnet.formats.tflite.node import Node
from snugnet.formats.tflite.vocabulary import (
    MIRROR_MODES,
    TYPE_CODES,
)
from snugnet.ir import Array, Op, Value, ops
from snugnet.ir.ops.movement import Range


@decodes("PAD", inputs=(2, 3), needs=(1, 2))
@decodes("PADV2", inputs=(2, 3), needs=(1, 2), options="PadV2Options")
def _decode_pad(node: Node) -> Op:
    quant = node.results[0].quant
    fill = node.scalar(2) if len(node.inputs) > 2 else quant.zero_points[0] if quant else 0
    return ops.Pad([node.inputs[0]], widths=node.pairs(1, len(node.shape())), fill=fill)


@decodes("MIRROR_PAD", inputs=2, needs=(1,))
def _decode_mirror_pad(node: Node) -> Op:
    if node.options["mode"] not in range(len(MIRROR_MODES)):
        node.fail("its mode is neither REFLECT nor SYMMETRIC")
    return ops.Pad([node.inputs[0]], widths=node.pairs(1, len(node.shape())), mode=MIRROR_MODES[node.options["mode"]])


@decodes("RESHAPE", inputs=(1, 2), needs=(1,))
def _decode_reshape(node: Node) -> Op:
    if len(node.inputs) > 1 and len(node.shape(1)) == 1 and node.inputs[1].dtype == np.int32:
        return ops.Reshape([node.inputs[0]], shape=node.integers(1))
    shape = node.options["new_shape"]
    # TFLite Micro reads only the output's shape, so files made for it may give no other.
    if shape is None and node.results[0].is_static:
        shape = node.results[0].shape
    # Old files write a scalar's shape as [0].
    return ops.Reshape([node.inputs[0]], shape=() if shape in (None, (0,)) else shape)


@decodes("SQUEEZE")
def _decode_squeeze(node: Node) -> Op:
    return ops.Squeeze(list(node.inputs), axes=node.axes(node.options["squeeze_dims"] or ()) or None)


@decodes("EXPAND_DIMS", inputs=2, needs=(1,))
def _decode_expand_dims(node: Node) -> Op:
    return ops.Unsqueeze([node.inputs[0]], axes=(node.axis(node.integers(1, 1)[0], added=1),))


@decodes("TRANSPOSE", inputs=2, needs=(1,))
def _decode_transpose(node: Node) -> Op:
    return ops.Transpose([node.inputs[0]], order=tuple(map(node.axis, node.integers(1))))


@decodes("CONCATENATION", inputs=(1, None))
def _decode_concatenation(node: Node) -> Op:
    return ops.Concat(list(node.inputs), axis=node.axis(node.options["axis"]), activation=node.activation)


@decodes("PACK", inputs=(1, None))
def _decode_pack(node: Node) -> Op:
    return ops.Stack(list(node.inputs), axis=node.axis(node.options["axis"], added=1))


@decodes("UNPACK")
def _decode_unpack(node: Node) -> Op:
    return ops.Split(list(node.inputs), axis=node.axis(node.options["axis"]), parts=len(node.results), squeeze=True)


@decodes("SPLIT", inputs=2, needs=(0,))
def _decode_split(node: Node) -> Op:
    axis, parts = node.axis(node.integers(0, 1)[0], position=1), len(node.results)
    size = node.shape(1)[axis]
    if isinstance(size, int) and size % parts:
        node.fail(f"cannot split an axis of {size} into {parts} equal parts")
    return ops.Split([node.inputs[1]], axis=axis, parts=parts)


@decodes("SPLIT_V", inputs=3, needs=(1, 2))
def _decode_split_v(node: Node) -> Op:
    axis, parts = node.axis(node.integers(2, 1)[0]), node.integers(1, len(node.results))
    if parts.count(-1) == 1:
        size = node.shape()[axis]
        if not isinstance(size, int):
            raise UnsupportedError("one part takes the rest of an axis whose size is not known")
        rest = size - sum(parts) - 1
        parts = tuple(rest if part == -1 else part for part in parts)
    return ops.Split([node.inputs[0]], axis=axis, parts=parts)


@decodes("SLICE", inputs=3, needs=(1, 2))
def _decode_slice(node: Node) -> Op:
    shape = node.shape()
    ranges: list[Range] = []
    for size, start, length in zip(shape, node.integers(1, len(shape)), node.integers(2, len(shape)), strict=True):
        if start < 0 or length < -1 or (isinstance(size, int) and start + max(length, 0) > size):
            node.fail(f"it cannot take {length} cells from cell {start} of an axis of {size}")
        ranges.append((start, None if length == -1 else start + length, 1))
    return ops.Slice([node.inputs[0]], ranges=tuple(ranges))


@decodes("STRIDED_SLICE", inputs=4, needs=(1, 2, 3))
def _decode_strided_slice(node: Node) -> Op:
    starts = node.integers(1)
    stops, steps = node.integers(2, len(starts)), node.integers(3, len(starts))

    def marked(mask: str, entry: int) -> bool:
        return bool(node.options[f"{mask}_mask"] >> entry & 1)

    rank = len(node.shape())
    named = sum(not marked("ellipsis", entry) and not marked("new_axis", entry) for entry in range(len(starts)))
    whole: Range = (None, None, 1)
    ranges: list[Range] = []
    squeeze: list[int] = []
    unsqueeze: list[int] = []
    for entry, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if marked("ellipsis", entry):
            ranges += [whole] * (rank - named)
        elif marked("new_axis", entry):
            unsqueeze.append(len(ranges) - len(squeeze) + len(unsqueeze))
        elif marked("shrink_axis", entry):
            cell = start if not marked("begin", entry) else 0 if step > 0 else -1
            squeeze.append(len(ranges))
            ranges.append((cell, cell + 1 or None, 1))
        else:
            stop += start if node.options["offset"] else 0
            ranges.append((None if marked("begin", entry) else start, None if marked("end", entry) else stop, step))
    ranges += [whole] * (rank - len(ranges))
    return ops.Slice([node.inputs[0]], ranges=tuple(ranges), squeeze=tuple(squeeze), unsqueeze=tuple(unsqueeze))


@decodes("REVERSE_V2", inputs=2, needs=(1,))
def _decode_reverse(node: Node) -> Op:
    axes = node.axes(node.integers(1))
    ranges = tuple((None, None, -1 if axis in axes else 1) for axis in range(len(node.shape())))
    return ops.Slice([node.inputs[0]], ranges=ranges)


@decodes("GATHER", inputs=2)
def _decode_gather(node: Node) -> Op:
    batch_dims = node.options["batch_dims"]
    batch_dims += len(node.shape(1)) if batch_dims < 0 else 0
    return ops.Gather(list(node.inputs), axis=node.axis(node.options["axis"]), batch_dims=batch_dims)


@decodes("GATHER_ND", inputs=2)
def _decode_gather_nd(node: Node) -> Op:
    return ops.GatherNd(list(node.inputs))


@decodes("TILE", inputs=2, needs=(1,))
def _decode_tile(node: Node) -> Op:
    return ops.Tile([node.inputs[0]], repeats=node.integers(1))


@decodes("BROADCAST_TO", inputs=2, needs=(1,))
def _decode_broadcast_to(node: Node) -> Op:
    return ops.Expand([node.inputs[0]], shape=node.integers(1))


@decodes("FILL", inputs=2, needs=(0, 1))
def _decode_fill(node: Node) -> Op:
    return ops.Fill([], shape=node.integers(0), value=node.scalar(1))


@decodes("RANGE", inputs=3, needs=(0, 1, 2))
def _decode_range(node: Node) -> Op:
    if node.results[0].dtype.kind != "i":
        raise UnsupportedError("it counts in floating point")
    start, stop, step = (node.integers(position, 1)[0] for position in range(3))
    if step == 0:
        node.fail("its step is 0")
    return ops.Fill([], shape=(max(-((start - stop) // step), 0),), value=start, step=step)


@encodes(ops.Pad)
def _encode_pad(op: ops.Pad) -> Entry:
    require(all(min(pair) >= 0 for pair in op.widths), "TFLite's pads cannot crop")
    operands: list[Value | Array] = [op.input, integers(op.widths).reshape(-1, 2)]
    if op.mode != "constant":
        require(op.mode in MIRROR_MODES, f"TFLite has no {op.mode} padding")
        for size, pair in zip(op.input.shape or (), op.widths, strict=False):
            fits = not isinstance(size, int) or max(pair) <= max(size - (op.mode == "reflect"), 0)
            require(fits, "TFLite mirrors an axis only once")
        return Entry("MIRROR_PAD", operands, {"mode": MIRROR_MODES.index(op.mode)})
    if op.fill == op.output.real_zero:
        return Entry("PAD", operands)
    return Entry("PADV2", [*operands, _number(op.output, op.fill, "fill")])


def _number(like: Value, number: float, role: str) -> Value:
    return Value.constant(f"{like.name}/{role}", np.array(number).astype(like.dtype), like.quant)


@encodes(ops.View, ops.Identity)
def _encode_view(op: Op) -> Entry:
    shape = op.output.type.open_shape
    if isinstance(op, ops.Reshape) and not (op.copy_zeros and 0 in op.shape):
        shape = op.shape
    elif isinstance(op, ops.Squeeze) and op.axes != ():
        return Entry("SQUEEZE", op.inputs, {"squeeze_dims": op.axes or ()})
    elif isinstance(op, ops.Unsqueeze) and len(op.axes) == 1:
        return Entry("EXPAND_DIMS", [op.input, integers(op.axes[0])])
    sizes = [size if isinstance(size, int) else -1 for size in shape or ()]
    if shape is not None and sizes.count(-1) <= 1:
        return Entry("RESHAPE", [op.input, integers(sizes)], {"new_shape": tuple(sizes)})
    require(isinstance(op, ops.Identity) and shape is not None, "more than one of its output's sizes is not fixed")
    return _encode_slice(ops.Slice(op.inputs, ranges=((None, None, 1),) * len(sizes)))


@encodes(ops.Transpose)
def _encode_transpose(op: ops.Transpose) -> Entry:
    return Entry("TRANSPOSE", [op.input, integers(op.order)])


@encodes(ops.Concat)
def _encode_concat(op: ops.Concat) -> Entry:
    rescales = any(value.quant != op.output.quant for value in op.inputs)
    require(not rescales or op.output.dtype == np.uint8, f"TFLite does not rescale the {op.output.dtype} that it joins")
    require(op.activation is ops.Activation.NONE, "runtimes apply no activation to a concatenation")
    return Entry("CONCATENATION", op.inputs, {"axis": op.axis})


@encodes(ops.Stack)
def _encode_stack(op: ops.Stack) -> Entry:
    return Entry("PACK", op.inputs, {"values_count": len(op.inputs), "axis": op.axis})


@encodes(ops.Split)
def _encode_split(op: ops.Split) -> Entry:
    if op.squeeze:
        return Entry("UNPACK", op.inputs, {"num": op.count, "axis": op.axis})
    size = op.input.shape[op.axis] if op.input.shape else None
    lengths = op.lengths(size) if isinstance(size, int) else op.parts
    if isinstance(lengths, int) or len(set(lengths)) == 1:
        return Entry("SPLIT", [integers(op.axis), op.input], {"num_splits": op.count})
    return Entry("SPLIT_V", [op.input, integers(lengths), integers(op.axis)], {"num_splits": op.count})


@encodes(ops.Slice)
def _encode_slice(op: ops.Slice) -> Entry:
    shape = op.input.type.open_shape or (None,) * len(op.ranges)
    entries: list[tuple[Range, str]] = []
    for axis, (size, bounds) in enumerate(zip(shape, op.ranges, strict=True)):
        squeezed = axis in op.squeeze
        if isinstance(size, int):
            start, stop, step = slice(*bounds).indices(size)
            empty = not range(start, stop, step)
            bounds = (0, 0, 1) if empty else (start, None if stop < 0 else stop, step)
        if squeezed:
            cell = bounds[0] if bounds[0] is not None else 0 if bounds[2] > 0 else -1
            bounds = (cell, cell + 1, 1)
        entries.append((bounds, "shrink_axis_mask" if squeezed else ""))
    for axis in sorted(op.unsqueeze):
        kept = [at for at, (_, mask) in enumerate(entries) if mask != "shrink_axis_mask"]
        entries.insert([*kept, len(entries)][axis], ((0, 0, 1), "new_axis_mask"))

    options = dict.fromkeys(
        ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "offset"), 0
    )
    for at, ((first, last, _), mask) in enumerate(entries):
        for name in (mask, "begin_mask" * (first is None), "end_mask" * (last is None)):
            if name:
                options[name] |= 1 << at
    columns = ([min(max(bounds[n] or 0, -INT32_MAX), INT32_MAX) for bounds, _ in entries] for n in range(3))
    return Entry("STRIDED_SLICE", [op.input, *map(integers, columns)], options)


@encodes(ops.Gather)
def _encode_gather(op: ops.Gather) -> Entry:
    indices = op.inputs[1]
    if indices.data is not None and (indices.data < 0).any():
        size = op.input.shape[op.axis] if op.input.shape else None
        if not isinstance(size, int):
            raise UnsupportedError("TFLite's indices do not count from the end")
        indices = Value.constant(indices.name, np.where(indices.data < 0, indices.data + size, indices.data))
    return Entry("GATHER", [op.input, indices], {"axis": op.axis, "batch_dims": op.batch_dims})


@encodes(ops.Tile)
def _encode_tile(op: ops.Tile) -> Entry:
    return Entry("TILE", [op.input, integers(op.repeats)])


@encodes(ops.Expand)
def _encode_expand(op: ops.Expand) -> Entry:
    return Entry("BROADCAST_TO", [op.input, integers(op.output.sizes)])


@encodes(ops.ShapeOf)
def _encode_shape_of(op: ops.ShapeOf) -> Entry:
    require((op.start, op.stop) == (0, None), "TFLite's SHAPE gives every size")
    return Entry("SHAPE", op.inputs, {"out_type": TYPE_CODES[op.output.dtype]})


@encodes(ops.Fill)
def _encode_fill(op: ops.Fill) -> Entry:
    if not op.step:
        return Entry("FILL", [integers(op.shape), _number(op.output, op.value, "fill")])
    require(len(op.shape) == 1 and op.output.dtype.kind == "i", "TFLite's RANGE is exact only for a vector of integers")
    numbers = {"start": op.value, "limit": op.value + op.shape[0] * op.step, "step": op.step}
    return Entry("RANGE", [_number(op.output, number, role) for role, number in numbers.items()])


@encodes(ops.GatherNd)
def _encode_gather_nd(op: ops.GatherNd) -> Entry:
    return Entry("GATHER_ND", op.inputs)
