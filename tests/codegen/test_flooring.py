"""The cheaper formulas give TFLite's bits for every sum, and leave the caller's rounding mode alone."""

import numpy as np
import pytest
from support.native import checked_session, model_of
from support.planned import kernels_of

from snugnet.codegen import host
from snugnet.codegen.kernels.direct import floored_fields, nearest_fields
from snugnet.codegen.kernels.flooring import floor_fields
from snugnet.reference.fixed_point import quantize_multiplier, scale_double

pytestmark = pytest.mark.skipif(not host.best_isa().rounds_down, reason="this CPU's back end does not floor")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("activation", "rounding", "method"),
    [("none", "integer", "floor"), ("relu", "integer", "direct_floor"), ("relu", "float", "direct")],
)
def test_every_sum_of_every_channel(seed, activation, rounding, method):
    """The inputs count through all sums from -32,768 to 32,767, which passes every step."""
    rng = np.random.default_rng(seed)
    model = model_of(f"""
        x = input : i8[1,256,256,4] q(1.0, 0)
        w = const 0 : i8[16,1,1,4] q(1.0, 0)
        y = conv x w activation={activation} rounding={rounding} : q(1.0, {rng.integers(-128, 100)})
        return y
    """)
    weights = model.graph.ops[0].weights
    weights.data = np.broadcast_to(np.int8([1, 127, 127, 2]), weights.sizes)
    scales = [*np.exp(rng.uniform(-6, -1, 13)), 2.0**-7, 0.5, 0.75]
    weights.type = type(weights.type)(weights.dtype, weights.shape, weights.q.of(scales, 0, 0))
    high, low = np.mgrid[-128:128, -128:128].astype(np.int8)
    assert kernels_of(model)[-1].gemm.epilogue.scaling.method == method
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


def test_a_step_just_outside_the_range_of_sums():
    """The least sum gives -44. As a float it is one of the sums just below, which no input makes, and gives -45."""
    model = model_of("""
        x = input : i8[1,32,32,1] q(1.0, -128)
        w = const -128 : i8[1,1,1,1] q(2.0830226910154517e-07, 0)
        b = const -213599201 : i32[1] q(2.0830226910154517e-07, 0)
        y = conv x w b : q(1.0, 0)
        return y
    """)
    checked_session(model.graph, [np.full((1, 32, 32, 1), 127, np.int8)])


@pytest.mark.parametrize("is_floored", [True, False])
def test_direct_forms_hold_for_dead_channels_vast_biases_and_far_sums(is_floored):
    rng, found = np.random.default_rng(0), 0
    for _ in range(300):
        factor = np.float32([rng.choice([0, 1e-9, 0.25, 1, *np.exp(rng.uniform(-14, 0, 8))])])
        bias, reach = (int(rng.choice([-1, 1]) * 2 ** rng.uniform(0, top)) for top in (rng.choice([14, 31]), 27))
        low, high, top = np.array([bias - abs(reach)]), np.array([bias + abs(reach)]), rng.choice([1, 90, 255])
        multiplier = quantize_multiplier(factor * (1 + 1e-8))
        fields = floored_fields(multiplier, low, high, top) if is_floored else nearest_fields(factor, low, high, top)
        if fields is None:
            continue
        found += 1
        near_steps = ((np.arange(top + 2)[:, None] - 0.5) / max(factor[0], 1e-12) + np.arange(-4, 5)).ravel()
        sums = np.clip([*near_steps, *np.linspace(low[0], high[0], 999)], low, high).astype(np.int64)
        slope, addend = (np.float64(fields[name].view(np.float32)) for name in ("slope", "addend"))
        real = (sums + fields["lift"]).astype(np.int32).view(np.float32) * slope + addend
        got = np.floor(real) if is_floored else np.rint(real.astype(np.float32))
        wanted = scale_double(sums, multiplier) if is_floored else np.rint(sums.astype(np.float32) * factor)
        assert np.all(real < 2**31)
        np.testing.assert_array_equal(np.clip(got, 0, top), np.clip(wanted, 0, top))
    assert found > 200
