"""The rule that turns space-to-batch, convolutions and batch-to-space into dilated convolutions.

Space-to-batch deals an image's cells out to one small image for each phase. A window of stride 1 on those is a
dilated window on the whole. ONNX has no such operator, so exporters transpose the batch onto the channel axis of
SpaceToDepth and DepthToSpace; the rule follows the axes through any transposes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from snugnet.ir import Op, Pads, Value
from snugnet.ir.ops import (
    BatchNorm,
    BatchToSpace,
    Conv,
    DepthToSpace,
    Dequantize,
    Elementwise,
    Pad,
    Reshape,
    Slice,
    SpaceToBatch,
    SpaceToDepth,
    Squeeze,
    Transpose,
    Unsqueeze,
)
from snugnet.ir.types import element_count
from snugnet.passes.engine import Declined, Editor, Outcome, Rule, rule
from snugnet.passes.pads.border import NO_CELLS, Border, Obstacle, add_pads, has_cells, require_one_scale
from snugnet.passes.pads.dialect import Dialect
from snugnet.passes.pads.geometry import Sweep, own_pads
from snugnet.reference.dynamic import is_hybrid


@dataclass(frozen=True)
class _Phases:
    """Where the phases are in a tensor, and which axes they were dealt from."""

    axis: int
    dealt: tuple[int, ...]
    blocks: tuple[int, ...]

    @classmethod
    def at(cls, op: SpaceToBatch | BatchToSpace | SpaceToDepth | DepthToSpace) -> _Phases:
        if isinstance(op, SpaceToBatch | BatchToSpace):
            return cls(0, tuple(range(1, len(op.blocks) + 1)), op.blocks)
        _, spatial, channels = op.split(range(4))
        return cls(channels, spatial, (op.block,) * 2)

    def spread(self, entries: tuple[Any, ...], rank: int, otherwise: Any) -> tuple[Any, ...]:
        """One entry for each dealt axis, as one for every axis."""
        by_axis = dict(zip(self.dealt, entries, strict=True))
        return tuple(by_axis.get(axis, otherwise) for axis in range(rank))


_Chain = list[tuple[Op, _Phases]]
_ENTRIES: tuple[type[SpaceToBatch | SpaceToDepth], ...] = (SpaceToBatch, SpaceToDepth)


def dilation_rule(dialect: Dialect) -> Rule[SpaceToBatch | SpaceToDepth]:
    @rule(*_ENTRIES)
    def dilate(entry: SpaceToBatch | SpaceToDepth, edit: Editor) -> Outcome:
        try:
            chain, last = _follow(entry, edit)
            crops = last.crops if isinstance(last, BatchToSpace) else (NO_CELLS,) * 2
            none = (NO_CELLS,) * len(crops)
            try:
                changes, rest = _dilated(chain, crops, dialect)
                crops = none
            except Obstacle:
                changes, rest = _dilated(chain, none, dialect)
        except Obstacle as obstacle:
            return Declined(str(obstacle)) if isinstance(entry, SpaceToBatch) else None
        source, given = _unpadded_source(entry, edit)
        value = _with_margins(source, _Phases.at(entry), add_pads(given, _negated(rest)), edit, entry)
        dealt = entry.output
        for op, _ in chain:
            twin = op.clone([value if each is dealt else each for each in op.inputs], **changes.get(op, {}))
            dealt = op.output
            value = edit.emit(twin, f"{dealt.name}_whole", dtype=dealt.dtype, quant=dealt.quant, before=last)
        value = _with_margins(value, _Phases.at(last), _negated(crops), edit, last)
        # The last of the new operators takes over the joined tensor, and so its name.
        assert value.producer is not None
        return edit.replace(last, value.producer.clone(value.producer.inputs), f"with {last.label}")

    return dilate


def _unpadded_source(entry: SpaceToBatch | SpaceToDepth, edit: Editor) -> tuple[Value, Pads]:
    """The tensor before any padding with real zero, and that padding, from which the final crops can be taken."""
    dealt, pad = _Phases.at(entry).dealt, entry.input.producer
    own = entry.padding if isinstance(entry, SpaceToBatch) else (NO_CELLS,) * len(dealt)
    if not isinstance(pad, Pad) or edit.only_reader(pad.output) is not entry or pad.input.quant != pad.output.quant:
        return entry.input, own
    zeros = pad.mode == "constant" and pad.fill == pad.output.real_zero and min(map(min, pad.widths)) >= 0
    if not zeros or not set(Border(pad.widths, pad.fill).axes) <= set(dealt):
        return entry.input, own
    return pad.input, add_pads(own, tuple(pad.widths[axis] for axis in dealt))


def _negated(pads: Pads) -> Pads:
    return tuple((-before, -after) for before, after in pads)


def _follow(entry: SpaceToBatch | SpaceToDepth, edit: Editor) -> tuple[_Chain, BatchToSpace | DepthToSpace]:
    """The operators that work on the phases, each with their place in its input, and the one that joins them."""
    phases, value = _Phases.at(entry), entry.output
    chain: _Chain = []
    while True:
        require_one_scale(value)
        op = edit.only_reader(value)
        if op is None or value.shape is None:
            raise Obstacle(f"tensor {value.name!r} has several readers, or is an output")
        if isinstance(op, BatchToSpace | DepthToSpace):
            break
        op = _as_unit_axes(op) if isinstance(op, Reshape) else op
        chain.append((op, phases))
        phases, value = _pass_through(op, value, phases), op.output
    if _Phases.at(op) != phases or (isinstance(op, DepthToSpace) and op.depth_first):
        raise Obstacle(f"{op.label} does not undo it")
    if entry.input.quant != entry.output.quant or op.input.quant != op.output.quant:
        raise Obstacle(f"it or {op.label} changes the quantisation")
    if not any(isinstance(step, Conv) for step, _ in chain):
        raise Obstacle(f"no convolution lies between it and {op.label}")
    return chain, op


def _as_unit_axes(op: Reshape) -> Op:
    """The same for any size, if it only adds or drops an axis of 1, as Keras does around a 1-D convolution."""
    given, made = op.input.type.open_shape or (), op.output.type.open_shape or ()
    longer, shorter = sorted((given, made), key=len, reverse=True)
    kind: type[Squeeze | Unsqueeze] = Squeeze if longer is given else Unsqueeze
    for axis in range(1, len(longer)) if element_count(longer[1:]) else ():
        if longer[axis] == 1 and (*longer[1:axis], *longer[axis + 1 :]) == shorter[1:]:
            return kind([op.input], outputs=op.outputs, axes=(axis,), rounding=op.rounding, name=op.name)
    return op


def _pass_through(op: Op, value: Value, phases: _Phases) -> _Phases:
    if is_hybrid(op):
        raise Obstacle(f"{op.label} is hybrid, and quantises each phase by its own range")
    moved = {phases.axis, *phases.dealt}
    rank = len(value.shape or ())
    others = [operand for operand in op.inputs if operand is not value]
    if isinstance(op, Transpose) and op.input.quant == op.output.quant:
        return replace(phases, axis=op.order.index(phases.axis), dealt=tuple(map(op.order.index, phases.dealt)))
    if isinstance(op, Unsqueeze) and op.input.quant == op.output.quant:
        places = [axis for axis in range(rank + len(op.axes)) if axis not in op.axes]
        return replace(phases, axis=places[phases.axis], dealt=tuple(places[axis] for axis in phases.dealt))
    if isinstance(op, Squeeze) and op.input.quant == op.output.quant and op.axes and moved.isdisjoint(op.axes):
        places = [axis for axis in range(rank) if axis not in op.axes]
        return replace(phases, axis=places.index(phases.axis), dealt=tuple(map(places.index, phases.dealt)))
    if isinstance(op, Conv) and value not in op.inputs[1:] and op.weights.type.is_static:
        batch, spatial, _ = op.split(range(rank))
        if batch == phases.axis and set(phases.dealt) <= set(spatial) and max(op.strides) == 1:
            return phases
    if isinstance(op, BatchNorm) and value is op.input and op.axis not in moved:
        return phases
    if isinstance(op, Elementwise) and all(_is_uniform(operand, moved, rank) for operand in others):
        return phases
    raise Obstacle(f"{op.label} works on its phases, and has no dilated form")


def _is_uniform(operand: Value, axes: set[int], rank: int) -> bool:
    """Whether this is a constant that is the same all along these axes."""
    stored = operand.producer.input if isinstance(operand.producer, Dequantize) else operand
    if stored.data is None or stored.data.ndim > rank:
        return False
    sizes = (1,) * (rank - stored.data.ndim) + stored.data.shape
    return all(sizes[axis] == 1 for axis in axes)


def _dilated(chain: _Chain, crops: Pads, dialect: Dialect) -> tuple[dict[Op, dict[str, Any]], Pads]:
    """Each convolution's new attributes, and what is left of the final crops once their pads have given way."""
    changes: dict[Op, dict[str, Any]] = {}
    for op, phases in reversed(chain):
        if not isinstance(op, Conv):
            continue
        rank = len(op.strides) + 2
        blocks, wanted = (
            op.split(phases.spread(phases.blocks, rank, 1))[1],
            op.split(phases.spread(crops, rank, NO_CELLS))[1],
        )
        wide = tuple(
            (before * block, after * block) for (before, after), block in zip(own_pads(op), blocks, strict=True)
        )
        margins = add_pads(wide, _negated(wanted))
        dilations = tuple(gap * block for gap, block in zip(op.dilations, blocks, strict=True))
        # With a stride of 1, whether SAME fits does not depend on the size.
        course = [
            Sweep(None, taps, 1, gap, max(before, 0), max(after, 0))
            for taps, gap, (before, after) in zip(op.kernel, dilations, margins, strict=True)
        ]
        spelling = dialect.spell(op, course)
        if has_cells(spelling.growth):
            raise Obstacle(f"the padding of {op.label} would not be SAME once it is dilated")
        changes[op] = {"dilations": dilations, "padding": spelling.padding}
        rest = op.join(NO_CELLS, [(max(-before, 0), max(-after, 0)) for before, after in margins], NO_CELLS)
        crops = tuple(rest[axis] for axis in phases.dealt)
    return changes, crops


def _with_margins(value: Value, phases: _Phases, margins: Pads, edit: Editor, before: Op) -> Value:
    """Cropped where a margin is negative, and padded with real zero where it is positive."""
    by_axis: Pads = phases.spread(margins, len(before.output.shape or ()), NO_CELLS)
    widths = tuple((max(first, 0), max(last, 0)) for first, last in by_axis)
    if has_cells(widths):
        pad = Pad([value], widths=widths, fill=value.real_zero, rounding=before.rounding)
        value = edit.emit(pad, f"{value.name}_padded", before=before)
    if widths != by_axis:
        ranges = tuple((-first if first < 0 else None, last if last < 0 else None, 1) for first, last in by_axis)
        value = edit.emit(
            Slice([value], ranges=ranges, rounding=before.rounding), f"{value.name}_cropped", before=before
        )
    return value
