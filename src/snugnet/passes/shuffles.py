"""Chains of copies that only select or reorder channels, as ShuffleNet's do, become one Gather or Slice."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from snugnet.ir import Array, Op, Value
from snugnet.ir.ops import Gather, Identity, Slice, Split, Transpose, View
from snugnet.passes.engine import Editor, Outcome, Rule, rule

_LONGEST_CHAIN = 8
_MOST_CELLS = 1 << 24


@rule(Transpose, View, Gather, Slice, Split)
def merge_channel_shuffle(op: Op, edit: Editor) -> Outcome:
    selections = []
    for result in op.outputs:
        found = (selection for chain in _chains_to(result, edit) if (selection := _channel_selection(chain)))
        if (selection := next(found, None)) is None:
            return None
        selections.append(selection)
    return edit.replace_each(op, [_selector(*selection, op.output.name, edit) for selection in selections])


def _is_link(op: Op | None) -> bool:
    if not isinstance(op, Transpose | View | Gather | Slice | Split):
        return False
    if isinstance(op, Gather) and (op.inputs[1].data is None or op.batch_dims):
        return False
    quant = op.input.quant
    return (quant is None or quant.per_tensor) and all(value.quant == quant for value in op.outputs)


def _chains_to(result: Value, edit: Editor) -> Iterator[list[Value]]:
    """The tensors of each chain that ends in `result` and reorders something, from the longest chain down."""
    chain = [result]
    while len(chain) <= _LONGEST_CHAIN and (op := chain[0].producer) and _is_link(op):
        chain.insert(0, op.input)
        if edit.is_output(op.input) or not all(map(_is_link, op.input.uses)):
            break
    for start in range(len(chain) - 2):
        if any(isinstance(value.producer, Transpose | Gather) for value in chain[start + 1 :]):
            yield chain[start:]


def _channel_selection(chain: list[Value]) -> tuple[Value, int, Array] | None:
    """The source, the axis and the indices of the one Gather that does what the chain does."""
    sizes = _probe_sizes(chain)
    if sizes is None or len(sizes[0]) != len(sizes[-1]) or len(sizes[0]) < 3:
        return None
    first, last = sizes[0], sizes[-1]
    axes = [n for n in (len(first) - 1, 1) if first[:n] + first[n + 1 :] == last[:n] + last[n + 1 :]]
    if not axes or not math.prod(last) or not all(0 < math.prod(shape) <= _MOST_CELLS for shape in sizes):
        return None
    # Send each cell's number through the chain, and see whether only its channel has changed.
    numbers = moved = np.arange(math.prod(first), dtype=np.int32).reshape(first)
    for value, shape in zip(chain[1:], sizes[1:], strict=True):
        try:
            moved = _moved(value, moved).reshape(shape)
        except (IndexError, ValueError):
            return None
    for axis in axes:
        line = moved[tuple(slice(None) if n == axis else 0 for n in range(len(first)))]
        indices = np.unravel_index(line, first)[axis]
        if np.array_equal(moved, numbers.take(indices, axis)):
            return chain[0], axis, indices
    return None


def _probe_sizes(chain: list[Value]) -> list[tuple[int, ...]] | None:
    """Shapes at which one trial settles what the chain does for every size that it can run at."""
    shapes = [value.type.open_shape for value in chain]
    if all(value.type.is_static for value in chain) and not all(value.type.resizable for value in chain):
        return [value.sizes for value in chain] if _batch_alone_is_open(shapes) else None
    if not _batch_alone_is_open(shapes) or any(not shape or isinstance(shape[0], int) for shape in shapes):
        return None
    if not all(_keeps_batch(value.producer) for value in chain[1:]):
        return None
    return [(1, *(size for size in shape[1:] if isinstance(size, int))) for shape in shapes if shape]


def _batch_alone_is_open(shapes: list[Any]) -> bool:
    return all(shape is not None and all(isinstance(size, int) for size in shape[1:]) for shape in shapes)


def _keeps_batch(op: Op | None) -> bool:
    """Whether samples stay apart and in order. A view that mixes them fails the trial, which has a single sample."""
    if isinstance(op, Transpose):
        return op.order[0] == 0
    if isinstance(op, Slice):
        return op.ranges[0] in ((None, None, 1), (0, None, 1))
    return not isinstance(op, Gather | Split) or op.axis != 0


def _moved(result: Value, cells: Array) -> Array:
    """The cells of `result` in their order, from those of its producer's input."""
    match result.producer:
        case Transpose(order=order):
            return cells.transpose(order)
        case Gather(axis=axis, inputs=[_, indices]):
            return np.asarray(cells.take(indices.array, axis))
        case Slice(ranges=ranges):
            return cells[tuple(slice(*bounds) for bounds in ranges)]
        case Split(axis=axis) as split:
            ends = np.cumsum(split.lengths(cells.shape[axis]))
            return np.split(cells, ends[:-1], axis)[split.outputs.index(result)]
    return cells


def _selector(source: Value, axis: int, indices: Array, stem: str, edit: Editor) -> Op:
    assert source.shape is not None
    start, stop = int(indices[0]), int(indices[0]) + len(indices)
    if not np.array_equal(indices, np.arange(start, stop)):
        return Gather([source, edit.constant(f"{stem}_channels", indices.astype(np.int32))], axis=axis)
    if len(indices) == source.shape[axis]:
        return Identity([source])
    whole = (None, None, 1)
    return Slice([source], ranges=tuple((start, stop, 1) if n == axis else whole for n in range(len(source.shape))))


SHUFFLE_RULES: list[Rule[Any]] = [merge_channel_shuffle]
