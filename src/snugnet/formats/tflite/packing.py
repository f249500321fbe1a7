"""Constants that are not stored as plain arrays."""

from __future__ import annotations

import math

import numpy as np

from snugnet.errors import ModelError
from snugnet.formats.tflite.tables import Table
from snugnet.ir import Array, DType

_DENSE = 0


def pack_int4(values: Array) -> Array:
    """Two to a byte, the first in the low half."""
    nibbles = np.pad(values.reshape(-1), (0, values.size % 2)).astype(np.uint8) & 15
    return np.asarray(nibbles[::2] | nibbles[1::2] << 4)


def unpack_int4(stored: Array, count: int) -> Array:
    """Two values to a byte, the first in the low half."""
    halves = np.stack([stored << 4, stored], axis=-1).view(np.int8)
    return (halves >> 4).reshape(-1)[:count]


def densify(name: str, stored: Array, dtype: DType, shape: tuple[int, ...], sparsity: Table) -> Array:
    """A tensor whose axes, and those of its blocks, are each stored dense or as compressed rows."""
    order, blocked, levels = (sparsity[key] or () for key in ("traversal_order", "block_map", "dim_metadata"))
    rank, count = len(shape), len(stored) // dtype.itemsize
    damaged = ModelError(f"tensor {name!r} has a sparse layout that contradicts its shape or its data")
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise damaged
    if len(set(blocked)) != len(blocked) or not set(blocked) <= set(range(rank)):
        raise damaged

    # The size of each axis of the grid of blocks and then of a block, and the step that it takes in the tensor.
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = levels[order.index(rank + number)]["dense_size"]
        if block < 1 or shape[axis] % block:
            raise damaged
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis] //= block
        steps[axis] *= block

    cells: Array = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level["format"] == _DENSE:
            # Each cell so far leads to a stored value or a stored segment, which bounds their number.
            if len(cells) * sizes[axis] > max(count, *(len(_vector(each, "array_segments")) for each in levels)):
                raise damaged
            cells = np.add.outer(cells, np.arange(sizes[axis]) * steps[axis]).reshape(-1)
            continue
        segments, indices = _vector(level, "array_segments"), _vector(level, "array_indices")
        lengths = np.diff(segments)
        if len(lengths) != len(cells) or lengths.sum() != len(indices) or (lengths < 0).any():
            raise damaged
        if ((indices < 0) | (indices >= sizes[axis])).any():
            raise damaged
        cells = np.repeat(cells, lengths) + indices * steps[axis]
    if len(cells) * dtype.itemsize != len(stored):
        raise damaged
    dense = np.zeros(math.prod(shape), dtype)
    dense[cells] = stored.view(dtype)
    return dense.reshape(shape)


def _vector(level: Table, key: str) -> Array:
    values = (level[key] or {}).get("values")
    return np.asarray(() if values is None else values, np.int64)
