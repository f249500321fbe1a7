"""Cutting a tensor into sliding windows, and adding them up again."""

from __future__ import annotations

import math

from snugnet.formats.torch.converters import Size, Sizes, TorchBuilder, axis_of, converts, fixed, spread
from snugnet.formats.torch.operators.movement import movedim, pad
from snugnet.ir import Value
from snugnet.ir.composed.patches import picked, summed_patches, window_places


@converts("unfold", view=True)
def windows(b: TorchBuilder, x: Value, dimension: int, size: Size, step: Size) -> Value:
    axis = axis_of(x, dimension)
    places = window_places(x.sizes[axis], fixed(size), fixed(step))
    split = b.reshape(picked(b, x, axis, places), (*x.sizes[:axis], *places.shape, *x.sizes[axis + 1 :]))
    return movedim(b, split, axis + 1, -1)


@converts("im2col")
def to_patches(b: TorchBuilder, x: Value, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Value:
    top, left = spread(padding, 2)
    x = pad(b, x, (left, left, top, top)) if top or left else x
    *batch, channels, height, width = x.sizes
    rows, columns = map(window_places, (height, width), *(spread(each, 2) for each in (kernel_size, stride, dilation)))
    cells = picked(b, picked(b, x, len(batch) + 1, rows), len(batch) + 2, columns)
    sizes = (math.prod(x.sizes[:-2]), *rows.shape, *columns.shape)
    shape = (*batch, channels * rows.shape[1] * columns.shape[1], len(rows) * len(columns))
    return b.rearranged(cells, sizes, (0, 2, 4, 1, 3), shape)


@converts("col2im")
def from_patches(
    b: TorchBuilder, x: Value, output_size: Sizes, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Value:
    lengths, margins = spread(output_size, 2), spread(padding, 2)
    padded = [length + 2 * margin for length, margin in zip(lengths, margins, strict=True)]
    rows, columns = map(window_places, padded, *(spread(each, 2) for each in (kernel_size, stride, dilation)))
    return summed_patches(b, x, lengths, rows - margins[0], columns - margins[1])
