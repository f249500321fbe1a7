"""The x86 back ends' instructions, whatever this CPU has, and the choice between back ends."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.native import ARM_TILES, BACK_ENDS, X86, checked_session, model_of, name_of

import snugnet
from snugnet.codegen import compiler, host
from snugnet.codegen.isa import x86
from snugnet.plan.form import kernel_form
from snugnet.plan.program import Program
from snugnet.plan.schedule import Schedule

LAYERS = {
    "conv": ("[32,3,3,32]", "conv x w"),
    "strided": ("[8,3,3,32]", "conv x w strides=(2,2)"),
    "pointwise": ("[32,1,1,32]", "conv x w"),
    "depthwise": ("[1,3,3,32]", "conv x w groups=32 weight_layout=IKO"),
    "fully connected": ("[20,2048]", "fully_connected x w"),
}


def layer(name, weights="random(seed=1)"):
    shape, line = LAYERS[name]
    return model_of(f"""
        x = input : i8[1,8,8,32] q(0.1, -128)
        w = const {weights} : i8{shape} q(0.001, 0)
        y = {line} : q({3 if name == "depthwise" else 70}, 0)
        return y
    """)


def module_of(name, isa):
    model = layer(name)
    shapes = [model.graph.inputs[0].shape]
    calls = [call for own in Schedule(Program.of(kernel_form(model, None, shapes), isa), shapes).calls for call in own]
    return compiler.module_text([call.routine.generate(f"kernel{number}", isa) for number, call in enumerate(calls)])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("isa", "instruction"),
    [
        (x86.AVX512_VNNI, r"\svpdpbusd\s.*zmm"),
        (x86.AVX_VNNI, r"{vex}\s+vpdpbusd\s.*ymm"),
        (x86.AVX2, r"vpmaddwd\s.*ymm"),
    ],
    ids=map(name_of, X86),
)
def test_the_dot_product_is_the_fast_one_that_never_saturates(isa, instruction, name):
    isa = replace(isa, machine=isa.machine._replace(triple="x86_64-unknown-linux-gnu"))
    assembly = compiler.assembly(module_of(name, isa), isa.machine)
    assert re.search(instruction, assembly)
    assert not re.search(r"vpmaddubsw|vpdpbusds|vpdpwssds|\scall", assembly)
    assert ("zmm" in assembly, "vpdp" in assembly) == (isa.lanes == 16, isa.name != "avx2")


@pytest.mark.parametrize("isa", BACK_ENDS, ids=name_of)
@pytest.mark.parametrize("name", ["conv", "pointwise", "depthwise"])
def test_the_largest_products_are_exact(name, isa):
    for weight in (127, -128):
        checked_session(layer(name, weight).graph, [np.full((1, 8, 8, 32), 127, np.int8)], isa)


@pytest.mark.parametrize("isa", host.back_ends(), ids=name_of)
def test_the_environment_caps_the_back_end(isa, monkeypatch):
    monkeypatch.setenv("SNUGNET_ISA", isa.name.upper())
    assert snugnet.Session(layer("pointwise")).isa == isa.name


def test_an_unknown_back_end_is_named_beside_the_known_ones(monkeypatch):
    monkeypatch.setenv("SNUGNET_ISA", "sse")
    with pytest.raises(snugnet.SnugnetError, match=r"SNUGNET_ISA is 'sse'.*avx2.*generic"):
        snugnet.Session(layer("pointwise"))


def test_compiling_in_threads_gives_the_code_that_llvmlite_gives():
    isa = replace(x86.AVX2, machine=x86.AVX2.machine._replace(triple="x86_64-unknown-linux-gnu"))
    texts = [module_of(name, isa) for name in LAYERS]
    target = compiler.target_machine(isa.machine)
    expected = [target.emit_object(compiler.optimised(text, isa.machine)) for text in texts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: compiler.object_code(text, isa.machine), texts * 3)) == expected * 3


@pytest.mark.parametrize("isa", ARM_TILES, ids=name_of)
@pytest.mark.parametrize("name", LAYERS)
def test_an_emulated_back_end_has_the_originals_tiles_and_weights(name, isa, monkeypatch):
    """The microcontrollers' own kernels have no emulated form: the exports' tests run those under QEMU."""
    monkeypatch.setattr("snugnet.plan.layers.micro.core_of", lambda isa: None)
    model = layer(name)
    shapes = [model.graph.inputs[0].shape]
    programs = [Program.of(kernel_form(model, None, shapes), each) for each in (isa, isa.original)]
    ours, theirs = ([call[:1] + call[2:] for own in Schedule(each, shapes).calls for call in own] for each in programs)
    assert ours == theirs
    assert [blob.data.tobytes() for blob in programs[0].blobs] == [blob.data.tobytes() for blob in programs[1].blobs]
    checked_session(model.graph, isa=isa)


@pytest.mark.parametrize("name", LAYERS)
def test_code_that_is_made_in_haste_is_right_too(name):
    checked_session(layer(name).graph, isa=host.best_isa().hasty())
