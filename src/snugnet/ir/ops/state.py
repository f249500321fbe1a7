"""Tensors that last from one run to the next. A graph has one read and one write of each variable."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from snugnet.ir.ops.base import Op
from snugnet.ir.ops.checks import require_one_type
from snugnet.ir.types import Shape


@dataclass(eq=False, repr=False, kw_only=True)
class StateAccess(Op):
    variable: str

    has_effects: ClassVar[bool] = True

    def infer(self, shapes: Sequence[Shape]) -> list[Shape | None]:
        return [shapes[0]]

    def _check_operands(self) -> None:
        require_one_type(self, [self.input, self.output])


class ReadState(StateAccess):
    """What the run before left in the variable. In the first run that is the input, a constant."""


class WriteState(StateAccess):
    """Leaves its input for the next run. Nothing reads the output."""
