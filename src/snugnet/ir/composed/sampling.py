"""Interpolation at computed places, and the kinds of resizing that `Resize` does not model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Literal

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.ir import ops
from snugnet.ir.builder import Builder
from snugnet.ir.types import Array
from snugnet.ir.value import Value

Mode = Literal["nearest", "linear", "cubic"]
Padding = Literal["zeros", "border", "reflection"]
CUBIC_SLOPE = -0.75
_MOST_TAPS = 1024
_MOST_SAMPLED_AXES = 3


def grid_sample(make: Builder, x: Value, grid: Value, mode: Mode, padding: Padding, align_corners: bool) -> Value:
    """[batch, channels, *spatial] read at the places of [batch, *sizes, coordinates], which run from −1 to 1."""
    rank = len(x.sizes) - 2
    if rank < 1 or len(grid.sizes) != rank + 2 or (grid.sizes[0], grid.sizes[-1]) != (x.sizes[0], rank):
        raise ModelError(f"a grid {list(grid.sizes)} does not suit an input {list(x.sizes)}")
    (batch, channels, *spatial), sizes = x.sizes, grid.sizes[1:-1]
    if x.dtype.kind != "f" or rank > _MOST_SAMPLED_AXES or not 0 < batch * math.prod(spatial) <= 2**24:
        raise UnsupportedError(f"it samples floats on up to {_MOST_SAMPLED_AXES} axes, from 1 to {2**24:,} pixels")
    pixels = make.reshape(make.transpose(x, (0, *range(2, rank + 2), 1)), (-1, channels))
    places, axes = make.reshape(make.cast(grid, x.dtype), (batch, -1, rank)), []
    for axis, size in enumerate(spatial):
        own = make.cut(places, {2: range(rank - 1 - axis, rank - axis)})
        reach = size - 1 if align_corners else size
        place = make.binary("add", make.scaled(make.binary("add", own, 1), reach / 2), 0 if align_corners else -0.5)
        taps, stride = _taps(make, place, size, mode, padding, align_corners), math.prod(spatial[axis + 1 :])
        axes.append([(make.scaled(cell, stride), weights) for cell, weights in taps])
    starts = [make.constant(np.arange(batch).reshape(-1, 1, 1) * math.prod(spatial), x.dtype)] * (batch > 1)
    terms = []
    for corner in itertools.product(*axes):
        cells = reduce(partial(make.binary, "add"), [*(cell for cell, _ in corner), *starts])
        term = make.emit(ops.Gather([pixels, make.reshape(make.cast(cells, np.int32), (batch, -1))]))
        if weights := [weight for _, each in corner for weight in each]:
            term = make.binary("mul", term, reduce(partial(make.binary, "mul"), weights))
        terms.append(term)
    total = make.reshape(reduce(partial(make.binary, "add"), terms), (batch, *sizes, channels))
    return make.transpose(total, (0, rank + 1, *range(1, rank + 1)))


def affine_grid(make: Builder, matrices: Value, sizes: Sequence[int], align_corners: bool) -> Value:
    """The grid for `grid_sample` that [batch, axes, axes + 1] makes of these spatial sizes. The batch may be open."""
    rank = len(sizes)
    if (matrices.shape or ())[1:] != (rank, rank + 1) or not 0 < min(sizes, default=0) <= math.prod(sizes) <= 2**24:
        raise ModelError(f"{matrices.name!r} is {matrices.type}, which does not make a grid of {list(sizes)}")
    lines = [np.linspace(-1, 1, size) * (1 if align_corners else (size - 1) / size) for size in sizes]
    places = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], axis=-1).reshape(1, -1, rank + 1)
    moved = make.emit(ops.MatMul([make.constant(places, matrices.dtype), matrices], transpose_right=True))
    return make.reshape(moved, (-1, *sizes, rank))


def _taps(
    make: Builder, place: Value, size: int, mode: Mode, padding: Padding, align_corners: bool
) -> list[tuple[Value, list[Value]]]:
    """Along one axis: each cell that is read, as a float within the axis, and the factors of its weight."""

    def inside(value: Value) -> Value:
        if padding == "reflection" and size > 1:
            value = _reflected(make, value, *((0, size - 1) if align_corners else (-0.5, size)))
        return make.unary("clip", value, 0, size - 1)

    if padding != "zeros" and mode != "cubic":
        place = inside(place)
    base = make.unary("round" if mode == "nearest" else "floor", place)
    taps: list[tuple[Value, list[Value]]] = [(base, [])]
    if mode != "nearest":
        rest = make.binary("sub", place, base)
        lack = make.binary("sub", 1, rest)
        weights = {0: lack, 1: rest} if mode == "linear" else _cubic_weights(make, rest, lack)
        taps = [(make.binary("add", base, step) if step else base, [weight]) for step, weight in weights.items()]
    found = []
    for cell, factors in taps:
        held = inside(cell)
        if padding == "zeros":
            beyond = make.unary("abs", make.binary("sub", cell, held))
            factors = [*factors, make.unary("relu", make.binary("sub", 1, beyond))]
        found.append((held, factors))
    return found


def _reflected(make: Builder, place: Value, start: float, span: float) -> Value:
    distance = make.binary("sub", place, start)
    periods = make.unary("floor", make.binary("div", distance, 2 * span))
    phase = make.binary("sub", distance, make.scaled(periods, 2 * span))
    return make.binary("sub", start + span, make.unary("abs", make.binary("sub", phase, span)))


def _cubic_weights(make: Builder, rest: Value, lack: Value) -> dict[int, Value]:
    def near(t: Value) -> Value:
        slope = make.binary("sub", make.scaled(t, CUBIC_SLOPE + 2), CUBIC_SLOPE + 3)
        return make.binary("add", make.binary("mul", make.binary("mul", slope, t), t), 1)

    both = make.scaled(make.binary("mul", rest, lack), CUBIC_SLOPE)
    return {-1: make.binary("mul", both, lack), 0: near(rest), 1: near(lack), 2: make.binary("mul", both, rest)}


def filter_taps(
    places: Array, size: int, cubic_slope: float | None, shrink: float = 1, exclude_outside: bool = False
) -> tuple[Array, Array]:
    """The cells and weights, each [places, taps], of a linear or cubic filter that is widened by 1 / `shrink`."""
    half = math.ceil((1 if cubic_slope is None else 2) / shrink)
    if 2 * half > _MOST_TAPS:
        raise UnsupportedError(f"its filter has more than {_MOST_TAPS:,} taps")
    cells = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - half, half + 1)
    t = np.abs(cells - places[:, None]) * shrink
    if cubic_slope is None:
        weights = np.maximum(1 - t, 0)
    else:
        near = ((cubic_slope + 2) * t - cubic_slope - 3) * t * t + 1
        weights = np.where(t <= 1, near, cubic_slope * (t - 1) * np.minimum(t - 2, 0) ** 2)
    if exclude_outside:
        weights = weights * ((cells >= 0) & (cells < size))
    totals = weights.sum(1, keepdims=True)
    return np.clip(cells, 0, size - 1), weights / np.where(totals == 0, 1, totals)


def filtered(make: Builder, x: Value, axis: int, cells: Array, weights: Array) -> Value:
    """The weighted sum of `filter_taps` along an axis. Other sizes may be open."""
    column = (-1, *(1,) * (len(x.shape or ()) - axis - 1))
    terms = [
        make.binary("mul", make.take(x, cells[:, tap], axis), make.constant(weights[:, tap].reshape(column), x.dtype))
        for tap in range(cells.shape[1])
        if weights[:, tap].any() or not tap
    ]
    return reduce(partial(make.binary, "add"), terms)
