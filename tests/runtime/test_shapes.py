"""Inputs whose sizes change from run to run."""

from unittest import mock

import numpy as np
import pytest
from support import oracles
from support.native import assert_same, model_of, noise
from support.networks import WITH_FALLBACK, classifier
from support.onnx_files import onnx_bytes
from support.shared import model_path

import snugnet
from snugnet import reference
from snugnet.codegen import jit
from snugnet.formats import to_bytes

SHAPES = [(1, 64, 64, 3), (3, 48, 48, 3), (1, 17, 90, 3), (2, 5, 7, 3), (1, 130, 3, 3), (7, 9, 9, 3)]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("tail", ["", WITH_FALLBACK], ids=["native", "fallback"])
def test_a_new_size_replans_and_needs_no_new_code(tail, threads):
    model = classifier("N,H,W,3", tail)
    session = snugnet.Session(model, threads=threads)
    assert (session.inputs[0].shape, len(session.fallbacks)) == (("N", "H", "W", 3), bool(tail))
    with mock.patch.object(jit, "load", wraps=jit.load) as load:
        session.run(noise(session, (1, 48, 48, 3)))
        routines, compilations = (
            {source for call in load.call_args_list for source in call.args[0]},
            session.stats.compilations,
        )
        for replans, shape in enumerate(SHAPES, start=1):
            inputs = noise(session, shape)
            assert_same(session.run(inputs), reference.evaluate(model.graph, inputs))
            assert (session.stats.replans, session.stats.compilations) == (replans, compilations)
    assert {source for call in load.call_args_list for source in call.args[0]} == routines


def test_a_shape_that_came_lately_rebuilds_nothing():
    session = snugnet.Session(classifier("N,H,W,3"))
    first = [session.run(noise(session, shape)) for shape in SHAPES[:3]]
    stats = session.stats
    for turn in (2, 2, 0, 1, 0):
        assert_same(session.run(noise(session, SHAPES[turn])), first[turn])
    assert session.stats == stats


def test_many_shapes_in_turn_give_what_a_fresh_session_gives():
    session = snugnet.Session(classifier("N,H,W,3"), threads=2)
    for size in [*range(1, 13), 1, 40, 2]:
        inputs = noise(session, (1, size, size, 3))
        assert_same(session.run(inputs), snugnet.Session(classifier("N,H,W,3")).run(inputs))


def test_an_empty_batch():
    session = snugnet.Session(classifier("N,8,8,3"))
    assert [array.shape for array in session.run(noise(session, (0, 8, 8, 3)))] == [(0, 10), (0, 16, 16, 16)]


def test_the_resizable_batch_of_a_tflite_file():
    data = model_path("mlperf_resnet8_int8.tflite").read_bytes()
    session, micro = snugnet.Session(data), oracles.micro(data)
    compilations = session.stats.compilations
    (images,) = noise(session, (3, 32, 32, 3))
    assert_same(session.run([images]), [np.concatenate([micro([image[None]])[0] for image in images])])
    assert (session.stats.replans, session.stats.compilations) == (1, compilations)
    with pytest.raises(snugnet.SnugnetError, match=r"must have shape \[\?,32,32,3\], not \[1,40,32,3\]"):
        session.run(noise(session, (1, 40, 32, 3)))


def test_resizable_image_axes_of_a_tflite_file():
    model = model_of("""
        x = input : i8[1,8?,8?,3] q(0.1, 2)
        w = const random(seed=1) : i8[5,3,3,3] q(0.002, 0)
        b = const 0 : i32[5] q(0.0002, 0)
        y = conv x w b strides=(2,2) padding=same_upper
        return y
    """)
    session = snugnet.Session(to_bytes(model))
    for shape in ((1, 8, 8, 3), (1, 9, 30, 3), (1, 1, 1, 3)):
        inputs = noise(session, shape)
        assert_same(session.run(inputs), reference.evaluate(model.graph, inputs))


def test_a_residual_that_turns_out_to_broadcast():
    model = model_of("""
        x = input : i8[1,?,?,8] q(0.1, 2)
        z = input : i8[1,?,?,8] q(0.1, 2)
        w = const random(seed=1) : i8[8,1,1,8] q(0.002, 0)
        a = conv x w
        y = add a z
        return y
    """)
    session, whole, row = snugnet.Session(model), (1, 4, 5, 8), (1, 1, 5, 8)
    for shapes in ((whole, whole), (whole, row), (row, whole), (row, row)):
        inputs = noise(session, *shapes)
        assert_same(session.run(inputs), reference.evaluate(model.graph, inputs))


@pytest.mark.parametrize(
    ("line", "shapes", "message"),
    [
        ("max_pool x window=(5,5)", [(1, 4, 9, 4), (1, 4, 9, 4)], "a window of 5 cells does not fit"),
        ("add x z", [(1, 6, 6, 4), (1, 7, 6, 4)], "do not broadcast"),
        ("concat x z axis=3", [(1, 6, 6, 4), (1, 7, 6, 4)], "disagree"),
        ("reshape x shape=(1,144)", [(1, 6, 7, 4), (1, 6, 7, 4)], "cannot reshape"),
        ("space_to_depth x block=2", [(1, 7, 6, 4), (1, 7, 6, 4)], "does not divide by 2"),
        ("mean x axes=(1,2)", [(1, 0, 6, 4), (1, 0, 6, 4)], "empty"),
        ("resize x mode=nearest scales=(300.0,300.0)", [(1, 90, 90, 4), (1, 6, 6, 4)], "GiB"),
    ],
)
def test_sizes_that_the_model_cannot_take(line, shapes, message):
    inputs = "x = input : i8[1,H,W,4] q(0.1, 0) \n z = input : i8[1,H,W,4] q(0.1, 0)"
    model = model_of(f"{inputs} \n y = {line} \n return y")
    session = snugnet.Session(model)
    with pytest.raises(snugnet.SnugnetError, match=f"cannot take inputs of shape .*{message}"):
        session.run(noise(session, *shapes))
    good = noise(session, (1, 6, 6, 4), (1, 6, 6, 4))
    assert_same(session.run(good), reference.evaluate(model.graph, good))


def test_sizes_that_feed_the_graph():
    data = onnx_bytes("""
        g (int8[N,C,W] x) => (int8[?,?] y) {
            batch = Shape<end=1>(x)
            rest = Constant<value = int64[1] {-1}>()
            shape = Concat<axis=0>(batch, rest)
            turned = Transpose<perm=[0,2,1]>(x)
            y = Reshape(turned, shape)
        }
    """)
    session = snugnet.Session(data)
    for shape in ((2, 3, 4), (1, 5, 20), (4, 4, 4), (2, 3, 4)):
        (x,) = noise(session, shape)
        assert_same(session.run([x]), [x.swapaxes(1, 2).reshape(len(x), -1)])
    assert session.fallbacks == []


def test_shapes_that_depend_on_values_are_left_to_the_reference():
    session = snugnet.Session(onnx_bytes("g (int8[12] x, int64[2] shape) => (int8[?,?] y) { y = Reshape(x, shape) }"))
    x, out = np.arange(12, dtype=np.int8), [np.zeros((2, 6), np.int8)]
    assert_same(session.run([x, np.array([3, 4])]), [x.reshape(3, 4)])
    assert_same(session.run([x, np.array([2, 6])], out=out), [x.reshape(2, 6)])
    assert (out[0][1, 0], len(session.fallbacks)) == (6, 1)
    with pytest.raises(snugnet.SnugnetError, match="cannot reshape"):
        session.run([x, np.array([5, 5])])


@pytest.mark.parametrize("length", ["12", "N"])
def test_the_reference_also_runs_what_would_have_been_a_table(length):
    text = f"g (int8[{length}] x, int64[2] shape) => (int8[?,?] y) {{ a = Abs(x) \n y = Reshape(a, shape) }}"
    x = np.arange(-6, 6, dtype=np.int8)
    assert_same(snugnet.Session(onnx_bytes(text)).run([x, np.array([3, 4])]), [np.abs(x).reshape(3, 4)])


def test_an_input_of_any_rank():
    session = snugnet.Session(model_of("x = input : i8[...] q(0.1, 0) \n y = abs x \n return y"))
    for shape in ((), (5,), (2, 3, 4)):
        assert_same(session.run([np.full(shape, -3, np.int8)]), [np.full(shape, 3, np.int8)])
    with pytest.raises(snugnet.SnugnetError, match="cannot take inputs of shape"):
        session.run([np.zeros((1,) * 30, np.int8)])


def test_a_run_that_needs_more_memory_than_the_limit_is_refused():
    pads = [f"big{n} = pad x widths=((0,0),(10000,10000),(10000,{10000 + n}),(0,0))" for n in range(3)]
    text = "\n".join(["x = input : i8[1,8,8,4] q(0.5, 0)", *pads, "return big0, big1, big2"])

    with pytest.raises(snugnet.SnugnetError, match="the limit is 2 GiB"):
        snugnet.Session(model_of(text))
