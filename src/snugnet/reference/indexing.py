"""Ranking, scattering and accumulating."""

from __future__ import annotations

import numpy as np

from snugnet.errors import InputError
from snugnet.ir import Array, is_quantized
from snugnet.ir.ops.indexing import CumulativeSum, ScatterNd, TopK
from snugnet.reference.quantization import dequantize, from_reals
from snugnet.reference.semantics import computes

_COMBINATIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


@computes(TopK)
def top_k(op: TopK, x: Array) -> list[Array]:
    if op.largest:
        # No negation suits every type, so the reversed line is sorted.
        order = x.shape[op.axis] - 1 - np.flip(np.argsort(np.flip(x, op.axis), op.axis, kind="stable"), op.axis)
    else:
        order = np.argsort(x, op.axis, kind="stable")
    best = order.take(np.arange(op.count), op.axis)
    return [np.take_along_axis(x, best, op.axis), best]


def scattered_cells(op: ScatterNd, sizes: tuple[int, ...], indices: Array) -> Array:
    """[places, depth], counted from the front."""
    depth = indices.shape[-1]
    places, bounds = indices.reshape(-1, depth).astype(np.int64), np.array(sizes[:depth])
    if (outside := np.argwhere((places < -bounds) | (places >= bounds))).size:
        row, axis = outside[0]
        raise InputError(f"{op.label}: index {places[row, axis]} is outside an axis of {bounds[axis]}")
    return np.where(places < 0, places + bounds, places)


@computes(ScatterNd)
def scatter_nd(op: ScatterNd, data: Array, indices: Array, updates: Array) -> Array:
    places, result = scattered_cells(op, data.shape, indices), data.copy()
    rows = updates.reshape(len(places), *data.shape[indices.shape[-1] :])
    if op.combine == "replace":
        result[tuple(places.T)] = rows
    else:
        _COMBINATIONS[op.combine].at(result, tuple(places.T), rows)
    return result


@computes(CumulativeSum)
def cumulative_sum(op: CumulativeSum, x: Array) -> Array:
    is_real = x.dtype.kind == "f" or is_quantized(op.input)
    lines = np.moveaxis(dequantize(op.input, x) if is_real else x, op.axis, 0)[:: -1 if op.reverse else 1]
    sums = np.cumsum(lines, 0, lines.dtype)
    if op.exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return from_reals(op, np.moveaxis(sums[:: -1 if op.reverse else 1], 0, op.axis))
