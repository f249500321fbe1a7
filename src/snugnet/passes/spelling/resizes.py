"""A quantised bilinear resize as a matrix product along each axis.

TFLite's kernel holds its step in 10 bits, so that positions drift for most factors. TFLite Micro lacks it for 16 bits,
and an NPU takes few factors. Fully connected layers run everywhere.
"""

from __future__ import annotations

import math

import numpy as np

from snugnet.consumers.micro_kernels import MOST_JOINED
from snugnet.ir import Array, Quant, Value
from snugnet.ir.builder import Builder
from snugnet.ir.ops import Activation, FullyConnected, Resize
from snugnet.passes.clamps import has_one_scale
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.reference.resize import Taps, float_taps

_LIMIT = 127
_INPUTS_PER_PRODUCT = 64
"""A longer axis is cut into pieces, since all but two weights of each output are zero."""


def _suits_the_kernel(op: Resize) -> bool:
    """Whether TFLite's positions are exact, and every Ethos-U takes it."""
    pairs = list(zip(op.split(op.input.sizes)[1], op.split(op.output.sizes)[1], strict=True))
    if op.input.dtype != np.int8:
        return False
    if all(size == 1 for size, _ in pairs):
        return True
    ends = int(op.coordinates == "align_corners")
    factors = {(new - ends) / (old - ends) if old > 1 else 0 for old, new in pairs}
    return factors == {2} or (factors in ({4}, {8}) and "half_pixel" not in op.coordinates)


@rule(Resize)
def resize_by_products(op: Resize, edit: Editor) -> Outcome:
    ends = op.input, op.output
    if op.mode != "linear" or not all(v.dtype in (np.int8, np.int16) and has_one_scale(v) for v in ends):
        return None
    if not (op.channels_last and op.input.type.rank == 4 and all(v.type.is_static and 0 not in v.sizes for v in ends)):
        return None
    if op.input.dtype != op.output.dtype or op.fused_activation is not Activation.NONE or _suits_the_kernel(op):
        return None
    make, (_, *old, _), (_, *new, _) = edit.builder(op), op.input.sizes, op.output.sizes
    rows, columns = (float_taps(op, axis, old[axis], new[axis]) for axis in range(2))
    # From NHWC through NHCW and NWCH.
    wider = _along_last_axis(make, make.transpose(op.input, (0, 1, 3, 2)), columns, op.output)
    higher = _along_last_axis(make, make.transpose(wider, (0, 3, 2, 1)), rows, op.output)
    return make.finish(make.transpose(higher, (0, 3, 1, 2)))


def whole_shares(taps: Taps, size: int, limit: int = _LIMIT) -> tuple[Array, int]:
    """An [output, input] matrix of whole numbers up to `limit`, and the sum of each row, which keeps a flat image flat.

    The sum is whichever brings them nearest to the true shares.
    """
    shares, outputs = np.where(taps.low == taps.high, 0, taps.weight).astype(np.float64), range(len(taps.low))
    totals = np.arange(limit // 2 + 1, limit + 1)
    total = int(totals[np.abs(np.rint(np.outer(totals, shares)) / totals[:, None] - shares).max(1).argmin()])
    matrix, highs = np.zeros((len(outputs), size), np.uint8), np.rint(shares * total).astype(np.uint8)
    matrix[outputs, taps.high] = highs
    matrix[outputs, taps.low] += total - highs
    return matrix, total


def _along_last_axis(make: Builder, x: Value, taps: Taps, like: Value) -> Value:
    size, count = x.sizes[-1], len(taps.low)
    matrix, total = whole_shares(taps, size)
    if size == count and (matrix.diagonal() == total).all() and x.quant == like.quant:
        return x
    pieces = []
    for outputs in np.array_split(range(count), min(math.ceil(size / _INPUTS_PER_PRODUCT), MOST_JOINED, count)):
        read = range(int(taps.low[outputs].min()), int(taps.high[outputs].max()) + 1)
        weights = make.constant(matrix[outputs, read.start : read.stop], np.int8, quant=Quant.of(1 / total))
        sums = Quant.of(x.q.scale * weights.q.scale)
        bias = make.constant(np.zeros(len(outputs)), np.int64 if x.dtype == np.int16 else np.int32, sums)
        pieces.append(make.emit(FullyConnected([make.cut(x, {3: read}), weights, bias], keep_dims=True), like))
    return make.concat(pieces, 3)
