import numpy as np
import pytest
from support.single_ops import random_inputs

from snugnet.ir import Graph, TensorType, Value, validate
from snugnet.ir.builder import Builder
from snugnet.ir.composites import standardised
from snugnet.ir.text import parse
from snugnet.passes.engine import rewrite
from snugnet.passes.norms import NORM_RULES, recognise_unit_length, spell_norm
from snugnet.reference import evaluate


def built(function):
    make = Builder(Graph(), "y")
    make.graph.inputs = [Value("x", TensorType(np.dtype("f4"), (2, 5, 8)))]
    make.graph.outputs = [function(make, make.graph.inputs[0])]
    return make.graph


def old_onnx(b, x):
    centred = b.binary("sub", x, b.reduce("mean", x, [2]))
    variance = b.reduce("mean", b.binary("pow", centred, 2), [2])
    return b.binary("div", centred, b.unary("sqrt", b.binary("add", variance, 0.1)))


def keras(b, x):
    mean = b.reduce("mean", x, [2])
    root = b.unary("rsqrt", b.binary("add", b.reduce("mean", b.binary("squared_difference", x, mean), [2]), 0.1))
    gain = b.binary("mul", root, b.constant(np.arange(8), "f4"))
    offset = b.binary("sub", b.constant(np.arange(8) - 3, "f4"), b.binary("mul", mean, gain))
    return b.binary("add", b.binary("mul", x, gain), offset)


def unit_length(b, x):
    length = b.unary("sqrt", b.reduce("sum", b.binary("mul", x, x), [1]))
    return b.binary("div", x, b.unary("clip", length, 1e-12, np.inf))


def mean_of_other_axes(b, x):
    centred = b.binary("sub", x, b.reduce("mean", x, [1]))
    return b.binary("mul", centred, b.unary("rsqrt", b.reduce("mean", b.unary("square", centred), [2])))


@pytest.mark.parametrize(
    ("function", "kinds"),
    [
        (lambda b, x: standardised(b, x, [1, 2], 0.1), "norm"),
        (lambda b, x: standardised(b, x, [1], 0.1, centred=False), "norm"),
        (old_onnx, "norm"),
        (keras, "norm mul add"),
        (unit_length, "norm mul"),
        (mean_of_other_axes, "mean sub norm"),
    ],
)
def test_a_spelled_norm_becomes_whole_and_is_spelled_again(function, kinds):
    before = built(function)
    whole, _ = rewrite(before, [*NORM_RULES, recognise_unit_length])
    spelled, _ = rewrite(whole, [spell_norm])

    assert [op.kind for op in whole] == kinds.split() and "norm" not in [op.kind for op in spelled]
    inputs = random_inputs(before, np.random.default_rng(0))
    for graph in (whole, spelled):
        validate(graph)
        np.testing.assert_allclose(evaluate(graph, inputs)[0], evaluate(before, inputs)[0], rtol=1e-4, atol=1e-5)


def test_a_tensor_scaled_by_the_spread_of_another_is_no_norm():
    before = parse("""
        x = input : f32[2,8]
        z = input : f32[2,8]
        s = mul z z
        v = mean s axes=(1,) keep_dims=true
        r = rsqrt v
        y = mul x r
        return y
    """)
    assert not rewrite(before, NORM_RULES)[1].applied
