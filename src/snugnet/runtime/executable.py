"""A schedule bound to code and memory, ready to run."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import accumulate
from typing import cast

import numpy as np

from snugnet.codegen import jit
from snugnet.codegen.dispatch import ARRAY_WORDS, ArrayFlags, Control, Enter, RunSteps
from snugnet.codegen.kernel import Kernel
from snugnet.codegen.language import Type
from snugnet.errors import InputError
from snugnet.ir import Array, Op, Value
from snugnet.ir.types import shape_text
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule
from snugnet.plan.steps import FAULT, Blob, Sizes, Step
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
_NOTHING = memory.allocate(0)


class Loaded:
    """A program with its packed weights in one block, and all that its executables share."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.constants, offsets = memory.gather(program.blobs)
        self.ends = [*program.graph.inputs, *program.storage.output_roots]
        self.dtypes = [np.dtype(value.dtype.name) for value in self.ends]
        self.homes: dict[Value | Blob, tuple[int, int]] = {
            FAULT: (int(Region.FAULT), 0),
            **{value: (Region.ARRAYS + number, 0) for number, value in enumerate(self.ends)},
            **{blob: (int(Region.CONSTANTS), offset) for blob, offset in offsets.items()},
        }
        self.has_fallbacks = bool(program.fallbacks)
        (self.enter, run_steps), self.compilations = jit.load(
            [Enter(python_api.OBJECT_HEADER), RunSteps()], program.isa
        )
        self.run_steps = _RUN_STEPS(run_steps)
        self.control = np.zeros(len(Control), np.intp)
        for word, value in {
            Control.ARRAY_COUNT: len(self.ends),
            Control.INPUT_COUNT: len(program.graph.inputs),
            Control.FIRST_ARRAY_REGION: Region.ARRAYS,
            Control.ARRAY_TYPE: id(np.ndarray),
            Control.TRUE: id(True),
            Control.FALSE: id(False),
            **{word: python_api.function_address(name) for word, name in _PYTHON_FUNCTIONS.items()},
        }.items():
            self.control[word] = value
        self._latest: list[tuple[Kernel, int]] = []

    def kernels(self, steps: Sequence[Step]) -> list[int]:
        """The address of each step's code. A new size mostly brings the very kernels of the last, in their places."""
        latest = self._latest if len(self._latest) == len(steps) else [(Kernel(), 0)] * len(steps)
        addresses = [address * (kernel is step.kernel) for step, (kernel, address) in zip(steps, latest, strict=True)]
        missing = [number for number, address in enumerate(addresses) if not address]
        found, compiled = jit.load([steps[number].routine for number in missing], self.program.isa)
        for number, address in zip(missing, found, strict=True):
            addresses[number] = address
        self.compilations += compiled
        self._latest = [(step.kernel, address) for step, address in zip(steps, addresses, strict=True)]
        return addresses


class Executable:
    """`call` takes the input and then the output arrays, and gives False if they are not exactly as planned."""

    def __init__(self, loaded: Loaded, schedule: Schedule) -> None:
        self.schedule, self._loaded = schedule, loaded
        graph = loaded.program.graph
        shapes = [schedule.shapes[value] for value in (*graph.inputs, *graph.outputs)]
        self.outputs = list(zip(shapes, loaded.dtypes, strict=True))[len(graph.inputs) :]
        self._starts = [0, *accumulate(map(len, schedule.steps))]
        steps = [step for own in schedule.steps for step in own]
        checked = [number for number, step in enumerate(steps) if "fault" in step.pointers]
        for number in checked:
            steps[number] = steps[number]._replace(numbers={**steps[number].numbers, "step": number + 1})
        self._needs_python = loaded.has_fallbacks or bool(checked)

        # One block has the regions, the fault word, the expected arrays, the steps and their arguments.
        regions = [0] * (Region.ARRAYS + len(shapes))
        parts = [regions, [0], self._expected_arrays(shapes), *self._tabulate(steps)]
        self._words = np.array([word for part in parts for word in part], np.int64).astype(np.intp, copy=False)
        start, size = memory.address(self._words), self._words.itemsize
        _, fault, arrays, records, arguments = accumulate((len(part) * size for part in parts[:-1]), initial=start)
        self._words[Region.CONSTANTS : Region.ARRAYS] = (*map(memory.address, (loaded.constants, self._tables)), fault)
        self._fault = self._words[len(regions) : len(regions) + 1]
        self._control = control = loaded.control.copy()
        control[Control.REGIONS], control[Control.ARRAYS] = start, arrays
        control[Control.STEPS], control[Control.ARGUMENTS] = records, arguments
        control[Control.STEP_COUNT] = 0 if loaded.has_fallbacks else len(steps)
        control[Control.SCRATCH_OFFSET], control[Control.SCRATCH_BYTES] = (
            schedule.scratch_offset,
            schedule.scratch_bytes,
        )
        self._enter = python_api.builtin_function(loaded.enter, control)
        self._control_address = memory.address(control)
        self._arena = _NOTHING

    @property
    def call(self) -> Callable[..., bool]:
        # Kept as an attribute, the bound method would make a cycle that holds the arena after the session has gone.
        return self._call_with_python if self._needs_python else self._enter

    def _expected_arrays(self, shapes: Sequence[Sizes]) -> list[int]:
        words: list[int] = []
        for number, (shape, dtype) in enumerate(zip(shapes, self._loaded.dtypes, strict=True)):
            flags = ArrayFlags.READABLE if number < len(shapes) - len(self.outputs) else ArrayFlags.WRITABLE
            record = [id(dtype), int(flags), math.prod(shape) * dtype.itemsize, len(shape), *shape]
            words += record + [0] * (ARRAY_WORDS - len(record))
        return words

    def _tabulate(self, steps: Sequence[Step]) -> tuple[list[int], list[int]]:
        """The steps' records and their arguments."""
        arena, homes = int(Region.ARENA), dict(self._loaded.homes)
        homes.update({value: (arena, offset) for value, offset in self.schedule.offsets.items()})
        tables = [buffer for step in steps for buffer, _ in step.pointers.values() if buffer not in homes]
        self._tables, offsets = memory.gather(cast(list[Blob], tables)) if tables else (_NOTHING, {})
        homes.update({blob: (int(Region.TABLES), offset) for blob, offset in offsets.items()})
        records: list[int] = []
        arguments: list[int] = []
        for (_, pointers, numbers, items, _, threads), kernel in zip(steps, self._loaded.kernels(steps), strict=True):
            records += kernel, len(arguments), items, threads if threads <= items else items or 1
            for buffer, offset in pointers.values():
                region, start = homes[buffer]
                arguments += region, start + offset
            arguments += numbers.values()
        return records, arguments

    def attach(self, arena: Array, workers: Workers | None) -> None:
        """Use this memory and these threads from now on."""
        self._arena = arena
        self._control[Control.ARENA] = self._words[Region.ARENA] = memory.address(arena)
        if workers is not None:
            self._control[Control.SLOTS], self._control[Control.NAP_LOCK] = (
                memory.address(workers.slots),
                workers.nap_lock,
            )

    def detach(self) -> None:
        self._arena = _NOTHING

    def _call_with_python(self, *arrays: Array) -> bool:
        """With fallbacks the native entry only checks the arrays and notes their addresses."""
        self._fault[0] = 0
        if not self._enter(*arrays):
            return False
        layers = self._loaded.program.layers
        if self._loaded.has_fallbacks:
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
        self._loaded.run_steps(self._control_address, self._starts[first], self._starts[stop])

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
            block = np.ascontiguousarray(root.data) if root.data is not None else arrays[self._loaded.ends.index(root)]
        return np.ndarray(self.schedule.shapes[value], value.dtype, block.reshape(-1).view(np.uint8), start)
