"""A layer's int8 weights and its int32 bias."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Array, Quant, Value
from snugnet.ir.ops import Activation, ConvTranspose, WeightLayout
from snugnet.passes.operands import Weighted, channel_axis, unit_count, units_axis
from snugnet.quantizer.statistics import Statistics
from snugnet.reference import evaluate_op

WEIGHT_LIMIT = 127
_BIAS_LIMIT = 2**30
"""Half of the accumulator is left for the products."""
_LEAST_MULTIPLIER = 2.0**-24


def quantise_layer(layer: Weighted, given: Quant, result: Quant, statistics: Statistics) -> list[tuple[Array, Quant]]:
    """The weights, symmetric with a scale for each output channel, and the bias, for these input and output scales."""
    weights = layer.weights.array.astype(np.float64)
    bias = np.zeros(unit_count(layer)) if layer.bias is None else layer.bias.array.reshape(-1).astype(np.float64)
    axis = _scale_axis(layer)
    others = tuple(n for n in range(weights.ndim) if n != axis)
    count = weights.shape[axis]
    # A batch norm can leave a channel whose weights are zero, or all but zero beside its bias.
    for_bias = np.abs(bias).reshape(-1, count).max(0) / (given.scale * _BIAS_LIMIT)
    for_multiplier = _LEAST_MULTIPLIER * result.scale / given.scale
    for_weights = np.abs(weights).max(others) / WEIGHT_LIMIT
    quant = Quant.of(np.maximum(np.maximum(for_weights, for_bias), for_multiplier), 0, axis)

    scales = quant.broadcast(weights.ndim)[0]
    covariance = statistics.covariances.get(layer)
    steps = covariance.round(weights / scales, WEIGHT_LIMIT) if covariance else np.rint(weights / scales)
    bias -= _mean_output(layer, steps * scales - weights, statistics.means[layer.input][0])
    sum_scales = np.float32(given.scale) * np.resize(scales.reshape(-1), len(bias))
    sums = np.rint(bias / sum_scales).clip(-_BIAS_LIMIT, _BIAS_LIMIT)
    return [(steps.astype(np.int8, order="C"), quant), (sums.astype(np.int32), Quant.of(sum_scales, 0, 0))]


def _scale_axis(layer: Weighted) -> int:
    """PyTorch's transposed weights list the channels of one group. Where that is one, the groups are the channels."""
    is_depthwise = isinstance(layer, ConvTranspose) and layer.weights.sizes[:2] == (layer.groups, 1)
    return 0 if is_depthwise and layer.attributes()["weight_layout"] is WeightLayout.IOK else units_axis(layer)


def _mean_output(layer: Weighted, errors: Array, mean_input: Array) -> Array:
    """The offset that these errors in the weights give each channel. Unlike noise, no later pool averages it away."""
    operands = [layer.input, Value.constant("errors", errors.astype(np.float32))]
    probe = layer.clone(operands, outputs=layer.outputs, activation=Activation.NONE)
    (offsets,) = evaluate_op(probe, [mean_input, operands[1].array])
    return np.asarray(np.moveaxis(offsets, channel_axis(layer), 0).reshape(unit_count(layer), -1).mean(1))
