"""The tail of a single-shot detector: box decoding and non-maximum suppression."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array
from snugnet.ir.ops import DetectionPostProcess
from snugnet.reference.quantization import dequantize
from snugnet.reference.semantics import computes
from snugnet.reference.suppression import suppress

_Detection = tuple[int, int]
"""A box and a class."""


@computes(DetectionPostProcess)
def detect(op: DetectionPostProcess, *arrays: Array) -> list[Array]:
    """Slots beyond the count hold zeros. Equal scores keep the order of their boxes and classes."""
    encodings, scores, anchors = map(dequantize, op.inputs, arrays)
    if len(encodings) != 1 or len(scores) != 1 or encodings.shape[2] < 4 or anchors.shape[1] != 4:
        op.fail("it needs one image, and four numbers for each box and anchor")
    if scores.shape[2] - op.classes not in (0, 1):
        op.fail(f"it has {op.classes} classes but {scores.shape[2]} scores for each box")
    boxes, scores = _decode(op, encodings[0], anchors), scores[0, :, -op.classes :]
    found = (_by_class if op.regular_nms else _by_best_class)(op, boxes, scores)
    rows, classes = np.array(found, np.intp).reshape(-1, 2).T

    def slots(filled: Array) -> Array:
        result = np.zeros((1, op.max_detections * op.classes_per_detection, *filled.shape[1:]), np.float32)
        result[0, : len(filled)] = filled
        return result

    count = len(found) if op.regular_nms else len(set(rows))
    return [slots(boxes[rows]), slots(classes), slots(scores[rows, classes]), np.array([count], np.float32)]


def _decode(op: DetectionPostProcess, encodings: Array, anchors: Array) -> Array:
    """Corners as [top, left, bottom, right], from offsets and log sizes relative to the anchors."""
    relative = encodings[:, :4].astype(np.float64) / np.array(op.box_scales, np.float32)
    centres = (relative[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(relative[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.concatenate([centres - halves, centres + halves], axis=1)


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def _by_best_class(op: DetectionPostProcess, boxes: Array, scores: Array) -> list[_Detection]:
    rows = _suppress(op, boxes, scores.max(axis=1), op.max_detections)
    return [(row, label) for row in rows for label in _best_first(scores[row])[: op.classes_per_detection]]


def _by_class(op: DetectionPostProcess, boxes: Array, scores: Array) -> list[_Detection]:
    limit = min(op.detections_per_class, op.max_detections)
    found = [(row, label) for label in range(op.classes) for row in _suppress(op, boxes, scores[:, label], limit)]
    return sorted(found, key=lambda detection: -scores[detection])[: op.max_detections]


def _suppress(op: DetectionPostProcess, boxes: Array, scores: Array, limit: int) -> list[int]:
    return suppress(boxes, scores, scores >= np.float32(op.score_threshold), op.iou_threshold, limit)
