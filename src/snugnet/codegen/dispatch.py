"""The native side of a run: the loop over calls, the worker threads, and the entry from Python.

They talk through blocks of words, whose layouts are the enumerations here. Python's C functions are reached through
pointers in those blocks, so the code needs no symbol and no particular operating system.
"""

from __future__ import annotations

from enum import IntEnum, IntFlag
from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.codegen.language import I32, I64, POINTER, Expr, Function, atomics

Control = IntEnum(
    "Control",
    "CALLS CALL_COUNT ARGUMENTS REGIONS ARENA SCRATCH_STRIDE SLOTS NAP_LOCK "
    "ARRAYS ARRAY_COUNT INPUT_COUNT FIRST_ARRAY_REGION ARRAY_TYPE TRUE FALSE "
    "INCREMENT SAVE_THREAD RESTORE_THREAD RELEASE_LOCK ACQUIRE_LOCK_TIMED",
    start=0,
)
CallRecord = IntEnum("CallRecord", "FUNCTION ARGUMENTS ITEMS THREADS SCRATCH", start=0)
Slot = IntEnum("Slot", "STATE SLEEPING FUNCTION ARGUMENTS REGIONS FIRST LAST SCRATCH LOCK ACQUIRE_LOCK", start=0)
"""A worker's mailbox. Its first words share one cache line."""
State = IntEnum("State", "IDLE POSTED RUNNING QUIT", start=0)
ArrayRecord = IntEnum("ArrayRecord", "DTYPE FLAGS BYTES RANK SIZES", start=0)
NumpyField = IntEnum("NumpyField", "DATA RANK SIZES STRIDES BASE DTYPE FLAGS", start=0)
"""The words that an array has after an object's header. The runtime checks this before it relies on it."""

SLOT_WORDS = 32
ARRAY_WORDS = 20
_SPINS = 40_000
_NAP_MICROSECONDS = 50


class ArrayFlags(IntFlag):
    """NumPy's."""

    READABLE = 0x0001 | 0x0100
    """C-contiguous and aligned."""
    WRITABLE = READABLE | 0x0400


class _Block(NamedTuple):
    start: Expr

    def at(self, word: Expr | int) -> Expr:
        return self.start + word * self.start.function.word.size

    def word(self, word: Expr | int) -> Expr:
        return self.at(word).load(self.start.function.word, aligned=True)

    def pointer(self, word: Expr | int) -> Expr:
        return self.at(word).load(POINTER, aligned=True)


class RunCalls(NamedTuple):
    """void (control, first, last): the calls from `first` up to `last`."""

    role: str = "calls"

    def generate(self, name: str, isa: Isa) -> Function:
        f = Function(name, isa.word, [POINTER, isa.word, isa.word])
        _run_calls(f, isa, _Block(f.parameters[0]), *f.parameters[1:])
        return f


def _run_calls(f: Function, isa: Isa, control: _Block, first: Expr, last: Expr) -> None:
    regions = control.pointer(Control.REGIONS)
    with f.loop(first, last) as number:
        call = _Block(_Block(control.pointer(Control.CALLS)).at(number * len(CallRecord)))
        kernel, items, threads = (
            call.pointer(CallRecord.FUNCTION),
            call.word(CallRecord.ITEMS),
            call.word(CallRecord.THREADS),
        )
        arguments = _Block(control.pointer(Control.ARGUMENTS)).at(call.word(CallRecord.ARGUMENTS))
        scratch = control.pointer(Control.ARENA) + call.word(CallRecord.SCRATCH)

        def slot_of(thread: Expr) -> _Block:
            return _Block(_Block(control.pointer(Control.SLOTS)).at((thread - 1) * SLOT_WORDS))

        def share(thread: Expr | int) -> Expr:
            return f.index((items.to(I64) * f.index(thread).to(I64) + (threads - 1).to(I64)) // threads.to(I64))

        with f.branch(threads.equals(1)) as (alone, shared):
            with alone:
                f.run(kernel, arguments, regions, f.index(0), items, scratch)
            with shared:
                with f.loop(1, threads) as thread:
                    own = scratch + thread * control.word(Control.SCRATCH_STRIDE)
                    _post(
                        f, control, slot_of(thread), [kernel, arguments, regions, share(thread), share(thread + 1), own]
                    )
                f.run(kernel, arguments, regions, f.index(0), share(1), scratch)
                with f.loop(1, threads) as thread:
                    _collect(f, isa, control, slot_of(thread))


def _post(f: Function, control: _Block, slot: _Block, task: list[Expr]) -> None:
    for word, value in enumerate(task, Slot.FUNCTION):
        slot.at(word).store(value)
    atomics.exchange(slot.at(Slot.STATE), State.POSTED)
    with f.when(atomics.load(slot.at(Slot.SLEEPING)) > 0), f.when(atomics.exchange(slot.at(Slot.SLEEPING), 0) > 0):
        f.run(control.pointer(Control.RELEASE_LOCK), slot.pointer(Slot.LOCK))


def _claim(f: Function, slot: _Block) -> None:
    """Do the slot's task, unless another thread has begun it."""
    with f.when(atomics.replace(slot.at(Slot.STATE), State.POSTED, State.RUNNING)):
        addresses = [slot.pointer(word) for word in (Slot.FUNCTION, Slot.ARGUMENTS, Slot.REGIONS)]
        f.run(*addresses, slot.word(Slot.FIRST), slot.word(Slot.LAST), slot.pointer(Slot.SCRATCH))
        atomics.release(slot.at(Slot.STATE), State.IDLE)


def _collect(f: Function, isa: Isa, control: _Block, slot: _Block) -> None:
    """A task that its worker has not begun is done here, so a sleeping or absent worker holds nothing up."""
    spins = f.variable(0)
    with f.repeat() as stop_if:
        state = atomics.load(slot.at(Slot.STATE))
        stop_if(state.equals(State.IDLE))
        with f.when(state.equals(State.POSTED)):
            _claim(f, slot)
        spins.set(spins.get() + 1)
        with f.when(spins.get() > _SPINS):
            nap = control.pointer(Control.NAP_LOCK), f.constant(I64, _NAP_MICROSECONDS), f.constant(I32, 0)
            f.call(control.pointer(Control.ACQUIRE_LOCK_TIMED), I32, *nap)
        isa.pause(state)


class Work(NamedTuple):
    """void (slot): a worker's life. It spins for a moment after each task, and then sleeps on its lock."""

    role: str = "worker"

    def generate(self, name: str, isa: Isa) -> Function:
        f = Function(name, isa.word, [POINTER])
        slot, spins = _Block(f.parameters[0]), f.variable(0)
        with f.repeat() as stop_if:
            state = atomics.load(slot.at(Slot.STATE))
            stop_if(state.equals(State.QUIT))
            spins.set(spins.get() + 1)
            with f.when(state.equals(State.POSTED)):
                _claim(f, slot)
                spins.set(f.index(0))
            with f.when(spins.get() > _SPINS):
                # Whoever clears the flag owes the lock a release, so it is taken unless this thread clears it itself.
                atomics.exchange(slot.at(Slot.SLEEPING), 1)
                must_wait = f.variable(atomics.load(slot.at(Slot.STATE)).equals(State.IDLE))
                with f.when(~must_wait.get()):
                    must_wait.set(atomics.exchange(slot.at(Slot.SLEEPING), 0).equals(0))
                with f.when(must_wait.get()):
                    f.call(slot.pointer(Slot.ACQUIRE_LOCK), I32, slot.pointer(Slot.LOCK), f.constant(I32, 1))
                spins.set(f.index(0))
            isa.pause(state)
        return f


class Enter(NamedTuple):
    """A fast-call Python function of the input and output arrays, bound to the control block as an array.

    It gives False, having done nothing, unless every array is exactly as expected and no output overlaps another
    array. Otherwise it runs every call with the GIL released, and gives True. `header` is the size of a bare object.
    """

    header: int

    def generate(self, name: str, isa: Isa) -> Function:
        f = Function(name, isa.word, [POINTER, POINTER, isa.word], POINTER)
        owner, arrays, count = f.parameters
        control = _Block((owner + self.header).load(POINTER))
        regions = _Block(_Block(control.pointer(Control.REGIONS)).at(control.word(Control.FIRST_ARRAY_REGION)))

        def answer(word: int) -> None:
            f.run(control.pointer(Control.INCREMENT), control.pointer(word))
            f.leave(control.pointer(word))

        def require(condition: Expr) -> None:
            with f.when(~condition):
                answer(Control.FALSE)

        def record(index: Expr) -> _Block:
            return _Block(_Block(control.pointer(Control.ARRAYS)).at(index * ARRAY_WORDS))

        require(count.equals(control.word(Control.ARRAY_COUNT)))
        with f.loop(0, count) as index:
            array, expected = _Block(arrays).pointer(index), record(index)
            require((array + (self.header - isa.word.size)).load(isa.word).equals(control.word(Control.ARRAY_TYPE)))
            fields, flags = _Block(array + self.header), expected.word(ArrayRecord.FLAGS)
            require(fields.word(NumpyField.DTYPE).equals(expected.word(ArrayRecord.DTYPE)))
            require((f.index(fields.at(NumpyField.FLAGS).load(I32)) & flags).equals(flags))
            require(f.index(fields.at(NumpyField.RANK).load(I32)).equals(expected.word(ArrayRecord.RANK)))
            with f.loop(0, expected.word(ArrayRecord.RANK)) as axis:
                require(
                    _Block(fields.pointer(NumpyField.SIZES))
                    .word(axis)
                    .equals(expected.word(axis + int(ArrayRecord.SIZES)))
                )
            start = fields.word(NumpyField.DATA)
            regions.at(index).store(start)
            with f.when(index >= control.word(Control.INPUT_COUNT)), f.loop(0, index) as other:
                gap = start - regions.word(other)
                require((gap >= record(other).word(ArrayRecord.BYTES)) | (-gap >= expected.word(ArrayRecord.BYTES)))

        thread = f.call(control.pointer(Control.SAVE_THREAD), POINTER)
        _run_calls(f, isa, control, f.index(0), control.word(Control.CALL_COUNT))
        f.run(control.pointer(Control.RESTORE_THREAD), thread)
        answer(Control.TRUE)
        return f
