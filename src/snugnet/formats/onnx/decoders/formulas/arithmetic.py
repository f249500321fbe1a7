"""Functions and products that the IR has no operator for."""

from __future__ import annotations

import math

import numpy as np
from onnx import AttributeProto

from snugnet.formats.onnx.decoders.formulas import defines
from snugnet.formats.onnx.decoders.node import Node, NotModelled
from snugnet.ir import Value
from snugnet.ir.builder import Builder
from snugnet.ir.composed.einsum import einsum
from snugnet.ir.composed.indexing import compare, select
from snugnet.ir.composites import channel_affine, standardised


@defines("Einsum")
def _einsum(make: Builder, node: Node) -> Value:
    positions = range(len(node.inputs))
    for position in positions:
        node.shape(position)
    equation = node.attribute("equation", AttributeProto.STRING).decode(errors="replace")
    return einsum(make, equation, node.operands(*positions))


@defines("Pow")
def _power(make: Builder, node: Node) -> Value:
    """Of a base and an exponent that differ in type."""
    base, exponent = node.operands(0, 1)
    if base.dtype.kind == "f":
        return make.binary("pow", base, make.cast(exponent, base.dtype))
    wide = np.float64 if exponent.dtype.kind == "f" else np.int64
    return make.cast(make.binary("pow", make.cast(base, wide), make.cast(exponent, wide)), base.dtype)


@defines("IsNaN")
def _is_nan(make: Builder, node: Node) -> Value:
    return compare(make, "not_equal", node.input(), node.input())


@defines("IsInf")
def _is_infinite(make: Builder, node: Node) -> Value:
    x, negative, positive = node.input(), node.flag("detect_negative", True), node.flag("detect_positive", True)
    wanted = math.inf if positive else -math.inf if negative else math.nan
    return compare(make, "equal", make.unary("abs", x) if negative and positive else x, wanted)


@defines("Tan")
def _tangent(make: Builder, node: Node) -> Value:
    return make.binary("div", make.unary("sin", node.input()), make.unary("cos", node.input()))


def _corrected(make: Builder, x: Value, rough: Value, argument: Value) -> Value:
    """For a function that is nearly x around 0. `rough` is its value at `argument`, which is `x` after a rounding."""
    mended = make.binary("mul", rough, make.binary("div", x, argument))
    is_small = compare(make, "less", make.unary("abs", x), 0.5)
    return select(make, compare(make, "equal", rough, 0), x, select(make, is_small, mended, rough))


@defines("Log1p")
def _log_of_one_more(make: Builder, node: Node) -> Value:
    x = node.input()
    more = make.binary("add", x, 1)
    return _corrected(make, x, make.unary("log", more), make.binary("sub", more, 1))


@defines("Expm1")
def _exponential_less_one(make: Builder, node: Node) -> Value:
    x = node.input()
    power = make.unary("exp", x)
    return _corrected(make, x, make.binary("sub", power, 1), make.unary("log", power))


@defines("Mod")
def _remainder(make: Builder, node: Node) -> Value:
    """With the dividend's sign."""
    x, divisor = node.operands(0, 1)
    if not node.flag("fmod"):
        raise NotModelled("its remainder takes the divisor's sign")
    if x.dtype.kind != "f":
        return make.binary("sub", x, make.binary("mul", make.binary("div", x, divisor), divisor))
    size = make.binary("floor_mod", make.unary("abs", x), make.unary("abs", divisor))
    return make.binary("mul", size, make.unary("sign", x))


@defines("BatchNormalization")
def _batch_norm_in_training(make: Builder, node: Node) -> list[Value]:
    """PyTorch writes it where a network standardises its weights, as NFNets and BiT do."""
    if not node.flag("training_mode") or node.rank() < 2:
        raise NotModelled("it has statistics for each cell, or outputs of an old opset")
    x, scale, offset, *running = node.operands(0, 1, 2, 3, 4)
    axes, momentum = [0, *range(2, node.rank())], node.real("momentum", 0.9)
    deviations = make.binary("sub", x, make.reduce("mean", x, axes))
    moments = (make.reduce("mean", each, axes, False) for each in (x, make.binary("mul", deviations, deviations)))
    updated = (
        make.binary("add", make.scaled(old, momentum), make.scaled(new, 1 - momentum))
        for old, new in zip(running, moments, strict=True)
    )
    return [channel_affine(make, standardised(make, x, axes, node.real("epsilon", 1e-5)), scale, offset), *updated]
