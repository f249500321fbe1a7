"""The parts of TFLite's recurrent layers that no other operator computes to the bit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from snugnet.ir.ops.base import Op
from snugnet.ir.ops.checks import require_divisor, require_kind, require_one_type, require_scales
from snugnet.ir.types import Shape, element_count, shape_text
from snugnet.ir.value import has_scale

GATE_SCALE = 2.0**-12
"""Of the int16 sums that go into an integer LSTM's gates."""


class Cell(Op):
    """Its last input is a memory, and its last output that memory after the step. The two may share their bytes."""

    def _check_scales(self) -> None:
        for value in (self.inputs[-1], *self.outputs):
            require_scales(self, [value])
            require_divisor(self, value)
            if not value.q.per_tensor or value.dtype.name not in ("int8", "int16"):
                self.fail(f"tensor {value.name!r} must be int8 or int16, with one scale")


@dataclass(eq=False, repr=False, kw_only=True)
class LstmCell(Cell):
    """Inputs: the input's and the hidden state's int16 shares of the gates, and the int16 cell. Outputs: both states.

    The gates are input, forget, cell and output. A positive `clip` bounds the cell's real values.
    """

    clip: float = 0.0

    arity: ClassVar[tuple[int, int | None]] = (3, 3)

    @property
    def cell_power(self) -> int:
        """The power of two that TFLite takes the cell's scale for, when it computes the cell's tanh."""
        return round(math.log2(self.inputs[2].q.scale))

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        cell = shapes[2]
        if len(cell) != 2 or not isinstance(cell[1], int) or any(len(shape) != 2 for shape in shapes):
            self.fail("its tensors must be matrices with known columns")
        for shape in shapes[:2]:
            self.agree(shape[0], cell[0], "the batch sizes of its gates and its cell")
            self.agree(shape[1], 4 * cell[1], "its gates and four times its units")
        return [cell, cell]

    def _check_operands(self) -> None:
        require_one_type(self, [*self.inputs, self.outputs[1]])
        self._check_scales()
        if self.input.dtype.name != "int16" or not -28 <= self.cell_power < 0 or self.output.q.scale < 2**-28:
            self.fail("its cell must be int16 with a scale below 1, and neither state's scale may be below 2^-28")


class TimeFilter(Cell):
    """The second half of an SVDF. Inputs: a new cell for each filter, weights [filters, taps], a bias for each unit,
    and the memory [batch, filters · taps]. Each unit sums some adjacent filters over their latest cells.

    Quantised new cells count from the memory's zero point.
    """

    arity = (4, 4)

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        new, weights, bias, memory = shapes
        cells, units = element_count(weights), element_count(bias)
        if not len(new) == len(weights) == len(memory) == 2 or not cells or not units:
            self.fail(f"it cannot filter {shape_text(new)} by weights {shape_text(weights)}")
        filters = self.agree(new[1], weights[0], "its features and its filters")
        if not isinstance(filters, int) or filters % units:
            self.fail(f"{filters} filters do not divide among {units} units")
        self.agree(memory[1], cells, "the sizes of its memory and its weights")
        return [(self.agree(new[0], memory[0], "the batch sizes of its input and its memory"), units), memory]

    def _check_operands(self) -> None:
        new, weights, bias, memory = self.inputs
        require_one_type(self, [new, weights, memory, self.outputs[1]])
        if not has_scale(memory):
            require_kind(self, "f", new, bias, self.output)
            return
        self._check_scales()
        require_scales(self, [weights])
        if bias.dtype.name != "int32" or not weights.q.per_tensor:
            self.fail("its bias must be int32, and its weights must have one scale")

    def macs(self) -> int:
        return element_count(self.inputs[3].shape) or 0
