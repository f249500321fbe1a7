"""Each legalising rule, wherever it applies and whether or not it is a gain, against the runtimes that run the file."""

from collections import Counter

import numpy as np
import pytest
from support import oracles
from support.awkward import LAYERS, awkward_model
from support.equivalence import assert_same_tensors, kinds, noise_for

from snugnet.formats import load, to_bytes
from snugnet.ir import Model, validate
from snugnet.ir.text import outline, parse
from snugnet.passes.engine import Applied, Editor, apply_rules, rewrite
from snugnet.passes.legalise import alignment, islands, movement, strides
from snugnet.passes.scales import finite_scales
from snugnet.passes.spelling.padding import spell_padding
from snugnet.targets.rewrites import REWRITES, Rewrite

ALL = [*REWRITES, Rewrite(strides.drop_idle_stride), Rewrite(alignment.align_channels(8))]
EXPECTED = {
    "strided_convolution": {"space_to_depth", "width_to_depth", "padded_space_to_depth", "stride_3_then_slice"},
    "grouped_convolution": {"merge_groups", "split_groups", "align_channels", "pad_explicitly"},
    "strided_pool": {"stride_3_then_slice", "stride_1_then_slice", "cascade_max_pool", "average_by_regions"},
    "large_pool": {"separate_max_pool", "turn_tall_pool", "average_by_regions"},
    "transposed_convolution": {"convolve_by_phase", "align_channels"},
    "blocks": {"transpose_blocks"},
    "space_to_batch": {"transpose_batch_blocks"},
    "nearest_resize": {"repeat_cells"},
    "gather": {"gather_filters", "scatter_filters", "gather_by_convolution", "gather_by_slices"},
    "shuffle": {"transpose_in_steps"},
    "transposition": {"transpose_in_steps", "transpose_by_slices"},
    "mirror_pad": {"mirror_by_selection", "mirror_by_copies"},
    "mean": {"mean_over_image", "mean_along_width"},
    "island": {"quantise_island"},
}


def each_rewritten(model):
    """The model once for each rule and each operator that it applies to."""
    for index, op in enumerate(model.graph):
        for each in ALL:
            if isinstance(op, each.rule.kinds):
                result = model.copy()
                edit = Editor(result.graph)
                edit.cursor = result.graph.ops[index]
                if isinstance(each.apply(edit.cursor, edit), Applied):
                    spell_padding(result)
                    validate(result.graph)
                    yield each.rule.name, result


def check_rules(layer, seeds, dtype, oracle):
    """How often each rule applied."""
    applied = Counter()
    for seed in seeds:
        content = awkward_model(layer, seed, dtype)
        model = load(content)
        inputs = noise_for(model.graph, seed)
        expected = oracle(content)(inputs)
        for name, result in each_rewritten(model):
            actual = oracle(to_bytes(result))(inputs)
            np.testing.assert_array_equal(actual[0], expected[0], f"{name}, seed {seed}", strict=True)
            applied[name] += 1
    return applied


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.__name__)
def test_int8_rewrites_are_exact_in_tflite_micro(layer):
    assert check_rules(layer, range(12), np.int8, oracles.tflite).keys() >= EXPECTED[layer.__name__]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_other_types_are_exact_in_litert(dtype):
    names = ("strided_convolution", "grouped_convolution", "strided_pool", "transposed_convolution", "gather", "mean")
    for layer in LAYERS:
        if layer.__name__ in names:
            assert check_rules(layer, range(3), dtype, oracles.litert)


def island(*lines, quant="q(0.017, -60)", given="q(0.023, 7)"):
    steps = "\n".join(lines)
    return parse(f"""
        x = input : i8[1,16,16,1] {given}
        a = dequantize x : f32
        {steps}
        y = quantize b : i8 {quant}
        return y
    """)


def assert_same_table(before, after):
    every_value = [np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)]
    old, new = (oracles.micro(to_bytes(Model(g, "tflite")))(every_value) for g in (before, after))
    np.testing.assert_array_equal(new, old)


SCALED_RELU6 = "k = const [3.7] : f32[1]\nm = mul a k\nb = relu6 m"


@pytest.mark.parametrize(
    ("step", "quant", "expected"),
    [
        ("b = max_pool a window=(2,2)", "q(0.023, 7)", ["max_pool"]),
        ("b = elu a alpha=1.0", "q(0.017, -60)", ["elu"]),
        ("b = sigmoid a", "q(0.00390625, -128)", ["sigmoid"]),
        ("b = leaky_relu a alpha=0.1", "q(0.017, -60)", ["depthwise_conv", "depthwise_conv", "maximum"]),
        (SCALED_RELU6, "q(0.041, -90)", ["depthwise_conv", "maximum", "minimum"]),
        (SCALED_RELU6, "q(0.031, -128)", ["depthwise_conv", "minimum"]),
    ],
)
def test_an_island_becomes_integer_operators_that_agree_on_every_input(step, quant, expected):
    before = island(step, quant=quant)
    after, _ = rewrite(before, [islands.quantise_island])

    assert kinds(after) == expected
    assert_same_table(before, after)


@pytest.mark.parametrize(
    ("function", "given", "quant"),
    [
        ("elu", "q(0.028063145, 19)", "q(0.020553516, -54)"),
        ("hard_swish", "q(0.05686784, 9)", "q(0.041423917, -51)"),
    ],
)
def test_a_function_that_rounds_a_near_tie_otherwise_gets_a_nudged_scale(function, given, quant):
    before = island(f"b = {function} a {'alpha=1.0' * (function == 'elu')}", quant=quant, given=given)
    after, _ = rewrite(before, [islands.quantise_island])

    assert kinds(after) == [function, "depthwise_conv"]
    assert_same_table(before, after)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (["b = sin a"], "no 8-bit operator gives the float operators' result on all 256 inputs"),
        (
            ["m = max_pool a window=(2,2)", "b = neg m"],
            "what follows max_pool 'm' does not keep the order of its values",
        ),
    ],
)
def test_an_island_without_an_exact_form_stays_and_says_why(steps, reason):
    before = island(*steps)
    after, trace = rewrite(before, [islands.quantise_island])

    assert outline(after) == outline(before)
    assert trace.reasons() == [reason]


def dead_channel(weights, bias):
    return parse(f"""
        x = input : i8[1,2,2,1] q(0.5, 3)
        w = const {weights} : i8[2,1,1,1] q([0.01,inf], 0, axis=0)
        b = const {bias} : i32[2] q([0.005,inf], 0, axis=0)
        y = conv x w b : q(0.25, -1)
        return y
    """)


def test_a_channel_of_zeros_gets_a_finite_scale():
    before = dead_channel([5, 0], [9, 0])
    after, _ = rewrite(before, [finite_scales])

    assert np.isfinite([value.q.scales for value in after.ops[0].inputs[1:]]).all()
    assert after.ops[0].weights.q.scales[0] == before.ops[0].weights.q.scales[0]
    assert_same_tensors(before, after)


@pytest.mark.parametrize(("weights", "bias"), [([5, 1], [9, 0]), ([5, 0], [9, 1])])
def test_an_infinite_scale_that_matters_stays(weights, bias):
    graph = dead_channel(weights, bias)

    assert "not all zero" in apply_rules(graph, [finite_scales]).reasons()[0]


def test_a_fully_connected_layer_is_aligned():
    before = parse("""
        x = input : i8[1,2,5] q(0.5, 3)
        w = const random(seed=1) : i8[3,10] q(0.01, 0)
        y = fully_connected x w : q(4.0, -1)
        return y
    """)
    after, _ = rewrite(before, [alignment.align_channels(8)])

    assert kinds(after) == ["reshape", "pad", "fully_connected"] and after.ops[2].weights.shape == (3, 16)
    assert_same_tensors(before, after)


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
@pytest.mark.parametrize(
    ("rule", "mode", "sizes"),
    [
        (movement.resize_batch_as_channels, "linear", "6,10"),
        (movement.resize_batch_as_channels, "nearest", "7,4"),
        (movement.drop_idle_resize, "linear", "3,5"),
    ],
)
def test_a_resize_is_rewritten_exactly(rule, mode, sizes, coordinates):
    before = parse(f"""
        x = input : i8[2,3,5,4] q(0.5, 3)
        y = resize x mode={mode} sizes=({sizes}) coordinates={coordinates}
        z = relu y
        return z
    """)
    after, trace = rewrite(before, [rule])

    assert trace.applied and all(op.input.sizes[0] == 1 for op in after if op.kind.startswith("resize"))
    image = [np.random.default_rng(0).integers(-128, 128, (2, 3, 5, 4), np.int8)]
    old, new = (oracles.tflite(to_bytes(Model(g, "tflite")))(image) for g in (before, after))
    np.testing.assert_array_equal(new, old)


def test_indices_are_reshaped_before_they_become_wide():
    before = parse("""
        x = input : i8[1,4,6,5] q(0.5, 3)
        index = arg_max x axis=3 : i64
        y = reshape index shape=(1,24)
        return y
    """)
    after, _ = rewrite(before, [movement.reshape_before_arg_reduce])

    assert kinds(after) == ["reshape", "arg_max"]
    assert_same_tensors(before, after)
