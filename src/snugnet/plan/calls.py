"""What a plan is made of."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, Protocol

import numpy as np

from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Kernel, Launch, Numbers, Routine
from snugnet.ir import Array, Op, Value, ops
from snugnet.passes.engine import Declined
from snugnet.plan.image import Sizes


class NeedsFixedShapes(Exception):
    """A plan for open sizes does not serve here; one for the actual sizes will."""


class Blob:
    """Bytes that kernels only read: packed weights, constants and tables."""

    def __init__(self, data: Array) -> None:
        self._block = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        self._span = slice(None)

    @property
    def data(self) -> Array:
        return self._block[self._span]

    def move(self, block: Array, offset: int) -> None:
        """Copy the bytes into a block, and let the old ones go."""
        span = slice(offset, offset + self.data.size)
        block[span] = self.data
        self._block, self._span = block, span


class _Room(Enum):
    FAULT = "fault"
    SCRATCH = "scratch"


FAULT = _Room.FAULT
"""Stands for the word in which a kernel reports an index that is out of range."""
SCRATCH = _Room.SCRATCH
"""Stands for the scratch of a layer that runs on one thread."""
Buffer = Value | Blob | _Room


class Place(NamedTuple):
    buffer: Buffer
    offset: int = 0

    def plus(self, offset: int) -> Place:
        return Place(self.buffer, self.offset + offset)


class Call(NamedTuple):
    """One call of a kernel, whose work items `threads` share."""

    kernel: Kernel
    pointers: dict[str, Place]
    numbers: Numbers
    items: int
    scratch: int = 0
    threads: int = 1
    part: int = 0
    """Which of its layer's `parts` it belongs to."""

    @classmethod
    def of(cls, kernel: Kernel, pointers: dict[str, Place], numbers: Numbers, launch: Launch, threads: int) -> Call:
        return cls(kernel, pointers, numbers | launch.numbers, launch.items, launch.scratch, threads)

    @property
    def routine(self) -> Routine:
        return Routine(self.kernel, tuple(self.pointers), tuple(self.numbers))


class Sizing:
    """The shape of every tensor in a run, the threads that there are, and the cycles that each adds to a call."""

    def __init__(self, isa: Isa, shapes: dict[Value, Sizes], threads: int, handover: int) -> None:
        self.isa, self.shapes, self.threads, self._handover = isa, shapes, threads, handover
        self.cycles: list[float] = []
        """What the calls so far were estimated to take."""
        self.pads: dict[Op, Sequence[tuple[int, int]]] = {}
        """Of the operators that compute only a band of their rows."""

    def pads_of(self, op: ops.Windowed) -> Sequence[tuple[int, int]]:
        return self.pads.get(op) or op.pads_for(self.shapes[op.input]) or ()

    def threads_for(self, cycles: float) -> int:
        """The count for which cycles / count + handover · count is least."""
        if self.threads == 1:
            return 1
        self.cycles.append(cycles)
        return max(1, min(self.threads, math.isqrt(int(cycles) // self._handover)))


class Sizer(Protocol):
    """All that a layer has worked out before it knows its tensors' sizes. It is plain data, and so can be cached."""

    def calls(self, sizing: Sizing) -> list[Call]: ...


class Layer(NamedTuple):
    """Operators that run as one. Without a `sizer` it is a single operator that the reference runs, for a `reason`."""

    ops: list[Op]
    sizer: Sizer | None
    reason: str
    label: str
    tensors: tuple[str, ...]
    parts: tuple[Layer, ...] = ()
    """The layers that take turns within this one, depth-first."""

    @classmethod
    def of(cls, operators: list[Op], lowered: Sizer | Declined) -> Layer:
        sizer, reason = (None, lowered.reason) if isinstance(lowered, Declined) else (lowered, "")
        return cls(operators, sizer, reason, operators[0].label, tuple(v.name for op in operators for v in op.outputs))
