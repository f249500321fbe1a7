"""The rules that bring float operators into the forms that have the fastest kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from snugnet.ir import Array, Value, ops
from snugnet.ir.builder import Builder
from snugnet.ir.types import element_count
from snugnet.passes.activations import recognise_activation
from snugnet.passes.engine import Editor, Outcome, Rule, rule
from snugnet.passes.fusion import fold_into_layer, leave_to_broadcasting, matmul_as_fully_connected
from snugnet.passes.norms import spell_norm
from snugnet.plan.kinds import has_float_kernel, is_float, is_pointwise

_LEAST_GROWTH = 3
_FEWEST_ENLARGED_CHANNELS = 16


def _for_floats(general: Rule[Any], *kinds: type[ops.Op]) -> Rule[Any]:
    @rule(*kinds)
    def float_rule(op: ops.Op, edit: Editor) -> Outcome:
        return general.apply(op, edit) if is_float(op) else None

    return float_rule


@rule(ops.BatchNorm)
def _fold_batch_norm(op: ops.BatchNorm, edit: Editor) -> Outcome:
    """Into the layer before, or else as element-wise operators."""
    if not is_float(op) or op.input.shape is None:
        return None
    if op.input.producer and has_float_kernel(op.input.producer) and (folded := fold_into_layer.apply(op, edit)):
        return folded
    make, column = edit.builder(op), (-1, *(1,) * (len(op.input.shape) - 1 - op.axis))
    scale, offset, mean, variance = (make.reshape(value, column) for value in op.inputs[1:])
    factor = make.binary("div", scale, make.unary("sqrt", make.binary("add", variance, op.epsilon)))
    return make.finish(make.binary("add", make.binary("mul", make.binary("sub", op.input, mean), factor), offset))


@rule(ops.Reduce)
def _reduce_in_turns(op: ops.Reduce, edit: Editor) -> Outcome:
    """The kernel takes adjacent axes. The outermost go first, since their vectors are the fullest."""
    axes = sorted(op.axes)
    first = [axis for number, axis in enumerate(axes) if axis - axes[0] == number]
    if not is_float(op) or first == axes:
        return None
    make = edit.builder(op)
    rest = [axis - len(first) * (not op.keep_dims) for axis in axes[len(first) :]]
    return make.finish(
        make.reduce(op.function, make.reduce(op.function, op.input, first, op.keep_dims), rest, op.keep_dims)
    )


@rule(ops.Norm)
def _spell_scattered_norm(op: ops.Norm, edit: Editor) -> Outcome:
    """The kernel takes adjacent axes."""
    is_adjacent = bool(op.axes) and max(op.axes) - min(op.axes) < len(op.axes)
    return None if is_adjacent else spell_norm.apply(op, edit)


@rule(ops.FullyConnected)
def _multiply_computed_weights(op: ops.FullyConnected, edit: Editor) -> Outcome:
    if not is_float(op) or has_float_kernel(op) or not op.weights.type.is_static or op.input.shape is None:
        return None
    make, depth = edit.builder(op), op.weights.sizes[not op.transposed]
    rows = op.input if op.keep_dims else make.reshape(op.input, (-1, depth))
    result = make.emit(ops.MatMul([rows, op.weights], transpose_right=not op.transposed))
    if op.bias is not None:
        result = make.binary("add", result, make.reshape(op.bias, (-1,)))
    return make.finish(_activated(make, result, op.activation))


@rule(ops.AveragePool)
def _pool_as_mean(op: ops.AveragePool, edit: Editor) -> Outcome:
    """A reduction sums a whole image in stages, and so loses fewer digits."""
    shape = op.input.shape
    if not is_float(op) or shape is None or not op.channels_last or op.activation is not ops.Activation.NONE:
        return None
    if shape[1:-1] != op.window or op.spans != op.window or any(map(any, op.pads_for(shape) or ())):
        return None
    make = edit.builder(op)
    return make.finish(make.reduce("mean", op.input, range(1, len(shape) - 1)))


def _enlargement(value: Value, edit: Editor) -> ops.Resize | None:
    """The operator that makes this tensor from a much smaller one, for a single reader."""
    op = value.producer
    if not isinstance(op, ops.Resize) or not op.channels_last or edit.only_reader(value) is None or len(value.uses) > 1:
        return None
    before, after = (element_count((end.shape or (None,) * 3)[1:-1]) for end in (op.input, value))
    growth = after / before if before and after else _LEAST_GROWTH if before == 1 else math.prod(op.scales)
    return op if growth >= _LEAST_GROWTH else None


@rule(ops.Conv)
def _multiply_before_enlarging(op: ops.Conv, edit: Editor) -> Outcome:
    """A pointwise layer commutes with a resize, so the channels that one has enlarged are multiplied while small."""
    if not has_float_kernel(op) or op.groups > 1 or not is_pointwise(op):
        return None
    joint, parts = op.input.producer, [op.input]
    if isinstance(joint, ops.Concat) and joint.axis == len(op.strides) + 1 and edit.only_reader(op.input) is op:
        parts = parts if joint.activation is not ops.Activation.NONE else list(joint.inputs)
    widths = [size for part in parts if isinstance(size := (part.shape or (None,))[-1], int)]
    for position, (part, width) in enumerate(zip(parts, widths, strict=False)):
        resize, others = _enlargement(part, edit), parts[:position] + parts[position + 1 :]
        if resize is None or width < _FEWEST_ENLARGED_CHANNELS or len(widths) < len(parts):
            continue
        make, filters = edit.builder(op), op.filters()
        own = np.arange(width) + sum(widths[:position])

        def product(source: Value, weights: Array, bias: Sequence[Value], make: Builder = make) -> Value:
            return make.emit(ops.Conv([source, make.constant(weights), *bias], strides=op.strides))

        result = product(resize.input, filters[..., own], op.inputs[2:])
        if not others or element_count((result.shape or (None,) * 3)[1:-1]) != 1:
            result = make.emit(resize.clone([result]))
        if others:
            rest = product(make.concat(others, len(op.strides) + 1), np.delete(filters, own, axis=-1), [])
            result = make.binary("add", rest, result)
        return make.finish(_activated(make, result, op.activation))
    return None


def _activated(make: Builder, value: Value, activation: ops.Activation) -> Value:
    return value if activation is ops.Activation.NONE else make.unary("clip", value, *activation.bounds)


FLOAT_RULES: list[Rule[Any]] = [
    _multiply_before_enlarging,
    _fold_batch_norm,
    _reduce_in_turns,
    _spell_scattered_norm,
    _multiply_computed_weights,
    _pool_as_mean,
    _for_floats(matmul_as_fully_connected, ops.MatMul),
    _for_floats(leave_to_broadcasting, ops.Binary),
    _for_floats(recognise_activation, ops.Binary),
]
