"""Verification must find what is wrong, pass what is right, and say what it looked at."""

import json

import numpy as np
import pytest
from support.cli import refusal, succeeds
from support.onnx_networks import network
from support.shared import model_path

import snugnet
from snugnet.errors import InputError, UnsupportedError, VerificationError
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.verification import rewrites
from snugnet.verification.rewrites import verify_rewrite
from snugnet.verification.verdict import mismatch

NETWORK = """
    x = input : i8[1,8,8,2] q(0.5, -3)
    w = const random(seed=1) : i8[2,3,3,2] q(0.01, 0)
    b = const [0,0] : i32[2] q(0.005, 0)
    first = relu x
    second = conv first w b : q(2.0, 2)
    y = relu second
    return y
"""
OPAQUE = """
    x = input : f32[1,8,8,2]
    w = const random(seed=1) : f32[2,3,3,2]
    a = opaque x type_name="CUSTOM:Mine" : f32[1,8,8,2]
    b = conv a w activation=relu
    p = pad b widths=((0,0),(1,1),(1,1),(0,0))
    y = max_pool p window=(3,3)
    return y
"""


def model(text, format="tflite"):
    return Model(parse(text), format)


def biased():
    return model(NETWORK.replace("[0,0]", "[0,900]"))


@pytest.mark.parametrize("runtime", [None, "litert", "micro"])
def test_first_differing_tensor_is_named(runtime):
    if runtime:
        pytest.importorskip({"litert": "ai_edge_litert", "micro": "tflite_micro"}[runtime])
    assert "bit for bit" in snugnet.verify(model(NETWORK), model(NETWORK), runtime=runtime).checked
    assert snugnet.verify(model(NETWORK), biased(), runtime=runtime).difference.tensor == "second"


def test_a_constant_output_does_not_hide_an_inner_difference():
    texts = [
        text.replace("y = relu second", "y = sub second second")
        for text in (NETWORK, NETWORK.replace("[0,0]", "[0,900]"))
    ]
    assert snugnet.verify(*map(model, texts)).difference.tensor == "second"


def test_own_inputs_find_what_noise_does_not():
    plain, clipped = (model(f"x = input : f32[1,4]\n y = {name} x\n return y") for name in ("relu", "relu6"))
    assert snugnet.verify(plain, clipped)
    assert not snugnet.verify(plain, clipped, input=np.full((1, 4), 7, np.float32))


def test_open_sizes_are_tried_even_and_odd():
    text = """
        x = input : f32[1,H,W,1]
        w = const random(seed=1) : f32[1,3,3,1]
        y = conv x w strides=(2,2) PADS
        return y
    """
    same, fixed = (model(text.replace("PADS", f"padding={pads}")) for pads in ("same_upper", "((0,1),(0,1))"))
    assert snugnet.verify(same, fixed, runs=1) and not snugnet.verify(same, fixed)


def test_open_channels_are_those_that_the_convolution_needs():
    text = OPAQUE.replace("x = input : f32[1,8,8,2]", "x = input : f32[?,?,?,?]")
    opened = model(text.replace('opaque x type_name="CUSTOM:Mine" : f32[1,8,8,2]', "neg x"))
    assert snugnet.optimize(opened).report.verification.checked.startswith("the whole model")


def test_another_interface_is_a_difference():
    assert snugnet.verify(model(NETWORK), model(NETWORK.replace("q(0.5, -3)", "q(0.5, 0)"))).difference.tensor == "x"
    assert (
        "only one"
        in snugnet.verify(model(NETWORK), model(NETWORK.replace("return y", "return y, first"))).difference.detail
    )


@pytest.mark.parametrize(
    ("want", "got", "equal"),
    [
        ([1.0, 0.0], [1.00005, 0.00005], True),
        ([1.0, 0.0], [1.0, 0.001], False),
        ([1e-9, 2e-9], [1e-9, 3e-9], False),
        ([np.nan, np.inf, -0.0], [np.nan, np.inf, 0.0], True),
        ([np.inf, 1.0], [np.inf, 2.0], False),
        ([np.nan, 1.0], [0.0, 1.0], False),
        ([2**60], [2**60 + 1], False),
    ],
)
def test_tolerance(want, got, equal):
    assert (mismatch(np.array(want), np.array(got), 1e-4) is None) == equal


@pytest.mark.parametrize(
    "options", [{"runs": 0}, {"seed": -1}, {"tolerance": float("nan")}, {"runtime": "onnxruntime"}]
)
def test_bad_options(options):
    with pytest.raises(InputError):
        snugnet.verify(model(NETWORK), model(NETWORK), **options)


def test_models_are_compared_around_an_operator_that_both_have():
    def load(order=2, before=1, after=1):
        body = f"""a = Mul(x, {before}.0); b = LpPool<kernel_shape=[2,2], p={order}>(a); c = Mul(b, {after}.0);
            p = Pad(c, [0,0,1,1,0,0,1,1]); y = Conv(p, <2,2,3,3>)"""
        return snugnet.load(network((1, 2, 4, 4), body).SerializeToString())

    verdict = snugnet.verify(load(), snugnet.optimize(load()).model, input=np.ones((3, 2, 4, 4), np.float32))
    assert verdict and "LpPool 'b'" in verdict.checked
    assert snugnet.verify(load(), load(before=2)).difference.tensor == "a"
    assert snugnet.verify(load(), load(after=2)).difference.tensor == "c"
    with pytest.raises(UnsupportedError, match=r"LpPool.*not the same in both.*--with"):
        snugnet.verify(load(), load(order=1))


@pytest.mark.parametrize("name", ["tflm_audio_preprocessor", "tflm_dtln_lstm_int8"])
def test_real_models_with_operators_that_cannot_run(name):
    original = snugnet.load(model_path(f"{name}.tflite"))
    assert snugnet.verify(original, snugnet.load(to_bytes(snugnet.optimize(original).model)), runs=1)


def test_operator_of_unknown_settings_stops_verify_but_not_the_check_of_a_rewrite():
    with pytest.raises(UnsupportedError, match=r"CUSTOM:Mine.*--with"):
        snugnet.verify(model(OPAQUE), model(OPAQUE))
    report = snugnet.optimize(model(OPAQUE)).report
    assert report.after.pads == 0
    assert report.verification.checked.startswith("1 of 1 rewritten region")
    assert "CUSTOM:Mine" in report.verification.checked


def test_wrong_rewrite_behind_an_opaque_operator_is_caught():
    original = model(OPAQUE.replace(" activation=relu", ""))
    wrong = original.copy()
    *_, pad, pool = wrong.graph.ops
    wrong.graph.set_inputs(pool, pad.inputs)
    wrong.graph.remove(pad)
    pool.padding = ((1, 1), (1, 1))
    with pytest.raises(VerificationError, match="tensor 'y' differs"):
        verify_rewrite(original, wrong)


def test_region_that_cannot_be_fed_is_reported():
    text = OPAQUE.replace('Mine" : f32[1,8,8,2]', 'Mine" : f32[...]')
    assert snugnet.optimize(model(text)).report.verification.unchecked == ("the region that ends in 'y'",)


def test_large_model_is_checked_by_regions(monkeypatch):
    monkeypatch.setattr(rewrites, "_MOST_MACS", 100)
    checked = snugnet.optimize(
        model(OPAQUE.replace('opaque x type_name="CUSTOM:Mine"', "neg x"))
    ).report.verification.checked
    assert checked.startswith("1 of 1") and checked.endswith("it is too large")


def test_command(tmp_path):
    a, b, x = tmp_path / "a.tflite", tmp_path / "b.tflite", tmp_path / "x.npy"
    snugnet.save(model(NETWORK), a)
    snugnet.save(biased(), b)
    np.save(x, np.zeros((5, 8, 8, 2), np.int8))

    assert "5 runs on your inputs" in succeeds("verify", a, a, "--input", x)
    assert json.loads(succeeds("verify", a, a, "--json"))["agrees"] is True
    assert "tensor 'second' differs" in refusal("verify", a, b, status=1)
    assert "cannot read" in refusal("verify", a, tmp_path / "absent.tflite")
