"""Ranking, scattering, accumulating, transforming, and quantising by a measured range."""

from __future__ import annotations

import math

import numpy as np

from snugnet.formats.onnx.encoders.emitter import Emitter, Refusal, encodes, flag, indices
from snugnet.formats.onnx.vocabulary import COMBINATIONS
from snugnet.ir.ops.dynamic import DynamicQuantize
from snugnet.ir.ops.indexing import CumulativeSum, NonMaxSuppression, ScatterNd, TopK
from snugnet.ir.ops.spectra import Fourier


@encodes(TopK)
def _top_k(op: TopK, out: Emitter) -> None:
    values, places = op.outputs
    found = places if places.dtype == np.int64 else out.scratch(np.int64)
    if out.opset < 11:
        raise Refusal("it needs ONNX's opset 11")
    out.add("TopK", op.input, indices([op.count]), to=[values, found], axis=op.axis, largest=int(op.largest))
    if found is not places:
        out.cast(found, places)


@encodes(ScatterNd)
def _scatter_nd(op: ScatterNd, out: Emitter) -> None:
    data, places, updates = op.inputs
    name = next(name for name, combine in COMBINATIONS.items() if combine == op.combine)
    if name in ("max", "min") and out.opset < 18:
        raise Refusal("it needs ONNX's opset 18")
    reduction = None if name == "none" else name
    out.add("ScatterND", data, out.as_dtype(places, np.int64), updates, to=op.output, reduction=reduction)


@encodes(CumulativeSum)
def _cumulative_sum(op: CumulativeSum, out: Emitter) -> None:
    axis = np.array(op.axis, np.int64)
    out.add("CumSum", op.input, axis, to=op.output, exclusive=flag(op.exclusive), reverse=flag(op.reverse))


@encodes(NonMaxSuppression)
def _suppression(op: NonMaxSuppression, out: Emitter) -> None:
    least = None if op.score_threshold == -math.inf else np.array([op.score_threshold], np.float32)
    settings = indices([op.most_per_class]), np.array([op.iou_threshold], np.float32), least
    out.add("NonMaxSuppression", *op.inputs, *settings, to=op.output, center_point_box=flag(op.centred))


@encodes(Fourier)
def _fourier(op: Fourier, out: Emitter) -> None:
    length, axis = (np.array(number, np.int64) for number in (op.length, op.axis))
    options = {"inverse": flag(op.inverse), "onesided": flag(op.onesided)}
    if out.opset < 20:
        out.add("DFT", op.input, length, to=op.output, domain="", axis=op.axis, **options)
    else:
        out.add("DFT", op.input, length, axis, to=op.output, domain="", **options)


@encodes(DynamicQuantize)
def _dynamic_quantize(op: DynamicQuantize, out: Emitter) -> None:
    if op.method != "unsigned" or op.row_axes:
        raise Refusal("ONNX measures one range for a whole tensor of uint8")
    out.add("DynamicQuantizeLinear", op.input, to=op.outputs)
