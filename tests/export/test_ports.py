"""RISC-V, 32-bit Cortex-A and the Cortex-A55 under QEMU, on real models against TFLite Micro."""

import zlib
from functools import cache

import numpy as np
import pytest
from support import bare, oracles
from support.native import assert_close, assert_same, model_of, seeds
from support.shared import model_path
from support.single_ops import GENERATORS, make, random_inputs

import snugnet
from snugnet.reference import evaluate
from snugnet.runtime import fallbacks

SMALL_MODELS = [
    "mlperf_resnet8_int8",
    "mlperf_kws_int8",
    "mlperf_ad01_int8",
    "mlperf_streaming_ww_int8",
    "ds_cnn_small_int16x8",
]
DEEP_MODELS = ["mlperf_vww_int8", "mcunet_vww_int8", "yolo_fastest_192_face_int8"]


@cache
def answered(name):
    """The model, an input and TFLite Micro's outputs."""
    data = model_path(f"{name}.tflite").read_bytes()
    model = snugnet.load(data)
    inputs = random_inputs(model.graph, np.random.default_rng(len(name)))
    return model, inputs, oracles.micro(data)(inputs)


@cache
def case_of(name, cpu):
    model, inputs, outputs = answered(name)
    return bare.Case(snugnet.export(model, cpu=cpu, name=name), inputs, outputs)


@pytest.mark.parametrize(
    "cpu",
    [
        "rv32imc",
        "rv64gcv",
        "cortex-a7",
        *(pytest.param(cpu, marks=pytest.mark.ports) for cpu in ("rv32imafc", "rv32gcv", "cortex-a55")),
    ],
)
@pytest.mark.parametrize(
    "names", [pytest.param(SMALL_MODELS, id="small"), pytest.param(DEEP_MODELS, id="deep", marks=pytest.mark.ports)]
)
def test_real_models_give_the_bits_of_tflite_micro(names, cpu, tmp_path):
    bare.require_for(cpu)
    cases = [case_of(name, cpu) for name in names]

    for case, result in zip(cases, bare.run(cases, tmp_path), strict=True):
        print(case.exported.name)
        assert_same(result.outputs, case.outputs)
        if case.exported.name in (*SMALL_MODELS[:2], DEEP_MODELS[0]):
            assert 0 < result.stack_bytes <= case.exported.stack_bytes


@pytest.mark.parametrize(
    ("vectors", "scalar"),
    [
        ("rv64gcv", "rv64gc"),
        ("cortex-a7", "cortex-a7+nosimd"),
        pytest.param("rv32gcv", "rv32imc", marks=pytest.mark.ports),
    ],
)
def test_vectors_take_a_quarter_of_the_instructions_at_most(vectors, scalar, tmp_path):
    bare.require_for(vectors)

    few, many = (bare.count(case_of(SMALL_MODELS[0], cpu), tmp_path).total() for cpu in (vectors, scalar))

    assert 0 < 4 * few <= many


def test_vector_code_runs_on_longer_vectors_within_its_stack_bound(tmp_path):
    bare.require_for("rv64gcv")
    case = case_of("mlperf_kws_int8", "rv64gcv")

    bare.call(*(word.replace("vlen=128", "vlen=1024") for word in bare.build([case], tmp_path)), folder=tmp_path)

    [result] = bare.results([case], tmp_path)
    assert_same(result.outputs, case.outputs)
    assert result.stack_bytes <= case.exported.stack_bytes <= result.stack_bytes + 256


@pytest.mark.ports
@pytest.mark.parametrize("cpu", ["rv32imc", "rv32imafc", "rv32gcv", "rv64gcv_zvl256b", "cortex-a7", "cortex-a9"])
def test_float_kernels_match_the_reference(cpu, tmp_path):
    """Each CPU takes a third of the operators, and a real model."""
    bare.require_for(cpu)
    cases = [case_of("mlperf_resnet8_f32", cpu)] * (cpu != "rv32imc")
    names = sorted(name for name in GENERATORS if name.endswith("_float32"))
    for seed in seeds(1):
        seed += zlib.crc32(cpu.encode())
        for name in names[seed % 3 :: 3]:
            graph, inputs = make(name, seed)
            if not fallbacks(model := model_of(graph)):
                exported = snugnet.export(model, cpu=cpu, name=f"{name}_{seed}")
                cases.append(bare.Case(exported, inputs, evaluate(graph, inputs)))

    for case, result in zip(cases, bare.run(cases, tmp_path), strict=True):
        print(case.exported.name)
        assert_close(result.outputs, case.outputs)
