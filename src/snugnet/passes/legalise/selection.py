"""Gathers by constant indices, and mirror pads and strided slices, which are such gathers too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from snugnet.ir import Array, Op, Value
from snugnet.ir.ops import Conv, Gather, Pad, Slice
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.legalise.convolutions import window_of
from snugnet.passes.legalise.emit import MOST_PIECES, pieces_to_take, taken
from snugnet.passes.legalise.filters import MOST_WEIGHTS, blank_filters, has_plain_weights, pointwise, refiltered
from snugnet.passes.legalise.movement import is_plain_copy


def _indices(op: Op | None) -> Array | None:
    """The flat, non-negative indices of a Gather, if they are constants within its axis."""
    if not isinstance(op, Gather) or op.inputs[1].data is None or op.batch_dims or not is_plain_copy(op):
        return None
    size, indices = op.input.sizes[op.axis], op.inputs[1].array.reshape(-1).astype(np.int64)
    return indices % size if -size <= indices.min() and indices.max() < size else None


def _channels(op: Op | None) -> Array | None:
    """The channels that a Gather picks from an image."""
    return _indices(op) if isinstance(op, Gather) and op.axis == 3 == (op.output.type.rank or 0) - 1 else None


def _is_selectable(value: Value, axis: int, count: int) -> bool:
    """Whether a convolution can pick `count` indices of this axis."""
    is_narrow = value.quant is not None and value.dtype.name in ("int8", "uint8", "int16") and value.q.scale > 0
    return is_narrow and math.prod(value.sizes[axis + 1 :]) == 1 and count * value.sizes[axis] <= MOST_WEIGHTS


def _selected(edit: Editor, value: Value, axis: int, indices: Sequence[int]) -> Value:
    """Weights of 1 at a scale of 1 make the multiplier exactly 1, so the stored values pass unchanged."""
    sizes = value.sizes
    image = (
        value
        if axis == 3 == len(sizes) - 1
        else edit.make.as_shape(value, (1, 1, math.prod(sizes[:axis]), sizes[axis]))
    )
    one_hot = np.equal.outer(indices, np.arange(sizes[axis])).astype(np.int16)
    return edit.make.as_shape(pointwise(edit, image, one_hot), (*sizes[:axis], len(indices), *sizes[axis + 1 :]))


@rule(Gather)
def gather_by_convolution(op: Gather, edit: Editor) -> Outcome:
    indices = _indices(op)
    if indices is None or not _is_selectable(op.input, op.axis, len(indices)):
        return None
    return edit.finish(op, edit.make.as_shape(_selected(edit, op.input, op.axis, indices.tolist()), op.output.sizes))


@rule(Gather)
def gather_by_slices(op: Gather, edit: Editor) -> Outcome:
    indices = _indices(op)
    if indices is None:
        return None
    if pieces_to_take(op.input.sizes[op.axis], indices.tolist()) > MOST_PIECES:
        return Declined(f"{op.label} would become too many copies")
    return edit.finish(op, edit.make.as_shape(taken(edit, op.input, op.axis, indices.tolist()), op.output.sizes))


def _is_dense(op: Op | None) -> bool:
    return isinstance(op, Conv) and op.groups == 1 and has_plain_weights(op)


@rule(Gather)
def gather_filters(op: Gather, edit: Editor) -> Outcome:
    """Let the convolution before compute just the channels that are picked, in their order."""
    channels, conv = _channels(op), op.input.producer
    if channels is None or not isinstance(conv, Conv) or not _is_dense(conv):
        return None
    return edit.finish(op, refiltered(edit, conv, conv.input, conv.filters()[channels], channels, **window_of(conv)))


@rule(Gather)
def scatter_filters(op: Gather, edit: Editor) -> Outcome:
    """Let the convolution after read all channels, with zero weights for those that are not picked."""
    channels, conv = _channels(op), edit.only_reader(op.output)
    if channels is None or not isinstance(conv, Conv) or not _is_dense(conv) or len(set(channels)) < len(channels):
        return None
    filters = blank_filters(conv, (*conv.filter_shape[:-1], op.input.sizes[3]))
    filters[..., channels] = conv.filters()
    return edit.finish(conv, refiltered(edit, conv, op.input, filters, **window_of(conv)))


@rule(Slice)
def slice_by_gathers(op: Slice, edit: Editor) -> Outcome:
    """Leave a slice only its forward steps along the height and the width. Other steps become gathers."""
    if not is_plain_copy(op) or all(step == 1 for _, _, step in op.ranges):
        return None
    spans = [range(size)[slice(*each)] for size, each in zip(op.input.sizes, op.ranges, strict=True)]
    spatial = (len(spans) - 3, len(spans) - 2)
    kept = {
        axis: span
        for axis, span in enumerate(spans)
        if len(span) == 1 or span.step == 1 or (span.step > 1 and axis in spatial)
    }
    if len(kept) == len(spans) and all(len(span) > 1 or span.step == 1 for span in spans):
        return None
    result = edit.make.cut(op.input, kept)
    for axis, span in enumerate(spans):
        if axis not in kept:
            indices = edit.constant(f"{op.output.name}/indices", np.array(span, np.int32))
            result = edit.emit(Gather([result, indices], axis=axis), f"{op.output.name}/part")
    return edit.finish(op, edit.make.as_shape(result, op.output.sizes))


@rule(Pad)
def mirror_by_selection(op: Pad, edit: Editor) -> Outcome:
    """Leave a mirror pad only its height and width. The other axes get theirs by picking indices."""
    rank = len(op.widths)
    return _mirror_by_picking(op, edit, kept_axes=(rank - 3, rank - 2))


@rule(Pad)
def mirror_by_copies(op: Pad, edit: Editor) -> Outcome:
    """For an NPU that has no such pad on any axis."""
    return _mirror_by_picking(op, edit, kept_axes=())


def _mirror_by_picking(op: Pad, edit: Editor, kept_axes: tuple[int, ...]) -> Outcome:
    if op.mode not in ("reflect", "symmetric") or not is_plain_copy(op) or min(map(min, op.widths)) < 0:
        return None
    mode: Literal["reflect", "symmetric"] = "reflect" if op.mode == "reflect" else "symmetric"
    result = op.input
    others = [axis for axis, pair in enumerate(op.widths) if axis not in kept_axes and any(pair)]
    if not others or max(sum(op.widths[axis]) for axis in others) >= MOST_PIECES:
        return None
    for axis in others:
        indices = np.pad(np.arange(result.sizes[axis]), op.widths[axis], mode).tolist()
        result = (_selected if _is_selectable(result, axis, len(indices)) else taken)(edit, result, axis, indices)
    widths = tuple((0, 0) if axis in others else pair for axis, pair in enumerate(op.widths))
    return edit.update(op, input=result, widths=widths) if any(map(any, widths)) else edit.finish(op, result)
