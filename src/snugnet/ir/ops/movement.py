"""Operators that copy, select and reorder cells along any axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from snugnet.ir.ops.base import Activation, Int8Form, Op, Permuted
from snugnet.ir.ops.checks import (
    require_copies,
    require_counts,
    require_divisor,
    require_kind,
    require_storable,
)
from snugnet.ir.orders import (
    Order,
    by_axis,
    source_axes,
    with_new_axes,
    without,
)
from snugnet.ir.types import Dim, Pads, Shape
from snugnet.ir.value import Value, has_scale

PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
Range = tuple[int | None, int | None, int]
"""The start, stop and step of a Python slice."""


class Movement(Op):
    moves_data = True

    def _check_operands(self) -> None:
        require_copies(self, self.data_inputs)


@dataclass(eq=False, repr=False, kw_only=True)
class Pad(Movement):
    """`fill` is the stored value, not the real one. A negative width crops, before any padding is made."""

    widths: Pads
    fill: float = 0
    mode: PadMode = "constant"

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if len(self.widths) != len(shapes[0]):
            self.fail(f"it has widths for {len(self.widths)} axes, and its input has {len(shapes[0])}")
        result: list[Dim] = []
        for size, (before, after) in zip(shapes[0], self.widths, strict=True):
            if not isinstance(size, int):
                result.append(size if before + after == 0 else None)
                continue
            kept = size + min(before, 0) + min(after, 0)
            if size + before + after < 0 or (kept < 1 and self.mode != "constant" and max(before, after) > 0):
                self.fail(f"widths ({before}, {after}) do not suit an axis of {size}")
            result.append(size + before + after)
        return [tuple(result)]

    @property
    def int8_form(self) -> Int8Form:
        return Int8Form.NONE if math.isnan(self.fill) else Int8Form.PORTABLE

    def _check_operands(self) -> None:
        require_copies(self, self.inputs)
        require_storable(self, self.fill)

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, widths=by_axis(self.widths, order)), order


@dataclass(eq=False, repr=False, kw_only=True)
class Transpose(Movement):
    """Output axis i is input axis `order[i]`."""

    order: tuple[int, ...]

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if sorted(self.order) != list(range(len(shapes[0]))):
            self.fail(f"{list(self.order)} is not an order of {len(shapes[0])} axes")
        return [tuple(shapes[0][axis] for axis in self.order)]


@dataclass(eq=False, repr=False, kw_only=True)
class Concat(Op):
    """An input whose quantisation differs from the output's is rescaled."""

    axis: int
    activation: Activation = Activation.NONE

    arity: ClassVar[tuple[int, int | None]] = (1, None)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes([self.axis], len(shapes[0]))
        result = list(shapes[0])
        for shape in shapes[1:]:
            self.agree(len(shape), len(result), "the inputs' ranks")
            for axis, (total, size) in enumerate(zip(result, shape, strict=True)):
                if axis != self.axis:
                    result[axis] = self.agree(total, size, f"the inputs' sizes on axis {axis}")
                else:
                    result[axis] = total + size if isinstance(total, int) and isinstance(size, int) else None
        return [tuple(result)]

    @property
    def picks_cells(self) -> bool:
        return True

    @property
    def joins_inputs(self) -> bool:
        return True

    def _check_operands(self) -> None:
        require_copies(self, self.inputs)
        if has_scale(self.output) and any(value.quant not in (None, self.output.quant) for value in self.inputs):
            require_divisor(self, self.output)

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, axis=order[self.axis]), order


@dataclass(eq=False, repr=False, kw_only=True)
class Stack(Movement):
    """Joins its inputs along a new axis."""

    axis: int

    arity: ClassVar[tuple[int, int | None]] = (1, None)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes([self.axis], len(shapes[0]) + 1)
        common = shapes[0]
        for shape in shapes[1:]:
            self.agree(len(shape), len(common), "the inputs' ranks")
            common = tuple(self.agree(*pair, "the inputs' sizes") for pair in zip(common, shape, strict=True))
        return [(*common[: self.axis], len(shapes), *common[self.axis :])]

    @property
    def joins_inputs(self) -> bool:
        return True


@dataclass(eq=False, repr=False, kw_only=True)
class Split(Movement):
    """`parts` is their sizes, or their number: then each has ceil(size / parts) cells and the last has the rest.

    With `squeeze` every part has one cell and loses the axis.
    """

    axis: int
    parts: tuple[int, ...] | int
    squeeze: bool = False

    @property
    def count(self) -> int:
        return self.parts if isinstance(self.parts, int) else len(self.parts)

    def lengths(self, size: int) -> tuple[int, ...]:
        if not isinstance(self.parts, int):
            return self.parts
        each = -(-size // self.parts)
        return (each,) * (self.parts - 1) + (size - each * (self.parts - 1),)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        shape = shapes[0]
        self.check_axes([self.axis], len(shape))
        if self.count < 1 or (self.outputs and self.count != len(self.outputs)):
            self.fail(f"it has {self.count} parts and {len(self.outputs)} outputs")
        size = shape[self.axis]
        lengths: Shape = (None,) * self.parts if isinstance(self.parts, int) else self.parts
        if isinstance(size, int):
            lengths = known = self.lengths(size)
            if sum(known) != size or min(known) < 0 or (self.squeeze and set(known) != {1}):
                self.fail(f"cannot split an axis of {size} into {self.parts}")
        return [(*shape[: self.axis], *(() if self.squeeze else (n,)), *shape[self.axis + 1 :]) for n in lengths]

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, axis=order[self.axis]), without(order, [self.axis] * self.squeeze)


@dataclass(eq=False, repr=False, kw_only=True)
class Slice(Movement):
    """A Python slice of every axis. Then the axes in `squeeze` go, and `unsqueeze` adds axes to the output."""

    ranges: tuple[Range, ...]
    squeeze: tuple[int, ...] = ()
    unsqueeze: tuple[int, ...] = ()

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        shape = shapes[0]
        if len(self.ranges) != len(shape) or any(step == 0 for _, _, step in self.ranges):
            self.fail(f"its ranges do not suit a tensor of rank {len(shape)}, or have a step of 0")
        self.check_axes(self.squeeze, len(shape))
        result: list[Dim] = []
        for axis, (size, bounds) in enumerate(zip(shape, self.ranges, strict=True)):
            whole = bounds in ((None, None, 1), (0, None, 1))
            length = len(range(size)[slice(*bounds)]) if isinstance(size, int) else size if whole else None
            if axis in self.squeeze:
                self.agree(length, 1, f"the cells taken from axis {axis} and a squeezed size")
            else:
                result.append(length)
        self.check_axes(self.unsqueeze, len(result) + len(self.unsqueeze))
        for axis in sorted(self.unsqueeze):
            result.insert(axis, 1)
        return [tuple(result)]

    def permuted(self, order: Order) -> Permuted | None:
        moved = self.clone(self.inputs, ranges=by_axis(self.ranges, order), squeeze=source_axes(self.squeeze, order))
        return moved, with_new_axes(without(order, self.squeeze), self.unsqueeze)


@dataclass(eq=False, repr=False, kw_only=True)
class Gather(Movement):
    """Inputs: the data and the indices, of which negative ones count from the end."""

    axis: int = 0
    batch_dims: int = 0

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        data, indices = shapes
        self.check_axes([self.axis], len(data))
        if not 0 <= self.batch_dims <= min(self.axis, len(indices)):
            self.fail(f"it cannot have {self.batch_dims} batch axes")
        for axis in range(self.batch_dims):
            self.agree(data[axis], indices[axis], "the data's and the indices' batch sizes")
        return [(*data[: self.axis], *indices[self.batch_dims :], *data[self.axis + 1 :])]

    @property
    def data_inputs(self) -> list[Value]:
        return self.inputs[:1]

    def _check_operands(self) -> None:
        _check_indices(self, self.axis, 1)

    def permuted(self, order: Order) -> Permuted | None:
        rank = self.inputs[1].type.rank
        if self.batch_dims or rank not in (0, 1):
            return None
        return self.clone(self.inputs, axis=order[self.axis]), without(order, () if rank else [self.axis])


class GatherNd(Movement):
    """Inputs: the data, and indices whose last axis addresses the data's leading axes."""

    arity = (2, 2)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        data, indices = shapes
        depth = indices[-1] if indices else len(data) + 1
        if not isinstance(depth, int):
            return [None]
        if depth > len(data):
            self.fail(f"indices {list(indices)} do not suit data of rank {len(data)}")
        return [(*indices[:-1], *data[depth:])]

    @property
    def data_inputs(self) -> list[Value]:
        return self.inputs[:1]

    def _check_operands(self) -> None:
        _check_indices(self, 0, None)


def _check_indices(op: Op, axis: int, count: int | None) -> None:
    """They address `count` axes from `axis` on, or as many as their own last axis has cells."""
    data, indices = op.inputs
    require_copies(op, [data])
    require_kind(op, "iu", indices)
    if indices.data is None or not indices.data.size or data.shape is None:
        return
    sizes = data.shape[axis:][: count or indices.data.shape[-1]]
    for size, column in zip(sizes, indices.data.reshape(-1, len(sizes)).T, strict=True):
        if isinstance(size, int) and not -size <= int(column.min()) <= int(column.max()) < size:
            op.fail(f"its indices {indices.name!r} reach beyond an axis of {size}")


@dataclass(eq=False, repr=False, kw_only=True)
class Tile(Movement):
    repeats: tuple[int, ...]

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if len(self.repeats) != len(shapes[0]) or min(self.repeats, default=0) < 0:
            self.fail(f"repeats {list(self.repeats)} do not suit a tensor of rank {len(shapes[0])}")
        pairs = zip(shapes[0], self.repeats, strict=True)
        return [tuple(size * n if isinstance(size, int) else size if n == 1 else None for size, n in pairs)]

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, repeats=by_axis(self.repeats, order)), order


@dataclass(eq=False, repr=False, kw_only=True)
class Expand(Movement):
    """The input broadcast against `shape`."""

    shape: tuple[int, ...]

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if min(self.shape, default=0) < 0:
            self.fail(f"shape {list(self.shape)} has a negative size")
        return [self.broadcast([shapes[0], self.shape])]


@dataclass(eq=False, repr=False, kw_only=True)
class ShapeOf(Op):
    """The input's sizes, sliced as [start:stop]."""

    start: int = 0
    stop: int | None = None

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        return [(len(shapes[0][self.start : self.stop]),)]

    def _check_operands(self) -> None:
        require_counts(self)


@dataclass(eq=False, repr=False, kw_only=True)
class Fill(Op):
    """A tensor whose flat cell i is value + i·step."""

    shape: tuple[int, ...]
    value: float = 0
    step: float = 0

    arity: ClassVar[tuple[int, int | None]] = (0, 0)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if min(self.shape, default=0) < 0:
            self.fail(f"shape {list(self.shape)} has a negative size")
        return [self.shape]

    def _check_operands(self) -> None:
        require_storable(self, self.value)
        require_storable(self, self.value + self.step * max(math.prod(self.shape) - 1, 0))
