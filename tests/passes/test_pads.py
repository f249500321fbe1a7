"""Each pad rule, as a graph before and after."""

import itertools

import numpy as np
import pytest
from support.equivalence import assert_same_tensors, kinds

from snugnet.ir import Model
from snugnet.ir.ops.window import same_pads
from snugnet.ir.text import outline, parse
from snugnet.passes.engine import rewrite
from snugnet.passes.layout import LAYOUT_RULES
from snugnet.passes.pads import Dialect, pad_rules, unfold_dilation, unfold_padding
from snugnet.passes.pads.geometry import Sweep
from snugnet.passes.spelling.padding import spell_padding

ANY, ONNX, TFLITE, GROWING = Dialect(), Dialect.of("onnx"), Dialect.of("tflite"), Dialect.of("tflite", "memory")
INT8 = """
    x = input : i8[1,8,8,2] q(0.5, -3)
    w = const random(seed=1) : i8[4,3,3,2] q(0.01, 0)
"""
FLOAT = """
    x = input : f32[1,8,8,2]
    w = const random(seed=1) : f32[4,3,3,2]
"""
ONES = "widths=((0,0),(1,1),(1,1),(0,0))"


def folded(text, dialect=ANY):
    before = parse(text)
    after, _ = rewrite(before, pad_rules(dialect))
    assert_same_tensors(before, after)
    assert "pad" not in kinds(after)
    return after


def reason_to_stay(text, dialect=ANY):
    before = parse(text)
    after, trace = rewrite(before, pad_rules(dialect))
    assert str(after) == str(before)
    return trace.reasons()[0]


def test_pad_with_the_zero_point_adds_to_the_convolutions_own():
    after = folded(f"""{INT8}
        p = pad x widths=((0,0),(1,0),(0,2),(0,0)) fill=-3
        y = conv p w padding=((1,1),(0,0)) : q(8.0, 2)
        return y
    """)
    assert outline(after) == ["y = conv x w padding=((2,1),(0,2))"]


@pytest.mark.parametrize(
    ("pad", "reason"),
    [
        (f"{ONES} fill=0", "reads its cells as 0, not as the zero point -3"),
        (f"{ONES} fill=-3 mode=reflect", "it pads in reflect mode"),
        ("widths=((0,1),(1,1),(1,1),(0,0)) fill=-3", "it pads the batch axis"),
        ("widths=((0,0),(-1,1),(1,1),(0,0)) fill=-3", "it crops"),
    ],
)
def test_pad_that_a_convolution_cannot_make_stays(pad, reason):
    assert reason in reason_to_stay(f"{INT8}\n p = pad x {pad}\n y = conv p w : q(8.0, 2)\n return y")


@pytest.mark.parametrize("fill", ["nan", "inf", "1e-30"])
def test_only_zero_is_zero(fill):
    assert "not as 0" in reason_to_stay(f"{FLOAT}\n p = pad x {ONES} fill={fill}\n y = conv p w\n return y")


def test_infinite_weights_keep_their_pad():
    text = f"x = input : f32[1,8,8,2]\n w = const inf : f32[1,3,3,2]\n p = pad x {ONES}\n y = conv p w\n return y"
    assert "not finite" in reason_to_stay(text)


def test_pad_goes_only_if_every_reader_takes_it():
    text = f"{FLOAT}\n p = pad x {ONES}\n r = relu p\n a = conv r w\n b = conv r w strides=(2,2)\n"
    assert kinds(folded(text + "return a, b")) == ["relu", "conv", "conv"]
    assert reason_to_stay(text + "return a, b, r") == "the padded tensor 'r' is an output"
    assert "softmax 'c' reads it" in reason_to_stay(text + "c = softmax p axis=3\n return a, b, c")


def test_the_value_that_counts_is_the_one_that_reaches_the_convolution():
    text = f"{FLOAT}\n p = pad x {ONES} fill=FILL\n one = const 1 : f32[2]\n s = add p one\n y = conv s w\n return y"
    assert kinds(folded(text.replace("FILL", "-1"))) == ["add", "conv"]
    assert "reads its cells as 1, not as 0" in reason_to_stay(text.replace("FILL", "0"))


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        ("k = const random(seed=2) : f32[10,1]\n s = mul p k", "varies along a padded axis"),
        ("k = const [0,1] : f32[2]\n s = add p k", "a different value in each channel"),
        ("k = const inf : f32[1]\n s = mul p k", "reads its cells as nan"),
        ("s = reshape p shape=(1,5,20,2)", "of which the pad adds only part"),
        ("s = slice p ranges=((0,1,1),(none,none,-1),(0,10,1),(0,2,1))", "cuts a padded axis"),
    ],
)
def test_operators_that_spoil_the_border(between, reason):
    assert reason in reason_to_stay(f"{FLOAT}\n p = pad x {ONES}\n {between}\n y = conv s w\n return y")


def test_scales_along_a_padded_axis_keep_the_pad():
    scales = [0.1 * (n + 1) for n in range(10)]
    text = f"{FLOAT}\n p = pad x {ONES}\n q = quantize p : i8 q({scales}, 0, axis=1)\n r = dequantize q : f32\n"
    assert "scale" in reason_to_stay(text + "y = conv r w\n return y")


@pytest.mark.parametrize("view", ["unsqueeze p axes=(1)", "reshape p shape=(-1,1,10,2)"])
def test_pad_of_a_signal_passes_the_view_that_makes_it_an_image(view):
    text = f"""
        x = input : f32[1?,8,2]
        w = const random(seed=1) : f32[4,1,3,2]
        p = pad x widths=((0,0),(1,1),(0,0))
        v = {view}
        y = conv v w
        return y
    """
    assert outline(folded(text, TFLITE))[-1] == "y = conv v_unpadded w padding=same_upper"


@pytest.mark.parametrize(
    "cut",
    [
        "a, b = split p axis=3 parts=2",
        "a = slice p ranges=((0,1,1),(0,10,1),(none,none,1),(0,2,1))\n"
        "b = slice p ranges=((0,1,1),(0,99,1),(0,10,1),(2,4,1))",
    ],
)
def test_pad_passes_the_cut_of_a_grouped_convolution(cut):
    text = f"{FLOAT.replace('8,8,2', '8,8,4')}\n p = pad x {ONES}\n {cut}\n y = conv a w\n z = conv b w\n return y, z"
    assert kinds(folded(text, TFLITE))[-2:] == ["conv", "conv"]


def test_result_is_the_same_whether_layout_or_pads_go_first():
    graph = parse(f"""{FLOAT}
        first = transpose x order=(0,3,1,2)
        p = pad first widths=((0,0),(0,0),(1,0),(0,2))
        last = transpose p order=(0,2,3,1)
        y = conv last w
        return y
    """)
    for one, other in itertools.permutations([pad_rules(ANY), LAYOUT_RULES]):
        assert outline(rewrite(rewrite(graph, one)[0], other)[0]) == ["y = conv x w padding=((1,0),(0,2))"]


def test_pads_merge_only_with_the_same_value():
    text = f"x = input : f32[1,8,8,2]\n p = pad x {ONES} fill=2\n y = pad p {ONES} fill=FILL\n return y"
    merged, _ = rewrite(parse(text.replace("FILL", "2")), pad_rules(ANY))
    assert outline(merged) == ["y = pad x widths=((0,0),(2,2),(2,2),(0,0)) fill=2"]
    assert "fills with 3, not 2" in reason_to_stay(text.replace("FILL", "3"))


def test_channel_pad_takes_its_weights_along_and_leaves_shared_ones_alone():
    after = folded("""
        x = input : f32[1,8,8,3]
        wide = input : f32[1,8,8,8]
        stored = const random(seed=1) : i8[2,1,1,8] q([0.01,0.02], [1,-2], axis=0)
        w = dequantize stored : f32
        p = pad x widths=((0,0),(0,0),(0,0),(2,3))
        y = conv p w
        z = conv wide w
        return y, z
    """)
    narrow, wide = (value.producer.weights.producer.input for value in after.outputs)
    np.testing.assert_array_equal(narrow.array, wide.array[..., 2:5])
    assert narrow.quant == wide.quant


@pytest.mark.parametrize(("width", "folds"), [(2, True), (1, False)])
def test_only_whole_blocks_pass_space_to_depth(width, folds):
    text = f"""
        x = input : f32[1,8,8,1]
        w = const random(seed=1) : f32[2,3,3,4]
        p = pad x widths=((0,0),({width},{width}),(0,0),(0,0))
        s = space_to_depth p block=2
        y = conv s w
        return y
    """
    if folds:
        assert outline(folded(text))[-1] == "y = conv s_unpadded w padding=((1,1),(0,0))"
    else:
        assert "whole blocks of 2" in reason_to_stay(text)


def test_transposed_convolution_crops_less():
    text = f"{FLOAT}\n p = pad x {ONES}\n y = conv_transpose p w strides=(2,2) padding=PADS\n return y"
    after = folded(text.replace("PADS", "((3,2),(2,1))"))
    assert outline(after) == ["y = conv_transpose x w strides=(2,2) padding=((1,0),(0,0)) output_padding=(0,1)"]
    assert "crops less" in reason_to_stay(text.replace("PADS", "((1,2),(2,2))"))


def test_zeros_fold_into_any_max_pool_that_is_run_but_not_into_a_files():
    text = f"{INT8}\n p = pad x {ONES} fill=-3\n y = max_pool p window=(3,3)\n return y"
    assert outline(folded(text)) == ["y = max_pool x padding=((1,1),(1,1)) window=(3,3) count_pads=true"]
    for dialect in (ONNX, TFLITE):
        assert "can win the maximum" in reason_to_stay(text, dialect)


def test_zeros_cannot_win_after_a_fused_relu():
    text = f"{INT8}\n c = conv x w activation=relu : q(1.0, 5)\n p = pad c {ONES} fill=5\n"
    after = folded(text + "y = max_pool p window=(3,3)\n return y", TFLITE)
    assert outline(after)[-1] == "y = max_pool c padding=same_upper window=(3,3)"


def test_dilated_window_that_straddles_the_input_keeps_its_pad():
    text = f"x = input : f32[1,1,1,1]\n r = relu x\n p = pad r {ONES}\n"
    assert "can win" in reason_to_stay(text + "y = max_pool p window=(2,2) dilations=(2,2)\n return y", ONNX)


def test_average_pool_cannot_count_only_some_of_its_padding():
    text = f"{FLOAT}\n p = pad x {ONES}\n y = average_pool p window=(3,3) MORE\n return y"
    assert "count_pads=true" in outline(folded(text.replace("MORE", ""), ONNX))[0]
    assert "count towards the average" in reason_to_stay(text.replace("MORE", ""), TFLITE)
    assert "own padding does not" in reason_to_stay(text.replace("MORE", "padding=same_upper"))
    assert "own padding does not" in reason_to_stay(text.replace("MORE", "strides=(2,2) ceil_mode=true"))


@pytest.mark.parametrize(
    ("size", "widths", "stride", "fits"),
    [
        ("8", "(0,1)", 2, True),
        ("8", "(0,2)", 2, True),
        ("8", "(0,3)", 2, False),
        ("7", "(1,2)", 2, True),
        ("8", "(1,1)", 2, False),
        ("8?", "(1,1)", 1, True),
        ("8?", "(0,1)", 2, False),
        ("7?", "(1,1)", 2, False),
    ],
)
def test_same_stands_in_only_where_it_reads_the_same_pixels(size, widths, stride, fits):
    text = f"""
        x = input : f32[1,{size},{size},2]
        w = const random(seed=1) : f32[4,3,3,2]
        p = pad x widths=((0,0),{widths},{widths},(0,0))
        y = conv p w strides=({stride},{stride})
        return y
    """
    if fits:
        assert "padding=same_upper" in outline(folded(text, TFLITE))[0]
    else:
        assert "TFLite has only SAME and VALID" in reason_to_stay(text, TFLITE)


def test_answers_for_an_open_size_hold_for_every_size():
    for course in itertools.product(range(1, 6), range(1, 5), (1, 2), range(5), range(5)):
        sweep = Sweep(None, *course)
        sized = [Sweep(size, *course) for size in range(sweep.span, sweep.span + 9)]
        assert sweep.is_same == all(each.is_same for each in sized), course
        assert sweep.is_valid == all(each.is_valid for each in sized), course
        for each in sized:
            if each.is_same:
                assert each.reached == same_pads(each.size, each.span, each.stride)


def test_kernel_grows_by_the_weights_zero_point():
    text = f"""
        x = input : u8[1,8,8,2] q(0.5, 100)
        w = const random(seed=1) : u8[4,3,3,2] q(0.01, 131)
        p = pad x {ONES} fill=100
        y = conv p w strides=(2,2) : q(4.0, 120)
        return y
    """
    assert "--prefer memory" in reason_to_stay(text, TFLITE)
    weights = folded(text, GROWING).outputs[0].producer.weights.array
    assert weights.shape == (4, 4, 4, 2)
    assert (weights[:, 3] == 131).all() and (weights[:, :, 3] == 131).all()


@pytest.mark.parametrize("dialect", [ANY, TFLITE])
def test_pad_that_changes_the_scale_stays(dialect):
    text = f"{INT8}\n p = pad x {ONES} fill=4 : q(0.25, 4)\n y = conv p w : q(8.0, 2)\n return y"
    assert "changes quantisation" in reason_to_stay(text, dialect)


def phases(padding, inner, crops, ends=""):
    return f"""{INT8}
        v = const random(seed=2) : i8[2,3,3,4] q(0.01, 0)
        s = space_to_batch x blocks=(2,2) padding=({padding},{padding})
        a = conv s w : q(4.0, 9)
        b = {inner}
        y = batch_to_space b blocks=(2,2) crops=({crops},{crops})
        return y{ends}
    """


@pytest.mark.parametrize("dialect", [ANY, TFLITE])
@pytest.mark.parametrize("inner", ["relu a", "conv a v padding=same_upper : q(16.0, 0)", "conv a v : q(16.0, 0)"])
@pytest.mark.parametrize(("padding", "crops"), [("(2,2)", "(0,0)"), ("(2,4)", "(0,2)"), ("(4,0)", "(1,1)")])
def test_space_to_batch_becomes_dilation(dialect, inner, padding, crops):
    before = parse(phases(padding, inner, crops))
    after, _ = rewrite(before, pad_rules(dialect))
    assert_same_tensors(before, after)
    assert not {"space_to_batch", "batch_to_space"} & set(kinds(after))
    assert all(op.dilations == (2, 2) for op in after if op.kind == "conv")


def test_dilation_takes_the_pads_and_crops_too():
    after = folded(phases("(2,4)", "relu a", "(0,2)"), TFLITE)
    assert outline(after) == ["a_whole = conv x w dilations=(2,2) padding=same_upper", "y = relu a_whole"]


def test_phases_that_are_seen_or_mixed_stay():
    assert "is an output" in reason_to_stay(phases("(2,2)", "relu a", "(0,0)", ends=", a"))
    assert "no dilated form" in reason_to_stay(phases("(2,2)", "conv a v strides=(2,2) : q(9.0, 0)", "(0,0)"))


def test_unfolding_fills_with_the_zero_point_or_the_lowest_value():
    before = parse(f"""{INT8}
        a = conv x w padding=same_upper strides=(2,2) : q(8.0, 2)
        b = max_pool a window=(3,3) padding=same_upper
        y = average_pool b window=(3,3) padding=same_upper
        return y
    """)
    after = before.copy()
    trace = unfold_padding(after)

    assert_same_tensors(before, after)
    assert [op.fill for op in after if op.kind == "pad"] == [-3, -128]
    assert trace.reasons() == ["average_pool 'y' leaves its padding out of the average, which no pad's value can do"]
    assert str(rewrite(after, pad_rules(TFLITE))[0]) == str(before)


def test_unfolding_keeps_dequantize_next_to_its_convolution():
    graph = parse("""
        x = input : i8[1,8,8,2] q(0.5, -3)
        w = const random(seed=1) : f32[4,3,3,2]
        real = dequantize x : f32
        y = conv real w padding=same_upper
        return y
    """)
    unfold_padding(graph)
    assert kinds(graph) == ["pad", "dequantize", "conv"] and graph.ops[0].fill == -3


def test_dilation_unfolds_and_folds_back():
    before = parse(f"{INT8}\n y = conv x w dilations=(3,2) padding=same_upper : q(8.0, 2)\n return y")
    after = before.copy()
    unfold_dilation(after)
    unfold_padding(after)

    assert kinds(after) == ["pad", "space_to_batch", "conv", "batch_to_space"]
    assert_same_tensors(before, after)
    assert outline(rewrite(after, pad_rules(TFLITE))[0]) == outline(before)


@pytest.mark.parametrize(
    ("layer", "prefer", "expected"),
    [
        ("conv x w padding=((1,1),(1,1))", "speed", ["conv"]),
        ("conv x w padding=((1,1),(1,1)) strides=(2,2)", "speed", ["pad", "conv"]),
        ("conv x w padding=((1,1),(1,1)) strides=(2,2)", "memory", ["conv"]),
        ("conv x w padding=same_lower strides=(2,2)", "speed", ["pad", "conv"]),
        ("max_pool x window=(3,3) strides=(2,2) ceil_mode=true", "speed", ["max_pool"]),
        ("max_pool x window=(3,3) strides=(2,2) padding=((1,1),(1,1))", "memory", ["pad", "max_pool"]),
        ("average_pool x window=(3,3) padding=((1,1),(1,1)) count_pads=true", "speed", ["pad", "average_pool"]),
    ],
)
def test_fitting_to_tflite(layer, prefer, expected):
    before = parse(f"{FLOAT}\n y = {layer}\n return y")
    model = Model(before.copy(), "tflite")
    spell_padding(model, prefer=prefer)

    assert kinds(model.graph) == expected
    assert not any(map(TFLITE.refusal, model.graph))
    assert_same_tensors(before, model.graph)


def test_a_deep_chain_needs_no_recursion():
    steps = "\n".join(f"t{n + 1} = identity t{n}" for n in range(3000))
    graph = parse(f"{FLOAT}\n t0 = pad x {ONES}\n{steps}\n y = conv t3000 w\n return y")
    assert "pad" not in kinds(rewrite(graph, pad_rules(ANY))[0])
