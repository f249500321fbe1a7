"""Float operators between a Dequantize and a Quantize, as 8-bit operators that agree on all 256 inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from snugnet import reference
from snugnet.ir import Array, Op, Quant, Value, ops
from snugnet.passes.engine import Declined, Editor, Outcome, rule
from snugnet.passes.legalise.emit import is_fixed
from snugnet.passes.legalise.filters import pointwise
from snugnet.reference.fixed_point import rescale

_LONGEST_ISLAND = 16
_COPIES = (ops.View, ops.Transpose, ops.Slice, ops.Tile, ops.Pad, ops.DepthToSpace, ops.SpaceToDepth)
_PORTABLE = ("abs", "elu", "hard_swish", "leaky_relu", "relu", "sigmoid", "tanh")
"""The functions whose int8 kernels TFLite Micro and LiteRT both have, and agree on."""
_NUDGES = [1 + sign * size for size in np.geomspace(1e-7, 2e-3, 60) for sign in (1, -1)]
_Mapping = Callable[[Editor, Value], Value]


@rule(ops.Quantize)
def quantise_island(op: ops.Quantize, edit: Editor) -> Outcome:
    """The island's functions are one table. It commutes with copies, and with a maximum where it does not fall."""
    found = _island_before(op)
    if found is None:
        return None
    start, steps = found
    source = start.input
    stored = _every_value(source)
    reals = reference.evaluate_op(start, [stored])[0]
    copies: list[tuple[Op, dict[str, object]]] = []
    for number, step in enumerate(steps):
        later = partial(_quantised, steps=steps[number + 1 :], end=op)
        if isinstance(step, ops.MaxPool) and np.any(np.diff(later(np.sort(reals)).astype(int)) < 0):
            return Declined(f"what follows {step.label} does not keep the order of its values")
        if isinstance(step, ops.Pad):
            copies.append((step, {"fill": later(np.array([step.fill], reals.dtype)).item()}))
        elif not isinstance(step, ops.Elementwise):
            copies.append((step, {}))
        reals = _mapped(reals, [step])
    table = reference.evaluate_op(op, [reals])[0]
    mapping = (
        _single_operator(source, op.output, steps, stored, table)
        or _lines(source, op.output, stored, reals, table)
        or _clamped_line(source, op.output, stored, reals, table)
        or _nudged_function(source, op.output, steps, stored, table)
    )
    if mapping is None:
        return Declined("no 8-bit operator gives the float operators' result on all 256 inputs")

    result = mapping(edit, source)
    for step, changes in copies:
        result = edit.emit(step.clone([result], **changes), f"{op.output.name}/part")
    return edit.finish(op, result)


@rule(ops.Quantize)
def rescale_by_convolution(op: ops.Quantize, edit: Editor) -> Outcome:
    """A change of scale is a straight line too."""
    if not is_fixed(op) or not _are_table_ends(op.input, op.output) or reference.refusal(op):
        return None
    stored = _every_value(op.input)
    reals = (stored.astype(np.float64) - op.input.q.zero_point) * op.input.q.scale
    mapping = _lines(op.input, op.output, stored, reals, reference.evaluate_op(op, [stored])[0])
    if mapping is None:
        return Declined("no convolution gives its result on all 256 inputs")
    return edit.finish(op, mapping(edit, op.input))


def _every_value(source: Value) -> Array:
    return np.sort(np.arange(256).astype(source.dtype))


def _are_table_ends(source: Value, result: Value) -> bool:
    ends = (source, result)
    return source.dtype == result.dtype and all(v.dtype.itemsize == 1 and v.quant and v.q.scale > 0 for v in ends)


def _island_before(op: ops.Quantize) -> tuple[ops.Dequantize, list[Op]] | None:
    steps: list[Op] = []
    maker = op.input.producer
    while maker is not None and _can_join(maker) and len(steps) < _LONGEST_ISLAND:
        steps.insert(0, maker)
        maker = next(value for value in maker.inputs if value.data is None).producer
    if not isinstance(maker, ops.Dequantize) or not (is_fixed(maker) and is_fixed(op)):
        return None
    if not _are_table_ends(maker.input, op.output):
        return None
    return (maker, steps) if op.rounding is ops.Rounding.INTEGER else None


def _can_join(op: Op) -> bool:
    computed = [value for value in op.inputs if value.data is None]
    if len(computed) != 1 or op.output.dtype != np.float32 or computed[0].dtype != np.float32:
        return False
    if not is_fixed(op) or reference.refusal(op):
        return False
    if isinstance(op, ops.Binary):
        return computed[0].shape == op.output.shape and all(v.data is None or v.data.size == 1 for v in op.inputs)
    if isinstance(op, ops.MaxPool):
        return op.activation is ops.Activation.NONE and not op.count_pads
    return isinstance(op, (ops.Unary, *_COPIES))


def _mapped(reals: Array, steps: list[Op]) -> Array:
    """What the element-wise ones of these operators make of some numbers."""
    for step in steps:
        if isinstance(step, ops.Elementwise):
            arrays = [reals if value.data is None else value.data.reshape(1) for value in step.inputs]
            reals = reference.evaluate_op(step, arrays)[0]
    return reals


def _quantised(reals: Array, steps: list[Op], end: ops.Quantize) -> Array:
    return reference.evaluate_op(end, [_mapped(reals, steps)])[0]


def _single_operator(source: Value, result: Value, steps: list[Op], stored: Array, table: Array) -> _Mapping | None:
    if source.quant == result.quant and np.array_equal(stored, table):
        return lambda edit, value: value
    functions = [step for step in steps if isinstance(step, ops.Unary) and step.function in _PORTABLE]
    templates = (ops.Quantize([source]), *(functions if source.dtype == np.int8 else ()))
    return next(filter(None, (_exact_operator(each, source, result, stored, table) for each in templates)), None)


def _exact_operator(template: Op, source: Value, result: Value, stored: Array, table: Array) -> _Mapping | None:
    trial = template.clone([source], outputs=[Value(result.name, replace(source.type, quant=result.quant))])
    if reference.refusal(trial) or not np.array_equal(reference.evaluate_op(trial, [stored])[0], table):
        return None
    return lambda edit, value: edit.emit(trial.clone([value]), f"{result.name}/part", quant=result.quant)


@dataclass(frozen=True)
class _Line:
    """A 1×1 depthwise convolution with the same weight, bias and scale in every channel."""

    weight: int
    bias: int
    scale: float

    def table(self, offsets: Array, source: Value, result: Value) -> Array:
        steps = rescale(self.weight * offsets + self.bias, source.q.scale * self.scale / result.q.scale)
        limits = np.iinfo(result.dtype)
        return np.asarray(np.clip(steps + result.q.zero_point, limits.min, limits.max))

    def emit(self, edit: Editor, image: Value, quant: Quant) -> Value:
        weights = np.full(image.sizes[-1], self.weight)
        return pointwise(edit, image, weights, scale=self.scale, bias=self.bias, quant=quant)


def _lines(source: Value, result: Value, stored: Array, reals: Array, table: Array) -> _Mapping | None:
    """One straight line, or the greater or the lesser of two that meet at real zero."""
    offsets = stored.astype(np.int64) - source.q.zero_point
    fit = partial(_fit_line, source=source, result=result)
    for sides in ([offsets == offsets], [offsets <= 0, offsets >= 0]):
        fitted = [fit(offsets[side], reals[side], table[side]) for side in sides]
        lines = [line for line in fitted if line is not None]
        tables = [line.table(offsets, source, result) for line in lines]
        for function, pick in (("maximum", np.max), ("minimum", np.min)):
            if lines and np.array_equal(pick(tables, axis=0), table):
                return partial(_emit_lines, lines=lines, is_maximum=function == "maximum", quant=result.q)
    return None


def _clamped_line(source: Value, result: Value, stored: Array, reals: Array, table: Array) -> _Mapping | None:
    """One straight line between a floor and a ceiling, as a ReLU6 or a hard sigmoid is."""
    offsets = stored.astype(np.int64) - source.q.zero_point
    floor, ceiling = table.min(), table.max()
    sloping = (reals > reals.min()) & (reals < reals.max())
    line = _fit_line(offsets[sloping], reals[sloping], table[sloping], source, result)
    if line is None or not np.array_equal(line.table(offsets, source, result).clip(floor, ceiling), table):
        return None

    def emit(edit: Editor, value: Value) -> Value:
        value = _emit_lines(edit, value, [line], True, result.q)
        unclamped = line.table(offsets, source, result)
        if unclamped.min() < floor:
            value = _bounded(edit, value, "maximum", floor)
        return _bounded(edit, value, "minimum", ceiling) if unclamped.max() > ceiling else value

    return emit


def _bounded(edit: Editor, value: Value, function: Literal["maximum", "minimum"], bound: int) -> Value:
    limit = edit.constant(f"{value.name}/{function}", np.full((1,) * len(value.sizes), bound, value.dtype), value.quant)
    return edit.emit(ops.Binary([value, limit], function=function), value.name)


def _nudged_function(source: Value, result: Value, steps: list[Op], stored: Array, table: Array) -> _Mapping | None:
    """An int8 kernel may round a near tie the other way. With a slightly different output scale it may not, and a
    convolution that changes no stored value then restores the scale.
    """
    functions = [step for step in steps if step.kind in ("elu", "hard_swish")]
    if len(functions) != 1 or source.dtype != np.int8:
        return None
    for nudge in _NUDGES:
        near = Value(result.name, replace(result.type, quant=Quant.of(result.q.scale * nudge, result.q.zero_point)))
        if function := _exact_operator(functions[0], source, near, stored, table):
            relabel = _Line(1, 0, float(np.float32(result.q.scale / near.q.scale)))
            return lambda edit, value: _emit_lines(edit, function(edit, value), [relabel], True, result.q)
    return None


def _emit_lines(edit: Editor, value: Value, lines: list[_Line], is_maximum: bool, quant: Quant) -> Value:
    sizes = value.sizes or (1,)
    image = value if len(sizes) == 4 else edit.make.as_shape(value, (1, 1, math.prod(sizes[:-1]), sizes[-1]))
    result, *others = (line.emit(edit, image, quant) for line in lines)
    if others:
        result = edit.emit(ops.Binary([result, *others], function="maximum" if is_maximum else "minimum"), result.name)
    return edit.make.as_shape(result, value.sizes)


def _fit_line(offsets: Array, reals: Array, table: Array, source: Value, result: Value) -> _Line | None:
    """Search for a line whose fixed-point rounding gives `table`, near the one through the real values."""
    if len(offsets) < 2 or not np.isfinite(reals).all():
        return None
    slope, intercept = np.polyfit(offsets, reals.astype(np.float64) / result.q.scale, 1)
    ratio = result.q.scale / source.q.scale
    if np.ptp(table) == 0:
        return _Line(0, int(table[0]) - result.q.zero_point, float(np.float32(ratio)))
    limits = np.iinfo(result.dtype)
    free = (table > limits.min) & (table < limits.max)
    wanted = table[free].astype(np.int64) - result.q.zero_point
    if abs(intercept) > 1e4 * abs(slope) or np.abs(slope * offsets[free] + intercept - wanted).max(initial=0) > 0.51:
        return None
    for size in range(127, 15, -1):
        weight, nominal = int(math.copysign(size, slope)), abs(slope) / size
        # Rounding twice moves each threshold towards zero, by half a unit of the first rounding.
        early = 2.0 ** (min(math.frexp(nominal)[1], 0) - 1) if nominal < 0.5 else 0
        for bias in (round(intercept / nominal) + nudge for nudge in (0, -1, 1, -2, 2)):
            sums = weight * offsets[free] + bias
            centres, spans = (wanted * np.sign(sums) - early)[sums != 0], np.abs(sums[sums != 0])
            low = ((centres - 0.5) / spans).max(initial=nominal * 0.9)
            high = ((centres + 0.5) / spans).min(initial=nominal * 1.1)
            line = _Line(weight, bias, float(np.float32((low + high) / 2 * ratio)))
            if low < high and np.array_equal(line.table(offsets, source, result), table):
                return line
    return None
