"""The one way to write new operators: for readers, for the definitions of composites and for rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from snugnet.ir import ops
from snugnet.ir.graph import Graph
from snugnet.ir.ops import Op, Rounding
from snugnet.ir.ops.arithmetic import BinaryFunction, Reduction, UnaryFunction
from snugnet.ir.ops.movement import Range
from snugnet.ir.orders import simplest_transposition
from snugnet.ir.types import Quant
from snugnet.ir.value import Value

WHOLE: Range = (None, None, 1)


class Builder:
    """Adds operators that all round alike, and names their outputs after `stem`.

    A result has the type of the first input, or of `like`, unless `dtype` or `quant` says otherwise.
    """

    def __init__(self, graph: Graph, stem: str, rounding: Rounding = Rounding.FLOAT) -> None:
        self.graph, self.stem, self.rounding = graph, stem, rounding

    def emit(
        self, op: Op, like: Value | None = None, *, dtype: DTypeLike | None = None, quant: Quant | None = None
    ) -> Value:
        op.rounding, op.name = self.rounding, ""
        if like is not None:
            dtype, quant = like.dtype, quant or like.quant
        self._place(op, dtype, quant)
        return op.output

    def _place(self, op: Op, dtype: DTypeLike | None, quant: Quant | None) -> None:
        self.graph.emit(op, f"{self.stem}_{op.kind}", dtype=dtype, quant=quant)

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None, quant: Quant | None = None) -> Value:
        return self.graph.constant(f"{self.stem}_constant", np.asarray(data, dtype), quant)

    def constant_like(self, like: Value, stored: ArrayLike) -> Value:
        return self.constant(stored, like.dtype, like.quant)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self.emit(ops.Cast([x]), dtype=dtype)

    def quantize(self, x: Value, like: Value) -> Value:
        return self.emit(ops.Quantize([x]), like)

    def dequantize(self, x: Value) -> Value:
        return self.emit(ops.Dequantize([x]), dtype=np.float32)

    def unary(self, function: UnaryFunction, x: Value, alpha: float = 0.0, beta: float = 0.0) -> Value:
        return self.emit(ops.Unary([x], function=function, alpha=float(alpha), beta=float(beta)))

    def binary(self, function: BinaryFunction, x: Value | float, y: Value | float, **attributes: Any) -> Value:
        return self.emit(ops.Binary(self.promote(x, y), function=function, **attributes))

    def promote(self, *terms: Value | float) -> list[Value]:
        """Numbers become stored values in the type of the first tensor."""
        like = next(term for term in terms if isinstance(term, Value))
        return [term if isinstance(term, Value) else self.constant_like(like, term) for term in terms]

    def scaled(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self.binary("mul", x, factor)

    def reduce(self, function: Reduction, x: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
        return self.emit(ops.Reduce([x], function=function, axes=tuple(axes), keep_dims=bool(keep_dims)))

    def reshape(self, x: Value, shape: Sequence[int], copy_zeros: bool = False) -> Value:
        return self.emit(ops.Reshape([x], shape=tuple(shape), copy_zeros=copy_zeros))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.emit(ops.Transpose([x], order=tuple(order)))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.emit(ops.Concat(list(parts), axis=axis))

    def slice(self, x: Value, ranges: Sequence[Range]) -> Value:
        return self.emit(ops.Slice([x], ranges=tuple(ranges)))

    def take(self, x: Value, indices: ArrayLike, axis: int) -> Value:
        return self.emit(ops.Gather([x, self.constant(indices, np.int32)], axis=axis))

    def as_shape(self, x: Value, shape: Sequence[int]) -> Value:
        """As `reshape`, with no operator where `x`, or the tensor that it was reshaped from, will do."""
        maker = x.producer
        source = maker.input if isinstance(maker, ops.Reshape) and maker.input.quant == x.quant else x
        return next((each for each in (x, source) if each.shape == tuple(shape)), None) or self.reshape(source, shape)

    def cut(self, x: Value, kept: Mapping[int, range]) -> Value:
        """Only the indices in `kept`, on the axes that it names. The sizes must be known."""
        spans = [kept.get(axis, range(size)) for axis, size in enumerate(x.sizes)]
        if tuple(map(len, spans)) == x.sizes:
            return x
        return self.slice(x, [(span[0], span[-1] + 1, span.step if len(span) > 1 else 1) for span in spans])

    def rearranged(self, x: Value, sizes: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> Value:
        """`x` seen as `sizes`, transposed by `order`, and seen as `shape`. Four axes suit the most runtimes."""
        sizes, order = simplest_transposition(sizes, order)
        if len(order) > 1:
            ones = max(4 - len(order), 0)
            x = self.transpose(self.as_shape(x, [1] * ones + sizes), [*range(ones), *(axis + ones for axis in order)])
        return self.as_shape(x, shape)
