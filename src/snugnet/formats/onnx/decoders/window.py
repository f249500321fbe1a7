"""Convolutions, pools and resampling."""

from __future__ import annotations

from typing import Any

from onnx import AttributeProto

from snugnet.formats.onnx.decoders.node import Node, NotModelled, NotYet, decodes
from snugnet.ir import Op, Pads, Value, ops
from snugnet.ir.ops.arithmetic import Reduction

_SAME = {"SAME_UPPER": ops.Same.UPPER, "SAME_LOWER": ops.Same.LOWER}


def paired(node: Node, amounts: tuple[int, ...], axes: int) -> Pads:
    """ONNX lists all beginnings, then all ends."""
    if len(amounts) != 2 * axes:
        node.fail(f"it has {len(amounts)} pads for {axes} axes")
    return tuple(zip(amounts[:axes], amounts[axes:], strict=True))


def _window(node: Node, rank: int) -> tuple[str, dict[str, Any]]:
    """The auto_pad mode, and the attributes of `Windowed`."""
    if rank < 1:
        node.fail("its kernel has no axes")
    mode = node.choice("auto_pad", "NOTSET", "VALID", "", *_SAME) or "NOTSET"
    pads = paired(node, node.integers("pads", ()) or (0,) * 2 * rank, rank)
    if mode != "NOTSET" and any(map(any, pads)):
        raise NotModelled("it has both pads and auto_pad")
    strides, dilations = (node.integers(name, ()) or (1,) * rank for name in ("strides", "dilations"))
    if not len(strides) == len(dilations) == rank:
        node.fail(f"its strides and dilations do not suit a kernel of {rank} axes")
    return mode, {"strides": strides, "dilations": dilations, "padding": _SAME.get(mode, pads), "channels_last": False}


def _kernel(node: Node, weights: Value) -> tuple[int, ...]:
    if not weights.type.is_static:
        raise NotYet(f"the shape of its weights {weights.name!r} is not known")
    kernel = weights.sizes[2:]
    if (stated := node.integers("kernel_shape", ())) not in ((), kernel):
        node.fail(f"its kernel_shape {list(stated)} contradicts its weights {list(weights.sizes)}")
    return kernel


def convolution(node: Node, inputs: list[Value]) -> Op:
    _, window = _window(node, len(_kernel(node, inputs[1])))
    return ops.Conv(inputs, groups=node.integer("group", 1), weight_layout=ops.WeightLayout.OIK, **window)


@decodes("Conv")
def _conv(node: Node) -> Op:
    return convolution(node, node.operands(0, 1, optional=2))


@decodes("ConvTranspose")
def _conv_transpose(node: Node) -> Op:
    inputs = node.operands(0, 1, optional=2)
    rank = len(_kernel(node, inputs[1]))
    mode, window = _window(node, rank)
    extra, target = node.integers("output_padding", ()) or (0,) * rank, node.integers("output_shape", ())[-rank:]
    if len(extra) != rank or len(target) not in (0, rank):
        node.fail(f"its output_padding or output_shape does not suit a kernel of {rank} axes")
    groups = node.integer("group", 1)
    op = ops.ConvTranspose(inputs, groups=groups, weight_layout=ops.WeightLayout.IOK, output_padding=extra, **window)
    if not target and mode not in _SAME:
        return op

    # SAME asks for stride · size cells, which leaves the same surplus whatever the size.
    sizes = node.shape()[2:] if target else (1,) * rank
    known = [size for size in sizes if isinstance(size, int)]
    if len(known) != rank:
        raise NotYet("its output_shape needs an input of known size")
    columns = zip(known, op.strides, op.spans, extra, target or op.strides, strict=True)
    surplus = [(size - 1) * stride + span + more - wanted for size, stride, span, more, wanted in columns]
    if min(surplus) < 0 and mode in _SAME:
        raise NotModelled("runtimes disagree on auto_pad where the kernel is smaller than the stride")
    halves = [(max(cells, 0) // 2, (max(cells, 0) + 1) // 2) for cells in surplus]
    op.padding = tuple((small, large) if mode == "SAME_UPPER" else (large, small) for small, large in halves)
    op.output_padding = tuple(more - min(cells, 0) for more, cells in zip(extra, surplus, strict=True))
    return op


def pool(node: Node, kind: type[ops.Pool], inputs: list[Value]) -> ops.Pool:
    kernel = node.integers("kernel_shape")
    mode, window = _window(node, len(kernel))
    ceil_mode, count_pads = node.flag("ceil_mode"), kind is ops.AveragePool and node.flag("count_include_pad")
    if mode in _SAME and max(window["dilations"]) > 1:
        raise NotModelled("runtimes disagree on auto_pad in a dilated pool")
    if mode == "VALID" and ceil_mode and max(window["strides"]) > 1:
        raise NotModelled("runtimes disagree on auto_pad with ceil_mode")
    return kind(inputs, window=kernel, count_pads=count_pads, ceil_mode=ceil_mode and mode == "NOTSET", **window)


@decodes("MaxPool", selects=True)
def _max_pool(node: Node) -> Op:
    node.ignore("storage_order")
    return pool(node, ops.MaxPool, node.operands(0))


@decodes("AveragePool")
def _average_pool(node: Node) -> Op:
    return pool(node, ops.AveragePool, node.operands(0))


@decodes("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Op:
    function: Reduction = "max" if node.proto.op_type == "GlobalMaxPool" else "mean"
    return ops.Reduce(node.operands(0), function=function, axes=tuple(range(2, node.rank())), keep_dims=True)


@decodes("DepthToSpace", selects=True)
def _depth_to_space(node: Node) -> Op:
    block, depth_first = node.integer("blocksize"), node.choice("mode", "DCR", "CRD") == "CRD"
    return ops.DepthToSpace(node.operands(0), block=block, depth_first=depth_first, channels_last=False)


@decodes("SpaceToDepth", selects=True)
def _space_to_depth(node: Node) -> Op:
    node.choice("mode", "DCR")
    return ops.SpaceToDepth(node.operands(0), block=node.integer("blocksize"), channels_last=False)


@decodes("Resize", "Upsample", settings=1, selects=True)
def _resize(node: Node) -> Op:
    is_linear = any(each.name == "mode" and each.s == b"linear" for each in node.proto.attribute)
    if is_linear and node.input().dtype.kind != "f":
        raise NotModelled("ONNX does not say how interpolated integers round")
    return resize(node)


def resize(node: Node) -> Op:
    mode = node.choice("mode", "nearest", "linear")
    if node.opset < 11:
        scales = node.attribute("scales", AttributeProto.FLOATS) if node.opset < 9 else _scales(node, 1)
        if mode == "nearest" and min(scales, default=1) < 1:
            raise NotModelled("before opset 11, ONNX does not say which cell is nearest when shrinking")
        return ops.Resize(node.operands(0), mode=mode, nearest="floor", **_by_scales(node, scales))

    node.ignore("cubic_coeff_a", "extrapolation_value")
    node.choice("keep_aspect_ratio_policy", "stretch")
    if node.flag("antialias") or node.flag("exclude_outside"):
        raise NotModelled("it uses antialias or exclude_outside")
    coordinates = node.choice(
        "coordinate_transformation_mode", "half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"
    )
    nearest = node.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if node.has(3) and node.constant(3).size:
        target = _by_sizes(node, _on_all_axes(node, node.index_list(3), None))
    else:
        target = _by_scales(node, _on_all_axes(node, _scales(node, 2), 1.0))
    return ops.Resize(node.operands(0), mode=mode, coordinates=coordinates, nearest=nearest, **target)


def _scales(node: Node, position: int) -> tuple[float, ...]:
    return tuple(node.constant(position).astype(float).reshape(-1).tolist())


def _on_all_axes(node: Node, entries: tuple[Any, ...], unchanged: float | None) -> list[Any]:
    axes = [node.from_front(axis) for axis in node.integers("axes", ())]
    if not axes:
        return list(entries)
    if len(set(axes)) != len(entries) or len(axes) != len(entries) or not set(axes) <= set(range(node.rank())):
        node.fail(f"its axes {axes} do not suit its input and its sizes or scales")
    listed = dict(zip(axes, entries, strict=True))
    return [listed.get(axis, unchanged) for axis in range(node.rank())]


def _by_scales(node: Node, scales: list[float] | tuple[float, ...]) -> dict[str, Any]:
    if len(scales) > 2 and scales[0] == scales[1] == 1:
        return {"scales": tuple(scales[2:]), "channels_last": False}
    if len(scales) > 2 and scales[0] == scales[-1] == 1:
        return {"scales": tuple(scales[1:-1]), "channels_last": True}
    raise NotModelled("it resizes the batch or the channels")


def _by_sizes(node: Node, listed: list[int | None]) -> dict[str, Any]:
    shape = node.shape()
    if len(listed) != len(shape):
        node.fail(f"it has {len(listed)} sizes for {len(shape)} axes")
    sizes = tuple(given if size is None else size for size, given in zip(listed, shape, strict=True))
    for channels_last, channels, spatial in ((False, 1, sizes[2:]), (True, -1, sizes[1:-1])):
        kept = spatial and (sizes[0], sizes[channels]) == (shape[0], shape[channels])
        if kept and all(isinstance(size, int) for size in spatial):
            return {"sizes": spatial, "channels_last": channels_last}
    raise (NotModelled if node.input().type.is_static else NotYet)("it may resize the batch or the channels")
