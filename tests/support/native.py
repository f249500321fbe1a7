"""Graphs on the generated kernels of a chosen back end, checked against the reference.

SNUGNET_TEST_SEEDS is how many seeds each sweep takes, as in 20, or which, as in 100:120.
SNUGNET_TEST_BOCHS names back ends, as in avx512vbmi,avxvnni, that take the place of all others and run in Bochs.
"""

import os
from dataclasses import replace
from unittest import mock

import numpy as np

import snugnet
from snugnet import reference
from snugnet.codegen import host
from snugnet.codegen.isa import arm, cortex_m, x86
from snugnet.ir import Model
from snugnet.ir.text import parse
from support import bochs
from support.single_ops import random_inputs

X86 = [x86.AVX512_VNNI, x86.AVX_VNNI, x86.AVX2]
# For the oldest CPU of a family, LLVM takes seconds over vectors this wide.
_EMULATED = [replace(isa.emulated(), machine=host.back_ends()[0].machine) for isa in X86]
_IN_BOCHS = [bochs.BACK_ENDS[name] for name in os.environ.get("SNUGNET_TEST_BOCHS", "").split(",") if name]
BACK_ENDS = _IN_BOCHS or [*host.back_ends(), *_EMULATED]
"""Every one that this CPU has, and the tiles and packing of those that it may lack."""
ARM_TILES = [
    replace(isa.emulated(), machine=host.back_ends()[0].machine)
    for isa in (arm.NEON_DOT, cortex_m.Helium(), cortex_m.Dsp())
]


def name_of(isa):
    return "avx512vbmi" if isa == x86.AVX512_VBMI else isa.name


def seeds(usual):
    return range(*map(int, os.environ.get("SNUGNET_TEST_SEEDS", str(usual)).split(":")))


def model_of(graph):
    return Model(parse(graph) if isinstance(graph, str) else graph, "tflite")


def open_session(graph, isa=None, threads=1):
    """Each operator keeps its own rounding."""
    isa = isa or next(iter(_IN_BOCHS), host.best_isa())
    if bochs.runs(isa):
        return bochs.open_session(model_of(graph), isa, threads=threads)
    with mock.patch("snugnet.runtime.session.best_isa", return_value=isa):
        return snugnet.Session(model_of(graph), threads=threads)


def noise(session, *shapes, seed=0):
    """Inputs over their types' whole range, of these shapes or else of the stored ones."""
    rng = np.random.default_rng(seed)
    return [
        rng.normal(0, 1, shape).astype(info.dtype)
        if info.dtype.kind == "f"
        else rng.integers(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max, shape, info.dtype, endpoint=True)
        for info, shape in zip(session.inputs, shapes or [info.shape for info in session.inputs], strict=True)
    ]


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_close(actual, expected, tolerance=2e-5):
    """Floats within a share of their tensor's largest finite value, and all else equal."""
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def rounds_freely(op):
    """Whether its floats are sums in any order, or come from an approximation."""
    is_exact = op.picks_cells or op.kind in ("add", "sub", "mul", "div", "sqrt", "dequantize", "cast")
    return not is_exact and all(value.dtype == np.float32 for value in (*op.inputs[:1], *op.outputs))


def checked_session(graph, inputs=None, isa=None, threads=1):
    """A session that has given the reference's values twice: the second run finds the first one's leavings."""
    graph = model_of(graph).graph
    inputs = random_inputs(graph, np.random.default_rng(0)) if inputs is None else inputs
    session, expected = open_session(graph, isa, threads), reference.evaluate(graph, inputs)
    originals = [array.copy() for array in inputs]
    for _ in range(2):
        (assert_close if any(map(rounds_freely, graph)) else assert_same)(session.run(inputs), expected)
    assert_same(inputs, originals)
    return session
