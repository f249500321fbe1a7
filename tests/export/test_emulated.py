"""Exported code, run on this machine and under QEMU, against TFLite Micro and the reference.

SNUGNET_TEST_SEEDS makes the sweeps longer.
"""

import re
import zlib
from itertools import product

import numpy as np
import pytest
from support import bare, oracles, variants
from support.native import assert_same, model_of, seeds
from support.random_graphs import random_model
from support.shared import model_path
from support.single_ops import GENERATORS, make, random_inputs
from support.tangles import tangle

import snugnet
from snugnet.ir.ops import Rounding
from snugnet.reference import evaluate
from snugnet.runtime import fallbacks

SMALL_MODELS = ["mlperf_resnet8", "mlperf_kws", "mlperf_ad01", "mlperf_streaming_ww"]
WEIGHTED = """conv any_conv first_conv any_grouped_conv pointwise depthwise any_depthwise boundary_conv
    boundary_depthwise any_conv_transpose any_fully_connected boundary_fully_connected"""
OTHERS = """any_max_pool any_average_pool resize_nearest resize_linear add sub mul prelu maximum squared_difference
    leaky_relu sigmoid softmax reduce_mean reduce_max arg_reduce to_int8 to_int16 to_float32 concat pad mirror_pad
    transpose strided_slice gather depth_to_space"""
OVERLAPPING = "conv any_first_conv pointwise fully_connected depthwise any_depthwise max_pool any_average_pool add"
HELPERS = re.compile(r"mem(cpy|set|move)|__aeabi_\w+|__\w+[sd][if][23]|__(fix|float)\w+")
PORTS = [
    pytest.param(cpu, marks=pytest.mark.ports)
    for cpu in ("rv32imc", "rv32imc_zve32x_zvl128b", "rv32gcv", "rv64gcv_zvl256b", "cortex-a7")
]


def check(cases, folder):
    for case, result in zip(cases, found := bare.run(cases, folder), strict=True):
        print(case.exported.name)
        assert_same(result.outputs, case.outputs)
    return found


def check_symbols(folder):
    """Each object gives its two functions, has no variable, and asks only for the compiler's helpers."""
    for line in bare.call("nm", "--portability", *map(str, folder.glob("*.o"))).splitlines():
        if not line.endswith(":") and line:
            symbol, kind = line.split()[:2]
            assert kind in "trnN" or re.fullmatch(HELPERS if kind == "U" else r"\w+_(init|run)", symbol), line


def check_real_models(names, cpu, folder):
    bare.require_for(cpu)
    cases = []
    for name in names:
        data = model_path(f"{name}_int8.tflite").read_bytes()
        model = snugnet.load(data)
        inputs = random_inputs(model.graph, np.random.default_rng(len(cpu)))
        cases.append(bare.Case(snugnet.export(model, cpu=cpu, name=name), inputs, oracles.micro(data)(inputs)))

    results = check(cases, folder)

    check_symbols(folder)
    if cpu == "host":
        bare.call("cc", "-shared", "-Wl,-z,text,-z,defs", *map(str, folder.glob("*.o")), "-o", folder / "all.so")
    return cases[0].exported, results[0]


@pytest.mark.parametrize("cpu", ["host", "cortex-a76", "cortex-a53", "cortex-m55", "cortex-m4"])
def test_small_real_models_give_the_bits_of_tflite_micro(cpu, tmp_path):
    exported, result = check_real_models(SMALL_MODELS, cpu, tmp_path)

    assert 0 < result.stack_bytes <= exported.stack_bytes <= result.stack_bytes + 1024


def test_a_real_detector_gives_the_bits_of_tflite_micro_in_less_ram(tmp_path):
    exported, _ = check_real_models(["yolo_fastest_192_face"], "cortex-m55", tmp_path)

    assert exported.arena_bytes <= 0.6 * 436 * 1024


@pytest.mark.ports
@pytest.mark.parametrize("cpu", ["host", "cortex-a76", "cortex-a53", "cortex-m55", "cortex-m4"])
def test_deep_real_models_give_the_bits_of_tflite_micro(cpu, tmp_path):
    """Each has dozens of kernels to compile."""
    names = ["mlperf_vww", "tflm_person_detect", "keras_mobilenet_v1_025_128"]
    check_real_models(names + ["yolo_fastest_192_face"] * (cpu != "cortex-m55"), cpu, tmp_path)


def single_operators(cpu):
    """Each family in int8, or in turn in another type. Every other graph has its tensors in the arena."""
    for seed in seeds(1):
        for family in f"{WEIGHTED} {WEIGHTED} {OTHERS}".split():
            seed = zlib.crc32(f"{family} {cpu} {seed}".encode())
            types = ["int8", "int8", "uint8", "int16"] + ["float32"] * 4 * family.startswith("to_int")
            names = [name for dtype in types if (name := f"{family}_{dtype}") in GENERATORS]
            name = names[seed % len(names)]
            graph, inputs = make(name, seed, Rounding.FLOAT if seed % 3 == 0 else Rounding.INTEGER)
            if seed & 64:
                variants.bury(graph)
            yield f"{name}_{seed}", graph, inputs


@pytest.mark.parametrize("cpu", ["cortex-a76", "cortex-a53", "cortex-m55", "cortex-m4", "cortex-m0plus", *PORTS])
def test_kernels_match_the_reference(cpu, tmp_path):
    bare.require_for(cpu)
    cases = [
        bare.Case(snugnet.export(model_of(graph), cpu=cpu, name=name), inputs, evaluate(graph, inputs))
        for name, graph, inputs in single_operators(cpu)
    ]

    for first in range(0, len(cases), 60):
        check(cases[first : first + 60], tmp_path)

    check_symbols(tmp_path)


@pytest.mark.parametrize("cpu", ["cortex-a76", "cortex-m55", "cortex-m4", *PORTS])
def test_mixed_types_fused_tails_and_spaced_pixels(cpu, tmp_path):
    bare.require_for(cpu)
    cases = []
    edits = variants.mix_types, variants.add_tail, variants.space_out
    for seed, family, edit in product(seeds(1), ("any_conv", "pointwise", "any_depthwise"), edits):
        name = f"{family}_{edit.__name__}_{seed}"
        rng = np.random.default_rng(seed := zlib.crc32(f"{cpu} {name}".encode()))
        graph, _ = make(f"{family}_{rng.choice(['int8', 'uint8'])}", seed)
        edit(graph, rng)
        inputs = random_inputs(graph, rng)
        cases.append(bare.Case(snugnet.export(model_of(graph), cpu=cpu, name=name), inputs, evaluate(graph, inputs)))

    check(cases, tmp_path)


@pytest.mark.parametrize("cpu", ["host", "cortex-m55"])
def test_tangled_graphs_survive_overlapping_and_reordering(cpu, tmp_path):
    bare.require_for(cpu)
    cases = []
    for seed in seeds(9):
        model = model_of(tangle(seed))
        if not fallbacks(model):
            inputs = random_inputs(model.graph, np.random.default_rng(seed))
            exported = snugnet.export(model, cpu=cpu, name=f"tangle{seed}")
            cases.append(bare.Case(exported, inputs, evaluate(model.graph, inputs)))

    check(cases, tmp_path)


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m55+nofp", "cortex-m4", "rv32imc", "rv32imafc"])
def test_a_square_root_needs_no_maths_library(cpu, tmp_path):
    bare.require_for(cpu)
    patterns = np.random.default_rng(0).integers(2**31, size=20_000, dtype=np.uint32)
    squares = np.square(np.arange(1, 500, dtype=np.float32))
    edges = np.float32([0, -0.0, -1, np.inf, -np.inf, np.nan, 1e-45, 2.0**-126, 3.4028235e38])
    cells = np.concatenate([patterns.view("f4"), edges, *(np.nextafter(squares, end) for end in (0, squares, np.inf))])
    model = model_of(f"x = input : f32[{cells.size}]\ny = sqrt x\nreturn y")

    check([bare.Case(snugnet.export(model, cpu=cpu), [cells], evaluate(model.graph, [cells]))], tmp_path)

    check_symbols(tmp_path)


@pytest.mark.parametrize("cpu", ["host", "cortex-m55"])
def test_outputs_that_overlap_inputs_over_many_strips(cpu, tmp_path):
    bare.require_for(cpu)
    cases = []
    for seed, family in product(seeds(2), OVERLAPPING.split()):
        graph, _ = make(f"{family}_int8", seed := zlib.crc32(f"{cpu} {seed}".encode()))
        rng = np.random.default_rng(seed)
        shapes = variants.grown_shapes(graph, rng, cells=150_000 if cpu == "host" else 15_000)
        variants.bury(graph)
        variants.set_shapes(graph, shapes)
        inputs = random_inputs(graph, rng)
        exported = snugnet.export(model_of(graph), cpu=cpu, name=f"{family}_{seed}")
        cases.append(bare.Case(exported, inputs, evaluate(graph, inputs)))

    check(cases, tmp_path)


@pytest.mark.parametrize("cpu", ["host", "cortex-m55", "cortex-m4", "cortex-m0plus", *PORTS])
def test_pointwise_layers_inside_depthwise_ones(cpu, tmp_path):
    bare.require_for(cpu)
    cases = []
    for seed in seeds(3):
        rng = np.random.default_rng([seed, *cpu.encode()])
        batch, height, width, depth, wide, taps, stride = rng.integers([1, 5, 30, 1, 2, 2, 1], [3, 12, 40, 7, 40, 6, 3])
        pads = rng.integers(taps, size=(2, 2)).tolist()
        model = model_of(f"""
            x = input : i8[{batch},{height},{width},{4 * depth}] q(0.5, 3)
            w1 = const random(seed=1) : i8[{wide},1,1,{4 * depth}] q(0.002, 0)
            w2 = const random(seed=2) : i8[{wide},{taps},{taps},1] q(0.002, 0)
            a = conv x w1
            y = conv a w2 groups={wide} strides=({stride},{stride}) padding={tuple(map(tuple, pads))}
            return y
        """)
        variants.bury(model.graph)
        inputs = random_inputs(model.graph, rng)
        exported = snugnet.export(model, cpu=cpu, name=f"block{seed}")
        cases.append(bare.Case(exported, inputs, evaluate(model.graph, inputs)))

    check(cases, tmp_path)


@pytest.mark.parametrize(
    ("cpu", "float_abi"),
    [
        ("host", None),
        ("cortex-a76+nosimd", None),
        ("cortex-m55", "softfp"),
        ("cortex-m55+nofp", None),
        ("cortex-m55", "soft"),
        ("cortex-m3", None),
        ("cortex-a9", "softfp"),
        ("cortex-a7", "soft"),
        ("rv32imafc", None),
        ("rv32imac_zba_zbb_zbs", None),
        ("rv64gc", "soft"),
    ],
)
def test_random_networks_survive_overlapping_and_reordering(cpu, float_abi, tmp_path):
    bare.require_for(cpu)
    cases = []
    for seed in seeds(4):
        seed += zlib.crc32(f"{cpu} {float_abi}".encode())
        data, inputs = random_model(seed, "tflite")
        model = snugnet.load(data)
        if not fallbacks(model):
            exported = snugnet.export(model, cpu=cpu, name=f"random{seed}", float_abi=float_abi)
            cases.append(bare.Case(exported, inputs, evaluate(model.graph, inputs)))

    for case, result in zip(cases, check(cases, tmp_path), strict=True):
        assert result.stack_bytes <= case.exported.stack_bytes
