"""What ONNX Runtime's dynamic quantiser writes: integer products whose input has a computed zero point."""

from __future__ import annotations

import numpy as np

from snugnet.formats.onnx.decoders.formulas import defines
from snugnet.formats.onnx.decoders.node import Node, NotModelled
from snugnet.formats.onnx.decoders.window import convolution
from snugnet.ir import Array, Quant, Value, ops
from snugnet.ir.builder import Builder
from snugnet.ir.ops.dynamic import DynamicQuantize


@defines("DynamicQuantizeLinear")
def _quantize(make: Builder, node: Node) -> list[Value]:
    node.shape()
    make.emit(op := DynamicQuantize([node.input()]))
    return op.outputs


def _operands(make: Builder, node: Node, axis: int) -> list[Value]:
    """The input as if its zero point were 0, and the weights with theirs, which may vary along `axis`."""
    x, weights = node.operands(0, 1)
    if weights.data is None or (node.has(3) and node.input(3).data is None) or not node.has(2):
        raise NotModelled("its weights or their zero point are computed")
    zero_points = node.constant(3) if node.has(3) else np.zeros(1)
    if node.shape(2) not in ((), (1,)) or zero_points.shape not in ((), (1,), weights.sizes[axis : axis + 1]):
        raise NotModelled("its zero points vary otherwise than by output channel")
    plain = make.emit(ops.Identity([x]), dtype=x.dtype, quant=Quant.of(1))
    return [plain, make.constant(weights.data, quant=Quant.of(1, zero_points, axis))]


def _centred(weights: Value) -> Array:
    return (weights.array - weights.q.broadcast(weights.array.ndim)[1]).astype(np.int32)


def _corrected(make: Builder, node: Node, sums: Value, of_ones: Value) -> Value:
    zero_point = make.reshape(make.cast(node.input(2), np.int32), ())
    return make.binary("sub", sums, make.binary("mul", of_ones, zero_point))


@defines("MatMulInteger")
def _product(make: Builder, node: Node) -> Value:
    if node.rank(1) != 2 or node.input(1).data is None:
        return _computed_product(make, node)
    x, weights = _operands(make, node, 1)
    sums = make.emit(ops.FullyConnected([x, weights], transposed=True, keep_dims=True), dtype=np.int32)
    return _corrected(make, node, sums, make.constant(_centred(weights).sum(0), np.int32))


def _computed_product(make: Builder, node: Node) -> Value:
    """In float64, which holds every sum exactly."""
    factors = [make.cast(node.input(position), np.float64) for position in (0, 1)]
    for position in filter(lambda position: node.has(position + 2), (0, 1)):
        zero_point = make.cast(node.input(position + 2), np.float64)
        if position == 0 and node.rank(2) == 1:
            zero_point = make.reshape(zero_point, (-1, 1))
        factors[position] = make.binary("sub", factors[position], zero_point)
    return make.cast(make.emit(ops.MatMul(factors)), np.int32)


@defines("ConvInteger")
def _convolution(make: Builder, node: Node) -> Value:
    x, weights = _operands(make, node, 0)
    op = convolution(node, [x, weights])
    sums, rank = make.emit(op, dtype=np.int32), node.rank()
    assert isinstance(op, ops.Conv)
    if (pads := op.pads_for(x.shape)) is not None and not any(map(any, pads)):
        totals = _centred(weights).sum(tuple(range(1, rank))).reshape(-1, *(1,) * (rank - 2))
        return _corrected(make, node, sums, make.constant(totals, np.int32))
    # The zero point's share is less where a window reaches into the padding.
    ones = make.emit(ops.Fill([], shape=(1, *x.sizes[1:]), value=1), x)
    return _corrected(make, node, sums, make.emit(op.clone([ones, weights]), dtype=np.int32))
