"""Scales that a compiler can read, for channels whose scale does not matter."""

from __future__ import annotations

import numpy as np

from snugnet.ir import Quant
from snugnet.ir.ops import Convolution, FullyConnected
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.operands import Weighted, units_axis

_GREATEST_SCALE = 2.0**30


@rule(Convolution, FullyConnected)
def finite_scales(layer: Weighted, edit: Editor) -> Outcome:
    """Some converters give an infinite or huge scale to weights that are all zero. A sum of 0 is 0 at any scale."""
    weights, bias = layer.weights, layer.bias
    if weights.quant is None or not any(v.quant and max(v.quant.scales) > _GREATEST_SCALE for v in layer.inputs[1:]):
        return None
    if any(value.data is None for value in layer.inputs[1:]) or layer.input.quant is None or not layer.output.quant:
        return Declined(f"the weights of {layer.label} are not quantised constants")
    axis = units_axis(layer)
    if weights.quant.axis not in (None, axis):
        return Declined(f"the scales of {layer.label} are not those of its output channels")
    scales = np.array(weights.quant.scales)
    infinite = scales > _GREATEST_SCALE
    centred = np.moveaxis(weights.array != weights.quant.broadcast(weights.array.ndim)[1], axis, 0)
    in_use = centred.reshape(len(centred), -1).any(axis=1) | (bias is not None and bias.array.reshape(-1) != 0)
    if np.any(infinite & in_use):
        return Declined(f"{layer.label} has an unbounded scale on a channel whose weights or bias are not all zero")

    # This keeps the multiplier at or below 1/256, which every runtime can represent.
    scales[infinite] = min(layer.output.q.scale / (layer.input.q.scale or 1) / 256, 1)
    inputs = [
        layer.input,
        edit.constant(weights.name, weights.array, Quant.of(scales, weights.quant.zero_points, axis)),
    ]
    if bias is not None:
        inputs.append(edit.constant(bias.name, bias.array, Quant.of(scales * layer.input.q.scale, 0, 0)))
    return edit.update(layer, inputs=inputs)
