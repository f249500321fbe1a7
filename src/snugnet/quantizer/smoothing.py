"""Evening out the channels around a transformer's norms, a few of which are often far louder than the rest.

Before a layer, the norm's own scale and offset do it, and the layer's weights make up for them (as in SmoothQuant).
After a layer, its weights do it, and a product of more than 8 bits restores each channel's size.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from snugnet.data import Sample
from snugnet.ir import Array, Graph, Op, Value
from snugnet.ir.ops import Activation, Binary, Concat, ConvTranspose, FullyConnected, Norm, Slice, Transpose, View
from snugnet.passes.engine import apply_rules
from snugnet.passes.operands import Weighted, channel_axis
from snugnet.quantizer.equalise import has_constant_weights, scale_outputs
from snugnet.quantizer.ranges import STEPS
from snugnet.quantizer.running import Probe, by_channel, channel_peaks, probe

_WORTH_TWO_OPERATORS = 1.4
"""By what factor a scale and an offset must lower a layer's noise."""
_COARSE_STREAM = 10**-3.4
"""The noise of a norm's input in 8 bits, beside a row's variance, from which on it takes 16."""
_BOLDNESS = 0.85
_GREATEST_GAIN = 1024
_WORTH_A_PRODUCT = 2
"""By what factor gains must lower the amplitude of the noise on a stream."""
_UNEVEN_OUTPUT = 16
_SUMS = ("add", "sub")


def smooth(graph: Graph, samples: Sequence[Sample]) -> set[Op]:
    """Rewrite in place. Gives the sums and products that need more than 8 bits."""
    norms = [op for op in graph if isinstance(op, Norm)]
    fed = {op: after for op in norms if (after := _layers_after(op, graph))}
    streams = {op: _stream_before(op) for op in norms}
    sums = [op for stream in streams.values() for op in stream if op.kind in _SUMS]
    branches = {layer: None for add in sums for layer in _layers_before(add, graph)}
    probes: dict[tuple[str, Op | Value], Probe] = {("moments", op): (op.output, _moments) for op in fed}
    probes |= {("gain", op): (op.input, partial(_gain_on_noise, op)) for op in norms}
    carriers = {norm: [norm.input, *(op.output for op in streams[norm])] for norm in norms}
    probes |= {("width", value): (value, _width) for values in carriers.values() for value in values}
    probes |= {("peaks", op): (op.output, partial(channel_peaks, channel_axis(op))) for op in branches}
    found = probe(graph, samples, probes, "Smoothing channels")

    wide: set[Op] = set()
    for norm in norms:
        # The norm may read one quiet row of a stream whose others set the step.
        step = np.max([found["width", value] for value in carriers[norm]], 0) / STEPS
        if np.mean(step**2 / 12 * found["gain", norm]) > _COARSE_STREAM:
            wide.update(streams[norm])
    for norm, (tensor, scale, offset, readers) in fed.items():
        _smooth_input(graph, norm, tensor, (scale, offset), readers, found["moments", norm])
    for layer in branches:
        gains = _gains(found["peaks", layer])
        if wide.issuperset(layer.output.uses) and np.mean(gains**-2.0) < _WORTH_A_PRODUCT**-2:
            wide.add(_spread(graph, layer, gains))
    apply_rules(graph, [])
    return wide


def spread_outputs(graph: Graph, samples: Sequence[Sample]) -> set[Op]:
    """Give one size to the channels of a last layer that has very different ones. Gives the products that undo it."""
    makers = (value.producer for value in graph.outputs if not value.uses)
    layers = [op for op in dict.fromkeys(makers) if isinstance(op, Weighted) and _takes_gains(op)]
    probes: dict[Weighted, Probe] = {op: (op.output, partial(channel_peaks, channel_axis(op))) for op in layers}
    found = probe(graph, samples, probes, "Measuring outputs")
    uneven = [
        op for op in layers if (peaks := found[op].max(0))[peaks > 0].min(initial=np.inf) * _UNEVEN_OUTPUT < peaks.max()
    ]
    return {_spread(graph, op, _gains(found[op], boldness=1)) for op in uneven}


def _takes_gains(layer: Weighted) -> bool:
    return layer.activation is Activation.NONE and has_constant_weights(layer) and not isinstance(layer, ConvTranspose)


def _gains(peaks: Array, boldness: float = _BOLDNESS) -> Array:
    highest = peaks.max(0)
    with np.errstate(all="ignore"):
        gains = (highest.max() / highest) ** boldness
    return np.where(np.isfinite(gains), np.minimum(gains, _GREATEST_GAIN), 1)


def _spread(graph: Graph, layer: Weighted, gains: Array) -> Op:
    scale_outputs(graph, layer, gains)
    result, layer.name = layer.output, layer.name or layer.output.name
    even = layer.outputs[0] = Value(graph.fresh_name(f"{result.name}_equalised"), result.type)
    even.producer = layer
    factors = (1 / gains).astype(np.float32).reshape(-1, *(1,) * (-1 - channel_axis(layer)))
    inputs = [even, graph.constant(f"{result.name}_sizes", factors)]
    product = Binary(inputs, outputs=[result], name=f"{layer.name}_sized", function="mul", rounding=layer.rounding)
    graph.add(product, before=graph.following(layer))
    return product


def _stream_before(norm: Norm) -> list[Op]:
    """The residual sums that lead to it, with any constant scales and joins on the way."""
    makers: dict[Op, None] = {}
    pending = [norm.input.producer]
    while pending:
        op = pending.pop()
        if (
            op is not None
            and op not in makers
            and (op.moves_data or op.kind in (*_SUMS, "concat") or _scales_a_join(op))
        ):
            makers[op] = None
            pending += [value.producer for value in op.data_inputs]
    return [op for op in makers if not op.moves_data]


def _scales_a_join(op: Op) -> bool:
    """Elsewhere a layer scale has been folded into its layer."""
    computed = [value.producer for value in op.inputs if value.data is None]
    return op.kind == "mul" and len(computed) == 1 and isinstance(computed[0], Concat)


def _layers_before(add: Op, graph: Graph) -> list[Weighted]:
    makers = (value.producer for value in add.inputs if value not in graph.outputs)
    return [op for op in makers if isinstance(op, Weighted) and _takes_gains(op)]


def _width(x: Array) -> Array:
    return np.asarray(np.ptp(x))


def _gain_on_noise(norm: Norm, x: Array) -> Array:
    spread = x.var(norm.axes) if norm.centred else np.square(x).mean(norm.axes)
    gains = 1 / (spread[spread > 0] + norm.epsilon)
    # One quiet row, such as a class token's, may be all that counts.
    return np.asarray(max(gains.mean(), gains.max() / 4) if gains.size else 0)


def _moments(x: Array) -> Array:
    channels = by_channel(x, -1)
    return np.stack([channels.min(1), channels.max(1), channels.mean(1), np.square(channels).mean(1)])


def _channel_constant(op: Op | None, source: Value) -> Array | None:
    """The other operand, if `op` is a plain sum or product of `source` and a constant that broadcasts to it."""
    if not isinstance(op, Binary) or op.function not in ("add", "mul") or op.activation is not Activation.NONE:
        return None
    return op.inputs[op.input is source].data if op.output.shape == source.shape else None


def _layers_after(norm: Norm, graph: Graph) -> tuple[Value, Array, Array, list[Op]] | None:
    """The norm's result after its scale and offset, those two, and the readers of it that lead only to layers."""
    tensor, channels = norm.output, (norm.output.shape or (None,))[-1]
    if not isinstance(channels, int):
        return None
    scale, offset = np.ones(channels), np.zeros(channels)
    while len(tensor.uses) == 1 and tensor not in graph.outputs:
        (op,) = tensor.uses
        data = _channel_constant(op, tensor)
        if data is None or data.shape[-1:] not in ((), (data.size,)):
            break
        data = data.reshape(-1)
        scale, offset, tensor = (
            *((scale, offset + data) if op.kind == "add" else (scale * data, offset * data)),
            op.output,
        )
    readers = [op for op in tensor.uses if _layers_behind(op, graph)]
    return (tensor, scale, offset, readers) if readers else None


def _layers_behind(op: Op, graph: Graph) -> list[FullyConnected]:
    """All that reads the input of `op`, through copies that keep the channels, unless some of that is no layer."""
    channels, last = (op.input.shape or (None,))[-1], (op.input.type.rank or 0) - 1
    if isinstance(op, FullyConnected):
        return [op] if has_constant_weights(op) and op.weights.sizes[not op.transposed] == channels else []
    if not isinstance(op, View | Transpose | Slice) or op.output in graph.outputs:
        return []
    if (op.output.shape or (None,))[-1] != channels or (isinstance(op, Transpose) and op.order[-1] != last):
        return []
    if isinstance(op, Slice) and (last in op.squeeze or op.unsqueeze or op.ranges[-1][2] != 1):
        return []
    found = [_layers_behind(reader, graph) for reader in op.output.uses]
    return [layer for layers in found for layer in layers] if all(found) else []


def _matrix(layer: FullyConnected) -> Array:
    return (layer.weights.array.T if layer.transposed else layer.weights.array).astype(np.float64)


def _smooth_input(
    graph: Graph, norm: Norm, tensor: Value, affine: tuple[Array, Array], readers: list[Op], moments: Array
) -> None:
    """Let the readers take (norm − centre) · gain, with whichever gains promise the layers the least noise."""
    layers = [layer for reader in readers for layer in _layers_behind(reader, graph)]
    scale, offset = affine
    low, high, mean = moments[:, 0].min(0), moments[:, 1].max(0), moments[:, 2].mean(0)
    variance = np.maximum(moments[:, 3].mean(0) - mean**2, 0)
    weights = (np.concatenate([_matrix(layer) for layer in layers]) * scale).astype(np.float32)
    columns, magnitudes = np.square(weights).sum(0, np.float64), np.abs(weights)

    def noise(centre: Array, gain: Array) -> float:
        width = ((high - centre) * gain).max(initial=0) - ((low - centre) * gain).min(initial=0)
        of_weights = np.square(2 * (magnitudes / gain.astype(np.float32)).max(1)).sum() * (variance @ gain**2)
        return float(width**2 * (columns @ gain**-2.0) + of_weights)

    centre, gain = np.zeros_like(low), np.ones_like(low)
    if np.isfinite(moments).all() and (high > low).any() and columns.any():
        # Few rows say little of a channel's range, so none is taken for much narrower than the usual one.
        spans = np.maximum(high - low, np.median((high - low)[high > low]) / 2)
        loudness = np.sqrt(np.maximum(columns, columns.mean() / 256))
        trials = [spans**-a * loudness**b for a in (0.25, 0.5, 0.75, 1) for b in (0, 0.25, 0.5)]
        best = min(trials, key=partial(noise, (low + high) / 2))
        if _WORTH_TWO_OPERATORS * noise((low + high) / 2, best) < noise(centre, gain):
            centre, gain = (low + high) / 2, best / np.median(best)

    source, place = norm.output, graph.following(norm)
    if centre.any() or (gain != 1).any():
        for function, numbers in (("mul", gain), ("add", -centre * gain)):
            constant = graph.constant(f"{tensor.name}_{function}", numbers.astype(np.float32))
            op = Binary([source, constant], function="mul" if function == "mul" else "add", rounding=norm.rounding)
            source = graph.emit(op, f"{tensor.name}_smoothed", before=place)
    for reader in readers:
        graph.set_inputs(reader, [source, *reader.inputs[1:]])
    for layer in layers:
        matrix = _matrix(layer)
        bias = matrix @ (offset + centre * scale) + (0 if layer.bias is None else layer.bias.array.reshape(-1))
        scaled = (matrix * (scale / gain)).astype(np.float32)
        weights_value = graph.constant(
            layer.weights.name, np.ascontiguousarray(scaled.T) if layer.transposed else scaled
        )
        graph.set_inputs(
            layer, [layer.input, weights_value, graph.constant(f"{layer.output.name}_bias", bias.astype(np.float32))]
        )
