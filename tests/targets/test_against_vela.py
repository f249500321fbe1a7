"""Predictions against the installed Vela. benchmarks/npu.py makes the same comparison on every case and real model."""

import runpy

import numpy as np
import pytest
from support import awkward
from support.shared import model_path, shared

import snugnet
from snugnet.errors import InputError
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.targets.ethos_u import vela as compiler
from snugnet.targets.ethos_u.vela import compile_in_vela

pytest.importorskip("ethosu")
U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"


def side_by_side(contents):
    """One model that holds several, so that one run of Vela judges them all."""
    whole = Model(parse("x = input : i8[1]\nreturn x"), "tflite")
    whole.graph.inputs, whole.graph.outputs = [], []
    for number, content in enumerate(contents):
        graph = snugnet.load(content).graph
        for value in graph.values():
            value.name, value.source = f"{number}/{value.name}", None
        for op in graph:
            whole.graph.add(op)
        whole.graph.inputs += graph.inputs
        whole.graph.outputs += graph.outputs
    return snugnet.load(to_bytes(whole))


def assert_predicted(model, target):
    report, compiled = snugnet.report(model, target=target), compile_in_vela(to_bytes(model), target)

    assert sorted(op.type for op in report.operators if op.placement == "cpu") == sorted(compiled.cpu_operators)
    return report, compiled


def awkward_layers():
    return [awkward.awkward_model(layer, 30) for layer in awkward.LAYERS]


def probing_cases():
    cases = runpy.run_path(str(shared("cases/make_npu_cases.py")))
    return [cases["build_case"](name, 1)[0] for name in cases["CASES"]]


@pytest.mark.parametrize(("models", "target"), [(probing_cases, U55), (probing_cases, U85), (awkward_layers, U65)])
def test_placement_is_predicted_before_and_after(models, target):
    contents = models()
    model = side_by_side(each for each in contents if not snugnet.report(snugnet.load(each), target=target).warnings)

    assert assert_predicted(model, target)[1].cpu_operators
    report, compiled = assert_predicted(snugnet.optimize(model, target=target).model, target)
    assert compiled.cpu_operators == () and compiled.subgraphs == report.delegation.subgraphs == 1
    assert 0.7 < report.cycles / compiled.cycles < 1.4


@pytest.mark.parametrize(("name", "left"), [("mcunet_vww_int8", 3), ("mlperf_kws_int8", 0)])
def test_real_models_are_predicted_and_end_up_whole(name, left):
    model = snugnet.load(model_path(f"{name}.tflite"))

    assert len(assert_predicted(model, U55)[1].cpu_operators) == left
    assert assert_predicted(snugnet.optimize(model, target=U55, quantized_io=True).model, U55)[1].cpu_operators == ()


def first_layer(pad):
    graph = parse(f"""
        x = input : i8[1,32,32,3] q(0.02, -3)
        w = const random(seed=1) : i8[16,{pad + 4},{pad + 4},3] q(0.001, 0)
        p = pad x widths=((0,0),({pad},{pad}),({pad},{pad}),(0,0)) fill=-3
        y = conv p w strides=(4,4) : q(0.05, 2)
        return y
    """)
    return Model(graph, "tflite")


def test_the_predicted_crash_is_real_and_is_steered_round():
    model = first_layer(pad=3)

    assert compile_in_vela(to_bytes(model), U55) is None
    assert compile_in_vela(to_bytes(snugnet.optimize(model, target=U55).model), U55).cpu_operators == ()


def test_tuning_is_no_worse_than_the_estimate_and_reports_velas_figures():
    model = snugnet.load(awkward.awkward_model(awkward.blocks, 3, np.int8))
    estimated, tuned = (snugnet.optimize(model, target=U85, tune=tune) for tune in (False, True))

    assert tuned.report.npu.vela == compile_in_vela(to_bytes(tuned.model), U85)
    assert tuned.report.npu.vela.cycles <= compile_in_vela(to_bytes(estimated.model), U85).cycles
    assert "Vela estimates" in str(tuned.report) and estimated.report.npu.vela is None


def test_tuning_without_vela_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(compiler.importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(compiler.shutil, "which", lambda name: None)

    with pytest.raises(InputError, match=r"snugnet\[vela\]"):
        snugnet.optimize(first_layer(pad=0), target=U55, tune=True)
