"""Max and average pools, one axis at a time."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from snugnet.ir import Array, is_quantized
from snugnet.ir.ops import AveragePool, MaxPool, Pool
from snugnet.ir.types import value_range
from snugnet.reference.layout import from_channels_last, output_sizes, to_channels_last
from snugnet.reference.parameters import mean_factor
from snugnet.reference.quantization import activated, carried, from_steps, rescales, uses_fixed_point
from snugnet.reference.semantics import computes


class _Reach(NamedTuple):
    """For each window along one axis: its first cell in the input, and its taps there and on the padding."""

    first: Array
    inside: Array
    padding: Array


@computes(MaxPool)
def max_pool(op: MaxPool, x: Array) -> Array:
    reaches = _reaches(op, x)
    least = x.dtype.type(value_range(x.dtype)[0])
    result = _reduce_windows(op, to_channels_last(op, x), reaches, np.maximum, least)
    if op.count_pads:
        inside, counted = _counts(op, reaches)
        result = np.where(counted > inside, np.maximum(result, op.input.real_zero), result)
    return activated(op, from_channels_last(op, carried(op, op.input, result)))


@computes(AveragePool)
def average_pool(op: AveragePool, x: Array) -> Array:
    reaches = _reaches(op, x)
    total = np.float64(0) if x.dtype.kind == "f" else np.int64(0)
    sums = _reduce_windows(op, to_channels_last(op, x), reaches, np.add, total)
    inside, counted = _counts(op, reaches)
    counted = np.maximum(counted, 1)
    if x.dtype.kind == "f":
        result = activated(op, sums / counted)
    elif is_quantized(op.input) and (rescales(op, op.input) or not uses_fixed_point(op)):
        steps = (sums - inside * op.input.real_zero).astype(np.float32)
        result = from_steps(op, steps * mean_factor(op, counted))
    else:
        sums += (counted - inside) * op.input.real_zero
        result = activated(op, np.sign(sums) * ((np.abs(sums) + counted // 2) // counted))
    return from_channels_last(op, result)


def _reaches(op: Pool, x: Array) -> list[_Reach]:
    axes = op.split(x.shape)[1], output_sizes(op, x), op.window, op.strides, op.dilations, op.pads_for(x.shape) or ()
    return list(map(_reach, *axes))


def _reach(size: int, count: int, taps: int, stride: int, gap: int, pads: tuple[int, int]) -> _Reach:
    starts = np.arange(count) * stride - pads[0]

    def taps_before(cell: int) -> Array:
        return np.asarray(np.clip(-((starts - cell) // gap), 0, taps))

    inside = taps_before(size) - taps_before(0)
    return _Reach(starts + taps_before(0) * gap, inside, taps_before(size + pads[1]) - inside)


def _counts(op: Pool, reaches: list[_Reach]) -> tuple[Array, Array]:
    """Each window's cells in the input, and all those that take part, shaped to broadcast channels-last."""
    inside = [reach.inside for reach in reaches]
    counted = [reach.inside + reach.padding for reach in reaches] if op.count_pads else inside
    return reduce(np.multiply.outer, inside)[..., None], reduce(np.multiply.outer, counted)[..., None]


def _reduce_windows(op: Pool, image: Array, reaches: list[_Reach], combine: np.ufunc, start: np.generic) -> Array:
    """Only taps in the input are visited, so that a vast window or padding costs nothing."""
    for axis, (reach, gap) in enumerate(zip(reaches, op.dilations, strict=True), start=1):
        result = np.full((*image.shape[:axis], len(reach.first), *image.shape[axis + 1 :]), start)
        inside = reach.inside.reshape(-1, *(1,) * (image.ndim - axis - 1))
        for tap in range(inside.max(initial=0)):
            combine(result, image.take(reach.first + tap * gap, axis, mode="clip"), out=result, where=tap < inside)
        image = result
    return image
