"""How each kind of reader takes a border into its own attributes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from snugnet.ir import Op, Pads, Value
from snugnet.ir.ops import Conv, Convolution, ConvTranspose, MaxPool, Pad, Pool, Same, SpaceToBatch
from snugnet.passes.engine import Editor
from snugnet.passes.pads.border import NO_CELLS, Border, Obstacle, add_pads, has_cells
from snugnet.passes.pads.bounds import clamp_floor, least_value
from snugnet.passes.pads.dialect import Dialect
from snugnet.passes.pads.geometry import own_pads, sweeps
from snugnet.passes.pads.weights import StoredWeights, stored_weights

Absorber = Convolution | Pool | Pad | SpaceToBatch


@dataclass(frozen=True)
class Absorption:
    """The changes after which `op` computes the same from the tensor without its border."""

    op: Op
    changes: dict[str, Any] = field(default_factory=dict)
    weights: StoredWeights | None = None

    def apply(self, edit: Editor, inside: Value) -> None:
        inputs = [inside, *self.op.inputs[1:]]
        if self.weights is not None:
            inputs[1] = self.weights.emit(edit, before=self.op)
        edit.update(self.op, inputs=inputs, **self.changes)


def absorb(border: Border, op: Absorber, dialect: Dialect) -> Absorption:
    """Plan to take the border of the first input into `op`."""
    if isinstance(op, Pad):
        return _into_pad(border, op)
    if isinstance(op, SpaceToBatch):
        return _into_space_to_batch(border, op)
    batch, spatial, channels = op.split(border.widths)
    if batch != NO_CELLS:
        raise Obstacle(f"it pads the batch axis of {op.label}")
    if isinstance(op, Pool):
        if channels != NO_CELLS:
            raise Obstacle(f"it pads the channels of {op.label}")
        return _into_pool(border, spatial, op, dialect)
    _check_convolution(border, channels, op)
    if isinstance(op, ConvTranspose):
        return _into_transposed(border, op, dialect)
    assert isinstance(op, Conv)
    spelling = dialect.spell(op, sweeps(op, border.inside(op.input), add_pads(own_pads(op), spatial)))
    reshaped = has_cells((*spelling.growth, channels))
    weights = stored_weights(op).resized(op, spelling.growth, channels) if reshaped else None
    return Absorption(op, {"padding": spelling.padding}, weights)


def _require_zero(border: Border, op: Op) -> None:
    if border.fill != op.input.real_zero:
        zero = f"the zero point {op.input.real_zero}" if op.input.quant else "0"
        raise Obstacle(f"{op.label} reads its cells as {border.fill:g}, not as {zero}")


def _check_convolution(border: Border, channels: tuple[int, int], op: Convolution) -> None:
    _require_zero(border, op)
    if not op.weights.type.is_static:
        raise Obstacle(f"the kernel size of {op.label} is not known")
    if channels != NO_CELLS and op.groups > 1:
        raise Obstacle(f"it pads the channels of {op.label}, which has groups")
    # Zero times infinity is NaN, and a runtime may skip its own padding.
    if (weights := StoredWeights.find(op)) and not weights.is_finite:
        raise Obstacle(f"{op.label} has weights that are not finite")


def _into_transposed(border: Border, op: ConvTranspose, dialect: Dialect) -> Absorption:
    """Zeros around the input only widen the output, so less of it is cropped."""
    assert not isinstance(op.padding, Same)
    _, spatial, channels = op.split(border.widths)
    crops, extras = [], []
    for crop, width, stride, extra in zip(op.padding, spatial, op.strides, op.output_padding, strict=True):
        before, after = crop[0] - width[0] * stride, crop[1] - width[1] * stride
        if before < 0 or (after < 0 and extra - after >= stride):
            raise Obstacle(f"{op.label} crops less from its output than the pad adds to it")
        crops.append((before, max(after, 0)))
        extras.append(extra - min(after, 0))
    changes = {"padding": tuple(crops), "output_padding": tuple(extras)}
    inside = op.input.detached()
    if inside.shape is not None:
        stored = Value(inside.name, inside.type.with_shape(inside.shape))
        shape = Border(op.join(NO_CELLS, spatial, NO_CELLS), border.fill).inside(stored)
        inside.type = replace(inside.type, shape=shape)
    if problem := dialect.refusal(op.clone([inside, *op.inputs[1:]], outputs=op.outputs, **changes)):
        raise Obstacle(f"with it, {op.label} could not be written: {problem}")
    weights = stored_weights(op).resized(op, dropped=channels) if channels != NO_CELLS else None
    return Absorption(op, changes, weights)


def _into_pool(border: Border, spatial: Pads, op: Pool, dialect: Dialect) -> Absorption:
    own = own_pads(op)
    pads_itself = not all(sweep.is_valid for sweep in sweeps(op, op.input.type.open_shape, own))
    course = sweeps(op, border.inside(op.input), add_pads(own, spatial))
    counted = True
    if isinstance(op, MaxPool) and all(sweep.always_meets_input for sweep in course):
        floor = max(least_value(op.input), clamp_floor(op) if op.input.quant == op.output.quant else -float("inf"))
        loses = border.fill <= floor and not (pads_itself and op.count_pads and op.input.real_zero > floor)
        counted = not loses
    if counted:
        if isinstance(op, MaxPool) and border.fill != op.input.real_zero:
            raise Obstacle(f"its value {border.fill:g} can be the maximum of a window of {op.label}")
        _require_zero(border, op)
        if pads_itself and not op.count_pads:
            raise Obstacle(f"its cells count in {op.label}, and that pool's own padding does not")
    spelling = dialect.spell(op, course, counted)
    counted = counted and not all(sweep.is_valid for sweep in course)
    return Absorption(op, {"padding": spelling.padding, "count_pads": counted, "ceil_mode": False})


def _into_pad(border: Border, op: Pad) -> Absorption:
    if op.mode != "constant":
        raise Obstacle(f"{op.label} reads it, and pads in {op.mode} mode")
    widths = add_pads(border.widths, op.widths)
    if min(map(min, widths)) < 0:
        raise Obstacle(f"{op.label} reads it, and crops more than it adds")
    if op.fill != border.fill and max(map(max, op.widths)) > 0:
        raise Obstacle(f"{op.label} reads it, and fills with {op.fill:g}, not {border.fill:g}")
    return Absorption(op, {"widths": widths, "fill": border.fill})


def _into_space_to_batch(border: Border, op: SpaceToBatch) -> Absorption:
    blocked = range(1, len(op.blocks) + 1)
    if not set(border.axes) <= set(blocked):
        raise Obstacle(f"it pads an axis that {op.label} does not")
    _require_zero(border, op)
    if border.fill != 0:
        raise Obstacle(f"TFLite Micro fills the padding of {op.label} with 0, not with the zero point")
    return Absorption(op, {"padding": add_pads(op.padding, tuple(border.widths[axis] for axis in blocked))})
