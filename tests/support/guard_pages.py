"""Runs a plan with each tensor, constant, table and scratch alone between pages that may not be touched."""

import ctypes
import faulthandler
import itertools
import mmap

import numpy as np

from snugnet.codegen import jit
from snugnet.plan.calls import FAULT, Blob
from snugnet.plan.form import kernel_form
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule
from support.native import model_of
from support.processes import in_fork

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t, ctypes.c_void_p)


def _protect(address, size, access):
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access) == 0


def guarded(size, at_end, content=None):
    """Bytes that end, or else begin, at a forbidden page. With `content` they are read-only, and without it noise."""
    room = size + -size % mmap.PAGESIZE
    # The margins are wide enough to catch a stray row too.
    margin = 256 * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * margin, flags=mmap.MAP_PRIVATE), np.uint8)
    inside = block[margin + (room - size) * at_end :][:size]
    inside[:] = np.frombuffer(np.random.default_rng().bytes(size) if content is None else content.tobytes(), np.uint8)
    _protect(block.ctypes.data, block.size, 0)
    _protect(block.ctypes.data + margin, room, mmap.PROT_READ | mmap.PROT_WRITE * (content is None))
    return inside


def run_guarded(graph, inputs, isa, threads=1):
    """The outputs with the buffers' starts guarded, and those with their ends guarded. All layers must be native."""
    program = Program.of(kernel_form(model_of(graph), None, [value.shape for value in graph.inputs]), isa)
    assert not program.fallbacks
    schedule = Schedule(program, [array.shape for array in inputs], threads)
    calls = [
        call._replace(numbers={**call.numbers, "fault_code": 1}) if "fault" in call.pointers else call
        for call in itertools.chain(*schedule.calls)
    ]
    loaded = list(zip(calls, jit.load([call.routine for call in calls], isa)[0], strict=True))
    return in_fork(lambda: [_run(schedule, loaded, inputs, at_end) for at_end in (False, True)])


def _run(schedule, loaded, inputs, at_end):
    faulthandler.disable()
    graph = schedule.program.graph
    buffers = {value: guarded(array.nbytes, at_end, array) for value, array in zip(graph.inputs, inputs, strict=True)}

    def bytes_of(buffer):
        if buffer not in buffers and isinstance(buffer, Blob):
            buffers[buffer] = guarded(buffer.data.size, at_end, buffer.data)
        elif buffer not in buffers:
            buffers[buffer] = guarded(4 if buffer is FAULT else schedule.nbytes(buffer), at_end)
        return buffers[buffer]

    for call, code in loaded:
        regions = np.array([bytes_of(place.buffer).ctypes.data for place in call.pointers.values()], np.intp)
        places = [(number, place.offset) for number, place in enumerate(call.pointers.values())]
        arguments = np.array([*itertools.chain(*places), *call.numbers.values()], np.int64).astype(np.intp)
        shares = max(1, min(call.threads, call.items))
        bounds = [-(-call.items * share // shares) for share in range(shares + 1)]
        # Last share first: one that writes beyond its part then spoils what is finished.
        for first, last in reversed(list(itertools.pairwise(bounds))):
            scratch = guarded(call.scratch, at_end)
            _KERNEL(code)(arguments.ctypes.data, regions.ctypes.data, first, last, scratch.ctypes.data)
    ends = zip(graph.outputs, schedule.program.storage.output_roots, strict=True)
    return [bytes_of(root).view(value.dtype).reshape(schedule.shapes[value]).copy() for value, root in ends]
