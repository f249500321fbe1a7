"""Post-training quantisation, judged by TFLite Micro, LiteRT and ONNX Runtime."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image
from support import oracles
from support.cli import refusal, snugnet_cli
from support.shared import model_path

import snugnet
from snugnet import SnugnetError
from snugnet.data import Sample
from snugnet.formats import to_bytes
from snugnet.ir import Model, ops
from snugnet.ir.text import parse
from snugnet.quantizer.equalise import equalise
from snugnet.quantizer.histogram import Histogram
from snugnet.quantizer.noise import Fidelity
from snugnet.quantizer.parts import Part
from snugnet.quantizer.ranges import Demand, RangeChooser
from snugnet.quantizer.rounding import WindowCovariance
from snugnet.quantizer.search import Candidate, better
from snugnet.quantizer.statistics import Run
from snugnet.reference import evaluate, evaluate_op

FIRST = "channels_last=false"


def conv(name, source, shape, more="", kind="conv", filters=None, weights=None, bias=None):
    layout, seed = "OIK" if kind == "conv" else "IOK", sum(map(ord, name))
    return f"""
        {name}_w = const {weights or f"random(seed={seed}, low=-0.4, high=0.4)"} : f32{list(shape)}
        {name}_b = const {bias or f"random(seed={seed + 1}, low=-0.2, high=0.2)"} : f32[{filters or shape[0]}]
        {name} = {kind} {source} {name}_w {name}_b weight_layout={layout} {FIRST} {more}
    """


def network(body, shape="[1,3,8,8]"):
    """A float channels-first network from x to y, as a PyTorch model."""
    graph = parse(f"x = input : f32{shape}\n{body}\nreturn y")
    for op in graph:
        op.rounding = ops.Rounding.FLOAT
    return Model(graph, "torch")


STEM = conv("a", "x", (6, 3, 3, 3), "padding=((1,1),(1,1))")
HEAD = conv("y", "b", (4, 6, 1, 1))
NETWORKS = {
    "classifier": f"""{STEM}
        s = const random(seed=1, low=0.5, high=2) : f32[6]
        normal = batch_norm a s s s s
        b = relu normal
        pooled = max_pool b window=(3,3) strides=(2,2) padding=((1,1),(1,1)) {FIRST}
        flat = flatten pooled
        w = const random(seed=2, low=-0.1, high=0.1) : f32[5,96]
        logits = fully_connected flat w
        y = softmax logits axis=1""",
    "residual": f"""{STEM}{conv("d", "a", (6, 1, 3, 3), "groups=6 padding=((1,1),(1,1))")}
        sum = add a d
        b = relu6 sum{HEAD}""",
    "excitation": f"""{STEM}
        swish = hard_swish a
        pooled = mean swish axes=(2,3) keep_dims=true{conv("c", "pooled", (6, 6, 1, 1))}
        gate = hard_sigmoid c alpha=0.2 beta=0.5
        weight = reduce_sum gate axes=(1) keep_dims=true
        gated = mul swish gate
        b = mul gated weight{HEAD}""",
    "decoder": f"""{STEM}
        small = average_pool a window=(2,2) strides=(2,2) {FIRST}
        wide = resize small mode=linear sizes=(8,8) coordinates=half_pixel {FIRST}
        {conv("up", "small", (6, 2, 2, 2), "strides=(2,2)", "conv_transpose", 2)}
        gate = sigmoid up
        b = concat wide gate a axis=1{conv("y", "b", (4, 14, 1, 1))}""",
    "grouped transposed": STEM + conv("b", "a", (6, 3, 2, 2), "strides=(2,2) groups=2", "conv_transpose", 6) + HEAD,
    "depthwise transposed": STEM + conv("b", "a", (6, 1, 2, 2), "strides=(2,2) groups=6", "conv_transpose") + HEAD,
    "functions": f"""{STEM}
        two = const 2 : f32[]
        slopes = const random(seed=3) : f32[6,1,1]
        smooth = silu a
        half = div smooth two
        leaky = prelu half slopes
        squashed = tanh leaky
        border = pad squashed widths=((0,0),(0,0),(1,1),(1,1)) fill=0.5
        b = clip border alpha=-0.1 beta=0.6{HEAD}""",
}


def data(count=8, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 3, 8, 8)).astype(np.float32)


def snr(model, result, x, oracle=None):
    oracle = oracle or (oracles.onnxruntime if result.model.format == "onnx" else oracles.micro)
    run = oracle(to_bytes(result.model))
    wanted, got = (
        np.array([each([row[None]])[0] for row in x]) for each in (lambda xs: evaluate(model.graph, xs), run)
    )
    return 10 * np.log10(np.square(wanted).sum() / np.square(wanted - got).sum())


def quantised(model, samples=None, **options):
    return snugnet.quantize(model, data() if samples is None else samples, keep_io_layout=True, **options)


@pytest.mark.parametrize("format", ["tflite", "onnx"])
@pytest.mark.parametrize("name", NETWORKS)
def test_an_outside_runtime_finds_the_noise_that_is_reported(name, format):
    model = network(NETWORKS[name])
    before = str(model.graph)
    result = quantised(model, format=format)
    report = result.report.quantization

    assert snr(model, result, data()) == pytest.approx(report.output_snr_db["y"], abs=2)
    assert snr(model, result, data(seed=1)) > 27
    assert [layer.snr_db for layer in report.layers] == sorted(layer.snr_db for layer in report.layers)
    assert str(model.graph) == before
    if format == "tflite":
        floats = [op.kind for op in result.model.graph if any(v.dtype.kind == "f" for v in (*op.inputs, *op.outputs))]
        assert floats == ["quantize", "dequantize"]


def test_onnx_is_written_as_qdq_with_batch_norm_folded_and_a_scale_for_each_channel():
    proto = onnx.load_from_string(to_bytes(quantised(network(NETWORKS["classifier"]), format="onnx").model))
    onnx.checker.check_model(proto, full_check=True)
    makers = {node.output[0]: node for node in proto.graph.node}
    (layer,) = (node for node in proto.graph.node if node.op_type == "Conv")
    sizes = {tensor.name: list(tensor.dims) for tensor in proto.graph.initializer}

    assert [makers[name].op_type for name in layer.input] == ["DequantizeLinear"] * 3
    assert sizes[makers[layer.input[1]].input[1]] == [6]
    assert "BatchNormalization" not in {node.op_type for node in proto.graph.node}


@pytest.mark.parametrize("name", ["classifier", "decoder", "functions"])
def test_copies_share_parameters_and_bounded_functions_have_tflites(name):
    fixed = {"softmax": (1 / 256, -128), "sigmoid": (1 / 256, -128), "tanh": (1 / 128, 0)}
    for op in quantised(network(NETWORKS[name])).model.graph:
        if isinstance(op, ops.Pool | ops.Pad | ops.Resize | ops.Concat):
            assert {value.quant for value in op.inputs} == {op.output.quant}
        if op.kind in fixed:
            assert (op.output.q.scale, op.output.q.zero_point) == fixed[op.kind]


def test_a_small_tensor_keeps_its_scale_where_it_is_also_joined_to_a_large_one():
    large = conv("large", "x", (2, 3, 1, 1), weights="random(seed=1, low=-90, high=90)")
    model = network(f"""{STEM}{large}{conv("c", "a", (2, 6, 1, 1))}
        joined = concat a large axis=1{conv("d", "joined", (2, 8, 1, 1), weights="0.00001")}
        y = add c d""")

    assert snr(model, quantised(model), data()) > 30


@pytest.mark.parametrize("format", ["tflite", "onnx"])
@pytest.mark.parametrize("oracle", [oracles.micro, lambda content: oracles.litert(content, xnnpack=True)])
def test_zero_and_tiny_channels_keep_their_bias(format, oracle):
    layer = conv("y", "x", (3, 3, 1, 1), weights="[0,0,0,1e-12,-1e-12,0,0.5,-0.2,0.1]", bias="[0.7,-0.9,0.1]")
    model = network(layer)

    assert snr(model, quantised(model, format=format), data(), oracle if format == "tflite" else None) > 40


def test_a_layer_that_is_always_zero_still_runs():
    dead = conv("b", "x", (6, 3, 1, 1), "activation=relu", bias="-50")
    model = network(dead + HEAD)

    assert snr(model, quantised(model), data(), lambda content: oracles.litert(content, xnnpack=True)) > 35


def test_a_detection_tail_stays_in_float_in_onnx_only():
    model = network(f"""{STEM}
        scores = sigmoid a
        anchors = const random(seed=1, low=0, high=300) : f32[1,6,8,8]
        boxes = add a anchors
        y = concat scores boxes axis=1""")
    as_onnx, as_tflite = (quantised(model, format=format) for format in ("onnx", "tflite"))

    assert "add 'boxes'" in as_onnx.report.quantization.float_operators
    assert not as_tflite.report.quantization.float_operators
    assert snr(model, as_onnx, data()) > snr(model, as_tflite, data()) + 10


def test_keep_float_takes_names_and_wildcards():
    model = network(NETWORKS["residual"])
    result = quantised(model, keep_float=["a", "[y]"])

    assert result.report.quantization.float_operators == ("conv 'a'", "conv 'y'")
    assert snr(model, result, data(), oracles.litert) > 30
    with pytest.raises(SnugnetError, match="no layer is named 'z'"):
        quantised(model, keep_float="z")


def test_a_histogram_that_grows_gives_the_ranges_of_all_the_data():
    values = np.sort(np.random.default_rng(0).laplace(size=1_000_000).astype(np.float32))
    histogram = Histogram()
    for part in np.array_split(values[np.argsort(np.abs(values))], 50):
        histogram.add(np.concatenate([part, np.float32([0, -np.inf])]))

    def chosen(method):
        return RangeChooser(method, 99.9).choose([Demand(histogram, (-np.inf, np.inf))])

    def error(low, high):
        step = (high - low) / 255
        return np.square(np.rint(values.clip(low, high) / step) * step - values).mean()

    assert chosen("minmax") == (values[0], values[-1])
    assert chosen("percentile") == pytest.approx(np.percentile(values, [0.1, 99.9]), abs=0.03)
    assert error(*chosen("mse")) < 1.02 * min(error(-reach, reach) for reach in range(6, 15))


def test_auto_clips_where_that_clearly_pays():
    model = network(conv("y", "x", (4, 3, 1, 1), "activation=relu6", weights="random(seed=1, low=-6, high=6)"))
    spiky = data()
    spiky[0, 0, 0, 0] = 300
    ratios = {
        method: quantised(model, spiky, ranges=method, percentile=99.9).report.quantization.output_snr_db["y"]
        for method in ("minmax", "percentile", "mse", "auto")
    }
    assert ratios.pop("auto") == max(ratios.values()) > ratios["minmax"] + 10


def test_auto_counts_each_sample_alike_and_a_top_class_for_little():
    graph, parts = network(conv("y", "x", (4, 3, 1, 1))).graph, [Part(0, "y")]
    runs = [Run([np.float32([size])], [np.full(4, size)]) for size in (1, 3)]

    def candidate(errors, same_top_class=8):
        fidelity = Fidelity.of_function(lambda xs: [np.full(4, xs[0] + errors[int(xs[0][0] > 1)])], graph, runs, parts)
        return Candidate("", set(), set(), None, replace(fidelity, same_top_class=same_top_class))

    plain = candidate([0.1, 0.1])
    assert better(plain, other := candidate([0.03, 0.2], 7)) is other
    assert better(candidate([0.1, 0.1], 7), plain) is plain
    assert better(other, candidate([0.1, 0.1], 8)) is other


def test_calibration_is_read_once_from_an_iterator_that_reuses_its_array():
    def loader():
        batch = np.empty((4, 3, 8, 8), np.float32)
        for start in range(0, 20, 4):
            batch[:] = data(20)[start : start + 4]
            yield batch

    model = network(NETWORKS["residual"])
    streamed = quantised(model, loader())

    assert streamed.report.quantization.samples == 20
    assert to_bytes(streamed.model) == to_bytes(quantised(model, data(20)).model)


def test_an_open_batch_stays_open_in_onnx():
    result = quantised(network(NETWORKS["classifier"], "[N,3,8,8]"), format="onnx")

    assert oracles.onnxruntime(to_bytes(result.model))([data(3)])[0].shape == (3, 5)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "holds no images or arrays"),
        (data(0), {}, "holds no images or arrays"),
        (data()[..., :5], {}, r"has shape \[8,3,8,5\], but input 'x' takes \[1,3,8,8\]"),
        (
            np.where(np.arange(8).reshape(8, 1, 1, 1) == 5, np.nan, data()),
            {},
            r"\[5\] holds numbers that are not finite",
        ),
        (data() * np.inf, {}, "not finite"),
        (data().astype(np.uint8), {}, "holds uint8"),
        (data(), {"ranges": "entropy"}, "ranges must be one of"),
        (data(), {"percentile": 0.99}, "percentile must be"),
    ],
)
def test_bad_data_is_explained(samples, options, message):
    with pytest.raises(SnugnetError, match=message):
        quantised(network(NETWORKS["residual"]), samples, **options)


def test_a_quantised_model_is_refused():
    with pytest.raises(SnugnetError, match="already quantised"):
        quantised(quantised(network(NETWORKS["residual"])).model)


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
@pytest.mark.parametrize("source", ["tflite", "onnx"])
def test_the_command_reads_a_folder_and_skips_strays(tmp_path, source, suffix):
    snugnet.save(snugnet.convert(network(NETWORKS["classifier"]), format=source).model, tmp_path / f"float.{source}")
    (images := tmp_path / "images").mkdir()
    arguments = ("quantize", tmp_path / f"float.{source}", "-o", tmp_path / f"int8.{suffix}", "--calibration", images)
    assert "holds no images" in refusal(*arguments)
    assert "--calibration" in refusal(*arguments[:-2])

    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(images / f"{number}.png")
    (images / "notes.txt").write_text("not an image")
    outcome = snugnet_cli(*arguments, "--mean", "0", "--std", "255", "--json")

    assert outcome.status == 0 and "notes.txt" in outcome.err
    assert json.loads(outcome.out)["quantization"]["samples"] == 3
    first = next(op for op in snugnet.load(tmp_path / f"int8.{suffix}").graph if op.kind == "quantize")
    assert first.output.q.zero_point == -128 and first.output.q.scale == pytest.approx(1 / 255, rel=0.05)


@pytest.mark.parametrize("name", ["mp_face_detection_short_range_f16.tflite", "ultraface_rfb_320.onnx"])
def test_real_float_models_quantise_in_their_own_format(name):
    """One has float16 weights, and the other an opset too old for a scale for each channel."""
    model = snugnet.load(model_path(name))
    x = np.random.default_rng(0).uniform(-1, 1, model.graph.inputs[0].sizes).astype(np.float32)
    result = quantised(model, x, ranges="minmax")

    assert snr(model, result, x, oracles.litert if model.format == "tflite" else None) > 20


@pytest.mark.parametrize("reader", ["groups=1", "groups=3 strides=(2,1)"])
def test_equalising_keeps_the_function_and_raises_quiet_channels(reader):
    uneven = conv("a", "x", (6, 3, 1, 1), "activation=relu", bias="[60,1,2,1,-9,3]")
    depth = 6 if reader == "groups=1" else 2
    graph = network(f"{uneven}b = max_pool a window=(2,2) {FIRST}{conv('y', 'b', (6, depth, 3, 3), reader)}").graph
    before = evaluate(graph, [data(1)])
    equalise(graph, [Sample("", [row[None]]) for row in data()])

    np.testing.assert_allclose(evaluate(graph, [data(1)]), before, atol=1e-4)
    assert graph.ops[0].bias.data.tolist() == pytest.approx([60, 8, 16, 8, -9, 24], rel=0.2)


@pytest.mark.parametrize("options", ["padding=((1,2),(0,1))", "groups=3 strides=(2,1) dilations=(1,2)"])
def test_rounding_errors_cancel_on_smooth_images(options):
    (layer,) = network(conv("y", "x", (6, 1 if "groups" in options else 3, 3, 3), options), "[8,3,32,32]").graph
    seen, unseen = np.random.default_rng(0).normal(size=(2, 8, 3, 32, 32)).cumsum(-1).cumsum(-2).astype(np.float32)
    covariance = WindowCovariance(layer)
    for _ in range(8):
        covariance.add(seen, layer.output.sizes)
    steps = layer.weights.data * 300

    def error(rounded):
        return evaluate_op(layer, [unseen, (rounded - steps).astype(np.float32), np.zeros(6, np.float32)])[0].std()

    assert error(covariance.round(steps, 127)) < 0.6 * error(np.rint(steps))


@pytest.mark.parametrize("tail", ["y = mean centred axes=(1,2,3) keep_dims=true", "y = sub a nearly"])
def test_a_result_that_is_all_but_zero_gets_a_scale_that_runtimes_can_reach(tail):
    model = network(f"""{STEM}
        level = mean a axes=(1,2,3) keep_dims=true
        centred = sub a level
        factor = const 1.0000002 : f32[]
        nearly = mul a factor
        {tail}""")
    run = oracles.isolated(oracles.micro, to_bytes(quantised(model).model))

    assert np.abs(run([data(1)])[0]).max() < 0.05
