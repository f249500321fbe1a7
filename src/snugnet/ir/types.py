"""What a tensor is: its element type, its shape and its quantisation."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.errors import UnsupportedError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | str | None
"""A size: a number, the name of a symbolic size, or None where nothing is known."""
Shape: TypeAlias = tuple[Dim, ...]
Pads: TypeAlias = tuple[tuple[int, int], ...]
"""The cells before and after, for each axis."""


@dataclass(frozen=True)
class Quant:
    """real = scale · (stored − zero point), for a whole tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    bits: int | None = None
    """4 for int8 weights that a file packs two to a byte."""

    @classmethod
    def of(cls, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None) -> Quant:
        """Scales are rounded to float32, as files store them. A single scale has no axis."""
        scales, zero_points = np.broadcast_arrays(
            np.asarray(scale, np.float32).reshape(-1), np.asarray(zero_point, np.int64).reshape(-1)
        )
        return cls(tuple(scales.tolist()), tuple(zero_points.tolist()), axis if scales.size > 1 else None)

    @property
    def per_tensor(self) -> bool:
        return len(self.scales) == 1

    @property
    def scale(self) -> float:
        self._require_per_tensor()
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        self._require_per_tensor()
        return self.zero_points[0]

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        """Float32 scales and int64 zero points, shaped to broadcast against a tensor of this rank."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points, np.int64).reshape(shape)

    def _require_per_tensor(self) -> None:
        if not self.per_tensor:
            raise UnsupportedError("a tensor has a scale for each channel where one scale is needed")

    def __str__(self) -> str:
        if self.per_tensor:
            return f"q({np.float32(self.scale)!s}, {self.zero_point})"
        return f"q({len(self.scales)} scales on axis {self.axis})"


@dataclass(frozen=True)
class TensorType:
    """An unknown rank is `shape=None`. What NumPy cannot hold (a string, a resource, a sequence) has dtype object.

    A TFLite file stores a size for every axis and marks some as open to change. Those are `resizable`: `shape`
    has the stored size, and whatever must hold for every size reads `open_shape` instead.
    """

    dtype: DType
    shape: Shape | None
    quant: Quant | None = None
    resizable: frozenset[int] = frozenset()

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @cached_property
    def is_static(self) -> bool:
        """Whether `shape` is all numbers."""
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    @property
    def open_shape(self) -> Shape | None:
        """The shape with None on every resizable axis."""
        if self.shape is None or not self.resizable:
            return self.shape
        return tuple(None if axis in self.resizable else size for axis, size in enumerate(self.shape))

    @property
    def nbytes(self) -> int | None:
        count = element_count(self.shape)
        return None if count is None else count * self.dtype.itemsize

    def with_shape(self, shape: Shape | None) -> TensorType:
        return replace(self, shape=shape, resizable=frozenset())

    def __str__(self) -> str:
        return f"{self.dtype}{shape_text(self.shape)}" + (f" {self.quant}" if self.quant else "")


def element_count(shape: Shape | None) -> int | None:
    if shape is None:
        return None
    sizes = [size for size in shape if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(shape) else None


def shape_text(shape: Shape | None) -> str:
    return "[...]" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"


@cache
def value_range(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of a type. They are ints for an integer type."""
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
