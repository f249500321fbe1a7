"""Worker threads. They are made once, and spend their whole life in native code without the GIL."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from typing import TYPE_CHECKING

import numpy as np

from snugnet.codegen import jit
from snugnet.codegen.dispatch import SLOT_WORDS, Slot, State, Work
from snugnet.codegen.isa import Isa
from snugnet.errors import InputError
from snugnet.plan import blocks
from snugnet.runtime import python_api

if TYPE_CHECKING:
    from snugnet.ir import Array

_JOIN_SECONDS = 5


class Workers:
    """They end when this is closed or dropped."""

    def __init__(self, count: int, isa: Isa) -> None:
        self.slots = blocks.allocate(count * SLOT_WORDS * isa.word.size).view(np.intp).reshape(count, SLOT_WORDS)
        self.nap_lock = python_api.held_lock()
        work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.load([Work()], isa)[0][0])
        threads: list[threading.Thread] = []
        self.close = weakref.finalize(self, _stop, self.slots, threads, self.nap_lock, os.getpid())
        # At exit a daemon thread may be in the middle of a run, whose next task would overwrite the order to quit.
        self.close.atexit = False
        for slot in self.slots:
            slot[Slot.LOCK] = python_api.held_lock()
            slot[Slot.ACQUIRE_LOCK] = python_api.function_address("PyThread_acquire_lock")
            thread = threading.Thread(target=work, args=(slot.ctypes,), name="snugnet-worker", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                raise InputError(f"this machine cannot start {count + 1} threads") from None
            threads.append(thread)


def _stop(slots: Array, threads: list[threading.Thread], nap_lock: int, process: int) -> None:
    if os.getpid() != process:
        return
    for slot, thread in zip(slots, threads, strict=False):
        slot[Slot.STATE] = State.QUIT
        python_api.unlock(int(slot[Slot.LOCK]))
        # The garbage collector may call this while holding a lock of `threading` that the worker needs to end.
        thread.join(_JOIN_SECONDS)
        if not thread.is_alive():
            python_api.free_lock(int(slot[Slot.LOCK]))
    python_api.free_lock(nap_lock)
