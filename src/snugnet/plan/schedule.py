"""A program for inputs of given sizes: every step with its arguments, and every tensor's offset in the arena."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

from snugnet.errors import ModelError
from snugnet.ir import Value, limits
from snugnet.ir.types import shape_text
from snugnet.plan.arena import ALIGNMENT, Need, allocate
from snugnet.plan.program import Program
from snugnet.plan.steps import Sizes, Sizing, Step


class Schedule:
    """The arena holds the tensors and then, from `scratch_offset`, `scratch_bytes` for each thread."""

    def __init__(self, program: Program, input_shapes: Sequence[Sizes], threads: int = 1) -> None:
        self.program = program
        self.shapes = _infer(program, input_shapes)
        sizing = Sizing(self.shapes, threads)
        self.steps: list[list[Step]] = [
            layer.bind(sizing) if layer.bind and any(0 not in self.shapes[v] for v in layer.ops[-1].outputs) else []
            for layer in program.layers
        ]
        """Of each layer."""
        needs = [Need(self.nbytes(root), *span) for root, span in program.lifetimes.items()]
        offsets, self.scratch_offset = allocate(needs)
        self.offsets = dict(zip(program.lifetimes, offsets, strict=True))
        scratch = max((step.scratch for steps in self.steps for step in steps), default=0)
        self.scratch_bytes = scratch + -scratch % ALIGNMENT
        self.arena_bytes = self.scratch_offset + threads * self.scratch_bytes
        # Kernels keep offsets into their scratch in 32 bits.
        if max(scratch, *(need.size for need in needs), 0) >= limits.MAX_TENSOR_BYTES:
            raise ModelError(f"a layer needs more than {limits.MAX_TENSOR_BYTES >> 30} GiB for inputs of this size")

    def nbytes(self, value: Value) -> int:
        return math.prod(self.shapes[value]) * value.dtype.itemsize


def _infer(program: Program, input_shapes: Sequence[Sizes]) -> dict[Value, Sizes]:
    shapes = dict(program.fixed_shapes)
    shapes.update(zip(program.graph.inputs, input_shapes, strict=True))
    for op in program.open_ops:
        for value, shape in zip(op.outputs, op.infer([shapes[value] for value in op.inputs]), strict=True):
            shapes[value] = sizes = cast(Sizes, shape)
            if shapes[value] != program.fixed_shapes.get(value, sizes):
                op.fail(f"its output would be {shape_text(sizes)}, where the model has {shape_text(value.shape)}")
    return shapes
