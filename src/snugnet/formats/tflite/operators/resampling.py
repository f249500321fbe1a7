"""Operators that change an image's resolution."""

from __future__ import annotations

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.decoders import decodes
from snugnet.formats.tflite.encoders import encodes
from snugnet.formats.tflite.entry import Entry, integers, require
from snugnet.formats.tflite.node import Node
from snugnet.ir import Op, ops


@decodes("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", inputs=2, needs=(1,))
def _decode_resize(node: Node) -> Op:
    corners, centres = node.options["align_corners"], node.options["half_pixel_centers"]
    if corners and centres:
        raise UnsupportedError("it sets both align_corners and half_pixel_centers")
    return ops.Resize(
        [node.inputs[0]],
        mode="linear" if node.name == "RESIZE_BILINEAR" else "nearest",
        sizes=node.integers(1, 2),
        coordinates="align_corners" if corners else "half_pixel" if centres else "asymmetric",
    )


@decodes("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _decode_depth_and_space(node: Node) -> Op:
    move = ops.DepthToSpace if node.name == "DEPTH_TO_SPACE" else ops.SpaceToDepth
    return move(list(node.inputs), block=node.options["block_size"])


@decodes("SPACE_TO_BATCH_ND", inputs=3, needs=(1, 2), options="SpaceToBatchNDOptions")
@decodes("BATCH_TO_SPACE_ND", inputs=3, needs=(1, 2), options="BatchToSpaceNDOptions")
def _decode_batch_and_space(node: Node) -> Op:
    blocks = node.integers(1)
    edges = node.pairs(2, len(blocks))
    if node.name == "SPACE_TO_BATCH_ND":
        return ops.SpaceToBatch([node.inputs[0]], blocks=blocks, padding=edges)
    return ops.BatchToSpace([node.inputs[0]], blocks=blocks, crops=edges)


@encodes(ops.Resize)
def _encode_resize(op: ops.Resize) -> Entry:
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


@encodes(ops.DepthToSpace)
def _encode_depth_to_space(op: ops.DepthToSpace) -> Entry:
    require(not op.depth_first, "TFLite reads the channels as [block, block, depth]")
    return Entry("DEPTH_TO_SPACE", op.inputs, {"block_size": op.block})


@encodes(ops.SpaceToDepth)
def _encode_space_to_depth(op: ops.SpaceToDepth) -> Entry:
    return Entry("SPACE_TO_DEPTH", op.inputs, {"block_size": op.block})


@encodes(ops.SpaceToBatch)
def _encode_space_to_batch(op: ops.SpaceToBatch) -> Entry:
    return Entry("SPACE_TO_BATCH_ND", [op.input, integers(op.blocks), integers(op.padding)])


@encodes(ops.BatchToSpace)
def _encode_batch_to_space(op: ops.BatchToSpace) -> Entry:
    return Entry("BATCH_TO_SPACE_ND", [op.input, integers(op.blocks), integers(op.crops)])
