"""Operators that copy, select and reorder cells."""

from __future__ import annotations

import math

import numpy as np

from snugnet.errors import InputError
from snugnet.ir import Array, Value, is_quantized, ops
from snugnet.ir.ops import (
    BatchToSpace,
    Concat,
    DepthToSpace,
    Expand,
    Fill,
    Flatten,
    Gather,
    GatherNd,
    Identity,
    Pad,
    Reshape,
    ShapeOf,
    Slice,
    SpaceToBatch,
    SpaceToDepth,
    Split,
    Squeeze,
    Stack,
    Tile,
    Transpose,
    Unsqueeze,
)
from snugnet.reference.fixed_point import round_away
from snugnet.reference.layout import from_channels_last, output_shape, to_channels_last
from snugnet.reference.quantization import activated, carried, from_steps
from snugnet.reference.semantics import computes


@computes(Flatten, Identity, Reshape, Squeeze, Unsqueeze)
def view(op: ops.View | ops.Identity, x: Array) -> Array:
    return x.reshape(output_shape(op, x))


@computes(Pad)
def pad(op: ops.Pad, x: Array) -> Array:
    shape = output_shape(op, x)
    x = x[tuple(slice(max(-a, 0), max(size + min(b, 0), 0)) for size, (a, b) in zip(x.shape, op.widths, strict=True))]
    widths = [(max(before, 0), max(after, 0)) for before, after in op.widths]
    if op.mode != "constant" and x.size and x.ndim:
        return np.pad(x, widths, op.mode)
    result = np.full(shape, np.asarray(op.fill).astype(x.dtype))
    if x.size:
        result[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, widths, strict=True))] = x
    return result


@computes(Transpose)
def transpose(op: ops.Transpose, x: Array) -> Array:
    return x.transpose(op.order)


@computes(Concat)
def concat(op: ops.Concat, *parts: Array) -> Array:
    return activated(
        op, np.concatenate([concat_part(op, *pair) for pair in zip(op.inputs, parts, strict=True)], op.axis)
    )


def concat_part(op: ops.Concat, value: Value, stored: Array) -> Array:
    """Cells of one input in the output's quantisation. TFLite rescales uint8, whose formula int8 borrows."""
    narrow = all(is_quantized(end) and end.q.per_tensor and end.dtype.itemsize == 1 for end in (value, op.output))
    if op.rounding is ops.Rounding.FLOAT or not narrow or value.quant == op.output.quant:
        return carried(op, value, stored)
    ratio = np.float32(value.q.scale) * (1 / np.float32(op.output.q.scale))
    return from_steps(op, round_away(stored.astype(np.float32) * ratio - value.real_zero * ratio))


@computes(Stack)
def stack(op: ops.Stack, *parts: Array) -> Array:
    return np.stack([carried(op, *pair) for pair in zip(op.inputs, parts, strict=True)], op.axis)


@computes(Split)
def split(op: ops.Split, x: Array) -> list[Array]:
    parts = np.split(x, np.cumsum(op.lengths(x.shape[op.axis]))[:-1], op.axis)
    return [part.squeeze(op.axis) if op.squeeze else part for part in parts]


@computes(Slice)
def strided_slice(op: ops.Slice, x: Array) -> Array:
    return x[tuple(slice(*bounds) for bounds in op.ranges)].reshape(output_shape(op, x))


def _checked(op: ops.Op, indices: Array, size: int) -> Array:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise InputError(f"{op.label}: index {outside[0]} is outside an axis of {size}")
    return indices.astype(np.intp)


@computes(Gather)
def gather(op: ops.Gather, x: Array, indices: Array) -> Array:
    indices = _checked(op, indices, x.shape[op.axis])
    result = np.empty((*x.shape[: op.axis], *indices.shape[op.batch_dims :], *x.shape[op.axis + 1 :]), x.dtype)
    for batch in np.ndindex(x.shape[: op.batch_dims]):
        result[batch] = x[batch].take(indices[batch], op.axis - op.batch_dims)
    return result


@computes(GatherNd)
def gather_nd(op: ops.GatherNd, x: Array, indices: Array) -> Array:
    depth = indices.shape[-1]
    picked = x[tuple(_checked(op, indices[..., axis], x.shape[axis]) for axis in range(depth))]
    return np.broadcast_to(picked, (*indices.shape[:-1], *x.shape[depth:]))


@computes(Tile)
def tile(op: ops.Tile, x: Array) -> Array:
    return np.tile(x, op.repeats)


@computes(Expand)
def expand(op: ops.Expand, x: Array) -> Array:
    return np.broadcast_to(x, output_shape(op, x))


@computes(ShapeOf)
def shape_of(op: ops.ShapeOf, x: Array) -> Array:
    return np.array(x.shape[op.start : op.stop], np.int64)


@computes(Fill)
def fill(op: ops.Fill) -> Array:
    if not op.step:
        return np.full(op.shape, np.asarray(op.value).astype(op.output.dtype))
    return np.reshape(op.value + np.arange(math.prod(op.shape)) * op.step, op.shape)


@computes(DepthToSpace)
def depth_to_space(op: ops.DepthToSpace, x: Array) -> Array:
    image, block = to_channels_last(op, x), op.block
    batch, height, width, channels = image.shape
    depth = channels // block**2
    if op.depth_first:
        cells = image.reshape(batch, height, width, depth, block, block).transpose(0, 1, 4, 2, 5, 3)
    else:
        cells = image.reshape(batch, height, width, block, block, depth).swapaxes(2, 3)
    return from_channels_last(op, cells.reshape(batch, height * block, width * block, depth))


@computes(SpaceToDepth)
def space_to_depth(op: ops.SpaceToDepth, x: Array) -> Array:
    image, block = to_channels_last(op, x), op.block
    batch, height, width, depth = image.shape
    cells = image.reshape(batch, height // block, block, width // block, block, depth).swapaxes(2, 3)
    return from_channels_last(op, cells.reshape(batch, height // block, width // block, depth * block**2))


@computes(SpaceToBatch)
def space_to_batch(op: ops.SpaceToBatch, x: Array) -> Array:
    rank = len(op.blocks)
    padded = np.pad(x, [(0, 0), *op.padding, *[(0, 0)] * (x.ndim - rank - 1)], constant_values=op.output.real_zero)
    pairs = [n for size, block in zip(padded.shape[1:], op.blocks, strict=False) for n in (size // block, block)]
    cells = padded.reshape(len(x), *pairs, *x.shape[rank + 1 :])
    return np.moveaxis(cells, range(2, 2 * rank + 1, 2), range(rank)).reshape(output_shape(op, x))


@computes(BatchToSpace)
def batch_to_space(op: ops.BatchToSpace, x: Array) -> Array:
    rank, batch = len(op.blocks), len(x) // math.prod(op.blocks)
    cells = np.moveaxis(x.reshape(*op.blocks, batch, *x.shape[1:]), range(rank), range(2, 2 * rank + 1, 2))
    sizes = [size * block for size, block in zip(x.shape[1:], op.blocks, strict=False)]
    kept = (slice(before, size - after) for size, (before, after) in zip(sizes, op.crops, strict=True))
    return cells.reshape(batch, *sizes, *x.shape[rank + 1 :])[:, *kept]
