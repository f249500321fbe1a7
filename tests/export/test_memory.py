"""Depth-first plans, the choice of a plan by its RAM, inputs and outputs in the arena, and packed 4-bit weights.

SNUGNET_TEST_SEEDS makes the sweeps longer.
"""

import json
import re
import zlib

import numpy as np
import pytest
from support import bare, oracles
from support.blocks import random_block
from support.cli import refusal, succeeds
from support.native import assert_close, assert_same, model_of, seeds
from support.shared import model_path
from support.single_ops import random_inputs
from support.towers import tower

import snugnet
from snugnet.codegen import host
from snugnet.errors import InputError, UnsupportedError
from snugnet.ir.memory import peak_bytes
from snugnet.reference import evaluate

BLOCK = """
    x = input : {0}[1,40,40,4] q(0.05, {1})
    widen = const random(seed=1) : {0}[48,1,1,4] q(0.005, {2})
    taps = const random(seed=2) : {0}[48,3,3,1] q(0.005, {2})
    narrow = const random(seed=3) : {0}[4,1,1,48] q(0.002, {2})
    a = conv x widen
    b = conv a taps groups=48 padding=same_upper
    c = conv b narrow
    y = add c x
    return y
"""
INT8_BLOCK = BLOCK.format("i8", 3, 0)


def ram_of(exported):
    return exported.arena_bytes + exported.state_bytes + exported.io_bytes


@pytest.mark.parametrize(
    ("cpu", "kinds"),
    [
        ("cortex-m55", "i8:8 u8:8 i16:8 i8:4 i16:4"),
        ("cortex-m4", "i8:8 u8:4 i16:8"),
        ("cortex-m0plus", "u8:8 i16:4"),
        ("cortex-m3", "i8:4"),
        ("host", "i8:8 f32:8"),
    ],
)
def test_the_smallest_plans_of_random_networks_give_the_same_values(cpu, kinds, tmp_path):
    bare.require_for(cpu)
    cases = []
    for number, (seed, kind) in enumerate((seed, kind) for seed in seeds(1) for kind in kinds.split()):
        dtype, bits = kind.split(":")
        graph = tower(seed := zlib.crc32(f"{cpu} {kind} {seed}".encode()), dtype, int(bits))
        inputs, name = random_inputs(graph, np.random.default_rng(seed)), f"{dtype}_{bits}_{seed}"
        exported = snugnet.export(model_of(graph), cpu=cpu, name=name, prefer="memory", io_in_arena=number % 2 == 0)
        cases.append(bare.Case(exported, inputs, evaluate(graph, inputs)))

    for case, result in zip(cases, bare.run(cases, tmp_path), strict=True):
        print(case.exported.name)
        (assert_close if case.inputs[0].dtype == np.float32 else assert_same)(result.outputs, case.outputs)
        assert result.stack_bytes <= case.exported.stack_bytes


def test_a_residual_network_runs_depth_first_with_the_bits_of_tflite_micro(tmp_path):
    bare.require_for("cortex-m55")
    data = model_path("mlperf_resnet8_int8.tflite").read_bytes()
    model = snugnet.load(data)
    inputs = random_inputs(model.graph, np.random.default_rng(0))
    exported = snugnet.export(model, cpu="cortex-m55", prefer="memory", io_in_arena=True)

    (result,) = bare.run([bare.Case(exported, inputs, expected := oracles.micro(data)(inputs))], tmp_path)

    assert_same(result.outputs, expected)
    assert ram_of(exported) < 17_000, "less than one of its three largest tensors and the input"


@pytest.mark.parametrize("cpu", ["cortex-m55", "x86-64"])
def test_a_block_needs_only_a_few_rows_of_its_wide_tensors(cpu):
    exported = snugnet.export(model_of(INT8_BLOCK), cpu=cpu, prefer="memory")

    assert exported.arena_bytes < (7 if cpu == "cortex-m55" else 16) * 40 * 48


def test_winograds_patches_are_given_up_only_for_want_of_ram():
    model = model_of("""
        x = input : i8[1,32,32,16] q(0.05, 3)
        w = const random(seed=1) : i8[16,3,3,16] q(0.001, 0)
        a = conv x w padding=same_upper
        y = conv a w padding=same_upper
        return y
    """)
    roomy, least = (snugnet.export(model, cpu="x86-64-v3", **goal) for goal in ({"ram": 1 << 20}, {"prefer": "memory"}))

    assert {layer.kernel for layer in roomy.layers} == {"winograd"}
    assert least.arena_bytes < 32 * 32 * 16 // 2


@pytest.mark.skipif(host.best_isa().lanes < 8, reason="this CPU does not run the separable kernel")
def test_separable_blocks_write_over_their_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("snugnet.plan.layers.separable._FEWEST_PROJECTED_PIXELS", 0)
    cases, tall = [], INT8_BLOCK.replace("40,40", "600,12")
    for graph in [model_of(tall).graph, *map(random_block, seeds(3))]:
        inputs = random_inputs(graph, np.random.default_rng(0))
        exported = snugnet.export(model_of(graph), cpu="host", name=f"block{len(cases)}", io_in_arena=True)
        cases.append(bare.Case(exported, inputs, evaluate(graph, inputs)))

    for case, result in zip(cases, bare.run(cases, tmp_path), strict=True):
        assert_same(result.outputs, case.outputs)
    assert cases[0].exported.arena_bytes < 2 * 600 * 12 * 4


def test_layers_that_take_turns_keep_their_own_costs_and_compute_nothing_twice():
    whole, turns = (snugnet.export(model_of(INT8_BLOCK), cpu="cortex-m4", prefer=each) for each in ("speed", "memory"))

    assert [layer.tensors for layer in turns.layers] == [layer.tensors for layer in whole.layers]
    assert turns.layers[0].kernel == "pointwise + slide"
    # To compute the first layer's rows anew for each band would take three times as many.
    assert turns.layers[0].instructions == pytest.approx(whole.layers[0].instructions, rel=0.2)


def test_ram_gives_the_fastest_plan_that_fits_or_names_the_least():
    model = model_of(INT8_BLOCK)
    fastest, least = (ram_of(snugnet.export(model, cpu="cortex-m4", prefer=each)) for each in ("speed", "memory"))

    found = [ram_of(snugnet.export(model, cpu="cortex-m4", ram=ram)) for ram in (1 << 30, fastest - 1, least)]

    assert fastest == found[0] > found[1] > found[2] == least
    with pytest.raises(UnsupportedError, match=f"the least that it needs is {least:,}, of which 12,800 are"):
        snugnet.export(model, cpu="cortex-m4", ram=least - 1)


@pytest.mark.parametrize("options", [{"prefer": "size"}, {"ram": 0}, {"ram": "64K"}, {"ram": 1.5}, {"ram": True}])
def test_a_bad_goal_is_refused(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        snugnet.export(model_of(INT8_BLOCK), cpu="cortex-m4", **options)


def test_the_flags_and_the_header(tmp_path):
    snugnet.save(model_of(INT8_BLOCK), path := tmp_path / "block.tflite")
    command = "export", path, "-o", tmp_path, "--cpu", "cortex-m55"

    assert "the least that it needs is" in refusal(*command, "--ram", "20K")
    assert "not a size" in refusal(*command, "--ram", "lots")
    assert not (tmp_path / "model.h").exists()
    sizes = json.loads(succeeds(*command, "--ram", "20K", "--io-in-arena", "--json"))

    offsets = re.findall(r"#define MODEL_(INPUT|OUTPUT)0_OFFSET (\d+)", (tmp_path / "model.h").read_text())
    assert [role for role, _ in offsets] == ["INPUT", "OUTPUT"]
    assert all(int(offset) + 6400 <= sizes["arena_bytes"] <= 20 << 10 for _, offset in offsets)
    assert sizes["io_bytes"] == 0
    assert "OFFSET" not in snugnet.export(model_of(INT8_BLOCK), cpu="cortex-m55").header


@pytest.mark.parametrize("cpu", ["cortex-m55", "cortex-m4"])
def test_uint8_takes_the_memory_of_int8(cpu):
    signed, unsigned = (snugnet.export(model_of(text), cpu=cpu) for text in (INT8_BLOCK, BLOCK.format("u8", 131, 120)))

    assert unsigned.arena_bytes <= signed.arena_bytes + 64


@pytest.mark.parametrize("cpu", ["cortex-m55", "cortex-m4", "cortex-m0plus", "rv32imc"])
def test_four_bit_weights_stay_packed(cpu):
    def flash_bytes(low, high):
        text = f"""
            x = input : i8[1,4,4,256] q(0.5, 0)
            taps = const random(seed=1, low={low}, high={high}) : i8[256,4,4,1] q(0.001, 0)
            w = const random(seed=2, low={low}, high={high}) : i8[128,1,1,256] q(0.001, 0)
            a = conv x taps groups=256
            y = conv a w
            return y
        """
        return snugnet.export(model_of(text), cpu=cpu).flash_bytes

    assert flash_bytes(-9, 7) - flash_bytes(-8, 7) == pytest.approx(256 * (16 + 128) / 2, abs=800)


def test_a_file_with_four_bit_weights_gives_the_bits_of_tflite_micro(tmp_path):
    bare.require_for("cortex-m55")
    rng = np.random.default_rng(0)
    real = model_of("""
        x = input : f32[1,9,9,16]
        w1 = const random(seed=1, low=-0.2, high=0.2) : f32[24,3,3,16]
        w2 = const random(seed=2, low=-0.2, high=0.2) : f32[24,7,7,1]
        a = conv x w1 activation=relu
        y = conv a w2 groups=24 padding=same_upper
        return y
    """)
    samples = rng.standard_normal((4, 9, 9, 16), np.float32)
    quantised = snugnet.quantize(real, samples, format="tflite", weight_bits=4, quantized_io=True)
    snugnet.save(quantised.model, path := tmp_path / "four.tflite")
    model = snugnet.load(path)
    inputs = random_inputs(model.graph, rng)
    case = bare.Case(snugnet.export(model, cpu="cortex-m55"), inputs, oracles.micro(path.read_bytes())(inputs))

    assert_same(bare.run([case], tmp_path)[0].outputs, case.outputs)
    assert model.graph.ops[0].weights.quant.bits == 4


@pytest.mark.parametrize("name", ["tflm_micro_speech_int8", "seanet_conv_int16x8"])
def test_small_models_need_little_more_than_their_tensors(name):
    model = snugnet.load(model_path(f"{name}.tflite"))

    usual, shared = (snugnet.export(model, cpu="cortex-m4", io_in_arena=each) for each in (False, True))

    assert max(ram_of(shared), ram_of(usual)) < 1.1 * peak_bytes(model.graph)
