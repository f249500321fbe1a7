"""A program for inputs of given sizes: every step with its arguments, and every tensor's offset in the arena."""

from __future__ import annotations

import math
from collections.abc import Sequence

from snugnet.errors import ModelError
from snugnet.ir import Value, limits
from snugnet.plan.arena import ALIGNMENT, Need, allocate, allocate_by_size
from snugnet.plan.program import Program
from snugnet.plan.steps import Sizes, Sizing, Step

# Among steps that are all shared, each thread keeps its part of the data. In a model of light steps few would be
# shared, and each of those would first have to move its data between cores.
_HANDOVER_CYCLES = 500
_RARE_HANDOVER_CYCLES = 25_000
_LIGHT_STEP_CYCLES = 7000
_MOST_BYTES_BY_SIZE = 32 << 20
"""No cache keeps more, so beyond this the smallest arena is the best."""


class Schedule:
    """The arena holds the tensors and then, from `scratch_offset`, `scratch_bytes` for each thread."""

    def __init__(self, program: Program, input_shapes: Sequence[Sizes], threads: int = 1) -> None:
        self.program = program
        self.shapes = program.shapes.infer(input_shapes)
        needs = [Need(self.nbytes(root), *span) for root, span in program.lifetimes.items()]
        ends = list(map(self.nbytes, (*program.graph.inputs, *program.graph.outputs)))
        _check_sizes(*ends, *(need.size for need in needs))
        sizing = Sizing(self.shapes, threads, _HANDOVER_CYCLES)
        self.steps = self._bind(sizing)
        """Of each layer."""
        if sum(sizing.cycles) < _LIGHT_STEP_CYCLES * len(sizing.cycles):
            self.steps = self._bind(Sizing(self.shapes, threads, _RARE_HANDOVER_CYCLES))
        threads = max((step.threads for steps in self.steps for step in steps), default=1)
        offsets, self.scratch_offset = allocate_by_size(needs) if threads > 1 else allocate(needs)
        if threads > 1 and self.scratch_offset > _MOST_BYTES_BY_SIZE:
            offsets, self.scratch_offset = allocate(needs)
        self.offsets = dict(zip(program.lifetimes, offsets, strict=True))
        scratch = max((step.scratch for steps in self.steps for step in steps), default=0)
        self.scratch_bytes = scratch + -scratch % ALIGNMENT
        self.arena_bytes = self.scratch_offset + threads * self.scratch_bytes
        if (total := self.arena_bytes + sum(ends)) > limits.MAX_RUN_BYTES:
            raise ModelError(f"a run needs {total:,} bytes; the limit is {limits.MAX_RUN_BYTES >> 30} GiB")

    def _bind(self, sizing: Sizing) -> list[list[Step]]:
        return [
            layer.bind(sizing) if layer.bind and any(0 not in self.shapes[v] for v in layer.ops[-1].outputs) else []
            for layer in self.program.layers
        ]

    def nbytes(self, value: Value) -> int:
        return math.prod(self.shapes[value]) * value.dtype.itemsize


def _check_sizes(*sizes: int) -> None:
    """Kernels keep offsets into their tensors and their scratch in 32 bits."""
    if max(sizes, default=0) >= limits.MAX_TENSOR_BYTES:
        raise ModelError(f"a layer needs more than {limits.MAX_TENSOR_BYTES >> 30} GiB for inputs of this size")
