"""The cells that a Pad adds, and what becomes of them in the operators that follow it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snugnet.ir import Op, Pads, Shape, Value
from snugnet.ir.ops import (
    Elementwise,
    Identity,
    Opaque,
    Reshape,
    Slice,
    SpaceToDepth,
    Split,
    Squeeze,
    Transpose,
    Unsqueeze,
)
from snugnet.ir.ops.base import known_product
from snugnet.ir.ops.movement import Range
from snugnet.ir.types import element_count

NO_CELLS = (0, 0)
_WHOLE = (None, None, 1)


class Obstacle(Exception):
    """Why a rewrite cannot be made. Rules turn it into `Declined`."""


@dataclass(frozen=True)
class Border:
    """The outermost `widths` cells of a tensor, which all hold the stored value `fill`."""

    widths: Pads
    fill: float

    @property
    def axes(self) -> list[int]:
        return [axis for axis, width in enumerate(self.widths) if width != NO_CELLS]

    def inside(self, padded: Value) -> Shape:
        """The shape within the border, with None for a size that can change."""
        shape = padded.type.open_shape or (None,) * len(self.widths)
        return tuple(
            size - sum(width) if isinstance(size, int) else size if width == NO_CELLS else None
            for size, width in zip(shape, self.widths, strict=True)
        )


def add_pads(first: Pads, second: Pads) -> Pads:
    return tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(first, second, strict=True))


def has_cells(pads: Pads) -> bool:
    return any(pair != NO_CELLS for pair in pads)


def require_one_scale(value: Value) -> None:
    if value.quant is not None and not value.quant.per_tensor:
        raise Obstacle(f"tensor {value.name!r} has a scale for each channel")


def carry(border: Border, padded: Value, op: Op) -> tuple[Border, dict[str, Any]]:
    """The border on the output of `op`, and the attributes that change when it reads the tensor without one."""
    if op.moves_data and not isinstance(op, Identity) and any(out.quant != padded.quant for out in op.outputs):
        raise Obstacle(f"{op.label} reads it, and changes its quantisation")
    if isinstance(op, Elementwise):
        return replace(border, fill=_mapped_fill(border, padded, op)), {}
    if isinstance(op, Transpose):
        return replace(border, widths=tuple(border.widths[axis] for axis in op.order)), {}
    if isinstance(op, SpaceToDepth):
        return replace(border, widths=_in_blocks(border, op)), {}
    if isinstance(op, Unsqueeze):
        given = iter(border.widths)
        axes = range(len(border.widths) + len(op.axes))
        return replace(border, widths=tuple(NO_CELLS if axis in op.axes else next(given) for axis in axes)), {}
    if isinstance(op, Squeeze) and op.axes is not None and not set(op.axes) & set(border.axes):
        return replace(border, widths=tuple(w for axis, w in enumerate(border.widths) if axis not in op.axes)), {}
    if isinstance(op, Split) and op.axis not in border.axes and not op.squeeze:
        return border, {}
    if isinstance(op, Slice) and not op.squeeze and not op.unsqueeze:
        return border, {"ranges": _whole_ranges(border, op)}
    if isinstance(op, Reshape):
        widths = _reshaped(border, op)
        shape = tuple(size - sum(width) if size > 0 else size for size, width in zip(op.shape, widths, strict=True))
        return replace(border, widths=widths), {"shape": shape}
    if isinstance(op, Opaque):
        raise Obstacle(f"{op.label} reads it, and is left alone: {op.reason}")
    raise Obstacle(f"{op.label} reads it, and has no padding of its own")


def _mapped_fill(border: Border, padded: Value, op: Elementwise) -> float:
    from snugnet.reference import evaluate_op, refusal

    if isinstance(op, Identity):
        return border.fill
    rank, arrays = len(border.widths), []
    for operand in op.inputs:
        if operand is padded:
            arrays.append(np.full((1,) * rank, border.fill, padded.dtype))
            continue
        if operand.data is None:
            raise Obstacle(f"{op.label} combines it with another tensor")
        sizes = (1,) * (rank - operand.data.ndim) + operand.data.shape
        if len(sizes) > rank or any(sizes[axis] != 1 for axis in border.axes):
            raise Obstacle(f"{op.label} has a constant that varies along a padded axis")
        arrays.append(operand.data)
    if problem := refusal(op):
        raise Obstacle(f"what {op.label} makes of its value is not known: {problem}")
    fills = np.unique(evaluate_op(op, arrays)[0])
    if len(fills) != 1:
        raise Obstacle(f"{op.label} gives its cells a different value in each channel")
    fill: float = fills.item()
    return fill


def _in_blocks(border: Border, op: SpaceToDepth) -> Pads:
    batch, spatial, channels = op.split(border.widths)
    if channels != NO_CELLS or any(side % op.block for width in spatial for side in width):
        raise Obstacle(f"it does not add whole blocks of {op.block} cells, as {op.label} needs")
    return op.join(batch, [(before // op.block, after // op.block) for before, after in spatial], channels)


def _whole_ranges(border: Border, op: Slice) -> tuple[Range, ...]:
    given, made = op.input.type.open_shape, op.output.type.open_shape
    for axis in border.axes:
        same_size = given and made and isinstance(given[axis], int) and given[axis] == made[axis]
        if op.ranges[axis] not in (_WHOLE, (0, None, 1)) and not (same_size and op.ranges[axis][2] == 1):
            raise Obstacle(f"{op.label} cuts a padded axis")
    return tuple(_WHOLE if axis in border.axes else bounds for axis, bounds in enumerate(op.ranges))


def _reshaped(border: Border, op: Reshape) -> Pads:
    """A padded axis passes where an axis of the output spans the same cells, and the border is whole steps of it."""
    given, made = op.input.type.open_shape or (), op.output.type.open_shape or ()
    places = {element_count(made[axis:]): axis for axis in range(len(made))}
    widths = [NO_CELLS] * len(op.shape)
    for axis in border.axes:
        span = element_count(given[axis:]) if given else None
        if not span or span not in places:
            raise Obstacle(f"{op.label} merges or splits a padded axis")
        place = places[span]
        old_step, new_step = known_product(given[axis + 1 :]), known_product(made[place + 1 :])
        before, after = (side * old_step for side in border.widths[axis])
        if before % new_step or after % new_step:
            raise Obstacle(f"{op.label} splits a padded axis into blocks, of which the pad adds only part")
        widths[place] = before // new_step, after // new_step
    if any(size == 0 and (widths[axis],) != border.widths[axis : axis + 1] for axis, size in enumerate(op.shape)):
        raise Obstacle(f"{op.label} copies the size of a padded axis")
    return tuple(widths)
