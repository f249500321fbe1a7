"""Products of two computed float tensors, alone or as attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import ceil_div
from snugnet.codegen.kernels.floats.attention import FloatAttention
from snugnet.codegen.kernels.floats.matmul import FloatMatMul, Panel
from snugnet.codegen.kernels.floats.tiles import most_rows
from snugnet.codegen.kernels.floats.vectors import SIZE, float_lanes
from snugnet.codegen.language import Type
from snugnet.ir import Value, ops
from snugnet.plan.calls import Blob, Call, NeedsFixedShapes, Place, Sizing
from snugnet.plan.context import Context
from snugnet.plan.image import Sizes
from snugnet.plan.kinds import is_float
from snugnet.plan.layers.floats.recipes import recipe_of
from snugnet.plan.lowering import Lowered, lowers

T = TypeVar("T")


@lowers(ops.MatMul)
def lower_float_matmul(op: ops.MatMul, context: Context) -> Lowered | None:
    if not is_float(op) or (op.transpose_left and op.input.type.rank != 1):
        return None
    chain, rows = context.chain(op), _matrices(op, *map(context.known, op.inputs))[0]
    panel, output = _panel(op, context), {"output": context.place(chain.output)}
    if op is (last := chain.ops[-1]) or not isinstance(last, ops.MatMul):
        kernel = FloatMatMul(panel, _tile_rows(context.isa, rows, panel), recipe_of(chain.ops)[0])
        return _Multiplied(
            op, kernel, dict(zip(("input", "right"), map(context.place, op.inputs), strict=True)) | output
        )
    recipe, (_, *masks) = recipe_of(chain.ops[:-2])
    values, kinds = _panel(last, context), tuple(Type.of(mask.dtype) for mask in masks)
    attention = FloatAttention(panel, values, _tile_rows(context.isa, rows, panel, values), recipe, kinds)
    names = ["input", "keys", "values", *(f"mask{number}" for number in range(len(masks)))]
    places = map(context.place, (*op.inputs, last.inputs[1], *masks))
    return _Attended(op, last, masks, attention, dict(zip(names, places, strict=True)) | output)


def _matrices(op: ops.MatMul, left: Sequence[T], right: Sequence[T]) -> tuple[T | int, T, T | int]:
    """The rows, the depth and the columns. A vector is one row on the left, and one column on the right."""
    return left[-2] if len(left) > 1 else 1, left[-1], right[-1 - op.transpose_right] if len(right) > 1 else 1


def _panel(op: ops.MatMul, context: Context) -> Panel:
    """The best width that leaves few vectors empty."""
    lanes, columns = float_lanes(context.isa), _matrices(op, *map(context.known, op.inputs))[2]
    widths = (4, 3, 2) if context.isa.registers >= 32 else (2, 3)
    vectors = ceil_div(columns, lanes) if columns else widths[0]
    return Panel(lanes, min(vectors, min(widths, key=lambda n: -vectors % n > vectors / 10)), op.transpose_right)


def _tile_rows(isa: Isa, rows: int | None, *panels: Panel) -> int:
    return min(rows or 8, *(most_rows(isa, panel.width, spaced=False) for panel in panels))


def _batches(shapes: Sequence[Sizes], sizes: Sequence[int]) -> tuple[int, dict[str, Place]]:
    """The count of products, and the table of their operands' offsets. `sizes` are the bytes of the operands' cells."""
    starts = [
        np.arange(math.prod(shape[:-2])).reshape(shape[:-2]) * (math.prod(shape[-2:]) * size)
        for shape, size in zip(shapes, sizes, strict=True)
    ]
    table = np.stack(np.broadcast_arrays(*starts), axis=-1).astype(np.int32)
    return table.size // len(shapes), {"batches": Place(Blob(table))}


@dataclass(frozen=True)
class _Multiplied:
    op: ops.MatMul
    kernel: FloatMatMul
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        left, right = (sizing.shapes[value] for value in self.op.inputs)
        left = (math.prod(left[:-1]), left[-1]) if len(right) <= 2 else left
        (count, table), sizes = _batches((left, right), (SIZE, SIZE)), _matrices(self.op, left, right)
        threads = sizing.threads_for(count * math.prod(sizes) / (2 * float_lanes(sizing.isa)))
        launch = self.kernel.launch(sizing.isa, count, *sizes, threads)
        return [Call.of(self.kernel, self.pointers | table, {}, launch, threads)]


@dataclass(frozen=True)
class _Attended:
    first: ops.MatMul
    last: ops.MatMul
    masks: list[Value]
    kernel: FloatAttention
    pointers: dict[str, Place]

    def calls(self, sizing: Sizing) -> list[Call]:
        shapes = [sizing.shapes[value] for value in (*self.first.inputs, self.last.inputs[1], *self.masks)]
        (rows, depth, keys), columns = _matrices(self.first, *shapes[:2]), sizing.shapes[self.last.output][-1]
        if sizing.shapes[self.last.input][-2:] != (rows, keys) or any(shape[-1] != keys for shape in shapes[3:]):
            raise NeedsFixedShapes
        count, table = _batches(shapes, [SIZE] * 3 + [kind.size for kind in self.kernel.masks])
        pitches = {
            f"mask{number}_pitch": keys * kind.size * (math.prod(shape[-2:]) > keys)
            for number, (shape, kind) in enumerate(zip(shapes[3:], self.kernel.masks, strict=True))
        }
        threads = sizing.threads_for(count * rows * keys * (depth + columns + 20) / (2 * float_lanes(sizing.isa)))
        launch = self.kernel.launch(count, rows, depth, keys, columns, threads)
        return [Call.of(self.kernel, self.pointers | table, pitches, launch, threads)]
