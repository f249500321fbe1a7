"""Convolutions, pools and matrix products."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes
from snugnet.formats.tflite.entry import Entry, integers, require
from snugnet.formats.tflite.node import Node
from snugnet.formats.tflite.tables import Table
from snugnet.formats.tflite.vocabulary import (
    ACTIVATIONS,
    SAME,
    TYPE_CODES,
    VALID,
)
from snugnet.ir import Array, Dim, Op, Quant, Value, ops
from snugnet.ir.ops import Same, WeightLayout
from snugnet.ir.ops.window import same_pads

_WEIGHT_TYPES = {"int8": ("int8",), "uint8": ("uint8",), "int16": ("int8", "int16")}


def _window(node: Node, axes: str = "hw") -> dict[str, Any]:
    return {
        "strides": node.spatial("stride_{}", axes),
        "dilations": node.spatial("dilation_{}_factor", axes) if "dilation_w_factor" in node.options else (),
        "padding": ops.Same.UPPER if node.is_same else (),
        "activation": node.activation,
    }


def _check_accumulator(node: Node, x: Value, has_bias: bool) -> None:
    narrow = node.options["quantized_bias_type"] == TYPE_CODES[np.dtype(np.int32)]
    if narrow and x.dtype == np.int16 and not has_bias:
        raise UnsupportedError("it asks for a 32-bit sum of 16-bit inputs and has no bias")


def _check_weights(weights: Value) -> None:
    if weights.dtype == np.int8 and weights.quant and any(weights.quant.zero_points):
        raise UnsupportedError("its int8 weights have a zero point, which runtimes refuse or ignore")


def _groups(node: Node, depth: Any) -> int:
    channels = node.shape(0, rank=4)[3]
    return max(channels // depth, 1) if isinstance(channels, int) and isinstance(depth, int) and depth else 1


@decodes("CONV_2D", inputs=(2, 3))
def _decode_conv(node: Node) -> Op:
    _check_accumulator(node, node.inputs[0], len(node.inputs) > 2)
    _check_weights(node.inputs[1])
    return ops.Conv(list(node.inputs), groups=_groups(node, node.shape(1, rank=4)[3]), **_window(node))


@decodes("DEPTHWISE_CONV_2D", inputs=(2, 3))
def _decode_depthwise_conv(node: Node) -> Op:
    _check_weights(node.inputs[1])
    # Runtimes take the depth multiplier from the shapes, and some files have a wrong one in their options.
    return ops.Conv(list(node.inputs), groups=_groups(node, 1), weight_layout=ops.WeightLayout.IKO, **_window(node))


@decodes("CONV_3D", inputs=(2, 3))
def _decode_conv_3d(node: Node) -> Op:
    return ops.Conv(list(node.inputs), weight_layout=ops.WeightLayout.KIO, **_window(node, "dhw"))


@decodes("TRANSPOSE_CONV", inputs=(3, 4), needs=(0,))
def _decode_transpose_conv(node: Node) -> Op:
    _, weights, x, *bias = node.inputs
    _check_accumulator(node, x, bool(bias))
    _check_weights(weights)
    strides = node.spatial("stride_{}")
    if min(strides) < 1:
        node.fail(f"strides {list(strides)} must be positive")
    crops, extras = [], []
    shapes = (node.shape(2, rank=4), node.shape(1, rank=4), node.integers(0, 4))
    for stride, size, taps, wanted in zip(strides, *(shape[1:3] for shape in shapes), strict=True):
        if not (isinstance(size, int) and isinstance(taps, int) and isinstance(wanted, int)):
            raise UnsupportedError("its output has a fixed size and its input has none")
        before = same_pads(wanted, taps, stride)[0] if node.is_same else 0
        surplus = (size - 1) * stride + taps - before - wanted
        crops.append((before, max(surplus, 0)))
        extras.append(max(-surplus, 0))
    return ops.ConvTranspose(
        [x, weights, *bias],
        strides=strides,
        padding=tuple(crops),
        output_padding=tuple(extras),
        activation=node.activation,
    )


@decodes("AVERAGE_POOL_2D", "MAX_POOL_2D", options="Pool2DOptions")
def _decode_pool(node: Node) -> Op:
    pool = ops.MaxPool if node.name == "MAX_POOL_2D" else ops.AveragePool
    window = (node.options["filter_height"], node.options["filter_width"])
    return pool(list(node.inputs), window=window, **_window(node))


@decodes("FULLY_CONNECTED", inputs=(2, 3))
def _decode_fully_connected(node: Node) -> Op:
    if node.options["weights_format"] or node.options["quant_spec"] is not None:
        raise UnsupportedError("its weights are in a special format")
    _check_accumulator(node, node.inputs[0], len(node.inputs) > 2)
    keep_dims = bool(node.options["keep_num_dims"])
    return ops.FullyConnected(
        list(node.inputs), keep_dims=keep_dims, activation=node.activation, asymmetric_inputs=_is_asymmetric(node)
    )


def _is_asymmetric(node: Node) -> bool:
    """Converters set the option on layers that are not hybrid too."""
    is_hybrid = node.inputs[0].dtype.kind == "f" != node.inputs[1].dtype.kind
    return is_hybrid and bool(node.options["asymmetric_quantize_inputs"])


def _input_options(op: ops.FullyConnected | ops.MatMul) -> Table:
    return {"asymmetric_quantize_inputs": True} if op.asymmetric_inputs else {}


@decodes("BATCH_MATMUL", inputs=2, options="BatchMatMulOptions")
def _decode_batch_matmul(node: Node) -> Op:
    left, right = bool(node.options["adj_x"]), bool(node.options["adj_y"])
    return ops.MatMul(
        list(node.inputs), transpose_left=left, transpose_right=right, asymmetric_inputs=_is_asymmetric(node)
    )


@encodes(ops.MatMul)
def _encode_matmul(op: ops.MatMul) -> Entry:
    require(all((value.type.rank or 0) >= 2 for value in op.inputs), "TFLite's BATCH_MATMUL takes no vectors")
    return Entry(
        "BATCH_MATMUL", op.inputs, {"adj_x": op.transpose_left, "adj_y": op.transpose_right} | _input_options(op)
    )


@encodes(ops.Conv)
def _encode_conv(op: ops.Conv) -> Entry:
    rank = len(op.strides)
    require(rank in (2, 3), f"TFLite has no {rank}-D convolution")
    axes = "dhw"[-rank:]
    options = _window_options(op, axes) | _by_axis("dilation_{}_factor", axes, op.dilations)
    options["padding"] = padding_code(op)
    if rank == 3:
        require(op.groups == 1 and op.input.quant is None, "TFLite's 3-D convolution is float and has no groups")
        return Entry("CONV_3D", _convolution_operands(op, WeightLayout.KIO), options)
    if op.is_depthwise:
        options["depth_multiplier"] = op.filter_shape[0] // op.groups
        return Entry("DEPTHWISE_CONV_2D", _convolution_operands(op, WeightLayout.IKO), options)
    return Entry("CONV_2D", _convolution_operands(op, WeightLayout.OKI), options)


@encodes(ops.ConvTranspose)
def _encode_conv_transpose(op: ops.ConvTranspose) -> Entry:
    require(op.dilations == (1, 1) and op.groups == 1, "TFLite's transposed convolution is 2-D, dense and ungrouped")
    options = _window_options(op, "hw")
    require(op.input.type.is_static and op.output.type.is_static, "its sizes are not fixed")
    assert not isinstance(op.padding, Same)
    same = valid = True
    sizes = (op.input.sizes[1:3], op.output.sizes[1:3])
    for size, result, taps, stride, (before, _) in zip(*sizes, op.kernel, op.strides, op.padding, strict=True):
        # The pads are those of the convolution that leads from the output back to the input.
        same &= -(-result // stride) == size and same_pads(result, taps, stride)[0] == before
        valid &= (result - taps) // stride + 1 == size and before == 0
    require(same or valid, f"its pads {list(op.padding)} are neither SAME nor VALID")
    x, weights, bias = _convolution_operands(op, WeightLayout.OKI)
    options["padding"] = SAME if same else VALID
    return Entry("TRANSPOSE_CONV", [integers(op.output.sizes), weights, x, bias], options)


@encodes(ops.Pool)
def _encode_pool(op: ops.Pool) -> Entry:
    require(op.dilations == (1, 1), "TFLite's pools are 2-D and not dilated")
    options = _window_options(op, "hw") | {"filter_height": op.window[0], "filter_width": op.window[1]}
    options["padding"] = padding_code(op)
    return Entry("MAX_POOL_2D" if isinstance(op, ops.MaxPool) else "AVERAGE_POOL_2D", op.inputs, options)


@encodes(ops.FullyConnected)
def _encode_fully_connected(op: ops.FullyConnected) -> Entry:
    _check_types(op)
    weights = _rearranged(op.weights, op.weights.array.T, 1, 0) if op.transposed else op.weights
    options = {"fused_activation_function": ACTIVATIONS.index(op.activation), "keep_num_dims": op.keep_dims}
    return Entry("FULLY_CONNECTED", [op.input, weights, op.bias and _bias(op, 0)], options | _input_options(op))


def padding_code(op: ops.Windowed) -> int:
    """SAME or VALID, whichever reads the same cells as the operator's padding at every size that its input may have."""
    shape = op.input.type.open_shape
    sizes = (None,) * len(op.strides) if shape is None else op.split(shape)[1]
    same, valid = map(all, zip(*(_axis_modes(op, axis, size) for axis, size in enumerate(sizes)), strict=True))
    counts_pads = isinstance(op, ops.Pool) and op.count_pads
    if same and not counts_pads and (op.padding is Same.UPPER or not valid):
        return SAME
    if valid:
        return VALID
    require(not same, "TFLite's pools leave their padding out")
    shown = op.padding if isinstance(op.padding, Same) else list(op.padding)
    raise UnsupportedError(f"its pads {shown} are neither SAME nor VALID")


def _axis_modes(op: ops.Windowed, axis: int, size: Dim) -> tuple[bool, bool]:
    """Whether SAME, and whether VALID, does on one axis."""
    span, stride = op.spans[axis], op.strides[axis]
    rounds_up = isinstance(op, ops.Pool) and op.ceil_mode
    if isinstance(size, int):
        count = op.output_sizes([size if each == axis else None for each in range(len(op.strides))], rounds_up)[axis]
        before = same_pads(size, span, stride, op.padding)[0] if isinstance(op.padding, Same) else op.padding[axis][0]
        same = (before, count) == (same_pads(size, span, stride)[0], -(-size // stride))
        return same, (before, count) == (0, (size - span) // stride + 1)
    if isinstance(op.padding, Same):
        return op.padding is Same.UPPER or span == 1 or (stride == 1 and span % 2 == 1), span == 1
    valid = op.padding[axis] == (0, 0) and (stride == 1 or span == 1 or not rounds_up)
    return (stride == 1 or span == 1) and op.padding[axis] == same_pads(1, span, 1), valid


def _by_axis(pattern: str, axes: str, numbers: tuple[int, ...]) -> Table:
    return {pattern.format(axis): number for axis, number in zip(axes, numbers, strict=True)}


def _window_options(op: ops.Windowed, axes: str) -> Table:
    require(op.channels_last, "TFLite has its channels last")
    return _by_axis("stride_{}", axes, op.strides) | {"fused_activation_function": ACTIVATIONS.index(op.activation)}


def _check_types(op: ops.Convolution | ops.FullyConnected) -> None:
    x, weights, y = op.input, op.weights, op.output
    if x.dtype.kind == "f":
        return
    require(x.quant and weights.quant and y.quant, "TFLite needs a scale on its input, its weights and its output")
    suits = weights.dtype.name in _WEIGHT_TYPES.get(x.dtype.name, ())
    widens = isinstance(op, ops.FullyConnected) and y.dtype == np.int16
    require(suits and (y.dtype == x.dtype or widens), f"TFLite has no {x.dtype} × {weights.dtype} → {y.dtype} form")
    require(weights.dtype != np.uint8 or weights.q.per_tensor, "TFLite's uint8 weights have a single scale")


def _convolution_operands(op: ops.Convolution, layout: WeightLayout) -> list[Value]:
    _check_types(op)
    weights = op.weights
    shifted = weights.dtype == np.int8 and weights.quant and any(weights.quant.zero_points)
    require(not shifted, "TFLite's int8 weights have no zero point")
    if op.weight_layout is not layout:
        rank = len(weights.sizes)
        order = layout.order(rank)
        stored = op.filters().transpose(np.argsort(order))
        weights = _rearranged(weights, stored, op.weight_layout.order(rank)[0], order[0])
    # Runtimes refuse a convolution without a bias, or crash on it.
    return [op.input, weights, _bias(op, op.filter_shape[0])]


def _rearranged(weights: Value, stored: Array, old_axis: int, new_axis: int) -> Value:
    quant = weights.quant
    if quant is not None and not quant.per_tensor:
        require(quant.axis == old_axis, "its weights' scales do not lie along the output channels")
        quant = replace(quant, axis=new_axis)
    return Value.constant(weights.name, stored, quant)


def _bias(op: ops.Convolution | ops.FullyConnected, channels: int) -> Value:
    """The bias as a vector with the scale of the sums, which runtimes check. Zeros where there is none."""
    bias, quantised = op.bias, op.input.quant is not None
    if bias is not None and (bias.data is None or (bias.data.ndim == 1 and (bias.quant or not quantised))):
        return bias
    quant = Quant.of(np.multiply(op.weights.q.scales, op.input.q.scale), axis=0) if quantised else None
    if bias is not None:
        return Value.constant(bias.name, bias.array.reshape(-1), quant)
    dtype = op.input.dtype if not quantised else np.int64 if op.input.dtype == np.int16 else np.int32
    return Value.constant(f"{op.output.name}/bias", np.zeros(channels, dtype), quant)
