"""Cutting images into the patches under a sliding window, and adding those up again."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import ops
from snugnet.ir.builder import Builder
from snugnet.ir.types import Array
from snugnet.ir.value import Value


def window_places(length: int, size: int, step: int, dilation: int = 1) -> Array:
    """The indices under each window along one axis, as [windows, cells]."""
    return np.arange(0, length - dilation * (size - 1), step)[:, None] + dilation * np.arange(size)


def _are_in_a_row(places: Array) -> bool:
    return np.array_equal(places.ravel(), np.arange(places.size))


def picked(make: Builder, x: Value, axis: int, places: Array) -> Value:
    """One window after another."""
    return make.cut(x, {axis: range(places.size)}) if _are_in_a_row(places) else make.take(x, places.ravel(), axis)


def summed_patches(make: Builder, x: Value, lengths: Sequence[int], rows: Array, columns: Array) -> Value:
    """From [..., channels × cells, windows] to images of these lengths. Places outside them are padding."""
    cells, windows = rows.shape[1] * columns.shape[1], len(rows) * len(columns)
    if len(x.sizes) < 2 or x.sizes[-2] % cells or x.sizes[-1] != windows:
        raise ModelError(f"{x.name!r} is {x.type}, which does not hold {windows} patches of {cells} cells")
    planes = (*x.sizes[:-2], x.sizes[-2] // cells)
    sizes = (math.prod(planes), rows.shape[1], columns.shape[1], len(rows), len(columns))
    x = make.rearranged(x, sizes, (0, 3, 1, 4, 2), (*planes, rows.size, columns.size))
    swapped = (*range(len(planes)), len(planes) + 1, len(planes))
    for places, length, is_last in zip((rows, columns), lengths, (False, True), strict=True):
        if places.size != length or not _are_in_a_row(places):
            shares = make.constant(np.arange(length)[:, None] == places.ravel(), x.dtype)
            x = make.emit(ops.FullyConnected([x if is_last else make.transpose(x, swapped), shares], keep_dims=True))
            x = x if is_last else make.transpose(x, swapped)
    return x
