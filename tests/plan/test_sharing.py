"""Fused layers, and tensors that share their bytes."""

import numpy as np
import pytest
from support.guard_pages import run_guarded
from support.native import assert_same, checked_session, name_of, noise, seeds
from support.tangles import tangle

from snugnet.codegen import host
from snugnet.ir.text import parse

START = """
    x = input : i8[1,6,5,24] q(0.1, -3)
    w = const random(seed=1) : i8[24,1,1,24] q(0.002, 0)
    v = const random(seed=2) : i8[24,3,3,24] q(0.001, 0)
    d = const random(seed=3) : i8[1,3,3,24] q(0.004, 0)
"""


def layers(text, isa=None):
    """The tensors that each layer with any work computes."""
    session = checked_session(START + text, isa=isa)
    return [" ".join(layer.tensors) for layer in session.profile(noise(session), seconds=0)]


@pytest.mark.parametrize("isa", host.back_ends(), ids=name_of)
@pytest.mark.parametrize("rounding", ["integer", "float"])
@pytest.mark.parametrize(
    "sum",
    [
        "a = conv x w activation=relu6 {0} : q(0.2, 5)\n b = add a x {0}",
        "a = conv x v padding=same_upper {0}\n b = add x a {0}",
    ],
    ids=["pointwise", "window"],
)
def test_a_residual_and_a_table_join_the_convolution(sum, rounding, isa):
    text = sum.format(f"rounding={rounding}") + " : q(0.3, -20)\n c = hard_swish b : q(0.2, -90)\n return c"
    assert layers(text, isa) == ["a b c"]


@pytest.mark.parametrize(
    "head",
    [
        "conv x d groups=24 weight_layout=IKO",
        "conv_transpose x v strides=(2,2)",
        "mul x y : q(1.0, 3)",
        "sub y x : q(0.2, 3)",
    ],
)
@pytest.mark.parametrize("tail", ["leaky_relu b alpha=0.25", "quantize b : u8 q(0.07, 99)", "less b k : bool"])
def test_a_chain_of_functions_is_one_table_in_the_layer_before(head, tail):
    text = f"""
        y = input : i8[24] q(0.05, 1)
        k = const 17 : i8[1] q(0.1, 0)
        a = {head}
        b = abs a
        c = {tail}
        return c
    """
    assert layers(text) == ["a c"]


@pytest.mark.parametrize(
    "text",
    [
        "a = conv x w \n b = add a x \n return a, b",
        "a = conv x w \n b = add a a \n return b",
        "a = conv x w \n b = add a x \n c = mul a b : q(1.0, 0) \n return c",
        "a = conv x w \n m = mean x axes=(1,2) keep_dims=true \n b = add a m \n return b",
        "m = mean x axes=(1,2) keep_dims=true \n a = conv m w \n b = add a x \n return b",
        "a = conv x w \n m = max_pool x window=(2,2) padding=same_upper \n b = add a m \n return b",
        "a = conv x w \n b = abs a \n return b, a",
    ],
    ids=["output", "twice", "read again", "narrow", "broadcast", "not ready", "table of an output"],
)
def test_what_cannot_be_fused_is_still_right(text):
    assert checked_session(START + text).fallbacks == []


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_convolutions_write_straight_into_a_concatenation(axis):
    text = f"a = conv x w \n b = conv x v padding=same_upper \n c = concat a b axis={axis} \n return c"
    assert layers(text) == ["a", "b"]


def test_convolutions_read_parts_where_they_lie():
    text = """
        u = const random(seed=4) : i8[48,1,1,24] q(0.002, 0)
        a = conv x u
        left, right = split a axis=3 parts=2
        top = slice x ranges=((none,none,1),(2,5,1),(none,none,1),(none,none,1))
        b = conv left v
        c = conv right d groups=24 weight_layout=IKO
        e = conv top w
        return b, c, e
    """
    assert sorted(layers(text)) == ["a", "b", "c", "e"]


@pytest.mark.parametrize(
    "text",
    [
        "return x",
        "return x, x",
        "return w, x",
        "r = reshape x shape=(30,24) \n return r",
        "a = conv x w \n return a, a",
        "a = conv x w \n r = reshape a shape=(30,24) \n s = reshape r shape=(720) \n return s, a, r",
        "a = conv x w \n c = concat a x a axis=1 \n return a, c, c",
        "a = conv x w \n p, q = split a axis=1 parts=2 \n return q, a, p",
        "c = concat x axis=3 \n return c",
        "unread = conv x w \n a = abs x \n return a",
    ],
)
def test_every_output_is_an_array_of_its_own(text):
    session = checked_session(START + text)
    inputs = noise(session)
    outputs = session.run(inputs)
    expected = [array.copy() for array in outputs]
    for number, array in enumerate(outputs):
        assert not any(np.shares_memory(array, other) for other in inputs + outputs[:number])
        array += 1
    assert_same(session.run(inputs), expected)


@pytest.mark.parametrize("seed", seeds(30))
def test_tangled_graphs(seed):
    graph, isa = tangle(seed), host.back_ends()[-(seed % 5 == 4)]
    print(graph)
    session = checked_session(graph, isa=isa)
    inputs = noise(session)
    for outputs in [] if session.fallbacks else run_guarded(graph, inputs, isa):
        assert_same(outputs, session.run(inputs))


def test_a_long_chain_reuses_its_arena():
    text = "".join(f"x{n + 1} = conv x{n} v padding=same_upper \n" for n in range(40))
    short, long = (checked_session(parse(f"{START} x0 = conv x w \n {text} return x{n}")) for n in (3, 40))
    assert long.stats.arena_bytes == short.stats.arena_bytes
