"""Where an operator runs, and the form in which a compiler sees it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from snugnet.errors import SnugnetError
from snugnet.ir import Op, Value, ops
from snugnet.ir.inference import output_shapes

_SIZED_AXES = {
    "RESHAPE": slice(None),
    "TRANSPOSE_CONV": slice(None),
    "RESIZE_BILINEAR": slice(1, 3),
    "RESIZE_NEAREST_NEIGHBOR": slice(1, 3),
}
"""The TFLite operators with an operand that holds their output's sizes, and on which axes."""


@dataclass(frozen=True)
class Placement:
    """`subgraph` counts from 0. It is None on the CPU, and for an operator that the compiler removes."""

    on_npu: bool
    reason: str
    subgraph: int | None = None


def as_sized(op: Op) -> Op:
    """A compiler ignores an operand that only computes the output's shape, and takes the one that the file declares."""
    if not isinstance(op, ops.Deferred) or op.type_name not in _SIZED_AXES or not op.output.type.is_static:
        return op
    sizes = Value.constant("", np.array(op.output.sizes[_SIZED_AXES[op.type_name]], np.int32))
    try:
        bound = op.bind([sizes if index in op.needs else value for index, value in enumerate(op.inputs)])
        bound.outputs = op.outputs
        return bound if output_shapes(bound) == [op.output.shape] else op
    except SnugnetError:
        return op
