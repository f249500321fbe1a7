"""Convolutions and pools with smaller strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.ir import Pads
from snugnet.ir.ops import Conv, Pad, Pool, Same, same_pads
from snugnet.passes.engine import Declined, Editor, Outcome, Rule, rule
from snugnet.passes.legalise.emit import is_fixed, is_image_op
from snugnet.passes.legalise.filters import MOST_WEIGHTS, blank_filters, has_plain_weights, refiltered
from snugnet.passes.pads.geometry import Sweep, sweeps


def course_of(op: Conv | Pool) -> list[tuple[Sweep, int]]:
    """The window's course along each axis of a fixed size, and its number of outputs."""
    pads = op.pads_for(op.input.shape) or ()
    return list(zip(sweeps(op, op.input.shape, pads), op.split(op.output.sizes)[1], strict=True))


def is_plain_window(op: Conv | Pool) -> bool:
    return is_image_op(op) and not (isinstance(op, Pool) and op.ceil_mode)


@rule(Conv, Pool)
def drop_idle_stride(op: Conv | Pool, edit: Editor) -> Outcome:
    """A window that fits once, unpadded, never steps. Cells that a pool's window does not reach are cut off."""
    if not is_fixed(op) or max(op.strides) == 1 or (isinstance(op, Pool) and op.ceil_mode):
        return None
    course = course_of(op)
    if not all(sweep.is_valid for sweep, _ in course):
        return None
    crops = isinstance(op, Pool) and all(count == 1 for _, count in course)
    strides = tuple(1 if crops or sweep.size == sweep.span else sweep.stride for sweep, _ in course)
    if strides == op.strides:
        return None
    axes = op.split(range(len(op.input.sizes)))[1]
    source = edit.make.cut(op.input, dict(zip(axes, map(range, op.spans), strict=True))) if crops else op.input
    return edit.update(op, input=source, strides=strides, padding=((0, 0),) * len(strides))


def stride_then_slice(most: int) -> Rule[Conv | Pool]:
    """Step by a divisor of the stride that is at most `most`, and slice away the outputs in between."""

    def apply(op: Conv | Pool, edit: Editor) -> Outcome:
        if not is_plain_window(op) or max(op.strides) <= most:
            return None
        course = course_of(op)
        # A pool that leaves its padding out can only pad as SAME does, which may move its first window.
        as_same = isinstance(op, Pool) and not op.count_pads and not all(sweep.is_valid for sweep, _ in course)
        steps = [_smaller_step(sweep, count, most, as_same) for sweep, count in course]
        found = [step for step in steps if step is not None]
        if len(found) < len(steps):
            return Declined(f"{op.label} pads more than SAME does")
        source = edit.make.cut(op.input, {axis: step.inputs for axis, step in enumerate(found, 1)})
        padding: Pads | Same = Same.UPPER if as_same else tuple(step.pads for step in found)
        dense = op.clone([source, *op.inputs[1:]], strides=tuple(step.stride for step in found), padding=padding)
        result = edit.emit(dense, f"{op.output.name}/part", dtype=op.output.dtype, quant=op.output.quant)
        return edit.finish(op, edit.make.cut(result, {axis: step.outputs for axis, step in enumerate(found, 1)}))

    return Rule(f"stride_{most}_then_slice", (Conv, Pool), apply)


@dataclass(frozen=True)
class _Step:
    """On one axis: the inputs to keep, the new stride and pads, and the outputs to keep."""

    inputs: range
    stride: int
    pads: tuple[int, int]
    outputs: range


def _smaller_step(sweep: Sweep, count: int, most: int, as_same: bool) -> _Step | None:
    assert isinstance(sweep.size, int)
    whole = range(sweep.size)
    if sweep.stride > most and sweep.span == 1 and sweep.is_valid:
        return _Step(whole[:: sweep.stride][:count], 1, (0, 0), range(count))
    for stride in range(min(most, sweep.stride), 0, -1):
        if sweep.stride % stride and count > 1:
            continue
        pads = same_pads(sweep.size, sweep.span, stride) if as_same else sweep.reached
        first, misfit = divmod(pads[0] - sweep.before, stride)
        gap = max(sweep.stride // stride, 1)
        outputs = range(first, first + count * gap, gap)
        if not misfit and first >= 0 and outputs[-1] * stride + sweep.span <= sweep.size + sum(pads):
            return _Step(whole, stride, pads, outputs)
    return None


def fold_strides(name: str, axes: Sequence[int], pad_first: bool) -> Rule[Conv]:
    """Move each stride's worth of cells on these spatial axes into the channels, and step by 1.

    For the width that is only a reshape. Padding in front that is no whole number of strides becomes zero taps, or
    with `pad_first` a Pad, which costs a copy and may leave the kernel a stride shorter.
    """

    def apply(op: Conv, edit: Editor) -> Outcome:
        if not has_plain_weights(op) or op.groups > 1:
            return None
        course = course_of(op)
        first, outputs = course[axes[0]]
        if first.stride == 1 or outputs == 1 or any(sweep.before >= sweep.span for sweep, _ in course):
            return None
        folds = [_Fold.of(*each, axis in axes and each[1] > 1, pad_first) for axis, each in enumerate(course)]
        if pad_first and not any(fold.widths[0] for fold in folds):
            return None
        rows, columns = folds
        count, *_, depth = op.filter_shape
        shape = (count, rows.taps, rows.block, columns.taps, columns.block, depth)
        if np.prod(shape, dtype=float) > MOST_WEIGHTS:
            return Declined(f"{op.label} would need too many weights")

        spread = blank_filters(op, (count, rows.taps * rows.block, columns.taps * columns.block, depth))
        spread[:, rows.places, columns.places] = op.filters()
        filters = spread.reshape(shape).swapaxes(2, 3).reshape(count, rows.taps, columns.taps, -1)
        source = edit.make.cut(op.input, {1: range(rows.kept), 2: range(columns.kept)})
        if any((*rows.widths, *columns.widths)):
            widths = ((0, 0), rows.widths, columns.widths, (0, 0))
            source = edit.emit(Pad([source], widths=widths, fill=source.real_zero), f"{op.input.name}/padded")
        batch, height, width = source.sizes[0], source.sizes[1] // rows.block, source.sizes[2] // columns.block
        blocks = (batch * height, rows.block, width, columns.block * depth)
        source = edit.make.rearranged(source, blocks, (0, 2, 1, 3), (batch, height, width, filters.shape[-1]))
        window = {name: tuple(getattr(fold, name) for fold in folds) for name in ("strides", "dilations", "padding")}
        return edit.finish(op, refiltered(edit, op, source, filters, **window))

    return Rule(name, (Conv,), apply)


@dataclass(frozen=True)
class _Fold:
    """On one axis: the first `kept` cells are padded by `widths`, and cut into blocks.

    The new kernel has `taps` blocks, in which the old taps lie at `places`. The rest are its attributes.
    """

    kept: int
    widths: tuple[int, int]
    block: int
    taps: int
    places: slice
    strides: int
    dilations: int
    padding: tuple[int, int]

    @classmethod
    def of(cls, sweep: Sweep, count: int, folded: bool, pad_first: bool) -> _Fold:
        size, block = sweep.size, sweep.stride
        assert isinstance(size, int)
        if not folded:
            return cls(size, (0, 0), 1, sweep.taps, slice(None), sweep.stride, sweep.dilation, sweep.reached)
        lead = sweep.before % block if pad_first else 0
        before = -(-(sweep.before - lead) // block)
        shift = before * block + lead - sweep.before
        taps = -(-(shift + sweep.span) // block)
        needed = count - 1 + taps - before
        blocks = max(min(-(-(lead + size) // block), needed), 1)
        kept = min(size, blocks * block - lead)
        places = slice(shift, shift + sweep.span, sweep.dilation)
        return cls(kept, (lead, blocks * block - lead - kept), block, taps, places, 1, 1, (before, needed - blocks))


STRIDE_FOLDS = [
    fold_strides("space_to_depth", (0, 1), pad_first=False),
    fold_strides("width_to_depth", (1,), pad_first=False),
    fold_strides("padded_space_to_depth", (0, 1), pad_first=True),
    fold_strides("padded_width_to_depth", (1,), pad_first=True),
]
