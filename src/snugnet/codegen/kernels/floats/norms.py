"""Layer, RMS, group, instance and L2 norms of floats."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.floats.lines import SUM, Cells, InPlace, Line
from snugnet.codegen.kernels.floats.recipe import Recipe
from snugnet.codegen.kernels.floats.vectors import at_least, square_root
from snugnet.codegen.language import Expr


@dataclass(frozen=True)
class FloatNorm(InPlace):
    """The recipe takes the result, and `sides` tables of weights at the pointers `side0` and so on.

    An `l2` norm divides by the line's length, or by `epsilon` if that is more.
    """

    kind: Literal["centred", "rms", "l2"]
    epsilon: float
    recipe: Recipe
    sides: int

    @property
    def name(self) -> str:
        return "float_norm"

    def compute(self, k: Frame, line: Line, count: Expr) -> None:
        mean = line.fold(SUM, lambda cells: cells.read("input")) / count if self.kind == "centred" else None

        def deviation(cells: Cells) -> Expr:
            return cells.read("input") if mean is None else cells.read("input") - mean

        def write(cells: Cells) -> None:
            weights = (cells.weights(f"side{number}") for number in range(self.sides))
            cells.write(self.recipe.apply(k, deviation(cells) * factor, *weights))

        squares = line.fold(SUM, lambda cells: (value := deviation(cells)) * value)
        if self.kind == "l2":
            factor = count.like(1) / at_least(square_root(squares), self.epsilon)
        else:
            factor = count.like(1) / square_root(squares / count + self.epsilon)
        line.visit(write)
