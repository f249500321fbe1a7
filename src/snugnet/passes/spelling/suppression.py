"""TFLite's suppressions, whose outputs have fixed sizes, by ONNX's, whose output is as long as what it keeps."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Value, ops
from snugnet.ir.builder import WHOLE, Builder
from snugnet.ir.composed.indexing import compare
from snugnet.passes.engine import Declined, Editor, Outcome, rule


def _just_below(number: float) -> float:
    """For a threshold that the other format leaves out where this one takes it in."""
    return float(np.nextafter(np.float32(number), np.float32(-np.inf)))


def _column(make: Builder, rows: Value, index: int) -> Value:
    return make.emit(ops.Slice([rows], ranges=(WHOLE, (index, index + 1, 1)), squeeze=(1,)))


def _filled(make: Builder, numbers: Value, count: int, filler: int) -> Value:
    """Exactly `count` of them."""
    longer = make.concat([numbers, make.constant(np.full(count, filler, np.int64))], 0)
    return make.reshape(make.slice(longer, [(0, count, 1)]), (count,))


def _pick(make: Builder, table: Value, indices: Value, beyond: float = 0) -> Value:
    """An index just past the table's end gives `beyond`."""
    widths = ((0, 1), *[(0, 0)] * (len(table.sizes) - 1))
    return make.emit(ops.Gather([make.emit(ops.Pad([table], widths=widths, fill=beyond)), indices]))


def _count_below(make: Builder, indices: Value, end: int, like: Value) -> Value:
    is_valid = make.cast(compare(make, "less", indices, end), like.dtype)
    return make.reduce("sum", is_valid, [0], keep_dims=bool(like.sizes))


@rule(ops.PickBoxes)
def spell_picked_boxes(op: ops.PickBoxes, edit: Editor) -> Outcome:
    boxes, scores = op.inputs
    if op.sigma or not op.iou_threshold or not scores.type.is_static:
        return Declined("ONNX's suppression is not soft, needs a positive threshold, and here needs fixed sizes")
    make, [end] = edit.builder(op), scores.sizes
    suppression = ops.NonMaxSuppression(
        [make.reshape(boxes, (1, -1, 4)), make.reshape(scores, (1, 1, -1))],
        most_per_class=op.most,
        iou_threshold=_just_below(op.iou_threshold),
        score_threshold=op.score_threshold,
    )
    kept = _filled(make, _column(make, make.emit(suppression, dtype=np.int64), 2), op.most, end)
    results = [_pick(make, make.constant(np.arange(end), np.int32), kept)]
    results += [] if op.sigma is None else [_pick(make, scores, kept)]
    results.append(_count_below(make, kept, end, op.outputs[-1]))
    return edit.replace_each(op, [ops.Identity([value]) for value in results])


@rule(ops.DetectionPostProcess)
def spell_detection(op: ops.DetectionPostProcess, edit: Editor) -> Outcome:
    if op.classes_per_detection > 1 or not all(value.type.is_static for value in op.inputs):
        return Declined("only fixed sizes and one class for each detection can be spelled")
    if not 0 <= op.iou_threshold <= 1:
        return Declined("its threshold of overlap is not from 0 to 1")
    make, most = edit.builder(op), op.max_detections
    encodings, scores, anchors = (value if value.dtype.kind == "f" else make.dequantize(value) for value in op.inputs)
    boxes, (_, count, columns) = _decoded(make, op, encodings, anchors), scores.sizes
    scores = make.cut(scores, {2: range(columns - op.classes, columns)})
    if op.regular_nms:
        lines, labels = make.transpose(scores, (0, 2, 1)), make.constant(np.arange(op.classes).repeat(count), "f4")
    else:
        best = make.emit(ops.ArgReduce([scores], function="max", axis=2), dtype=np.int64)
        lines, labels = make.reduce("max", scores, [2]), make.reshape(make.cast(best, np.float32), (count,))
    suppression = ops.NonMaxSuppression(
        [boxes, make.reshape(lines, (1, -1, count))],
        most_per_class=min(op.detections_per_class, most) if op.regular_nms else most,
        iou_threshold=op.iou_threshold,
        score_threshold=_just_below(op.score_threshold),
    )
    rows, flat, [end] = make.emit(suppression, dtype=np.int64), make.reshape(lines, (-1,)), labels.sizes
    cells = make.binary("add", make.scaled(_column(make, rows, 1), count), _column(make, rows, 2))
    cells = _filled(make, cells, max(most, suppression.most_per_class * end // count), end)
    if op.regular_nms:
        make.emit(ranking := ops.TopK([_pick(make, flat, cells, -np.inf)], count=most, axis=0))
        cells = make.emit(ops.Gather([cells, ranking.outputs[1]]))
    owners = _pick(make, make.constant(np.arange(end) % count), cells, count)
    results = [
        _pick(make, make.reshape(boxes, (count, 4)), owners),
        _pick(make, labels, cells),
        _pick(make, flat, cells),
    ]
    results.append(_count_below(make, cells, end, op.outputs[3]))
    pairs = zip(results, op.outputs, strict=True)
    return edit.replace_each(op, [ops.Reshape([value], shape=output.sizes) for value, output in pairs])


def _decoded(make: Builder, op: ops.DetectionPostProcess, encodings: Value, anchors: Value) -> Value:
    relative = make.binary("div", make.cut(encodings, {2: range(4)}), make.constant(op.box_scales, np.float32))
    shifts, logarithms = (make.cut(relative, {2: range(start, start + 2)}) for start in (0, 2))
    middles, sizes = (make.cut(anchors, {1: range(start, start + 2)}) for start in (0, 2))
    centres = make.binary("add", make.binary("mul", shifts, sizes), middles)
    halves = make.binary("mul", make.scaled(make.unary("exp", logarithms), 0.5), sizes)
    return make.concat([make.binary("sub", centres, halves), make.binary("add", centres, halves)], 2)
