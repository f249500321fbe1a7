"""A layer's integer weights and its bias."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, Graph, Op, Quant, Value
from snugnet.ir.ops import Activation, Conv, ConvTranspose, FullyConnected, WeightLayout
from snugnet.passes.operands import Weighted, channel_axis, unit_count, units_axis
from snugnet.quantizer.rounding import filter_length
from snugnet.quantizer.statistics import Statistics
from snugnet.reference import evaluate_op

WEIGHT_LIMIT = 127
NIBBLE_LIMIT = 7
_BIAS_LIMIT = 2**30
"""Half of the accumulator is left for the products."""
_LEAST_MULTIPLIER = 2.0**-24
_SHRINKAGES = np.linspace(1, 0.4, 9, dtype=np.float32)
_SHORT_FILTER = 32
_SHARE_OF_SHORT_FILTERS = 0.1


def four_bit_layers(graph: Graph) -> set[Op]:
    """Short filters, as in depthwise and first layers, lose the most and save little, unless there is little else."""
    layers = [op for op in graph if isinstance(op, Conv | FullyConnected) and op.weights.data is not None]
    short = [op for op in layers if filter_length(op) < _SHORT_FILTER]
    sizes = [sum(op.weights.array.size for op in some) for some in (short, layers)]
    return set[Op](layers).difference(short if sizes[0] <= _SHARE_OF_SHORT_FILTERS * sizes[1] else ())


class LayerQuantiser:
    """It remembers each layer's rounded weights, which seldom depend on the activations' scales."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self._finest: dict[tuple[Op, int], Array] = {}
        self._rounded: dict[Op, tuple[Quant, Array, Array]] = {}

    def operands(self, layer: Weighted, given: Value, result: Quant, limit: int) -> list[tuple[Array, Quant]]:
        """The weights, within ±`limit` and with a scale for each output channel, and the bias."""
        bias = np.zeros(unit_count(layer)) if layer.bias is None else layer.bias.array.reshape(-1).astype(np.float64)
        if (layer, limit) not in self._finest:
            self._finest[layer, limit] = _finest_scales(layer, limit)
        for_weights, is_wide = self._finest[layer, limit], given.dtype == np.int16
        # A batch norm can leave a channel whose weights are zero, or all but zero beside its bias.
        for_bias = np.abs(bias).reshape(-1, len(for_weights)).max(0) / (given.q.scale * _BIAS_LIMIT)
        for_multiplier = _LEAST_MULTIPLIER * result.scale / given.q.scale
        quant = Quant.of(np.maximum(np.maximum(for_weights, for_bias), for_multiplier), 0, _scale_axis(layer))

        known = self._rounded.get(layer)
        if known is None or not self._serves(known[0], quant, for_weights):
            known = self._rounded[layer] = quant, *self._round(layer, quant, limit)
        quant, steps, offsets = known
        sum_scales = np.float32(given.q.scale) * np.resize(np.array(quant.scales, np.float32), len(bias))
        sums = np.rint((bias - offsets) / sum_scales).clip(-2 * _BIAS_LIMIT + 1, 2 * _BIAS_LIMIT - 1)
        return [(steps, quant), (sums.astype(np.int64 if is_wide else np.int32), Quant.of(sum_scales, 0, 0))]

    @staticmethod
    def _serves(known: Quant, wanted: Quant, finest: Array) -> bool:
        """A scale that is only a floor has room to spare."""
        ratios = np.array(known.scales) / wanted.scales
        is_floor = np.minimum(known.scales, wanted.scales) > 1.001 * finest
        return bool(np.all((ratios == 1) | (is_floor & (ratios > 0.75) & (ratios < 2))))

    def _round(self, layer: Weighted, quant: Quant, limit: int) -> tuple[Array, Array]:
        weights = layer.weights.array
        scales, covariance = quant.broadcast(weights.ndim)[0], self._statistics.covariances.get(layer)
        steps = (
            covariance.round(weights / scales, limit) if covariance else np.rint(weights / scales).clip(-limit, limit)
        )
        offsets = _mean_output(layer, steps * scales - weights, np.divide(*self._statistics.sums[layer.input]))
        return steps.astype(np.int8, order="C"), offsets


def _finest_scales(layer: Weighted, limit: int) -> Array:
    """With few steps it pays to clip a channel's largest weights."""
    axis = _scale_axis(layer)
    filters = np.moveaxis(layer.weights.array, axis, 0).reshape(layer.weights.sizes[axis], -1)
    scales = np.abs(filters).max(1) / np.float32(limit)
    if limit < WEIGHT_LIMIT:
        steps = filters / np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
        errors = [np.square(np.rint(steps / n).clip(-limit, limit) * n - steps).sum(1) for n in _SHRINKAGES]
        scales = scales * _SHRINKAGES[np.argmin(errors, axis=0)]
    return np.asarray(scales, np.float64)


def _scale_axis(layer: Weighted) -> int:
    """PyTorch's transposed weights list the channels of one group. Where that is one, the groups are the channels."""
    is_depthwise = isinstance(layer, ConvTranspose) and layer.weights.sizes[:2] == (layer.groups, 1)
    return 0 if is_depthwise and layer.attributes()["weight_layout"] is WeightLayout.IOK else units_axis(layer)


def _mean_output(layer: Weighted, errors: Array, mean_input: Array) -> Array:
    """The offset that these errors in the weights give each channel. Unlike noise, no later pool averages it away."""
    if isinstance(layer, FullyConnected):
        matrix = errors.T if layer.transposed else errors
        return np.asarray(matrix @ mean_input.reshape(-1, matrix.shape[1]).mean(0))
    operands = [layer.input, Value.constant("errors", errors.astype(np.float32))]
    probe = layer.clone(operands, outputs=layer.outputs, activation=Activation.NONE)
    (offsets,) = evaluate_op(probe, [mean_input, operands[1].array])
    return np.asarray(np.moveaxis(offsets, channel_axis(layer), 0).reshape(unit_count(layer), -1).mean(1))
