"""The core of layer, RMS, group and instance norms."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.codegen.kernel import Frame
from snugnet.codegen.kernels.floats.lines import SUM, Cells, Line, Lines
from snugnet.codegen.language import Expr


@dataclass(frozen=True)
class FloatNorm(Lines):
    epsilon: float
    centred: bool

    @property
    def name(self) -> str:
        return "float_norm"

    def compute(self, k: Frame, line: Line, count: Expr) -> None:
        mean = line.fold(SUM, lambda cells: cells.read("input")) / count if self.centred else None

        def deviation(cells: Cells) -> Expr:
            return cells.read("input") if mean is None else cells.read("input") - mean

        def square(cells: Cells) -> Expr:
            return (distance := deviation(cells)) * distance

        factor = count.like(1) / k.isa.sqrt(line.fold(SUM, square) / count + self.epsilon)
        line.visit(lambda cells: cells.write(deviation(cells) * factor))
