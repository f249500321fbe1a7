"""How an output reads as a class, or as a class for each pixel."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from snugnet.data.classes import choice_of, real_values
from snugnet.data.feeding import layout_of
from snugnet.data.images import ImageLayout
from snugnet.errors import InputError
from snugnet.ir import Array, Graph, Shape, Value, is_quantized
from snugnet.ir.ops import Cast, Dequantize, Quantize, Resize, Unary
from snugnet.ir.types import value_range

NO_CLASS = -1
"""What a model has answered if its scores are not numbers."""


@dataclass(frozen=True)
class Head:
    """The output holds a score for each class along `axis`, or one score that `threshold` splits, or else classes.

    `grid` is the height and width of a map that the model flattens. A head that `is_guess` could as well be a
    regression or a detector's features: only labels show that it is not.
    """

    kind: Literal["classifier", "segmenter"]
    output: int
    classes: int
    axis: int | None = None
    threshold: float | None = None
    grid: tuple[int, int] | None = None
    is_guess: bool = False

    def answers(self, reals: Array) -> Array:
        """One class, or a map of them. Of equal scores the first wins."""
        if self.axis is not None:
            chosen = np.where(np.isnan(reals).any(self.axis), NO_CLASS, reals.argmax(self.axis))
        else:
            chosen = np.where(np.isnan(reals), NO_CLASS, reals if self.threshold is None else reals > self.threshold)
        if self.grid and chosen.size == self.grid[0] * self.grid[1]:
            chosen = chosen.reshape(self.grid)
        chosen = chosen.squeeze().astype(np.int64)
        if chosen.ndim != (0 if self.kind == "classifier" else 2):
            raise InputError(f"an output of shape {list(reals.shape)} is not a {self.kind}'s answer for one sample")
        return np.where((chosen >= 0) & (chosen < self.classes), chosen, NO_CLASS)


def head_of(graph: Graph, output: int, named_classes: int = 0) -> Head | None:
    """`named_classes` is how many a label file has, for an output of classes whose count the graph does not show."""
    value, picture = graph.outputs[output], layout_of(graph.inputs[0])
    grid = (picture.height, picture.width) if picture and picture.height and picture.width else None
    if value.shape is None or value.dtype.kind not in "iufb":
        return None
    axes = _long_axes(value.shape)
    sizes = [value.shape[axis] for axis in axes]
    is_flat_map = bool(grid and sizes and sizes[0] == grid[0] * grid[1])
    fills_picture = partial(_fills, picture)

    if (choice := choice_of(value)) or (value.dtype.kind != "f" and value.quant is None):
        classes: object = 2 if value.dtype.kind == "b" else named_classes
        if choice and choice.input.shape:
            classes = choice.input.shape[choice.axis]
            around = [choice.input.shape[axis] for axis in _long_axes(choice.input.shape) if axis != choice.axis]
            if len(around) == 2 and isinstance(around[0], int) and isinstance(around[1], int) and not is_flat_map:
                grid, is_flat_map = (around[0], around[1]), True
        if not isinstance(classes, int) or not classes or (len(axes) not in (0, 2) and not is_flat_map):
            return None
        return Head("segmenter" if axes else "classifier", output, classes, grid=grid if len(axes) == 1 else None)

    threshold = 0.5 if _is_probability(value) else 0.0
    if not axes:
        return Head("classifier", output, 2, threshold=threshold, is_guess=not threshold)
    if len(axes) == 1 and is_flat_map and threshold:
        return Head("segmenter", output, 2, threshold=threshold, grid=grid)
    if len(axes) == 1:
        return Head("classifier", output, sizes[0], axes[0]) if isinstance(sizes[0], int) else None
    if len(axes) == 2 and is_flat_map and isinstance(sizes[1], int):
        return Head("segmenter", output, sizes[1], axes[1], grid=grid)
    if len(axes) == 2 and (len(value.shape) == 4 or fills_picture(sizes)):
        return Head("segmenter", output, 2, threshold=threshold, is_guess=not (threshold and fills_picture(sizes)))
    if len(axes) != 3:
        return None

    # The classes come first or last: wherever the other two axes have the picture's proportions.
    def doubt(end: int) -> tuple[float, int]:
        height, width = sizes[1:] if end == 0 else sizes[:2]
        off = abs(np.log(height / width * grid[1] / grid[0])) if grid and type(height) is type(width) is int else 0.0
        return off, (end == 0) == picture.channels_last if picture else ends[end]

    ends = {end: size for end in (0, 2) if isinstance(size := sizes[end], int)}
    if not ends:
        return None
    end = min(ends, key=doubt)
    return Head("segmenter", output, ends[end], axes[end], is_guess=not fills_picture(sizes[:end] + sizes[end + 1 :]))


def _long_axes(shape: Shape) -> list[int]:
    """Those after the batch that are longer than 1."""
    return [axis for axis, size in enumerate(shape) if size != 1 and (axis or isinstance(size, int))]


def _fills(picture: ImageLayout | None, sizes: list[int | str | None]) -> bool:
    return picture is not None and [n if isinstance(n, int) else None for n in sizes] == [picture.height, picture.width]


def _is_probability(value: Value) -> bool:
    while op := value.producer:
        if is_quantized(value) and value.q.per_tensor:
            low, high = real_values(value, np.array(value_range(value.dtype), value.dtype))
            if low >= 0 and 0.5 < high < 1.01:
                return True
        if not (op.selects_cells or isinstance(op, Quantize | Dequantize | Cast | Resize)):
            return isinstance(op, Unary) and op.function in ("sigmoid", "hard_sigmoid")
        value = op.input
    return False
