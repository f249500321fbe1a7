"""Quantising recurrent layers and models with state."""

import numpy as np
import pytest
from support import oracles
from support.onnx_files import normal
from support.shared import model_path
from support.streams import assert_follows, keras_loop, onnx_layer
from support.tflite_builder import File

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import ops


def decibels(data, quantised, stream, oracle=oracles.litert, judge=oracles.micro):
    """Of the first output over a stream."""
    want, got = (np.stack([run([x])[0].copy() for x in stream]) for run in (oracle(data), judge(quantised)))
    return 20 * np.log10(np.linalg.norm(want) / np.linalg.norm(want - got))


def noise(shape, first, count=12):
    return [normal(*shape, seed=seed) for seed in range(first, first + count)]


@pytest.mark.parametrize(("kind", "options"), [("LSTM", {"direction": "bidirectional"}), ("GRU", {})])
def test_a_layer_has_16_bit_states_and_one_copy_of_its_weights(kind, options):
    data = onnx_layer(kind, **options)
    result = snugnet.quantize(snugnet.load(data), noise((4, 2, 3), 0), format="tflite", keep_io_layout=True)
    graph, file = result.model.graph, to_bytes(result.model)
    assert {op.output.dtype.name for op in graph if op.kind in ("mul", "add", "tanh")} == {"int16"}
    assert len({op.weights for op in graph if isinstance(op, ops.FullyConnected)}) <= 4
    assert not result.report.quantization.float_operators
    assert decibels(data, file, noise((4, 2, 3), 50, 4), oracles.onnxruntime) > 30
    assert_follows(file, oracles.micro, steps=2)


def test_a_layer_stays_in_onnx():
    data = onnx_layer("GRU", linear_before_reset=1)
    file = to_bytes(snugnet.quantize(snugnet.load(data), noise((4, 2, 3), 0), format="onnx").model)
    assert decibels(data, file, noise((4, 2, 3), 50, 4), oracles.onnxruntime, oracles.onnxruntime) > 30


def test_the_loop_of_a_keras_layer_is_quantised_as_that_layer():
    data = keras_loop()
    file = to_bytes(snugnet.quantize(snugnet.load(data), noise((12, 1, 3), 0), format="tflite").model)
    assert decibels(data, file, noise((12, 1, 3), 50, 4)) > 30


def streaming_layer():
    file = File()
    main = file.graph()
    handle = main.handle("frames")
    buffer = main.concat([main.read(handle, [1, 3, 8]), main.input([1, 1, 8])], 1)
    main.assign(handle, main.cut(buffer, 1, 1, 4))
    main.returns(main.op("FULLY_CONNECTED", [buffer, main.constant(normal(6, 32)), -1], [main.tensor([1, 6])]))
    return bytes(file)


def test_a_streaming_buffer_becomes_an_int8_variable():
    data = streaming_layer()
    model = snugnet.quantize(snugnet.load(data), noise((1, 1, 8), 0, 64), format="tflite").model
    assert [op.output.dtype.name for op in model.graph if op.kind == "READ_VARIABLE"] == ["int8"]
    assert [op.kind for op in model.graph].count("quantize") == 1
    assert decibels(data, to_bytes(model), noise((1, 1, 8), 100), oracles.micro) > 25
    assert_follows(to_bytes(model), oracles.micro)


def test_a_fused_lstm_keeps_its_state_in_16_bit_variables():
    data = model_path("field/tflm_mnist_lstm_f32.tflite").read_bytes()
    stream = [(x > 1).astype(np.float32) for x in noise((1, 28, 28), 0, 6)]
    model = snugnet.quantize(snugnet.load(data), stream, format="tflite").model
    assert [op.output.dtype.name for op in model.graph if op.kind == "READ_VARIABLE"] == ["int16"] * 2
    assert decibels(data, to_bytes(model), stream) > 15
