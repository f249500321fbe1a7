"""Non-maximum suppression, as ONNX and as TFLite have it."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array
from snugnet.ir.ops.indexing import NonMaxSuppression, PickBoxes
from snugnet.reference.semantics import computes


def overlaps(box: Array, others: Array) -> Array:
    """Intersection over union, of boxes with their low corners first."""
    area, areas = (np.prod(each[..., 2:] - each[..., :2], axis=-1) for each in (box, others))
    common = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0).prod(axis=1)
    return np.where((area > 0) & (areas > 0), common / (area + areas - common), 0)


def suppress(boxes: Array, scores: Array, eligible: Array, iou_threshold: float, limit: int) -> list[int]:
    """The best boxes that overlap no better one that is kept. Of equal scores the earlier is the better."""
    candidates = np.flatnonzero(eligible)
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    kept: list[int] = []
    while len(candidates) and len(kept) < limit:
        best, rest = candidates[0], candidates[1:]
        kept.append(int(best))
        candidates = rest[~(overlaps(boxes[best], boxes[rest]) > np.float32(iou_threshold))]
    return kept


def _low_corners_first(boxes: Array) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)


@computes(NonMaxSuppression)
def non_max_suppression(op: NonMaxSuppression, boxes: Array, scores: Array) -> Array:
    if op.centred:
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], axis=-1)
    corners, eligible = _low_corners_first(boxes), scores > np.float32(op.score_threshold)
    rows = [
        (*line, box)
        for line in np.ndindex(scores.shape[:2])
        for box in suppress(corners[line[0]], scores[line], eligible[line], op.iou_threshold, op.most_per_class)
    ]
    return np.array(rows, np.int64).reshape(-1, 3)


@computes(PickBoxes)
def pick_boxes(op: PickBoxes, boxes: Array, scores: Array) -> list[Array]:
    corners, left = _low_corners_first(boxes), scores.copy()
    indices, found = np.zeros(op.most, np.int32), np.zeros(op.most, np.float32)
    alive, count = np.ones(len(left), bool), 0
    while count < op.most and (alive := alive & (left > np.float32(op.score_threshold))).any():
        best = np.flatnonzero(alive)[left[alive].argmax()]
        indices[count], found[count], alive[best], count = best, left[best], False, count + 1
        shared = overlaps(corners[best], corners)
        alive &= shared < np.float32(op.iou_threshold)
        if op.sigma:
            left *= np.exp(np.float32(-0.5 / op.sigma) * shared * shared)
    return [indices, np.array(count)] if op.sigma is None else [indices, found, np.array(count)]
