import numpy as np
import pytest
from support import oracles
from support.equivalence import assert_same_tensors, kinds
from support.onnx_networks import network, quantised, samples
from support.shared import model_path

import snugnet
from snugnet.ir import ops
from snugnet.ir.text import parse
from snugnet.passes.qdq import collapse_qdq
from snugnet.reference import evaluate

START = """
    stored = input : u8[1,6,6,4] q(0.05, 120)
    x = dequantize stored : f32
    stored_weights = const random(seed=1) : i8[4,3,3,4] q([0.001,0.002,0.003,0.004], 0, axis=0)
    w = dequantize stored_weights : f32
"""


def collapsed(text, steps=1, rounding=ops.Rounding.FLOAT):
    before = parse(START + text.replace("; ", "\n"))
    for op in before:
        op.rounding = rounding
    after = before.copy()
    trace = collapse_qdq(after)
    assert_same_tensors(before, after, steps)
    return after, trace


@pytest.mark.parametrize(
    "bias",
    [
        "b = const random(seed=2) : f32[4]",
        "s = const [900,-700,5,0] : i32[4] q(0.001, 0); b = dequantize s : f32",
        "s = const [9000,-700,5,0] : i32[4] q([0.00005,0.0001,0.00015,0.0002], 0, axis=0); b = dequantize s : f32",
    ],
)
def test_any_bias_comes_to_the_scale_of_the_sums(bias):
    after, _ = collapsed(f"{bias}; a = conv x w b; y = quantize a : u8 q(0.05, 128); return y")
    (conv,) = after

    assert conv.bias.dtype == np.int32
    np.testing.assert_allclose(conv.bias.q.scales, 0.05 * np.array(conv.weights.q.scales), rtol=1e-6)


@pytest.mark.parametrize(
    "clamp, quant, expected",
    [
        ("relu a", "q(0.05, 0)", ["none"]),
        ("relu a", "q(0.05, 100)", ["relu"]),
        ("clip a alpha=0 beta=6", "q(0.05, 10)", ["relu6"]),
        ("clip a alpha=-1 beta=2", "q(0.05, 100)", ["none", "clip"]),
        # 1 / 2 is a tie, which a fused activation would round the other way.
        ("relu_n1_to_1 a", "q(2.0, 100)", ["none", "relu_n1_to_1"]),
    ],
)
def test_a_clamp_is_dropped_or_fused_where_that_is_exact(clamp, quant, expected):
    after, _ = collapsed(f"a = conv x w; b = {clamp}; y = quantize b : u8 {quant}; return y")
    assert [getattr(op, "activation", op.kind) for op in after] == expected


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("y = quantize x : u8 q(0.05, 120)", ["identity"]),
        ("y = quantize x : i8 q(0.02, 3)", ["quantize"]),
        ("a = max_pool x window=(2,2); y = transpose a order=(0,3,1,2)", ["max_pool", "transpose", "dequantize"]),
        ("y = pad x widths=((0,0),(1,1),(0,0),(0,0)) fill=0.013", ["dequantize", "pad"]),
        ("a = pad x widths=((0,0),(1,1),(0,0),(0,0)) fill=0.33; y = quantize a : u8 q(0.05, 120)", ["pad"]),
        ("y = arg_max x axis=3 : i64", ["arg_max"]),
    ],
)
def test_moving_a_conversion_keeps_every_bit(lines, expected):
    assert kinds(collapsed(f"{lines}; return y", steps=0)[0]) == expected


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("s = sigmoid x; a = mul x s", ["silu"]),
        ("c = const -0.3 : f32[]; a = mul x c", ["mul"]),
        ("c = const 1.7 : f32[]; a = sub c x", ["sub"]),
        ("b = conv x w padding=same_upper; c = relu b; a = concat c x axis=3", ["conv", "concat"]),
        ("c = const random(seed=3) : f32[4]; b = conv x w; a = add b c", ["conv"]),
        (
            "f = const random(seed=3) : f32[4,2]; s = quantize f : i8 q(0.01, 0); m = dequantize s : f32;"
            " a = mat_mul x m",
            ["fully_connected"],
        ),
        (
            "b = conv x w; l, r = split b axis=3 parts=2; k = quantize l : u8 q(0.1, 100); h = dequantize k : f32;"
            " j = quantize r : u8 q(0.1, 100); i = dequantize j : f32; a = maximum h i",
            ["conv", "split", "maximum"],
        ),
    ],
)
def test_patterns_leave_no_float_operator(lines, expected):
    assert kinds(collapsed(f"{lines}; y = quantize a : u8 q(0.1, 100); return y")[0]) == expected


def test_a_quantised_output_stays_available_to_its_readers():
    after, _ = collapsed(
        "a = conv x w; tap = quantize a : u8 q(0.1, 100); b = dequantize tap : f32; c = flatten b;"
        " d = quantize c : u8 q(0.1, 100); y = dequantize d : f32; return y, tap"
    )
    assert kinds(after) == ["conv", "flatten", "dequantize"]


def test_an_operator_that_stays_in_float_says_why():
    _, trace = collapsed("a = conv x w; y = quantize a : u8 q(0.1, 100); return y, a")
    assert trace.reasons() == ["conv 'a' stays in float, as its result is needed in float too"]


def test_tflite_float_islands_are_left_alone():
    after, _ = collapsed("a = tanh x; y = quantize a : u8 q(0.1, 100); return y", 0, ops.Rounding.INTEGER)
    assert "dequantize" in kinds(after)


@pytest.mark.parametrize("operators", [False, True], ids=["qdq", "qoperator"])
def test_a_collapsed_network_follows_onnx_runtime(operators, tmp_path):
    shape = ("N", 3, 12, 12)
    body = """
        a = Conv<pads=[1,1,1,1]>(x, <8,3,3,3>, <8>); b = Relu(a); c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        d = Conv<pads=[1,1,1,1], group=8>(c, <8,1,3,3>); e = Add(d, c); f = GlobalAveragePool(e); g = Flatten(f)
        y = Gemm<transB=1>(g, <50,8>, <50>)
    """
    data = quantised(network(shape, body), shape, tmp_path, per_channel=True, operators=operators)
    graph = snugnet.load(data).graph
    collapse_qdq(graph)

    assert [op.kind for op in graph if op.input.dtype.kind == "f" or op.output.dtype.kind == "f"] == [
        "quantize",
        "dequantize",
    ]
    inputs = samples(shape)
    step = graph.outputs[0].producer.input.q.scale
    assert np.abs(evaluate(graph, inputs)[0] - oracles.onnxruntime(data)(inputs)[0]).max() <= 1.01 * step


def test_shufflenet_is_quantised_throughout():
    graph = snugnet.load(model_path("shufflenet_v2_qop.onnx")).graph
    collapse_qdq(graph)
    assert [op.kind for op in graph if op.output.dtype.kind == "f"] == ["dequantize"]
