"""Evening out the channels of a tensor, which must all share one scale.

A convolution multiplies its quiet channels by a gain, and those that read them divide by it. The network's function
stays the same, and those channels get more of the 256 steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from snugnet.data import Sample
from snugnet.ir import Array, Graph, Op, Value
from snugnet.ir.ops import Activation, Conv, Pad, Pool, Resize
from snugnet.passes.operands import Weighted, channel_axis, units_axis
from snugnet.quantizer.running import Probe, channel_peaks, probe

_GREATEST_GAIN = 8
_BOLDNESS = 0.75
"""The share of a steady channel's gap to the loudest, in dB, that its gain closes."""


def equalise(graph: Graph, samples: Sequence[Sample]) -> None:
    """Rewrite the weights in place, by how far each channel reaches on these samples."""
    outputs = set(graph.outputs)
    spans = {op: span for op in graph if isinstance(op, Conv) and _is_linear(op) and (span := _span(op, outputs))}
    if not spans or len(samples) < 2:
        return
    probes: dict[Conv, Probe] = {conv: (conv.output, partial(channel_peaks, channel_axis(conv))) for conv in spans}
    peaks = probe(graph, samples, probes, "Equalising channels")
    for conv, (between, readers) in spans.items():
        gains = _gains(peaks[conv])
        scale_outputs(graph, conv, gains)
        for reader in readers:
            _scale_inputs(graph, reader, 1 / gains)
        conv.name = conv.name or conv.output.name
        for value in between:
            value.name = graph.fresh_name(f"{value.name}_equalised")


def _gains(peaks: Array) -> Array:
    """A channel whose peak varies from sample to sample may be far louder on the next, so it gains little."""
    lowest, highest = peaks.min(0), peaks.max(0)
    with np.errstate(all="ignore"):
        gains = (highest.max() / highest) ** (_BOLDNESS * lowest / highest)
    return np.where(np.isfinite(gains), np.minimum(gains, _GREATEST_GAIN), 1)


def has_constant_weights(op: Op) -> bool:
    return all(value.data is not None and value.dtype == np.float32 for value in op.inputs[1:])


def _is_linear(op: Op) -> bool:
    """Whether a positive gain passes through the operator and its activation."""
    if op.fused_activation not in (Activation.NONE, Activation.RELU):
        return False
    if isinstance(op, Conv):
        return has_constant_weights(op)
    return isinstance(op, Pool | Resize) or op.kind in ("relu", "leaky_relu") or (isinstance(op, Pad) and not op.fill)


def _span(conv: Conv, outputs: set[Value]) -> tuple[list[Value], list[Conv]] | None:
    """The tensors that would carry the gains of `conv`, and the convolutions that would take them out again."""
    tensors, readers = [conv.output], []
    for value in tensors:
        if value in outputs:
            return None
        for op in value.uses:
            if op.attributes().get("channels_last", conv.channels_last) != conv.channels_last:
                return None
            if isinstance(op, Conv) and has_constant_weights(op):
                readers.append(op)
            elif _is_linear(op) and not (isinstance(op, Pad) and any(op.widths[channel_axis(conv)])):
                tensors.append(op.output)
            else:
                return None
    return tensors, readers


def _scaled(graph: Graph, value: Value, factors: Array) -> Value:
    return graph.constant(value.name, (value.array * factors).astype(value.dtype))


def scale_outputs(graph: Graph, conv: Weighted, gains: Array) -> None:
    shape = [-1 if axis == units_axis(conv) else 1 for axis in range(len(conv.weights.sizes))]
    bias = [_scaled(graph, value, gains.reshape(value.sizes)) for value in conv.inputs[2:]]
    graph.set_inputs(conv, [conv.input, _scaled(graph, conv.weights, gains.reshape(shape)), *bias])


def _scale_inputs(graph: Graph, conv: Conv, gains: Array) -> None:
    filters, *kernel, depth = conv.filter_shape
    by_filter = gains.reshape(conv.groups, depth).repeat(filters // conv.groups, 0)
    factors = by_filter.reshape(filters, *(1,) * len(kernel), depth)
    stored = factors.transpose(np.argsort(conv.weight_layout.order(factors.ndim)))
    graph.set_inputs(conv, [conv.input, _scaled(graph, conv.weights, stored), *conv.inputs[2:]])
