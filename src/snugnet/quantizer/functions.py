"""Functions that TFLite Micro or an NPU has no integer kernel for, from the 16-bit operators that all have."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from snugnet.data import Sample
from snugnet.ir import Array, Graph, Op, Value
from snugnet.ir.builder import Builder
from snugnet.ir.ops import Activation, Binary, Softmax, Unary
from snugnet.passes.engine import Editor, Outcome, apply_rules, rule
from snugnet.quantizer.roots import WIDEST_RATIO, logarithm
from snugnet.quantizer.running import probe

_LOGARITHM_TERMS = (1.0153, 0.33449, 0.8063)
"""Of s, s² and s³, for −ln(1 − s) up to s = 1/2, to within 0.0011."""
_ODDS_TERMS = (1, 1, 1.5)
"""Likewise for s / (1 − s), to within 1% up to s = 0.4."""
_BELOW_ZERO = 2.5
"""Where the greatest exponent of the first samples meets the sigmoid. That leaves room for results 8 times theirs."""
_GREATEST_EXPONENT = 40
_ERF_TERMS = (1.12966, 0.0998)
"""Of x and x³, in a polynomial whose tanh is within 0.0003 of erf."""
_ERF_REACH = 3


def use_portable_functions(graph: Graph, samples: Sequence[Sample], kept_float: set[Op], float_ends: bool) -> set[Op]:
    """Rewrite in place. Gives the operators that need 16 bits."""
    chosen = {op for op in graph if op not in kept_float and op.outputs and op.output.dtype == np.float32}
    tops = probe(graph, samples, {op: (op.input, _top) for op in chosen if op.kind == "exp"}, "Measuring exponents")
    before, gates = set(graph), {each for op in chosen if op.kind == "softplus" for each in _gate_of_mish(op)}

    @rule(Unary, Softmax)
    def by_portable_functions(op: Unary | Softmax, edit: Editor) -> Outcome:
        if op not in chosen:
            return None
        make, x = edit.builder(op), op.input
        if isinstance(op, Softmax):
            # Before a float output it costs an NPU nothing to stay in float.
            is_needed = op.log and (bool(op.output.uses) or not float_ends)
            result = _log_softmax(make, op) if is_needed else None
        elif op.function == "exp" and abs(top := float(tops[op].max())) < _GREATEST_EXPONENT:
            result = _exponential(make, x, top + _BELOW_ZERO)
        elif op.function == "elu" and op.alpha != 1:
            rest = make.scaled(make.unary("relu", x), 1 - op.alpha)
            result = make.binary("add", make.scaled(make.unary("elu", x, 1), op.alpha), rest)
        else:
            result = _softplus(make, x) if op.kind == "softplus" else _erf(make, x) if op.kind == "erf" else None
        return None if result is None else make.finish(result)

    apply_rules(graph, [by_portable_functions])
    return gates | (set(graph) - before)


def spell_other_powers(graph: Graph) -> set[Op]:
    """TFLite Micro has no power even in float. Rewrites in place, and gives the operators that stay in float."""
    before = set(graph)
    apply_rules(graph, [_power_by_logarithm])
    return set(graph) - before


@rule(Binary)
def _power_by_logarithm(op: Binary, edit: Editor) -> Outcome:
    exponent = op.inputs[1].data
    if op.function != "pow" or op.output.dtype != np.float32 or op.activation is not Activation.NONE:
        return None
    if exponent is None or exponent.size != 1 or exponent.item() in (0, 1):
        return None
    # An odd power keeps the sign of its base.
    make, x, is_odd = edit.builder(op), op.input, bool(exponent.item() % 2 == 1)
    factor = make.constant(exponent - is_odd, np.float32)
    size = make.unary("exp", make.binary("mul", make.unary("log", make.unary("abs", x)), factor))
    return make.finish(make.binary("mul", size, x) if is_odd else size)


def _top(x: Array) -> Array:
    return np.asarray(x.max(initial=-np.inf))


def _gate_of_mish(softplus: Op) -> list[Op]:
    curves = [op for op in softplus.output.uses if op.kind == "tanh"]
    return [*curves, *(op for curve in curves for op in curve.output.uses if op.kind == "mul")]


def _series(make: Builder, s: Value, terms: Sequence[float]) -> Value:
    """The sum of s, s² and so on, times these factors."""
    total = make.scaled(s, terms[-1])
    for term in terms[-2::-1]:
        total = make.binary("mul", make.binary("add", total, term), s)
    return total


def _softplus(make: Builder, x: Value) -> Value:
    small = make.unary("sigmoid", make.scaled(make.unary("abs", x), -1))
    return make.binary("add", make.unary("relu", x), _series(make, small, _LOGARITHM_TERMS))


def _exponential(make: Builder, x: Value, shift: float) -> Value:
    """The odds of a sigmoid."""
    share = make.unary("sigmoid", make.binary("add", x, -shift))
    return _series(make, share, [term * math.exp(shift) for term in _ODDS_TERMS])


def _erf(make: Builder, x: Value) -> Value:
    x, (linear, cubic) = make.unary("clip", x, -_ERF_REACH, _ERF_REACH), _ERF_TERMS
    slope = make.binary("add", make.scaled(make.binary("mul", x, x), cubic), linear)
    return make.unary("tanh", make.binary("mul", x, slope))


def _log_softmax(make: Builder, op: Softmax) -> Value | None:
    """Each score less the greatest, plus the logarithm of that one's probability, which is never small."""
    count = op.input.shape[op.axis] if op.input.shape else None
    if not isinstance(count, int) or not 1 < count <= WIDEST_RATIO:
        return None
    x = make.scaled(op.input, op.beta)
    top_share = make.reduce("max", make.emit(Softmax([x], axis=op.axis)), [op.axis])
    offset = make.binary("sub", logarithm(make, top_share, 1 / count, 1), make.reduce("max", x, [op.axis]))
    return make.binary("add", x, offset)
