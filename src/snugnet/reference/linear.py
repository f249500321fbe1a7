"""Convolutions and matrix products. Integer sums go through BLAS too, in a float type that holds them exactly."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from snugnet.ir import Array, DType, is_quantized
from snugnet.ir.ops import Conv, ConvTranspose, FullyConnected, MatMul
from snugnet.reference import parameters
from snugnet.reference.dynamic import as_hybrid_sees, is_hybrid
from snugnet.reference.fixed_point import scale_double, scale_wide, wrap32
from snugnet.reference.layout import from_channels_last, output_sizes, to_channels_last
from snugnet.reference.parameters import Linear
from snugnet.reference.quantization import activated, centered, dequantize, from_steps, uses_fixed_point, working_float
from snugnet.reference.semantics import computes

_BLOCK_CELLS = 1 << 19


@computes(Conv)
def conv(op: Conv, x: Array, weights: Array, bias: Array | None = None) -> Array:
    """Each window is gathered from the input's pixels, behind which one pixel of zeros stands for all padding."""
    count, *_, depth = op.filter_shape
    taps, groups = math.prod(op.kernel), op.groups
    image, weights = _operands(op, x, weights, taps * depth)
    image = to_channels_last(op, image)
    pixels = np.zeros((math.prod(image.shape[:-1]) + 1, groups * depth), image.dtype)
    pixels[:-1].reshape(image.shape)[...] = image
    filters = op.filters(weights).reshape(groups, -1, taps * depth)
    depthwise = depth == 1 and groups > 1 and groups >= filters.shape[1]
    if depthwise:
        filters = np.ascontiguousarray(filters.transpose(1, 2, 0))

    finish = _finisher(op, bias)
    result = np.empty((len(x), *output_sizes(op, x), count), op.output.dtype)
    rows = result.reshape(-1, count)
    for block, indices in _window_indices(op, x, max(taps * groups * depth, 4 * count)):
        windows = pixels.take(indices, axis=0, mode="clip")
        if depthwise:
            sums = np.stack([np.einsum("rtc,tc->rc", windows, each) for each in filters], axis=-1)
        else:
            columns = windows.reshape(-1, taps, groups, depth).transpose(2, 0, 1, 3).reshape(groups, -1, taps * depth)
            sums = (columns @ filters.transpose(0, 2, 1)).transpose(1, 0, 2)
        rows[block] = finish(sums.reshape(-1, count))
    return from_channels_last(op, result)


def _window_indices(op: Conv, x: Array, cells_per_window: int) -> Iterator[tuple[slice, Array]]:
    """Blocks of output pixels, with the input pixel that each tap reads. Padding has an index beyond the last."""
    batch, sizes, _ = op.split(x.shape)
    shape, pads = (batch, *output_sizes(op, x)), op.pads_for(x.shape) or ()
    total, beyond = math.prod(shape), batch * math.prod(sizes)
    step = max(_BLOCK_CELLS // cells_per_window, 16)
    for start in range(0, total, step):
        images, *places = np.unravel_index(np.arange(start, min(start + step, total)), shape)
        indices = images[:, None] * math.prod(sizes)
        for axis, place in enumerate(places):
            cells = place[:, None] * op.strides[axis] + np.arange(op.kernel[axis]) * op.dilations[axis] - pads[axis][0]
            offsets = np.where((cells >= 0) & (cells < sizes[axis]), cells * math.prod(sizes[axis + 1 :]), beyond)
            indices = (indices[:, :, None] + offsets[:, None, :]).reshape(len(place), -1)
        yield slice(start, start + step), indices


@computes(ConvTranspose)
def conv_transpose(op: ConvTranspose, x: Array, weights: Array, bias: Array | None = None) -> Array:
    count, *_, depth = op.filter_shape
    image, weights = _operands(op, x, weights, math.prod(op.kernel) * depth)
    image, filters = to_channels_last(op, image), op.filters(weights)
    grouped = np.ascontiguousarray(image).reshape(-1, op.groups, depth).transpose(1, 0, 2)
    sums = np.zeros((len(x), *output_sizes(op, x), count), image.dtype)
    crops = [before for before, _ in op.pads_for(x.shape) or ()]
    for tap in np.ndindex(op.kernel):
        matrices = np.ascontiguousarray(filters[:, *tap]).reshape(op.groups, -1, depth).transpose(0, 2, 1)
        products = (grouped @ matrices).transpose(1, 0, 2).reshape(*image.shape[:-1], count)
        offsets = (place * gap - crop for place, gap, crop in zip(tap, op.dilations, crops, strict=True))
        sources, targets = zip(*map(_overlap, image.shape[1:-1], sums.shape[1:-1], op.strides, offsets), strict=True)
        sums[:, *targets] += products[:, *sources]
    return from_channels_last(op, _finished(op, sums, bias))


def _overlap(size: int, output_size: int, stride: int, offset: int) -> tuple[slice, slice]:
    """The input cells i for which i · stride + offset lies in the output, and those cells of the output."""
    first = max(-(offset // stride), 0)
    stop = max(min(-((offset - output_size) // stride), size), first)
    return slice(first, stop), slice(first * stride + offset, stop * stride + offset, stride)


@computes(FullyConnected)
def fully_connected(op: FullyConnected, x: Array, weights: Array, bias: Array | None = None) -> Array:
    depth, units = weights.shape if op.transposed else weights.shape[::-1]
    rows, matrix = _operands(op, x, weights, depth)
    result = _finished(op, rows.reshape(-1, depth) @ (matrix if op.transposed else matrix.T), bias)
    return result.reshape(*x.shape[:-1], units) if op.keep_dims else result


@computes(MatMul)
def matmul(op: MatMul, left: Array, right: Array) -> Array:
    depth = left.shape[-2:][0 if op.transpose_left else -1]
    left, right = _operands(op, left, right, depth)
    left = left.mT if op.transpose_left and left.ndim > 1 else left
    right = right.mT if op.transpose_right and right.ndim > 1 else right
    return _finisher(op, None)(np.asarray(left @ right))


def _operands(op: Linear, x: Array, weights: Array, depth: int) -> tuple[Array, Array]:
    if is_hybrid(op):
        return as_hybrid_sees(op, x, depth), dequantize(op.inputs[1], weights).astype(np.float64)
    dtype = _sum_type(x.dtype, weights.dtype, depth)
    return centered(op.inputs[0], x, dtype), centered(op.inputs[1], weights, dtype)


def _sum_type(first: DType, second: DType, depth: int) -> DType:
    """The fastest type that loses nothing in a sum of `depth` products."""
    if first.kind == "f":
        return working_float(first)
    bound = depth << 8 * (first.itemsize + second.itemsize)
    return np.dtype(np.float32 if bound <= 1 << 24 else np.float64 if bound <= 1 << 53 else np.int64)


def _finished(op: Linear, sums: Array, bias: Array | None) -> Array:
    finish = _finisher(op, bias)
    result = np.empty(sums.shape, op.output.dtype)
    channels = sums.shape[-1]
    step = max(_BLOCK_CELLS // (4 * channels), 1)
    sources, targets = sums.reshape(-1, channels), result.reshape(-1, channels)
    for start in range(0, len(sources), step):
        targets[start : start + step] = finish(sources[start : start + step])
    return result


def _finisher(op: Linear, bias: Array | None) -> Callable[[Array], Array]:
    """The function from sums, with the output channels last, to the output."""
    offset = 0 if bias is None else bias.reshape(-1)
    if op.output.dtype.kind == "f":
        return lambda sums: activated(op, sums + offset)
    if not is_quantized(op.output):
        return lambda sums: activated(op, (sums.astype(np.int64) + offset).astype(op.output.dtype))
    wide = parameters.has_wide_sums(op)

    def totals(sums: Array) -> Array:
        exact = np.asarray(sums.astype(np.int64) + offset)
        return exact if wide else wrap32(exact)

    if uses_fixed_point(op):
        scale, multipliers = scale_wide if wide else scale_double, parameters.linear_multipliers(op)
        return lambda sums: from_steps(op, scale(totals(sums), multipliers)).reshape(sums.shape)
    factors = parameters.linear_factors(op)
    return lambda sums: from_steps(op, totals(sums).astype(np.float32) * factors).reshape(sums.shape)
