"""Operators that copy, view or make tensors, and those that read their sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.torch.archive import dtype_of
from snugnet.formats.torch.converters import (
    Region,
    Size,
    Sizes,
    Term,
    TorchBuilder,
    Unknown,
    axes_of,
    axis_of,
    converts,
    fixed,
    shape_of,
    spread,
)
from snugnet.ir import Dim, DType, Shape, Value, ops
from snugnet.ir.ops.movement import PadMode
from snugnet.ir.ops.views import merged_size
from snugnet.ir.types import value_range

_PAD_MODES: dict[str, PadMode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
# PyTorch writes "to the end" as the greatest int64.
_END = 2**62


def _dims(sizes: Sequence[Size]) -> Shape:
    return tuple(size.dim if isinstance(size, Unknown) else size for size in sizes)


def _size(dim: Dim) -> Size:
    return dim if isinstance(dim, int) else Unknown(dim)


@converts("size sym_size")
def size(b: TorchBuilder, x: Value, dim: int | None = None) -> Size | list[Size]:
    return list(map(_size, shape_of(x))) if dim is None else _size(shape_of(x)[dim])


@converts("dim")
def rank(b: TorchBuilder, x: Value) -> int:
    return len(shape_of(x))


@converts("numel sym_numel")
def numel(b: TorchBuilder, x: Value) -> Size:
    return _size(merged_size(shape_of(x)))


@converts("item _local_scalar_dense")
def item(b: TorchBuilder, x: Value) -> object:
    if x.data is None:
        raise UnsupportedError("the network's structure depends on the values in its input")
    return x.data.item()


@converts("_assert_tensor_metadata _assert_scalar _assert_async sym_constrain_range sym_constrain_range_for_size warn")
def check(b: TorchBuilder, *args: object, **kwargs: object) -> None:
    """Assertions and warnings compute nothing."""


@converts("alias detach resolve_conj resolve_neg", view=True)
def alias(b: TorchBuilder, x: Value) -> Value:
    return x


converts("contiguous", view=True, may_copy=True)(alias)


@converts("clone lift_fresh lift_fresh_copy")
def clone(b: TorchBuilder, x: Value) -> Value:
    return x


@converts("to type_as", view=True)
def to(b: TorchBuilder, x: Value, *args: object, dtype: int | None = None, copy: bool = False) -> Value:
    if copy or (len(args) > 1 and args[-1] is True):
        return b.emit(ops.Cast([x]), dtype=_target_dtype(x, (dtype, *args)))
    return b.cast(x, _target_dtype(x, (dtype, *args)))


def _target_dtype(x: Value, args: Sequence[object]) -> DType:
    """The overloads of `to` put the dtype, or a tensor that has it, among devices and flags."""
    for argument in args:
        if isinstance(argument, Value):
            return argument.dtype
        if type(argument) is int:
            return dtype_of(argument)
    return x.dtype


@converts("_to_copy")
def to_copy(b: TorchBuilder, x: Value, *, dtype: int | None = None) -> Value:
    return b.cast(x, _target_dtype(x, [dtype]))


@converts("view reshape _unsafe_view view_copy", view=True)
def reshape(b: TorchBuilder, x: Value, shape: Sequence[Size]) -> Value:
    return b.reshape(x, _dims(shape))


@converts("view_as reshape_as", view=True)
def reshape_as(b: TorchBuilder, x: Value, other: Value) -> Value:
    return b.reshape(x, shape_of(other))


@converts("flatten ravel", view=True)
def flatten(b: TorchBuilder, x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    shape, start, stop = shape_of(x), axis_of(x, start_dim), axis_of(x, end_dim) + 1
    if shape and stop == start + 1:
        return x
    if (start, stop) == (1, len(shape)):
        return b.emit(ops.Flatten([x], axis=1))
    return b.reshape(x, (*shape[:start], merged_size(shape[start:stop]), *shape[stop:]))


@converts("unflatten", view=True)
def unflatten(b: TorchBuilder, x: Value, dim: int, sizes: Sequence[Size]) -> Value:
    shape, axis = shape_of(x), axis_of(x, dim)
    return b.reshape(x, (*shape[:axis], *_dims(sizes), *shape[axis + 1 :]))


@converts("squeeze", view=True)
def squeeze(b: TorchBuilder, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    axes = tuple(axis for axis in axes_of(x, dim) if shape_of(x)[axis : axis + 1] == (1,))
    return b.emit(ops.Squeeze([x], axes=axes)) if axes else x


@converts("unsqueeze", view=True)
def unsqueeze(b: TorchBuilder, x: Value, dim: int) -> Value:
    return b.emit(ops.Unsqueeze([x], axes=(axis_of(x, dim, added=1),)))


@converts("permute permute_copy", view=True)
def permute(b: TorchBuilder, x: Value, dims: Sequence[int]) -> Value:
    return b.transpose(x, [axis_of(x, dim) for dim in dims])


@converts("transpose swapaxes swapdims t", view=True)
def transpose(b: TorchBuilder, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    order = list(range(len(shape_of(x))))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return b.transpose(x, order)


converts("mT", view=True)(partial(transpose, dim0=-2))


@converts("numpy_T", view=True)
def reverse_axes(b: TorchBuilder, x: Value) -> Value:
    return b.transpose(x, range(len(shape_of(x)))[::-1])


@converts("movedim moveaxis", view=True)
def movedim(b: TorchBuilder, x: Value, source: Sizes, destination: Sizes) -> Value:
    moved = [axis_of(x, dim) for dim in spread(source, 1)]
    order = [axis for axis in range(len(shape_of(x))) if axis not in moved]
    for place, axis in sorted(zip([axis_of(x, dim) for dim in spread(destination, 1)], moved, strict=True)):
        order.insert(place, axis)
    return b.transpose(x, order)


@converts("slice", view=True)
def take_range(
    b: TorchBuilder, x: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    axis = axis_of(x, dim)
    length = shape_of(x)[axis]
    whole = end is None or (length is not None and end == _size(length)) or fixed(end) >= _END
    first, last = fixed(start or 0) or None, None if whole or end is None else fixed(end)
    return x if (first, last, step) == (None, None, 1) else b.part(x, Region(axis, first, last), step)


@converts("narrow", view=True)
def narrow(b: TorchBuilder, x: Value, dim: int, start: Size, length: Size) -> Value:
    return take_range(b, x, dim, start, fixed(start) + fixed(length) or None)


@converts("select", view=True)
def select(b: TorchBuilder, x: Value, dim: int, index: Size) -> Value:
    return b.part(x, Region(axis_of(x, dim), fixed(index), fixed(index) + 1 or None, squeeze=True))


@converts("split split_with_sizes unsafe_split", view=True)
def split(b: TorchBuilder, x: Value, split_size: Sizes, dim: int = 0) -> list[Value]:
    axis = axis_of(x, dim)
    if isinstance(split_size, Sequence):
        lengths = tuple(map(fixed, split_size))
    else:
        whole, rest = divmod(fixed(shape_of(x)[axis]), fixed(split_size))
        lengths = (split_size,) * whole + (rest,) * bool(rest)
    parts = b.emit_all(ops.Split([x], axis=axis, parts=lengths))
    for part, length, stop in zip(parts, lengths, accumulate(lengths), strict=True):
        b.regions[part] = Region(axis, stop - length, stop)
    return parts


@converts("chunk unsafe_chunk", view=True)
def chunk(b: TorchBuilder, x: Value, chunks: int, dim: int = 0) -> list[Value]:
    return split(b, x, -(-fixed(shape_of(x)[dim]) // chunks), dim)


@converts("tensor_split", view=True)
def tensor_split(b: TorchBuilder, x: Value, sections: Sizes, dim: int = 0) -> list[Value]:
    length = fixed(shape_of(x)[dim])
    if isinstance(sections, int):
        return split(b, x, [length // sections + (n < length % sections) for n in range(sections)], dim)
    cuts = [0, *(slice(fixed(cut)).indices(length)[1] for cut in sections), length]
    return split(b, x, np.diff(cuts).tolist(), dim)


@converts("unbind", view=True)
def unbind(b: TorchBuilder, x: Value, dim: int = 0) -> list[Value]:
    return [select(b, x, dim, index) for index in range(fixed(shape_of(x)[dim]))]


@converts("cat concat concatenate")
def cat(b: TorchBuilder, tensors: Sequence[Value], dim: int = 0) -> Value:
    parts = b.promote(*[x for x in tensors if x.shape != (0,)] or tensors[:1])
    return b.concat(parts, axis_of(parts[0], dim))


@converts("hstack")
def side_by_side(b: TorchBuilder, tensors: Sequence[Value]) -> Value:
    return cat(b, [x if shape_of(x) else unsqueeze(b, x, 0) for x in tensors], int(len(shape_of(tensors[0])) > 1))


@converts("vstack")
def on_top(b: TorchBuilder, tensors: Sequence[Value]) -> Value:
    return cat(b, [x if len(shape_of(x)) > 1 else b.reshape(x, (1, -1)) for x in tensors])


@converts("stack")
def stack(b: TorchBuilder, tensors: Sequence[Value], dim: int = 0) -> Value:
    return b.emit(ops.Stack(b.promote(*tensors), axis=axis_of(tensors[0], dim, added=1)))


@converts("index_select")
def index_select(b: TorchBuilder, x: Value, dim: int, index: Value) -> Value:
    return b.emit(ops.Gather([x, index], axis=axis_of(x, dim)))


@converts("flip")
def flip(b: TorchBuilder, x: Value, dims: Sequence[int]) -> Value:
    for axis in axes_of(x, dims):
        x = b.part(x, Region(axis, None, None), step=-1)
    return x


@converts("roll")
def roll(b: TorchBuilder, x: Value, shifts: Sizes, dims: Sizes = ()) -> Value:
    if not spread(dims, 1):
        return b.reshape(roll(b, flatten(b, x), shifts, 0), shape_of(x))
    for shift, dim in zip(spread(shifts, 1), spread(dims, 1), strict=True):
        axis = axis_of(x, dim)
        if cut := -shift % fixed(shape_of(x)[axis]):
            x = b.concat([b.part(x, Region(axis, cut, None)), b.part(x, Region(axis, None, cut))], axis)
    return x


def _broadcast(b: TorchBuilder, x: Value, shape: Shape) -> Value:
    given = (1,) * (len(shape) - len(shape_of(x))) + shape_of(x)
    grown = tuple(1 if new == -1 or old != 1 else fixed(new) for old, new in zip(given, shape, strict=True))
    return x if set(grown) <= {1} and given == x.shape else b.emit(ops.Expand([x], shape=grown))


@converts("expand broadcast_to", view=True)
def expand(b: TorchBuilder, x: Value, size: Sequence[Size], *, implicit: bool = False) -> Value:
    return _broadcast(b, x, _dims(size))


@converts("expand_as", view=True)
def expand_as(b: TorchBuilder, x: Value, other: Value) -> Value:
    return _broadcast(b, x, shape_of(other))


@converts("broadcast_tensors")
def broadcast_together(b: TorchBuilder, tensors: Sequence[Value]) -> list[Value]:
    return [_broadcast(b, x, np.broadcast_shapes(*(each.sizes for each in tensors))) for x in tensors]


@converts("repeat tile")
def repeat(b: TorchBuilder, x: Value, repeats: Sequence[Size]) -> Value:
    if (added := len(repeats) - len(shape_of(x))) > 0:
        x = b.emit(ops.Unsqueeze([x], axes=tuple(range(added))))
    return b.emit(ops.Tile([x], repeats=(1,) * -added + tuple(map(fixed, repeats))))


@converts("repeat_interleave")
def repeat_interleave(b: TorchBuilder, x: Value, repeats: Size, dim: int) -> Value:
    return index_select(b, x, dim, b.constant(np.arange(fixed(shape_of(x)[dim])).repeat(fixed(repeats)), np.int64))


@converts("pad")
def pad(b: TorchBuilder, x: Value, pad: Sequence[Size], mode: str = "constant", value: float | None = None) -> Value:
    last_first = [(fixed(before), fixed(after)) for before, after in zip(pad[::2], pad[1::2], strict=True)]
    widths = ((0, 0),) * (len(shape_of(x)) - len(last_first)) + tuple(reversed(last_first))
    fill = value or 0
    if x.quant is not None:
        fill = int(np.clip(round(fill / x.quant.scale) + x.quant.zero_point, *value_range(x.dtype)))
    if mode != "constant" and min(map(min, widths)) < 0:
        raise UnsupportedError(f"negative widths are not supported in mode {mode!r}")
    return b.emit(ops.Pad([x], widths=widths, mode=_PAD_MODES[mode], fill=fill if mode == "constant" else 0))


@converts("constant_pad_nd")
def constant_pad(b: TorchBuilder, x: Value, widths: Sequence[Size], value: float = 0) -> Value:
    return pad(b, x, widths, "constant", value)


converts("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(pad, mode="reflect"))
converts("replication_pad1d replication_pad2d replication_pad3d")(partial(pad, mode="replicate"))
converts("_pad_circular")(partial(pad, mode="circular"))


@converts("copy fill")
def overwrite(b: TorchBuilder, x: Value, source: Term = 0, non_blocking: bool = False) -> Value:
    content = b.cast(source, x.dtype) if isinstance(source, Value) else b.constant(source, x.dtype)
    return _broadcast(b, content, shape_of(x))


converts("zero")(overwrite)


@converts("full")
def full(b: TorchBuilder, size: Sequence[Size], fill_value: float, *, dtype: int | None = None) -> Value:
    number = b.promote(fill_value)[0] if dtype is None else b.constant(fill_value, dtype_of(dtype))
    return _broadcast(b, number, _dims(size))


@converts("new_full")
def new_full(b: TorchBuilder, x: Value, size: Sequence[Size], fill_value: float, *, dtype: int | None = None) -> Value:
    return _broadcast(b, b.constant(fill_value, _target_dtype(x, [dtype])), _dims(size))


@converts("full_like")
def full_like(b: TorchBuilder, x: Value, fill_value: float, *, dtype: int | None = None) -> Value:
    return new_full(b, x, list(map(_size, shape_of(x))), fill_value, dtype=dtype)


for _name, _fill in (("zeros", 0.0), ("ones", 1.0), ("empty", 0.0)):
    converts(_name)(partial(full, fill_value=_fill))
    converts(f"new_{_name}")(partial(new_full, fill_value=_fill))
    converts(f"{_name}_like")(partial(full_like, fill_value=_fill))


@converts("scalar_tensor tensor prim.NumToTensor")
def from_numbers(b: TorchBuilder, data: float | Unknown, *, dtype: int | None = None) -> Value | Unknown:
    if isinstance(data, Unknown):
        return data
    array = np.asarray(data)
    return b.constant(array, dtype_of(dtype) if dtype is not None else "f4" if array.dtype.kind == "f" else None)


@converts("arange")
def arange(b: TorchBuilder, *bounds: float, dtype: int | None = None) -> Value:
    numbers = [bound if isinstance(bound, float) else fixed(bound) for bound in bounds]
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    natural = np.dtype("f4" if any(isinstance(number, float) for number in numbers) else "i8")
    count = max(math.ceil((stop - start) / step), 0)
    fill = ops.Fill([], shape=(count,), value=start, step=step)
    return b.emit(fill, dtype=natural if dtype is None else dtype_of(dtype))


@converts("linspace")
def linspace(b: TorchBuilder, start: float, end: float, steps: Size, *, dtype: int | None = None) -> Value:
    if isinstance(start, Value) or isinstance(end, Value):
        raise UnsupportedError("its ends must be numbers, not tensors")
    kind, places = np.dtype("f4") if dtype is None else dtype_of(dtype), arange(b, fixed(steps)).array
    first, last = np.array([each if isinstance(each, float) else fixed(each) for each in (start, end)]).astype(kind)
    step = np.longdouble((last - first) / max(gaps := len(places) - 1, 1))
    # As in PyTorch, each half counts from its own end and rounds once. The last bit matters if these become indices.
    halves = float(first) + step * places, float(last) - step * (gaps - places)
    return b.constant(np.where(places < max(len(places) // 2, 1), *halves).astype(np.float64), kind)


@converts("eye")
def eye(b: TorchBuilder, n: Size, m: Size | None = None, *, dtype: int | None = None) -> Value:
    rows, columns = unsqueeze(b, arange(b, fixed(n)), 1), arange(b, fixed(n if m is None else m))
    is_diagonal = b.emit(ops.Binary([rows, columns], function="equal"), dtype=bool)
    return b.cast(is_diagonal, np.float32 if dtype is None else dtype_of(dtype))


@converts("meshgrid")
def meshgrid(b: TorchBuilder, tensors: Sequence[Value], *, indexing: str = "ij") -> list[Value]:
    if indexing == "xy" and len(tensors) > 1:
        second, first, *rest = meshgrid(b, [tensors[1], tensors[0], *tensors[2:]])
        return [first, second, *rest]
    shape = tuple(x.sizes[0] for x in tensors)
    return [
        _broadcast(b, b.reshape(x, (-1,) + (1,) * (len(shape) - 1 - axis)), shape) for axis, x in enumerate(tensors)
    ]
