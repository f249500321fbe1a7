"""Each recorded miscompile is one that Vela makes, and `compile` gives a right file all the same."""

import numpy as np
import pytest
from support import oracles
from support.equivalence import noise_for
from support.vela import as_vela_compiles, emulated, forked, model_of

import snugnet
from snugnet.errors import ModelError
from snugnet.formats import to_bytes
from snugnet.targets.ethos_u import vela

pytest.importorskip("ethosu")
U55, U85 = "ethos-u55-128", "ethos-u85-256"
FILTERS = "w = const random(seed=1) : i8[8,3,3,4] q(0.002, 0)"
BATCH = f"x = input : i8[2,8,8,8] q(0.1, 3); {FILTERS}"
HALF = "s = slice x ranges=((0,2,1),(0,8,1),(0,8,1),(4,8,1))"
UP = f"x = input : i8[1,4,3,4] q(0.1, 3); {FILTERS}; c = conv_transpose x w strides=(2,2) : q(0.2, 0)"
IMAGE = f"x = input : i8[1,8,8,4] q(0.1, 3); {FILTERS}"
PADDED = "y = conv s w padding=same_upper : q(0.2, 0)"
MULTIPLIED = """x = input : i8[1,9,5,40] q(0.1, 3); w = const random(seed=1) : i8[1,3,3,80] q(0.002, 0)
    c = conv x w padding=same_upper groups=40 weight_layout=IKO : q(0.2, 0)"""
ROW = "x = input : i8[1,64] q(0.0625, -20)"
WIDE_ROW = "x = input : i16[1,512] q(0.0004, 0)"


@pytest.fixture(autouse=True)
def quick_vela(monkeypatch):
    monkeypatch.setattr(vela, "execute", forked)


def greatest_gap(model, compiled):
    inputs = noise_for(model.graph)
    try:
        [want], [got] = oracles.tflite(to_bytes(model))(inputs), emulated(compiled, inputs)
    except ModelError:
        return np.inf
    return np.abs(want.astype(np.int64) - got).max()


REWRITTEN = [
    (U55, "a padded window reads a slice", f"{BATCH}; y = conv x w groups=2 padding=same_upper : q(0.2, 0)"),
    (U85, "a padded window reads a slice", f"{BATCH}; {HALF}; y = conv s w padding=same_upper : q(0.2, 0)"),
    (U55, "a padded window reads a slice", f"{BATCH}; {HALF}; y = max_pool s window=(3,3) padding=same_upper"),
    (
        U85,
        "with a long stride",
        f"x = input : i8[1,12,12,4] q(0.1, 3); {FILTERS}; s = slice x ranges=((0,1,1),(2,10,1),(1,9,1),(0,4,1)); "
        "y = conv s w strides=(4,4) dilations=(2,2) padding=same_upper : q(0.2, 0)",
    ),
    (U55, "that it then drops", "x = input : i8[1,3,9,8] q(0.1, 0); y = reduce_max x axes=(2)"),
    (U85, "that it then drops", "x = input : i8[9,8] q(0.1, 0); y = reduce_min x axes=(1)"),
    (U55, "only one of the axes", "x = input : i8[1,3,9,8] q(0.1, 3); y = reduce_sum x axes=(1,2) : q(0.7, 1)"),
    (U85, "only one of the axes", "x = input : i8[2,3,4,8] q(0.1, 3); y = reduce_sum x axes=(1,3) : q(0.7, 1)"),
    (
        U85,
        "merges two quantises",
        "x = input : i8[1,64] q(0.5, -128); a = quantize x : u8 q(0.5, 0); y = quantize a : i8 q(0.5, -128)",
    ),
    (
        U55,
        "depth multiplier",
        "x = input : u8[1,6,6,3] q(0.05, 128); w = const random(seed=1) : u8[1,3,3,6] q(0.0078125, 128); "
        "y = conv x w groups=3 weight_layout=IKO activation=relu : q(0.125, 128)",
    ),
    (U55, "reads a strided slice", f"{IMAGE}; s = slice x ranges=((0,1,1),(0,8,2),(0,8,2),(0,4,1)); {PADDED}"),
    (U85, "reads a strided slice", f"{IMAGE}; s = slice x ranges=((0,1,1),(0,8,1),(1,8,3),(0,4,1)); {PADDED}"),
    (
        U55,
        "transposed convolution reads a slice",
        f"{IMAGE}; s = slice x ranges=((0,1,1),(2,7,1),(1,6,1),(0,4,1)); "
        "y = conv_transpose s w strides=(2,2) : q(0.2, 0)",
    ),
    (
        U55,
        "broadcasts the other operand",
        f"{IMAGE}; s = slice x ranges=((0,1,1),(0,8,2),(0,8,2),(0,4,1)); p = max_pool x window=(2,2) strides=(2,2); "
        "y = add s p : q(0.3, 0)",
    ),
    (U85, "a pad follows a layer", f"{MULTIPLIED}; y = pad c widths=((0,0),(1,1),(1,1),(0,0))"),
    (
        "ethos-u55-64",
        "beyond the NPU's RAM",
        f"{IMAGE}; t = transpose x order=(0,2,1,3); y = leaky_relu t alpha=0.25 : q(0.07, 0)",
    ),
    (U85, "exact centres", "x = input : i8[1,7,6,6] q(0.1, 3); y = resize x mode=nearest sizes=(18,12)"),
    (U85, "into the corner", f"{UP}; y = pad c widths=((0,0),(1,1),(1,1),(0,0))"),
    (
        U85,
        "into the corner",
        f"{UP}; d = conv_transpose x w strides=(2,2) activation=relu : q(0.2, 0); y = concat d c axis=2",
    ),
]
LEFT_ON_THE_CPU = [
    (U55, "rescales in this ReLU6", f"{ROW}; y = relu6 x : q(0.03, -128)"),
    (U55, "exponential overflows", "x = input : i8[1,256] q(0.125, -128); y = exp x : q(0.03, -128)"),
    (U85, "divides the stored values", f"{ROW}; c = const [3] : i8[1] q(0.5, 0); y = div x c : q(0.05, 0)"),
]


@pytest.mark.parametrize(("target", "warning", "lines"), REWRITTEN + LEFT_ON_THE_CPU)
def test_a_miscompile_is_real_and_is_steered_round(target, warning, lines):
    model = model_of(lines)
    result = snugnet.compile(model, target=target)

    assert warning in snugnet.report(model, target=target).warnings[0]
    assert greatest_gap(model, as_vela_compiles(to_bytes(model), target)) > 1
    assert greatest_gap(model, result.model) <= ("reduce_sum" in lines)
    assert bool(result.report.cpu_operators) == ((target, warning, lines) in LEFT_ON_THE_CPU)
    assert len(result.report.steered) == len(result.report.cpu_operators)


@pytest.mark.parametrize(
    ("warning", "lines"),
    [
        ("scales of a negation", f"{ROW}; y = neg x : q(0.02, 0)"),
        ("16-bit PReLU", f"{WIDE_ROW}; a = const random(seed=1) : i8[512] q(0.003, 0); y = prelu x a"),
    ],
)
def test_what_no_oracle_runs_is_judged_by_the_reference(warning, lines):
    model = model_of(lines)
    result = snugnet.compile(model, target=U55)

    assert warning in result.report.steered[0]
    assert snugnet.verify(model, result.model)
    if vela.compile_in_vela(to_bytes(model), U55) is not None:
        assert not snugnet.verify(model, as_vela_compiles(to_bytes(model), U55))


@pytest.mark.parametrize(
    "lines",
    [
        f"{UP}; d = conv_transpose x w strides=(2,2) activation=relu : q(0.2, 0); y = concat d c axis=3",
        f"{UP}; d = conv_transpose x w strides=(2,2) activation=relu : q(0.2, 0); y = concat d c axis=0",
        f"{BATCH}; {HALF}; y = conv s w : q(0.2, 0)",
        "x = input : i8[1,3,9,8] q(0.1, 0); y = reduce_max x axes=(1,2)",
        "x = input : i8[1,7,6,6] q(0.1, 3); y = resize x mode=nearest sizes=(21,12)",
    ],
)
def test_the_neighbours_of_a_miscompile_are_left_alone(lines):
    model = model_of(lines)

    assert not snugnet.report(model, target=U85).warnings
    assert greatest_gap(model, as_vela_compiles(to_bytes(model), U85)) == 0


def test_a_depth_multiplier_is_kept_out_of_a_concatenation():
    model = model_of(f"{MULTIPLIED}; d = relu x : q(0.2, 0); y = concat d c axis=3")
    result = snugnet.compile(model, target=U85, require_npu=True)

    assert vela.compile_in_vela(to_bytes(model), U85) is None
    assert (result.report.steered, greatest_gap(model, result.model)) == ((), 0)


def test_a_16_bit_rsqrt_stays_on_the_npu_and_its_gap_is_told():
    model = model_of(f"{WIDE_ROW}; a = abs x; y = rsqrt a : q(0.0004, 0)")
    result = snugnet.compile(model, target=U55, require_npu=True)
    inputs = [np.linspace(128, 32767, 512).astype(np.int16)[None]]

    assert result.report.single_steps[0].greatest > 1
    oracles.assert_agree(emulated(result.model, inputs), oracles.litert(to_bytes(model))(inputs), steps=1)


def test_our_own_change_of_type_around_two_transposes_is_not_merged():
    model = model_of("x = input : u8[1,6,6,9] q(0.06, 0); y = depth_to_space x block=3")
    result = snugnet.compile(model, target=U55, require_npu=True)

    assert (result.report.steered, greatest_gap(model, result.model)) == ((), 0)
