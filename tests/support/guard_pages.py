"""Runs a plan with each tensor, constant, table and scratch alone between pages that may not be touched."""

import ctypes
import faulthandler
import itertools
import mmap
from functools import partial

import numpy as np

from snugnet.codegen import jit
from snugnet.plan.calls import FAULT, Blob
from snugnet.plan.form import kernel_form
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule
from support import bochs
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
    inside.flags.writeable = content is None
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
    if bochs.runs(isa):
        return [_run(schedule, calls, inputs, at_end, partial(bochs.run, isa=isa)) for at_end in (False, True)]
    routines = [call.routine for call in calls]
    run_here = partial(_run_here, dict(zip(routines, jit.load(routines, isa)[0], strict=True)))
    return in_fork(lambda: [_run(schedule, calls, inputs, at_end, run_here) for at_end in (False, True)])


def _run_here(codes, shares):
    faulthandler.disable()
    for share in shares:
        regions = np.array([region.ctypes.data for region in share.regions], np.intp)
        arguments = np.array(share.arguments, np.int64).astype(np.intp)
        kernel = _KERNEL(codes[share.routine])
        kernel(arguments.ctypes.data, regions.ctypes.data, share.first, share.last, share.scratch.ctypes.data)


def _run(schedule, calls, inputs, at_end, run):
    graph = schedule.program.graph
    buffers = {value: guarded(array.nbytes, at_end, array) for value, array in zip(graph.inputs, inputs, strict=True)}

    def bytes_of(buffer):
        if buffer not in buffers and isinstance(buffer, Blob):
            buffers[buffer] = guarded(buffer.data.size, at_end, buffer.data)
        elif buffer not in buffers:
            buffers[buffer] = guarded(4 if buffer is FAULT else schedule.nbytes(buffer), at_end)
        return buffers[buffer]

    for call in calls:
        regions = [bytes_of(place.buffer) for place in call.pointers.values()]
        places = [(number, place.offset) for number, place in enumerate(call.pointers.values())]
        arguments = [*itertools.chain(*places), *call.numbers.values()]
        run(
            [
                bochs.Share(call.routine, arguments, regions, first, last, guarded(call.scratch, at_end))
                for first, last in bochs.bounds(call.items, max(1, min(call.threads, call.items)))
            ]
        )
    ends = zip(graph.outputs, schedule.program.storage.output_roots, strict=True)
    return [bytes_of(root).view(value.dtype).reshape(schedule.shapes[value]).copy() for value, root in ends]
