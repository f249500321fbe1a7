"""Functions that are no operators of their own, each defined once for every format that has it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from snugnet.ir import ops
from snugnet.ir.builder import Builder
from snugnet.ir.value import Value

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def standardised(make: Builder, x: Value, axes: Sequence[int], epsilon: float, centred: bool = True) -> Value:
    """`ops.Norm` by simpler operators. `passes.norms` makes it whole again."""
    x = make.binary("sub", x, make.reduce("mean", x, axes)) if centred else x
    variance = make.reduce("mean", make.binary("mul", x, x), axes)
    return make.binary("mul", x, make.unary("rsqrt", make.binary("add", variance, float(epsilon))))


def affine(make: Builder, x: Value, scale: Value | None, offset: Value | None) -> Value:
    x = x if scale is None else make.binary("mul", x, scale)
    return x if offset is None else make.binary("add", x, offset)


def channel_affine(make: Builder, x: Value, scale: Value | None, offset: Value | None) -> Value:
    """With one scale and offset for each index of axis 1."""
    column = (-1, *(1,) * (len(x.shape or ()) - 2))
    return affine(make, x, scale and make.reshape(scale, column), offset and make.reshape(offset, column))


def norm(make: Builder, x: Value, order: int, axes: Sequence[int], keep_dims: bool = True) -> Value:
    """Of order 1 or 2."""
    if order == 1:
        return make.reduce("sum", make.unary("abs", x), axes, keep_dims)
    return make.unary("sqrt", make.reduce("sum", make.binary("mul", x, x), axes, keep_dims))


def scaled_elu(make: Builder, x: Value, alpha: float, scale: float = 1, input_scale: float = 1) -> Value:
    """scale · x, or for a negative x scale · alpha · (exp(input_scale · x) − 1). SELU and CELU are such."""
    return make.scaled(make.unary("elu", make.scaled(x, input_scale), alpha * input_scale), scale / input_scale)


def celu(make: Builder, x: Value, alpha: float) -> Value:
    return scaled_elu(make, x, alpha, input_scale=1 / alpha)


def mish(make: Builder, x: Value) -> Value:
    return make.binary("mul", x, make.unary("tanh", make.unary("softplus", x)))


def softsign(make: Builder, x: Value) -> Value:
    return make.binary("div", x, make.binary("add", make.unary("abs", x), 1))


def space_to_batch(make: Builder, op: ops.SpaceToBatch) -> Value:
    """By a pad and a transposition. The sizes must be known."""
    count, x = len(op.blocks), op.input
    if any(map(any, op.padding)):
        widths = ((0, 0), *op.padding, *[(0, 0)] * (len(x.sizes) - count - 1))
        x = make.emit(ops.Pad([x], widths=widths, fill=x.real_zero))
    pairs = [size for pair in zip(op.output.sizes[1:], op.blocks, strict=False) for size in pair]
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return make.rearranged(x, (x.sizes[0], *pairs, math.prod(x.sizes[count + 1 :])), order, op.output.sizes)


def batch_to_space(make: Builder, op: ops.BatchToSpace) -> Value:
    """By a transposition and a slice. The sizes must be known."""
    count, batch = len(op.blocks), op.output.sizes[0]
    spatial, rest = op.input.sizes[1 : count + 1], op.input.sizes[count + 1 :]
    order = (count, *(axis for index in range(count) for axis in (count + 1 + index, index)), 2 * count + 1)
    grown = [size * block for size, block in zip(spatial, op.blocks, strict=True)]
    whole = make.rearranged(op.input, (*op.blocks, batch, *spatial, math.prod(rest)), order, (batch, *grown, *rest))
    return make.cut(
        whole, {axis: range(before, grown[axis - 1] - after) for axis, (before, after) in enumerate(op.crops, 1)}
    )
