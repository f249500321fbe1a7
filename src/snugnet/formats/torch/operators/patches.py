"""Cutting a tensor into sliding windows, and adding them up again."""

from __future__ import annotations

import numpy as np

from snugnet.formats.torch.converters import Size, Sizes, TorchBuilder, axis_of, converts, fixed, spread
from snugnet.formats.torch.operators.arithmetic import linear
from snugnet.formats.torch.operators.movement import movedim, pad, transpose
from snugnet.ir import Array, Value


def _places(length: int, size: int, step: int, dilation: int = 1) -> Array:
    """As [windows, cells]."""
    return np.arange(0, length - dilation * (size - 1), step)[:, None] + dilation * np.arange(size)


def _are_in_a_row(places: Array) -> bool:
    return np.array_equal(places.ravel(), np.arange(places.size))


def _picked(b: TorchBuilder, x: Value, axis: int, places: Array) -> Value:
    return b.cut(x, {axis: range(places.size)}) if _are_in_a_row(places) else b.take(x, places.ravel(), axis)


@converts("unfold", view=True)
def windows(b: TorchBuilder, x: Value, dimension: int, size: Size, step: Size) -> Value:
    axis = axis_of(x, dimension)
    places = _places(x.sizes[axis], fixed(size), fixed(step))
    split = b.reshape(_picked(b, x, axis, places), (*x.sizes[:axis], *places.shape, *x.sizes[axis + 1 :]))
    return movedim(b, split, axis + 1, -1)


@converts("im2col")
def to_patches(b: TorchBuilder, x: Value, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Value:
    top, left = spread(padding, 2)
    x = pad(b, x, (left, left, top, top)) if top or left else x
    *batch, channels, height, width = x.sizes
    rows, columns = map(_places, (height, width), *(spread(each, 2) for each in (kernel_size, stride, dilation)))
    picked = _picked(b, _picked(b, x, len(batch) + 1, rows), len(batch) + 2, columns)
    sizes = (int(np.prod(x.sizes[:-2])), *rows.shape, *columns.shape)
    shape = (*batch, channels * rows.shape[1] * columns.shape[1], len(rows) * len(columns))
    return b.rearranged(picked, sizes, (0, 2, 4, 1, 3), shape)


@converts("col2im")
def from_patches(
    b: TorchBuilder, x: Value, output_size: Sizes, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Value:
    lengths, margins = spread(output_size, 2), spread(padding, 2)
    padded = [length + 2 * margin for length, margin in zip(lengths, margins, strict=True)]
    rows, columns = map(_places, padded, *(spread(each, 2) for each in (kernel_size, stride, dilation)))
    planes = (*x.sizes[:-2], x.sizes[-2] // (rows.shape[1] * columns.shape[1]))
    sizes = (int(np.prod(planes)), rows.shape[1], columns.shape[1], len(rows), len(columns))
    x = b.rearranged(x, sizes, (0, 3, 1, 4, 2), (*planes, rows.size, columns.size))
    for axis, places, length, margin in zip((-2, -1), (rows, columns), lengths, margins, strict=True):
        if margin or places.size != length or not _are_in_a_row(places):
            shares = b.constant(np.arange(length)[:, None] == places.ravel() - margin, x.dtype)
            x = linear(b, x, shares) if axis == -1 else transpose(b, linear(b, transpose(b, x, -2), shares), -2)
    return x
