"""Layers whose work items are the rows along a tensor's last axis."""

from __future__ import annotations

import math
from dataclasses import dataclass

from snugnet.codegen.kernel import Kernel, Numbers
from snugnet.ir import Value
from snugnet.plan.calls import Call, Place, Sizing


@dataclass(frozen=True)
class Rows:
    """The kernel also gets the number `count`, the length of a row of `source`."""

    source: Value
    kernel: Kernel
    pointers: dict[str, Place]
    numbers: Numbers
    scratch_per_cell: int = 0

    def calls(self, sizing: Sizing) -> list[Call]:
        *outer, count = sizing.shapes[self.source]
        rows, numbers = math.prod(outer), self.numbers | {"count": count}
        threads = sizing.threads_for(rows * (30 + 2 * count))
        return [Call(self.kernel, self.pointers, numbers, rows, self.scratch_per_cell * count, threads)]
