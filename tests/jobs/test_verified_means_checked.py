"""Large models, opaque operators and the file's own bytes are checked too, and what is not checked is said."""

import numpy as np
import pytest
from support.onnx_files import normal, onnx_bytes
from support.shared import model_path

import snugnet
from snugnet import formats
from snugnet.errors import VerificationError
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.jobs.convert import smaller
from snugnet.verification.rewrites import verify_rewrite

WIDE = """
    x = input : i8[1,4001,6000,3] q(0.5, -3)
    w = const random(seed=1) : i8[16,3,3,3] q(0.01, 0)
    b = const random(seed=2) : i32[16] q(0.005, 0)
    {}
    return y
"""
PADDED = "p = pad x widths=((0,0),(1,1),(0,1),(0,0)) fill={}\ny = conv p w b strides=(2,2) : q(2.0, 2)"


def wide(body):
    return Model(parse(WIDE.format(body)), "tflite")


def test_a_large_region_is_checked_at_a_smaller_size():
    report = snugnet.optimize(wide(PADDED.format(-3))).report
    assert report.after.pads == 0 and report.verification.agrees and not report.verification.unchecked
    assert "at a smaller size" in report.verification.checked


def test_a_wrong_large_region_is_found():
    with pytest.raises(VerificationError, match="'y' differs"):
        verify_rewrite(wide(PADDED.format(100)), wide("y = conv x w b strides=(2,2) padding=same_upper : q(2.0, 2)"))


def test_nothing_checked_is_no_agreement():
    text = "g (float[N,4] x) => (float[N,4] y) { a = some.Custom(x)  c = Mul(a, k)  y = Neg(c) }"
    original = snugnet.load(onnx_bytes(text, domains=["some"], k=np.float32(2)))
    edited = original.copy()
    edited.graph.ops[-1].function = "abs"
    verdict = verify_rewrite(original, edited)

    assert not verdict and verdict.to_json()["agrees"] is None and str(verdict).startswith("Not verified")
    assert verdict.warnings == ("the region that ends in 'y' could not be verified",)


def test_a_right_rewrite_beside_loops_is_not_rejected():
    assert snugnet.optimize(
        snugnet.load(model_path("field/keras_ocr_captcha_bilstm_hybrid.tflite"))
    ).report.verification


@pytest.mark.parametrize(("written", "cause"), [("y = tanh x", "reads back"), (None, "would not load again")])
def test_a_fault_of_the_writer_is_found(written, cause, monkeypatch):
    def model(body):
        return Model(parse(f"x = input : f32[4]\n{body}\nreturn y"), "tflite")

    data = formats.to_bytes(model(written)) if written else formats.to_bytes(model("y = relu x"))[:40]
    monkeypatch.setattr(formats, "to_bytes", lambda model: data)
    with pytest.raises(VerificationError, match=cause):
        snugnet.optimize(model("y = relu x"))


def test_a_large_conversion_is_checked_at_a_smaller_size():
    text = "g (float[1,96,1081,1920] x) => (float[1,96,1081,1920] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    report = snugnet.convert(snugnet.load(onnx_bytes(text, w=normal(96, 96, 3, 3)))).report
    assert report.measurement.smaller_inputs == ((1, 96, 121, 64),) and "smaller size [1,96,121,64]" in str(report)


def test_a_conversion_that_cannot_be_checked_is_warned_of(monkeypatch):
    monkeypatch.setattr(smaller, "_QUICK_MACS", 1)
    monkeypatch.setattr(smaller, "MOST_MACS", 1)
    report = snugnet.convert(
        snugnet.load(onnx_bytes("g (float[1,4] x) => (float[1,4] y) { y = MatMul(x, w) }", w=normal(4, 4)))
    ).report
    assert "not verified" in report.warnings[0] and "Warning: the conversion is not verified" in str(report)
