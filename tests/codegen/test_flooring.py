"""The cheaper formulas give TFLite's bits for every sum, and leave the caller's rounding mode alone."""

import numpy as np
import pytest
from support.native import checked_session, model_of

from snugnet.codegen import host
from snugnet.codegen.kernels.flooring import floor_fields
from snugnet.plan.planner import Planner
from snugnet.reference.fixed_point import quantize_multiplier

pytestmark = pytest.mark.skipif(not host.best_isa().rounds_down, reason="this CPU's back end does not floor")


def kernels_of(model):
    shapes = tuple(value.sizes for value in model.graph.inputs)
    return [each.kernel for each in Planner.of(model, None, host.best_isa()).image(shapes, 1, model.copy).routines]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("activation", ["none", "relu"])
def test_every_sum_of_every_channel(seed, activation):
    """The inputs count through all sums from -32,768 to 32,767, which passes every step."""
    rng = np.random.default_rng(seed)
    model = model_of(f"""
        x = input : i8[1,256,256,4] q(1.0, 0)
        w = const 0 : i8[16,1,1,4] q(1.0, 0)
        y = conv x w activation={activation} : q(1.0, {rng.integers(-128, 100)})
        return y
    """)
    weights = model.graph.ops[0].weights
    weights.data = np.broadcast_to(np.int8([1, 127, 127, 2]), weights.sizes)
    scales = [*np.exp(rng.uniform(-6, -1, 13)), 2.0**-7, 0.5, 0.75]
    weights.type = type(weights.type)(weights.dtype, weights.shape, weights.q.of(scales, 0, 0))
    high, low = np.mgrid[-128:128, -128:128].astype(np.int8)
    assert kernels_of(model)[-1].gemm.epilogue.scaling.method == "floor"
    checked_session(model.graph, [np.stack([low, high, high, high], -1)[None]])
    assert np.float32(1) - np.float32(2**-30) == 1


@pytest.mark.parametrize("function", ["add", "sub", "mul"])
def test_every_pair_of_operands(function):
    rng, floored = np.random.default_rng(0), 0
    for _ in range(8):
        (a, b), zeros = rng.uniform(0.02, 0.1, 2), rng.integers(-128, 128, 3)
        model = model_of(f"""
            a = input : i8[256,256] q({a}, {zeros[0]})
            b = input : i8[256,256] q({b}, {zeros[1]})
            y = {function} a b : q({rng.uniform(0.05, 0.2)}, {zeros[2]})
            return y
        """)
        floored += "floor'" in repr(kernels_of(model)) or "floored=True" in repr(kernels_of(model))
        checked_session(model.graph, list(np.mgrid[-128:128, -128:128].astype(np.int8)))
    assert floored >= 6


def test_steps_that_floats_cannot_tell_apart_are_refused():
    assert floor_fields(quantize_multiplier([3e-7]), -(2**30), 2**30, range(-128, 128)) is None
