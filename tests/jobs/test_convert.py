import json

import numpy as np
import onnx
import pytest
from support import oracles
from support.cli import refusal, succeeds
from support.equivalence import kinds, noise_for
from support.onnx_networks import network, quantised, samples
from support.shared import model_path

import snugnet
from snugnet.errors import UnsupportedError, VerificationError
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.passes.pipeline import Pipeline, edits
from snugnet.passes.spelling import tflite

SHAPE = (1, 3, 8, 8)
BODY = "a = Conv<pads=[1,1,1,1]>(x, <8,3,3,3>, <8>); b = Relu(a); y = Conv<pads=[1,1,1,1]>(b, <4,8,3,3>, <4>)"


def saved(folder, shape=SHAPE, body=BODY):
    onnx.save(network(shape, body), folder / "net.onnx")
    return folder / "net.onnx"


def test_images_become_channels_last_unless_kept(tmp_path):
    source, (x,) = saved(tmp_path), samples(SHAPE)
    (want,) = oracles.onnxruntime(source.read_bytes())([x])

    assert "input 'x': float32[1,8,8,3], now channels-last" in succeeds("convert", source, "-o", tmp_path / "a.tflite")
    (got,) = oracles.micro((tmp_path / "a.tflite").read_bytes())([np.moveaxis(x, 1, 3).copy()])
    np.testing.assert_allclose(np.moveaxis(got, 3, 1), want, atol=1e-5)

    succeeds("convert", source, "-o", tmp_path / "b.TFLITE", "--keep-io-layout")
    np.testing.assert_allclose(oracles.micro((tmp_path / "b.TFLITE").read_bytes())([x])[0], want, atol=1e-5)


def test_the_given_model_stays_as_it_is(tmp_path):
    model = snugnet.load(quantised(network(("N", 3, 8, 8), BODY), SHAPE, tmp_path))
    before = to_bytes(model)
    snugnet.convert(model)
    assert to_bytes(model) == before


def test_different_rounding_is_reported_with_its_size(tmp_path):
    quantised(network(SHAPE, BODY), SHAPE, tmp_path)
    arguments = ("convert", tmp_path / "int8.onnx", "-o", tmp_path / "a.tflite")

    assert "the formats round differently" in succeeds(*arguments)
    report = json.loads(succeeds(*arguments, "--json", "--target", "ethos-u55-128", "--quantized-io", "--require-npu"))
    assert report["operators"] == {"conv": 2}
    (gap,) = report["measurement"]["outputs"]
    assert gap["largest"] <= 2 * gap["step"]


@pytest.mark.parametrize("operators", [False, True], ids=["qdq", "qoperator"])
def test_weights_with_a_zero_point_are_quantised_again(operators, tmp_path):
    uint8 = pytest.importorskip("onnxruntime.quantization").QuantType.QUInt8
    data = quantised(network(SHAPE, BODY), SHAPE, tmp_path, weight_type=uint8, operators=operators)
    result = snugnet.convert(snugnet.load(data), keep_io_layout=True)

    inputs = samples(SHAPE)
    (want,), (got,) = oracles.onnxruntime(data)(inputs), oracles.micro(to_bytes(result.model))(inputs)
    assert np.abs(got - want).max() <= 4 * result.report.measurement.outputs[0].step
    assert "quantised again" in str(result.report)


def test_uint8_ends_keep_their_type():
    graph = parse("""
        x = input : u8[1,2,4,4] q(0.1, 100)
        p = pad x widths=((0,0),(0,0),(1,0),(0,0)) fill=7 rounding=float
        y = add p p rounding=float : q(0.2, 90)
        return y, p
    """)
    result = snugnet.convert(Model(graph, "onnx")).model
    (x,) = noise_for(graph)
    y, p = oracles.micro(to_bytes(result))([x])

    assert np.array_equal(p, np.pad(x, ((0, 0), (0, 0), (1, 0), (0, 0)), constant_values=7))
    assert np.array_equal(y, np.clip(p.astype(int) - 10, 0, 255))


def test_half_precision_becomes_float32():
    graph = parse("""
        x = input : f16[1,2,4,4]
        w = const random(seed=1) : f16[3,2,3,3]
        y = conv x w channels_last=false weight_layout=OIK
        return y
    """)
    model, (x,) = Model(graph, "onnx"), noise_for(graph)
    (got,) = oracles.micro(to_bytes(snugnet.convert(model, keep_io_layout=True).model))([x.astype(np.float32)])
    np.testing.assert_allclose(got, oracles.onnxruntime(to_bytes(model))([x])[0], atol=5e-3)


def test_open_sizes(tmp_path):
    source, target = saved(tmp_path, ("N", 3, "S", "S")), tmp_path / "a.tflite"

    assert "--input-shape 1,3,224,224" in refusal("convert", source, "-o", target)
    assert "float32[2,6,6,3]" in succeeds("convert", source, "-o", target, "--input-shape", "x=2x3x6x6")
    for shape, cause in {
        "1,3,6,7": "cannot be",
        "1,4,6,6": "cannot be",
        "z=1": "no input 'z'",
        "a": "not a shape",
        "0,3,6,6": "positive",
    }.items():
        assert cause in refusal("convert", source, "-o", target, "--input-shape", shape)
    assert snugnet.convert(snugnet.load(saved(tmp_path, ("N", 3, 8, 8)))).model.graph.inputs[0].shape == (1, 8, 8, 3)


def test_refusals_name_the_cause_and_write_nothing(tmp_path):
    source, target = saved(tmp_path, body="y = Asinh(x)"), tmp_path / "a.tflite"

    assert "Asinh" in refusal("convert", source, "-o", target)
    assert ".tflite or .onnx" in refusal("convert", source, "-o", tmp_path / "a.bin")
    assert "input file" in refusal("convert", source, "-o", source)
    assert "reads .tflite" in refusal("convert", source, "-o", tmp_path / "a.onnx", "--target", "ethos-u55-128")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_wrong_spelling_is_caught(is_quantised, tmp_path, monkeypatch):
    def flip_weights(graph):
        weights = next(op for op in graph if op.kind == "conv").weights
        weights.data = weights.data[..., ::-1]

    faulty = Pipeline("faulty", (*tflite.TO_TFLITE.stages, edits(flip_weights)))
    monkeypatch.setattr("snugnet.jobs.convert.stages.TO_TFLITE", faulty)
    model = network(SHAPE, BODY)
    with pytest.raises(VerificationError, match=r"tensor 'b.*differs"):
        snugnet.convert(snugnet.load(quantised(model, SHAPE, tmp_path) if is_quantised else model.SerializeToString()))


def test_space_to_batch_that_is_no_dilation_is_spelt_out_for_onnx():
    graph = parse("""
        x = input : f32[2,5,4,3]
        a = space_to_batch x blocks=(2,3) padding=((1,0),(1,1))
        b = pad a widths=((0,0),(1,0),(0,1),(0,0)) mode=symmetric
        y = batch_to_space b blocks=(2,3) crops=((0,1),(2,0))
        return y
    """)
    model, inputs = Model(graph, "tflite"), noise_for(graph)
    (got,) = oracles.onnxruntime(to_bytes(snugnet.convert(model).model))(inputs)
    assert np.array_equal(got, oracles.litert(to_bytes(model))(inputs)[0])


@pytest.mark.parametrize("name", ["espdl_tcn_1d.onnx", "fastestdet.onnx", "ultraface_rfb_320.onnx"])
def test_float_models_run_in_litert_without_transposes(name):
    path = model_path(name)
    result = snugnet.convert(snugnet.load(path))
    inputs = noise_for(snugnet.load(path).graph)
    outputs = oracles.litert(to_bytes(result.model), xnnpack=True)([np.moveaxis(inputs[0], 1, -1).copy()])

    assert "transpose" not in kinds(result.model.graph)
    for end, got, want in zip(
        result.report.ends[1:], outputs, oracles.onnxruntime(path.read_bytes())(inputs), strict=True
    ):
        np.testing.assert_allclose(np.moveaxis(got, -1, 1) if end.now_channels_last else got, want, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["mlperf_ad01_int8", "ds_cnn_small_int16x8", "nxp_yolo_face_int8", "mlperf_resnet8_f32"]
)
def test_tflite_models_run_in_onnx_runtime(name):
    path = model_path(f"{name}.tflite")
    model = snugnet.load(path)
    inputs = noise_for(model.graph)
    outputs = oracles.onnxruntime(to_bytes(snugnet.convert(model).model))(inputs)

    for value, got, want in zip(model.graph.outputs, outputs, oracles.micro(path.read_bytes())(inputs), strict=True):
        signal = want.astype(float) - value.real_zero
        assert np.linalg.norm(got - want.astype(float)) <= 0.05 * np.linalg.norm(signal)


@pytest.mark.parametrize(
    "name, cause",
    [
        ("tflm_audio_preprocessor.tflite", "SignalWindow"),
        ("dilated_conv_f32.tflite", "--input-shape"),
    ],
)
def test_models_that_cannot_convert_are_refused_by_name(name, cause):
    with pytest.raises(UnsupportedError, match=cause):
        snugnet.convert(snugnet.load(model_path(name)))


def test_a_model_that_branches_on_its_sample_rate_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="if 'If_0': its branch is chosen as the model runs"):
        snugnet.convert(
            snugnet.load(model_path("silero_vad.onnx")), input_shape={"input": (1, 576), "state": (2, 1, 128)}
        )


def test_a_sum_that_was_quantised_to_onnx_stays_quantised_in_tflite():
    text = "(float[1,4,6,6] x) => (float[1,4,1,6] y) { a = Tanh(x)  s = ReduceSum<axes=[2]>(a)  y = Sigmoid(s) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 12]> g {text}')
    samples = np.random.default_rng(0).normal(size=(8, 4, 6, 6)).astype("f4")
    quantised = snugnet.quantize(snugnet.load(model.SerializeToString()), samples).model
    kinds = [op.kind for op in snugnet.convert(quantised, quantized_io=True).model.graph]
    assert "reduce_sum" in kinds and "dequantize" not in kinds
