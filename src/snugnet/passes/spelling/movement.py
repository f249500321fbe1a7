"""Resizes, pads and block moves that a format lacks, from ones that it has."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from snugnet.ir import Array, Op, composites
from snugnet.ir.ops import BatchToSpace, Concat, Conv, DepthToSpace, Pad, Resize, SpaceToBatch, WeightLayout
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.operands import reordered_along, weights_in_layout
from snugnet.passes.spelling.functions import compute_in_float
from snugnet.reference.resize import float_taps, nearest_sources

_PLACE_TOLERANCE = 1e-4
_NEEDS_SIZES = "another spelling needs fixed sizes"


_Refusal = Callable[[Op], str | None]
_Spellings = Iterable[dict[str, Any]]


def spell_movement(op: Pad | Resize, refusal: _Refusal, resizes: _Spellings, edit: Editor) -> Outcome:
    """Another form of a pad or a resize that a format refuses. `resizes` are the attributes that the format has."""
    if refusal(op) is None:
        return None
    return _pad_by_selection(op, edit) if isinstance(op, Pad) else _respell_resize(op, refusal, resizes, edit)


def _respell_resize(op: Resize, refusal: _Refusal, spellings: _Spellings, edit: Editor) -> Outcome:
    """Give `op` the first of these sets of attributes that reads the same cells. Failing that, gather them."""
    if not (op.input.type.is_static and op.output.type.is_static):
        return Declined(_NEEDS_SIZES)
    wanted = _places(op, op)
    for changes in spellings:
        candidate = op.clone(op.inputs, sizes=op.split(op.output.sizes)[1], scales=(), **changes)
        if refusal(candidate.clone(op.inputs, outputs=op.outputs)):
            continue
        pairs = zip(_places(candidate, op), wanted, strict=True)
        if all(np.allclose(ours, theirs, rtol=0, atol=_PLACE_TOLERANCE) for ours, theirs in pairs):
            return edit.replace(op, candidate)
    if op.mode == "linear" and op.input.quant is not None:
        return compute_in_float(op, edit)
    make, result, rank = edit.builder(op), op.input, len(op.input.sizes)
    for axis, places in zip(op.split(range(rank))[1], wanted, strict=True):
        low = make.take(result, np.floor(places), axis)
        if op.mode == "linear":
            rise = make.binary("sub", make.take(result, np.ceil(places), axis), low)
            shares = make.constant_like(low, (places % 1).reshape(-1, *(1,) * (rank - 1 - axis)))
            low = make.binary("add", low, make.binary("mul", rise, shares))
        result = low
    return make.finish(result)


def _places(op: Resize, sized_as: Resize) -> list[Array]:
    """Where in the input each output cell lies, for each axis."""
    axes = list(enumerate(zip(op.split(sized_as.input.sizes)[1], op.split(sized_as.output.sizes)[1], strict=True)))
    if op.mode == "nearest":
        return [nearest_sources(op, axis, *sizes) for axis, sizes in axes]
    taps = (float_taps(op, axis, *sizes) for axis, sizes in axes)
    return [low + (high - low) * weight for low, high, weight in taps]


def _pad_by_selection(op: Pad, edit: Editor) -> Outcome:
    """Crop with a slice, and make borders that repeat the tensor's own cells with gathers."""
    if not op.input.type.is_static:
        return Declined(_NEEDS_SIZES)
    make, result = edit.builder(op), op.input
    if min(map(min, op.widths)) < 0:
        pairs = zip(op.input.sizes, op.widths, strict=True)
        kept = [(max(-before, 0), size + min(after, 0), 1) for size, (before, after) in pairs]
        widths = tuple((max(before, 0), max(after, 0)) for before, after in op.widths)
        if any(start >= stop for start, stop, _ in kept):
            # Only the border is left, and runtimes get an empty tensor wrong.
            ranges = [(start, start + size, 1) for (start, *_), size in zip(kept, op.output.sizes, strict=True)]
            return make.finish(make.slice(make.emit(op.clone(op.inputs, widths=widths)), ranges))
        result = make.slice(result, kept)
        return edit.update(op, input=result, widths=widths) if any(map(any, widths)) else make.finish(result)
    if op.mode == "constant":
        return Declined("no other operator pads with a constant")
    for axis, (size, pair) in enumerate(zip(op.input.sizes, op.widths, strict=True)):
        if any(pair):
            result = make.take(result, np.pad(np.arange(size), pair, op.mode), axis)
    return edit.update(op, mode="constant") if result is op.input else make.finish(result)


@rule(Concat)
def drop_empty_parts(op: Concat, edit: Editor) -> Outcome:
    parts = [value for value in op.inputs if 0 not in (value.shape or ())]
    return edit.update(op, inputs=parts) if 0 < len(parts) < len(op.inputs) else None


@rule(DepthToSpace)
def blocks_first(op: DepthToSpace, edit: Editor) -> Outcome:
    """Reorder PyTorch's pixel shuffle for TFLite: in the weights of the convolution before, or else with a gather."""
    if not op.depth_first:
        return None
    if not op.input.type.is_static:
        return Declined(_NEEDS_SIZES)
    make, conv = edit.builder(op), op.input.producer
    channels = np.arange(op.input.sizes[-1]).reshape(-1, op.block**2).T.reshape(-1)
    is_free = isinstance(conv, Conv) and conv.groups == 1 and edit.only_reader(op.input) is op
    if not isinstance(conv, Conv) or not is_free or any(value.data is None for value in conv.inputs[1:]):
        return edit.update(op, input=make.take(op.input, channels, 3), depth_first=False)
    operands = [
        edit.constant(value.name, *reordered_along(value, channels, 0))
        for value in (weights_in_layout(edit, conv, WeightLayout.OKI), *conv.inputs[2:])
    ]
    reordered = make.emit(conv.clone([conv.input, *operands], weight_layout=WeightLayout.OKI), op.input)
    return edit.update(op, input=reordered, depth_first=False)


@rule(SpaceToBatch, BatchToSpace)
def transpose_batch_blocks(op: SpaceToBatch | BatchToSpace, edit: Editor) -> Outcome:
    if not (op.input.type.is_static and op.output.type.is_static) or 0 in op.output.sizes:
        return Declined(_NEEDS_SIZES)
    if op.input.quant != op.output.quant or (op.input.quant and not op.input.quant.per_tensor):
        return Declined("it does not keep one scale")
    make = edit.builder(op)
    return make.finish(
        composites.space_to_batch(make, op) if isinstance(op, SpaceToBatch) else composites.batch_to_space(make, op)
    )
