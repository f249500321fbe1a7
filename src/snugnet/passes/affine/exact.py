"""Folding them into a layer where every output stays the same.

Each operator rounds, so that is so only where the run moves whole steps or gives the same steps another scale.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from snugnet.ir import Array, Op, Quant, Value, ops
from snugnet.ir.types import value_range
from snugnet.passes.affine.chain import ACTIVATIONS, Chain
from snugnet.passes.channels import bounds
from snugnet.passes.channels.layers import LayerWeights
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, rule
from snugnet.passes.operands import Weighted
from snugnet.reference.fixed_point import Multiplier, quantize_multiplier, scale_double
from snugnet.reference.quantization import output_bounds

_Requantiser = Callable[[Array], Array]

_CHANNELS_AT_ONCE = 16
_MULTIPLIERS = 2.0**-24, 1.0
"""Between these, no sum that matters overflows in any runtime."""


@rule(ops.Binary, ops.Unary)
def fold_batch_norm(op: Op, edit: Editor) -> Outcome:
    chain = Chain.ending_in(op, edit)
    if chain is None or chain.source.dtype.itemsize != 1:
        return None
    before, after = chain.layer_before(edit), chain.layers_after(edit)
    if not before and not after:
        return None
    maker = chain.source.producer
    low, high = output_bounds(maker) if isinstance(maker, Weighted) else value_range(chain.source.dtype)
    stored = np.arange(low, high + 1).astype(chain.source.dtype)
    table = chain.table(stored, ops.Rounding.INTEGER).astype(np.int64)
    if np.isin(np.diff(table, axis=0), (0, 1)).all() and np.array_equal(table, chain.table(stored, ops.Rounding.FLOAT)):
        middle = np.abs(2 * table - table[0] - table[-1]).argmin(0)
        moves = table[middle, np.arange(table.shape[1])] - stored[middle]
        moved = stored[:, np.newaxis] + moves
        if before and (outcome := _into_maker(chain, before, table, moved, edit)):
            return outcome
        if after and np.array_equal(table, moved) and (outcome := _into_readers(chain, after, moves, edit)):
            return outcome
    return Declined("folding it into a layer would round otherwise; --approximate does that")


def _into_maker(chain: Chain, layer: LayerWeights, table: Array, moved: Array, edit: Editor) -> Applied | None:
    """`moved` is the table as it would be without any clamp."""
    old, source, result = layer.op, chain.source, chain.result
    steps = moved[0] - result.real_zero - (output_bounds(old)[0] - source.real_zero)
    with np.errstate(all="ignore"):
        shift = np.rint(np.where(steps == 0, 0, steps / _real_multipliers(old, len(layer.weights))))
    for activation in ACTIVATIONS:
        new = _rescaled(layer, old.input, result, result.q.scale / source.q.scale, shift)
        if new is None:
            return None
        new.activation = activation
        if np.array_equal(table, moved.clip(*output_bounds(new))) and _agree(layer, new, table, shift):
            return edit.replace(chain.steps[-1], new.clone([old.input, *_named(new, edit)]))
    return None


def _into_readers(chain: Chain, layers: list[LayerWeights], moves: Array, edit: Editor) -> Applied | None:
    source, result = chain.source, chain.result
    steps, changed = (moves + source.real_zero - result.real_zero).astype(np.float64), []
    for layer in layers:
        if layer.has_gaps and steps.any():
            return None
        ratio = result.q.scale / source.q.scale
        new = _rescaled(layer, source, layer.op.output, ratio, layer.response(steps))
        low, high = output_bounds(layer.op)
        # The sums stay the same, so only the multipliers can differ.
        if new is None or not _agree(layer, new, np.arange(low, high + 1, dtype=np.int64)[:, None], np.zeros(1)):
            return None
        changed.append(new)
    for layer, new in zip(layers, changed, strict=True):
        edit.update(layer.op, inputs=[source, *_named(new, edit)])
    return Applied()


def _rescaled(layer: LayerWeights, source: Value, result: Value, ratio: float, shift: Array) -> Weighted | None:
    """The layer, in no graph, with its weights' scales times `ratio` and `shift` added to its bias."""
    op, bias = layer.op, layer.bias + shift
    quant = replace(op.weights.q, scales=Quant.of(np.array(op.weights.q.scales) * ratio).scales)
    if not np.abs(bias).max() < 2**31:
        return None
    weights = Value.constant(op.weights.name, op.weights.array, quant)
    bias_quant = Quant.of(np.array(quant.scales) * source.q.scale, 0, 0)
    name = op.bias.name if op.bias else f"{op.output.name}/bias"
    return op.clone([source, weights, Value.constant(name, bias.astype(np.int32), bias_quant)], outputs=[result])


def _named(op: Weighted, edit: Editor) -> list[Value]:
    return [edit.constant(value.name, value.array, value.quant) for value in op.inputs[1:]]


def _real_multipliers(op: Weighted, count: int) -> Array:
    return np.asarray(np.resize(np.array(op.weights.q.scales), count) * op.input.q.scale / op.output.q.scale)


def _agree(layer: LayerWeights, new: Weighted, table: Array, shift: Array) -> bool:
    """Whether `new` gives the entry of `table` for the old layer's output, for every sum that the layer can reach.

    Both rise in steps, so it is enough to look on each side of each of the old layer's steps.
    """
    old, count = layer.op, len(layer.weights)
    multipliers = np.array([_real_multipliers(op, count) for op in (old, new)])
    if not (multipliers.min() >= _MULTIPLIERS[0] and multipliers.max() < _MULTIPLIERS[1]):
        return False
    low, high = output_bounds(old)
    levels = np.arange(low + 1, high + 1, dtype=np.int64)[:, np.newaxis] - old.output.real_zero
    given = bounds.of_type(old.input, count if layer.is_depthwise else layer.weights.shape[1])
    table, shift = np.broadcast_to(table, (len(table), count)), np.resize(shift, count).astype(np.int64)
    for start in range(0, count, _CHANNELS_AT_ONCE):
        rows = np.arange(start, min(start + _CHANNELS_AT_ONCE, count))
        reach = np.array(layer.sums(given, rows, np.arange(layer.weights.shape[1])), np.int64)
        if np.abs(reach).max() + np.abs(shift[rows]).max() >= 2**31:
            return False
        for theirs, ours in zip(_requantisers(old, rows, count), _requantisers(new, rows, count), strict=True):
            edges = _first_sums(theirs, levels, multipliers[0, rows])
            sums = np.concatenate([edges - 1, edges, reach]).clip(*reach)
            want = table[((theirs(sums) + old.output.real_zero).clip(low, high) - low).astype(np.int64), rows]
            if (want != (ours(sums + shift[rows]) + new.output.real_zero).clip(*output_bounds(new))).any():
                return False
    return True


def _first_sums(requantise: _Requantiser, levels: Array, multipliers: Array) -> Array:
    """The least sum that reaches each level."""
    below, above = (np.rint((levels + side) / multipliers).astype(np.int64) for side in (-2, 2))
    while (above - below > 1).any():
        middle = (below + above) >> 1
        reaches = requantise(middle.clip(-(2**31), 2**31 - 1)) >= levels
        below, above = np.where(reaches, below, middle), np.where(reaches, middle, above)
    return np.asarray(above)


def _requantisers(op: Weighted, rows: Array, count: int) -> Iterator[_Requantiser]:
    """As the runtimes and Vela round: twice or once, by either form of the multiplier, or in floats."""
    product = np.resize(np.array(op.weights.q.scales, np.float32), count)[rows] * np.float32(op.input.q.scale)

    def both(multiplier: Multiplier) -> Iterator[_Requantiser]:
        bits = 31 - multiplier.exponent
        yield lambda sums: scale_double(sums, multiplier)
        yield lambda sums: (sums * multiplier.mantissa + (1 << (bits - 1))) >> bits

    yield from both(quantize_multiplier(_real_multipliers(op, count)[rows]))
    yield from both(quantize_multiplier(product.astype(np.float64) / op.output.q.scale))
    yield lambda sums: np.rint(sums.astype(np.float32) * (product / np.float32(op.output.q.scale))).astype(np.int64)
