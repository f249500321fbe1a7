"""Constant operands, plain or behind a Dequantize, and the arrangement of a layer's weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from snugnet.ir import Array, Quant, Value
from snugnet.ir.ops import Convolution, Dequantize, FullyConnected, WeightLayout
from snugnet.passes.engine import Editor
from snugnet.reference.parameters import weight_scales

Weighted = Convolution | FullyConnected
"""An operator with weights and an optional bias."""


def dequantised(value: Value) -> Value | None:
    """The quantised tensor of which `value` is the float form."""
    op = value.producer
    return op.input if isinstance(op, Dequantize) and op.input.quant is not None else None


def stored_constant(value: Value) -> Value | None:
    """The constant that `value` is, or that it is dequantised from."""
    stored = value.producer.input if isinstance(value.producer, Dequantize) else value
    return stored if stored.data is not None else None


def real_constant(value: Value) -> Array | None:
    """The real numbers, as float64, of a constant that may be quantised or behind a Dequantize."""
    stored = stored_constant(value)
    if stored is None:
        return None
    if stored.quant is None:
        return stored.array.astype(np.float64)
    scales, zero_points = stored.quant.broadcast(stored.array.ndim)
    with np.errstate(invalid="ignore"):
        return np.asarray((stored.array - zero_points) * scales.astype(np.float64))


def restored(edit: Editor, value: Value, data: Array, quant: Quant | None) -> Value:
    """A constant like `value`, behind a Dequantize if that is, which stores other data."""
    if value.producer is None:
        return edit.constant(value.name, data, quant)
    stored = edit.constant(value.producer.input.name, data, quant)
    return edit.emit(value.producer.clone([stored], name=""), value.name, dtype=value.dtype)


def reordered_along(constant: Value, places: Array, axis: int) -> tuple[Array, Quant | None]:
    """The data and the quantisation of a constant, with the entries of one axis taken from these places."""
    quant = constant.quant
    if quant is not None and quant.axis == axis:
        quant = picked_quant(quant, places, axis)
    return constant.array.take(places, axis), quant


def picked_quant(quant: Quant | None, channels: Array, axis: int) -> Quant | None:
    """The quantisation of these channels, once they lie along `axis`."""
    if quant is None or quant.per_tensor:
        return quant
    picked = Quant.of(np.take(quant.scales, channels), np.take(quant.zero_points, channels), axis)
    return replace(picked, bits=quant.bits)


def transposed_quant(quant: Quant | None, order: Sequence[int], rank: int | None = None) -> Quant | None:
    """The quantisation of a tensor of `rank` axes, once it has leading axes added and is transposed by `order`."""
    if quant is None or quant.axis is None:
        return quant
    return replace(quant, axis=order.index(quant.axis + len(order) - (len(order) if rank is None else rank)))


def transposed_constant(edit: Editor, value: Value, order: Sequence[int]) -> Value:
    """A stored constant, broadcast to the rank of `order` and transposed."""
    stored = stored_constant(value)
    assert stored is not None
    data = stored.array.reshape((1,) * (len(order) - stored.array.ndim) + stored.array.shape)
    quant = transposed_quant(stored.quant, order, stored.array.ndim)
    return restored(edit, value, np.ascontiguousarray(data.transpose(order)), quant)


def units_axis(layer: Weighted) -> int:
    """The axis of the weights along which the output channels lie."""
    if isinstance(layer, FullyConnected):
        return int(layer.transposed)
    return layer.weight_layout.order(len(layer.strides) + 2)[0]


def unit_count(layer: Weighted) -> int:
    return layer.filter_shape[0] if isinstance(layer, Convolution) else layer.weights.sizes[units_axis(layer)]


def channel_axis(layer: Weighted) -> int:
    """The axis of the output along which its channels lie, counted from the end."""
    return -1 if isinstance(layer, FullyConnected) or layer.channels_last else -1 - len(layer.strides)


def weights_in_layout(edit: Editor, conv: Convolution, layout: WeightLayout) -> Value:
    """The stored constant weights of `conv` in another layout. Their scales, if many, must be its channels'."""
    stored = stored_constant(conv.weights)
    assert stored is not None
    filters = conv.filters(stored.array)
    order = layout.order(filters.ndim)
    quant = stored.quant
    if layout is WeightLayout.IOK:
        grouped = filters.reshape(conv.groups, -1, *filters.shape[1:])
        data = np.moveaxis(grouped, -1, 1).reshape(-1, *grouped.shape[1:-1])
    else:
        data = filters.transpose(np.argsort(order))
    if quant is not None and not quant.per_tensor:
        scales = weight_scales(conv.clone([conv.input, stored]))
        assert scales is not None
        # An IOK tensor has a scale for each group, or one list that its groups share.
        spread = np.repeat if quant.axis == 0 else np.tile
        quant = Quant.of(scales, spread(quant.zero_points, len(filters) // len(quant.scales)), order[0])
    return restored(edit, conv.weights, np.ascontiguousarray(data), quant)
