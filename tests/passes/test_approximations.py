"""Batch norms that fold exactly, and the rewrites behind `approximate`."""

import json
from functools import partial

import numpy as np
import pytest
from support import oracles
from support.cli import refusal, succeeds
from support.equivalence import kinds, noise_for
from support.sparse_networks import Network

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import Model, Quant, ops, validate
from snugnet.ir.text import parse
from snugnet.passes.affine import fold_batch_norm
from snugnet.passes.approximate.resizes import resize_by_bands, resize_by_planes
from snugnet.passes.engine import rewrite
from snugnet.reference import evaluate


def outputs_in(runtime, model):
    return [runtime(to_bytes(model))(noise_for(model.graph, seed)) for seed in range(2)]


def steps_apart(before, after, runtime=oracles.tflite):
    return np.abs(np.array(outputs_in(runtime, before), float) - np.array(outputs_in(runtime, after), float))


def rescaled(seed, factor, relu, then_conv):
    """The multiply leaves each stored value as it is, and changes only the scale."""
    net = Network(seed, shape=(1, 24, 24, 4), sparse=False)
    x = net.conv(net.input, 8, relu=relu)
    x = net.same(ops.MaxPool([x], window=(2, 2))) if then_conv else x
    x = net.binary("mul", x, np.full(8, factor), quant=Quant.of(x.q.scale * factor, x.q.zero_point))
    return net.model(net.conv(x, 4, 3, padded=True) if then_conv else x)


@pytest.mark.parametrize("then_conv", [False, True])
@pytest.mark.parametrize("relu", [False, True])
def test_a_multiply_folds_where_no_runtime_can_tell(relu, then_conv):
    folded = []
    for seed, factor in enumerate([0.5, 4, 1 / 6, 0.3, 1.7]):
        before = rescaled(seed, factor, relu, then_conv)
        after = snugnet.optimize(before).model
        folded.append("mul" not in kinds(after.graph))
        for runtime in (oracles.micro, oracles.litert, partial(oracles.litert, xnnpack=True)):
            assert not steps_apart(before, after, runtime).any()
    assert folded[:2] == [True, True]


def test_whatever_folds_agrees_on_every_sum():
    """With two input channels there are few enough sums to try them all."""
    outcomes = set()
    for seed in range(20):
        net = Network(seed, shape=(1, 256, 256, 2), sparse=False)
        x = net.conv(net.input, 2)
        factor = net.rng.uniform(0.2, 3)
        before = net.model(net.binary("mul", x, np.full(2, factor), quant=Quant.of(x.q.scale * factor, x.q.zero_point)))
        after, trace = rewrite(before.graph, [fold_batch_norm])
        outcomes.add(len(after))
        everything = [np.indices((256, 256)).transpose(1, 2, 0)[None].astype(np.int8)]
        assert len(after) == 1 or "--approximate" in trace.reasons()[0]
        np.testing.assert_array_equal(evaluate(after, everything), evaluate(before.graph, everything))
    assert outcomes == {1, 2}


def test_an_add_that_moves_the_zero_point_joins_the_next_layers_bias():
    net = Network(0, sparse=False)
    x = net.conv(net.input, 8, relu=True)
    x = net.binary("add", x, np.full(8, -20 * x.q.scale), quant=Quant.of(x.q.scale, x.q.zero_point + 20))
    plain, padded = net.conv(x, 4), net.conv(x, 4, 3, padded=True)

    for outputs, left in (([plain], []), ([plain, padded], ["add"])):
        before = net.model(*outputs).copy()
        after = snugnet.optimize(before).model
        assert [kind for kind in kinds(after.graph) if kind != "conv"] == left
        assert not steps_apart(before, after).any()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize(
    ("relu", "reader", "expected"),
    [
        (False, None, ["conv"]),
        (True, {}, ["conv", "conv"]),
        (True, {"size": 3, "padded": True}, ["conv", "depthwise_conv", "conv"]),
    ],
)
def test_a_batch_norm_folds_approximately_only_when_asked(dtype, relu, reader, expected):
    net = Network(3, dtype, sparse=False)
    x = net.conv(net.input, 8, relu=relu, quant=net.quant(0 if relu else -8, 8))
    x = net.binary("mul", x, net.rng.uniform(0.25, 0.5, 8) * net.rng.choice([-1, 1], 8), quant=net.quant(-4))
    x = net.binary("add", x, net.rng.uniform(-0.5, 0.5, 8), relu=not relu, quant=net.quant(-5 * relu, 5))
    before = net.model(x if reader is None else net.conv(x, 4, **reader))

    result = snugnet.optimize(before, approximate=True)

    assert kinds(result.model.graph) == expected and "mul" in kinds(snugnet.optimize(before).model.graph)
    assert steps_apart(before, result.model, oracles.litert).mean() < (200 if dtype == np.int16 else 1)
    assert result.report.approximation.outputs[0].snr_db > 24


@pytest.mark.parametrize("form", [resize_by_bands, resize_by_planes])
@pytest.mark.parametrize(
    ("given", "result", "sizes", "coordinates"),
    [
        ("u8[1,4,4,21] q(0.2, 32)", "q(0.2, 32)", (52, 52), "align_corners"),
        ("i8[2,5,7,3] q(0.1, -5)", "q(0.1, -5)", (13, 30), "half_pixel"),
        ("i8[1,9,30,2] q(0.1, -5)", "q(0.3, 9)", (9, 11), "asymmetric"),
        ("i8[1,6,1,40] q(0.1, 5)", "q(0.1, 5)", (4, 3), "half_pixel"),
        ("i16[1,3,4,5] q(0.001, 0)", "q(0.001, 0)", (9, 12), "half_pixel"),
    ],
)
def test_a_bilinear_resize_as_convolutions_is_a_step_or_two_off(form, given, result, sizes, coordinates):
    kind = given.split("[")[0]
    before = parse(
        f"x = input : {given}\ny = resize x mode=linear sizes={sizes} coordinates={coordinates} : {kind} {result}"
    )
    before.outputs = [before.ops[0].output]

    after, _ = rewrite(before, [form])

    validate(after)
    assert "resize_linear" not in kinds(after)
    apart = steps_apart(Model(before, "tflite"), Model(after, "tflite"), oracles.litert) / (256 if kind == "i16" else 1)
    assert apart.max() <= 3 and apart.mean() < 0.6


SEGMENTER = """
    x = input : i8[1,4,4,5] q(0.1, 0)
    large = resize x mode=linear sizes=(49,49) coordinates=half_pixel
    y = arg_max large axis=3 : i32[1,49,49]
    return y
"""


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u85-256"])
def test_the_summary_has_the_difference_on_the_users_data(target, tmp_path):
    before = Model(parse(SEGMENTER), "tflite")
    snugnet.save(before, tmp_path / "in.tflite")
    samples = np.random.default_rng(0).integers(-128, 128, (3, 1, 4, 4, 5), np.int8)
    np.save(tmp_path / "x.npy", samples)
    command = ["optimize", tmp_path / "in.tflite", "-o", tmp_path / "out.tflite", "--target", target]

    document = json.loads(succeeds(*command, "--approximate", "--input", tmp_path / "x.npy", "--require-npu", "--json"))

    old, new = (oracles.micro((tmp_path / name).read_bytes()) for name in ("in.tflite", "out.tflite"))
    same = np.mean([old([x])[0] == new([x])[0] for x in samples])
    measured = document["approximation"]
    assert (measured["samples"], measured["is_made_up"]) == (3, False)
    assert 0.97 < measured["outputs"][0]["same_class"] == pytest.approx(same)
    assert "resize" in refusal(*command, "--require-npu", status=1)
    assert "input is for measuring" in refusal(*command, "--input", tmp_path / "x.npy")


def test_a_cpu_keeps_its_resize():
    result = snugnet.convert(Model(parse(SEGMENTER), "tflite"), format="tflite", approximate=True)
    assert "resize_linear" in kinds(result.model.graph) and "Nothing was approximated" in str(result.report)


@pytest.mark.parametrize("given", ["i8[1,4,4,6] q(0.05, 9)", "u8[1,4,4,6] q(0.05, 120)"])
@pytest.mark.parametrize(
    ("tail", "left"),
    [
        ("y = softmax f axis=3", []),
        ("c = const random(seed=1) : f32[6]\ns = sigmoid f\nm = mul s c\ny = add m s", []),
        ("t = tanh f\nm = mean t axes=(1,2)\ny = reshape m shape=(6,)", []),
        ("r = relu f\ny = concat r f axis=3", []),
        ("s = sigmoid f\ny = concat s f axis=3", ["concat"]),
        ("s = sigmoid f\ny = sqrt s", ["sqrt"]),
    ],
)
def test_a_float_tail_becomes_int8_as_far_as_that_is_sound(given, tail, left):
    before = Model(parse(f"x = input : {given}\nf = dequantize x : f32\n{tail}\nreturn y"), "tflite")

    result = snugnet.optimize(before, approximate=True)

    floats = [op.kind for op in result.model.graph if op.input.dtype == np.float32]
    assert floats == left and result.model.graph.outputs[0].dtype == np.float32
    assert steps_apart(before, result.model, oracles.litert).max() < 0.06
    assert result.report.approximation.is_made_up and result.report.approximation.outputs[0].snr_db > 25


def test_floats_between_two_quantised_ends_go_whole():
    text = "x = input : i8[1,9] q(0.05, 9)\nf = dequantize x : f32\nm = mul f f\ny = quantize m : i8 q(0.2, -128)"
    before = Model(parse(f"{text}\nreturn y"), "tflite")

    after = snugnet.optimize(before, approximate=True).model

    assert kinds(after.graph) == ["mul"] and steps_apart(before, after).max() <= 1
