"""Ranking, scattering, look-ups and non-maximum suppression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from snugnet.errors import ModelError
from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes
from snugnet.formats.tflite.entry import Entry, integers, require
from snugnet.formats.tflite.node import Node
from snugnet.ir import Graph, Op, Value, ops
from snugnet.ir.builder import Builder
from snugnet.ir.composed.indexing import one_hot
from snugnet.ir.ops.indexing import CumulativeSum, PickBoxes, ScatterNd, TopK

Formula = Callable[[Builder, Node], Value]


def _composite(formula: Formula, node: Node) -> Op:
    if len(node.results) != 1:
        node.fail(f"it has {len(node.results)} outputs, not 1")
    return ops.Composite(
        list(node.inputs), type_name=node.name, define=partial(_define, formula, replace(node, inputs=()))
    )


def _define(formula: Formula, node: Node, inputs: Sequence[Value]) -> Graph:
    make = Builder(Graph(), node.name.lower(), ops.Rounding.INTEGER)
    make.graph.inputs = [value.detached() for value in inputs]
    try:
        make.graph.outputs = [result := formula(make, replace(node, inputs=make.graph.inputs))]
    except ModelError as error:
        node.fail(str(error).removeprefix(f"{node.label}: "))
    if result.dtype != node.results[0].dtype:
        node.fail(f"its output is declared {node.results[0].dtype} but is {result.dtype}")
    for op in make.graph:
        op.check_operands()
    return make.graph


@decodes("TOPK_V2", inputs=2, needs=(1,), options="TopKV2Options")
def _decode_top_k(node: Node) -> Op:
    require(node.results[-1].dtype == np.int32, "its indices are not int32")
    return TopK([node.inputs[0]], count=node.integers(1, 1)[0], axis=node.axis(-1), index_type="int32")


@encodes(TopK)
def _encode_top_k(op: TopK) -> Entry:
    is_plain = op.largest and op.axis + 1 == op.input.type.rank and op.index_type == "int32"
    require(is_plain, "TFLite finds the greatest values along the last axis, with int32 indices")
    version = {"int8": 2, "int16": 3}.get(op.input.dtype.name, 1)
    return Entry("TOPK_V2", [op.input, integers(op.count)], version=version)


@decodes("CUMSUM", inputs=2, needs=(1,))
def _decode_cumulative_sum(node: Node) -> Op:
    require(node.inputs[0].dtype.itemsize > 2, "it is quantised, and runtimes disagree on that")
    exclusive, reverse = bool(node.options["exclusive"]), bool(node.options["reverse"])
    return CumulativeSum([node.inputs[0]], axis=node.axis(node.integers(1, 1)[0]), exclusive=exclusive, reverse=reverse)


@encodes(CumulativeSum)
def _encode_cumulative_sum(op: CumulativeSum) -> Entry:
    require(op.input.dtype.name in ("float32", "int32", "int64"), f"TFLite does not accumulate {op.input.dtype}")
    return Entry("CUMSUM", [op.input, integers(op.axis)], {"exclusive": op.exclusive, "reverse": op.reverse})


@decodes("NON_MAX_SUPPRESSION_V4", inputs=5, needs=(2, 3, 4), options="NonMaxSuppressionV4Options")
@decodes("NON_MAX_SUPPRESSION_V5", inputs=6, needs=(2, 3, 4, 5), options="NonMaxSuppressionV5Options")
def _decode_suppression(node: Node) -> Op:
    return PickBoxes(
        list(node.inputs[:2]),
        most=node.integers(2, 1)[0],
        iou_threshold=node.scalar(3),
        score_threshold=node.scalar(4),
        sigma=node.scalar(5) if len(node.inputs) > 5 else None,
    )


@encodes(PickBoxes)
def _encode_suppression(op: PickBoxes) -> Entry:
    reals = [np.array(x, np.float32) for x in (op.iou_threshold, op.score_threshold, op.sigma) if x is not None]
    return Entry(f"NON_MAX_SUPPRESSION_V{2 + len(reals)}", [*op.inputs, integers(op.most), *reals])


def _scatter(make: Builder, node: Node) -> Value:
    indices, updates, _ = node.inputs
    zeros = make.emit(ops.Fill([], shape=node.integers(2)), dtype=updates.dtype)
    return make.emit(ScatterNd([zeros, indices, updates], combine="add"))


@decodes("SCATTER_ND", inputs=3)
def _decode_scatter(node: Node) -> Op:
    require(node.inputs[1].quant is None, "it sums stored values, whatever their zero point")
    return _composite(_scatter, node)


@encodes(ScatterNd)
def _encode_scatter(op: ScatterNd) -> Entry:
    data, indices, updates = op.inputs
    onto_zeros = op.combine == "add" and data.data is not None and not data.data.any()
    require(onto_zeros and indices.dtype == np.int32, "TFLite's scatter only adds to zeros, by int32 indices")
    return Entry("SCATTER_ND", [indices, updates, integers(data.sizes)])


def _one_hot(make: Builder, node: Node) -> Value:
    indices, _, on, off = node.inputs
    on, off = (value if value.shape == () else make.reshape(value, ()) for value in (on, off))
    return one_hot(make, indices, node.integers(1, 1)[0], node.axis(node.options["axis"], added=1), on, off)


@decodes("ONE_HOT", inputs=4)
def _decode_one_hot(node: Node) -> Op:
    return _composite(_one_hot, node)


def _sum(make: Builder, node: Node) -> Value:
    return reduce(partial(make.binary, "add"), node.inputs)


@decodes("ADD_N", inputs=(2, None))
def _decode_sum(node: Node) -> Op:
    require(node.inputs[0].dtype.itemsize > 2, "it is quantised, which LiteRT refuses")
    return _composite(_sum, node)


def _look_up(make: Builder, node: Node) -> Value:
    indices, table = node.inputs
    if node.results[0].dtype == table.dtype:
        return make.emit(ops.Gather([table, indices]))
    # Only the rows that are read become floats.
    scales = np.resize(np.array(table.q.scales, np.float32), table.sizes[0])
    rows = make.cast(make.emit(ops.Gather([make.emit(ops.Identity([table]), dtype=table.dtype), indices])), np.float32)
    column = make.constant(scales.reshape(-1, *(1,) * (len(table.sizes) - 1)))
    return make.binary("mul", rows, make.emit(ops.Gather([column, indices])))


@decodes("EMBEDDING_LOOKUP", inputs=2)
def _decode_look_up(node: Node) -> Op:
    table = node.inputs[1]
    if node.results[0].dtype != table.dtype:
        is_plain = table.dtype == np.int8 and table.quant and not table.quant.axis and not any(table.quant.zero_points)
        require(is_plain, "its table is not symmetric int8, with one scale or one for each row")
    return _composite(_look_up, node)


def _zeros_like(make: Builder, node: Node) -> Value:
    x = node.inputs[0]
    return make.emit(ops.Fill([], shape=x.sizes), dtype=x.dtype)


@decodes("ZEROS_LIKE")
def _decode_zeros_like(node: Node) -> Op:
    return _composite(_zeros_like, node)
