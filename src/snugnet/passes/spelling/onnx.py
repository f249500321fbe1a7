"""Spelling a channels-first graph for ONNX. Its writer spells activations and quantised operators by itself."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.formats.onnx import refusal
from snugnet.ir import Graph, Quant, is_quantized
from snugnet.ir.ops import (
    Convolution,
    ConvTranspose,
    FullyConnected,
    Identity,
    Pad,
    Pool,
    Resize,
    Rounding,
    Unary,
    WeightLayout,
)
from snugnet.passes.clamps import has_one_scale
from snugnet.passes.engine import Declined, Editor, Outcome, Rule, rule
from snugnet.passes.operands import Weighted, stored_constant, weights_in_layout
from snugnet.passes.pipeline import Pipeline, edits, rules
from snugnet.passes.scales import finite_scales
from snugnet.passes.spelling import movement, pools
from snugnet.passes.spelling.onnx_runtime import ONNX_RUNTIME_RULES
from snugnet.passes.spelling.suppression import spell_detection, spell_picked_boxes
from snugnet.passes.spelling.windows import densify_transposed_conv

_RESIZES = [
    {"coordinates": coordinates, "nearest": nearest, "rounding": Rounding.FLOAT}
    for coordinates in ("asymmetric", "half_pixel", "align_corners")
    for nearest in ("floor", "round_prefer_ceil")
]


def _drop_idle_scales(graph: Graph) -> None:
    for value in graph.values():
        # TFLite ignores a scale on a float or on a wide integer, and ONNX's writer would not.
        if value.quant is not None and value.data is None and not is_quantized(value):
            value.type = replace(value.type, quant=None)


@rule(Convolution)
def arrange_weights(op: Convolution, edit: Editor) -> Outcome:
    layout = WeightLayout.IOK if isinstance(op, ConvTranspose) else WeightLayout.OIK
    axis = op.weights.quant and op.weights.quant.axis
    if isinstance(op, ConvTranspose) and op.groups > 1 and axis is not None and (op.weight_layout, axis) != (layout, 1):
        # ONNX's groups share one list of scales.
        return densify_transposed_conv.apply(op, edit)
    if op.weight_layout is layout:
        return None
    if stored_constant(op.weights) is None:
        return Declined("only constant weights can be rearranged")
    inputs = [op.input, weights_in_layout(edit, op, layout), *op.inputs[2:]]
    return edit.update(op, inputs=inputs, weight_layout=layout)


@rule(Convolution, FullyConnected)
def narrow_bias(op: Weighted, edit: Editor) -> Outcome:
    """DequantizeLinear takes no int64."""
    bias = op.bias
    if bias is None or bias.data is None or bias.dtype != np.int64:
        return None
    if np.abs(bias.data).max() >= 2**31:
        return Declined("its bias does not fit 32 bits")
    return edit.update(op, inputs=[op.input, op.weights, edit.constant(bias.name, bias.data.astype(np.int32))])


@rule(Convolution, FullyConnected)
def void_weights(op: Weighted, edit: Editor) -> Outcome:
    """Weights whose scales are all 0 make every sum 0, and ONNX's scales are positive."""
    weights = op.weights
    if weights.quant is None or weights.data is None or any(weights.quant.scales) or not has_one_scale(op.input):
        return None
    quant = Quant.of(min(op.output.q.scale / op.input.q.scale, 1))
    return edit.update(op, inputs=[op.input, edit.constant(weights.name, np.zeros_like(weights.data), quant)])


@rule(Pool, Resize, Unary)
def keep_stored_values(op: Pool | Resize | Unary, edit: Editor) -> Outcome:
    """TFLite's pools, resizes and ReLU6 ignore their output's scale, so the result is only given a new one."""
    if isinstance(op, Unary) and op.function != "relu6":
        return None
    if op.rounding is not Rounding.INTEGER or op.input.quant == op.output.quant:
        return None
    return edit.replace(op, Identity([edit.builder(op).emit(op.clone(op.inputs))]))


@rule(Pad, Resize)
def spell_movement(op: Pad | Resize, edit: Editor) -> Outcome:
    return movement.spell_movement(op, refusal, _RESIZES, edit)


_RULES: list[Rule[Any]] = [
    spell_detection,
    spell_picked_boxes,
    finite_scales,
    void_weights,
    narrow_bias,
    arrange_weights,
    keep_stored_values,
    pools.overhanging_average,
    spell_movement,
    movement.transpose_batch_blocks,
    *ONNX_RUNTIME_RULES,
]

TO_ONNX = Pipeline("to ONNX", (edits(_drop_idle_scales), rules("spell", _RULES)))
"""For all of a graph but its padding. What ONNX cannot say is left, with a reason."""
