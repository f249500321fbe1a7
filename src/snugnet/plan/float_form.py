"""The rules that bring float operators into the forms that have the fastest kernels."""

from __future__ import annotations

from typing import Any

from snugnet.ir import ops
from snugnet.passes.activations import recognise_activation
from snugnet.passes.engine import Editor, Outcome, Rule, rule
from snugnet.passes.fusion import fold_into_layer, leave_to_broadcasting, matmul_as_fully_connected
from snugnet.passes.spelling.axes import reduce_adjacent_axes
from snugnet.plan.kinds import has_float_kernel, is_float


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


@rule(ops.MatMul)
def _turn_left_operand(op: ops.MatMul, edit: Editor) -> Outcome:
    """The kernel reads the left operand's rows in place."""
    rank = op.input.type.rank
    if not is_float(op) or not op.transpose_left or rank is None:
        return None
    make = edit.builder(op)
    left = op.input if rank < 2 else make.transpose(op.input, (*range(rank - 2), rank - 1, rank - 2))
    return make.finish(make.emit(op.clone([left, op.inputs[1]], transpose_left=False)))


@rule(ops.FullyConnected)
def _multiply_computed_weights(op: ops.FullyConnected, edit: Editor) -> Outcome:
    if not is_float(op) or has_float_kernel(op) or not op.weights.type.is_static or op.input.shape is None:
        return None
    make, depth = edit.builder(op), op.weights.sizes[not op.transposed]
    rows = op.input if op.keep_dims else make.reshape(op.input, (-1, depth))
    result = make.emit(ops.MatMul([rows, op.weights], transpose_right=not op.transposed))
    if op.bias is not None:
        result = make.binary("add", result, make.reshape(op.bias, (-1,)))
    is_clamped = op.activation is not ops.Activation.NONE
    return make.finish(make.unary("clip", result, *op.activation.bounds) if is_clamped else result)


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


FLOAT_RULES: list[Rule[Any]] = [
    _fold_batch_norm,
    _turn_left_operand,
    _multiply_computed_weights,
    _pool_as_mean,
    _for_floats(matmul_as_fully_connected, ops.MatMul),
    _for_floats(leave_to_broadcasting, ops.Binary),
    _for_floats(recognise_activation, ops.Binary),
    _for_floats(reduce_adjacent_axes, ops.Reduce),
]
