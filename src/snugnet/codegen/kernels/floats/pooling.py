"""Max and average pools of floats."""

from __future__ import annotations

import math
from dataclasses import dataclass

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.floats.recipe import Recipe
from snugnet.codegen.kernels.floats.vectors import SIZE, at_least, float_lanes, greater, load, store
from snugnet.codegen.kernels.pooling import Pool, Visit
from snugnet.codegen.language import F32, I32, Expr

_UNCHANGED = Recipe()


@dataclass(frozen=True)
class FloatPool(Pool):
    recipe: Recipe = _UNCHANGED

    @property
    def name(self) -> str:
        return f"float_{super().name}"

    def _combine(self, k: Frame, cells: Visit, target: Expr, inside: Expr, counted: Expr) -> None:
        def channels(first: Expr, count: int) -> None:
            total = k.variable(k.constant(F32.times(count), 0 if self.average else -math.inf))
            for cell in cells(first):
                value = load(cell, count)
                total.set(total.get() + value if self.average else greater(value, total.get()))
            result = total.get()
            if self.average:
                result = result * (k.constant(F32, 1) / counted.max(1).to(I32).to(F32))
            elif self.count_pads:
                result = (counted > inside).select(at_least(result, 0), result)
            store(target + first * SIZE, self.recipe.apply(k, result))

        k.cover(self.channels, float_lanes(k.isa) * (4 if self.average else 1), channels)
