"""Random padded graphs give the same outputs in outside runtimes, before and after each rewrite."""

import os

import numpy as np
import pytest
from support import oracles
from support.equivalence import assert_same_tensors, noise_for
from support.onnx_networks import network, quantised, samples
from support.padded import padded_model

import snugnet
from snugnet.formats import to_bytes
from snugnet.passes.engine import rewrite
from snugnet.passes.pads import PAD_RULES

SEEDS = range(int(os.environ.get("SNUGNET_PAD_SEEDS", "120")))


def outputs(data, format, inputs):
    return (oracles.onnxruntime(data, optimize=False) if format == "onnx" else oracles.micro(data))(inputs)


def assert_runs_alike(data, rewritten, seed):
    inputs = noise_for(rewritten.graph, seed)
    wanted, found = (outputs(each, rewritten.format, inputs) for each in (data, to_bytes(rewritten)))
    for want, got in zip(wanted, found, strict=True):
        tolerance = 1e-4 * (want.dtype.kind == "f")
        # For a window with nothing above minus infinity, runtimes give that or the lowest finite float.
        want, got = (np.maximum(array.astype(np.float64), -1e38) for array in (want, got))
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=f"seed {seed}", strict=True)


@pytest.mark.parametrize(("format", "prefer"), [("onnx", "speed"), ("tflite", "speed"), ("tflite", "memory")])
def test_optimize_keeps_the_outputs_and_settles(format, prefer):
    folded = 0
    for seed in SEEDS:
        data = to_bytes(padded_model(seed, format))
        result = snugnet.optimize(snugnet.load(data), prefer=prefer)
        before, after, written = result.report.before, result.report.after, to_bytes(result.model)

        assert_runs_alike(data, result.model, seed)
        assert after.peak_bytes <= before.peak_bytes, seed
        assert to_bytes(snugnet.optimize(snugnet.load(written), prefer=prefer).model) == written, seed
        assert not any("target" in kept.reason for kept in result.report.kept), seed
        folded += after.pads < before.pads
    assert folded > len(SEEDS) / 6


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_unfold_keeps_the_outputs(format):
    unfolded = 0
    for seed in SEEDS:
        data = to_bytes(padded_model(seed, format))
        result = snugnet.unfold(snugnet.load(data))

        assert_runs_alike(data, result.model, seed)
        unfolded += result.report.after.pads > result.report.before.pads
    assert unfolded > len(SEEDS) / 10


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_rules_without_a_format_keep_every_tensor(format):
    for seed in SEEDS:
        graph = padded_model(seed, format).graph
        assert_same_tensors(graph, rewrite(graph, PAD_RULES)[0])


@pytest.mark.parametrize("widths, stays", [("2,4,0,0,2,0", 0), ("1,2,0,0,3,2", 1)])
def test_pad_passes_a_pixel_unshuffle_in_whole_blocks(widths, stays):
    body = f"""p = Pad(x, [0,0,{widths}]); a = Reshape(p, [-1,3,5,2,4,2]); b = Transpose<perm=[0,1,3,5,2,4]>(a);
        c = Reshape(b, [-1,12,5,4]); y = Conv(c, <4,12,3,3>)"""
    data, inputs = network(("N", 3, 6, 4), body).SerializeToString(), samples((2, 3, 6, 4))
    result = snugnet.optimize(snugnet.load(data))

    assert result.report.after.pads == stays
    (got,), (want,) = (oracles.onnxruntime(each)(inputs) for each in (to_bytes(result.model), data))
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("value, stays", [(0.0, 0), (1.5, 1)])
def test_pad_whose_value_is_quantised_too(value, stays, tmp_path):
    shape, body = (1, 3, 6, 4), f"p = Pad(x, [0,0,1,1,0,0,1,1], {value}); y = Conv(p, <4,3,3,3>)"
    data, inputs = quantised(network(shape, body), shape, tmp_path), samples(shape)
    result = snugnet.optimize(snugnet.load(data))

    assert result.report.after.pads == stays
    (got,), (want,) = (oracles.onnxruntime(each, optimize=False)(inputs) for each in (to_bytes(result.model), data))
    assert np.array_equal(got, want)
    assert not snugnet.Session(snugnet.load(data)).fallbacks
