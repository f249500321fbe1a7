"""A plan as one module of LLVM assembly: its kernels, its constants, and the two functions that C calls.

`run` is a straight line of calls and the tables hold no addresses, so nothing is writable or needs relocating.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from snugnet.codegen.compiler import module_text
from snugnet.codegen.isa import Isa
from snugnet.codegen.kernel import Frame, Routine, round_up
from snugnet.codegen.language import I32, POINTER, Expr, Function
from snugnet.ir import Value
from snugnet.plan.compact import CompactPlan
from snugnet.plan.steps import FAULT, Blob, Place, Step

Region = IntEnum("Region", "ARENA CONSTANTS ARRAYS", start=0)
"""The blocks that steps point into. The caller's inputs and outputs come last, one each."""


class _Call(NamedTuple):
    routine: Routine
    arguments: list[int]
    items: int
    scratch: int


class _SharedFrame(Frame):
    """A kernel for some known calls. The arguments on which they agree are compiled in, and the others are passed."""

    def __init__(self, name: str, isa: Isa, calls: Sequence[_Call]) -> None:
        routine, self._example = calls[0].routine, calls[0].arguments
        super().__init__(name, isa, routine.pointers, routine.numbers)
        columns = zip(*(call.arguments for call in calls), strict=True)
        self.passed = [position for position, column in enumerate(columns) if len(set(column)) > 1]
        routine.kernel.emit(self)

    def _argument(self, position: int) -> Expr:
        if position in self.passed:
            return super()._argument(self.passed.index(position))
        return self.index(self._example[position])


class Module:
    """`fault_offset` is the arena's word for an index out of range, if any layer can meet one."""

    def __init__(self, plan: CompactPlan, name: str) -> None:
        self._plan, self._isa, self._name = plan, plan.program.isa, name
        self._constants = bytearray()
        self._known_constants: dict[bytes, int] = {}
        steps = [(layer, step) for layer, own in enumerate(plan.schedule.steps) for step in own]
        faults = any("fault" in step.pointers for _, step in steps)
        self.fault_offset = plan.arena_bytes if faults else None
        # C has no arrays of no elements.
        self.arena_bytes = max(plan.arena_bytes + plan.alignment * faults, plan.alignment)
        self._ends = [*plan.program.graph.inputs, *plan.program.storage.output_roots]

        calls = [self._call(layer, step) for layer, step in steps]
        sharers = defaultdict(list)
        for call in calls:
            sharers[call.routine].append(call)
        kernels = {
            routine: _SharedFrame(f"{name}.{routine.kernel.name}{number}", self._isa, own)
            for number, (routine, own) in enumerate(sharers.items())
        }
        entries = [self._init(), self._run(calls, kernels)]
        escaped = "\\" + self._constants.hex("\\") if self._constants else ""
        self.text = module_text(entries, private=list(kernels.values())) + (
            f'\n@{name}.constants = internal constant [{len(self._constants)} x i8] c"{escaped}"'
            f", align {plan.alignment}"
        )

    def _constant(self, data: bytes, alignment: int) -> int:
        if data not in self._known_constants:
            start = self._known_constants[data] = round_up(len(self._constants), alignment)
            self._constants += bytes(start - len(self._constants)) + data
        return self._known_constants[data]

    def _locate(self, place: Place) -> tuple[int, int]:
        buffer: Value | Blob = place.buffer
        if isinstance(buffer, Blob):
            return Region.CONSTANTS, self._constant(buffer.data.tobytes(), self._plan.alignment) + place.offset
        if buffer is FAULT:
            return Region.ARENA, self._plan.arena_bytes
        if buffer in self._plan.offsets:
            return Region.ARENA, self._plan.offsets[buffer] + place.offset
        return Region.ARRAYS + self._ends.index(buffer), place.offset

    def _call(self, layer: int, step: Step) -> _Call:
        if "fault" in step.pointers:
            step = step._replace(numbers={**step.numbers, "step": 1})
        arguments = [word for place in step.pointers.values() for word in self._locate(place)]
        return _Call(step.routine, [*arguments, *step.numbers.values()], step.items, self._plan.scratch_offsets[layer])

    def _clear_fault(self, arena: Expr) -> None:
        if self.fault_offset is not None:
            (arena + self.fault_offset).store(arena.function.constant(I32, 0))

    def _init(self) -> Function:
        f = Function(f"{self._name}_init", self._isa.word, [POINTER])
        self._clear_fault(f.parameters[0])
        return f

    def _run(self, calls: Sequence[_Call], kernels: dict[Routine, _SharedFrame]) -> Function:
        word, inputs = self._isa.word, len(self._plan.program.graph.inputs)
        f = Function(f"{self._name}_run", word, [POINTER] * 3)
        arena, sources, targets = f.parameters
        constants = Expr(f, POINTER, f"@{self._name}.constants")
        arrays = [sources + n * word.size for n in range(inputs)]
        arrays += [targets + n * word.size for n in range(len(self._ends) - inputs)]
        starts = [arena, constants, *(array.load(POINTER, aligned=True) for array in arrays)]
        regions = f.stack(word.times(len(starts)))
        for number, start in enumerate(starts):
            (regions + number * word.size).store(start)
        self._clear_fault(arena)
        for call in calls:
            kernel = kernels[call.routine]
            passed = np.array([call.arguments[n] for n in kernel.passed], np.int64).astype(f"<i{word.size}")
            arguments = constants + self._constant(passed.tobytes(), self._plan.alignment)
            f.run(kernel.name, arguments, regions, f.index(0), f.index(call.items), arena + call.scratch)
        return f
