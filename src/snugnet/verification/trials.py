"""Seeded inputs: noise, and the ends of each input's range."""

from __future__ import annotations

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.ir import Array, Dim, Value
from snugnet.ir.ops import Convolution, Elementwise, Pad, Transpose
from snugnet.ir.types import value_range

_KINDS = ("random", "extreme", "random", "lowest", "random", "highest")
_OPEN_SIZES = (64, 37, 96, 224, 50, 33)
"""Even and odd, since padding can depend on a size's remainder; some suit networks that halve it five times."""
_OPEN_LENGTHS = (64, 37, 96, 4096, 50, 1001)
"""For a signal, whose windows can be far longer than an image's."""
_LOOK_AHEAD = 8
_FLOAT_RANGE = (-2.0, 2.0)


class Trial:
    """The source of one run's made-up tensors."""

    def __init__(self, seed: int, number: int) -> None:
        self._rng = np.random.default_rng([seed, number])
        self._number = number
        self._kind = _KINDS[number % len(_KINDS)]
        self._symbols: dict[str, int] = {}
        self.title = f"{self._kind} inputs (seed {seed}, run {number + 1})"

    def tensor(self, value: Value, least: float = -np.inf) -> Array:
        """An array that `value` could hold, with nothing below `least`."""
        if value.shape is None or value.dtype.kind not in "biuf":
            raise UnsupportedError(f"cannot make up tensor {value.name!r} of {value.type}; give inputs of your own")
        shape = tuple(self._size(value, axis, size) for axis, size in enumerate(value.shape))
        low, high = _span(value)
        if least > low:
            low, high = least, max(high, least)
        if self._kind == "extreme":
            return np.asarray(np.array([low, high], value.dtype).take(self._rng.integers(0, 2, shape, np.uint8)))
        if self._kind != "random":
            return np.full(shape, low if self._kind == "lowest" else high, value.dtype)
        if value.dtype.kind == "f":
            return np.asarray(self._rng.random(shape, np.float32) * (high - low) + low, value.dtype)
        return np.asarray(self._rng.integers(int(low), int(high), shape, value.dtype, endpoint=True))

    def _size(self, value: Value, axis: int, size: Dim) -> int:
        if isinstance(size, int) and (self._number == 0 or axis not in value.type.resizable):
            return size
        if channels := _channels_wanted(value, axis):
            return channels
        batch = 2 if self._number % 4 == 1 else 1
        sizes = _OPEN_SIZES if len(value.shape or ()) > 3 else _OPEN_LENGTHS
        chosen = batch if axis == 0 else sizes[self._number % len(sizes)]
        return self._symbols.setdefault(size, chosen) if isinstance(size, str) else chosen


def _channels_wanted(value: Value, axis: int) -> int | None:
    """The size that a convolution nearby needs this open axis to have."""
    added = 0
    for _ in range(_LOOK_AHEAD):
        op = next((op for op in value.uses if isinstance(op, Convolution | Elementwise | Pad | Transpose)), None)
        if op is None or op.input is not value or value.type.rank != op.output.type.rank:
            break
        if isinstance(op, Convolution):
            is_channels = op.split(range(len(op.strides) + 2))[2] == axis and op.weights.type.is_static
            return max(op.filter_shape[-1] * op.groups - added, 1) if is_channels else None
        added += sum(op.widths[axis]) if isinstance(op, Pad) else 0
        value, axis = op.output, op.order.index(axis) if isinstance(op, Transpose) else axis
    return None


def _span(value: Value) -> tuple[float, float]:
    if value.dtype.kind == "f":
        return _FLOAT_RANGE
    # Wide integers are indices, sizes or flags, which most values would make invalid.
    return value_range(value.dtype) if value.dtype.itemsize <= 2 else (0, 1)
