"""Ranking, masks, and gathers and scatters of single cells."""

from __future__ import annotations

import math

import numpy as np

from snugnet.formats.onnx.decoders.formulas import defines
from snugnet.formats.onnx.decoders.node import Node, NotYet
from snugnet.formats.onnx.vocabulary import COMBINATIONS
from snugnet.ir import Value, ops
from snugnet.ir.builder import Builder
from snugnet.ir.composed import indexing
from snugnet.ir.ops.indexing import Combination, CumulativeSum, NonMaxSuppression, ScatterNd, TopK


def _combination(node: Node) -> Combination:
    return COMBINATIONS[node.choice("reduction", *COMBINATIONS)]


def _axis(node: Node, default: int) -> int:
    return node.from_front(node.integer("axis", default))


@defines("TopK")
def _top_k(make: Builder, node: Node) -> list[Value]:
    node.ignore("sorted")
    count = node.integer("k") if node.opset < 10 else int(node.scalar(1, -1))
    op = TopK([node.input()], count=count, axis=_axis(node, -1), largest=node.flag("largest", True))
    make.emit(op)
    return op.outputs


@defines("NonMaxSuppression")
def _suppression(make: Builder, node: Node) -> Value:
    op = NonMaxSuppression(
        node.operands(0, 1),
        most_per_class=max(int(node.scalar(2, 0)), 0),
        iou_threshold=node.scalar(3, 0.0),
        score_threshold=node.scalar(4, -math.inf),
        centred=node.flag("center_point_box"),
    )
    return make.emit(op, dtype=np.int64)


@defines("ScatterND")
def _scatter_nd(make: Builder, node: Node) -> Value:
    return make.emit(ScatterNd(node.operands(0, 1, 2), combine=_combination(node)))


@defines("ScatterElements", "Scatter")
def _scatter_elements(make: Builder, node: Node) -> Value:
    data, indices, updates = node.operands(0, 1, 2)
    return indexing.scatter_elements(make, data, indices, updates, _axis(node, 0), _combination(node))


@defines("GatherElements")
def _gather_elements(make: Builder, node: Node) -> Value:
    return indexing.gather_elements(make, node.input(0), node.input(1), _axis(node, 0))


@defines("GatherND")
def _gather_in_batches(make: Builder, node: Node) -> Value:
    (data, indices), count = node.operands(0, 1), node.integer("batch_dims", 0)
    if not 0 <= count < min(node.rank(0), node.rank(1)) or data.sizes[:count] != indices.sizes[:count]:
        node.fail(f"it cannot have {count} batch axes")
    shape, columns = (*indices.sizes[:-1], 1), []
    for axis in range(count):
        own = indexing.counting(make, shape[axis], indices.dtype, len(shape) - axis - 1)
        columns.append(make.emit(ops.Expand([own], shape=shape)))
    return make.emit(ops.GatherNd([data, make.concat([*columns, indices], len(shape) - 1)]))


@defines("OneHot")
def _one_hot(make: Builder, node: Node) -> Value:
    indices, depth, axis = make.cast(node.input(), np.int64), int(node.scalar(1, -1)), node.integer("axis", -1)
    if node.opset >= 11:
        # This adds the depth to a negative index.
        sign = make.binary("minimum", make.binary("maximum", indices, -1), 0)
        indices = make.binary("sub", indices, make.binary("mul", sign, depth))
    off, on = (make.take(node.input(2), position, 0) for position in (0, 1))
    return indexing.one_hot(make, indices, depth, node.from_front(axis, 1), on, off)


@defines("Hardmax")
def _hardmax(make: Builder, node: Node) -> Value:
    x, axis = node.input(), _axis(node, -1 if node.opset >= 13 else 1)
    lines = x if node.opset >= 13 else make.reshape(x, (*x.sizes[:axis], -1))
    best = make.emit(ops.ArgReduce([lines], function="max", axis=axis), dtype=np.int64)
    on, off = (make.constant(number, x.dtype) for number in (1, 0))
    return make.as_shape(indexing.one_hot(make, best, lines.sizes[axis], axis, on, off), x.sizes)


@defines("Trilu")
def _triangle(make: Builder, node: Node) -> Value:
    node.shape()
    return indexing.triangle(make, node.input(), int(node.scalar(1, 0)), node.flag("upper", True))


@defines("CumSum")
def _cumulative_sum(make: Builder, node: Node) -> Value:
    axis = node.from_front(int(node.scalar(1, 0)))
    return make.emit(
        CumulativeSum([node.input()], axis=axis, exclusive=node.flag("exclusive"), reverse=node.flag("reverse"))
    )


@defines("Size")
def _size(make: Builder, node: Node) -> Value:
    if node.input().shape is None:
        raise NotYet("its input's rank is not known")
    return make.reduce("prod", make.emit(ops.ShapeOf([node.input()]), dtype=np.int64), [0], False)
