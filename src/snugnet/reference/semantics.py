"""The function that computes each operator, from the operator and its inputs' arrays."""

from __future__ import annotations

from collections.abc import Callable

from snugnet.ir import Array, Op, ops
from snugnet.reference import binary, detection, linear, movement, pools, reductions, resize, softmax, unary

SEMANTICS: dict[type[Op], Callable[..., Array | list[Array]]] = {
    ops.ArgReduce: reductions.arg_reduce,
    ops.AveragePool: pools.average_pool,
    ops.BatchNorm: unary.batch_norm,
    ops.BatchToSpace: movement.batch_to_space,
    ops.Binary: binary.binary,
    ops.Cast: unary.cast,
    ops.Concat: movement.concat,
    ops.Conv: linear.conv,
    ops.ConvTranspose: linear.conv_transpose,
    ops.DepthToSpace: movement.depth_to_space,
    ops.Dequantize: unary.convert,
    ops.DetectionPostProcess: detection.detect,
    ops.Expand: movement.expand,
    ops.Fill: movement.fill,
    ops.Flatten: movement.view,
    ops.FullyConnected: linear.fully_connected,
    ops.Gather: movement.gather,
    ops.GatherNd: movement.gather_nd,
    ops.Identity: movement.view,
    ops.MatMul: linear.matmul,
    ops.MaxPool: pools.max_pool,
    ops.Pad: movement.pad,
    ops.Quantize: unary.convert,
    ops.Reduce: reductions.reduce,
    ops.Reshape: movement.view,
    ops.Resize: resize.resize,
    ops.Select: binary.select,
    ops.ShapeOf: movement.shape_of,
    ops.Slice: movement.strided_slice,
    ops.Softmax: softmax.softmax,
    ops.SpaceToBatch: movement.space_to_batch,
    ops.SpaceToDepth: movement.space_to_depth,
    ops.Split: movement.split,
    ops.Squeeze: movement.view,
    ops.Stack: movement.stack,
    ops.Tile: movement.tile,
    ops.Transpose: movement.transpose,
    ops.Unary: unary.unary,
    ops.Unsqueeze: movement.view,
}
