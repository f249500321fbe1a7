"""Recognising activation functions that exporters spell with several float operators."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from snugnet.ir import Op, Value
from snugnet.ir.ops import Activation, Binary, Unary
from snugnet.passes.clamps import clamp_bounds
from snugnet.passes.engine import Editor, Outcome, rule

_GELU_CUBIC = (0, 0.7978846, 0, 0.7978846 * 0.044715)


@rule(Binary)
def recognise_activation(op: Binary, edit: Editor) -> Outcome:
    """Name the usual spellings of SiLU, GELU, hard sigmoid and hard swish."""
    if op.output.dtype.kind != "f" or op.activation is not Activation.NONE:
        return None

    def becomes(source: Value, **attributes: Any) -> Outcome:
        return edit.replace(op, Unary([source], rounding=op.rounding, **attributes))

    for source, gate in _factors(op):
        maker = gate.producer
        if isinstance(maker, Unary) and maker.input is source:
            if maker.function == "sigmoid":
                return becomes(source, function="silu")
            if maker.function == "hard_sigmoid" and np.allclose((maker.alpha, maker.beta), (1 / 6, 0.5), 1e-6, 0):
                return becomes(source, function="hard_swish")
    if gated := _under_gelu(op):
        return becomes(gated, function="gelu")
    sixfold = _operand_beside(op, "div", 6) or _operand_beside(op, "mul", 1 / 6)
    if sixfold is None:
        return None
    if shifted := _under_shifted_relu6(sixfold):
        return becomes(shifted, function="hard_sigmoid", alpha=1 / 6, beta=0.5)
    for source, gate in _factors(sixfold.producer):
        if _under_shifted_relu6(gate) is source:
            return becomes(source, function="hard_swish")
    return None


@rule(Binary)
def recognise_tanh_gelu(op: Binary, edit: Editor) -> Outcome:
    """However its cubic is multiplied out."""
    if op.output.dtype.kind != "f":
        return None
    for source, curve in _gated_by(op, "tanh"):
        cubic = _polynomial(curve.input, source)
        if cubic is not None and cubic.degree() == 3 and np.allclose(cubic.coef, _GELU_CUBIC, 1e-4, 0):
            return edit.replace(op, Unary([source], rounding=op.rounding, function="gelu_tanh"))
    return None


def _polynomial(value: Value, x: Value, depth: int = 6) -> Polynomial | None:
    """`value` as a polynomial in x, if a few sums, products and powers make it one."""
    if value is x:
        return Polynomial([0, 1])
    if value.data is not None:
        return Polynomial(value.data.item()) if value.data.size == 1 and value.data.ndim <= len(x.shape or ()) else None
    op = value.producer
    if op is None or not depth or op.kind not in ("add", "mul", "pow", "square"):
        return None
    first, last = (_polynomial(each, x, depth - 1) for each in (op.input, op.inputs[-1]))
    if first is None or last is None or op.fused_activation is not Activation.NONE:
        return None
    if op.kind == "pow":
        return first ** int(last.coef[0]) if last.coef.tolist() in ([2], [3]) else None
    return first + last if op.kind == "add" else first * last


def _factors(op: Op | None) -> list[tuple[Value, Value]]:
    """The inputs of a product, both ways round."""
    if not isinstance(op, Binary) or op.function != "mul" or op.activation is not Activation.NONE:
        return []
    return [(op.inputs[0], op.inputs[1]), (op.inputs[1], op.inputs[0])]


def _operand_beside(op: Op | None, function: str, number: float, then: Activation = Activation.NONE) -> Value | None:
    """x, where `op` computes `function`(x, `number`) and `then` this activation."""
    if not isinstance(op, Binary) or op.function != function or op.activation is not then:
        return None
    for value, other in (op.inputs, op.inputs[::-1])[: 1 if function == "div" else 2]:
        data = other.data
        fits = data is not None and data.size == 1 and data.ndim <= len(value.shape or ())
        if fits and math.isclose(other.array.item(), number, rel_tol=1e-6):
            return value
    return None


def _gated_by(op: Binary, kind: str) -> list[tuple[Value, Op]]:
    """x and the function, where `op` is the product of x, 0.5 and 1 + a function of this kind, in any order."""
    halved = _operand_beside(op, "mul", 0.5)
    pairs = _factors(halved.producer) if halved else []
    for first, second in _factors(op):
        if doubled := _operand_beside(first.producer, "mul", 0.5):
            pairs += [(doubled, second), (second, doubled)]
    curves = ((source, _operand_beside(gate.producer, "add", 1)) for source, gate in pairs)
    return [(x, curve.producer) for x, curve in curves if curve and curve.producer and curve.producer.kind == kind]


def _under_gelu(op: Binary) -> Value | None:
    """x, where the gate is erf(x / √2)."""
    for source, error in _gated_by(op, "erf"):
        scaling = error.input.producer
        scaled = _operand_beside(scaling, "div", math.sqrt(2)) or _operand_beside(scaling, "mul", math.sqrt(0.5))
        if scaled is source:
            return source
    return None


def _under_shifted_relu6(value: Value) -> Value | None:
    """x, where `value` is relu6(x + 3)."""
    maker, activation = value.producer, Activation.RELU6
    if maker is not None and clamp_bounds(maker) == activation.bounds:
        maker, activation = maker.input.producer, Activation.NONE
    return _operand_beside(maker, "add", 3, activation)
