"""Operators that copy cells, change shapes or make tensors."""

from __future__ import annotations

import numpy as np
from onnx import AttributeProto, numpy_helper

from snugnet.formats.onnx.decoders.node import Node, NotModelled, decodes
from snugnet.formats.onnx.decoders.window import paired
from snugnet.formats.onnx.payloads import Payloads
from snugnet.formats.onnx.tensors import PLAIN_DTYPES, array_of
from snugnet.ir import Dim, Op, ops
from snugnet.ir.ops.movement import Range

# Exporters write this or more for "to the end".
_FAR = 2**31 - 1


@decodes("Identity", selects=True)
def _identity(node: Node) -> Op:
    return ops.Identity(node.operands(0))


@decodes("Dropout", settings=1)
def _dropout(node: Node) -> Op:
    node.ignore("ratio", "seed")
    if node.scalar(2, False):
        raise NotModelled("it is in training mode")
    return ops.Identity(node.operands(0))


def _distinct_axes(node: Node, listed: tuple[int, ...]) -> list[int]:
    axes = [node.from_front(axis) for axis in listed]
    if len(set(axes)) != len(axes) or not set(axes) <= set(range(node.rank())):
        node.fail(f"axes {list(listed)} do not suit a tensor of rank {node.rank()}")
    return axes


@decodes("Pad", settings=1, selects=True)
def _pad(node: Node) -> Op:
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    amounts = node.required("pads", 1, since=11)
    fill = node.real("value", 0) if node.opset < 11 else node.scalar(2, 0) if mode == "constant" else 0
    if node.has(3):
        axes = _distinct_axes(node, node.index_list(3))
        listed = dict(zip(axes, paired(node, amounts, len(axes)), strict=True))
        widths = tuple(listed.get(axis, (0, 0)) for axis in range(node.rank()))
    else:
        widths = paired(node, amounts, len(amounts) // 2)
    return ops.Pad(node.operands(0), widths=widths, fill=fill if mode == "constant" else 0, mode=mode)


@decodes("Transpose", selects=True)
def _transpose(node: Node) -> Op:
    return ops.Transpose(node.operands(0), order=node.integers("perm", ()) or tuple(reversed(range(node.rank()))))


@decodes("Concat", selects=True)
def _concat(node: Node) -> Op:
    return ops.Concat(node.operands(*range(len(node.inputs))), axis=node.from_front(node.integer("axis")))


@decodes("Split", settings=1, selects=True)
def _split(node: Node) -> Op:
    parts = node.setting("split", 1, since=13) or node.integer("num_outputs", len(node.proto.output))
    op = ops.Split(node.operands(0), axis=node.from_front(node.integer("axis", 0)), parts=parts)
    if op.count != len(node.proto.output):
        node.fail(f"it has {op.count} parts and {len(node.proto.output)} outputs")
    return op


@decodes("Slice", settings=1, selects=True)
def _slice(node: Node) -> Op:
    starts, ends = node.required("starts", 1, since=10), node.required("ends", 2, since=10)
    axes = _distinct_axes(node, node.setting("axes", 3, since=10) or tuple(range(len(starts))))
    steps = node.setting("steps", 4, since=10) or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        node.fail("its starts, ends, axes and steps differ in length")
    ranges: list[Range] = [(None, None, 1)] * node.rank()
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        ranges[axis] = _range(start, end, step, node.shape()[axis])
    return ops.Slice(node.operands(0), ranges=tuple(ranges))


def _range(start: int, end: int, step: int, size: Dim) -> Range:
    if step >= 0:
        return start, None if end >= _FAR else end, step
    if end >= _FAR:
        raise NotModelled("runtimes disagree on a backward slice that ends beyond the last cell")
    # Going backwards, ONNX moves a start that lies before the first cell onto it, and Python does not.
    if start < -1 and not isinstance(size, int):
        raise NotModelled("it slices backwards from a cell that may not exist")
    if isinstance(size, int) and start < -size:
        start = 0
    return start, None if end <= -_FAR else end, step


@decodes("Gather", selects=True)
def _gather(node: Node) -> Op:
    return ops.Gather(node.operands(0, 1), axis=node.from_front(node.integer("axis", 0)))


@decodes("GatherND", selects=True)
def _gather_nd(node: Node) -> Op:
    if node.integer("batch_dims", 0):
        raise NotModelled("it has batch axes")
    return ops.GatherNd(node.operands(0, 1))


@decodes("Tile", settings=1, selects=True)
def _tile(node: Node) -> Op:
    return ops.Tile(node.operands(0), repeats=node.index_list(1))


@decodes("Expand", settings=1, selects=True)
def _expand(node: Node) -> Op:
    return ops.Expand(node.operands(0), shape=node.index_list(1))


@decodes("Reshape", settings=1, selects=True)
def _reshape(node: Node) -> Op:
    shape = node.index_list(1)
    return ops.Reshape(node.operands(0), shape=shape, copy_zeros=not node.flag("allowzero") and 0 in shape)


@decodes("Flatten", selects=True)
def _flatten(node: Node) -> Op:
    return ops.Flatten(node.operands(0), axis=node.from_front(node.integer("axis", 1)))


@decodes("Squeeze", settings=1, selects=True)
def _squeeze(node: Node) -> Op:
    axes = node.setting("axes", 1, since=13)
    if axes == ():
        raise NotModelled("runtimes disagree on an empty list of axes")
    return ops.Squeeze(node.operands(0), axes=axes and tuple(sorted({node.from_front(axis) for axis in axes})))


@decodes("Unsqueeze", settings=1, selects=True)
def _unsqueeze(node: Node) -> Op:
    axes = node.required("axes", 1, since=13)
    return ops.Unsqueeze(node.operands(0), axes=tuple(sorted(node.from_front(axis, len(axes)) for axis in axes)))


@decodes("Shape")
def _shape(node: Node) -> Op:
    node.gives(np.int64)
    stop = node.integer("end") if "end" in node.unread else None
    return ops.ShapeOf(node.operands(0), start=node.integer("start", 0), stop=stop)


@decodes("ConstantOfShape", settings=0)
def _constant_of_shape(node: Node) -> Op:
    tensor = node.attribute("value", AttributeProto.TENSOR, numpy_helper.from_array(np.zeros(1, np.float32)))
    value = array_of(tensor, node.proto.output[0], Payloads())
    if value.size != 1 or value.dtype not in PLAIN_DTYPES:
        raise NotModelled("its value is not a single plain number")
    node.gives(value.dtype)
    return ops.Fill([], shape=node.index_list(0), value=value.item())


@decodes("Range", settings=0)
def _arange(node: Node) -> Op:
    node.ignore("stash_type")
    node.gives(node.input().dtype)
    start, limit, step = (node.scalar(position, 0) for position in range(3))
    if step == 0 or not np.isfinite([start, limit, step]).all():
        node.fail(f"it cannot count from {start} to {limit} in steps of {step}")
    if start % 1 or step % 1:
        raise NotModelled("runtimes round fractional steps differently")
    return ops.Fill([], shape=(max(int(-((start - limit) // step)), 0),), value=start, step=step)
