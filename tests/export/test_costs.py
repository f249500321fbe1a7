"""Each layer's flash, RAM and instructions, against the object and against QEMU."""

import json

import numpy as np
import pytest
from support import bare
from support.cli import refusal, succeeds
from support.native import model_of
from support.single_ops import random_inputs

import snugnet
from snugnet.reference import evaluate

NETWORK = """
    x = input : i8[1,14,14,3] q(0.5, -3)
    w = const random(seed=1) : i8[16,3,3,3] q(0.01, 0)
    a = conv x w : i8[1,12,12,16] q(4.0, 2)
    d = const random(seed=2) : i8[16,3,3,1] q(0.01, 0)
    b = conv a d groups=16 : i8[1,10,10,16] q(8.0, 0)
    v = const random(seed=3) : i8[40,3,3,16] q(0.01, 0)
    y = conv b v strides=(2,2) : i8[1,4,4,40] q(80.0, 0)
    return y
"""


@pytest.mark.parametrize("cpu", ["cortex-m55", "cortex-m4", "cortex-m0plus", "rv32imc", "rv64gcv", "cortex-a53"])
def test_instructions_are_near_those_that_qemu_counts(cpu, tmp_path):
    bare.require_for(cpu)
    model = model_of(NETWORK)
    exported = snugnet.export(model, cpu=cpu, prefer="speed")
    inputs = random_inputs(model.graph, np.random.default_rng(0))

    counted = bare.count(bare.Case(exported, inputs, evaluate(model.graph, inputs)), tmp_path)

    estimates = [layer.instructions for layer in exported.layers]
    assert sum(estimates) == pytest.approx(counted.total(), rel=0.05)
    if not any(function.startswith("__") for function in counted):
        kernels = [count for function, count in counted.items() if function.startswith("model.")]
        assert estimates == pytest.approx(kernels, rel=0.1)


def test_a_report_shares_out_what_the_export_takes(tmp_path):
    snugnet.save(model_of(NETWORK), path := tmp_path / "network.tflite")
    sizes = json.loads(succeeds("export", path, "-o", tmp_path, "--cpu", "cortex-m4", "--json"))

    firmware = json.loads(succeeds("report", path, "--cpu", "cortex-m4", "--json"))["firmware"]

    first, middle, last = layers = firmware["layers"]
    assert sum(layer["flash_bytes"] for layer in layers) == firmware["flash_bytes"] == sizes["flash_bytes"]
    assert middle["flash_bytes"] > 16 * 9 + 200, "its code counts too"
    assert last["flash_bytes"] > 40 * 9 * 16 > max(first["flash_bytes"], middle["flash_bytes"])
    assert firmware["ram_bytes"] == sizes["arena_bytes"] + sizes["io_bytes"] + sizes["stack_bytes"]
    assert 3 * 12 * 16 <= middle["ram_bytes"] <= sizes["arena_bytes"] and last["ram_bytes"] >= 3 * 10 * 16
    assert f"{last['instructions']:,}" in succeeds("report", path, "--cpu", "cortex-m4")
    assert "unknown CPU" in refusal("report", path, "--cpu", "z80")


def test_a_report_takes_the_choices_of_export(tmp_path):
    snugnet.save(model := model_of(NETWORK), path := tmp_path / "network.tflite")
    least = snugnet.export(model, cpu="rv32imc", prefer="memory", io_in_arena=True)

    printed = succeeds("report", path, "--cpu", "rv32imc", "--prefer", "memory", "--io-in-arena", "--json")

    firmware = json.loads(printed)["firmware"]
    assert (firmware["arena_bytes"], firmware["io_bytes"]) == (least.arena_bytes, 0)
    assert all(0 < layer["ram_bytes"] <= least.arena_bytes and layer["instructions"] for layer in firmware["layers"])
    assert "need a CPU" in refusal("report", path, "--ram", "64K")


@pytest.mark.parametrize(
    "text",
    [
        "x = input : i8[3] q(0.5, 0)\nreturn x",
        "x = input : f32[40]\ny = sqrt x\nreturn y",
        "x = input : i8[5,2] q(0.5, 0)\ni = input : i32[3]\ny = gather x i axis=0\nreturn y",
        "x = input : f32[4,9]\ny = softmax x axis=1\nreturn y",
    ],
)
def test_loops_and_branches_that_depend_on_data_end(text):
    layers = snugnet.report(model_of(text), cpu="cortex-m0plus").firmware.layers

    assert 0 < sum(layer.instructions for layer in layers) < 200_000
