"""Top-k, cumulative sums and detection post-processing."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernel import Kernel, Numbers, float_bits
from snugnet.codegen.kernels import detection, ranking
from snugnet.codegen.language import Type
from snugnet.ir import Value, is_quantized, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Call, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.lowering import Lowered, lowers


@lowers(ops.TopK)
def lower_top_k(op: ops.TopK, context: Context) -> Lowered:
    if op.input.dtype.itemsize > 4 or op.input.dtype == np.float16:
        return Declined(f"no kernel ranks {op.input.dtype}")
    values, indices = op.outputs
    kernel = ranking.TopK(context.stored(op.input), context.stored(values), Type.of(indices.dtype), op.largest)
    pointers = context.ends(op) | {"indices": context.place(indices)}
    return _Lines(op.input, op.axis, kernel, pointers, {"wanted": op.count}, op.count * ranking.KEY_BYTES)


@lowers(ops.CumulativeSum)
def lower_cumulative_sum(op: ops.CumulativeSum, context: Context) -> Lowered:
    if op.input.dtype not in (np.float32, np.int32, np.int64):
        return Declined(f"no kernel accumulates {op.input.dtype}")
    kernel = ranking.CumulativeSum(Type.of(op.input.dtype), op.exclusive, op.reverse)
    return _Lines(op.input, op.axis, kernel, context.ends(op), {})


@dataclass(frozen=True)
class _Lines:
    """A work item is a line along `axis`."""

    source: Value
    axis: int
    kernel: Kernel
    pointers: dict[str, Place]
    numbers: Numbers
    scratch: int = 0

    def calls(self, sizing: Sizing) -> list[Call]:
        shape = sizing.shapes[self.source]
        numbers = self.numbers | {"count": shape[self.axis], "inner": math.prod(shape[self.axis + 1 :])}
        lines = math.prod(shape) // shape[self.axis]
        threads = min(sizing.threads_for(4 * math.prod(shape)), lines)
        return [Call(self.kernel, self.pointers, numbers, lines, self.scratch, threads)]


@lowers(ops.DetectionPostProcess)
def lower_detection(op: ops.DetectionPostProcess, context: Context) -> Lowered:
    numbers = {"score_threshold": float_bits(op.score_threshold), "iou_threshold": float_bits(op.iou_threshold)}
    numbers |= {f"divisor{side}": float_bits(scale) for side, scale in enumerate(op.box_scales)}
    for name, value in zip(detection.OPERANDS, op.inputs, strict=True):
        if is_quantized(value) and value.q.per_tensor and 0 < value.q.scale < math.inf:
            numbers |= {f"{name}_scale": float_bits(value.q.scale), f"{name}_zero_point": context.zero_point(value)}
        elif value.dtype != np.float32:
            return Declined(f"tensor {value.name!r} is neither float32 nor quantised with one scale")
    if any(value.dtype != np.float32 for value in op.outputs):
        return Declined("its outputs are not float32")
    kernel = detection.Detect(
        tuple(map(context.stored, op.inputs)),
        encoding_size=context.channels(op.inputs[0]),
        columns=context.channels(op.inputs[1]),
        classes=op.classes,
        most=op.max_detections,
        classes_per_box=op.classes_per_detection,
        most_per_class=op.detections_per_class if op.regular_nms else None,
    )
    names = (*detection.OPERANDS, "boxes", "classes", "found", "count")
    return _Detected(op, kernel, dict(zip(names, map(context.place, (*op.inputs, *op.outputs)), strict=True)), numbers)


@dataclass(frozen=True)
class _Detected:
    op: ops.DetectionPostProcess
    kernel: detection.Detect
    pointers: dict[str, Place]
    numbers: Numbers

    def calls(self, sizing: Sizing) -> list[Call]:
        encodings, scores, (anchors, sides) = (sizing.shapes[value] for value in self.op.inputs)
        if (encodings[0], scores[0], sides) != (1, 1, 4) or encodings[2] < 4:
            self.op.fail("it needs one image, and four numbers for each box and anchor")
        if scores[2] - self.op.classes not in (0, 1):
            self.op.fail(f"it has {self.op.classes} classes but {scores[2]} scores for each box")
        numbers = self.numbers | {"anchor_count": anchors}
        return [Call(self.kernel, self.pointers, numbers, 1, self.kernel.scratch_bytes(anchors))]
