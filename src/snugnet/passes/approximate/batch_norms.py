"""Quantised batch norms, folded by the real function that they stand for."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from snugnet.ir import Array, Op, Quant, Value, ops
from snugnet.ir.types import value_range
from snugnet.passes.affine.chain import ACTIVATIONS, Chain, is_step
from snugnet.passes.channels.layers import LayerWeights
from snugnet.passes.clamps import clamp_bounds
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, rule
from snugnet.passes.operands import Weighted, real_constant, units_axis

_Ends = tuple[float, float]


@dataclass(frozen=True)
class _Line:
    """factor · x + offset, held between `low` and `high`, for each channel or for all."""

    factor: Array
    offset: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, chain: Chain, start: _Ends = (-np.inf, np.inf)) -> _Line:
        line = cls(np.ones(1), np.zeros(1), np.array(start[:1]), np.array(start[1:]))
        for step in chain.steps:
            for place, value in enumerate(step.inputs):
                if (constant := real_constant(value) if value.data is not None else None) is not None:
                    terms = {
                        "mul": (constant, 0),
                        "add": (1, constant),
                        "sub": (1, -constant) if place else (-1, constant),
                    }
                    line = line._then(*(np.asarray(term).reshape(-1) for term in terms[step.kind]))
            low, high = _clamps(step)
            line = replace(line, low=line.low.clip(low, high), high=line.high.clip(low, high))
        return line

    def _then(self, factor: Array, offset: Array) -> _Line:
        with np.errstate(invalid="ignore"):
            ends = [np.where(factor == 0, 0, end * factor) + offset for end in (self.low, self.high)]
        return _Line(self.factor * factor, self.offset * factor + offset, np.minimum(*ends), np.maximum(*ends))

    def activation(self, result: Value, reach: _Ends = (-np.inf, np.inf)) -> ops.Activation | None:
        """The one that clamps as this does, to within a step, for inputs in `reach`."""
        return next((each for each in ACTIVATIONS if self.clamps_as(each.bounds, result, reach, _reach(result))), None)

    def clamps_as(self, limits: _Ends, result: Value, reach: _Ends, seen: _Ends) -> bool:
        with np.errstate(invalid="ignore"):
            ends = np.array([np.where(self.factor == 0, 0, self.factor * end) + self.offset for end in reach])
        ours, theirs = ends.clip(self.low, self.high).clip(*seen), ends.clip(*limits).clip(*seen)
        return bool((np.abs(ours - theirs) <= result.q.scale).all())


def _reach(value: Value) -> _Ends:
    low, high = value_range(value.dtype)
    return (low - value.real_zero) * value.q.scale, (high - value.real_zero) * value.q.scale


def _clamps(op: Op) -> _Ends:
    """Those that the model means. A converter may leave a ReLU or a ReLU6 to a range that ends at 0 and at 6."""
    low, high = clamp_bounds(op) or op.fused_activation.bounds
    (least, greatest), step = _reach(op.output), op.output.q.scale
    if least == 0:
        low, high = max(low, 0), min(high, 6) if abs(greatest - 6) < step else high
    return low if low >= least - step else -np.inf, high if high <= greatest + step else np.inf


@rule(ops.Binary, ops.Unary)
def approximate_batch_norm(op: Op, edit: Editor) -> Outcome:
    """Into the layer before it, or else those after it, or else as one depthwise layer."""
    chain, reader = Chain.ending_in(op, edit), edit.only_reader(op.output)
    if chain is None or (
        reader and is_step(reader) and (longer := Chain.ending_in(reader, edit)) and longer.source is chain.source
    ):
        return None
    source, result = chain.source, chain.result
    if (layer := chain.layer_before(edit)) and _is_finite(layer):
        line = _Line.of(chain, _clamps(layer.op))
        if activation := line.activation(result):
            weights = _real_weights(layer) * _along(line.factor, units_axis(layer.op), layer.weights.ndim)
            operands = _operands(layer.op, layer.op.input, weights, _real_bias(layer) * line.factor + line.offset, edit)
            return edit.replace(op, layer.op.clone([layer.op.input, *operands], activation=activation))

    line, anything = _Line.of(chain), (-np.inf, np.inf)
    layers = chain.layers_after(edit) if line.clamps_as(anything, result, _reach(source), anything) else []
    # A layer pads with the zero of its input, which must then stay zero.
    is_shifted = np.abs(line.offset).max() > result.q.scale / 2
    if layers and all(_is_finite(each) and not (each.has_gaps and is_shifted) for each in layers):
        for each in layers:
            weights, axis = _real_weights(each), units_axis(each.op) if each.is_depthwise else each.depth_axis
            bias = _real_bias(each) + each.response(line.offset) * each.op.weights.q.scales
            operands = _operands(each.op, source, weights * _along(line.factor, axis, weights.ndim), bias, edit)
            edit.update(each.op, inputs=[source, *operands])
        return Applied()

    if sum(isinstance(step, ops.Binary) for step in chain.steps) < 2 or chain.axis != -1 or source.type.rank != 4:
        return None
    count = max(len(line.factor), len(line.offset))
    if not (activation := line.activation(result, _reach(source))):
        return Declined("it clamps its channels in a way that no layer can")
    stored = Value.constant(
        f"{result.name}/factor", np.full(1, 127, np.uint8 if source.dtype == np.uint8 else np.int8), Quant.of(1)
    )
    conv = ops.Conv([source, stored], groups=count, weight_layout=ops.WeightLayout.IKO, activation=activation)
    conv.rounding, weights = op.rounding, np.resize(line.factor, (1, 1, 1, count))
    return edit.replace(
        op, conv.clone([source, *_operands(conv, source, weights, np.resize(line.offset, count), edit)])
    )


def _is_finite(layer: LayerWeights) -> bool:
    return bool(np.isfinite(layer.op.weights.q.scales).all())


def _real_weights(layer: LayerWeights) -> Array:
    return np.asarray(real_constant(layer.op.weights))


def _real_bias(layer: LayerWeights) -> Array:
    return np.asarray(layer.bias * layer.op.weights.q.scales * layer.op.input.q.scale)


def _along(numbers: Array, axis: int, rank: int) -> Array:
    return numbers.reshape([-1 if each == axis else 1 for each in range(rank)])


def _operands(like: Weighted, source: Value, weights: Array, bias: Array, edit: Editor) -> list[Value]:
    """Real weights and biases, quantised as those of `like` are. An int8 convolution gets a scale for each channel."""
    old, axis = like.weights, units_axis(like)
    rows = np.moveaxis(weights, axis, 0).reshape(len(bias), -1)
    least = np.maximum(np.abs(bias) / (source.q.scale * 2**30), 1e-12)
    if old.dtype == np.uint8:
        low, high = min(rows.min(), 0), max(rows.max(), 0)
        scale = max((high - low) / 255, least.max())
        quant, limits = Quant.of(scale, round(-low / scale)), (0, 255)
    else:
        most = 7 if old.array.min() >= -8 and old.array.max() <= 7 else 127
        scales = np.maximum(np.abs(rows).max(1) / most, least)
        is_each = not old.q.per_tensor or isinstance(like, ops.Conv)
        quant, limits = replace(Quant.of(scales if is_each else scales.max(), 0, axis), bits=old.q.bits), (-most, most)
    scales, zero_points = quant.broadcast(weights.ndim)
    stored = (np.rint(weights / scales) + zero_points).clip(*limits).astype(old.dtype)
    steps = np.array(quant.scales) * source.q.scale
    wide = like.bias.dtype if like.bias else np.int64 if source.dtype.itemsize > 1 else np.int32
    return [
        edit.constant(old.name, stored, quant),
        edit.constant(f"{old.name}/bias", np.rint(bias / steps).astype(wide), Quant.of(steps, 0, 0)),
    ]
