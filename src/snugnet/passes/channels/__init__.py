"""Removing the channels of quantised layers that are constant, or that no output depends on.

One sweep forwards gives each channel a number, which follows it through pools, depthwise layers and the like, and the
bounds of its values. Sweeps backwards find the numbers that are needed. The rest go, and a constant joins the bias of
the layers that read it, so every sum stays the same integer.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from snugnet.ir import Array, Graph, Op, Value, ops
from snugnet.passes.channels.flow import Flow, Track, trace_channels
from snugnet.passes.channels.need import needed_channels
from snugnet.passes.engine import Event, Trace
from snugnet.passes.operands import reordered_along
from snugnet.passes.pipeline import Stage

__all__ = ["channel_removal"]


def channel_removal(multiple: int, renames: bool = True) -> Stage:
    """A layer that loses channels keeps a `multiple` of them, from 2 on.

    A graph that is only run can do without `renames`, and its layers then keep the names that the user knows.
    """

    def remove(graph: Graph, trace: Trace) -> None:
        flow = trace_channels(graph)
        if not (needed := needed_channels(flow, multiple)).all():
            _narrow(graph, flow, needed, renames, trace)

    return Stage("remove channels", remove)


def _narrow(graph: Graph, flow: Flow, needed: Array, renames: bool, trace: Trace) -> None:
    narrowed = {value: kept for value, track in flow.tracks.items() if not (kept := needed[track.ids]).all()}
    changed = [op for op in graph if any(value in narrowed for value in (*op.inputs, *op.outputs))]
    for op in changed:
        if layer := flow.layers.get(op):
            given, made = flow.read_by[op], needed[flow.tracks[op.output].ids]
            graph.set_inputs(op, [op.input, *layer.narrowed(graph, made, needed[given.ids], given.low)])
            if not made.all():
                trace.applied.append(Event("remove_channels", op.label, str(np.count_nonzero(~made))))
        else:
            _narrow_carrier(graph, op, flow.tracks[op.output], np.flatnonzero(narrowed[op.output]))
    for value, kept in narrowed.items():
        axis, shape = flow.tracks[value].axis, value.shape or ()
        value.type = replace(value.type, shape=(*shape[:axis], int(kept.sum()), *shape[axis + 1 :]))
        value.source = None
    for value in dict.fromkeys([*narrowed, *_grounds(changed, flow)]) if renames else ():
        value.name = graph.fresh_name(f"{value.name}/kept")


def _narrow_carrier(graph: Graph, op: Op, track: Track, kept: Array) -> None:
    """For an operator whose channels are those of its inputs."""

    def picked(value: Value, axis: int) -> Value:
        return graph.constant(value.name, *reordered_along(value, kept, axis))

    if isinstance(op, ops.Conv):
        weights = picked(op.weights, op.weight_layout.order(len(op.weights.sizes))[0])
        graph.set_inputs(op, [op.input, weights, *(picked(bias, 0) for bias in op.inputs[2:])])
        op.groups = len(kept)
    elif isinstance(op, ops.Binary):
        back = track.axis - len(op.output.shape or ())
        is_list = [v.data is not None and v.data.ndim >= -back and v.data.shape[back] > 1 for v in op.inputs]
        pairs = zip(op.inputs, is_list, strict=True)
        graph.set_inputs(op, [picked(v, v.array.ndim + back) if wide else v for v, wide in pairs])
    elif isinstance(op, ops.Reshape):
        op.shape = tuple(len(kept) if axis == track.axis and size > 0 else size for axis, size in enumerate(op.shape))
    elif isinstance(op, ops.Slice):
        op.ranges = tuple((0, len(kept), 1) if axis == track.axis else each for axis, each in enumerate(op.ranges))


def _grounds(changed: list[Op], flow: Flow) -> list[Value]:
    """The tensors whose bounds the changes rest on.

    A large model is verified in regions, each fed with made-up values where a tensor has kept its name. These would
    not keep to the bounds, so the tensors must lie inside the region.
    """
    found: dict[Value, None] = {}
    pending = [value for op in changed for value in op.inputs]
    while pending:
        value = pending.pop()
        if value not in found and value.producer and (track := flow.tracks.get(value)) and track.is_bounded(value):
            found[value] = None
            pending += value.producer.inputs
    return list(found)
