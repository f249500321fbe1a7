"""Operators that rank, place or accumulate cells along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from snugnet.ir.ops.base import Op, Permuted
from snugnet.ir.ops.checks import require_kind, require_one_type
from snugnet.ir.orders import Order
from snugnet.ir.types import Shape, TensorType
from snugnet.ir.value import Value

Combination = Literal["replace", "add", "mul", "maximum", "minimum"]


@dataclass(eq=False, repr=False, kw_only=True)
class TopK(Op):
    """Outputs: the `count` best stored values along `axis`, best first, and their indices.

    Of equal values the earlier comes first. A float that is not a number counts as the greatest.
    """

    count: int
    axis: int
    largest: bool = True
    index_type: Literal["int32", "int64"] = "int64"

    ranks_cells: ClassVar[bool] = True

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        shape = shapes[0]
        self.check_axes([self.axis], len(shape))
        size = shape[self.axis]
        if self.count < 0 or (isinstance(size, int) and self.count > size):
            self.fail(f"it cannot take {self.count} cells from an axis of {size}")
        return [(*shape[: self.axis], self.count, *shape[self.axis + 1 :])] * 2

    def new_output_types(self, types: Sequence[TensorType]) -> list[TensorType]:
        first = types[0]
        return [first, TensorType(np.dtype(self.index_type), first.shape, None, first.resizable)]

    def _check_operands(self) -> None:
        require_kind(self, "iuf", self.input)
        require_one_type(self, [self.input, self.output])
        if self.outputs[1].dtype != self.index_type:
            self.fail(f"its indices must be {self.index_type}, not {self.outputs[1].dtype}")
        if self.input.quant is not None and self.output.quant not in (None, self.input.quant):
            self.fail("its values must keep its input's quantisation")

    def permuted(self, order: Order) -> Permuted | None:
        last = len(order) - 1
        return None if self.axis == last != order[last] else (self.clone(self.inputs, axis=order[self.axis]), order)


@dataclass(eq=False, repr=False, kw_only=True)
class ScatterNd(Op):
    """Inputs: the data, indices whose last axis addresses its leading axes, and the updates for those places.

    Updates are applied in their order, so of several that replace one cell the last stays.
    """

    combine: Combination = "replace"

    arity: ClassVar[tuple[int, int | None]] = (3, 3)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        data, indices, updates = shapes
        depth = indices[-1] if indices else 0
        if isinstance(depth, int):
            wanted = (*indices[:-1], *data[depth:])
            if not 0 < depth <= len(data) or len(wanted) != len(updates):
                self.fail(f"indices {list(indices)} and updates {list(updates)} do not suit data {list(data)}")
            for pair in zip(wanted, updates, strict=True):
                self.agree(*pair, "the sizes of its places and of its updates")
        return [data]

    def _check_operands(self) -> None:
        data, indices, updates = self.inputs
        require_kind(self, "iu", indices)
        require_one_type(self, [data, updates, self.output])
        quants = {value.quant for value in (data, updates, self.output)} - {None}
        if len(quants) > 1 or (quants and self.combine in ("add", "mul")):
            self.fail("on quantised tensors it can only copy stored values")


@dataclass(eq=False, repr=False, kw_only=True)
class CumulativeSum(Op):
    """With `exclusive` a cell's own value is left out of its sum, and with `reverse` sums run from the end."""

    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        self.check_axes([self.axis], len(shapes[0]))
        return [shapes[0]]

    def _check_operands(self) -> None:
        require_kind(self, "iuf", self.input)
        require_one_type(self, [self.input, self.output])

    def permuted(self, order: Order) -> Permuted | None:
        return self.clone(self.inputs, axis=order[self.axis]), order


@dataclass(eq=False, repr=False, kw_only=True)
class NonMaxSuppression(Op):
    """ONNX's. Inputs: boxes [images, boxes, 4] and scores [images, classes, boxes].

    The output has a row (image, class, box) for each box that is kept, so its length is known only after a run. A box
    is two opposite corners, or with `centred` its centre and its sizes.
    """

    most_per_class: int
    iou_threshold: float
    score_threshold: float = -float("inf")
    centred: bool = False

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        boxes, scores = shapes
        if (len(boxes), len(scores)) != (3, 3):
            self.fail("it needs boxes and scores of rank 3")
        self.agree(boxes[0], scores[0], "the images of its boxes and its scores")
        _check_boxes(self, boxes[1:], scores[2:])
        return [(None, 3)]

    def _check_operands(self) -> None:
        _check_suppression(self, self.iou_threshold, [self.output])


@dataclass(eq=False, repr=False, kw_only=True)
class PickBoxes(Op):
    """TFLite's non-maximum suppression. Inputs: corners [boxes, 4] and scores [boxes].

    Outputs: `most` indices, their scores if there is a `sigma`, and the count of those that are valid. The rest are 0.
    A positive `sigma` lowers the score of an overlapping box in place of dropping it.
    """

    most: int
    iou_threshold: float
    score_threshold: float
    sigma: float | None = None

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        if [len(shape) for shape in shapes] != [2, 1] or self.most < 0 or (self.sigma or 0) < 0:
            self.fail("it needs a matrix of boxes, a vector of scores, and no negative count or sigma")
        _check_boxes(self, *shapes)
        return [(self.most,), ()] if self.sigma is None else [(self.most,), (self.most,), ()]

    def new_output_types(self, types: Sequence[TensorType]) -> list[TensorType]:
        indices, count = (TensorType(np.dtype(np.int32), shape) for shape in ((self.most,), ()))
        return [indices, count] if self.sigma is None else [indices, TensorType(np.dtype("f4"), (self.most,)), count]

    def _check_operands(self) -> None:
        _check_suppression(self, self.iou_threshold, [self.output, self.outputs[-1]])


def _check_boxes(op: Op, boxes: Shape, scores: Shape) -> None:
    op.agree(boxes[0], scores[0], "the counts of its boxes and its scores")
    op.agree(boxes[1], 4, "the coordinates of a box and their number")


def _check_suppression(op: Op, iou_threshold: float, counts: Sequence[Value]) -> None:
    require_kind(op, "f", *op.inputs)
    require_kind(op, "iu", *counts)
    if not 0 <= iou_threshold <= 1:
        op.fail(f"its threshold of overlap, {iou_threshold}, is not from 0 to 1")
