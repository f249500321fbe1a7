"""Operators that only move cells, by means of reshapes, transposes, slices and concatenations."""

from __future__ import annotations

import math

from snugnet.ir import Op, Value
from snugnet.ir.ops import (
    ArgReduce,
    DepthToSpace,
    Expand,
    Reshape,
    Resize,
    SpaceToDepth,
    Transpose,
)
from snugnet.ir.orders import simplest_transposition
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.legalise.emit import MOST_PIECES, is_fixed, is_image_op, joined, keeps_quant, pieces_to_take, taken
from snugnet.reference.resize import nearest_sources

_MOST_SLICES = 16


def is_plain_copy(op: Op) -> bool:
    return is_fixed(op) and keeps_quant(op)


@rule(DepthToSpace, SpaceToDepth)
def transpose_blocks(op: DepthToSpace | SpaceToDepth, edit: Editor) -> Outcome:
    if not is_image_op(op) or not keeps_quant(op):
        return None
    (batch, height, width, depth), block = op.input.sizes, op.block
    sizes: tuple[int, ...]
    order: tuple[int, ...] = (0, 2, 1, 3)
    if isinstance(op, SpaceToDepth):
        sizes = (batch * height // block, block, width // block, block * depth)
    elif op.depth_first:
        sizes, order = (batch * height, width, depth // block**2, block, block), (0, 3, 1, 4, 2)
    else:
        sizes = (batch * height, width, block, depth // block)
    return edit.finish(op, edit.make.rearranged(op.input, sizes, order, op.output.sizes))


@rule(Resize)
def repeat_cells(op: Resize, edit: Editor) -> Outcome:
    """A nearest resize only repeats or skips columns and rows."""
    if op.mode != "nearest" or not is_image_op(op) or not keeps_quant(op):
        return None
    given, made = op.input.sizes, op.output.sizes
    sources = {axis: nearest_sources(op, axis - 1, given[axis], made[axis]).tolist() for axis in (2, 1)}
    if sum(pieces_to_take(given[axis], indices) for axis, indices in sources.items()) > MOST_PIECES:
        return Declined(f"{op.label} would become too many copies")
    result = op.input
    for axis, indices in sources.items():
        result = taken(edit, result, axis, indices)
    return edit.finish(op, result)


@rule(Resize)
def resize_batch_as_channels(op: Resize, edit: Editor) -> Outcome:
    """A resize treats each channel alone, so the images of a batch can be the channels of one."""
    if not is_image_op(op) or not keeps_quant(op) or op.input.sizes[0] == 1:
        return None
    batch, height, width, depth = op.input.sizes
    swap = (1, 0, 2)
    image = edit.make.rearranged(op.input, (batch, height * width, depth), swap, (1, height, width, batch * depth))
    resized = edit.emit(op.clone([image], name=""), f"{op.output.name}/part")
    sizes = (math.prod(resized.sizes[1:3]), batch, depth)
    return edit.finish(op, edit.make.rearranged(resized, sizes, swap, op.output.sizes))


@rule(Resize)
def drop_idle_resize(op: Resize, edit: Editor) -> Outcome:
    """To the same size, each cell's neighbours have a weight of 0. That cancels any integer, but no infinite float."""
    if not is_plain_copy(op) or op.input.quant is None or op.scales or op.input.sizes != op.output.sizes:
        return None
    return edit.finish(op, op.input) if op.mode == "linear" else None


def _is_one_step(op: Transpose) -> bool:
    """Whether it swaps two neighbours among the last three axes, and there are no others."""
    moved = [axis for axis, source in enumerate(op.order) if axis != source]
    rank = len(op.order)
    return math.prod(op.input.sizes[:-3]) == 1 and moved in ([], [rank - 3, rank - 2], [rank - 2, rank - 1])


@rule(Transpose)
def transpose_in_steps(op: Transpose, edit: Editor) -> Outcome:
    """Any transposition is a few that each swap two neighbours among three axes, with reshapes between."""
    if not is_plain_copy(op) or _is_one_step(op):
        return None
    sizes, order = simplest_transposition(op.input.sizes, op.order)
    result, axes = op.input, list(range(len(sizes)))
    for place, wanted in enumerate(order):
        found = axes.index(wanted)
        if found > place:
            groups = (axes[:place], axes[place:found], [wanted], axes[found + 1 :])
            result = _swapped(edit, result, *(math.prod(sizes[axis] for axis in group) for group in groups))
            axes.insert(place, axes.pop(found))
    return edit.finish(op, edit.make.as_shape(result, op.output.sizes))


def _swapped(edit: Editor, value: Value, outer: int, first: int, second: int, inner: int) -> Value:
    """[outer, first, second, inner] as [outer, second, first, inner]."""
    steps = [(outer, first, second, inner)]
    if outer > 1 and inner > 1:
        steps = [(1, outer, first, second * inner), (1, first, outer * second, inner)]
    for a, b, c, d in steps:
        value = edit.make.rearranged(value, (a, b, c, d), (0, 2, 1, 3), (a, c, b, d))
    return value


@rule(Transpose)
def transpose_by_slices(op: Transpose, edit: Editor) -> Outcome:
    """Where the two middle axes of four swap and one is short, each of its indices is a slice to concatenate."""
    if not is_plain_copy(op):
        return None
    sizes, order = simplest_transposition(op.input.sizes, op.order)
    if order == [1, 0, 2]:
        sizes, order = [1, *sizes], [0, 2, 1, 3]
    if order != [0, 2, 1, 3] or min(sizes[1:3]) > _MOST_SLICES:
        return None
    outer, first, second, inner = sizes
    if first <= second:
        shape, count, cut, join = (1, outer, first * second, inner), first, 2, 3
    else:
        shape, count, cut, join = (1, outer, first, second * inner), second, 3, 2
    source, length = edit.make.as_shape(op.input, shape), shape[cut] // count
    parts = [edit.make.cut(source, {cut: range(start, start + length)}) for start in range(0, shape[cut], length)]
    return edit.finish(op, edit.make.as_shape(joined(edit, parts, join), op.output.sizes))


@rule(ArgReduce)
def arg_reduce_of_one_image(op: ArgReduce, edit: Editor) -> Outcome:
    """The images of a batch, one below the other."""
    sizes = op.input.sizes if is_fixed(op) else ()
    if math.prod(sizes[:-3]) == 1 or op.axis != len(sizes) - 1:
        return None
    image = edit.make.as_shape(op.input, (math.prod(sizes[:-2]), *sizes[-2:]))
    flat = op.clone([image], axis=2, keep_dims=False, name="")
    indices = edit.emit(flat, f"{op.output.name}/part", dtype=op.output.dtype)
    return edit.finish(op, edit.make.as_shape(indices, op.output.sizes))


@rule(Reshape)
def reshape_before_arg_reduce(op: Reshape, edit: Editor) -> Outcome:
    """Reshape the narrow values, and not their 64-bit indices."""
    arg = op.input.producer
    if not isinstance(arg, ArgReduce) or edit.only_reader(op.input) is not op or not (is_fixed(arg) and is_fixed(op)):
        return None
    if arg.axis != len(arg.input.sizes) - 1:
        return None
    source = edit.make.as_shape(arg.input, (*op.output.sizes, arg.input.sizes[-1]))
    return edit.replace(op, arg.clone([source], axis=len(op.output.sizes), keep_dims=False))


@rule(Expand)
def broadcast_by_joining(op: Expand, edit: Editor) -> Outcome:
    """As where several heads of attention share their keys. Each axis is joined in a view of three."""
    if not is_fixed(op) or not keeps_quant(op) or op.input.dtype.kind not in "iu":
        return None
    wanted, result = op.output.sizes, op.input
    given = (1,) * (len(wanted) - len(result.sizes)) + result.sizes
    grown = [axis for axis, size in enumerate(wanted) if size != given[axis]]
    if sum(wanted[axis] for axis in grown) > MOST_PIECES:
        return Declined(f"it would join more than {MOST_PIECES} copies")
    for axis in grown:
        flat = edit.make.as_shape(result, (math.prod(wanted[:axis]), 1, math.prod(given[axis + 1 :])))
        result = joined(edit, [flat] * wanted[axis], 1)
    return edit.finish(op, edit.make.as_shape(result, wanted))
