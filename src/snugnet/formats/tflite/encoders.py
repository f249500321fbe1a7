"""Each operator of the IR in TFLite's terms. An encoder raises UnsupportedError with what TFLite cannot say."""

from __future__ import annotations

import math
from functools import singledispatch

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite import window_encoders
from snugnet.formats.tflite.entry import INT32_MAX, Entry, integers, require
from snugnet.formats.tflite.vocabulary import (
    ACTIVATIONS,
    BINARY,
    DETECTION,
    MIRROR_MODES,
    REDUCTIONS,
    TYPE_CODES,
    UNARY,
)
from snugnet.ir import Array, Op, Value, ops
from snugnet.ir.ops.movement import Range

_NAMES = {function: name for table in (UNARY, BINARY, REDUCTIONS) for name, function in table.items()}
_CLIPS = {(0.0, math.inf): "RELU", (0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1", (0.0, 1.0): "RELU_0_TO_1"}
_FUSES_ACTIVATION = ("add", "sub", "mul", "div")
_WITHOUT_ATTRIBUTES: dict[type[Op], str] = {
    ops.Cast: "CAST",
    ops.Dequantize: "DEQUANTIZE",
    ops.GatherNd: "GATHER_ND",
    ops.Quantize: "QUANTIZE",
    ops.Select: "SELECT_V2",
}


def encode(op: Op) -> Entry:
    for value in (*op.inputs, *op.outputs):
        require(value.dtype in TYPE_CODES, f"TFLite has no type for tensor {value.name!r}")
    if isinstance(op, ops.Spatial):
        require(op.channels_last, "TFLite has its channels last")
    copies = (op.moves_data and not isinstance(op, ops.Identity)) or isinstance(op, ops.Pool | ops.Resize)
    if copies and op.rounding is ops.Rounding.FLOAT:
        require(all(value.quant == op.input.quant for value in op.outputs), "TFLite's form of it does not rescale")
    return _encode(op)


@singledispatch
def _encode(op: Op) -> Entry:
    require(type(op) in _WITHOUT_ATTRIBUTES, "TFLite has no such operator")
    return Entry(_WITHOUT_ATTRIBUTES[type(op)], op.inputs)


_encode.register(window_encoders.encode_conv)
_encode.register(window_encoders.encode_conv_transpose)
_encode.register(window_encoders.encode_pool)
_encode.register(window_encoders.encode_fully_connected)


def _require_probability_scale(op: Op) -> None:
    quant = op.output.quant
    if quant is not None and op.output.dtype == np.int8:
        fits = quant.zero_point == -128 and math.isclose(quant.scale, 1 / 256, rel_tol=1e-3)
        require(fits, "TFLite needs its int8 output to have scale 1/256 and zero point -128")


@_encode.register
def _unary(op: ops.Unary) -> Entry:
    match op.function:
        case "leaky_relu":
            return Entry("LEAKY_RELU", op.inputs, {"alpha": op.alpha})
        case "gelu" | "gelu_tanh":
            return Entry("GELU", op.inputs, {"approximate": op.function == "gelu_tanh"})
        case "elu":
            require(op.alpha == 1, "TFLite's ELU has no factor")
            return Entry("ELU", op.inputs)
        case "clip":
            require((op.alpha, op.beta) in _CLIPS, f"TFLite has no clamp to [{op.alpha:g}, {op.beta:g}]")
            return Entry(_CLIPS[op.alpha, op.beta], op.inputs)
        case "sigmoid":
            _require_probability_scale(op)
    require(op.function in _NAMES, "TFLite has no such operator")
    return Entry(_NAMES[op.function], op.inputs)


@_encode.register
def _binary(op: ops.Binary) -> Entry:
    if op.function not in _FUSES_ACTIVATION:
        require(op.activation is ops.Activation.NONE, "TFLite fuses no activation into it")
        return Entry(_NAMES[op.function], op.inputs)
    return Entry(_NAMES[op.function], op.inputs, {"fused_activation_function": ACTIVATIONS.index(op.activation)})


@_encode.register
def _softmax(op: ops.Softmax) -> Entry:
    require(op.axis + 1 == op.input.type.rank, "TFLite's softmax works on the last axis")
    if op.log:
        require(op.beta == 1, "TFLite's LOG_SOFTMAX has no factor")
        return Entry("LOG_SOFTMAX", op.inputs)
    _require_probability_scale(op)
    return Entry("SOFTMAX", op.inputs, {"beta": op.beta})


@_encode.register
def _reduce(op: ops.Reduce) -> Entry:
    return Entry(_NAMES[op.function], [op.input, integers(op.axes)], {"keep_dims": op.keep_dims})


@_encode.register
def _arg_reduce(op: ops.ArgReduce) -> Entry:
    require(not (op.keep_dims or op.last), "TFLite's form of it drops the axis and finds the first index")
    return Entry(op.kind.upper(), [op.input, integers(op.axis)], {"output_type": TYPE_CODES[op.output.dtype]})


@_encode.register
def _matmul(op: ops.MatMul) -> Entry:
    require(all((value.type.rank or 0) >= 2 for value in op.inputs), "TFLite's BATCH_MATMUL takes no vectors")
    return Entry("BATCH_MATMUL", op.inputs, {"adj_x": op.transpose_left, "adj_y": op.transpose_right})


@_encode.register
def _pad(op: ops.Pad) -> Entry:
    require(all(min(pair) >= 0 for pair in op.widths), "TFLite's pads cannot crop")
    operands: list[Value | Array] = [op.input, integers(op.widths).reshape(-1, 2)]
    if op.mode != "constant":
        require(op.mode in MIRROR_MODES, f"TFLite has no {op.mode} padding")
        for size, pair in zip(op.input.shape or (), op.widths, strict=False):
            fits = not isinstance(size, int) or max(pair) <= max(size - (op.mode == "reflect"), 0)
            require(fits, "TFLite mirrors an axis only once")
        return Entry("MIRROR_PAD", operands, {"mode": MIRROR_MODES.index(op.mode)})
    if op.fill == op.output.real_zero:
        return Entry("PAD", operands)
    return Entry("PADV2", [*operands, _number(op.output, op.fill, "fill")])


def _number(like: Value, number: float, role: str) -> Value:
    return Value.constant(f"{like.name}/{role}", np.array(number).astype(like.dtype), like.quant)


@_encode.register(ops.View)
@_encode.register(ops.Identity)
def _view(op: Op) -> Entry:
    shape = op.output.type.open_shape
    if isinstance(op, ops.Reshape) and not (op.copy_zeros and 0 in op.shape):
        shape = op.shape
    elif isinstance(op, ops.Squeeze) and op.axes != ():
        return Entry("SQUEEZE", op.inputs, {"squeeze_dims": op.axes or ()})
    elif isinstance(op, ops.Unsqueeze) and len(op.axes) == 1:
        return Entry("EXPAND_DIMS", [op.input, integers(op.axes[0])])
    sizes = [size if isinstance(size, int) else -1 for size in shape or ()]
    if shape is not None and sizes.count(-1) <= 1:
        return Entry("RESHAPE", [op.input, integers(sizes)], {"new_shape": tuple(sizes)})
    require(isinstance(op, ops.Identity) and shape is not None, "more than one of its output's sizes is not fixed")
    return _slice(ops.Slice(op.inputs, ranges=((None, None, 1),) * len(sizes)))


@_encode.register
def _transpose(op: ops.Transpose) -> Entry:
    return Entry("TRANSPOSE", [op.input, integers(op.order)])


@_encode.register
def _concat(op: ops.Concat) -> Entry:
    rescales = any(value.quant != op.output.quant for value in op.inputs)
    require(not rescales or op.output.dtype == np.uint8, f"TFLite does not rescale the {op.output.dtype} that it joins")
    require(op.activation is ops.Activation.NONE, "runtimes apply no activation to a concatenation")
    return Entry("CONCATENATION", op.inputs, {"axis": op.axis})


@_encode.register
def _stack(op: ops.Stack) -> Entry:
    return Entry("PACK", op.inputs, {"values_count": len(op.inputs), "axis": op.axis})


@_encode.register
def _split(op: ops.Split) -> Entry:
    if op.squeeze:
        return Entry("UNPACK", op.inputs, {"num": op.count, "axis": op.axis})
    size = op.input.shape[op.axis] if op.input.shape else None
    lengths = op.lengths(size) if isinstance(size, int) else op.parts
    if isinstance(lengths, int) or len(set(lengths)) == 1:
        return Entry("SPLIT", [integers(op.axis), op.input], {"num_splits": op.count})
    return Entry("SPLIT_V", [op.input, integers(lengths), integers(op.axis)], {"num_splits": op.count})


@_encode.register
def _slice(op: ops.Slice) -> Entry:
    shape = op.input.type.open_shape or (None,) * len(op.ranges)
    entries: list[tuple[Range, str]] = []
    for axis, (size, bounds) in enumerate(zip(shape, op.ranges, strict=True)):
        squeezed = axis in op.squeeze
        if isinstance(size, int):
            start, stop, step = slice(*bounds).indices(size)
            empty = not range(start, stop, step)
            bounds = (0, 0, 1) if empty else (start, None if stop < 0 else stop, step)
        if squeezed:
            cell = bounds[0] if bounds[0] is not None else 0 if bounds[2] > 0 else -1
            bounds = (cell, cell + 1, 1)
        entries.append((bounds, "shrink_axis_mask" if squeezed else ""))
    for axis in sorted(op.unsqueeze):
        kept = [at for at, (_, mask) in enumerate(entries) if mask != "shrink_axis_mask"]
        entries.insert([*kept, len(entries)][axis], ((0, 0, 1), "new_axis_mask"))

    options = dict.fromkeys(
        ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "offset"), 0
    )
    for at, ((first, last, _), mask) in enumerate(entries):
        for name in (mask, "begin_mask" * (first is None), "end_mask" * (last is None)):
            if name:
                options[name] |= 1 << at
    columns = ([min(max(bounds[n] or 0, -INT32_MAX), INT32_MAX) for bounds, _ in entries] for n in range(3))
    return Entry("STRIDED_SLICE", [op.input, *map(integers, columns)], options)


@_encode.register
def _gather(op: ops.Gather) -> Entry:
    indices = op.inputs[1]
    if indices.data is not None and (indices.data < 0).any():
        size = op.input.shape[op.axis] if op.input.shape else None
        if not isinstance(size, int):
            raise UnsupportedError("TFLite's indices do not count from the end")
        indices = Value.constant(indices.name, np.where(indices.data < 0, indices.data + size, indices.data))
    return Entry("GATHER", [op.input, indices], {"axis": op.axis, "batch_dims": op.batch_dims})


@_encode.register
def _tile(op: ops.Tile) -> Entry:
    return Entry("TILE", [op.input, integers(op.repeats)])


@_encode.register
def _expand(op: ops.Expand) -> Entry:
    return Entry("BROADCAST_TO", [op.input, integers(op.output.sizes)])


@_encode.register
def _shape_of(op: ops.ShapeOf) -> Entry:
    require((op.start, op.stop) == (0, None), "TFLite's SHAPE gives every size")
    return Entry("SHAPE", op.inputs, {"out_type": TYPE_CODES[op.output.dtype]})


@_encode.register
def _fill(op: ops.Fill) -> Entry:
    if not op.step:
        return Entry("FILL", [integers(op.shape), _number(op.output, op.value, "fill")])
    require(len(op.shape) == 1 and op.output.dtype.kind == "i", "TFLite's RANGE is exact only for a vector of integers")
    numbers = {"start": op.value, "limit": op.value + op.shape[0] * op.step, "step": op.step}
    return Entry("RANGE", [_number(op.output, number, role) for role, number in numbers.items()])


@_encode.register
def _resize(op: ops.Resize) -> Entry:
    require(op.output.type.rank == 4, "TFLite resizes two axes")
    sizes = op.sizes
    if not sizes:
        sizes = op.output.sizes[1:3]
        exact = all(a * scale == b for a, scale, b in zip(op.input.sizes[1:3], op.scales, sizes, strict=True))
        require(exact, f"TFLite resizes by the ratio of the sizes, which is not {list(op.scales)}")
    require(op.coordinates != "pytorch_half_pixel" or min(sizes) > 1, "TFLite has no pytorch_half_pixel coordinates")
    require(op.mode == "linear" or op.nearest == "tflite", f"TFLite does not choose the nearest cell by {op.nearest}")
    options = {"align_corners": op.coordinates == "align_corners", "half_pixel_centers": "half_pixel" in op.coordinates}
    name = "RESIZE_BILINEAR" if op.mode == "linear" else "RESIZE_NEAREST_NEIGHBOR"
    return Entry(name, [op.input, integers(sizes)], options)


@_encode.register
def _depth_to_space(op: ops.DepthToSpace) -> Entry:
    require(not op.depth_first, "TFLite reads the channels as [block, block, depth]")
    return Entry("DEPTH_TO_SPACE", op.inputs, {"block_size": op.block})


@_encode.register
def _space_to_depth(op: ops.SpaceToDepth) -> Entry:
    return Entry("SPACE_TO_DEPTH", op.inputs, {"block_size": op.block})


@_encode.register
def _space_to_batch(op: ops.SpaceToBatch) -> Entry:
    return Entry("SPACE_TO_BATCH_ND", [op.input, integers(op.blocks), integers(op.padding)])


@_encode.register
def _batch_to_space(op: ops.BatchToSpace) -> Entry:
    return Entry("BATCH_TO_SPACE_ND", [op.input, integers(op.blocks), integers(op.crops)])


@_encode.register
def _detection(op: ops.DetectionPostProcess) -> Entry:
    from flatbuffers import flexbuffers

    options = {
        "max_detections": op.max_detections,
        "num_classes": op.classes,
        "nms_score_threshold": float(op.score_threshold),
        "nms_iou_threshold": float(op.iou_threshold),
        "max_classes_per_detection": op.classes_per_detection,
        "detections_per_class": op.detections_per_class,
        "use_regular_nms": op.regular_nms,
        **{f"{axis}_scale": float(scale) for axis, scale in zip("yxhw", op.box_scales, strict=True)},
    }
    return Entry(DETECTION, op.inputs, custom_options=bytes(flexbuffers.Dumps(options)))
