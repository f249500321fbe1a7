"""Norms, attention and their kin in integers, judged by TFLite Micro, LiteRT and ONNX Runtime."""

import numpy as np
import pytest
from support import oracles
from support.quantising import built, decibels, float_operators, noise, quantised

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import TensorType, Value, ops
from snugnet.ir.composed.indexing import compare, select
from snugnet.ir.composites import mish, norm, standardised

ENDS = ["quantize", "dequantize"]


def block(b, x):
    """Two channels of its stream are a hundred times louder than the rest."""
    loud = np.where(np.arange(32) < 2, 100, 1)
    x = b.binary("add", b.linear(x, 32), b.linear(b.unary("tanh", x), 32, gains=loud))
    x = b.binary("add", x, b.linear(b.attention(b.layer_norm(x)), 32))
    x = b.binary("add", x, b.linear(b.unary("gelu", b.linear(b.layer_norm(x), 64)), 32))
    return b.layer_norm(x)


def test_a_block_with_outliers_runs_in_integers_and_a_session_has_the_bits_of_micro():
    model = built(block, 12, 16)
    result = quantised(model)
    x = noise(model, 1, seed=1)

    assert float_operators(result) == ENDS
    assert {op.input.dtype.name for op in result.model.graph if op.macs()} == {"int8"}
    assert decibels(model, result, part=np.s_[..., 2:]) > 20
    with snugnet.Session(result.model) as session:
        np.testing.assert_array_equal(session.run([x]), oracles.micro(to_bytes(result.model))([x]))
        assert not session.fallbacks


def test_in_onnx_a_norm_stays_one_node():
    model = built(block, 12, 16)
    result = quantised(model, format="onnx")

    assert to_bytes(result.model).count(b"LayerNormalization") == 3
    assert decibels(model, result, part=np.s_[..., 2:]) > 20


@pytest.mark.parametrize("oracle", [oracles.micro, oracles.litert])
@pytest.mark.parametrize(
    ("axes", "centred", "epsilon", "ratio"), [([3], True, 1e-5, 1), ([2, 3], False, 1e-6, 100), ([3], True, 0.01, 100)]
)
def test_a_norm_is_precise_on_quiet_rows_beside_loud_ones(axes, centred, epsilon, ratio, oracle):
    """LiteRT interpolates the inverse root from a table, as Vela does."""
    model = built(lambda b, x: standardised(b, x, axes, epsilon, centred), 8, 2, 32)
    samples = noise(model) * np.geomspace(1 / ratio, 1, 8, dtype=np.float32)[:, None, None]
    result = quantised(model, samples)

    assert min(decibels(model, result, samples[:4], oracle, np.s_[:, row]) for row in (0, 3, 7)) > 37


def test_a_lone_norm_quantises_to_onnx():
    model = built(lambda b, x: b.layer_norm(x), 4, 16)

    assert decibels(model, quantised(model, format="onnx")) > 40


def test_quantised_ends_of_a_norm_are_8_bits():
    result = quantised(built(lambda b, x: b.layer_norm(x), 4, 16), quantized_io=True)

    assert [end.dtype for end in (*result.model.graph.inputs, *result.model.graph.outputs)] == [np.int8] * 2


FUTURE = np.triu(np.ones((12, 12), bool), 1)
LEAST = np.finfo(np.float32).min


def added(fill, bias=0.0):
    return lambda b, x, s: b.binary("add", s, b.constant(np.where(FUTURE, fill, bias), np.float32))


def computed(b, x, scores):
    first = b.transpose(b.cut(x, {2: range(1)}), (0, 2, 1))
    hidden = b.emit(ops.Binary([first, b.constant(0.5, np.float32)], function="greater"), dtype=bool)
    return b.binary("add", scores, b.binary("mul", b.cast(hidden, np.float32), LEAST))


MASKS = {
    "minus infinity": added(-np.inf),
    "least float": added(LEAST),
    "ten thousand": added(-1e4),
    "with a bias": added(-np.inf, np.linspace(-2, 2, 12)),
    "filled": lambda b, x, s: b.emit(ops.Select([b.constant(FUTURE), b.constant(-np.inf, "f4"), s]), s),
    "computed": computed,
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_costs_the_scores_no_range(name):
    model = built(lambda b, x: b.attention(x, lambda scores: MASKS[name](b, x, scores)), 12, 16)
    result = quantised(model)

    assert decibels(model, result) > 26
    assert name == "computed" or float_operators(result) == ENDS


def given_floats(b, scores, mask):
    return b.emit(ops.Softmax([b.binary("add", scores, b.reshape(mask, (1, 1, 12)))], axis=2))


def given_flags(b, scores, mask):
    """As the exporters write Hugging Face's default attention."""
    places = b.constant(np.stack([np.zeros(12), np.arange(12)], -1), np.int32)
    flags = b.emit(ops.GatherNd([b.cast(mask, bool), places]))
    shares = given_floats(b, scores, select(b, flags, b.constant(0, "f4"), -np.inf))
    return select(b, compare(b, "not_equal", shares, shares), 0, shares)


@pytest.mark.parametrize(
    ("weigh", "seen", "hidden"),
    [(given_floats, np.float32(0), -np.inf), (given_floats, np.float32(0), LEAST), (given_flags, np.int32(1), 0)],
)
def test_a_mask_may_be_an_input(weigh, seen, hidden):
    def attend(b, x):
        b.graph.inputs.append(mask := Value("mask", TensorType(seen.dtype, (1, 12))))
        scores = b.emit(ops.MatMul([b.linear(x, 16, gains=0.25), b.linear(x, 16)], transpose_right=True))
        return b.emit(ops.MatMul([weigh(b, scores, mask), b.linear(x, 16)]))

    model = built(attend, 12, 16)
    masks = np.where(np.arange(12) < np.arange(4, 12)[:, None], seen, hidden).astype(seen.dtype)
    samples = [{"x": x[None], "mask": mask[None]} for x, mask in zip(noise(model, 8), masks, strict=True)]
    result, inputs = quantised(model, samples), list(samples[1].values())
    (wanted,), (got,) = snugnet.reference.evaluate(model.graph, inputs), oracles.micro(to_bytes(result.model))(inputs)

    assert np.linalg.norm(got - wanted) < 0.04 * np.linalg.norm(wanted)
    assert float_operators(result).count("dequantize") == 1
    with snugnet.Session(result.model) as session:
        np.testing.assert_array_equal(session.run(inputs)[0], got)
        assert not session.fallbacks


def test_a_long_even_softmax_takes_16_bits_and_micro_does_not_abort():
    model = built(lambda b, x: b.emit(ops.Softmax([b.linear(x, 1000, gains=0.1)], axis=1)), 8)
    result = quantised(model)

    assert float_operators(result) == ENDS
    assert decibels(model, result, oracle=lambda content: oracles.isolated(oracles.micro, content)) > 30


@pytest.mark.parametrize("function", ["gelu", "gelu_tanh"])
@pytest.mark.parametrize("reach", [0.5, 30])
def test_gelu_is_within_a_step_on_every_input(function, reach):
    model = built(lambda b, x: b.unary(function, x), 256)
    result = quantised(model, np.linspace(-reach, reach, 256, dtype=np.float32)[None], quantized_io=True)
    (x,), (y,) = result.model.graph.inputs, result.model.graph.outputs
    stored = np.arange(-128, 128, dtype=np.int8)[None]
    (wanted,) = snugnet.reference.evaluate(model.graph, [np.float32(x.q.scale) * (stored - np.float32(x.q.zero_point))])
    (got,) = oracles.micro(to_bytes(result.model))([stored])

    assert np.abs(got - (wanted / y.q.scale + y.q.zero_point).clip(-128, 127)).max() < 0.6


@pytest.mark.parametrize(
    ("size", "sizes", "coordinates"), [((4, 150), (12, 450), "half_pixel"), ((7, 5), (9, 3), "align_corners")]
)
def test_a_bilinear_resize_by_any_factor_keeps_its_positions(size, sizes, coordinates):
    options = {"mode": "linear", "sizes": sizes, "coordinates": coordinates, "channels_last": False}
    model = built(lambda b, x: b.emit(ops.Resize([x], **options)), 2, *size)
    samples = np.random.default_rng(0).uniform(0, 1, (4, 2, *size)).astype(np.float32)

    assert decibels(model, quantised(model, samples), samples) > 45


QUOTIENTS = {
    "unit length": lambda b, x: b.binary("div", x, b.binary("maximum", norm(b, x, 2, [2]), 1e-12)),
    "response": lambda b, x: b.binary("div", n := norm(b, x, 2, [1]), b.binary("add", b.reduce("mean", n, [2]), 1e-6)),
    "wide range": lambda b, x: b.binary("div", b.unary("sigmoid", x), b.binary("add", b.binary("mul", x, x), 0.02)),
}


@pytest.mark.parametrize("oracle", [oracles.micro, oracles.litert])
@pytest.mark.parametrize("name", QUOTIENTS)
def test_positive_divisors_and_roots_need_no_floats(name, oracle):
    model = built(QUOTIENTS[name], 6, 16)
    result = quantised(model)

    assert set(float_operators(result)) == set(ENDS)
    assert decibels(model, result, oracle=oracle) > 30


def test_a_divisor_of_either_sign_stays_in_float():
    result = quantised(built(lambda b, x: b.binary("div", b.linear(x, 8), x), 8))

    assert [label.split()[0] for label in result.report.quantization.float_operators] == ["div"]


def linear_attention(b, x, by_rows):
    """EfficientViT's: a column of ones beside the values gives the divisor. The queries differ 8 times in size."""
    sizes = b.constant(np.geomspace(1 / 8, 1, 12)[:, None], np.float32)
    query, key = b.binary("mul", b.unary("sigmoid", b.linear(x, 16)), sizes), b.unary("relu", b.linear(x, 16))
    value = b.emit(ops.Pad([b.linear(x, 8)], widths=((0, 0), (0, 0), (0, 1)), fill=1.0))
    summary = b.emit(ops.MatMul([key, value], transpose_left=True))
    factors = [query, summary] if by_rows else [summary, query]
    both = b.emit(ops.MatMul(factors, transpose_left=not by_rows, transpose_right=not by_rows))
    above, below = (b.cut(both, {1 + by_rows: kept}) for kept in (range(8), range(8, 9)))
    return b.linear(b.binary("div", above, b.binary("add", below, 1e-5)), 8)


@pytest.mark.parametrize(("by_rows", "format"), [(True, "tflite"), (False, "tflite"), (True, "onnx")])
def test_linear_attention_keeps_its_quiet_rows_with_8_bit_products(by_rows, format):
    model = built(lambda b, x: linear_attention(b, x, by_rows), 12, 16)
    result = quantised(model, format=format)

    assert {layer.bits for layer in result.report.quantization.layers if layer.kind == "mat_mul"} == {8}
    assert format == "onnx" or float_operators(result) == ENDS
    assert decibels(model, result) > 20


def tanh_gelu(b, x):
    cubic = b.binary("add", x, b.scaled(b.binary("pow", x, 3), 0.044715))
    return b.binary("mul", b.scaled(x, 0.5), b.binary("add", b.unary("tanh", b.scaled(cubic, 0.79788456)), 1))


FUNCTIONS = {
    "softplus": lambda b, x: b.unary("softplus", x),
    "mish": mish,
    "exp": lambda b, x: b.unary("exp", x),
    "erf": lambda b, x: b.unary("erf", x),
    "celu": lambda b, x: b.unary("elu", x, 1.7),
    "tanh gelu": tanh_gelu,
    "log softmax": lambda b, x: b.emit(ops.Softmax([x], axis=1, log=True)),
    "root from zero": lambda b, x: b.unary("sqrt", b.binary("pow", b.binary("mul", x, x), 2)),
}


@pytest.mark.filterwarnings("ignore:the quantised model is poor")
@pytest.mark.parametrize("oracle", [oracles.micro, oracles.litert])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_without_a_kernel_is_within_two_steps_in_integers(name, oracle):
    model = built(FUNCTIONS[name], 256)
    result = quantised(model, np.linspace(-6, 6, 256, dtype=np.float32)[None], quantized_io=True)
    (x,), (y,) = result.model.graph.inputs, result.model.graph.outputs
    stored = np.arange(-128, 128, dtype=np.int8)[None]
    (wanted,) = snugnet.reference.evaluate(model.graph, [np.float32(x.q.scale) * (stored - np.float32(x.q.zero_point))])
    (got,) = oracle(to_bytes(result.model))([stored])

    assert not float_operators(result)
    assert np.abs(got - (wanted / y.q.scale + y.q.zero_point).clip(-128, 127)).max() < 2


@pytest.mark.parametrize("power", [5, 2.7])
def test_a_generalised_mean_runs_in_micro_which_has_no_power(power):
    def pooled(b, x):
        x = b.linear(x, 16)
        x = b.binary("pow", x if power == 5 else b.unary("relu", x), power)
        return b.binary("pow", b.unary("abs", b.reduce("mean", x, [1])), 1 / power)

    model = built(pooled, 12, 16)

    assert decibels(model, quantised(model)) > 24


def test_a_quiet_class_token_survives_being_joined_to_loud_patches():
    def attend(b, x):
        first = b.layer_norm(b.concat([b.random(1, 1, 16, spread=0.01), b.linear(x, 16)], 1))
        token = b.linear(b.cut(first, {1: range(1)}), 16, gains=0.02)
        both = b.binary("mul", b.concat([token, b.layer_norm(x)], 1), b.random(16, mean=4, spread=0.1))
        stream = b.binary("add", both, b.binary("mul", b.concat([token, x], 1), 0.5))
        return b.concat([b.layer_norm(b.cut(stream, {1: range(1)})), b.cut(stream, {1: range(1, 13)})], 1)

    model = built(attend, 12, 16)

    assert decibels(model, quantised(model), part=np.s_[:, 0]) > 28


def test_keys_that_heads_share_are_repeated_on_the_npu():
    def grouped(b, x):
        keys = b.emit(ops.Expand([b.reshape(b.linear(x, 8), (1, 2, 1, 6, 8))], shape=(2, 2, 3, 6, 8)))
        return b.linear(b.reshape(keys, (12, 6, 8)), 8)

    model = built(grouped, 12, 16)
    plain, fitted = (quantised(model, quantized_io=True, **each).model for each in ({}, {"target": "ethos-u55-128"}))
    x = np.random.default_rng(0).integers(-128, 128, (1, 12, 16), np.int8)

    assert ["expand" in {op.kind for op in each.graph} for each in (plain, fitted)] == [True, False]
    np.testing.assert_array_equal(*(oracles.micro(to_bytes(each))([x]) for each in (plain, fitted)))
