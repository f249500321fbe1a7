"""From uint8 and from weights with a zero point, to the int8 that TFLite Micro and the NPUs want."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from snugnet.ir import Array, Graph, Op, Quant, Value
from snugnet.ir.ops import Cast, Convolution, FullyConnected, Pad, Quantize, Rounding, WeightLayout
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.operands import Weighted, units_axis, weights_in_layout
from snugnet.reference.quantization import centered

_SHIFT = 128
_WEIGHT_LIMIT = 127


def shift_to_int8(graph: Graph) -> None:
    """Store every quantised uint8 tensor as int8, with the same real values. Inputs and outputs keep their type."""
    outputs = set(graph.outputs)
    for value in graph.values():
        if value.dtype != np.uint8 or value.quant is None:
            continue
        signed = replace(value.type, dtype=np.dtype(np.int8), quant=shifted(value.q))
        maker = value.producer
        stays_unsigned = value.data is None and (maker is None or _sees_stored_values(maker))
        if not stays_unsigned and isinstance(maker, Pad):
            maker.fill -= _SHIFT
        if not stays_unsigned and value not in outputs and not any(map(_sees_stored_values, value.uses)):
            value.type, value.data = signed, None if value.data is None else shifted_data(value.data)
            continue
        twin = Value(graph.fresh_name(f"{value.name}_int8"), signed)
        for reader in value.readers:
            if not _sees_stored_values(reader):
                graph.set_inputs(reader, [twin if each is value else each for each in reader.inputs])
        if value.data is not None:
            twin.data = shifted_data(value.data)
            continue
        place = graph.ops[0] if maker is None else graph.following(maker)
        if maker is not None and not stays_unsigned:
            maker.outputs[maker.outputs.index(value)], twin.producer = twin, maker
        source, result = (value, twin) if stays_unsigned else (twin, value)
        graph.add(Quantize([source], outputs=[result], rounding=Rounding.FLOAT), before=place)


def shifted(quant: Quant) -> Quant:
    return replace(quant, zero_points=tuple(point - _SHIFT for point in quant.zero_points))


def shifted_data(data: Array) -> Array:
    return np.asarray(data ^ np.uint8(_SHIFT)).view(np.int8)


def _sees_stored_values(op: Op) -> bool:
    """Whether `op` works on the stored integers, and not on what they stand for."""
    return isinstance(op, Cast) or (op.picks_cells and (op.input.quant is None) != (op.output.quant is None))


def needs_new_weight_scales(op: Op) -> bool:
    """Whether the weights of a layer, once they have no zero point, no longer fit int8."""
    if not isinstance(op, Weighted) or op.weights.data is None or op.weights.quant is None:
        return False
    steps = centered(op.weights, op.weights.data, np.int16)
    return bool(steps.max() > _WEIGHT_LIMIT or steps.min() < -_WEIGHT_LIMIT - 1)


@rule(Convolution, FullyConnected)
def centre_weights(op: Weighted, edit: Editor) -> Outcome:
    """Take the zero point out of int8 weights. A channel that then overflows gets a coarser scale."""
    weights = op.weights
    if weights.dtype != np.int8 or weights.data is None or weights.quant is None or op.input.quant is None:
        return None
    if isinstance(op, Convolution) and op.weight_layout is WeightLayout.IOK:
        inputs = [op.input, weights_in_layout(edit, op, WeightLayout.OKI), *op.inputs[2:]]
        return edit.update(op, inputs=inputs, weight_layout=WeightLayout.OKI)
    if not any(weights.q.zero_points) or (op.bias is not None and op.bias.data is None):
        return None
    axis, steps = units_axis(op), centered(weights, weights.array)
    others = tuple(n for n in range(steps.ndim) if n != axis)
    reach = np.maximum(steps.max(others, keepdims=True), -1 - steps.min(others, keepdims=True))
    growth = np.where(reach > _WEIGHT_LIMIT, np.abs(steps).max(others, keepdims=True) / _WEIGHT_LIMIT, 1)
    scales = np.array(weights.q.scales) * (growth.reshape(-1) if growth.max() > 1 else 1)
    inputs = [op.input, edit.constant(weights.name, np.rint(steps / growth).astype(np.int8), Quant.of(scales, 0, axis))]
    if op.bias is not None:
        bias = np.rint(op.bias.array.reshape(-1) / growth.reshape(-1)).astype(op.bias.dtype)
        inputs.append(edit.constant(op.bias.name, bias, Quant.of(scales * op.input.q.scale, 0, 0)))
    return edit.update(op, inputs=inputs)
