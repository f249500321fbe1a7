"""What an object must leave alone, and what it takes, on platforms that the tests cannot run."""

import re

import pytest
from support.native import model_of

import snugnet
from snugnet.codegen import compiler
from snugnet.codegen.isa import Machine
from snugnet.codegen.language import I64, POINTER, U8, Function
from snugnet.exporter.footprint import stack_bytes

CROWDED = """
    x = input : i8[1,12,12,16] q(0.1, 3)
    w = const random(seed=1) : i8[64,3,3,16] q(0.001, 0)
    y = conv x w padding=((1,1),(1,1)) : q(0.2, 0)
    return y
"""


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a55", "cortex-a53+nosimd"])
def test_x18_is_left_to_the_platform(cpu):
    assembly = snugnet.export(model_of(CROWDED), cpu=cpu).assembly
    assert re.search(r"\b[wx]19\b", assembly) and not re.search(r"\b[wx]18\b", assembly)


@pytest.mark.parametrize("size", [256, 1 << 13, 1 << 17, 1 << 22])
@pytest.mark.parametrize(
    "triple",
    [
        "x86_64-pc-windows-msvc",
        "x86_64-pc-windows-gnu",
        "x86_64-apple-darwin23",
        "x86_64-unknown-linux-gnu",
        "aarch64-pc-windows-msvc",
        "arm64-apple-darwin23",
        "aarch64-unknown-linux-gnu",
    ],
)
def test_the_stack_bound_counts_large_frames(triple, size):
    function = Function("model_run", I64, [POINTER])
    function.run(function.parameters[0], function.stack(U8.times(size), alignment=16))
    assembly = compiler.assembly(compiler.module_text([function]), Machine(triple))
    assert size <= stack_bytes(assembly, "model", triple) <= size + 256


def test_the_assembly_has_the_weights_that_the_object_has():
    exported = snugnet.export(model_of(CROWDED), cpu="cortex-m4")
    assert len(exported.assembly.partition("model.constants:")[2]) > 64 * 9 * 16
