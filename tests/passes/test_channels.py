"""Removing constant and unread channels keeps every output, in each runtime against itself."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support import oracles
from support.equivalence import assert_same_tensors
from support.shared import model_path
from support.sparse_networks import Network, sparse_network

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import Value, ops
from snugnet.passes.channels import channel_removal
from snugnet.passes.engine import Trace
from snugnet.reference import evaluate
from snugnet.verification import rewrites
from snugnet.verification.trials import Trial


def narrowed(model, multiple=2):
    result = model.copy()
    channel_removal(multiple).apply(result.graph, Trace())
    return result


def macs(model):
    return sum(op.macs() for op in model.graph)


def trials(model):
    fixed = [Value(value.name, value.type.with_shape(value.shape)) for value in model.graph.inputs]
    return [list(map(Trial(0, number).tensor, fixed)) for number in (0, 1, 3, 5)]


@pytest.mark.parametrize(
    ("dtype", "runtimes"),
    [
        (np.int8, [oracles.tflite, oracles.litert, partial(oracles.litert, xnnpack=True)]),
        (np.uint8, [oracles.litert]),
        (np.int16, [oracles.litert]),
    ],
)
def test_random_sparse_networks_keep_their_outputs(dtype, runtimes):
    shares = []
    for seed in range(12):
        before = sparse_network(seed, dtype)
        after = narrowed(before)
        assert_same_tensors(before.graph, after.graph)
        for runtime in runtimes:
            old, new = runtime(to_bytes(before)), runtime(to_bytes(after))
            for inputs in trials(before):
                oracles.assert_agree(new(inputs), old(inputs))
        shares.append(macs(after) / macs(before))
    assert np.median(shares) < 0.6


def chain(padded, constant):
    """Of 16 channels, 8 are constant at this many steps."""
    net = Network(0, sparse=False)
    made = net.conv(net.input, 16)
    weights, bias = made.producer.inputs[1:]
    weights.data[:8] = 0
    bias.data[:8] = np.rint(constant * made.q.scale / np.array(bias.q.scales[:8]))
    return net.model(net.conv(made, 5, 3, padded))


@pytest.mark.parametrize(("padded", "constant", "kept"), [(False, 7, 8), (True, 0, 8), (True, 7, 16), (False, 7.5, 16)])
def test_a_constant_stays_if_padding_would_differ_from_it_or_runtimes_could(padded, constant, kept):
    before = chain(padded, constant)
    after = narrowed(before)

    assert after.graph.ops[0].output.shape[3] == kept
    assert_same_tensors(before.graph, after.graph)


def test_a_layer_keeps_a_multiple_and_an_open_batch():
    before = chain(False, 3)
    for value in (*before.graph.inputs, *(op.output for op in before.graph)):
        value.type = value.type.with_shape(("N", *value.shape[1:]))

    assert narrowed(before, 6).graph.ops[0].output.shape == ("N", 6, 6, 12)
    assert macs(narrowed(before, 16)) == macs(before)


def test_weights_of_four_bits_stay_packed():
    before = chain(False, 0)
    for op in before.graph:
        op.weights.data //= 19
        op.weights.type = replace(op.weights.type, quant=replace(op.weights.q, bits=4))

    after = snugnet.load(to_bytes(snugnet.optimize(before).model))

    assert [(op.weights.q.bits, op.weights.shape[0]) for op in after.graph] == [(4, 8), (4, 5)]


def test_channels_first_and_flattened():
    net = Network(1)
    first = net.same(ops.Transpose([net.conv(net.input, 24)], order=(0, 3, 1, 2)))
    rows = net.same(ops.Reshape([first], shape=(1, 24, 36)))
    before = net.model(net.dense(net.same(ops.Reshape([rows], shape=(1, -1))), 4))

    after = narrowed(before)

    assert after.graph.ops[2].shape[1] < 20
    assert_same_tensors(before.graph, after.graph)


def test_a_model_that_is_verified_in_regions_passes(monkeypatch):
    monkeypatch.setattr(rewrites, "_MOST_WEIGHTS", 1)
    for seed in range(8):
        report = snugnet.optimize(sparse_network(seed)).report
        assert "was not run" in report.verification.checked and "remove_channels" in report.rewrites


@pytest.mark.parametrize("arithmetic", ["integer", "float"])
def test_a_session_computes_only_what_is_needed(arithmetic):
    model = chain(False, 7)
    [inputs, *_] = trials(model)

    with snugnet.Session(model, arithmetic=arithmetic) as session:
        for op in model.graph:
            op.rounding = ops.Rounding(arithmetic)
        oracles.assert_agree(session.run(inputs), evaluate(model.graph, inputs))
        layers = session.profile(inputs, seconds=0)

    assert sum(layer.macs for layer in layers) == macs(model) // 2
    assert layers[0].label == model.graph.ops[0].label


def test_mlperfs_person_detector_loses_half_its_work():
    path = model_path("mlperf_vww_int8.tflite")

    result = snugnet.optimize(snugnet.load(path))

    assert result.report.after.macs < 0.51 * result.report.before.macs and "unread channels" in str(result.report)
    old, new = oracles.micro(path.read_bytes()), oracles.micro(to_bytes(result.model))
    for inputs in trials(result.model):
        oracles.assert_agree(new(inputs), old(inputs))
