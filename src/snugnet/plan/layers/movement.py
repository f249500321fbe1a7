"""Operators that only move cells at regular strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from snugnet.codegen.kernels.elementwise import Walk
from snugnet.codegen.kernels.transpose import FEW, Transpose
from snugnet.codegen.language import Type
from snugnet.ir import Op, ops
from snugnet.passes.engine import Declined
from snugnet.plan.calls import Call, Sizing
from snugnet.plan.context import Context
from snugnet.plan.layers.strided import Located, Mapper, View
from snugnet.plan.lowering import Lowered, lowers

Copies = Iterator[tuple[View, View]]
"""Pairs of a source and a target."""
Copier = TypeVar("Copier", bound=Callable[..., Copies])


@dataclass(frozen=True)
class _Moved:
    """`few` are the short sizes that a transposition may be specialised on."""

    op: Op
    copies: Callable[..., Copies]
    sources: list[Located]
    targets: list[Located]
    mapper: Mapper
    filler: View | None
    few: frozenset[int]

    def calls(self, sizing: Sizing) -> list[Call]:
        calls, turns = [], isinstance(self.op, ops.Transpose)
        views = ([each.view(sizing) for each in end] for end in (self.sources, self.targets))
        for source, target in self.copies(self.op, *views, self.filler):
            if source.place != target.place:
                turned = _matrix_transposition(source, target, self.few, sizing) if turns else None
                calls += [turned] if turned else self.mapper.copy(source, target, sizing)
        return calls


class _Shared:
    def calls(self, sizing: Sizing) -> list[Call]:
        return []


@lowers(ops.View, ops.Identity, ops.StateAccess)
def lower_view(op: Op, context: Context) -> Lowered:
    """`Storage` has given the output its input's bytes, or a variable's. See also `plan.state`."""
    return _Shared()


def lower_copy(op: ops.Identity, context: Context) -> Lowered:
    """For an output that cannot share its bytes."""
    return _lower_copies(_expand, op, context)


def _copying(*kinds: type[Op]) -> Callable[[Copier], Copier]:
    """Register the lowering of operators that come down to these copies."""

    def register(copies: Copier) -> Copier:
        lowers(*kinds)(partial(_lower_copies, copies))
        return copies

    return register


def _lower_copies(copies: Callable[..., Copies], op: Op, context: Context) -> Lowered:
    if any(value.dtype != op.output.dtype for value in op.inputs):
        return Declined("it changes its type")
    if isinstance(op, ops.Concat) and op.activation is not ops.Activation.NONE:
        return Declined("it has a fused activation")
    if isinstance(op, ops.Spatial) and not op.channels_last:
        return Declined("its channels are not last")
    sources, targets = ([Located.of(value, context) for value in end] for end in (op.inputs, op.outputs))
    few = frozenset(
        size for size in (context.known(op.input)[-1:] + context.known(op.output)[-1:]) if size and size <= FEW
    )
    return _Moved(op, copies, sources, targets, Mapper(context, *op.inputs, *op.outputs), _filler(op, context), few)


def _filler(op: Op, context: Context) -> View | None:
    if not isinstance(op, ops.Pad | ops.SpaceToBatch):
        return None
    with np.errstate(all="ignore"):
        fill = np.asarray(op.fill if isinstance(op, ops.Pad) else op.output.real_zero).astype(op.output.dtype)
    return View.dense(context.constant(fill), Type.of(fill.dtype), ())


def _matrix_transposition(source: View, target: View, few: frozenset[int], sizing: Sizing) -> Call | None:
    """The call that swaps the last two axes, if that is what the copy comes to."""
    walk = Walk.of(target.sizes, [source.strides, target.strides])
    *outer, columns, rows = walk.sizes
    expected = [rows * columns if outer[-1] > 1 else 0, 1, columns]
    if walk.run > 1 or len(outer) > 1 or [step for step, _ in walk.strides] != expected:
        return None
    kernel = Transpose(source.type, target.type, rows if rows in few else None, columns if columns in few else None)
    threads = sizing.threads_for(math.prod(target.sizes) // 4)
    numbers = {"rows": rows, "columns": columns, "parts": threads}
    return Call(kernel, {"input": source.place, "output": target.place}, numbers, outer[0] * threads, 0, threads)


@_copying(ops.Transpose)
def _transpose(op: ops.Transpose, sources: list[View], targets: list[View], _: None) -> Copies:
    yield sources[0].transposed(op.order), targets[0]


@_copying(ops.Concat, ops.Stack)
def _concat(op: ops.Concat | ops.Stack, sources: list[View], targets: list[View], _: None) -> Copies:
    start = 0
    for source in sources:
        length = source.sizes[op.axis] if isinstance(op, ops.Concat) else 1
        target = targets[0].cut(op.axis, range(start, start + length))
        yield source.reshaped(target.sizes), target
        start += length


@_copying(ops.Split)
def _split(op: ops.Split, sources: list[View], targets: list[View], _: None) -> Copies:
    start = 0
    for target, length in zip(targets, op.lengths(sources[0].sizes[op.axis]), strict=True):
        source = sources[0].cut(op.axis, range(start, start + length))
        yield source, target.reshaped(source.sizes)
        start += length


@_copying(ops.Slice)
def _slice(op: ops.Slice, sources: list[View], targets: list[View], _: None) -> Copies:
    source = sources[0]
    for axis, bounds in enumerate(op.ranges):
        source = source.cut(axis, range(source.sizes[axis])[slice(*bounds)])
    yield source, targets[0].reshaped(source.sizes)


@_copying(ops.Pad)
def _pad(op: ops.Pad, sources: list[View], targets: list[View], filler: View) -> Copies:
    """The inside first. Then each axis grows in turn, by the fill or by cells that the output already has."""
    source, grown = sources[0], targets[0]
    spans = []
    for axis, (before, after) in enumerate(op.widths):
        source = source.cut(axis, range(max(-before, 0), source.sizes[axis] + min(after, 0)))
        spans.append(range(max(before, 0), max(before, 0) + source.sizes[axis]))
    if not math.prod(source.sizes):
        yield filler, grown
        return

    def within(first_axis: int) -> View:
        view = grown
        for axis in range(first_axis):
            view = view.cut(axis, spans[axis])
        return view

    yield source, within(len(spans))
    for axis, inside in reversed(list(enumerate(spans))):
        band = within(axis)
        for border in (range(inside.start), range(inside.stop, grown.sizes[axis])):
            if op.mode == "constant":
                yield filler, band.cut(axis, border)
                continue
            cells = np.pad(np.array(inside), (inside.start, grown.sizes[axis] - inside.stop), op.mode)
            for place, taken in _progressions(cells[border.start : border.stop].tolist(), border.start):
                yield band.cut(axis, taken), band.cut(axis, place)


def _progressions(cells: list[int], start: int) -> Iterator[tuple[range, range]]:
    """Runs of places from `start`, each with the evenly spaced cells, or the one cell, that it takes."""
    first = 0
    while first < len(cells):
        stop = first + 1
        step = cells[stop] - cells[first] if stop < len(cells) else 0
        while stop < len(cells) and cells[stop] - cells[stop - 1] == step:
            stop += 1
        taken = range(cells[first], cells[stop - 1] + step, step) if step else range(cells[first], cells[first] + 1)
        yield range(start + first, start + stop), taken
        first = stop


@_copying(ops.Tile)
def _tile(op: ops.Tile, sources: list[View], targets: list[View], _: None) -> Copies:
    sizes = sources[0].sizes
    source = sources[0].reshaped([n for size in sizes for n in (1, size)])
    yield source, targets[0].reshaped([n for pair in zip(op.repeats, sizes, strict=True) for n in pair])


@_copying(ops.Expand)
def _expand(op: Op, sources: list[View], targets: list[View], _: None) -> Copies:
    yield sources[0], targets[0]


@_copying(ops.DepthToSpace)
def _depth_to_space(op: ops.DepthToSpace, sources: list[View], targets: list[View], _: None) -> Copies:
    *image, _channels = sources[0].sizes
    depth = targets[0].sizes[-1]
    if op.depth_first:
        source = sources[0].reshaped([*image, depth, op.block, op.block]).transposed((0, 1, 4, 2, 5, 3))
    else:
        source = sources[0].reshaped([*image, op.block, op.block, depth]).transposed((0, 1, 3, 2, 4, 5))
    yield source, targets[0].reshaped(source.sizes)


@_copying(ops.SpaceToDepth)
def _space_to_depth(op: ops.SpaceToDepth, sources: list[View], targets: list[View], _: None) -> Copies:
    batch, height, width, _channels = targets[0].sizes
    blocks = sources[0].reshaped([batch, height, op.block, width, op.block, sources[0].sizes[-1]])
    source = blocks.transposed((0, 1, 3, 2, 4, 5))
    yield source, targets[0].reshaped(source.sizes)


def _block_phases(space: View, batches: View, blocks: tuple[int, ...], edges: list[int]) -> Copies:
    """For each cell of a block, its cells in `space`, and where `batches` has them. `edges` come before the space."""
    count = space.sizes[0]
    for number, phase in enumerate(np.ndindex(blocks)):
        spread, packed = space, batches.cut(0, range(number * count, (number + 1) * count))
        for axis, (offset, block, edge) in enumerate(zip(phase, blocks, edges, strict=True), start=1):
            cells = range((offset - edge) % block, space.sizes[axis], block)
            first = (cells.start + edge) // block
            spread, packed = spread.cut(axis, cells), packed.cut(axis, range(first, first + len(cells)))
        yield spread, packed


@_copying(ops.SpaceToBatch)
def _space_to_batch(op: ops.SpaceToBatch, sources: list[View], targets: list[View], filler: View) -> Copies:
    yield filler, targets[0]
    yield from _block_phases(sources[0], targets[0], op.blocks, [before for before, _ in op.padding])


@_copying(ops.BatchToSpace)
def _batch_to_space(op: ops.BatchToSpace, sources: list[View], targets: list[View], _: None) -> Copies:
    for spread, packed in _block_phases(targets[0], sources[0], op.blocks, [before for before, _ in op.crops]):
        yield packed, spread
