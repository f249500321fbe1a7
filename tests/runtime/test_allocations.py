"""A run asks nothing of the C library's allocator."""

import platform
import shutil
import subprocess

import pytest
from support.processes import output_of, start_python
from support.shared import model_path, unavailable

COUNTER = """
#include <stddef.h>

static long calls;
long allocator_calls(void) { return calls; }

#define COUNTED(name, real, parameters, arguments) \\
    void *real parameters; \\
    void *name parameters { __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED); return real arguments; }

COUNTED(malloc, __libc_malloc, (size_t size), (size))
COUNTED(calloc, __libc_calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, __libc_realloc, (void *block, size_t size), (block, size))
COUNTED(aligned_alloc, __libc_memalign, (size_t alignment, size_t size), (alignment, size))

int posix_memalign(void **block, size_t alignment, size_t size) { return !(*block = aligned_alloc(alignment, size)); }
"""

RUNS = """
    import ctypes, sys, numpy, snugnet
    from support.native import model_of, noise
    from support.networks import classifier

    calls = ctypes.CDLL(None).allocator_calls

    def count(action):
        # The interpreter and the workers settle during the first turns.
        for _ in range(30):
            action()
        before = calls()
        for _ in range(50):
            action()
        return calls() - before

    gather = model_of("x = input : i8[5,3] \\n i = input : i32[4] \\n y = gather x i \\n return y")
    print(count(lambda: numpy.empty(10_000)))
    for model, shapes in [(sys.argv[1], []), (classifier("N,H,W,3"), [(2, 60, 50, 3)]), (gather, [])]:
        for threads in (1, 2):
            with snugnet.Session(model, threads) as session:
                inputs = [array % 5 for array in noise(session, *shapes)]
                named, out = {info.name: x for info, x in zip(session.inputs, inputs)}, session.run(inputs)
                print(count(lambda: session.run(inputs, out=out)), count(lambda: session.run(named, out=out)))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the counter stands in front of glibc")
def test_a_run_into_given_outputs_allocates_nothing(tmp_path):
    if not shutil.which("cc"):
        unavailable("needs a C compiler")
    counter = tmp_path / "counter.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", counter], input=COUNTER, text=True, check=True)
    process = start_python(RUNS, model_path("mlperf_resnet8_int8.tflite"), environment={"LD_PRELOAD": str(counter)})
    control, *counts = map(int, output_of(process).split())
    assert control >= 50
    assert counts == [0] * 12
