"""Sixteen bits, mixed precision and 4-bit weights, and that no result is ruined in silence."""

import json
import warnings

import numpy as np
import onnx
import pytest
from support import oracles
from support.cli import snugnet_cli
from support.quantising import built, decibels, float_operators, noise, quantised

import snugnet
from snugnet import SnugnetError
from snugnet.formats import to_bytes
from snugnet.ir import ops

pytestmark = pytest.mark.filterwarnings(
    "ignore:the quantised model is poor", "ignore:the model's front", "ignore:output 'y' joins"
)


def mobile(b, x):
    x = b.unary("hard_swish", b.conv(x, 8, 3))
    x = b.binary("mul", x, b.unary("hard_sigmoid", b.conv(b.reduce("mean", x, [2, 3]), 8), 1 / 6, 0.5))
    x = b.binary("prelu", b.conv(b.take(x, [0, 4, 1, 5, 2, 6, 3, 7], 1), 16), b.random(16, 1, 1, spread=0.3))
    x = b.unary("silu", b.conv(b.take(x, np.arange(16).reshape(2, 8).T.ravel(), 1), 16, 3, groups=16))
    x = b.emit(ops.DepthToSpace([x], block=2, channels_last=False))
    return b.emit(ops.Resize([x], mode="linear", sizes=(24, 24), coordinates="half_pixel", channels_last=False))


def encoder(b, x):
    x = b.binary("add", x, b.attention(b.layer_norm(x)))
    return b.linear(b.unary("gelu", b.linear(b.layer_norm(x), 64)), 8)


@pytest.mark.parametrize(("format", "oracle"), [("tflite", oracles.micro), ("tflite", oracles.litert), ("onnx", None)])
@pytest.mark.parametrize(("function", "shape"), [(mobile, (3, 6, 6)), (encoder, (8, 32))])
def test_int16_leaves_only_the_noise_of_the_weights(function, shape, format, oracle):
    model = built(function, *shape)
    result = quantised(model, format=format, precision="int16")

    assert decibels(model, result, noise(model, 4, seed=1), oracle) > 39
    assert {layer.bits for layer in result.report.quantization.layers} == {16}
    assert format == "onnx" or float_operators(result) == ["quantize", "dequantize"]


def cancelling(b, x):
    """Halfway, a layer adds a large signal that the next takes out again."""
    x = b.unary("tanh", b.linear(b.unary("tanh", b.linear(x, 16)), 16))
    loud, eye = b.rng.normal(size=(16, 16)) * 30, np.eye(16)
    x = b.emit(ops.FullyConnected([x, b.constant(np.concatenate([eye, loud]), np.float32)]))
    x = b.emit(ops.FullyConnected([b.unary("leaky_relu", x, 0.9), b.constant(np.eye(16, 32), np.float32)]))
    return b.linear(b.unary("tanh", b.linear(b.unary("tanh", x), 16)), 16)


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_mixed_raises_only_the_layers_that_lose_the_signal(format):
    model = built(cancelling, 16)
    result = quantised(model, format=format, precision="mixed", min_snr=22)
    report = result.report.quantization

    assert sorted(layer.macs for layer in report.raised if layer.macs) == [512, 512]
    assert sum(layer.noise_share for layer in report.raised) > 0.9 and "16-bit MACs" in str(report)
    assert decibels(model, result) > 22 and not result.report.warnings


def test_a_poor_result_is_a_warning_and_with_min_snr_a_failure(tmp_path):
    model = built(cancelling, 16)
    snugnet.save(snugnet.convert(model, format="onnx").model, tmp_path / "float.onnx")
    np.save(tmp_path / "data.npy", noise(model))
    command = ("quantize", tmp_path / "float.onnx", "-o", tmp_path / "q.tflite", "--calibration", tmp_path / "data.npy")

    failed = snugnet_cli(*command, "--min-snr", "20")
    assert failed.status == 1 and "below 20" in failed.err and not (tmp_path / "q.tflite").exists()
    warnings.simplefilter("always")
    warned = snugnet_cli(*command, "--json")
    worst = min(json.loads(warned.out)["quantization"]["layers"], key=lambda layer: layer["own_snr_db"])
    assert warned.status == 0 and worst["name"] in warned.err and "--precision mixed" in warned.err
    assert snugnet_cli(*command, "--min-snr", "20", "--precision", "mixed").status == 0


def detector(b, x):
    boxes = b.binary("add", b.conv(x, 4), b.random(1, 4, 6, 6, spread=50, mean=6))
    return b.transpose(b.reshape(b.concat([boxes, b.unary("sigmoid", b.conv(x, 2))], 1), (1, 6, 36)), (0, 2, 1))


def regression(b, x):
    return b.linear(x, 6, gains=[500, 500, 500, 500, 1, 1])


@pytest.mark.parametrize(("function", "shape"), [(detector, (3, 6, 6)), (regression, (8,))])
def test_a_loud_part_neither_drowns_nor_hides_a_quiet_one(function, shape):
    model = built(function, *shape)
    apart, shared = quantised(model), quantised(model, quantized_io=True)

    assert decibels(model, apart, part=np.s_[..., 4:]) > 33 and not apart.report.warnings
    assert shared.report.quantization.output_snr_db["y"] > 33
    assert min(shared.report.quantization.part_snr_db.values()) < 10
    assert any("poor" in line for line in shared.report.warnings)


def test_a_failed_min_snr_names_the_shared_scale():
    with pytest.raises(SnugnetError, match=r"below 20.*joins parts of very different size"):
        quantised(built(detector, 3, 6, 6), quantized_io=True, min_snr=20)


MEAN, SPREAD = np.float32([20, 60, 1013, 0]), np.float32([8, 15, 10, 0.5])


def sensors(b, x):
    return b.linear(b.binary("div", b.binary("sub", x, b.constant(MEAN)), b.constant(SPREAD)), 8)


def spectrum(b, x):
    parts = b.linear(x, 16)
    return b.linear(b.unary("log", b.binary("add", b.binary("mul", parts, parts), 1e-6)), 8)


@pytest.mark.parametrize("function", [sensors, spectrum])
def test_a_front_is_not_fed_8_bits(function):
    model = built(function, 4)
    samples = noise(model) * SPREAD + MEAN if function is sensors else noise(model)

    assert decibels(model, quantised(model, samples), samples) > 33
    assert any("front" in line for line in quantised(model, samples, quantized_io=True).report.warnings)


def test_an_images_standardisation_is_quantised():
    model = built(
        lambda b, x: b.conv(b.binary("mul", b.binary("sub", x, b.random(3, 1, 1, spread=0.1)), 4), 4), 3, 4, 4
    )

    assert not quantised(model).report.quantization.float_operators


def wide_layers(b, x):
    x = b.unary("relu", b.conv(b.conv(x, 15, 3), 15, 3, groups=15))
    return b.linear(b.reshape(b.conv(x, 21, 3), (1, -1)), 11)


@pytest.mark.parametrize(("format", "oracle"), [("tflite", oracles.micro), ("tflite", oracles.litert), ("onnx", None)])
def test_four_bit_weights_are_packed_and_read_back(format, oracle):
    model = built(wide_layers, 3, 5, 5)
    whole, packed = (quantised(model, format=format, weight_bits=bits) for bits in (8, 4))
    content, x = to_bytes(packed.model), noise(model, 1)

    assert len(to_bytes(whole.model)) - len(content) > 0.45 * (21 * 15 * 9 + 11 * 21 * 25)
    assert decibels(model, packed, oracle=oracle) > 15
    np.testing.assert_array_equal(snugnet.Session(content).run([x]), snugnet.Session(packed.model).run([x]))
    assert len(to_bytes(snugnet.optimize(snugnet.load(content)).model)) < len(content) + 200
    if format == "onnx":
        onnx.checker.check_model(onnx.load_from_string(content), full_check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "precision must be one of"),
        ({"weight_bits": 3}, "weight_bits must be 4 or 8"),
        ({"weight_bits": 4, "precision": "int16"}, "4-bit weights need 8-bit activations"),
        ({"weight_bits": 4, "format": "onnx", "opset": 17}, "opset 21"),
        ({"min_snr": float("nan")}, "min_snr must be"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(SnugnetError, match=message):
        quantised(built(regression, 8), **options)


def test_four_bit_weights_are_unpacked_for_vela_which_crashes_on_them():
    model = built(lambda b, x: b.conv(x, 8, 3), 8, 5, 5)
    packed = snugnet.load(to_bytes(quantised(model, weight_bits=4).model))
    results = snugnet.optimize(packed, target="ethos-u55-128"), quantised(model, weight_bits=4, target="ethos-u55-128")

    def is_packed(each):
        return any(op.weights.source.packing for op in snugnet.load(to_bytes(each)).graph if op.macs())

    assert is_packed(packed) and not any(is_packed(result.model) for result in results)


def test_products_stay_8_bits_for_an_npu_that_has_no_others():
    result = quantised(built(encoder, 8, 32), precision="int16", target="ethos-u55-128", quantized_io=True)

    assert {layer.kind for layer in result.report.quantization.layers if layer.bits == 8} == {"mat_mul"}
    assert not float_operators(result)
