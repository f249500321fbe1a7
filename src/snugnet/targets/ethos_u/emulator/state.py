"""All that one command leaves for the next."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from snugnet.ir import Array
from snugnet.targets.ethos_u.emulator.memory import Memory
from snugnet.targets.ethos_u.emulator.payload import Npu
from snugnet.targets.ethos_u.emulator.registers import Registers

Shape = tuple[int, int, int]
"""A height, a width and a depth."""


@dataclass(eq=False)
class State:
    """`weights` are those that have been decoded, and outlast the run. The last three fields are the U85's."""

    npu: Npu
    memory: Memory
    weights: dict[Hashable, Array]
    registers: Registers = field(default_factory=Registers)
    chained: dict[int, Array] = field(default_factory=dict)
    """Results that pass to the next operation without going through memory."""
    accumulators: Array | None = None
    flag: bool = False
    """Whether the last result was other than zero, on which a branch can depend."""

    @property
    def output_shape(self) -> Shape:
        """Before any transposition."""
        size = self.registers.size
        return size("ofm_height"), size("ofm_width"), size("ofm_depth")
