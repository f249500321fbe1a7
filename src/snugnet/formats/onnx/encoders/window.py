"""Convolutions, pools and resampling."""

from __future__ import annotations

from typing import Any

import numpy as np

from snugnet.formats.onnx.encoders.emitter import Emitter, Refusal, encodes, flag, indices
from snugnet.ir import Pads, ops


def unpaired(pads: Pads) -> list[int]:
    """ONNX lists all beginnings, then all ends."""
    return [before for before, _ in pads] + [after for _, after in pads]


def _require_channels_first(op: ops.Spatial) -> None:
    if op.channels_last:
        raise Refusal("ONNX has it only with the channels first")


def _window(op: ops.Windowed) -> dict[str, Any]:
    dilated = max(op.dilations) > 1
    attributes: dict[str, Any] = {
        "kernel_shape": op.kernel,
        "strides": op.strides,
        "dilations": op.dilations if dilated else None,
    }
    # Explicit pads mean the same to every runtime, and auto_pad does not.
    if (pads := op.pads_for(op.input.type.open_shape)) is not None:
        return attributes | {"pads": unpaired(pads)}
    if dilated:
        raise Refusal("runtimes disagree on SAME padding with dilation, and its input's size is not known")
    return attributes | {"auto_pad": str(op.padding).upper()}


def convolution_attributes(op: ops.Convolution) -> dict[str, Any]:
    _require_channels_first(op)
    layout = ops.WeightLayout.IOK if isinstance(op, ops.ConvTranspose) else ops.WeightLayout.OIK
    if op.weight_layout is not layout:
        raise Refusal(f"ONNX needs its weights in the order {layout}, not {op.weight_layout}")
    return _window(op) | {"group": op.groups}


@encodes(ops.Conv)
def _conv(op: ops.Conv, out: Emitter) -> None:
    out.add("Conv", *op.inputs, to=op.output, **convolution_attributes(op))


@encodes(ops.ConvTranspose)
def _conv_transpose(op: ops.ConvTranspose, out: Emitter) -> None:
    attributes = convolution_attributes(op)
    rank, pads, extra = len(op.strides), attributes["pads"], []
    for axis, (cells, stride) in enumerate(zip(op.output_padding, op.strides, strict=True)):
        # ONNX allows less than a stride, so more is paid for with cells that are no longer cropped.
        uncropped = min(pads[rank + axis], max(cells - stride + 1, 0))
        pads[rank + axis] -= uncropped
        extra.append(cells - uncropped)
        if extra[-1] >= max(stride, op.dilations[axis]):
            raise Refusal("ONNX needs its output padding to be smaller than its stride")
    out.add("ConvTranspose", *op.inputs, to=op.output, output_padding=extra if any(extra) else None, **attributes)


def pool_attributes(op: ops.Pool) -> dict[str, Any]:
    attributes = _window(op)
    attributes["ceil_mode"] = flag(op.ceil_mode and not isinstance(op.padding, ops.Same))
    pads = attributes.get("pads")
    if pads and any(cells >= taps for cells, taps in zip(pads, op.window * 2, strict=True)):
        raise Refusal("ONNX needs a pool's pads to be smaller than its window")
    if isinstance(op, ops.AveragePool):
        return attributes | {"count_include_pad": flag(op.count_pads)}
    if op.count_pads and (pads is None or any(pads)):
        raise Refusal("in ONNX a max pool's padding cannot take part as zero")
    return attributes


@encodes(ops.MaxPool, ops.AveragePool)
def _pool(op: ops.Pool, out: Emitter) -> None:
    _require_channels_first(op)
    out.add(type(op).__name__, op.input, to=op.output, **pool_attributes(op))


@encodes(ops.DepthToSpace)
def _depth_to_space(op: ops.DepthToSpace, out: Emitter) -> None:
    _require_channels_first(op)
    out.add("DepthToSpace", op.input, to=op.output, blocksize=op.block, mode="CRD" if op.depth_first else None)


@encodes(ops.SpaceToDepth)
def _space_to_depth(op: ops.SpaceToDepth, out: Emitter) -> None:
    _require_channels_first(op)
    out.add("SpaceToDepth", op.input, to=op.output, blocksize=op.block)


@encodes(ops.Resize)
def _resize(op: ops.Resize, out: Emitter) -> None:
    if op.mode == "nearest" and op.nearest == "tflite":
        raise Refusal("ONNX does not have TFLite's choice of the nearest cell")
    if op.mode == "linear" and len(op.sizes or op.scales) != 2:
        _require_channels_first(op)
    if out.opset < 11:
        _early_resize(op, out)
        return
    nearest = op.nearest if op.mode == "nearest" else None
    attributes: dict[str, Any] = {"mode": op.mode, "coordinate_transformation_mode": op.coordinates}
    absent = np.zeros(0, np.float32) if out.opset < 13 else None
    if not op.sizes:
        target = [np.array(op.join(1.0, op.scales, 1.0), np.float32), None]
    elif (whole := _whole_shape(op)) is not None:
        target = [absent, indices(whole)]
    else:
        target, attributes["axes"] = [absent, indices(op.sizes)], op.split(range(len(op.sizes) + 2))[1]
    out.add("Resize", op.input, absent, *target, to=op.output, nearest_mode=nearest, **attributes)


def _whole_shape(op: ops.Resize) -> tuple[int, ...] | None:
    batch, _, channels = op.split(op.input.type.open_shape or (None, None))
    return op.join(batch, op.sizes, channels) if isinstance(batch, int) and isinstance(channels, int) else None


def _early_resize(op: ops.Resize, out: Emitter) -> None:
    nearest_suits = op.mode != "nearest" or op.nearest == "floor"
    shrinks = min(op.scales, default=1) < 1 and (op.mode == "nearest" or out.opset < 10)
    if op.sizes or op.coordinates != "asymmetric" or shrinks or not nearest_suits:
        raise Refusal("this kind of resize needs ONNX's opset 11")
    scales = op.join(1.0, [float(scale) for scale in op.scales], 1.0)
    if out.opset < 9:
        out.add("Upsample", op.input, to=op.output, mode=op.mode, scales=scales)
    else:
        op_type = "Upsample" if out.opset < 10 else "Resize"
        out.add(op_type, op.input, np.array(scales, np.float32), to=op.output, mode=op.mode)
