"""Chains of element-wise float operators, with broadcasting."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from snugnet.codegen.kernels.floats.recipe import Floats
from snugnet.codegen.kernels.floats.vectors import float_lanes
from snugnet.ir import ops
from snugnet.plan.calls import Call, Sizing
from snugnet.plan.context import Context
from snugnet.plan.float_chains import is_float_map, is_per_channel
from snugnet.plan.layers.floats.recipes import recipe_of
from snugnet.plan.layers.strided import Located, Mapper, View
from snugnet.plan.lowering import Lowered, lowers

_LONGEST_PATTERN = 256


@lowers(ops.Unary, ops.Binary, ops.Select)
def lower_float_map(op: ops.Elementwise, context: Context) -> Lowered | None:
    if not is_float_map(op):
        return None
    chain = context.chain(op)
    recipe, operands = recipe_of(chain.ops)
    sources, target = [Located.of(value, context) for value in operands], Located.of(chain.output, context)
    formula, mapper = Floats(target.type, recipe), Mapper(context, chain.output)
    return _Mapped(formula, sources, target, mapper, _patterns(sources, target, context))


def _patterns(sources: list[Located], target: Located, context: Context) -> dict[int, View]:
    """The operands that are a constant for each of a few channels, repeated to fill whole vectors."""
    constants = [
        n for n, (value, *_) in enumerate(sources) if value.data is not None and is_per_channel(value, target.value)
    ]
    channels, lanes = sources[constants[0]].value.array.size if constants else 0, float_lanes(context.isa)
    if channels % lanes == 0 or (length := math.lcm(channels, 2 * lanes)) > _LONGEST_PATTERN:
        return {}
    repeated = {number: np.resize(sources[number].value.array, length) for number in constants}
    return {n: View.dense(context.constant(data), sources[n].type, (length,)) for n, data in repeated.items()}


@dataclass(frozen=True)
class _Mapped:
    formula: Floats
    sources: list[Located]
    target: Located
    mapper: Mapper
    patterns: dict[int, View]

    def calls(self, sizing: Sizing) -> list[Call]:
        views = [each.view(sizing) for each in (*self.sources, self.target)]
        parts = [views]
        if self.patterns and len({view.sizes for n, view in enumerate(views) if n not in self.patterns}) == 1:
            count, (length,) = math.prod(views[-1].sizes), next(iter(self.patterns.values())).sizes
            whole = count - count % length
            flat = [view.reshaped([count]) for view in views]
            rows = [view.cut(0, range(whole)).reshaped([whole // length, length]) for view in flat]
            rest = [view.cut(0, range(whole, count)) for view in flat]
            for number, pattern in self.patterns.items():
                rows[number], rest[number] = pattern, pattern.cut(0, range(count - whole))
            parts = [rows, rest]
        return [call for *each, target in parts for call in self.mapper.apply(self.formula, each, target, sizing)]
