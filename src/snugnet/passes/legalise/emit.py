"""What the legalising rules ask of operators, and the selection of cells within an NPU's limits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from snugnet.consumers.micro_kernels import MOST_JOINED
from snugnet.ir import Op, Value
from snugnet.ir.ops import Spatial, Windowed
from snugnet.passes.engine import Editor

MOST_PIECES = 1024
"""The most parts that a rule cuts one tensor into."""


def is_fixed(op: Op) -> bool:
    """Whether every size is known and above 0, and the first input and the output each have at most one scale."""
    if not all(value.type.is_static and 0 not in value.sizes for value in (*op.inputs, *op.outputs)):
        return False
    return all(value.quant is None or value.quant.per_tensor for value in (op.input, op.output))


def is_image_op(op: Spatial) -> bool:
    """Whether it works on [batch, height, width, channels] of known sizes."""
    return is_fixed(op) and op.channels_last and len(op.input.sizes) == 4


def keeps_quant(op: Op) -> bool:
    return (op.input.dtype, op.input.quant) == (op.output.dtype, op.output.quant)


def leading_pads(op: Windowed) -> list[int]:
    return [before for before, _ in op.pads_for(op.input.shape) or ()]


def joined(edit: Editor, parts: Sequence[Value], axis: int) -> Value:
    if len(parts) > MOST_JOINED:
        size = -(-len(parts) // MOST_JOINED) if len(parts) > MOST_JOINED**2 else MOST_JOINED
        groups = [parts[start : start + size] for start in range(0, len(parts), size)]
        return joined(edit, [joined(edit, group, axis) for group in groups], axis)
    return edit.make.concat(parts, axis)


def runs_of(indices: Sequence[int], strided: bool) -> list[range]:
    """The indices as rising ranges, whose step is 1 unless `strided`."""
    runs: list[range] = []
    for index in indices:
        last = runs[-1] if runs else None
        step = 0 if last is None else index - last[-1]
        if last is not None and step > 0 and (step == last.step or (strided and len(last) == 1)):
            runs[-1] = range(last[0], index + 1, step)
        else:
            runs.append(range(index, index + 1))
    return runs


def pieces_to_take(size: int, indices: Sequence[int]) -> int:
    """At most how many parts `taken` joins."""
    return _repeats(size, indices) or 1 + sum(b != a + 1 for a, b in pairwise(indices))


def taken(edit: Editor, value: Value, axis: int, indices: Sequence[int]) -> Value:
    """These indices of one axis, by slices and concatenation alone."""
    sizes = value.sizes
    outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
    shape = (*sizes[:axis], len(indices), *sizes[axis + 1 :])
    if times := _repeats(sizes[axis], indices):
        if times == 1:
            return value
        if axis < len(sizes) - 1:
            # Copies laid side by side along the next axis are, in memory, the repeats that are wanted.
            return edit.make.as_shape(joined(edit, [value] * times, axis + 1), shape)
        cells = edit.make.as_shape(value, (1, outer, sizes[axis], 1))
        return edit.make.as_shape(joined(edit, [cells] * times, 3), shape)
    if len(sizes) != 4 or axis == 0:
        value, axis = edit.make.as_shape(value, (1, outer, sizes[axis], inner)), 2
    runs = runs_of(indices, strided=axis != 3)
    slices = {run: edit.make.cut(value, {axis: run}) for run in dict.fromkeys(runs)}
    return edit.make.as_shape(joined(edit, [slices[run] for run in runs], axis), shape)


def _repeats(size: int, indices: Sequence[int]) -> int:
    """How often the indices repeat each cell in turn, or 0 if that is not what they do."""
    times = len(indices) // size
    return times if np.array_equal(indices, np.repeat(np.arange(size), times)) else 0
