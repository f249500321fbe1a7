"""What goes wrong, without an error, where TFLite Micro is built with CMSIS-NN (99f736a6), as for most Cortex-Ms."""

from __future__ import annotations

import numpy as np

from snugnet.consumers.flaws import Consumer, flaw
from snugnet.ir import Op, ops
from snugnet.ir.types import value_range
from snugnet.reference.quantization import stored_bounds

MOST_AXES = 4


@flaw(ops.ConvTranspose)
def ignored_activation(op: ops.ConvTranspose) -> str | None:
    result = op.output
    if result.dtype not in (np.int8, np.int16) or result.quant is None or not result.quant.per_tensor:
        return None
    clamps = stored_bounds(result, op.activation.bounds) != value_range(result.dtype)
    return "CMSIS-NN ignores the activation that is fused into a transposed convolution" if clamps else None


@flaw(ops.Transpose, ops.Pad, ops.Binary)
def too_many_axes(op: Op) -> str | None:
    if op.output.dtype != np.int8 or (op.output.type.rank or 0) <= MOST_AXES:
        return None
    if isinstance(op, ops.Transpose):
        return f"CMSIS-NN skips an int8 TRANSPOSE of more than {MOST_AXES} axes"
    if isinstance(op, ops.Pad):
        is_cut = op.mode == "constant" and any(size != 1 for size in (op.output.shape or ())[:-MOST_AXES])
        return f"CMSIS-NN writes only the last {MOST_AXES} axes of an int8 PAD" if is_cut else None
    is_extreme = op.kind in ("maximum", "minimum")
    return f"CMSIS-NN has no int8 {op.kind.upper()} of more than {MOST_AXES} axes" if is_extreme else None


@flaw(ops.Conv)
def ignored_groups(op: ops.Conv) -> str | None:
    is_grouped = op.input.dtype == np.int16 and op.groups > 1 and op.weights.type.is_static and not op.is_depthwise
    return "CMSIS-NN ignores the groups of an int16 convolution, and gives wrong results" if is_grouped else None


CMSIS_NN = Consumer("CMSIS-NN", "tflite", (ignored_activation, too_many_axes, ignored_groups))
