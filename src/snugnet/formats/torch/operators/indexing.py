"""Ranking, masks, look-ups, scatters and Einstein summation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.archive import dtype_of
from snugnet.formats.torch.converters import Region, Size, Term, TorchBuilder, axis_of, converts, fixed, shape_of
from snugnet.ir import Value, ops
from snugnet.ir.composed import indexing
from snugnet.ir.composed.einsum import einsum
from snugnet.ir.ops.indexing import Combination, CumulativeSum, NonMaxSuppression, ScatterNd, TopK
from snugnet.ir.orders import is_identity

_COMBINATIONS: dict[str | None, Combination] = {
    None: "replace", "add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "maximum", "amin": "minimum",
}  # fmt: skip


@converts("topk")
def top_k(b: TorchBuilder, x: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    return b.emit_all(TopK([x], count=fixed(k), axis=axis_of(x, dim), largest=largest))


@converts("sort")
def sort(b: TorchBuilder, x: Value, dim: int = -1, descending: bool = False, *, stable: bool = False) -> list[Value]:
    return top_k(b, x, fixed(shape_of(x)[dim]), dim, descending)


@converts("argsort")
def arg_sort(b: TorchBuilder, x: Value, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Value:
    return sort(b, x, dim, descending)[1]


@converts("torchvision.nms")
def suppress(b: TorchBuilder, boxes: Value, scores: Value, iou_threshold: float) -> Value:
    inputs = [b.reshape(boxes, (1, -1, 4)), b.reshape(scores, (1, 1, -1))]
    rows = b.emit(NonMaxSuppression(inputs, most_per_class=2**31 - 1, iou_threshold=iou_threshold), dtype=np.int64)
    return b.part(rows, Region(1, 2, 3, squeeze=True))


@converts("cumsum")
def cumulative_sum(b: TorchBuilder, x: Value, dim: int, *, dtype: int | None = None) -> Value:
    x = b.cast(x, dtype_of(dtype) if dtype is not None else x.dtype if x.dtype.kind == "f" else np.int64)
    return b.emit(CumulativeSum([x], axis=axis_of(x, dim)))


@converts("einsum")
def summation(b: TorchBuilder, equation: str, tensors: Sequence[Value], *, path: object = None) -> Value:
    return einsum(b, equation, b.promote(*tensors))


def triangle(upper: bool, b: TorchBuilder, x: Value, diagonal: Size = 0) -> Value:
    return indexing.triangle(b, x, fixed(diagonal), upper)


converts("triu")(partial(triangle, True))
converts("tril")(partial(triangle, False))


@converts("embedding")
def embedding(b: TorchBuilder, weight: Value, indices: Value, *for_training: object, **by_name: object) -> Value:
    return b.emit(ops.Gather([weight, indices]))


@converts("one_hot")
def one_hot(b: TorchBuilder, x: Value, num_classes: Size = -1) -> Value:
    if fixed(num_classes) < 0:
        raise UnsupportedError("its shape depends on the values in its input; give num_classes")
    on, off = (b.constant(number, np.int64) for number in (1, 0))
    return indexing.one_hot(b, x, fixed(num_classes), len(shape_of(x)), on, off)


@converts("gather")
def gather(b: TorchBuilder, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    return indexing.gather_elements(b, x, index, axis_of(x, dim))


@converts("take_along_dim")
def take_along(b: TorchBuilder, x: Value, indices: Value, dim: int) -> Value:
    axis = axis_of(x, dim)
    shape = tuple(1 if other == axis else size for other, size in enumerate(x.sizes))
    return gather(b, x, dim, b.emit(ops.Expand([indices], shape=shape)))


@converts("scatter scatter_reduce")
def scatter(
    b: TorchBuilder, x: Value, dim: int, index: Value, src: Term, reduce: str | None = None, include_self: bool = True
) -> Value:
    if reduce not in _COMBINATIONS or not include_self:
        raise UnsupportedError("a mean, and a reduction without the old value, are not supported")
    if isinstance(src, Value):
        updates = b.cut(b.cast(src, x.dtype), dict(enumerate(map(range, index.sizes))))
    else:
        updates = b.emit(ops.Fill([], shape=index.sizes, value=src), x)
    return indexing.scatter_elements(b, x, index, updates, axis_of(x, dim), _COMBINATIONS[reduce])


converts("scatter_add")(partial(scatter, reduce="add"))


@converts("index _unsafe_index")
def index(b: TorchBuilder, x: Value, indices: Sequence[Value | None]) -> Value:
    axes = [axis for axis, each in enumerate(indices) if each is not None]
    given = [each for each in indices if each is not None]
    if any(each.dtype.kind != "i" for each in given):
        raise UnsupportedError("a mask gives a result of no fixed size; only integer indices are supported")
    if len(given) == 1:
        return b.emit(ops.Gather([x, *given], axis=axes[0]))
    shape, rest = np.broadcast_shapes(*(each.sizes for each in given)), len(shape_of(x)) - len(axes)
    order = [*axes, *(axis for axis in range(len(shape_of(x))) if axis not in axes)]
    picked = b.emit(ops.GatherNd([x if is_identity(order) else b.transpose(x, order), _places(b, given, shape)]))
    # The indices' axes stay where they were if they are neighbours, and otherwise come first.
    before, own = axes[0] * (axes[-1] - axes[0] == len(axes) - 1), len(shape)
    order = [*range(own, own + before), *range(own), *range(own + before, own + rest)]
    return picked if is_identity(order) else b.transpose(picked, order)


def _places(b: TorchBuilder, indices: Sequence[Value], shape: tuple[int, ...]) -> Value:
    """Broadcast to `shape`, and joined along a last axis."""
    whole = (each if each.shape == shape else b.emit(ops.Expand([each], shape=shape)) for each in b.promote(*indices))
    return b.concat([b.reshape(each, (*shape, 1)) for each in whole], len(shape))


@converts("index_put _index_put_impl")
def index_put(
    b: TorchBuilder, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False, *_: bool
) -> Value:
    given, values = [each for each in indices if each is not None], b.cast(values, x.dtype)
    first, sizes = next(axis for axis, each in enumerate(indices) if each is not None), x.sizes
    if [each.dtype.kind for each in given] == ["b"] and values.shape == () and not accumulate:
        rest = len(sizes) - first - len(given[0].sizes)
        return indexing.select(b, b.reshape(given[0], (*given[0].sizes, *(1,) * rest)), values, x)
    if any(each is None or each.dtype.kind != "i" for each in indices[first : first + len(given)]):
        raise UnsupportedError("only neighbouring tensors of integer indices, or a mask with one value, are supported")
    picked = np.broadcast_shapes(*(each.sizes for each in given))
    shape = (*sizes[:first], *picked)
    whole = [indexing.counting(b, sizes[axis], given[0].dtype, len(shape) - axis - 1) for axis in range(first)]
    updates = b.emit(ops.Expand([values], shape=(*shape, *sizes[first + len(given) :])))
    return b.emit(
        ScatterNd([x, _places(b, [*whole, *given], shape), updates], combine="add" if accumulate else "replace")
    )
