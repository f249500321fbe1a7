"""Attention masks, whose huge numbers no scale could hold beside the scores."""

from __future__ import annotations

import math

import numpy as np

from snugnet.ir import Array, Op, Value
from snugnet.ir.composed.indexing import compare
from snugnet.ir.ops import Binary, Cast, Select, Softmax, Unary
from snugnet.passes.clamps import clamp_bounds
from snugnet.passes.engine import Editor, Outcome, rule

MASKED = -2048.0
"""What a mask adds to a score. It is far beyond real scores, and the sum saturates at the end of their range."""
_MOST_OPERATORS = 32
_LEAST_GAIN = 1 / 64
"""Of the factors between a mask and its softmax. Before smaller ones, `MASKED` may be a real score."""


@rule(Softmax)
def tame_masks(softmax: Softmax, edit: Editor) -> Outcome:
    """Make every mask before a softmax the sum with a tensor of zeros and `MASKED`."""
    if softmax.log or softmax.beta < 1 / 8:
        return None
    makers, gains = [softmax.input.producer], [softmax.beta]
    for op, gain in zip(makers, gains, strict=True):
        if op is None or gain < _LEAST_GAIN or len(makers) > _MOST_OPERATORS or not _may_carry_a_mask(op):
            continue
        if op.output.dtype == np.float32 and (outcome := _tame(op, edit) or _bound_an_input(op, edit)):
            return outcome
        makers += [value.producer for value in op.data_inputs if value.producer not in makers]
        gains += [gain * _factor(op)] * (len(makers) - len(gains))
    return None


def _factor(op: Op) -> float:
    constants = [value.data for value in op.inputs if value.data is not None and value.data.size]
    return float(constants[0].max()) if op.kind == "mul" and constants else 1


@rule(Select)
def drop_guard_against_nan(op: Select, edit: Editor) -> Outcome:
    """Exporters put zeros where a row of minus infinities has given NaN. After `tame_masks` none does."""
    test, _, shares = op.inputs
    asks = test.producer
    is_guard = asks is not None and asks.kind == "not_equal" and asks.inputs == [shares, shares]
    fits = isinstance(shares.producer, Softmax) and shares.shape == op.output.shape
    return edit.forward(op.output, shares) if is_guard and fits else None


@rule(Cast)
def flags_by_comparing(op: Cast, edit: Editor) -> Outcome:
    """A mask of ones and zeros. TFLite Micro and an export compare integers that they cannot cast."""
    if op.output.dtype != bool or op.input.dtype not in (np.int32, np.int64) or op.input.quant:
        return None
    return edit.finish(op, compare(edit.make, "not_equal", op.input, 0))


def is_given_mask(value: Value) -> bool:
    """Whether all that reads this input of the model raises it to `MASKED`, so that it may hold minus infinity."""
    return bool(value.uses) and all(
        clamp_bounds(op) == (MASKED, math.inf) or (op.moves_data and all(map(is_given_mask, op.outputs)))
        for op in value.uses
    )


def _bound_an_input(op: Op, edit: Editor) -> Outcome:
    """A mask that the model's caller makes."""
    if op.kind != "add" or any(value.data is not None for value in op.inputs):
        return None
    for position, operand in enumerate(op.inputs):
        source = operand
        while source.producer is not None and source.producer.moves_data:
            source = source.producer.input
        if source in edit.graph.inputs:
            bounded = Unary([operand], function="clip", alpha=MASKED, beta=math.inf, rounding=op.rounding)
            inputs = list(op.inputs)
            inputs[position] = edit.emit(bounded, f"{operand.name}_masked", before=op)
            return edit.update(op, inputs=inputs)
    return None


def _may_carry_a_mask(op: Op) -> bool:
    return op.moves_data or isinstance(op, Select | Cast) or op.kind in ("add", "mul", "maximum", "clip")


def _is_mask(value: Value) -> bool:
    return value.data is not None and value.dtype == np.float32 and bool((value.data < MASKED).any())


def _tame(op: Op, edit: Editor) -> Outcome:
    if isinstance(op, Unary) or not any(map(_is_mask, op.inputs)):
        return None
    position = next(n for n, value in enumerate(op.inputs) if _is_mask(value))
    data, inputs = op.inputs[position].array, list(op.inputs)

    def constant(numbers: Array | float) -> Value:
        return edit.constant(f"{op.output.name}_mask", np.asarray(numbers, np.float32))

    def emit(new: Op) -> Value:
        new.rounding = op.rounding
        return edit.emit(new, f"{op.output.name}_masked", dtype=np.float32, before=op)

    if op.kind == "maximum" and (data < MASKED).all() and op.inputs[1 - position].shape == op.output.shape:
        # It only kept the sum from minus infinity.
        return edit.forward(op.output, op.inputs[1 - position])
    if isinstance(op, Select) and (data < MASKED).all() and (scores := op.inputs[3 - position]).data is None:
        inputs[position], inputs[3 - position] = constant(np.full(data.shape, MASKED)), constant(0)
        return edit.replace(op, Binary([scores, emit(Select(inputs))], function="add", rounding=op.rounding))
    if op.kind == "mul" and data.size > 1:
        return None
    if op.kind == "add" and (bias := np.where(data <= MASKED, 0, data)).any():
        inputs[1 - position] = emit(Binary([op.inputs[1 - position], constant(bias)], function="add"))
        data = np.where(data <= MASKED, MASKED, 0)
    inputs[position] = constant(np.maximum(data, MASKED))
    return edit.update(op, inputs=inputs)
