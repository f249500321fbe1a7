"""Each TFLite operator that the IR models, as an operator of the IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.node import Node
from snugnet.formats.tflite.vocabulary import BINARY, DETECTION, MIRROR_MODES, REDUCTIONS, TYPE_CODES, UNARY
from snugnet.ir import Op, Value, ops
from snugnet.ir.ops.movement import Range
from snugnet.ir.ops.window import same_pads
from snugnet.record import Record

Decode = Callable[[Node], Op]


class Decoder(Record):
    """It takes from `least` to `most` inputs, of which those at `needs` become attributes."""

    decode: Decode
    least: int
    most: int | None
    needs: tuple[int, ...]


DECODERS: dict[str, Decoder] = {}


def _decodes(
    *names: str, inputs: int | tuple[int, int | None] = 1, needs: tuple[int, ...] = ()
) -> Callable[[Decode], Decode]:
    least, most = (inputs, inputs) if isinstance(inputs, int) else inputs

    def register(decode: Decode) -> Decode:
        DECODERS.update(dict.fromkeys(names, Decoder(decode, least, most, needs)))
        return decode

    return register


def bind(node: Node, inputs: Sequence[Value]) -> Op:
    """The operator that `node` is on these inputs."""
    return DECODERS[node.name].decode(replace(node, inputs=inputs))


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


@_decodes("CONV_2D", inputs=(2, 3))
def _conv(node: Node) -> Op:
    _check_accumulator(node, node.inputs[0], len(node.inputs) > 2)
    _check_weights(node.inputs[1])
    return ops.Conv(list(node.inputs), groups=_groups(node, node.shape(1, rank=4)[3]), **_window(node))


@_decodes("DEPTHWISE_CONV_2D", inputs=(2, 3))
def _depthwise_conv(node: Node) -> Op:
    _check_weights(node.inputs[1])
    # Runtimes take the depth multiplier from the shapes, and some files have a wrong one in their options.
    return ops.Conv(list(node.inputs), groups=_groups(node, 1), weight_layout=ops.WeightLayout.IKO, **_window(node))


@_decodes("CONV_3D", inputs=(2, 3))
def _conv_3d(node: Node) -> Op:
    return ops.Conv(list(node.inputs), weight_layout=ops.WeightLayout.KIO, **_window(node, "dhw"))


@_decodes("TRANSPOSE_CONV", inputs=(3, 4), needs=(0,))
def _transpose_conv(node: Node) -> Op:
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


@_decodes("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(node: Node) -> Op:
    pool = ops.MaxPool if node.name == "MAX_POOL_2D" else ops.AveragePool
    window = (node.options["filter_height"], node.options["filter_width"])
    return pool(list(node.inputs), window=window, **_window(node))


@_decodes("FULLY_CONNECTED", inputs=(2, 3))
def _fully_connected(node: Node) -> Op:
    if node.options["weights_format"] or node.options["quant_spec"] is not None:
        raise UnsupportedError("its weights are in a special format")
    _check_accumulator(node, node.inputs[0], len(node.inputs) > 2)
    keep_dims = bool(node.options["keep_num_dims"])
    return ops.FullyConnected(list(node.inputs), keep_dims=keep_dims, activation=node.activation)


@_decodes("BATCH_MATMUL", inputs=2)
def _batch_matmul(node: Node) -> Op:
    left, right = bool(node.options["adj_x"]), bool(node.options["adj_y"])
    return ops.MatMul(list(node.inputs), transpose_left=left, transpose_right=right)


@_decodes(*UNARY)
def _unary(node: Node) -> Op:
    return ops.Unary(list(node.inputs), function=UNARY[node.name])


@_decodes("LEAKY_RELU")
def _leaky_relu(node: Node) -> Op:
    return ops.Unary(list(node.inputs), function="leaky_relu", alpha=node.options["alpha"])


@_decodes("ELU")
def _elu(node: Node) -> Op:
    return ops.Unary(list(node.inputs), function="elu", alpha=1.0)


@_decodes("GELU")
def _gelu(node: Node) -> Op:
    return ops.Unary(list(node.inputs), function="gelu_tanh" if node.options["approximate"] else "gelu")


@_decodes(*BINARY, inputs=2)
def _binary(node: Node) -> Op:
    return ops.Binary(list(node.inputs), function=BINARY[node.name], activation=node.activation)


@_decodes("SELECT", "SELECT_V2", inputs=3)
def _select(node: Node) -> Op:
    if node.name == "SELECT" and len(node.shape(0)) == 1 < len(node.shape(1)):
        raise UnsupportedError("its condition chooses whole rows")
    return ops.Select(list(node.inputs))


_WITHOUT_ATTRIBUTES: dict[str, type[Op]] = {
    "CAST": ops.Cast,
    # The reader has already made the constant dense.
    "DENSIFY": ops.Identity,
    "DEQUANTIZE": ops.Dequantize,
    "QUANTIZE": ops.Quantize,
    "SHAPE": ops.ShapeOf,
}


@_decodes(*_WITHOUT_ATTRIBUTES)
def _plain(node: Node) -> Op:
    return _WITHOUT_ATTRIBUTES[node.name](list(node.inputs))


@_decodes("SOFTMAX", "LOG_SOFTMAX")
def _softmax(node: Node) -> Op:
    beta = float(node.options.get("beta", 1.0))
    return ops.Softmax(list(node.inputs), axis=node.axis(-1), beta=beta, log=node.name == "LOG_SOFTMAX")


@_decodes(*REDUCTIONS, inputs=2, needs=(1,))
def _reduce(node: Node) -> Op:
    axes, keep_dims = node.axes(node.integers(1)), bool(node.options["keep_dims"])
    return ops.Reduce([node.inputs[0]], function=REDUCTIONS[node.name], axes=axes, keep_dims=keep_dims)


@_decodes("ARG_MAX", "ARG_MIN", inputs=2, needs=(1,))
def _arg_reduce(node: Node) -> Op:
    axis = node.axis(node.integers(1, 1)[0])
    return ops.ArgReduce([node.inputs[0]], function="max" if node.name == "ARG_MAX" else "min", axis=axis)


@_decodes("PAD", "PADV2", inputs=(2, 3), needs=(1, 2))
def _pad(node: Node) -> Op:
    quant = node.results[0].quant
    fill = node.scalar(2) if len(node.inputs) > 2 else quant.zero_points[0] if quant else 0
    return ops.Pad([node.inputs[0]], widths=node.pairs(1, len(node.shape())), fill=fill)


@_decodes("MIRROR_PAD", inputs=2, needs=(1,))
def _mirror_pad(node: Node) -> Op:
    if node.options["mode"] not in range(len(MIRROR_MODES)):
        node.fail("its mode is neither REFLECT nor SYMMETRIC")
    return ops.Pad([node.inputs[0]], widths=node.pairs(1, len(node.shape())), mode=MIRROR_MODES[node.options["mode"]])


@_decodes("RESHAPE", inputs=(1, 2), needs=(1,))
def _reshape(node: Node) -> Op:
    if len(node.inputs) > 1 and len(node.shape(1)) == 1 and node.inputs[1].dtype == np.int32:
        return ops.Reshape([node.inputs[0]], shape=node.integers(1))
    shape = node.options["new_shape"]
    # TFLite Micro reads only the output's shape, so files made for it may give no other.
    if shape is None and node.results[0].is_static:
        shape = node.results[0].shape
    # Old files write a scalar's shape as [0].
    return ops.Reshape([node.inputs[0]], shape=() if shape in (None, (0,)) else shape)


@_decodes("SQUEEZE")
def _squeeze(node: Node) -> Op:
    return ops.Squeeze(list(node.inputs), axes=node.axes(node.options["squeeze_dims"] or ()) or None)


@_decodes("EXPAND_DIMS", inputs=2, needs=(1,))
def _expand_dims(node: Node) -> Op:
    return ops.Unsqueeze([node.inputs[0]], axes=(node.axis(node.integers(1, 1)[0], added=1),))


@_decodes("TRANSPOSE", inputs=2, needs=(1,))
def _transpose(node: Node) -> Op:
    return ops.Transpose([node.inputs[0]], order=tuple(map(node.axis, node.integers(1))))


@_decodes("CONCATENATION", inputs=(1, None))
def _concatenation(node: Node) -> Op:
    return ops.Concat(list(node.inputs), axis=node.axis(node.options["axis"]), activation=node.activation)


@_decodes("PACK", inputs=(1, None))
def _pack(node: Node) -> Op:
    return ops.Stack(list(node.inputs), axis=node.axis(node.options["axis"], added=1))


@_decodes("UNPACK")
def _unpack(node: Node) -> Op:
    return ops.Split(list(node.inputs), axis=node.axis(node.options["axis"]), parts=len(node.results), squeeze=True)


@_decodes("SPLIT", inputs=2, needs=(0,))
def _split(node: Node) -> Op:
    axis, parts = node.axis(node.integers(0, 1)[0], position=1), len(node.results)
    size = node.shape(1)[axis]
    if isinstance(size, int) and size % parts:
        node.fail(f"cannot split an axis of {size} into {parts} equal parts")
    return ops.Split([node.inputs[1]], axis=axis, parts=parts)


@_decodes("SPLIT_V", inputs=3, needs=(1, 2))
def _split_v(node: Node) -> Op:
    axis, parts = node.axis(node.integers(2, 1)[0]), node.integers(1, len(node.results))
    if parts.count(-1) == 1:
        size = node.shape()[axis]
        if not isinstance(size, int):
            raise UnsupportedError("one part takes the rest of an axis whose size is not known")
        rest = size - sum(parts) - 1
        parts = tuple(rest if part == -1 else part for part in parts)
    return ops.Split([node.inputs[0]], axis=axis, parts=parts)


@_decodes("SLICE", inputs=3, needs=(1, 2))
def _slice(node: Node) -> Op:
    shape = node.shape()
    ranges: list[Range] = []
    for size, start, length in zip(shape, node.integers(1, len(shape)), node.integers(2, len(shape)), strict=True):
        if start < 0 or length < -1 or (isinstance(size, int) and start + max(length, 0) > size):
            node.fail(f"it cannot take {length} cells from cell {start} of an axis of {size}")
        ranges.append((start, None if length == -1 else start + length, 1))
    return ops.Slice([node.inputs[0]], ranges=tuple(ranges))


@_decodes("STRIDED_SLICE", inputs=4, needs=(1, 2, 3))
def _strided_slice(node: Node) -> Op:
    starts = node.integers(1)
    stops, steps = node.integers(2, len(starts)), node.integers(3, len(starts))

    def marked(mask: str, entry: int) -> bool:
        return bool(node.options[f"{mask}_mask"] >> entry & 1)

    rank = len(node.shape())
    named = sum(not marked("ellipsis", entry) and not marked("new_axis", entry) for entry in range(len(starts)))
    whole: Range = (None, None, 1)
    ranges: list[Range] = []
    squeeze: list[int] = []
    unsqueeze: list[int] = []
    for entry, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if marked("ellipsis", entry):
            ranges += [whole] * (rank - named)
        elif marked("new_axis", entry):
            unsqueeze.append(len(ranges) - len(squeeze) + len(unsqueeze))
        elif marked("shrink_axis", entry):
            cell = start if not marked("begin", entry) else 0 if step > 0 else -1
            squeeze.append(len(ranges))
            ranges.append((cell, cell + 1 or None, 1))
        else:
            stop += start if node.options["offset"] else 0
            ranges.append((None if marked("begin", entry) else start, None if marked("end", entry) else stop, step))
    ranges += [whole] * (rank - len(ranges))
    return ops.Slice([node.inputs[0]], ranges=tuple(ranges), squeeze=tuple(squeeze), unsqueeze=tuple(unsqueeze))


@_decodes("REVERSE_V2", inputs=2, needs=(1,))
def _reverse(node: Node) -> Op:
    axes = node.axes(node.integers(1))
    ranges = tuple((None, None, -1 if axis in axes else 1) for axis in range(len(node.shape())))
    return ops.Slice([node.inputs[0]], ranges=ranges)


@_decodes("GATHER", inputs=2)
def _gather(node: Node) -> Op:
    batch_dims = node.options["batch_dims"]
    batch_dims += len(node.shape(1)) if batch_dims < 0 else 0
    return ops.Gather(list(node.inputs), axis=node.axis(node.options["axis"]), batch_dims=batch_dims)


@_decodes("GATHER_ND", inputs=2)
def _gather_nd(node: Node) -> Op:
    return ops.GatherNd(list(node.inputs))


@_decodes("TILE", inputs=2, needs=(1,))
def _tile(node: Node) -> Op:
    return ops.Tile([node.inputs[0]], repeats=node.integers(1))


@_decodes("BROADCAST_TO", inputs=2, needs=(1,))
def _broadcast_to(node: Node) -> Op:
    return ops.Expand([node.inputs[0]], shape=node.integers(1))


@_decodes("FILL", inputs=2, needs=(0, 1))
def _fill(node: Node) -> Op:
    return ops.Fill([], shape=node.integers(0), value=node.scalar(1))


@_decodes("RANGE", inputs=3, needs=(0, 1, 2))
def _range(node: Node) -> Op:
    if node.results[0].dtype.kind != "i":
        raise UnsupportedError("it counts in floating point")
    start, stop, step = (node.integers(position, 1)[0] for position in range(3))
    if step == 0:
        node.fail("its step is 0")
    return ops.Fill([], shape=(max(-((start - stop) // step), 0),), value=start, step=step)


@_decodes("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", inputs=2, needs=(1,))
def _resize(node: Node) -> Op:
    corners, centres = node.options["align_corners"], node.options["half_pixel_centers"]
    if corners and centres:
        raise UnsupportedError("it sets both align_corners and half_pixel_centers")
    return ops.Resize(
        [node.inputs[0]],
        mode="linear" if node.name == "RESIZE_BILINEAR" else "nearest",
        sizes=node.integers(1, 2),
        coordinates="align_corners" if corners else "half_pixel" if centres else "asymmetric",
    )


@_decodes("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _depth_and_space(node: Node) -> Op:
    move = ops.DepthToSpace if node.name == "DEPTH_TO_SPACE" else ops.SpaceToDepth
    return move(list(node.inputs), block=node.options["block_size"])


@_decodes("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", inputs=3, needs=(1, 2))
def _batch_and_space(node: Node) -> Op:
    blocks = node.integers(1)
    edges = node.pairs(2, len(blocks))
    if node.name == "SPACE_TO_BATCH_ND":
        return ops.SpaceToBatch([node.inputs[0]], blocks=blocks, padding=edges)
    return ops.BatchToSpace([node.inputs[0]], blocks=blocks, crops=edges)


@_decodes(DETECTION, inputs=3)
def _detection(node: Node) -> Op:
    def number(key: str, default: float | None = None) -> float:
        value = node.options.get(key, default)
        if not isinstance(value, int | float) or not math.isfinite(value):
            node.fail(f"its option {key!r} is missing or is not a number")
        return value

    return ops.DetectionPostProcess(
        list(node.inputs),
        max_detections=int(number("max_detections")),
        classes=int(number("num_classes")),
        score_threshold=number("nms_score_threshold"),
        iou_threshold=number("nms_iou_threshold"),
        box_scales=tuple(number(f"{axis}_scale") for axis in "yxhw"),
        classes_per_detection=int(number("max_classes_per_detection")),
        detections_per_class=int(number("detections_per_class", 100)),
        regular_nms=bool(number("use_regular_nms", False)),
    )
