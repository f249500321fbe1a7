"""Element-wise functions, reductions and matrix products."""

from __future__ import annotations

import math

import numpy as np

from snugnet.formats.onnx.decoders.node import Node, NotModelled, NotYet, decodes
from snugnet.formats.onnx.tensors import PLAIN_DTYPES, dtype_of
from snugnet.formats.onnx.vocabulary import BINARY, COMPARISONS, REDUCTIONS, UNARY, UNARY_DEFAULTS, axes_input_since
from snugnet.ir import Op, Value, ops
from snugnet.ir.ops.arithmetic import UnaryFunction


def unary(node: Node, function: UnaryFunction, inputs: list[Value]) -> Op:
    factors = {name: node.real(name, default) for name, default in UNARY_DEFAULTS.get(function, {}).items()}
    return ops.Unary(inputs, function=function, alpha=factors.get("alpha", 0.0), beta=factors.get("beta", 0.0))


@decodes(*UNARY)
def _unary(node: Node) -> Op:
    return unary(node, UNARY[node.proto.op_type], node.operands(0))


@decodes("Gelu")
def _gelu(node: Node) -> Op:
    exact = node.choice("approximate", "none", "tanh") == "none"
    return ops.Unary(node.operands(0), function="gelu" if exact else "gelu_tanh")


@decodes("Swish")
def _swish(node: Node) -> Op:
    if node.real("alpha", 1) != 1:
        raise NotModelled("its alpha is not 1")
    return ops.Unary(node.operands(0), function="silu")


@decodes("Clip", settings=1)
def _clip(node: Node) -> Op:
    if node.opset < 11:
        low, high = node.real("min", -math.inf), node.real("max", math.inf)
    else:
        low, high = node.scalar(1, -math.inf), node.scalar(2, math.inf)
    return ops.Unary(node.operands(0), function="clip", alpha=low, beta=high)


@decodes(*BINARY, "Sum")
def _binary(node: Node) -> Op:
    if len(node.inputs) == 1:
        return ops.Identity(node.operands(0))
    if len(node.inputs) > 2:
        raise NotModelled("it has more than two inputs")
    if node.input(0).dtype != node.input(1).dtype:
        raise NotModelled("its inputs differ in type")
    return ops.Binary(node.operands(0, 1), function=BINARY.get(node.proto.op_type, "add"))


@decodes("Mod")
def _mod(node: Node) -> Op:
    if node.flag("fmod"):
        raise NotModelled("its remainder takes the dividend's sign")
    return ops.Binary(node.operands(0, 1), function="floor_mod")


@decodes(*COMPARISONS)
def _comparison(node: Node) -> Op:
    node.gives(bool)
    return ops.Binary(node.operands(0, 1), function=COMPARISONS[node.proto.op_type])


@decodes("Where")
def _where(node: Node) -> Op:
    node.gives(node.input(1).dtype)
    return ops.Select(node.operands(0, 1, 2))


@decodes("Cast", "CastLike")
def _cast(node: Node) -> Op:
    node.ignore("saturate", "round_mode")
    dtype = dtype_of(node.integer("to")) if node.proto.op_type == "Cast" else node.input(1).dtype
    if dtype not in PLAIN_DTYPES:
        raise NotModelled(f"snugnet does not compute with {dtype}")
    node.gives(dtype)
    return ops.Cast(node.operands(0))


@decodes("BatchNormalization")
def _batch_norm(node: Node) -> Op:
    node.ignore("momentum")
    if node.flag("training_mode") or not node.flag("spatial", True) or any(node.proto.output[1:]):
        raise NotModelled("it is in training mode, or has statistics for each cell")
    if node.input().type.rank == 1:
        raise NotModelled("its input has no channel axis")
    return ops.BatchNorm(node.operands(0, 1, 2, 3, 4), epsilon=node.real("epsilon", 1e-5))


def softmax_axis(node: Node, axis: int, opset: int) -> int:
    """Before opset 13, a softmax spans its axis and all that follow."""
    axis = node.from_front(axis)
    if opset >= 13 or axis not in range(node.rank() - 1):
        return axis
    wide = [axis + offset for offset, size in enumerate(node.shape()[axis:]) if size != 1]
    if len(wide) > 1:
        raise (NotModelled if node.input().type.is_static else NotYet)("it spans several axes")
    return wide[0] if wide else axis


@decodes("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Op:
    axis = softmax_axis(node, node.integer("axis", -1 if node.opset >= 13 else 1), node.opset)
    return ops.Softmax(node.operands(0), axis=axis, log=node.proto.op_type == "LogSoftmax")


@decodes(*REDUCTIONS, settings=1)
def _reduce(node: Node) -> Op:
    op_type = node.proto.op_type
    keep_dims, keeps_all = node.flag("keepdims", True), node.flag("noop_with_empty_axes")
    listed = node.setting("axes", 1, axes_input_since(op_type))
    if not listed and keeps_all:
        return ops.Identity(node.operands(0))
    axes = sorted({node.from_front(axis) for axis in listed or range(node.rank())})
    return ops.Reduce(node.operands(0), function=REDUCTIONS[op_type], axes=tuple(axes), keep_dims=keep_dims)


@decodes("ArgMax", "ArgMin")
def _arg_reduce(node: Node) -> Op:
    node.gives(np.int64)
    return ops.ArgReduce(
        node.operands(0),
        function="max" if node.proto.op_type == "ArgMax" else "min",
        axis=node.from_front(node.integer("axis", 0)),
        keep_dims=node.flag("keepdims", True),
        last=node.flag("select_last_index"),
    )


@decodes("MatMul")
def _mat_mul(node: Node) -> Op:
    return ops.MatMul(node.operands(0, 1))


def gemm(node: Node, inputs: list[Value]) -> Op:
    left, right, *bias = inputs
    transpose_left, transpose_right = node.flag("transA"), node.flag("transB")
    if (node.real("beta", 1) != 1 and bias) or node.real("alpha", 1) != 1:
        raise NotModelled("its alpha or beta is not 1")
    if node.opset >= 29 and node.rank() != 2:
        raise NotModelled("its first input is no matrix")
    if {left.type.rank, right.type.rank} - {2, None}:
        node.fail(f"it needs two matrices, not {left.type} and {right.type}")
    if transpose_left and not bias:
        return ops.MatMul(inputs, transpose_left=True, transpose_right=transpose_right)
    if transpose_left:
        raise NotModelled("it has both transA and a bias")
    if right.shape is None or any(value.shape is None for value in bias):
        raise NotYet("the shape of its weights or its bias is not known")
    units, depth = right.shape if transpose_right else right.shape[::-1]
    if bias and bias[0].shape not in ((units,), (1, units)):
        raise NotModelled("its bias is not one number for each column")
    op = ops.FullyConnected(inputs, transposed=not transpose_right, name=node.proto.name or node.proto.output[0])
    op.agree(left.shape[1] if left.shape else None, depth, f"the depths of {left.name!r} and {right.name!r}")
    return op


@decodes("Gemm")
def _gemm(node: Node) -> Op:
    return gemm(node, node.operands(0, 1, optional=2))
