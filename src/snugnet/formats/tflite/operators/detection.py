"""The custom operator at the end of an SSD."""

from __future__ import annotations

import math

from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes
from snugnet.formats.tflite.entry import Entry
from snugnet.formats.tflite.node import Node
from snugnet.formats.tflite.vocabulary import (
    DETECTION,
)
from snugnet.ir import Op, ops


@decodes(DETECTION, inputs=3)
def _decode_detection(node: Node) -> Op:
    def number(key: str, default: float | None = None) -> float:
        value = node.options.get(key, default)
        if not isinstance(value, int | float) or not math.isfinite(value):
            node.fail(f"its option {key!r} is missing or is not a number")
        return value

    return ops.DetectionPostProcess(
        list(node.inputs),
        max_detections=int(number("max_detections")),
        classes=int(number("num_classes")),
        score_threshold=number("nms_score_threshold"),
        iou_threshold=number("nms_iou_threshold"),
        box_scales=tuple(number(f"{axis}_scale") for axis in "yxhw"),
        classes_per_detection=int(number("max_classes_per_detection")),
        detections_per_class=int(number("detections_per_class", 100)),
        regular_nms=bool(number("use_regular_nms", False)),
    )


@encodes(ops.DetectionPostProcess)
def _encode_detection(op: ops.DetectionPostProcess) -> Entry:
    from flatbuffers import flexbuffers

    options = {
        "max_detections": op.max_detections,
        "num_classes": op.classes,
        "nms_score_threshold": float(op.score_threshold),
        "nms_iou_threshold": float(op.iou_threshold),
        "max_classes_per_detection": op.classes_per_detection,
        "detections_per_class": op.detections_per_class,
        "use_regular_nms": op.regular_nms,
        **{f"{axis}_scale": float(scale) for axis, scale in zip("yxhw", op.box_scales, strict=True)},
    }
    return Entry(DETECTION, op.inputs, custom_options=bytes(flexbuffers.Dumps(options)))
