"""Rules that merge float operators into the layer before them, or into one activation function.

They keep the real function and change only the order of float operations. Quantised tensors keep their bits.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from snugnet.ir import Array, Op, Quant, Value
from snugnet.ir.ops import Activation, BatchNorm, Binary, Conv, Expand, FullyConnected, MatMul, Tile, WeightLayout
from snugnet.passes.activations import recognise_activation
from snugnet.passes.clamps import fuse_activation
from snugnet.passes.constants import drop_identity
from snugnet.passes.engine import Editor, Outcome, Rule, rule
from snugnet.passes.operands import (
    Weighted,
    channel_axis,
    dequantised,
    real_constant,
    restored,
    stored_constant,
    unit_count,
    units_axis,
)

Affine = tuple[Array, Array]
"""The factor and the offset of each channel."""


@rule(MatMul)
def matmul_as_fully_connected(op: MatMul, edit: Editor) -> Outcome:
    left, right = op.inputs
    matrix = stored_constant(right)
    if matrix is None or matrix.array.ndim != 2 or not matrix.array.size or op.transpose_left or not left.shape:
        return None
    is_quantised = all(value.quant is not None for value in (left, right, op.output))
    if not (is_quantised or left.dtype.kind == right.dtype.kind == "f"):
        return None
    transposed = not op.transpose_right
    if matrix.quant is not None and matrix.quant.axis not in (None, int(transposed)):
        return None
    keep_dims = len(left.shape) != 2
    return edit.replace(op, FullyConnected(op.inputs, keep_dims=keep_dims, transposed=transposed, rounding=op.rounding))


@rule(Binary)
def leave_to_broadcasting(op: Binary, edit: Editor) -> Outcome:
    """Read a tensor before it is expanded to the other operand's shape, as in `x * gate.expand_as(x)`."""
    for position, (wide, other) in enumerate((op.inputs, op.inputs[::-1])):
        maker = wide.producer
        if not isinstance(maker, Expand | Tile) or maker.input.quant != wide.quant:
            continue
        narrow, whole = maker.input.type.open_shape, wide.type.open_shape
        if narrow is None or whole is None or None in whole or whole != other.type.open_shape:
            continue
        if all(size in (1, full) for size, full in zip(narrow[::-1], whole[::-1], strict=False)):
            return edit.update(op, inputs=[other, maker.input] if position else [maker.input, other])
    return None


@rule(Binary, BatchNorm)
def fold_into_layer(op: Op, edit: Editor) -> Outcome:
    """Move a batch norm, or arithmetic with one constant for each channel, into a layer's weights and bias."""
    if op.output.dtype.kind != "f":
        return None
    for position, source in enumerate(op.inputs[: 2 if isinstance(op, Binary) else 1]):
        layer = source.producer
        if not isinstance(layer, Weighted) or layer.activation is not Activation.NONE:
            continue
        if edit.only_reader(source) is not op or source.shape is None or not layer.weights.type.is_static:
            continue
        affine = _channel_affine(op, position, len(source.shape) + channel_axis(layer), unit_count(layer))
        if affine is not None and (operands := _scaled_operands(layer, affine, edit)):
            activation = op.fused_activation
            return edit.replace(op, layer.clone([layer.input, *operands], activation=activation))
    return None


def _channel_affine(op: Op, position: int, axis: int, channels: int) -> Affine | None:
    """What `op` does to its input at `position`, if it scales and shifts each index of `axis`."""
    if isinstance(op, BatchNorm):
        return _batch_norm_affine(op) if op.axis == axis else None
    assert isinstance(op, Binary)
    other, rank = real_constant(op.inputs[1 - position]), len(op.inputs[position].shape or ())
    if other is None or other.ndim > rank or other.size not in (1, channels):
        return None
    if other.size > 1 and ((1,) * (rank - other.ndim) + other.shape)[axis] != channels:
        return None
    values, ones, zeros = np.broadcast_to(other.reshape(-1), channels), np.ones(channels), np.zeros(channels)
    if op.function == "div":
        return (1 / values, zeros) if position == 0 and values.all() else None
    difference = (ones, -values) if position == 0 else (-ones, values)
    return {"add": (ones, values), "sub": difference, "mul": (values, zeros)}.get(op.function)


def _batch_norm_affine(op: BatchNorm) -> Affine | None:
    statistics = [found.reshape(-1) for value in op.inputs[1:] if (found := real_constant(value)) is not None]
    if len(statistics) < 4:
        return None
    scale, offset, mean, variance = statistics
    if not np.all(variance + op.epsilon > 0):
        return None
    factor = scale / np.sqrt(variance + op.epsilon)
    return factor, offset - mean * factor


def _scaled_operands(layer: Weighted, affine: Affine, edit: Editor) -> list[Value]:
    """The weights and the bias with `affine` applied, or nothing where that cannot be done."""
    factor, offset = affine
    weights, dtype = layer.weights, layer.output.dtype
    bias = np.zeros(len(factor)) if layer.bias is None else real_constant(layer.bias)
    if bias is None or not (np.isfinite(factor).all() and np.isfinite(offset).all()):
        return []
    if np.any(factor != 1):
        if weights.data is not None and weights.dtype.kind == "f":
            weights = edit.constant(weights.name, _scaled_weights(layer, factor).astype(weights.dtype))
        elif rescaled := _rescaled_weights(layer, factor):
            weights = restored(edit, weights, *rescaled)
        else:
            return []
    stem = f"{layer.output.name}_bias" if layer.bias is None else layer.bias.name
    return [weights, edit.constant(stem, (bias.reshape(-1) * factor + offset).astype(dtype))]


def _rescaled_weights(layer: Weighted, factor: Array) -> tuple[Array, Quant] | None:
    """Dequantised weights take the factor into their scales, and its sign into their stored values."""
    stored, axis = dequantised(layer.weights), units_axis(layer)
    if stored is None or stored.data is None or stored.q.axis not in (None, axis) or stored.sizes[axis] != len(factor):
        return None
    scales, zero_points = stored.q.broadcast(stored.data.ndim)
    signs = np.sign(factor).astype(np.int64).reshape([-1 if n == axis else 1 for n in range(stored.data.ndim)])
    data = (stored.data - zero_points) * signs + zero_points
    quant = Quant.of(scales.reshape(-1) * np.where(factor, np.abs(factor), 1), zero_points, axis)
    is_exact = np.array_equal(data.astype(stored.dtype), data) and all(0 < scale < math.inf for scale in quant.scales)
    return (data.astype(stored.dtype), quant) if is_exact else None


def _scaled_weights(layer: Weighted, factor: Array) -> Array:
    weights = layer.weights.array
    if not isinstance(layer, FullyConnected) and layer.weight_layout is WeightLayout.IOK:
        grouped = weights.reshape(layer.groups, -1, weights.shape[1], math.prod(weights.shape[2:]))
        return np.asarray(grouped * factor.reshape(layer.groups, 1, -1, 1)).reshape(weights.shape)
    return np.asarray(weights * factor.reshape([-1 if n == units_axis(layer) else 1 for n in range(weights.ndim)]))


@rule(BatchNorm)
def expand_batch_norm(op: BatchNorm, edit: Editor) -> Outcome:
    """A batch norm with no layer to join becomes a depthwise convolution, whose channels each get their own scale
    when it is quantised. Where the tensor is no image, it becomes a product and a sum."""
    affine, rank, stem = _batch_norm_affine(op), len(op.input.shape or ()), op.output.name
    if affine is None or not rank or op.input.dtype.kind != "f":
        return None
    factor, offset = (part.astype(op.input.dtype) for part in affine)
    if rank in (3, 4) and op.axis in (1, rank - 1):
        weights = edit.constant(f"{stem}_factor", factor.reshape(-1, *(1,) * (rank - 1)))
        operands = [op.input, weights, edit.constant(f"{stem}_offset", offset)]
        strides, last = (1,) * (rank - 2), op.axis != 1
        conv = Conv(operands, strides=strides, groups=len(factor), channels_last=last, rounding=op.rounding)
        return edit.replace(op, conv)
    shape = (-1,) + (1,) * (rank - 1 - op.axis)
    factors = edit.constant(f"{stem}_factor", factor.reshape(shape))
    offsets = edit.constant(f"{stem}_offset", offset.reshape(shape))
    scaled = edit.emit(Binary([op.input, factors], function="mul", rounding=op.rounding), f"{stem}_scaled")
    return edit.replace(op, Binary([scaled, offsets], function="add", rounding=op.rounding))


FUSION_RULES: list[Rule[Any]] = [
    drop_identity,
    matmul_as_fully_connected,
    leave_to_broadcasting,
    recognise_activation,
    fold_into_layer,
    expand_batch_norm,
    fuse_activation,
]
