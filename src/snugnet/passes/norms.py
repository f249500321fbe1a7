"""Recognising the norms that readers and exporters spell with several float operators, and spelling them again."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from snugnet.ir import Op, Value, composites
from snugnet.ir.builder import Builder
from snugnet.ir.ops import Activation, Binary, Expand, Norm, Reduce
from snugnet.ir.types import element_count
from snugnet.passes.clamps import clamp_bounds
from snugnet.passes.engine import Editor, Outcome, rule

_NEGLIGIBLE_LENGTH = 1e-6


class _Spread(NamedTuple):
    """factor · mean((source − its mean, if centred)²) + epsilon, over `axes`."""

    source: Value
    centred: bool
    axes: tuple[int, ...]
    factor: float = 1.0
    epsilon: float = 0.0

    def norm(self, make: Builder) -> Value:
        whole = Norm([self.source], axes=self.axes, epsilon=self.epsilon / self.factor, centred=self.centred)
        return make.scaled(make.emit(whole), self.factor**-0.5)

    def is_of(self, value: Value) -> bool:
        """Whether `value` is what is squared."""
        return self.source is (_less_its_mean(value, self.axes) if self.centred else value)


@rule(Binary)
def recognise_norm(op: Binary, edit: Editor) -> Outcome:
    """Deviations times the inverse root of their mean square, or over its root."""
    if op.output.dtype != np.float32 or op.function not in ("mul", "div"):
        return None
    for deviations, other in _both_ways(op):
        spread = _spread(_under_power(other, -0.5 if op.function == "mul" else 0.5))
        if spread is not None and spread.is_of(deviations):
            return _become(op, spread.norm(edit.make), edit)
    return None


@rule(Binary)
def recognise_keras_norm(op: Binary, edit: Editor) -> Outcome:
    """x · gain + (offset − mean · gain), where the gain is a scale times the inverse root of the variance."""
    if op.output.dtype != np.float32 or op.function != "add":
        return None
    for product, rest in _both_ways(op):
        for source, gain in _operands(product, "mul"):
            root, scale = next(((a, b) for a, b in _operands(gain, "mul") if b.data is not None), (gain, None))
            spread = _spread(_under_power(root, -0.5))
            if spread is None or not spread.centred or spread.source is not source:
                continue
            shift, offset, sign = _less_a_constant(rest)
            for mean, factor in _operands(shift, "mul"):
                negated = _made_by(mean, "neg")
                is_negative = (sign < 0) != bool(negated)
                if factor is gain and is_negative and _is_mean(negated.input if negated else mean, source, spread.axes):
                    return _become(op, composites.affine(edit.make, spread.norm(edit.make), scale, offset), edit)
    return None


@rule(Binary)
def recognise_unit_length(op: Binary, edit: Editor) -> Outcome:
    """x over its length, or over a least length. The norm differs only where x is about as short as that."""
    if op.output.dtype != np.float32 or op.function != "div":
        return None
    length = op.inputs[1]
    length = length.producer.input if isinstance(length.producer, Expand) else length
    floor = _beside_number(length, "maximum") or _beside_number(length, "add")
    if length.producer is not None and (bounds := clamp_bounds(length.producer)) and bounds[1] > 1e38:
        floor = length.producer.input, bounds[0]
    spread = _spread(_under_power(floor[0], 0.5)) if floor and 0 < floor[1] <= _NEGLIGIBLE_LENGTH else None
    if floor is None or spread is None or not spread.is_of(op.input) or op.input.shape != op.output.shape:
        return None
    return _become(op, spread._replace(epsilon=spread.epsilon + floor[1] ** 2).norm(edit.make), edit)


@rule(Norm)
def spell_norm(op: Norm, edit: Editor) -> Outcome:
    make = edit.builder(op)
    return make.finish(composites.standardised(make, op.input, op.axes, op.epsilon, op.centred))


def _become(op: Binary, result: Value, edit: Editor) -> Outcome:
    if op.activation is not Activation.NONE:
        result = edit.make.unary("clip", result, *op.activation.bounds)
    return edit.finish(op, result)


def _made_by(value: Value | None, kind: str) -> Op | None:
    op = None if value is None else value.producer
    return op if op is not None and op.kind == kind and op.fused_activation is Activation.NONE else None


def _both_ways(op: Op) -> list[tuple[Value, Value]]:
    first, second = op.inputs
    return [(first, second), (second, first)][: 2 if op.kind in ("add", "mul", "maximum", "squared_difference") else 1]


def _operands(value: Value | None, kind: str) -> list[tuple[Value, Value]]:
    op = _made_by(value, kind)
    return _both_ways(op) if op else []


def _number(value: Value, beside: Value) -> float | None:
    fits = value.data is not None and value.data.size == 1 and value.data.ndim <= (beside.type.rank or 0)
    return float(value.array.item()) if fits else None


def _beside_number(value: Value | None, kind: str) -> tuple[Value, float] | None:
    """x and n, where `value` is `kind`(x, n)."""
    return next(((x, n) for x, other in _operands(value, kind) if (n := _number(other, x)) is not None), None)


def _less_a_constant(value: Value) -> tuple[Value, Value | None, int]:
    """x, c and s, where `value` is c + s · x."""
    for kind, sign in (("add", 1), ("sub", -1)):
        for constant, rest in _operands(value, kind):
            if constant.data is not None:
                return rest, constant, sign
    return (negation.input, None, -1) if (negation := _made_by(value, "neg")) else (value, None, 1)


def _under_power(value: Value | None, power: float) -> Value | None:
    """x, where `value` is x to this power: 2, 0.5, −0.5 or −1."""
    if op := _made_by(value, {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}[power]):
        return op.input
    if (found := _beside_number(value, "pow")) and found[1] == power:
        return found[0]
    if power == -0.5:
        return _under_power(_under_power(value, -1), 0.5)
    if power == -1:
        return next((x for one, x in _operands(value, "div") if _number(one, x) == 1), None)
    return next((x for x, y in _operands(value, "mul") if x is y and power == 2), None)


def _is_mean(value: Value, of: Value, axes: tuple[int, ...]) -> bool:
    op = _made_by(value, "mean")
    return isinstance(op, Reduce) and op.input is of and op.keep_dims and tuple(sorted(op.axes)) == axes


def _less_its_mean(value: Value, axes: tuple[int, ...]) -> Value | None:
    return next((x for x, mean in _operands(value, "sub") if _is_mean(mean, x, axes)), None)


def _spread(value: Value | None) -> _Spread | None:
    value, epsilon = _beside_number(value, "add") or (value, 0.0)
    value, factor = _beside_number(value, "mul") or (value, 1.0)
    if (quotient := _beside_number(value, "div")) and quotient[1]:
        value, factor = quotient[0], factor / quotient[1]
    total = _made_by(value, "mean") or _made_by(value, "reduce_sum")
    if not isinstance(total, Reduce) or not total.keep_dims or not total.axes or total.input.shape is None:
        return None
    axes, shape = tuple(sorted(total.axes)), total.input.type.open_shape or ()
    if total.function == "sum":
        factor *= element_count(tuple(shape[axis] for axis in axes)) or 0
    if not (0 < factor < math.inf and 0 <= epsilon < math.inf):
        return None
    for source, mean in _operands(total.input, "squared_difference"):
        if _is_mean(mean, source, axes):
            return _Spread(source, True, axes, factor, epsilon)
    if (squared := _under_power(total.input, 2)) is None:
        return None
    uncentred = _less_its_mean(squared, axes)
    return _Spread(uncentred or squared, uncentred is not None, axes, factor, epsilon)


NORM_RULES = [recognise_norm, recognise_keras_norm]
"""They keep the real function, and must run before any rule that folds a norm's parts into other operators."""
