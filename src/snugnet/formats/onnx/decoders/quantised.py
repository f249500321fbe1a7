"""Operators whose inputs give scales and zero points, which the IR keeps on the tensors."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from snugnet.formats.onnx.decoders.arithmetic import gemm, softmax_axis, unary
from snugnet.formats.onnx.decoders.node import Node, NotModelled, decodes
from snugnet.formats.onnx.decoders.window import convolution, pool
from snugnet.formats.onnx.records import TensorRecord
from snugnet.formats.onnx.tensors import NIBBLES, dtype_of
from snugnet.formats.onnx.vocabulary import MICROSOFT
from snugnet.ir import Array, DType, Op, Quant, Value, ops
from snugnet.ir.ops.arithmetic import BinaryFunction

_FLOAT = np.dtype(np.float32)
_MOST_CHANNELS = 1 << 20


def _parameter(node: Node, position: int) -> Array:
    """A scale or a zero point. PyTorch's exporter often wraps these in Identity, Cast or ConstantOfShape."""
    value, dtypes = node.input(position), list[DType]()
    while isinstance(value.producer, ops.Identity | ops.Cast) and len(dtypes) < 4:
        dtypes.append(value.dtype)
        value = value.producer.input
    array, fill = value.data, value.producer
    if isinstance(fill, ops.Fill) and not fill.step and math.prod(fill.shape) <= _MOST_CHANNELS:
        array = np.full(fill.shape, fill.value, value.dtype)
    if array is None:
        raise NotModelled(f"its scale or zero point {node.input(position).name!r} is not a constant")
    for dtype in reversed(dtypes):
        array = array.astype(dtype)
    if array.size == 0:
        node.fail(f"its scale or zero point {node.input(position).name!r} is empty")
    if array.size > 1 and array.ndim > 1:
        raise NotModelled("it is quantised in blocks")
    return array.reshape(-1)


def _quant(node: Node, dtype: DType, scale_at: int | None, zero_at: int, axis: int | None = None) -> Quant:
    """The parameters of a tensor of `dtype`. They may differ along `axis`, if there is one."""
    scales = np.ones(1, _FLOAT) if scale_at is None else _parameter(node, scale_at)
    zero_points = _parameter(node, zero_at) if node.has(zero_at) else np.zeros(1, dtype)
    if dtype.kind not in "iu" or dtype.itemsize > 4 or scales.dtype != _FLOAT:
        raise NotModelled(f"it quantises to {dtype} with scales of {scales.dtype}")
    if zero_points.dtype != dtype:
        node.fail(f"it has a zero point of {zero_points.dtype} for a tensor of {dtype}")
    if scales.size != zero_points.size and min(scales.size, zero_points.size) > 1:
        node.fail(f"it has {scales.size} scales and {zero_points.size} zero points")
    if not np.isfinite(scales).all() or scales.min() < 0 or scales.max() == 0:
        raise NotModelled("it has a scale that is not a positive number")
    if axis is None and max(scales.size, zero_points.size) > 1:
        raise NotModelled("it has several scales or zero points where snugnet models one")
    return Quant.of(scales, zero_points, axis)


def _operand(node: Node, position: int, axis: int | None = None) -> Value:
    """An input that is followed by its scale and zero point."""
    value = node.input(position)
    quant = _quant(node, value.dtype, position + 1, position + 2, axis)
    is_packed = isinstance(value.source, TensorRecord) and value.source.type.dtype in NIBBLES
    return node.quantised(position, replace(quant, bits=4) if is_packed else quant)


def _result(node: Node, scale_at: int, default: DType, axis: int | None = None) -> None:
    dtype = node.input(scale_at + 1).dtype if node.has(scale_at + 1) else default
    quant = _quant(node, dtype, scale_at, scale_at + 1, axis)
    if min(quant.scales) == 0:
        raise NotModelled("it divides by a scale of zero")
    node.gives(dtype, quant)


def _channel_axis(node: Node) -> int | None:
    axis = node.integer("axis", 1)
    if node.integer("block_size", 0):
        raise NotModelled("it is quantised in blocks")
    return node.from_front(axis) if _parameter(node, 1).size > 1 else None


def _named_dtype(node: Node, name: str, default: DType) -> DType:
    code = node.integer(name, 0)
    return dtype_of(code) if code else default


@decodes("QuantizeLinear", quantised=True)
@decodes("QuantizeLinear", domain=MICROSOFT, quantised=True)
def _quantize(node: Node) -> Op:
    node.ignore("saturate")
    if node.input().dtype != _FLOAT or _named_dtype(node, "precision", _FLOAT) != _FLOAT:
        raise NotModelled("it does not divide in float32")
    _result(node, 1, _named_dtype(node, "output_dtype", np.dtype(np.uint8)), _channel_axis(node))
    return ops.Quantize(node.operands(0))


@decodes("DequantizeLinear", quantised=True)
@decodes("DequantizeLinear", domain=MICROSOFT, quantised=True)
def _dequantize(node: Node) -> Op:
    if _named_dtype(node, "output_dtype", _FLOAT) != _FLOAT:
        raise NotModelled("it does not multiply in float32")
    node.gives(_FLOAT)
    return ops.Dequantize([_operand(node, 0, _channel_axis(node))])


def _bias(node: Node, position: int) -> list[Value]:
    """The optional bias of the two operands that were taken, which is in steps of their scales' product."""
    if not node.has(position):
        return []
    bias = node.input(position)
    if bias.dtype != np.int32:
        node.fail(f"its bias must be int32, not {bias.dtype}")
    left, right = (np.array(node.quants[slot].scales, _FLOAT) for slot in node.slots)
    if bias.data is None or bias.data.ndim != 1:
        return node.operands(position)
    return [node.quantised(position, Quant.of(left * right, 0, axis=0))]


def _columns(node: Node, position: int) -> int | None:
    rank = node.input(position).type.rank
    return rank - 1 if rank is not None and rank > 1 else None


def _offset_operand(node: Node, position: int, axis: int | None = None) -> Value:
    """An input of ConvInteger or MatMulInteger. They use no scale, so the one that it carries will do."""
    value = node.input(position)
    quant = _quant(node, value.dtype, None, position + 2, axis)
    carried = value.quant
    suits = carried is not None and (carried.zero_points, carried.axis) == (quant.zero_points, quant.axis)
    return node.quantised(position, value.q if suits else quant)


@decodes("QLinearConv", quantised=True)
def _conv(node: Node) -> Op:
    _result(node, 6, node.input().dtype)
    return convolution(node, [_operand(node, 0), _operand(node, 3, axis=0), *_bias(node, 8)])


@decodes("ConvInteger", quantised=True)
def _conv_integer(node: Node) -> Op:
    node.gives(np.int32)
    return convolution(node, [_offset_operand(node, 0), _offset_operand(node, 1, axis=0)])


@decodes("QLinearMatMul", quantised=True)
def _mat_mul(node: Node) -> Op:
    _result(node, 6, node.input().dtype)
    return ops.MatMul([_operand(node, 0), _operand(node, 3, _columns(node, 3))])


@decodes("MatMulInteger", quantised=True)
def _mat_mul_integer(node: Node) -> Op:
    node.gives(np.int32)
    return ops.MatMul([_offset_operand(node, 0), _offset_operand(node, 1, _columns(node, 1))])


@decodes("QGemm", domain=MICROSOFT, quantised=True)
def _gemm(node: Node) -> Op:
    if not node.has(7):
        raise NotModelled("its output is float")
    _result(node, 7, node.input().dtype)
    by_rows = "transB" in node.unread and node.unread["transB"].i
    return gemm(node, [_operand(node, 0), _operand(node, 3, axis=0 if by_rows else 1), *_bias(node, 6)])


@decodes("QLinearAdd", "QLinearMul", domain=MICROSOFT, quantised=True)
def _binary(node: Node) -> Op:
    _result(node, 6, node.input().dtype)
    function: BinaryFunction = "add" if node.proto.op_type == "QLinearAdd" else "mul"
    return ops.Binary([_operand(node, 0), _operand(node, 3)], function=function)


def _single_operand(node: Node) -> list[Value]:
    _result(node, 3, node.input().dtype)
    return [_operand(node, 0)]


@decodes("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT, quantised=True)
def _unary(node: Node) -> Op:
    return unary(node, "sigmoid" if node.proto.op_type == "QLinearSigmoid" else "leaky_relu", _single_operand(node))


@decodes("QLinearAveragePool", domain=MICROSOFT, quantised=True)
def _average_pool(node: Node) -> Op:
    op = pool(node, ops.AveragePool, _single_operand(node))
    op.channels_last = node.flag("channels_last")
    return op


@decodes("QLinearGlobalAveragePool", domain=MICROSOFT, quantised=True)
def _global_average_pool(node: Node) -> Op:
    axes = range(1, node.rank() - 1) if node.flag("channels_last") else range(2, node.rank())
    return ops.Reduce(_single_operand(node), function="mean", axes=tuple(axes), keep_dims=True)


@decodes("QLinearSoftmax", domain=MICROSOFT, quantised=True)
def _softmax(node: Node) -> Op:
    axis = softmax_axis(node, node.integer("axis", -1), node.integer("opset"))
    return ops.Softmax(_single_operand(node), axis=axis)


@decodes("QLinearConcat", domain=MICROSOFT, quantised=True)
def _concat(node: Node) -> Op:
    _result(node, 0, node.input(2).dtype)
    inputs = [_operand(node, position) for position in range(2, len(node.inputs), 3)]
    axis = node.integer("axis")
    return ops.Concat(inputs, axis=axis if axis >= 0 else axis + node.rank(2))
