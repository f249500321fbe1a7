import itertools

import numpy as np
import pytest
from support import oracles
from support.onnx_files import normal, onnx_bytes
from support.oracles import assert_agree
from support.single_ops import GENERATORS, make

import snugnet
from snugnet.errors import UnsupportedError
from snugnet.formats import onnx, to_bytes
from snugnet.ir import Model
from snugnet.ir.ops import Activation, Rounding
from snugnet.reference import evaluate, refusal

FAMILIES = [
    "any_conv", "any_depthwise", "any_grouped_conv", "any_conv_transpose", "any_fully_connected", "matmul",
    "any_max_pool", "any_average_pool", "any_resize_nearest", "any_resize_linear", "any_softmax", "log_softmax", "add",
    "sub", "mul", "div", "maximum", "prelu", "compare", "relu6", "leaky_relu", "sigmoid", "tanh", "hard_swish", "clip",
    "hard_sigmoid", "silu", "softplus", "erf", "sign", "gelu", "elu", "reduce_mean", "reduce_sum", "reduce_max",
    "to_int8", "to_float32", "rescaling_concat", "any_pad", "any_depth_to_space", "any_space_to_depth",
]  # fmt: skip
NAMES = [
    name for family in FAMILIES for dtype in ("int8", "uint8", "float32") if (name := f"{family}_{dtype}") in GENERATORS
]


def writable_cases(name, count):
    cases = (make(name, seed, Rounding.FLOAT) for seed in range(100))
    found = list(itertools.islice((case for case in cases if onnx.refusal(case[0].ops[0]) is None), count))
    assert len(found) == count
    return found


@pytest.mark.parametrize("name", NAMES)
def test_one_operator_is_within_a_step_of_dequantise_compute_quantise(name):
    for graph, inputs in writable_cases(name, 5):
        wanted = oracles.onnxruntime(to_bytes(Model(graph, "onnx")), optimize=False)(inputs)
        assert_agree(evaluate(graph, inputs), wanted, steps=graph.outputs[0].quant is not None)


def qlinear_conv(op):
    """The convolution as one QLinearConv node."""
    constants = {"w": op.weights.array, "b": op.bias.array if op.bias else np.zeros(op.filter_shape[0], np.int32)}
    for name, value in {"x": op.input, "w": op.weights, "y": op.output}.items():
        constants[f"s{name}"] = np.array(value.q.scales, np.float32).squeeze()
        constants[f"z{name}"] = np.array(value.q.zero_points, value.dtype).squeeze()
    pads = [pad for side in zip(*op.pads_for(op.input.shape), strict=True) for pad in side]
    attributes = f"strides={list(op.strides)}, dilations={list(op.dilations)}, pads={pads}, group={op.groups}"
    x, y = (f"{value.dtype}{list(value.shape)}" for value in (op.input, op.output))
    text = f"g ({x} x) => ({y} y) {{ y = QLinearConv<{attributes}>(x, sx, zx, w, sw, zw, sy, zy, b) }}"
    return onnx_bytes(text, **constants)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("family", ["conv", "first_conv", "pointwise", "depthwise", "grouped_conv"])
def test_a_convolution_gives_qlinearconvs_bits(family, dtype):
    for graph, inputs in writable_cases(f"any_{family}_{dtype}", 8):
        graph.ops[0].activation = Activation.NONE
        assert_agree(evaluate(graph, inputs), oracles.onnxruntime(qlinear_conv(graph.ops[0]))(inputs))


def check(data, *inputs):
    assert_agree(evaluate(snugnet.load(data).graph, inputs), oracles.onnxruntime(data, optimize=False)(inputs))


def test_conv_integer_gives_the_bare_sum():
    rng = np.random.default_rng(0)
    data = onnx_bytes(
        "g (uint8[1,300,5,5] x) => (int32[1,4,5,5] y) { y = ConvInteger<pads=[1,1,1,1]>(x, w, zx, zw) }",
        w=rng.integers(200, 256, (4, 300, 3, 3), np.uint8),
        zx=np.uint8(3),
        zw=np.uint8(9),
    )
    check(data, rng.integers(200, 256, (1, 300, 5, 5), np.uint8))


def test_computed_attributes_are_bound_on_each_run():
    data = onnx_bytes("""
        g (float[2,6] x, int64[2] target, int64[4] pads) => (float[?,?] y) {
            shaped = Reshape(x, target)
            y = Pad(shaped, pads)
        }
    """)
    check(data, normal(2, 6), np.array([3, 4]), np.array([1, 0, 0, 2]))
    check(data, normal(2, 6), np.array([-1, 2]), np.array([0, -1, 3, 1]))


def test_weights_may_be_an_input_of_open_size():
    data = onnx_bytes("g (float[1,2,7] x, float[K,2,W] w) => (float[1,K,?] y) { y = Conv(x, w) }")
    check(data, normal(1, 2, 7), normal(5, 2, 3))


BRANCHING = """
    g (bool flag, float[2,3] x) => (float[?,?] y) {{
        doubled = Add(x, x)
        y = If(flag) <{}, {}>
    }}
"""
THEN = "then_branch = t () => (float[3,2] a) { a = Transpose(doubled) }"
ELSE = "else_branch = e () => (float[2,3] b) { b = Mul(x, doubled) }"


@pytest.mark.parametrize("branches", [(THEN, ELSE), (ELSE, THEN)])
@pytest.mark.parametrize("flag", [True, False])
def test_if_takes_the_right_branch_in_whichever_order_they_are_listed(branches, flag):
    check(onnx_bytes(BRANCHING.format(*branches)), np.array(flag), normal(2, 3))


def test_if_is_refused_for_what_a_branch_holds():
    graph = snugnet.load(onnx_bytes(BRANCHING.format(THEN.replace("Transpose", "RandomNormalLike"), ELSE))).graph
    assert "RandomNormalLike" in refusal(graph.ops[-1])
    with pytest.raises(UnsupportedError, match="RandomNormalLike"):
        evaluate(graph, [np.array(False), normal(2, 3)])
