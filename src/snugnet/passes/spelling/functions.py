"""Functions that TFLite lacks, from ones that it has."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from snugnet.ir import Op, Quant, Value, is_quantized
from snugnet.ir.builder import Builder
from snugnet.ir.ops import Activation, Binary, Pad, Quantize, Unary
from snugnet.ir.ops.arithmetic import PROBABILITY
from snugnet.passes.clamps import clamp, clamp_bounds, stored_number
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, rule
from snugnet.passes.operands import Weighted, real_constant
from snugnet.reference.quantization import dequantize

_ERF_TERMS = (1.12837518, 0.102803524, -2.63798516e-4, -5.63140667e-4, 6.83811943e-5, -2.85683983e-6)
"""Of x, x³ and so on, in a polynomial whose tanh is within 1e-6 of erf up to `_ERF_REACH`, where erf is 1."""
_ERF_REACH = 4


def _hard_sigmoid(make: Builder, op: Unary) -> Value:
    sixfold = op.input if math.isclose(op.alpha, 1 / 6, rel_tol=1e-6) else make.binary("mul", op.input, 6 * op.alpha)
    return make.binary("mul", make.binary("add", sixfold, 6 * op.beta, activation=Activation.RELU6), 1 / 6)


def _elu(make: Builder, op: Unary) -> Value:
    negative = make.binary("sub", make.unary("exp", make.binary("minimum", op.input, 0)), 1)
    return make.binary("add", make.unary("relu", op.input), make.binary("mul", negative, op.alpha))


def _erf(make: Builder, op: Unary) -> Value:
    held = make.binary("minimum", make.binary("maximum", op.input, -_ERF_REACH), _ERF_REACH)
    square = make.binary("mul", held, held)
    total = make.binary("mul", square, _ERF_TERMS[-1])
    for term in _ERF_TERMS[-2:0:-1]:
        total = make.binary("mul", make.binary("add", total, term), square)
    return make.unary("tanh", make.binary("mul", make.binary("add", total, _ERF_TERMS[0]), held))


def _softplus(make: Builder, op: Unary) -> Value:
    """In the form that cannot overflow."""
    small = make.unary("exp", make.unary("neg", make.unary("abs", op.input)))
    return make.binary("add", make.unary("relu", op.input), make.unary("log", make.binary("add", small, 1)))


_SPELLINGS: dict[str, Callable[[Builder, Unary], Value]] = {
    "elu": _elu,
    "erf": _erf,
    "hard_sigmoid": _hard_sigmoid,
    "reciprocal": lambda make, op: make.binary("div", 1, op.input),
    "silu": lambda make, op: make.binary("mul", op.input, make.unary("sigmoid", op.input)),
    "softplus": _softplus,
}


def spell_out(op: Unary, edit: Editor) -> Outcome:
    """A float function from simpler ones, if there is a way."""
    make = edit.builder(op)
    return (
        make.finish(_SPELLINGS[op.function](make, op))
        if op.function in _SPELLINGS
        else Declined("no simpler functions make it")
    )


_POWERS: dict[float, Callable[[Builder, Value], Value]] = {
    -1: lambda make, x: make.unary("reciprocal", x),
    -0.5: lambda make, x: make.unary("rsqrt", x),
    0.5: lambda make, x: make.unary("sqrt", x),
    2: lambda make, x: make.binary("mul", x, x),
    3: lambda make, x: make.binary("mul", make.binary("mul", x, x), x),
}


@rule(Binary)
def spell_power(op: Binary, edit: Editor) -> Outcome:
    """TFLite Micro has no power, and the usual ones need none."""
    if op.function != "pow" or op.output.dtype.kind != "f" or op.activation is not Activation.NONE:
        return None
    exponent = real_constant(op.inputs[1])
    if exponent is None or exponent.size != 1 or op.input.shape != op.output.shape:
        return Declined("its exponent is not one constant")
    # A quantised exponent is only close to its number.
    if (spell := _POWERS.get(round(exponent.item(), 6))) is None:
        return Declined(f"no simpler functions make the power {exponent.item():g}")
    make = edit.builder(op)
    return make.finish(spell(make, op.input))


def clamp_by_extremes(op: Unary, edit: Editor) -> Applied:
    """A clamp that keeps its input's scale, as a maximum and a minimum."""
    make, result = edit.builder(op), op.input
    low, high = clamp_bounds(op) or (-math.inf, math.inf)
    if low > -math.inf or high == math.inf:
        result = make.binary("maximum", result, stored_number(low, result, op.rounding))
    if high < math.inf:
        result = make.binary("minimum", result, stored_number(high, result, op.rounding))
    return make.finish(result)


def quantised_silu(op: Unary, edit: Editor) -> Applied:
    make = edit.builder(op)
    gate = make.emit(Unary(op.inputs, function="sigmoid"), quant=PROBABILITY)
    return edit.replace(op, Binary([op.input, gate], function="mul", rounding=op.rounding))


def quantised_hard_sigmoid(op: Unary, edit: Editor) -> Applied:
    """(x + beta/alpha) · alpha, where the sum is rounded in the output's steps and the product only renames them."""
    make, result = edit.builder(op), op.output

    def number(real: float) -> Value:
        return make.constant(np.sign(real), op.input.dtype, Quant.of(abs(real) or 1))

    steps = Quant.of(result.q.scale / op.alpha, result.real_zero)
    shifted = make.emit(Binary([op.input, number(op.beta / op.alpha)], function="add"), quant=steps)
    scaled = make.emit(Binary([shifted, number(op.alpha)], function="mul"), result)
    return edit.replace(op, clamp(scaled, (0, 1), op.rounding))


def compute_in_float(op: Op, edit: Editor) -> Applied:
    """Put a quantised operator between Dequantize and Quantize."""
    make = edit.builder(op)
    real = {value: make.dequantize(value) for value in dict.fromkeys(op.data_inputs) if heeds_scale(op, value)}
    inner = op.clone([real.get(value, value) for value in op.inputs])
    if isinstance(inner, Pad):
        inner.fill = float(dequantize(op.input, np.array(inner.fill).astype(op.input.dtype)))
    if not is_quantized(op.output):
        return edit.replace(op, inner)
    edit.emit(inner, f"{op.output.name}_real", dtype=np.float32)
    return edit.replace_each(op, [Quantize([value], rounding=op.rounding) for value in inner.outputs])


def heeds_scale(op: Op, value: Value) -> bool:
    """Whether `op` heeds the scale of this input: that of an activation, of weights or of a bias."""
    return is_quantized(value) or (value.quant is not None and isinstance(op, Weighted) and value is op.bias)
