"""What is known about the small integer tensors in which a graph computes its shapes."""

from __future__ import annotations

import math
from collections import Counter
from typing import TypeAlias

import numpy as np

from snugnet.ir import Op, Value, limits
from snugnet.ir.ops import Cast, Concat, Gather, Identity, ShapeOf, Slice, Split, Stack, Transpose, View
from snugnet.ir.types import element_count

Size: TypeAlias = int | str | tuple[Value, int]
"""A number, a symbolic size, or the identity of an unnamed one: a tensor and a position."""

_SELECTIONS = (Concat, Gather, Identity, Slice, Split, Stack, Transpose, View)
_MOST_CELLS = 2 * limits.MAX_RANK
_MOST_STEPS = 16


def sizes_of(value: Value) -> list[Size] | None:
    """The sizes of a tensor's axes, of which a resizable one is not a number."""
    shape = value.type.open_shape
    return None if shape is None else [(value, axis) if size is None else size for axis, size in enumerate(shape)]


def holds_sizes(value: Value) -> bool:
    """Whether a tensor is small and plain enough to be a shape, or a pad's widths."""
    count = element_count(value.type.open_shape)
    plain = value.dtype.kind == "i" and value.dtype.itemsize >= 4 and value.quant is None
    return plain and count is not None and count <= _MOST_CELLS


def cells_of(value: Value) -> list[Size]:
    """The cells of a tensor that `holds_sizes`, in order."""
    return _cells(value, _MOST_STEPS, {})


def _cells(value: Value, steps: int, seen: dict[Value, list[Size]]) -> list[Size]:
    if value.data is not None:
        return list(value.data.reshape(-1).tolist())
    if value not in seen:
        traced = _trace(value, steps - 1, seen) if steps else None
        # Negative positions keep a cell apart from an axis of the same tensor.
        seen[value] = traced if traced is not None else [(value, ~cell) for cell in range(math.prod(value.sizes))]
    return seen[value]


def _trace(value: Value, steps: int, seen: dict[Value, list[Size]]) -> list[Size] | None:
    op = value.producer
    if isinstance(op, ShapeOf):
        sizes = sizes_of(op.input)
        return None if sizes is None else sizes[op.start : op.stop]
    if op is None or not all(map(holds_sizes, op.inputs)):
        return None
    if isinstance(op, Cast):
        cells = _cells(op.input, steps, seen)
        return cells if all(not isinstance(cell, int) or abs(cell) < 2**31 for cell in cells) else None
    if not isinstance(op, _SELECTIONS) or (isinstance(op, Gather) and op.inputs[1].data is None):
        return None
    return _select(op, value, steps, seen)


def _select(op: Op, output: Value, steps: int, seen: dict[Value, list[Size]]) -> list[Size]:
    """Run the operator on the cells' positions, to learn where each one goes."""
    from snugnet.reference import evaluate_op

    pool: list[Size] = []
    arrays = []
    for operand in op.inputs[:1] if isinstance(op, Gather) else op.inputs:
        cells = _cells(operand, steps, seen)
        arrays.append(np.arange(len(pool), len(pool) + len(cells), dtype=operand.dtype).reshape(operand.sizes))
        pool += cells
    arrays += [operand.array for operand in op.inputs[len(arrays) :]]
    return [pool[position] for position in evaluate_op(op, arrays)[op.outputs.index(output)].flat]


def remaining_size(given: list[Size], target: list[Size]) -> int | None:
    """What the −1 in a reshape's target stands for, if that is the same for every size of the input."""
    stated = [size for size in target if size != -1]
    unknown = [Counter(size for size in sizes if not isinstance(size, int)) for sizes in (given, stated)]
    have, want = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (given, stated))
    return have // want if unknown[0] == unknown[1] and have > 0 and want > 0 and have % want == 0 else None
