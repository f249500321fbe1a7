"""Exported float kernels, run on this machine and under QEMU. They link with no C library."""

import zlib
from itertools import product

import numpy as np
import pytest
from support import bare, oracles, variants
from support.float_graphs import add_tail, block
from support.native import assert_close, model_of, seeds
from support.shared import model_path
from support.single_ops import Draw, make, random_inputs

import snugnet
from snugnet.ir.text import parse
from snugnet.reference import evaluate

FAMILIES = """any_first_conv pointwise any_depthwise conv_transpose any_fully_connected matmul any_max_pool average_pool
    resize_linear any_softmax log_softmax reduce_mean reduce_max minimum"""
FUNCTIONS = "exp log sigmoid silu tanh erf gelu softplus sin floor rsqrt hard_swish relu6"
PORTS = [pytest.param(cpu, marks=pytest.mark.ports) for cpu in ("cortex-m0plus", "rv32imc", "rv32gcv", "cortex-a7")]


def functions():
    lines = [f"y{number} = {function} x" for number, function in enumerate(FUNCTIONS.split())]
    results = ", ".join(f"y{number}" for number in range(len(lines)))
    graph = parse("\n".join(["x = input : f32[19]", *lines, "z = pow x x", f"return {results}, z"]))
    return "functions", graph, [np.array([np.nan, np.inf, 0, *np.linspace(-3, 4, 16)], "f4")]


def layer_between_integers():
    graph = parse("""
        x = input : i8[1,6,14,3] q(0.05, 3)
        w = const random(seed=1) : f32[10,1,1,3]
        d = const random(seed=2) : f32[10,3,3,1]
        p = const random(seed=3) : f32[3,1,1,10]
        real = dequantize x : f32
        a = conv real w activation=relu6
        b = conv a d groups=10 padding=same_upper
        c = conv b p
        sum = add c real
        y = quantize sum : i8 q(16.0, 0)
        return sum, y
    """)
    return "mixed", graph, random_inputs(graph, np.random.default_rng(0))


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-m55", *PORTS])
def test_kernels_match_the_reference(cpu, tmp_path):
    bare.require_for(cpu)
    graphs = [functions(), layer_between_integers()] + [
        (f"{family}_{seed}", *make(f"{family}_float32", zlib.crc32(f"{cpu} {seed}".encode())))
        for seed in seeds(1)
        for family in FAMILIES.split()
    ]
    cases = [
        bare.Case(snugnet.export(model_of(graph), cpu=cpu, name=name), inputs, evaluate(graph, inputs))
        for name, graph, inputs in graphs
    ]
    for case, result in zip(cases, bare.run(cases, tmp_path), strict=True):
        print(case.exported.name)
        assert_close(result.outputs, case.outputs)


@pytest.mark.parametrize(("cpu", "prefer"), [("cortex-a76", "speed"), ("cortex-m4", "memory")])
def test_a_real_model_agrees_with_tflite_micro(cpu, prefer, tmp_path):
    bare.require_for(cpu)
    data = model_path("mlperf_resnet8_f32.tflite").read_bytes()
    model = snugnet.load(data)
    inputs = random_inputs(model.graph, np.random.default_rng(0))
    case = bare.Case(snugnet.export(model, cpu=cpu, prefer=prefer), inputs, oracles.micro(data)(inputs))
    assert_close(bare.run([case], tmp_path)[0].outputs, case.outputs, 1e-4)


@pytest.mark.parametrize("cpu", ["host", "cortex-m4"])
def test_outputs_that_overlap_their_inputs(cpu, tmp_path):
    bare.require_for(cpu)
    cases = []
    for seed, family in product(seeds(1), ["conv", "pointwise", "depthwise", "block", "block"]):
        rng = np.random.default_rng([seed, len(cases), *cpu.encode()])
        graph = block(rng) if family == "block" else make(f"{family}_float32", rng.integers(1 << 30))[0]
        if family != "block":
            variants.set_shapes(graph, variants.grown_shapes(graph, rng, cells=10_000))
            draw = Draw(rng, np.dtype("f4"))
            draw.graph = graph
            graph.outputs = [add_tail(draw, graph.outputs[0])]
        variants.bury(graph)
        inputs = random_inputs(graph, rng)
        cases.append(
            bare.Case(snugnet.export(model_of(graph), cpu=cpu, name=f"m{len(cases)}"), inputs, evaluate(graph, inputs))
        )
    fitting = [case for case in cases if cpu == "host" or case.exported.arena_bytes < 300_000]
    for case, result in zip(fitting, bare.run(fitting, tmp_path), strict=True):
        assert_close(result.outputs, case.outputs)
