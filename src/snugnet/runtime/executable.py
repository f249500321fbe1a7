"""A schedule bound to code and memory, ready to run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

from snugnet.codegen import jit
from snugnet.codegen.dispatch import ARRAY_WORDS, ArrayFlags, Control, Enter, RunSteps
from snugnet.codegen.language import Type
from snugnet.errors import InputError
from snugnet.ir import Array, Op, Value
from snugnet.ir.types import shape_text
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule
from snugnet.plan.steps import FAULT, Blob, Step
from snugnet.reference import evaluate_op
from snugnet.runtime import memory, python_api
from snugnet.runtime.workers import Workers

Region = IntEnum("Region", "ARENA CONSTANTS TABLES FAULT ARRAYS", start=0)
"""The blocks that steps point into. The caller's inputs and outputs come last, one each."""

_PYTHON_FUNCTIONS = {
    Control.INCREMENT: "Py_IncRef",
    Control.SAVE_THREAD: "PyEval_SaveThread",
    Control.RESTORE_THREAD: "PyEval_RestoreThread",
    Control.RELEASE_LOCK: "PyThread_release_lock",
    Control.ACQUIRE_LOCK_TIMED: "PyThread_acquire_lock_timed",
}
_RUN_STEPS = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t)


class Loaded:
    """A program with its packed weights in one block."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.constants, self.offsets = memory.gather(program.blobs)


class Executable:
    """`call` takes the input and then the output arrays, and gives False if they are not exactly as planned."""

    def __init__(self, loaded: Loaded, schedule: Schedule) -> None:
        program = loaded.program
        self.schedule, self._loaded = schedule, loaded
        self._ends = [*program.graph.inputs, *program.storage.output_roots]
        self.outputs = [(schedule.shapes[value], value.dtype) for value in program.graph.outputs]
        self._starts = np.cumsum([0, *map(len, schedule.steps)]).tolist()
        steps = [step for own in schedule.steps for step in own]
        steps = [
            s._replace(numbers={**s.numbers, "step": n + 1}) if "fault" in s.pointers else s
            for n, s in enumerate(steps)
        ]
        sources: list[jit.Source] = [Enter(python_api.OBJECT_HEADER), RunSteps(), *(step.routine for step in steps)]
        (enter, run_steps, *kernels), self.compilations = jit.load(sources, program.isa)
        self._run_steps = _RUN_STEPS(run_steps)
        self._tabulate(steps, kernels)
        self._enter = python_api.builtin_function(enter, self._control)
        self._control_address = memory.address(self._control)
        self._arena = memory.allocate(0)
        self.call: Callable[..., bool] = self._enter
        if program.fallbacks or any("fault" in step.pointers for step in steps):
            self.call = self._call_with_python

    def _tabulate(self, steps: Sequence[Step], kernels: Sequence[int]) -> None:
        schedule, loaded = self.schedule, self._loaded
        blobs = (place.buffer for step in steps for place in step.pointers.values())
        self._tables, tables = memory.gather([b for b in blobs if isinstance(b, Blob) and b not in loaded.offsets])
        homes: dict[Value | Blob, tuple[int, int]] = {FAULT: (Region.FAULT, 0)}
        homes.update((value, (Region.ARRAYS + number, 0)) for number, value in enumerate(self._ends))
        for region, offsets in (
            (Region.ARENA, schedule.offsets),
            (Region.CONSTANTS, loaded.offsets),
            (Region.TABLES, tables),
        ):
            homes.update((buffer, (int(region), offset)) for buffer, offset in offsets.items())

        records: list[int] = []
        arguments: list[int] = []
        for step, kernel in zip(steps, kernels, strict=True):
            records += kernel, len(arguments), step.items, max(1, min(step.threads, step.items))
            for buffer, offset in step.pointers.values():
                region, start = homes[buffer]
                arguments += region, start + offset
            arguments += step.numbers.values()
        self._records, self._arguments = np.array(records, np.intp), np.array(arguments, np.int64).astype(np.intp)

        inputs = len(loaded.program.graph.inputs)
        expected = [(schedule.shapes[value], value.dtype) for value in self._ends[:inputs]] + self.outputs
        self._arrays = np.zeros((len(expected), ARRAY_WORDS), np.intp)
        for number, (value, (shape, dtype)) in enumerate(zip(self._ends, expected, strict=True)):
            flags = ArrayFlags.READABLE if number < inputs else ArrayFlags.WRITABLE
            record = [id(np.dtype(dtype.name)), flags, schedule.nbytes(value), len(shape), *shape]
            self._arrays[number, : len(record)] = record

        self._fault = np.zeros(1, np.int32)
        self._regions = np.zeros(Region.ARRAYS + len(expected), np.intp)
        self._regions[Region.CONSTANTS : Region.ARRAYS] = list(
            map(memory.address, (loaded.constants, self._tables, self._fault))
        )
        words = {
            Control.STEPS: memory.address(self._records),
            Control.STEP_COUNT: len(steps),
            Control.ARGUMENTS: memory.address(self._arguments),
            Control.REGIONS: memory.address(self._regions),
            Control.SCRATCH_OFFSET: schedule.scratch_offset,
            Control.SCRATCH_BYTES: schedule.scratch_bytes,
            Control.ARRAYS: memory.address(self._arrays),
            Control.ARRAY_COUNT: len(expected),
            Control.INPUT_COUNT: inputs,
            Control.FIRST_ARRAY_REGION: Region.ARRAYS,
            Control.ARRAY_TYPE: id(np.ndarray),
            Control.TRUE: id(True),
            Control.FALSE: id(False),
            **{word: python_api.function_address(name) for word, name in _PYTHON_FUNCTIONS.items()},
        }
        if loaded.program.fallbacks:
            words[Control.STEP_COUNT] = 0
        self._control = np.array([words.get(word, 0) for word in Control], np.intp)

    def attach(self, arena: Array, workers: Workers | None) -> None:
        """Use this memory and these threads from now on."""
        self._arena = arena
        self._control[Control.ARENA] = self._regions[Region.ARENA] = memory.address(arena)
        if workers is not None:
            self._control[Control.SLOTS], self._control[Control.NAP_LOCK] = (
                memory.address(workers.slots),
                workers.nap_lock,
            )

    def detach(self) -> None:
        self._arena = memory.allocate(0)

    def _call_with_python(self, *arrays: Array) -> bool:
        """With fallbacks the native entry only checks the arrays and notes their addresses."""
        self._fault[0] = 0
        if not self._enter(*arrays):
            return False
        layers = self._loaded.program.layers
        if self._loaded.program.fallbacks:
            done = 0
            for number in (number for number, layer in enumerate(layers) if layer.bind is None):
                self.run_layers(done, number)
                self.run_fallback(layers[number].ops[0], arrays)
                done = number + 1
            self.run_layers(done, len(layers))
        if step := self._fault.item():
            layer = layers[int(np.searchsorted(self._starts, step)) - 1]
            raise InputError(f"{layer.ops[0].label}: an index is outside its axis")
        return True

    def run_layers(self, first: int, stop: int) -> None:
        """The native steps of some layers, on the arrays of the last call."""
        self._run_steps(self._control_address, self._starts[first], self._starts[stop])

    def run_fallback(self, op: Op, arrays: Sequence[Array]) -> None:
        storage = self._loaded.program.storage

        def as_stored(value: Value, array: Array, dtype: np.dtype[np.generic]) -> Array:
            flipped = storage.stored(value) != Type.of(value.dtype)
            return (array.view(np.uint8) ^ np.uint8(0x80)).view(dtype) if flipped else array

        inputs = [as_stored(value, self._tensor(value, arrays), value.dtype) for value in op.inputs]
        for value, result in zip(op.outputs, evaluate_op(op, inputs), strict=True):
            target = self._tensor(value, arrays)
            if result.shape != target.shape:
                raise InputError(
                    f"{op.label} gives {shape_text(result.shape)}, where the model has {shape_text(target.shape)}"
                )
            target[...] = as_stored(value, result, value.dtype)

    def _tensor(self, value: Value, arrays: Sequence[Array]) -> Array:
        """A view of the tensor's bytes, which only kernels space out by a pitch."""
        root, offset, _ = self._loaded.program.storage.home(value)
        start = offset * value.dtype.itemsize
        if root in self.schedule.offsets:
            block, start = self._arena, start + self.schedule.offsets[root]
        else:
            block = np.ascontiguousarray(root.data) if root.data is not None else arrays[self._ends.index(root)]
        return np.ndarray(self.schedule.shapes[value], value.dtype, block.reshape(-1).view(np.uint8), start)
