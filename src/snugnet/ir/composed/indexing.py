"""Masks, one-hot vectors, and gathers and scatters of single cells."""

from __future__ import annotations

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import ops
from snugnet.ir.builder import Builder
from snugnet.ir.ops.arithmetic import BinaryFunction
from snugnet.ir.ops.indexing import Combination, ScatterNd
from snugnet.ir.value import Value


def compare(make: Builder, function: BinaryFunction, x: Value | float, y: Value | float) -> Value:
    return make.emit(ops.Binary(make.promote(x, y), function=function), dtype=bool)


def select(make: Builder, condition: Value, chosen: Value | float, other: Value | float) -> Value:
    choices = make.promote(chosen, other)
    return make.emit(ops.Select([condition, *choices]), choices[0])


def counting(make: Builder, count: int, dtype: np.dtype[np.generic], trailing: int = 0) -> Value:
    """0, 1, 2 and so on, along an axis that `trailing` axes of size 1 follow."""
    return make.emit(ops.Fill([], shape=(count, *(1,) * trailing), step=1), dtype=dtype)


def triangle(make: Builder, x: Value, diagonal: int, upper: bool) -> Value:
    """The matrices of the last two axes, with zeros on one side of a diagonal. Only those two sizes must be known."""
    if len(x.shape or ()) < 2:
        raise ModelError(f"{x.name!r} is {x.type}, which holds no matrix")
    rows, columns = Value(x.name, x.type.with_shape((x.shape or ())[-2:])).sizes
    whole = np.dtype(np.int64)
    shifted = make.binary("add", counting(make, rows, whole, 1), min(max(diagonal, -rows), columns))
    kept = compare(make, "greater_equal" if upper else "less_equal", counting(make, columns, whole), shifted)
    return make.binary("and", kept, x) if x.dtype.kind == "b" else select(make, kept, x, x.real_zero)


def one_hot(make: Builder, indices: Value, depth: int, axis: int, on: Value, off: Value) -> Value:
    """A new axis of `depth` cells, all `off` where the index lies outside it. Sizes may be open."""
    rank = len(indices.shape or ())
    if depth < 0 or not 0 <= axis <= rank:
        raise ModelError(f"a depth of {depth} on axis {axis} does not suit indices of rank {rank}")
    spread = make.emit(ops.Unsqueeze([indices], axes=(axis,)))
    return select(make, compare(make, "equal", spread, counting(make, depth, indices.dtype, rank - axis)), on, off)


def _coordinates(make: Builder, data: Value, indices: Value, axis: int) -> Value:
    """Each cell's own place, with `indices` standing in on one axis."""
    sizes, rank = indices.sizes, len(data.sizes)
    if len(sizes) != rank or not 0 <= axis < rank:
        raise ModelError(f"indices {list(sizes)} on axis {axis} do not suit data {list(data.sizes)}")
    columns = []
    for other, size in enumerate(sizes):
        own = indices if other == axis else counting(make, size, indices.dtype, rank - other - 1)
        whole = own if own.shape == sizes else make.emit(ops.Expand([own], shape=sizes))
        columns.append(make.reshape(whole, (-1, 1)))
    return make.concat(columns, 1)


def gather_elements(make: Builder, data: Value, indices: Value, axis: int) -> Value:
    """result[i, j, k] = data[i, indices[i, j, k], k], if `axis` is 1."""
    picked = make.emit(ops.GatherNd([data, _coordinates(make, data, indices, axis)]))
    return make.reshape(picked, indices.sizes)


def scatter_elements(
    make: Builder, data: Value, indices: Value, updates: Value, axis: int, combine: Combination
) -> Value:
    """The places of `gather_elements` get the updates."""
    if updates.sizes != indices.sizes:
        raise ModelError(f"its indices {list(indices.sizes)} and its updates {list(updates.sizes)} differ in shape")
    places = _coordinates(make, data, indices, axis)
    return make.emit(ScatterNd([data, places, make.reshape(updates, (-1,))], combine=combine))
