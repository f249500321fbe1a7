"""Products of two computed float tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from snugnet.codegen.kernel import ceil_div
from snugnet.codegen.kernels.floats.matmul import FloatMatMul
from snugnet.codegen.kernels.floats.tiles import most_rows
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes
from snugnet.ir import ops
from snugnet.plan.context import Context
from snugnet.plan.kinds import is_float
from snugnet.plan.layers.floats.recipes import recipe_of
from snugnet.plan.lowering import Lowered, lowers
from snugnet.plan.steps import Blob, Place, Sizing, Step

T = TypeVar("T")


@lowers(ops.MatMul)
def lower_float_matmul(op: ops.MatMul, context: Context) -> Lowered | None:
    if not is_float(op) or (op.transpose_left and op.input.type.rank != 1):
        return None
    isa, chain, lanes = context.isa, context.chain(op), float_lanes(context.isa)
    rows, columns = _matrices(op, context.known(op.input), context.known(op.inputs[1]))[::2]
    vectors = ceil_div(columns, lanes) if columns else None
    widths = (4, 3, 2) if isa.registers >= 32 else (2, 3)
    width = min(vectors, min(widths, key=lambda n: -vectors % n / vectors > 0.1)) if vectors else widths[0]
    height = min(most_rows(isa, width, spaced=False), rows or 8)
    kernel = FloatMatMul(op.transpose_right, width, height, recipe_of(chain.ops)[0])
    places = map(context.place, (*op.inputs, chain.output))
    return _Multiplied(op, kernel, dict(zip(("input", "right", "output"), places, strict=True)))


def _matrices(op: ops.MatMul, left: Sequence[T], right: Sequence[T]) -> tuple[T | int, T, T | int]:
    """The rows, the depth and the columns. A vector is one row on the left, and one column on the right."""
    return left[-2] if len(left) > 1 else 1, left[-1], right[-1 - op.transpose_right] if len(right) > 1 else 1


@dataclass(frozen=True)
class _Multiplied:
    op: ops.MatMul
    kernel: FloatMatMul
    pointers: dict[str, Place]

    def steps(self, sizing: Sizing) -> list[Step]:
        left, right = (sizing.shapes[value] for value in self.op.inputs)
        rows, depth, columns = _matrices(self.op, left, right)
        if len(right) <= 2:
            rows, left = math.prod(left[:-1]), left[-2:]
        starts = [
            np.arange(math.prod(shape[:-2])).reshape(shape[:-2]) * (cells * SIZE)
            for shape, cells in ((left, rows * depth), (right, depth * columns))
        ]
        batches = np.stack(np.broadcast_arrays(*starts), axis=-1).astype(np.int32)
        count = batches.size // 2
        threads = sizing.threads_for(count * rows * depth * columns / (2 * float_lanes(sizing.isa)))
        launch = self.kernel.launch(sizing.isa, count, rows, depth, columns, threads)
        return [Step.of(self.kernel, self.pointers | {"batches": Place(Blob(batches))}, {}, launch, threads)]
