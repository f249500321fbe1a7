"""Following each channel from the layer that makes it to those that read it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from snugnet.ir import Array, Graph, Op, Shape, Value, ops
from snugnet.ir.types import element_count
from snugnet.passes.channels import bounds
from snugnet.passes.channels.bounds import Bounds
from snugnet.passes.channels.layers import LayerWeights, is_plain
from snugnet.passes.operands import channel_axis

FIXED = 0
"""The number of every channel that no layer makes, and that therefore stays."""
_MOST_CHANNELS = 1 << 20


@dataclass(frozen=True)
class Track:
    """For each index of a tensor's `axis`: the channel's number, and its bounds less the zero point."""

    axis: int
    ids: Array
    low: Array
    high: Array

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high

    def is_bounded(self, value: Value) -> bool:
        return not all(map(np.array_equal, self.bounds, bounds.of_type(value, len(self.ids))))


@dataclass
class Flow:
    count: int = FIXED + 1
    tracks: dict[Value, Track] = field(default_factory=dict)
    layers: dict[Op, LayerWeights] = field(default_factory=dict)
    """The dense ones, in order, which make channels."""
    read_by: dict[Op, Track] = field(default_factory=dict)
    """For each of them, what its weights' columns read."""
    ties: dict[Op, list[Array]] = field(default_factory=dict)
    """Numbers that must stay or go together, as those of the two terms of a sum."""
    pinned: list[Array] = field(default_factory=list)
    order: list[Op] = field(default_factory=list)

    def along(self, value: Value, axis: int) -> Track | None:
        """The tensor's channels on this axis. If it has others, those must all stay."""
        track = self.tracks.get(value)
        if track is not None and track.axis == axis:
            return track
        self.pin([value])
        size = (value.type.open_shape or ())[axis]
        if not isinstance(size, int) or not 0 < size <= _MOST_CHANNELS:
            return None
        return Track(axis, np.full(size, FIXED), *bounds.of_type(value, size))

    def pin(self, values: Sequence[Value]) -> None:
        self.pinned += (self.tracks[value].ids for value in values if value in self.tracks)


def trace_channels(graph: Graph) -> Flow:
    flow, ends = Flow(order=graph.ops), {*graph.outputs}
    for op in flow.order:
        layer, track = LayerWeights.of(op), None
        if layer is not None:
            track = _through_layer(layer, flow)
        elif len(op.outputs) == 1 and all(map(is_plain, (*op.inputs, op.output))):
            given = next((value for value in op.inputs if value in flow.tracks), None)
            track = None if given is None else _through_carrier(op, given, flow)
        if track is None:
            flow.pin(op.inputs)
        elif op.output in ends or any(reader.subgraphs for reader in op.output.uses):
            # Its name is part of an interface, so nothing may rest on its bounds.
            flow.tracks[op.output] = Track(track.axis, track.ids, *bounds.of_type(op.output, len(track.ids)))
            flow.pin(op.outputs)
        else:
            flow.tracks[op.output] = track
    return flow


def _through_layer(layer: LayerWeights, flow: Flow) -> Track | None:
    op, (count, depth) = layer.op, layer.weights.shape[:2]
    axis, made_on = (len(value.shape or ()) + channel_axis(op) for value in (op.input, op.output))
    given = flow.tracks.get(op.input)
    if isinstance(op, ops.FullyConnected):
        # It may flatten its input itself.
        given = given and _regrouped(given, op.input.type.open_shape or (), (None, depth))
        if given is None:
            flow.pin([op.input])
            given = Track(1, np.full(depth, FIXED), *bounds.of_type(op.input, depth))
    elif (given := flow.along(op.input, axis)) is None:
        return None
    if layer.is_depthwise:
        return Track(made_on, given.ids, *layer.output_bounds(given.bounds))
    flow.layers[op], flow.read_by[op] = layer, given
    flow.count += count
    return Track(made_on, np.arange(flow.count - count, flow.count), *layer.output_bounds(given.bounds))


def _through_carrier(op: Op, source: Value, flow: Flow) -> Track | None:
    """`source` is an input whose channels are known."""
    track, shape = flow.tracks[source], source.type.open_shape or ()
    axis = track.axis
    if isinstance(op, ops.Binary):
        return _through_binary(op, axis - len(shape), flow)
    if isinstance(op, ops.Concat):
        return _through_concat(op, axis, flow)
    moved: Track | None = None
    if isinstance(op, ops.View):
        moved = _regrouped(track, shape, op.output.type.open_shape or ())
        if moved and isinstance(op, ops.Reshape) and moved.axis != axis and op.copy_zeros and 0 in op.shape[axis:]:
            return None
    elif isinstance(op, ops.Transpose):
        moved = replace(track, axis=op.order.index(axis))
    elif isinstance(op, ops.Reduce) and axis not in op.axes:
        moved = replace(track, axis=axis if op.keep_dims else axis - sum(other < axis for other in op.axes))
    elif _keeps_axis(op, axis, len(track.ids)):
        moved = track
    return moved and Track(moved.axis, moved.ids, *bounds.after(op, [moved.bounds]))


def _keeps_axis(op: Op, axis: int, size: int) -> bool:
    if isinstance(op, ops.Pool | ops.Resize):
        return axis == op.split(range(len(op.input.shape or ())))[2]
    if isinstance(op, ops.Pad):
        return op.widths[axis] == (0, 0)
    if isinstance(op, ops.Slice):
        return not op.squeeze and not op.unsqueeze and range(size)[slice(*op.ranges[axis])] == range(size)
    return isinstance(op, ops.Unary | ops.Quantize | ops.Identity)


def _regrouped(track: Track, old: Shape, new: Shape) -> Track | None:
    """The channels after a reshape, if one axis of the result holds them whole, perhaps with its neighbours."""
    inner = element_count(old[track.axis + 1 :])
    for axis in reversed(range(len(new)) if inner else ()):
        below, size = element_count(new[axis + 1 :]), new[axis]
        if inner and below and isinstance(size, int) and 1 < size <= _MOST_CHANNELS:
            times, rest = divmod(size * below, len(track.ids) * inner)
            if times and not rest and not inner % below:
                return Track(
                    axis, *(np.tile(each.repeat(inner // below), times) for each in (track.ids, *track.bounds))
                )
    return None


def _through_binary(op: ops.Binary, back: int, flow: Flow) -> Track | None:
    """`back` is the channels' axis, counted from the end."""
    size = (op.output.type.open_shape or ())[back]
    if not isinstance(size, int) or not 1 < size <= _MOST_CHANNELS:
        return None
    given, tied = [], []
    for value in op.inputs:
        shape = value.type.open_shape or ()
        if value.data is not None:
            cells = value.data.reshape((1,) * -back + value.data.shape).astype(np.float64) - value.real_zero
            rows = np.moveaxis(cells, back, 0).reshape(cells.shape[back], -1)
            if not rows.size:
                return None
            given.append((np.resize(rows.min(1), size), np.resize(rows.max(1), size)))
        elif len(shape) < -back or shape[back] == 1:
            flow.pin([value])
            given.append(bounds.of_type(value, size))
        elif track := flow.along(value, len(shape) + back):
            given.append(track.bounds)
            tied.append(track.ids)
        else:
            return None
    flow.ties[op] = tied
    return Track(len(op.output.shape or ()) + back, tied[0], *bounds.after(op, given)) if tied else None


def _through_concat(op: ops.Concat, axis: int, flow: Flow) -> Track | None:
    parts = [track for value in op.inputs if (track := flow.along(value, axis))]
    if len(parts) < len(op.inputs):
        return None
    pairs = zip(op.inputs, parts, strict=True)
    lows, highs = zip(
        *(part.bounds if v.quant == op.output.quant else bounds.of_type(op.output, len(part.ids)) for v, part in pairs),
        strict=True,
    )
    if op.axis == axis:
        ids, low, high = np.concatenate([part.ids for part in parts]), np.concatenate(lows), np.concatenate(highs)
    else:
        flow.ties[op] = [part.ids for part in parts]
        ids, low, high = parts[0].ids, np.min(lows, 0), np.max(highs, 0)
    # Not every runtime heeds a concatenation's activation.
    return Track(axis, ids, low, high) if op.activation is ops.Activation.NONE else None
