import platform

import numpy as np
import pytest
from support import oracles
from support.oracles import assert_agree
from support.single_ops import ORACLES, make

from snugnet.formats import to_bytes
from snugnet.ir import Model, Quant
from snugnet.ir.ops import Rounding
from snugnet.ir.text import parse
from snugnet.reference import evaluate

SEEDS = range(8)
# The oracle is not the last word on these; each has a test of its own.
SPECIAL = ("fully_connected_uint8", "boundary_fully_connected_uint8", "div_int8", "div_uint8", "div_int16")
# LiteRT fills these tables with the C library's float functions, whose last bit varies.
ON_THE_C_LIBRARY = ("gelu_int16", "gelu_tanh_int16", "exp_int16", "log_int16")


def run(oracle, graph, inputs, **options):
    return getattr(oracles, oracle)(to_bytes(Model(graph, "tflite")), **options)(inputs)


def every_value(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


@pytest.mark.parametrize("name", [name for name, oracle in ORACLES.items() if oracle and name not in SPECIAL])
def test_one_operator_gives_the_oracles_bits(name):
    for seed in SEEDS:
        graph, inputs = make(name, seed)
        assert_agree(evaluate(graph, inputs), run(ORACLES[name], graph, inputs), steps=name in ON_THE_C_LIBRARY)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("function", ["sigmoid", "tanh", "leaky_relu", "relu", "abs"])
def test_a_table_is_right_for_every_input(function, dtype):
    inputs = [every_value(dtype)]
    for seed in range(40 if dtype == "int8" else 6):
        graph, _ = make(f"{function}_{dtype}", seed)
        for value in graph.values():
            value.type = value.type.with_shape(inputs[0].shape)
        assert_agree(evaluate(graph, inputs), run("micro", graph, inputs))


@pytest.mark.parametrize("name", ["fully_connected_uint8", "boundary_fully_connected_uint8"])
def test_uint8_fully_connected_is_micros_on_the_shifted_model(name):
    for seed in SEEDS:
        graph, (x,) = make(name, seed)
        (unsigned,) = evaluate(graph, [x])
        for value in graph.values():
            if value.dtype == np.uint8:
                quant = Quant.of(value.q.scale, value.q.zero_point - 128)
                value.type = type(value.type)(np.dtype(np.int8), value.shape, quant)
                value.data = None if value.data is None else (value.data ^ 128).view(np.int8)
        assert_agree([(unsigned ^ 128).view(np.int8)], run("micro", graph, [(x ^ 128).view(np.int8)]))


@pytest.mark.parametrize("name", ["div_int8", "div_uint8", "div_int16"])
def test_quantised_division_agrees_wherever_the_oracles_shift_is_defined(name):
    """A quotient that rounds to zero can need a shift of over 31 bits, which C++ leaves undefined."""
    compared = 0
    for seed in range(20):
        graph, inputs = make(name, seed)
        (got,), (wanted,) = evaluate(graph, inputs), run(ORACLES[name], graph, inputs)
        defined = got != graph.outputs[0].real_zero
        assert_agree([got[defined]], [wanted[defined]])
        compared += defined.sum()
    assert compared > 1000


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="XNNPACK rounds otherwise on Arm")
@pytest.mark.parametrize("family", ["conv", "depthwise", "boundary_conv", "conv_transpose", "boundary_fully_connected"])
def test_float_rounding_gives_xnnpacks_bits(family):
    for seed in SEEDS:
        graph, inputs = make(f"{family}_int8", seed)
        wanted = run("litert", graph, inputs, xnnpack=True)
        # LiteRT's result is a step off now and then for a transposed kernel that is shorter than its stride.
        gaps = family == "conv_transpose" and np.less(graph.ops[0].kernel, graph.ops[0].strides).any()
        assert_agree(evaluate(*make(f"{family}_int8", seed, Rounding.FLOAT)), wanted, steps=gaps)


def detector(dtype, options):
    quants = ["q(0.05, 128)", "q(0.00390625, 0)", "q(0.004, 0)"] if dtype == "u8" else [""] * 3
    anchors = "low=20, high=250" if dtype == "u8" else "low=0.1, high=1.0"
    return parse(f"""
        boxes = input : {dtype}[1,150,4] {quants[0]}
        scores = input : {dtype}[1,150,6] {quants[1]}
        anchors = const random(seed=1, {anchors}) : {dtype}[150,4] {quants[2]}
        a, b, c, d = detection_post_process boxes scores anchors box_scales=(10,10,5,5) {options} : f32, f32, f32, f32
        return a, b, c, d
    """)


@pytest.mark.parametrize(("oracle", "dtype"), [("micro", "f32"), ("litert", "f32"), ("litert", "u8")])
@pytest.mark.parametrize(
    "options",
    [
        "classes=5 max_detections=10 score_threshold=0.1 iou_threshold=0.5",
        "classes=6 max_detections=60 score_threshold=0.97 iou_threshold=0.2",
        "classes=5 max_detections=20 score_threshold=0.3 iou_threshold=0.3 regular_nms=true",
        "classes=6 max_detections=40 score_threshold=0.9 iou_threshold=0.6 regular_nms=true detections_per_class=3",
    ],
)
def test_detections_agree(oracle, dtype, options):
    graph, rng = detector(dtype, options), np.random.default_rng(0)
    if dtype == "u8":
        inputs = [rng.integers(0, 256, value.shape, np.uint8) for value in graph.inputs]
    else:
        inputs = [rng.normal(0, 2, (1, 150, 4)).astype("f4"), rng.integers(0, 64, (1, 150, 6)).astype("f4") / 63]
    (*got, count), (*wanted, wanted_count) = evaluate(graph, inputs), run(oracle, graph, inputs)

    assert count == wanted_count > 0
    # The oracles leave the slots beyond the count uninitialised.
    assert_agree([array[:, : int(count[0])] for array in got], [array[:, : int(count[0])] for array in wanted])
    assert not any(array[:, int(count[0]) :].any() for array in got)


def test_several_classes_for_each_detection_agree_with_litert():
    graph = detector("f32", "classes=5 max_detections=7 score_threshold=0.1 iou_threshold=0.5 classes_per_detection=2")
    inputs = [np.random.default_rng(0).random(value.shape, np.float32) for value in graph.inputs]
    assert_agree(evaluate(graph, inputs), run("litert", graph, inputs))


@pytest.mark.parametrize(
    "lines",
    [
        "x = input : i16[256] q(0.001, 0); a = abs x; y = rsqrt a : q(0.0005, 0)",
        "x = input : i8[256] q(0.1, 3); y = leaky_relu x alpha=-0.3 : q(0.07, -3)",
        "x = input : i8[256] q(0.1, 3); y = leaky_relu x alpha=-0.5",
        "x = input : i8[256] q(0.1, 3); y = leaky_relu x alpha=-0.25",
        "x = input : i32[256] q(0.1, 0); y = quantize x : i8 q(0.33, 1)",
        "x = input : i16[256] q(0.1, 0); y = quantize x : i32 q(0.033, 0)",
        "x = input : i16[4,64] q(0.1, 0); w = const random(seed=1) : i8[50,64] q(0.01, 0);"
        "b = const 999 : i32[50] q(0.001, 0); y = fully_connected x w b : q(0.03, 0)",
        "x = input : i16[4,64] q(0.1, 0); w = const random(seed=1) : i8[50,64] q(0.01, 0);"
        "y = fully_connected x w : q(0.03, 0)",
        "x = input : i8[1,1,256,1] q(1.0, 0); w = const 100 : i8[1,1,1,1] q(1.0, 0);"
        "b = const 30000000 : i32[1] q(1.0, 0); y = conv x w b : q(0.01, 0)",
    ],
    ids=[
        "rsqrt16",
        "negative slope",
        "slope with ties",
        "slope with late ties",
        "from int32",
        "to int32",
        "int32 bias",
        "no bias",
        "shift that wraps",
    ],
)
def test_rare_forms_give_micros_bits(lines):
    graph = parse(lines.replace(";", "\n") + "\nreturn y")
    inputs = [np.arange(-128, 128).astype(value.dtype).reshape(value.shape) for value in graph.inputs]
    assert_agree(evaluate(graph, inputs), run("micro", graph, inputs))
