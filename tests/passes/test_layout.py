import itertools

import numpy as np
import pytest
from support.equivalence import assert_same_tensors, kinds, noise_for
from support.layouts import random_graph
from support.shared import model_path

import snugnet
from snugnet.ir import ops
from snugnet.ir.orders import inverse, through_reshape
from snugnet.ir.text import outline, parse
from snugnet.passes.engine import apply_rules, rewrite
from snugnet.passes.layout import LAYOUT_RULES, to_channels_first, to_channels_last
from snugnet.passes.shuffles import SHUFFLE_RULES
from snugnet.reference import evaluate

FIRST = "channels_last=false weight_layout=OIK"


def channels_last(before, **options):
    after = before.copy()
    to_channels_last(after, **options)
    return after


@pytest.mark.parametrize("seed", [*range(60), 135])
def test_random_graphs_keep_their_tensors(seed):
    before = random_graph(seed, 6 + seed % 14)
    turned = channels_last(before)
    assert_same_tensors(before, turned)
    assert all(op.channels_last for op in turned if isinstance(op, ops.Spatial))

    to_channels_first(turned)
    assert_same_tensors(before, turned)

    tidied, _ = rewrite(before, LAYOUT_RULES)
    assert_same_tensors(before, tidied)
    assert kinds(tidied).count("transpose") <= kinds(before).count("transpose")
    assert not apply_rules(tidied, LAYOUT_RULES).applied


def residual_network(size):
    return parse(f"""
        x = input : f32[N,3,{size},{size}]
        w = const random(seed=1) : i8[4,3,3,3] q(0.01, 0)
        v = const random(seed=2) : i8[4,8,1,1] q(0.01, 0)
        gain = const random(seed=3) : i8[4,1,1] q(0.01, 0)
        q = quantize x : i8 q(0.01, 0)
        a = conv q w {FIRST} : q(0.1, 0)
        b = mul a gain
        c = concat a b axis=1
        d = conv c v {FIRST}
        e = add d a
        y = dequantize e : f32
        return y
    """)


@pytest.mark.parametrize("size", [6, "S"])
def test_transposes_are_left_only_at_the_ends_and_move_bytes(size):
    before = residual_network(size)
    after = channels_last(before)

    assert kinds(after) == ["quantize", "transpose", "conv", "mul", "concat", "conv", "add", "transpose", "dequantize"]
    assert_same_tensors(before, after)


def test_the_interface_can_turn_too():
    before = residual_network(6)
    after = before.copy()

    assert to_channels_last(after, interface=True) == {"x": (0, 2, 3, 1), "y": (0, 2, 3, 1)}
    assert "transpose" not in kinds(after)
    (x,) = noise_for(before)
    assert np.array_equal(evaluate(after, [np.moveaxis(x, 1, 3)])[0], np.moveaxis(evaluate(before, [x])[0], 1, 3))


def test_an_input_that_is_channels_last_already_stays():
    graph = parse(f"""
        x = input : f32[1,5,6,3]
        w = const random(seed=1) : f32[4,3,3,3]
        t = transpose x order=(0,3,1,2)
        y = conv t w {FIRST}
        return y
    """)
    assert list(to_channels_last(graph, interface=True)) == ["y"]
    assert kinds(graph) == ["conv"]


def test_a_flatten_permutes_the_weights():
    before = parse("""
        x = input : i8[N,3,2,4] q(0.1, 0)
        w = const random(seed=1) : i8[5,24] q([0.01,0.02,0.03,0.04,0.05], 0, axis=0)
        t = transpose x order=(0,3,1,2)
        flat = flatten t
        held = relu flat
        y = fully_connected held w : q(2.0, 0)
        return y
    """)
    after, _ = rewrite(before, LAYOUT_RULES)

    assert kinds(after) == ["relu", "reshape", "fully_connected"]
    assert_same_tensors(before, after)


def test_an_unflatten_permutes_the_units_with_their_scales():
    before = parse("""
        x = input : i8[N,5] q(0.1, 0)
        w = const random(seed=1) : i8[6,5] q([0.01,0.02,0.03,0.04,0.05,0.06], 0, axis=0)
        b = const random(seed=2) : i32[6]
        flat = fully_connected x w b : q(1.0, 0)
        held = relu flat
        image = reshape held shape=(-1,2,3)
        y = transpose image order=(0,2,1)
        return y
    """)
    after, _ = rewrite(before, LAYOUT_RULES)

    assert kinds(after) == ["fully_connected", "relu", "reshape"]
    assert_same_tensors(before, after)


def test_transposes_cancel_across_a_pad_and_a_sum():
    before = parse("""
        x = input : f32[1,4,5,3]
        c = const random(seed=1) : f32[3,1,1]
        t = transpose x order=(0,3,1,2)
        p = pad t widths=((0,0),(0,0),(1,2),(0,1))
        s = add p c
        y = transpose s order=(0,2,3,1)
        return y
    """)
    after, _ = rewrite(before, LAYOUT_RULES)

    assert kinds(after) == ["pad", "add"]
    assert_same_tensors(before, after)


def test_means_need_no_transpose():
    before = parse("""
        x = input : i8[1,3,5,8] q(0.1, 3)
        t = transpose x order=(0,3,1,2)
        rows = mean t axes=(3) : q(0.07, -2)
        y = mean rows axes=(2) : q(0.03, 9)
        return y
    """)
    after, _ = rewrite(before, LAYOUT_RULES)

    assert kinds(after) == ["mean", "mean"]
    assert_same_tensors(before, after)


@pytest.mark.parametrize("shape, expected", [("1,1,4,5", ["reshape"]), ("N,1,H,W", ["squeeze", "unsqueeze"])])
def test_moving_only_axes_of_size_one_is_a_view(shape, expected):
    before = parse(f"x = input : f32[{shape}]\ny = transpose x order=(0,2,3,1)\nreturn y")
    after = channels_last(before)

    assert kinds(after) == expected
    assert_same_tensors(before, after)


def test_a_reshape_lets_through_only_what_commutes_with_it():
    cells, passed = np.arange(48).reshape(2, 4, 1, 6), 0
    targets = [(2, 24), (8, 6), (2, 2, 2, 6), (4, 12), (48,), (2, 1, 4, 3, 2), (6, 4, 2), (2, 6, 4), (3, 16)]
    for order, target in itertools.product(itertools.permutations(range(4)), targets):
        turned = cells.transpose(order)
        if (later := through_reshape(order, turned.shape, target)) is not None:
            early = cells.reshape([target[axis] for axis in inverse(later)])
            assert np.array_equal(early.transpose(later), turned.reshape(target))
            passed += 1
    assert passed > 50


def shuffle(batch, order="0,2,1,3,4"):
    return parse(f"""
        x = input : i8[{batch},6,4,4] q(0.1, 0)
        groups = reshape x shape=(-1,2,3,4,4)
        swapped = transpose groups order=({order})
        mixed = reshape swapped shape=(-1,6,4,4)
        left, right = split mixed axis=1 parts=2
        return left, right
    """)


@pytest.mark.parametrize("batch", [1, 2, "N"])
def test_a_channel_shuffle_is_one_gather_for_each_result(batch):
    before = shuffle(batch)
    after, _ = rewrite(before, SHUFFLE_RULES)

    assert [op.inputs[1].array.tolist() for op in after] == [[0, 3, 1], [4, 2, 5]]
    assert_same_tensors(before, after)


@pytest.mark.parametrize("batch, order", [(1, "0,1,2,4,3"), (1, "0,3,2,1,4"), ("N", "1,0,2,3,4")])
def test_a_chain_that_moves_pixels_or_samples_is_no_shuffle(batch, order):
    before = shuffle(batch, order)
    assert outline(rewrite(before, SHUFFLE_RULES)[0]) == outline(before)


def test_neighbouring_channels_are_a_slice():
    before = parse("""
        x = input : f32[1,4,4,6]
        second = const 1 : i32[]
        t = transpose x order=(0,3,1,2)
        halves = reshape t shape=(2,1,3,4,4)
        half = gather halves second axis=0
        y = transpose half order=(0,2,3,1)
        return y
    """)
    after, _ = rewrite(before, SHUFFLE_RULES)

    assert kinds(after) == ["slice"]
    assert_same_tensors(before, after)


def test_fastestdet_has_only_gathers_left_of_its_shuffles():
    before = snugnet.load(model_path("nxp_fastestdet_int8.tflite")).graph
    after = channels_last(before)

    assert not {"transpose", "reshape"} & set(kinds(after))
    assert_same_tensors(before, after)
