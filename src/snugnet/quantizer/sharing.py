"""The scale and zero point of every activation.

TFLite's pools, pads, resizes, copies and concatenations work on stored values, so the tensors on both sides of one
form a group with one range. That range need only cover what the operators that read the group can tell apart.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from snugnet.ir import Graph, Op, Quant, Value
from snugnet.ir.ops import ShapeOf, Softmax, Unary
from snugnet.passes.clamps import clamp_bounds
from snugnet.passes.operands import Weighted
from snugnet.quantizer.ranges import Demand, RangeChooser, hull, int8_parameters, int16_parameters
from snugnet.quantizer.statistics import Statistics
from snugnet.quantizer.weights import WEIGHT_LIMIT
from snugnet.reference.quantization import Bounds

_UNBOUNDED = (-math.inf, math.inf)
# Beyond these, a function is flat to within a fraction of an output step.
_SATURATION: dict[str, Bounds] = {
    "sigmoid": (-7, 7), "tanh": (-4, 4), "hard_swish": (-3, math.inf), "silu": (-10, math.inf), "gelu": (-4, math.inf),
    "gelu_tanh": (-4, math.inf), "elu": (-7, math.inf),
}  # fmt: skip
_LOWER_TOPS = 4
"""How much lower than in the samples the greatest score of a row may be."""
_WIDE_HEADROOM = 2
"""Sixteen bits can spare one for values beyond those of the samples."""
_WIDE_FRACTION = Quant.of(2**-15)
_FINE_STEP = 2**-8
"""A result on such steps spans less than one step of its input, so it is all rounding noise."""
_COARSEST_SHARING = 2
"""How many times coarser a tensor may become to join a concatenation. Otherwise it is requantised on the way in."""


@dataclass(eq=False)
class _Group:
    members: list[Value]
    demands: list[Demand] = field(default_factory=list)
    fixed: Quant | None = None
    finest: float = math.inf
    """The narrowest range that would do for a part of the group which has readers of its own."""

    @property
    def width(self) -> float:
        low, high = hull([demand.extent for demand in self.demands])
        return high - low


def _passes_range_on(op: Op) -> bool:
    """Whether clipping the input to the output's range leaves the output as it is."""
    return not op.joins_inputs and (op.picks_cells or clamp_bounds(op) is not None)


def _sensitive_range(reader: Op, statistics: Statistics, bits: int) -> Bounds:
    if isinstance(reader, Softmax) and statistics.least_tops.get(reader, math.inf) < math.inf and reader.beta > 0:
        # So far below the top of every row, all scores together get no share.
        depth = math.log(2**bits * statistics.shapes[reader.input][reader.axis]) + _LOWER_TOPS
        return statistics.least_tops[reader] - depth / reader.beta, math.inf
    if isinstance(reader, Unary) and reader.function == "hard_sigmoid" and reader.alpha > 0:
        return -reader.beta / reader.alpha, (1 - reader.beta) / reader.alpha
    return clamp_bounds(reader) or _SATURATION.get(reader.kind, _UNBOUNDED)


def _needs_extremes(readers: list[Op]) -> bool:
    """The largest scores decide a class. Under a mean, rounding errors cancel and those of clipping do not."""
    ranks = any(op.ranks_cells for op in readers)
    return ranks or all(op.kind in ("mean", "reduce_sum") for op in readers)


def ignores_extremes(reader: Op) -> bool:
    """Whether its input may be given a range that leaves out values, at no cost."""
    return _passes_range_on(reader) or reader.kind in (*_SATURATION, "hard_sigmoid", "softmax")


def choose_parameters(
    graph: Graph, operators: set[Op], bits: int, statistics: Statistics, chooser: RangeChooser
) -> dict[Value, Quant]:
    """For each tensor that an operator in `operators`, all of so many bits, reads or writes, constants aside."""
    groups = _groups(graph, operators, bits)
    _add_demands(graph, groups, operators, bits, statistics)

    def parameters(demands: list[Demand]) -> Quant:
        if bits == 8:
            return int8_parameters(chooser.choose(demands))
        return int16_parameters(_WIDE_HEADROOM * max(map(abs, hull([demand.extent for demand in demands]))))

    for op in reversed(graph.ops):
        for value in op.inputs if op in operators and op.joins_inputs else ():
            if value.data is None and _can_share(groups[value], groups[op.output]):
                _merge(groups, groups[value], groups[op.output])

    chosen = {group: group.fixed or parameters(group.demands) for group in set(groups.values())}
    for op in graph:
        if op in operators and (group := groups[op.output]).fixed is None:
            # A step finer than the accumulator's adds nothing, and its large multiplier is refused or overflows.
            scales = [chosen[groups[value]].scale for value in op.inputs if value in groups]
            finest = max(scales, default=0) * _accumulator_step(op)
            chosen[group] = Quant.of(max(chosen[group].scale, finest), chosen[group].zero_point)
    return {value: chosen[group] for value, group in groups.items()}


def _accumulator_step(op: Op) -> float:
    """The finest useful step of the sum that `op` rescales, in steps of its coarsest input. 0 if it has no sum."""
    if isinstance(op, Weighted):
        return float(np.abs(op.weights.array).max()) / WEIGHT_LIMIT
    return _FINE_STEP if op.kind in ("add", "sub", "mean", "reduce_sum") else 0


def _groups(graph: Graph, operators: set[Op], bits: int) -> dict[Value, _Group]:
    groups: dict[Value, _Group] = {}
    for op in graph:
        if op not in operators:
            continue
        for value in (*op.data_inputs, *op.outputs):
            if value.data is None:
                groups.setdefault(value, _Group([value]))
        groups[op.output].fixed = op.int8_output if bits == 8 else op.int8_output and _WIDE_FRACTION
        if op.input.data is None and (_passes_range_on(op) or (op.shares_quantization and not op.joins_inputs)):
            for value in op.outputs:
                _merge(groups, groups[op.input], groups[value])
    return groups


def _add_demands(
    graph: Graph, groups: dict[Value, _Group], operators: set[Op], bits: int, statistics: Statistics
) -> None:
    outputs = set(graph.outputs)
    joins: dict[_Group, set[Op]] = {group: set() for group in groups.values()}
    has_own_readers = set()
    for value, group in groups.items():
        # Float readers of a float tensor never see its quantised form.
        is_stored = value.producer in operators
        readers = [op for op in value.uses if (op in operators or is_stored) and not isinstance(op, ShapeOf)]
        readers = [op for op in readers if not (op in operators and _passes_range_on(op))]
        is_result = is_stored and value in outputs
        if readers or is_result:
            bounds = _UNBOUNDED if is_result else hull([_sensitive_range(op, statistics, bits) for op in readers])
            whole = is_result or _needs_extremes(readers)
            group.demands.append(Demand(statistics.histograms[value], bounds, whole))
        joins[group].update(op for op in readers if op in operators and op.joins_inputs)
        if is_result or not joins[group].issuperset(readers) or len(joins[group]) > 1:
            has_own_readers.add(group)
    for group in has_own_readers:
        group.finest = group.width or math.inf


def _can_share(first: _Group, second: _Group) -> bool:
    if first.fixed or second.fixed:
        return False
    merged = _Group([], first.demands + second.demands)
    return merged.width <= _COARSEST_SHARING * min(first.finest, second.finest)


def _merge(groups: dict[Value, _Group], first: _Group, second: _Group) -> None:
    if first is second:
        return
    small, large = sorted((first, second), key=lambda group: len(group.members))
    large.members += small.members
    large.demands += small.demands
    large.fixed, large.finest = large.fixed or small.fixed, min(large.finest, small.finest)
    groups.update(dict.fromkeys(small.members, large))
