"""Operators that change a tensor's shape and leave its cells in their order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.ir.ops.base import Permuted, known_product
from snugnet.ir.ops.movement import Movement
from snugnet.ir.orders import (
    Order,
    by_axis,
    reshape_target,
    source_axes,
    through_reshape,
    view_sizes,
    with_new_axes,
    without,
)
from snugnet.ir.types import Dim, Shape, element_count, shape_text


class View(Movement):
    def permuted(self, order: Order) -> Permuted | None:
        sizes = view_sizes(self.input, self.output)
        result = sizes and through_reshape(order, *sizes)
        if sizes is None or result is None or self._has_channel_scales:
            return None
        target = reshape_target(by_axis(sizes[1], result))
        return Reshape(self.inputs, shape=target, name=self.name, rounding=self.rounding), result

    @property
    def _has_channel_scales(self) -> bool:
        return self.input.quant is not None and not self.input.quant.per_tensor


@dataclass(eq=False, repr=False, kw_only=True)
class Reshape(View):
    """One size may be −1, for whatever remains. With `copy_zeros`, a 0 keeps the input's size on that axis."""

    shape: tuple[int, ...]
    copy_zeros: bool = False

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        given = shapes[0]
        copied = [axis for axis, size in enumerate(self.shape) if self.copy_zeros and size == 0]
        mismatch = f"cannot reshape {shape_text(given)} to {shape_text(self.shape)}"
        if self.shape.count(-1) > 1 or min(self.shape, default=0) < -1 or max(copied, default=-1) >= len(given):
            self.fail(mismatch)
        target: list[Dim] = [given[axis] if axis in copied else size for axis, size in enumerate(self.shape)]
        if -1 not in target:
            have, want = element_count(given), element_count(tuple(target))
            if have is not None and want is not None and have != want:
                self.fail(mismatch)
            return [tuple(target)]

        stated = tuple(size for size in target if size != -1)
        open_sizes = list((_symbols(given) - _symbols(stated)).elements())
        rest, remainder = divmod(known_product(given), known_product(stated) or 1)
        if known_product(stated) == 0 or (remainder and not open_sizes):
            self.fail(mismatch)
        only_symbol = len(open_sizes) == 1 and (rest, remainder) == (1, 0)
        target[target.index(-1)] = rest if not open_sizes else open_sizes[0] if only_symbol else None
        return [tuple(target)]


def _symbols(shape: Shape) -> Counter[Dim]:
    return Counter(size for size in shape if not isinstance(size, int))


def merged_size(sizes: Shape) -> Dim:
    """The size of one axis that holds all of these."""
    wide = tuple(size for size in sizes if size != 1)
    return wide[0] if len(wide) == 1 else element_count(wide)


@dataclass(eq=False, repr=False, kw_only=True)
class Flatten(View):
    """To a matrix, whose columns are `axis` and the axes after it."""

    axis: int = 1

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes([self.axis], len(shapes[0]) + 1)
        return [(merged_size(shapes[0][: self.axis]), merged_size(shapes[0][self.axis :]))]


@dataclass(eq=False, repr=False, kw_only=True)
class Squeeze(View):
    """Drops these axes of size 1, or with None all of them."""

    axes: tuple[int, ...] | None = None

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        shape = shapes[0]
        if self.axes is None:
            return [None if element_count(shape) is None else tuple(size for size in shape if size != 1)]
        self.check_axes(self.axes, len(shape))
        for axis in self.axes:
            self.agree(shape[axis], 1, f"axis {axis} and a squeezed size")
        return [tuple(size for axis, size in enumerate(shape) if axis not in self.axes)]

    def permuted(self, order: Order) -> Permuted | None:
        if self.axes is None or self._has_channel_scales:
            return super().permuted(order)
        return self.clone(self.inputs, axes=source_axes(self.axes, order)), without(order, self.axes)


@dataclass(eq=False, repr=False, kw_only=True)
class Unsqueeze(View):
    """Adds axes of size 1, at these places in the output."""

    axes: tuple[int, ...]

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        rank = len(shapes[0]) + len(self.axes)
        self.check_axes(self.axes, rank)
        sizes = iter(shapes[0])
        return [tuple(1 if axis in self.axes else next(sizes) for axis in range(rank))]

    def permuted(self, order: Order) -> Permuted | None:
        if view_sizes(self.input, self.output) is not None or self._has_channel_scales:
            return super().permuted(order)
        return self.clone(self.inputs), with_new_axes(order, self.axes)
