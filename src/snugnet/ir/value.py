"""A tensor in a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from snugnet.errors import UnsupportedError
from snugnet.ir.types import Array, DType, Quant, Shape, TensorType, shape_text

if TYPE_CHECKING:
    from snugnet.ir.ops.base import Op


class Value:
    """A graph input, a constant (it has `data`, which nobody writes to) or an operator's output.

    The graph keeps `producer` and `uses` true. `source` is the reader's record, for the writer of the same format.
    """

    __slots__ = ("data", "name", "producer", "source", "type", "uses")

    def __init__(self, name: str, type: TensorType, data: Array | None = None, source: object = None) -> None:
        self.name = name
        self.type = type
        self.data = data
        self.source = source
        self.producer: Op | None = None
        self.uses: dict[Op, None] = {}

    @classmethod
    def constant(cls, name: str, data: ArrayLike, quant: Quant | None = None) -> Value:
        array = np.asarray(data)
        return cls(name, TensorType(array.dtype, array.shape, quant), array)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape | None:
        return self.type.shape

    @property
    def quant(self) -> Quant | None:
        return self.type.quant

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, for callers that need it all in numbers."""
        if not self.type.is_static:
            raise UnsupportedError(f"tensor {self.name!r} has no fixed shape: {shape_text(self.shape)}")
        return cast(tuple[int, ...], self.shape)

    @property
    def q(self) -> Quant:
        """The quantisation, for callers that need one."""
        if self.type.quant is None:
            raise UnsupportedError(f"tensor {self.name!r} has no scale and zero point")
        return self.type.quant

    @property
    def array(self) -> Array:
        """The data, for callers that need a constant."""
        if self.data is None:
            raise UnsupportedError(f"tensor {self.name!r} is not a constant")
        return self.data

    @property
    def real_zero(self) -> int:
        """The stored value that stands for 0.0."""
        return self.type.quant.zero_point if self.type.quant else 0

    @property
    def readers(self) -> list[Op]:
        return list(self.uses)

    def detached(self) -> Value:
        """The same tensor, in no graph."""
        return Value(self.name, self.type, self.data, self.source)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.type}>"


def has_scale(value: Value) -> bool:
    """Whether it is an integer tensor of any width with a quantisation, as a bias is too."""
    return value.quant is not None and value.dtype.kind in "iu"


def is_quantized(value: Value) -> bool:
    """Whether arithmetic heeds the tensor's scale. TFLite ignores one on a float or a 32-bit integer."""
    return has_scale(value) and value.dtype.itemsize <= 2
