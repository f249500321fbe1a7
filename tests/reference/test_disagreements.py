"""Where TFLite Micro, LiteRT and the operator's definition part ways. docs/arithmetic.md lists the same cases."""

import platform

import numpy as np
import pytest
from support import oracles
from support.single_ops import make

from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.reference import evaluate


def results(graph, x, *runtimes):
    """The flat outputs of the reference and of these runtimes."""
    graph = parse(graph) if isinstance(graph, str) else graph
    inputs, data = (
        [np.asarray(x, graph.inputs[0].dtype).reshape(graph.inputs[0].shape)],
        to_bytes(Model(graph, "tflite")),
    )
    outputs = [evaluate(graph, inputs), *(runtime(data)(inputs) for runtime in runtimes)]
    return [output.reshape(-1).tolist() for (output,) in outputs]


def test_litert_rounds_fully_connected_once_and_micro_twice():
    graph = """
        x = input : i8[1,1] q(1.0, 0)
        w = const [1] : i8[1,1] q(1.0, 0)
        b = const [0] : i32[1] q(1.0, 0)
        y = fully_connected x w b : q(4.0, 0)
        return y
    """
    assert results(graph, [1], oracles.micro, oracles.litert) == [[1], [1], [0]]


@pytest.mark.parametrize("name", ["sigmoid_int8", "tanh_int8"])
def test_litert_rounds_the_real_function_where_micro_approximates_it(name):
    differing = 0
    for seed in range(30):
        graph, (x,) = make(name, seed)
        ours, micro, litert = results(graph, x, oracles.micro, oracles.litert)
        assert ours == micro
        assert np.abs(np.subtract(micro, litert)).max() <= 1
        differing += micro != litert
    assert differing


def test_micro_ignores_the_output_scale_of_relu6():
    graph = "x = input : i8[3] q(0.1, 0)\ny = relu6 x : q(0.05, -128)\nreturn y"
    assert results(graph, [-5, 10, 90], oracles.micro, oracles.litert) == [[0, 10, 60], [0, 10, 60], [-128, -108, -8]]


def test_micro_ignores_the_output_scale_of_tanh():
    graph = "x = input : i8[1] q(0.1, 0)\ny = tanh x : q(0.015625, 0)\nreturn y"
    assert results(graph, [10], oracles.micro, oracles.litert) == [[97], [97], [49]]


def test_micro_fills_space_to_batch_with_0_and_not_the_zero_point():
    graph = "x = input : i8[1,1,1,1] q(0.1, -7)\ny = space_to_batch x blocks=(1,2) padding=((0,0),(0,1))\nreturn y"
    assert results(graph, [5], oracles.micro, oracles.litert) == [[5, -7], [5, 0], [5, -7]]


def test_litert_negates_stored_values_whatever_their_zero_point():
    graph = "x = input : i8[1] q(0.1, 10)\ny = neg x\nreturn y"
    assert results(graph, [15], oracles.litert) == [[5], [-15]]


def test_litert_truncates_a_square_root():
    graph = "x = input : i8[1] q(1.0, 0)\ny = sqrt x\nreturn y"
    assert results(graph, [8], oracles.litert) == [[2], [2]]


def test_a_pool_keeps_its_inputs_scale_whatever_its_output_declares():
    graph = "x = input : i8[1,1,2,1] q(0.1, 0)\ny = average_pool x window=(1,2) : q(0.2, 0)\nreturn y"
    assert results(graph, [10, 30], oracles.litert) == [[20], [20]]
    with pytest.raises(RuntimeError):
        results(graph, [10, 30], oracles.micro)


@pytest.mark.parametrize("oracle", [oracles.micro, oracles.litert])
def test_the_oracles_abort_on_a_long_flat_softmax(oracle):
    graph = parse("x = input : i8[1,600] q(0.1, 0)\ny = softmax x axis=1 : q(0.00390625, -128)\nreturn y")
    inputs = [np.zeros((1, 600), np.int8)]
    with pytest.raises(oracles.OracleError, match="died"):
        oracles.isolated(oracle, to_bytes(Model(graph, "tflite")))(inputs)
    assert (evaluate(graph, inputs)[0] == -128 + round(256 / 600)).all()


def test_micro_reads_past_a_row_when_its_bilinear_step_rounds_up():
    graph = "x = input : i8[1,2,16,1] q(0.1, 0)\ny = resize x mode=linear sizes=(2,300)\nreturn y"
    ours, micro = results(graph, [10] * 16 + [100] * 16, oracles.micro)
    assert ours == [10] * 300 + [100] * 300
    assert micro[:298] == ours[:298]
    assert micro[299] > 90


def test_a_quotient_of_zero_is_not_always_zero_in_litert():
    graph = """
        x = input : u8[1] q(0.04, 0)
        c = const [246] : u8[1] q(0.014, 128)
        y = div x c : q(0.14, 35)
        return y
    """
    assert results(graph, [0], oracles.litert) == [[35], [36]]


def test_litert_compares_stored_int16_values_whatever_their_scales():
    graph = "x = input : i16[1] q(0.1, 0)\nc = const [8] : i16[1] q(0.2, 0)\ny = less x c : bool\nreturn y"
    assert results(graph, [10], oracles.litert) == [[True], [False]]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the conversion saturates on Arm")
def test_the_oracles_quantise_a_vast_number_to_the_least_value():
    graph = "x = input : f32[1]\ny = quantize x : i8 q(0.1, 3)\nreturn y"
    assert results(graph, [1e20], oracles.micro, oracles.litert) == [[127], [-128], [-128]]
