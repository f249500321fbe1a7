"""A program for inputs of given sizes: every tensor's shape, and every call with its arguments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from snugnet.errors import ModelError
from snugnet.ir import Op, Value, limits
from snugnet.plan.calls import Blob, Call, Sizing
from snugnet.plan.image import Sizes
from snugnet.plan.program import Program

# Among calls that are all shared, each thread keeps its part of the data. In a model of light calls few would be
# shared, and each of those would first have to move its data between cores.
_HANDOVER_CYCLES = 500
_RARE_HANDOVER_CYCLES = 25_000
_LIGHT_CALL_CYCLES = 7000


class Schedule:
    def __init__(self, program: Program, input_shapes: Sequence[Sizes], threads: int = 1) -> None:
        self.program = program
        self.shapes = program.shapes.infer(input_shapes)
        self.root_bytes = {root: self.nbytes(root) for root in program.lifetimes}
        self.end_bytes = list(map(self.nbytes, (*program.graph.inputs, *program.graph.outputs)))
        # Kernels keep offsets into their tensors and their scratch in 32 bits.
        if max((*self.end_bytes, *self.root_bytes.values()), default=0) >= limits.MAX_TENSOR_BYTES:
            raise ModelError(f"a layer needs more than {limits.MAX_TENSOR_BYTES >> 30} GiB for inputs of this size")
        sizing = Sizing(program.isa, self.shapes, threads, _HANDOVER_CYCLES)
        self.calls = self._calls(sizing)
        """Of each layer."""
        if sum(sizing.cycles) < _LIGHT_CALL_CYCLES * len(sizing.cycles):
            self.calls = self._calls(Sizing(program.isa, self.shapes, threads, _RARE_HANDOVER_CYCLES))

    def _calls(self, sizing: Sizing) -> list[list[Call]]:
        return [
            layer.sizer.calls(sizing)
            if layer.sizer and any(0 not in self.shapes[value] for value in layer.ops[-1].outputs)
            else []
            for layer in self.program.layers
        ]

    def nbytes(self, value: Value) -> int:
        return math.prod(self.shapes[value]) * value.dtype.itemsize

    def blobs(self) -> Iterator[Blob]:
        """Those that the calls read."""
        places = (place for calls in self.calls for call in calls for place in call.pointers.values())
        return (buffer for buffer, _ in places if isinstance(buffer, Blob))

    def check_memory(self, arena_bytes: int) -> None:
        if (total := arena_bytes + sum(self.end_bytes)) > limits.MAX_RUN_BYTES:
            raise ModelError(f"a run needs {total:,} bytes; the limit is {limits.MAX_RUN_BYTES >> 30} GiB")

    def macs(self) -> list[int]:
        """Of each layer."""
        return [sum(map(self._macs, layer.ops)) for layer in self.program.layers]

    def _macs(self, op: Op) -> int:
        inputs, outputs = (
            [Value(value.name, value.type.with_shape(self.shapes[value])) for value in end]
            for end in (op.inputs, op.outputs)
        )
        return op.clone(inputs, outputs=outputs).macs() if math.prod(self.shapes[op.output]) else 0
