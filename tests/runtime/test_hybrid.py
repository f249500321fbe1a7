"""Layers that quantise their input as they run: TFLite's hybrid ones, and those of ONNX Runtime's quantiser."""

import numpy as np
import onnx
import pytest
from support import oracles
from support.native import BACK_ENDS, assert_close, checked_session, name_of
from support.onnx_files import normal, onnx_model
from support.shared import model_path

import snugnet
from snugnet import reference
from snugnet.formats import to_bytes
from snugnet.ir import Graph, Model, Quant, TensorType, Value, ops, validate
from snugnet.ir.text import parse

FLOAT = np.dtype(np.float32)
LAYERS = {
    "conv": ((2, 7, 6, 5), (9, 3, 3, 5), 0, ops.Conv, {"padding": ops.Same.UPPER, "strides": (2, 1)}),
    "conv, one scale": ((2, 7, 6, 5), (9, 3, 3, 5), None, ops.Conv, {"padding": ops.Same.UPPER}),
    "depthwise": ((2, 5, 6, 4), (1, 3, 3, 4), 3, ops.Conv, {"groups": 4, "weight_layout": ops.WeightLayout.IKO}),
    "dense": ((3, 2, 19), (21, 38), None, ops.FullyConnected, {"activation": ops.Activation.RELU6}),
    "dense, asymmetric": ((2, 3, 40), (17, 40), 0, ops.FullyConnected, {"keep_dims": True, "asymmetric_inputs": True}),
    "product": ((2, 3, 12), (12, 5), None, ops.MatMul, {"asymmetric_inputs": True}),
}


def hybrid(name):
    shape, filters, axis, kind, attributes = LAYERS[name]
    graph, rng = Graph(), np.random.default_rng(0)
    count = filters[-1 if kind is ops.MatMul else axis or 0]
    quant = Quant.of(rng.uniform(0.001, 0.01, 1 if axis is None else count), 0, axis)
    graph.inputs = [Value("x", TensorType(FLOAT, shape))]
    operands = [*graph.inputs, graph.constant("w", rng.integers(-127, 128, filters, np.int8), quant)]
    bias = [] if kind is ops.MatMul else [graph.constant("b", normal(count))]
    graph.outputs = [graph.emit(kind([*operands, *bias], **attributes), "y")]
    validate(graph)
    x = normal(*shape) + 0.5
    x[0] *= 0 if name == "dense" else 9
    return graph, [x]


@pytest.mark.parametrize("name", LAYERS)
def test_a_hybrid_layer_rounds_its_input_as_litert_does(name):
    graph, inputs = hybrid(name)
    data = to_bytes(Model(graph, "tflite"))
    expected, session = oracles.litert(data)(inputs), snugnet.Session(data)
    assert_close(reference.evaluate(snugnet.load(data).graph, inputs), expected)
    assert_close(session.run(inputs), expected)
    assert not session.fallbacks


def test_a_dilation_in_phases_stays_so_since_each_phase_has_its_own_range():
    graph = parse("""
        x = input : f32[1,8,8,3]
        w = const random(seed=1, low=-127, high=127) : i8[4,3,3,3] q(0.01, 0)
        phases = space_to_batch x blocks=(2,2) padding=((2,2),(2,2))
        sums = conv phases w
        y = batch_to_space sums blocks=(2,2) crops=((0,0),(0,0))
        return y
    """)
    data, inputs = to_bytes(Model(graph, "tflite")), [normal(1, 8, 8, 3)]
    assert_close(snugnet.Session(data).run(inputs), oracles.litert(data)(inputs))


@pytest.mark.parametrize("isa", BACK_ENDS, ids=name_of)
def test_every_back_end_runs_one(isa):
    assert not checked_session(*hybrid("dense, asymmetric"), isa, threads=2).fallbacks


@pytest.fixture(scope="module")
def dynamic(tmp_path_factory):
    quantization = pytest.importorskip("onnxruntime.quantization")
    text = """g (float[1,3,8,8] x) => (float[1,4,5] y) {
        c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w, b)
        r = Relu(c)
        p = Conv(r, v)
        f = Reshape(p, shape)
        i = ArgMax <axis = 2, keepdims = 0> (f)
        e = Gather(table, i)
        s = MatMul(f, m)
        y = Add(s, e)
    }"""
    weights = {"w": normal(6, 3, 3, 3), "b": normal(6), "v": normal(4, 6, 1, 1), "m": normal(16, 5)}
    weights["table"] = normal(16, 5, seed=2)
    source, result = (tmp_path_factory.mktemp("dynamic") / name for name in ("float.onnx", "dynamic.onnx"))
    onnx.save(onnx_model(text, shape=np.array([1, 4, 16]), **weights), source)
    quantization.quantize_dynamic(source, result, weight_type=quantization.QuantType.QUInt8)
    return result.read_bytes()


def test_onnx_runtimes_dynamic_quantisation_runs_on_kernels(dynamic):
    inputs, session = [normal(1, 3, 8, 8, seed=1)], snugnet.Session(dynamic)
    assert_close(session.run(inputs), oracles.plain_onnxruntime(dynamic)(inputs))
    assert not session.fallbacks


def relative_error(actual, expected):
    return np.linalg.norm(actual[0] - expected[0]) / np.linalg.norm(expected[0])


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_dynamic_onnx_model_converts_and_quantises(dynamic, calibrated):
    samples = normal(16, 3, 8, 8, seed=1)
    result = snugnet.convert(snugnet.load(dynamic), keep_io_layout=True, calibration=samples if calibrated else None)
    actual = oracles.litert(to_bytes(result.model))([samples[:1]])
    assert relative_error(actual, oracles.plain_onnxruntime(dynamic)([samples[:1]])) < 0.06


def test_a_hybrid_file_converts_to_float_layers_and_says_so():
    graph, inputs = hybrid("dense, asymmetric")
    result = snugnet.convert(Model(graph, "tflite"))
    actual = oracles.plain_onnxruntime(to_bytes(result.model))(inputs)
    assert relative_error(actual, reference.evaluate(graph, inputs)) < 0.02
    assert "'snugnet quantize' makes full integers" in str(result.report)


def test_an_npu_is_told_what_makes_full_integers_and_that_does():
    model = snugnet.load(model_path("field/tum_catdog_hybrid.tflite"))
    with pytest.raises(snugnet.SnugnetError, match="'snugnet quantize' makes full integers"):
        snugnet.optimize(model, target="ethos-u55-128", require_npu=True)
    snugnet.quantize(model, normal(8, 10, 10, 3), target="ethos-u55-128", quantized_io=True, require_npu=True)
