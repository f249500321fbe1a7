"""An image bound to code and memory, ready to run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from snugnet.codegen import jit
from snugnet.codegen.dispatch import ARRAY_WORDS, ArrayFlags, Control, Enter, RunCalls
from snugnet.codegen.isa import Isa
from snugnet.errors import InputError
from snugnet.plan import blocks
from snugnet.plan.image import Fallback, Image, Region, Slot
from snugnet.runtime import python_api

if TYPE_CHECKING:
    from snugnet.ir import Array, DType
    from snugnet.runtime.workers import Workers

_PYTHON_FUNCTIONS = {
    Control.INCREMENT: "Py_IncRef",
    Control.SAVE_THREAD: "PyEval_SaveThread",
    Control.RESTORE_THREAD: "PyEval_RestoreThread",
    Control.RELEASE_LOCK: "PyThread_release_lock",
    Control.ACQUIRE_LOCK_TIMED: "PyThread_acquire_lock_timed",
}
_RUN_CALLS = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t)
_NOTHING = blocks.allocate(0)


class Dispatcher(NamedTuple):
    """The native code that walks any image's calls, and the words of its control block that never change."""

    enter: int
    run_calls: Callable[[int, int, int], None]
    control: Array
    compilations: int

    @classmethod
    def load(cls, isa: Isa) -> Dispatcher:
        python_api.check_array_layout()
        (enter, run_calls), compilations = jit.load([Enter(python_api.OBJECT_HEADER), RunCalls()], isa)
        control = np.zeros(len(Control), np.intp)
        for word, value in {
            Control.FIRST_ARRAY_REGION: Region.ARRAYS,
            Control.ARRAY_TYPE: id(np.ndarray),
            Control.TRUE: id(True),
            Control.FALSE: id(False),
            **{word: python_api.function_address(name) for word, name in _PYTHON_FUNCTIONS.items()},
        }.items():
            control[word] = value
        return cls(enter, _RUN_CALLS(run_calls), control, compilations)


class Executable:
    """`call` takes the input and then the output arrays, and gives False if they are not exactly as planned."""

    def __init__(self, image: Image, kernels: Sequence[int], dispatcher: Dispatcher) -> None:
        """`kernels` are the addresses of the calls' code."""
        self.image, self._run_calls = image, dispatcher.run_calls
        # Native code compares dtypes by identity.
        self._ends = [(info.sizes, np.dtype(info.dtype.name)) for info in (*image.inputs, *image.outputs)]
        self.outputs = self._ends[len(image.inputs) :]
        self._fallbacks = [(layer.first, layer.fallback) for layer in image.layers if layer.fallback]

        # One block has the regions, the expected arrays, the calls and their arguments.
        regions, records, arguments = [0] * (Region.ARRAYS + len(self._ends)), list[int](), list[int]()
        regions[Region.CONSTANTS], regions[Region.TABLES] = map(blocks.address, (image.constants, image.tables))
        for kernel, (own, items, threads, scratch, _) in zip(kernels, image.calls, strict=True):
            records += kernel, len(arguments), items, threads, scratch
            arguments += own
        parts = [regions, self._expected_arrays(), records, arguments]
        self._words = np.array([word for part in parts for word in part], np.int64).astype(np.intp, copy=False)
        starts = accumulate((len(part) * self._words.itemsize for part in parts), initial=blocks.address(self._words))
        self._control = control = dispatcher.control.copy()
        for word, start in zip(
            (Control.REGIONS, Control.ARRAYS, Control.CALLS, Control.ARGUMENTS), starts, strict=False
        ):
            control[word] = start
        control[Control.ARRAY_COUNT], control[Control.INPUT_COUNT] = len(self._ends), len(image.inputs)
        control[Control.CALL_COUNT] = 0 if self._fallbacks else len(image.calls)
        control[Control.SCRATCH_STRIDE] = image.scratch_stride
        self._enter = python_api.builtin_function(dispatcher.enter, control)
        self._control_address = blocks.address(control)
        self.detach()

    @property
    def call(self) -> Callable[..., bool]:
        # Kept as an attribute, the bound method would make a cycle that holds the arena after the session has gone.
        return self._call_with_python if self._fallbacks or self.image.fault_offset is not None else self._enter

    def _expected_arrays(self) -> list[int]:
        words: list[int] = []
        for number, (info, (shape, dtype)) in enumerate(
            zip((*self.image.inputs, *self.image.outputs), self._ends, strict=True)
        ):
            flags = ArrayFlags.READABLE if number < len(self.image.inputs) else ArrayFlags.WRITABLE
            record = [id(dtype), int(flags), info.nbytes, len(shape), *shape]
            words += record + [0] * (ARRAY_WORDS - len(record))
        return words

    def attach(self, arena: Array, state: Array, workers: Workers | None) -> None:
        """Use this memory and these threads from now on."""
        self._arena, self._state = arena, state
        self._words[Region.STATE] = blocks.address(state)
        if (offset := self.image.fault_offset) is not None:
            self._fault = arena[offset : offset + 4].view(np.int32)
        self._control[Control.ARENA] = self._words[Region.ARENA] = blocks.address(arena)
        if workers is not None:
            self._control[Control.SLOTS] = blocks.address(workers.slots)
            self._control[Control.NAP_LOCK] = workers.nap_lock

    def detach(self) -> None:
        self._arena, self._state, self._fault = _NOTHING, _NOTHING, np.zeros(1, np.int32)

    def _call_with_python(self, *arrays: Array) -> bool:
        """With fallbacks the native entry only checks the arrays and notes their addresses."""
        self._fault[0] = 0
        if not self._enter(*arrays):
            return False
        if self._fallbacks:
            done = 0
            for position, fallback in self._fallbacks:
                self.run_calls(done, position)
                self.run_fallback(fallback, arrays)
                done = position
            self.run_calls(done, len(self.image.calls))
        if call := self._fault.item():
            label = next(layer.label for layer in self.image.layers if layer.stop >= call)
            raise InputError(f"{label}: an index is outside its axis")
        return True

    def run_calls(self, first: int, stop: int) -> None:
        """On the arrays that were last given."""
        self._run_calls(self._control_address, first, stop)

    def run_fallback(self, fallback: Fallback, arrays: Sequence[Array]) -> None:
        from snugnet.ir.types import shape_text
        from snugnet.reference import evaluate_op

        op = fallback.op
        inputs = [
            value.array if slot is None else _as_stored(slot, self._tensor(slot, value.dtype, arrays))
            for value, slot in zip(op.inputs, fallback.inputs, strict=True)
        ]
        for value, slot, result in zip(op.outputs, fallback.outputs, evaluate_op(op, inputs), strict=True):
            if result.shape != slot.shape:
                raise InputError(
                    f"{op.label} gives {shape_text(result.shape)}, where the model has {shape_text(slot.shape)}"
                )
            self._tensor(slot, value.dtype, arrays)[...] = _as_stored(slot, result)

    def _tensor(self, slot: Slot, dtype: DType, arrays: Sequence[Array]) -> Array:
        own = self._state if slot.region == Region.STATE else self._arena
        block = own if slot.region < Region.ARRAYS else arrays[slot.region - Region.ARRAYS]
        return np.ndarray(slot.shape, dtype, block.reshape(-1).view(np.uint8), slot.offset)


def _as_stored(slot: Slot, array: Array) -> Array:
    """To the stored signedness, or back."""
    return (array.view(np.uint8) ^ np.uint8(0x80)).view(array.dtype) if slot.flipped else array
