"""16-bit layers on their fast forms: sums beyond 32 bits, rounding in 32-bit lanes, and functions without a table."""

import numpy as np
import pytest
from support import oracles
from support.guard_pages import run_guarded
from support.native import ARM_TILES, BACK_ENDS, assert_same, checked_session, model_of, name_of, noise, seeds

from snugnet.codegen.language import I32
from snugnet.formats import to_bytes
from snugnet.plan.planner import Planner

EVERY_VALUE = np.arange(-32768, 32768).astype(np.int16)[None]
DEEP = {
    "conv": ("[1,4,5,90]", "[19,3,3,90]", 19, "conv x w b padding=same_upper"),
    "thin conv": ("[1,6,7,75]", "[4,3,3,75]", 4, "conv x w b dilations=(1,2) activation=relu"),
    "fully connected": ("[7,1031]", "[21,1031]", 21, "fully_connected x w b"),
    "one row": ("[1,1024]", "[40,1024]", 40, "fully_connected x w b"),
}
BACK_ENDS_AND_ARM = [*BACK_ENDS, ARM_TILES[0]]


def image_of(model, isa):
    shapes = tuple(value.sizes for value in model.graph.inputs)
    return Planner.of(model, None, isa).image(shapes, 1, model.copy)


def extremes(rng, shape, low, high):
    """Mostly the least value, so that the products do not cancel."""
    return np.where(rng.random(shape) < 0.9, low, rng.integers(low, high + 1, shape))


def check(model, inputs, isa, micro=True):
    (result,) = checked_session(model.graph, inputs, isa).run(inputs)
    for outputs in run_guarded(model.graph, inputs, isa, 1):
        assert_same(outputs, [result])
    if micro:
        assert_same([result], oracles.micro(to_bytes(model))(inputs))
    return result


@pytest.mark.parametrize("isa", BACK_ENDS_AND_ARM, ids=name_of)
def test_sums_beyond_32_bits_use_the_fast_dot_product(isa):
    for number in seeds(1):
        rng = np.random.default_rng(number)
        source, filters, count, layer = list(DEEP.values())[(BACK_ENDS_AND_ARM.index(isa) + number) % len(DEEP)]
        model = model_of(f"""
            x = input : i16{source} q(0.001, 0)
            w = const 0 : i8{filters} q(0.01, 0)
            b = const random(seed=1, low=-99999999, high=99999999) : i64[{count}] q(0.00001, 0)
            y = {layer} : q(1.7, 0)
            return y
        """)
        x, weights, _ = model.graph.ops[0].inputs
        signs = rng.choice([-1, 1], (count, *[1] * (len(weights.sizes) - 1)))
        weights.data = (extremes(rng, weights.sizes, -127, 127) * signs).astype(np.int8)
        gemm = image_of(model, isa).routines[-1].kernel.gemm
        assert (gemm.wide, gemm.dot.total) == (True, I32)
        result = check(model, [extremes(rng, x.sizes, -32768, 32767).astype(np.int16)], isa)
        assert 2**31 * 0.00001 / 1.7 < result.max() < 32767


@pytest.mark.parametrize("isa", BACK_ENDS_AND_ARM, ids=name_of)
def test_products_of_two_16_bit_matrices(isa):
    for number in seeds(1):
        rng = np.random.default_rng([number, *isa.name.encode()])
        depth, turned = rng.choice([3, 64, 257, 600]), rng.random() < 0.5
        model = model_of(f"""
            a = input : i16[2,7,{depth}] q(0.001, 0)
            b = input : i16[2,{f"19,{depth}" if turned else f"{depth},19"}] q(0.001, 0)
            y = mat_mul a b transpose_right={str(turned).lower()} : q({depth * 0.04}, 0)
            return y
        """)
        assert image_of(model, isa).routines[-1].kernel.gemm.bytewise
        inputs = [extremes(rng, value.sizes, -32768, 32767).astype(np.int16) for value in model.graph.inputs]
        inputs[1][1] = rng.integers(-32768, 32768, inputs[1][1].shape)
        check(model, inputs, isa, micro=False)


@pytest.mark.parametrize("rounding", ["integer", "float"])
def test_sums_within_32_bits_are_rounded_in_32_bits(rounding):
    """With multipliers on both sides of a quarter, biases far beyond the sums, and a channel without a scale."""
    for seed in seeds(4):
        rng = np.random.default_rng(seed)
        scales = [*np.exp(rng.uniform(-12, 1, 13)).tolist(), 0.5, 2.0**-9, 1e-30]
        model = model_of(f"""
            x = input : i16[1,64,64,2] q(1.0, 0)
            w = const random(seed={seed}, low=-3, high=3) : i8[16,1,1,2] q({scales}, 0, axis=0)
            b = const 0 : i64[16] q({scales}, 0, axis=0)
            y = conv x w b rounding={rounding} : q(1.0, {7 * (rounding == "float")})
            return y
        """)
        model.graph.ops[0].bias.data = (rng.uniform(-9999, 9999, 16) / np.maximum(scales, 1e-5)).astype(np.int64)
        assert "wide" not in image_of(model, BACK_ENDS[0]).routines[-1].kernel.gemm.epilogue.scaling.method
        check(model, noise(checked_session(model.graph), seed=seed), BACK_ENDS[0], micro=rounding == "integer")


@pytest.mark.parametrize("rounding", ["integer", "float"])
@pytest.mark.parametrize(
    ("function", "micro"),
    [
        ("leaky_relu x alpha=0.1", True),
        ("leaky_relu x alpha=-1.5", True),
        ("leaky_relu x alpha=-0.125", True),
        ("leaky_relu x alpha=0", True),
        ("relu x", True),
        ("relu6 x", True),
        ("abs x", True),
        ("clip x alpha=-2.5 beta=inf", False),
        ("relu_n1_to_1 x", False),
        ("prelu x slope", False),
        ("gelu x", False),
        ("exp x", False),
        ("log x", False),
    ],
)
def test_functions_take_no_table_of_every_value(function, micro, rounding):
    if rounding == "float" and function in ("gelu x", "exp x", "log x"):
        pytest.skip("only TFLite interpolates these")
    for seed in seeds(3):
        rng = np.random.default_rng(seed)
        first, second = np.exp(rng.uniform(-9, -7, 2))
        zeros = rng.integers(-9000, 9000, 2) * (seed % 3 == 2 and "prelu" not in function)
        model = model_of(f"""
            x = input : i16[1,65536] q({first}, {zeros[0]})
            slope = const -9000 : i16[1] q(0.00002, 0)
            y = {function} rounding={rounding} : q({second if seed % 3 else first}, {zeros[1]})
            return y
        """)
        assert len(image_of(model, BACK_ENDS[0]).constants) < 2048
        check(model, [EVERY_VALUE], BACK_ENDS[0], micro and rounding == "integer" and not zeros.any())
