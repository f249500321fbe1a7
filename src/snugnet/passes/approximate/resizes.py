"""A quantised bilinear resize by any factor, as a 1×1 convolution for each axis.

Each pass rounds, and the shares of two neighbours are whole numbers of 8 bits, so a cell may be a step or two off.
"""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, Quant, Value, is_quantized, ops
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.legalise.emit import MOST_PIECES, is_image_op, joined
from snugnet.passes.legalise.filters import MOST_WEIGHTS
from snugnet.passes.spelling.resizes import whole_shares
from snugnet.reference.quantization import rescales
from snugnet.reference.resize import float_taps

_BAND_CELLS = 32
"""A band reads about this many cells of a row, since an NPU takes no less time for fewer."""


@rule(ops.Resize)
def resize_by_planes(op: ops.Resize, edit: Editor) -> Outcome:
    """Each axis is turned last in its turn. That suits many channels."""
    if not _suits(op):
        return None
    (batch, height, width, channels), (_, rows, columns, _) = op.input.sizes, op.output.sizes
    if max(height * rows, width * columns) > MOST_WEIGHTS:
        return Declined(f"{op.label} would need too many weights")
    tall = _with_new_height(op, edit)
    turned = edit.make.rearranged(tall, (batch * rows, width, channels), (0, 2, 1), (1, batch * rows, channels, width))
    wide = _blended(op, turned, *_shares(op, 1), edit, is_last=True)
    return edit.finish(op, edit.make.rearranged(wide, (batch * rows, channels, columns), (0, 2, 1), op.output.sizes))


@rule(ops.Resize)
def resize_by_bands(op: ops.Resize, edit: Editor) -> Outcome:
    """The width is resized in place, a few columns at a time, so that the large result is never transposed."""
    if not _suits(op):
        return None
    (batch, height, width, channels), (_, rows, _, _) = op.input.sizes, op.output.sizes
    if max(height * rows, width * op.output.sizes[2]) > MOST_WEIGHTS:
        return Declined(f"{op.label} would need too many weights")
    shares, whole = _shares(op, 1)
    groups = (shares != 0).argmax(1) // max(_BAND_CELLS // channels - 1, 1)
    bands = np.split(shares, np.flatnonzero(np.diff(groups)) + 1)
    spans = [range(used[0], used[-1] + 1) for used in (np.flatnonzero(band.any(0)) for band in bands)]
    weights = sum(len(band) * len(span) for band, span in zip(bands, spans, strict=True)) * channels**2
    if len(bands) > MOST_PIECES or weights > MOST_WEIGHTS // 16:
        return Declined(f"{op.label} would need too many weights")

    tall, parts = _with_new_height(op, edit), []
    lines = edit.make.as_shape(tall, (1, batch * rows, 1, width * channels))
    for band, span in zip(bands, spans, strict=True):
        cells = edit.make.cut(lines, {3: range(span.start * channels, span.stop * channels)})
        matrix = np.kron(band[:, span.start : span.stop], np.eye(channels, dtype=np.int64))
        parts.append(_blended(op, cells, matrix, whole, edit, is_last=True))
    return edit.finish(op, edit.make.as_shape(joined(edit, parts, 3), op.output.sizes))


def _suits(op: ops.Resize) -> bool:
    return op.mode == "linear" and is_image_op(op) and is_quantized(op.input) and is_quantized(op.output)


def _with_new_height(op: ops.Resize, edit: Editor) -> Value:
    (batch, height, width, channels), rows = op.input.sizes, op.output.sizes[1]
    if height == rows:
        return op.input
    line = width * channels
    turned = edit.make.rearranged(op.input, (batch, height, line), (0, 2, 1), (1, batch * width, channels, height))
    tall = _blended(op, turned, *_shares(op, 0), edit, is_last=False)
    return edit.make.rearranged(tall, (batch, line, rows), (0, 2, 1), (batch, rows, width, channels))


def _shares(op: ops.Resize, axis: int) -> tuple[Array, int]:
    size, count = op.input.sizes[axis + 1], op.output.sizes[axis + 1]
    return whole_shares(float_taps(op, axis, size, count), size, 255 if op.input.dtype == np.uint8 else 127)


def _blended(op: ops.Resize, cells: Value, matrix: Array, whole: int, edit: Editor, is_last: bool) -> Value:
    """The last axis times `matrix` / `whole`."""
    given, quant = cells.q, op.output.q if is_last else cells.q
    scale, bias = 1 / whole, 0
    if is_last and not rescales(op, op.input):
        # TFLite's resize blends stored values, whatever the output's scale says.
        scale, bias = scale * quant.scale / given.scale, (given.zero_point - quant.zero_point) * whole
    stored = matrix.astype(np.uint8 if cells.dtype == np.uint8 else np.int8)[:, np.newaxis, np.newaxis]
    biases = np.full(len(matrix), bias, np.int64 if cells.dtype == np.int16 else np.int32)
    operands = [
        edit.make.constant(stored, quant=Quant.of(scale)),
        edit.make.constant(biases, quant=Quant.of(given.scale * scale)),
    ]
    return edit.make.emit(ops.Conv([cells, *operands]), dtype=cells.dtype, quant=quant)
