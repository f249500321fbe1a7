"""Under the float rule, 16-bit functions take none of TFLite's approximations."""

import numpy as np
import pytest

import snugnet
from snugnet.ir import Model
from snugnet.ir.text import parse

FUNCTIONS = {
    "tanh x": np.tanh,
    "exp x": np.exp,
    "log x": np.log,
    "rsqrt x": lambda x: x**-0.5,
    "squared_difference x c": lambda x: (x - 1.5) ** 2,
    "softmax x axis=1": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
}


@pytest.mark.parametrize("operator", FUNCTIONS)
def test_within_one_step_of_the_real_function(operator):
    graph = parse(f"""
        x = input : i16[500,4] q(0.0001220703125, 0)
        c = const [3] : i16[1] q(0.5, 0)
        y = {operator} rounding=float : q(0.000030517578125, 0)
        return y
    """)
    x = np.random.default_rng(0).integers(1, 32768, (500, 4)).astype(np.int16)
    (got,) = snugnet.Session(Model(graph, "onnx")).run([x])
    assert np.abs(got - np.clip(FUNCTIONS[operator](x / 2**13) * 2**15, -32768, 32767)).max() <= 1
