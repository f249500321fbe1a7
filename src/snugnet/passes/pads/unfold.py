"""Moving padding and dilation out of convolutions and pools, into operators of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from snugnet.ir import Graph, Op, Pads, Value
from snugnet.ir.ops import BatchToSpace, Conv, Dequantize, MaxPool, Pad, Pool, SpaceToBatch
from snugnet.ir.types import value_range
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, Trace, apply_rules, rule
from snugnet.passes.pads.border import NO_CELLS, Obstacle, has_cells, require_one_scale
from snugnet.passes.pads.geometry import own_pads, sweeps

_PADDING: tuple[type[Conv | Pool | SpaceToBatch], ...] = (Conv, Pool, SpaceToBatch)


def unfold_padding(graph: Graph, where: Callable[[Op], bool] | None = None, trace: Trace | None = None) -> Trace:
    """Give an explicit Pad to every operator that pads, or to those that `where` picks."""

    @rule(*_PADDING)
    def unfold_pad(op: Conv | Pool | SpaceToBatch, edit: Editor) -> Outcome:
        if where is not None and not where(op):
            return None
        try:
            return unfold_space_to_batch(op, edit) if isinstance(op, SpaceToBatch) else unfold_window(op, edit)
        except Obstacle as obstacle:
            return Declined(str(obstacle))

    return apply_rules(graph, [unfold_pad], trace)


def unfold_window(op: Conv | Pool, edit: Editor) -> Applied | None:
    """Move the padding of one convolution or pool into a Pad. Raises Obstacle, before any edit, where none is exact."""
    if isinstance(op, Conv) and not op.weights.type.is_static:
        raise Obstacle(f"the kernel size of {op.label} is not known")
    pads = own_pads(op)
    if not has_cells(pads):
        return None
    changes: dict[str, Any] = {"padding": (NO_CELLS,) * len(pads)}
    if isinstance(op, Pool):
        changes.update(ceil_mode=False, count_pads=False)
    course = sweeps(op, op.input.type.open_shape, pads)
    if all(sweep.is_valid for sweep in course):
        return edit.update(op, **changes)
    ignored = isinstance(op, Pool) and not op.count_pads
    if ignored and not isinstance(op, MaxPool):
        raise Obstacle(f"{op.label} leaves its padding out of the average, which no pad's value can do")
    if ignored and not all(sweep.always_meets_input for sweep in course):
        raise Obstacle(f"{op.label} has a window that holds only padding")
    padded = _padded(op.input, op.join(NO_CELLS, pads, NO_CELLS), op, edit, lowest=ignored)
    return edit.update(op, input=padded, **changes)


def unfold_space_to_batch(op: SpaceToBatch, edit: Editor) -> Applied | None:
    if not has_cells(op.padding) or op.input.shape is None:
        return None
    widths = (NO_CELLS, *op.padding, *[NO_CELLS] * (len(op.input.shape) - len(op.padding) - 1))
    return edit.update(op, input=_padded(op.input, widths, op, edit), padding=(NO_CELLS,) * len(op.padding))


def _padded(value: Value, widths: Pads, reader: Op, edit: Editor, lowest: bool = False) -> Value:
    """Padded with real zero, or with the type's lowest value."""
    maker = value.producer
    if isinstance(maker, Dequantize) and maker.input.quant is not None and maker.input.quant.per_tensor:
        # Back ends find a quantised operator by the Dequantize just before it, so the stored tensor is padded.
        stored = _padded(maker.input, widths, reader, edit, lowest)
        return edit.emit(maker.clone([stored], name=""), f"{value.name}_padded", dtype=value.dtype)
    require_one_scale(value)
    fill = value_range(value.dtype)[0] if lowest else value.real_zero
    return edit.emit(Pad([value], widths=widths, fill=fill, rounding=reader.rounding), f"{value.name}_padded")


def unfold_dilation(graph: Graph, trace: Trace | None = None) -> Trace:
    """Turn each dilated convolution into a plain one between space-to-batch and batch-to-space."""
    return apply_rules(graph, [spread_over_batch], trace)


@rule(Conv)
def spread_over_batch(conv: Conv, edit: Editor) -> Outcome:
    if max(conv.dilations) == 1:
        return None
    shape, blocks = conv.input.type.open_shape, conv.dilations
    sizes = [size for size in conv.split(shape)[1] if isinstance(size, int)] if shape else []
    if max(conv.strides) > 1 or not conv.channels_last or not len(sizes) == len(blocks) == 2:
        return Declined(f"{conv.label} must be 2-D and channels-last, with a stride of 1 and a fixed image size")
    if conv.input.dtype == np.int16:
        return Declined(f"{conv.label} is int16, for which TFLite Micro has no space-to-batch")
    pads = own_pads(conv)
    crops = tuple((0, -(size + sum(pair)) % block) for size, pair, block in zip(sizes, pads, blocks, strict=True))
    padding = tuple((before, after + crop[1]) for (before, after), crop in zip(pads, crops, strict=True))
    stem, old = conv.output.name, conv.output
    phases = edit.emit(SpaceToBatch([conv.input], blocks=blocks, padding=padding), f"{stem}_phases")
    plain = conv.clone([phases, *conv.inputs[1:]], dilations=(), padding=())
    result = edit.emit(plain, f"{stem}_by_phase", dtype=old.dtype, quant=old.quant)
    return edit.replace(conv, BatchToSpace([result], blocks=blocks, crops=crops), keep_name=False)
