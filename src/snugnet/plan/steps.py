"""What a plan is made of."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from snugnet.codegen.kernel import Kernel, Launch, Numbers, Routine
from snugnet.ir import Array, Op, Value

Sizes = tuple[int, ...]


class NeedsFixedShapes(Exception):
    """A plan for open sizes does not serve here; one for the actual sizes will."""


class Blob:
    """Bytes that kernels only read: packed weights, constants and tables."""

    def __init__(self, data: Array) -> None:
        self.data = data.reshape(-1).view("u1") if data.flags.c_contiguous else data.ravel().view("u1")


FAULT = Value.constant("fault", 0)
"""Stands for the word in which a kernel reports an index that is out of range."""


class Place(NamedTuple):
    buffer: Value | Blob
    offset: int = 0

    def plus(self, offset: int) -> Place:
        return Place(self.buffer, self.offset + offset)


class Step(NamedTuple):
    """One call of a kernel, whose work items `threads` share."""

    kernel: Kernel
    pointers: dict[str, Place]
    numbers: Numbers
    items: int
    scratch: int = 0
    threads: int = 1

    @classmethod
    def of(cls, kernel: Kernel, pointers: dict[str, Place], numbers: Numbers, launch: Launch, threads: int) -> Step:
        return cls(kernel, pointers, numbers | launch.numbers, launch.items, launch.scratch, threads)

    @property
    def routine(self) -> Routine:
        return Routine(self.kernel, tuple(self.pointers), tuple(self.numbers))


class Sizing:
    """The shape of every tensor in a run, the threads that there are, and the cycles that each adds to a step."""

    def __init__(self, shapes: dict[Value, Sizes], threads: int, handover: int) -> None:
        self.shapes, self.threads, self._handover = shapes, threads, handover
        self.cycles: list[float] = []
        """What the steps so far were estimated to take."""

    def threads_for(self, cycles: float) -> int:
        """The count for which cycles / count + handover · count is least."""
        if self.threads == 1:
            return 1
        self.cycles.append(cycles)
        return max(1, min(self.threads, math.isqrt(int(cycles) // self._handover)))


Binder = Callable[[Sizing], list[Step]]


class Layer(NamedTuple):
    """Operators that run as one. Without `bind` it is a single operator that the reference runs."""

    ops: list[Op]
    bind: Binder | None
