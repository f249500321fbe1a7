"""What is recorded of Vela is what it does, and `optimize` steers round it."""

from collections import Counter

import numpy as np
import pytest
from support import oracles
from support.equivalence import noise_for
from support.shared import model_path

import snugnet
from snugnet.errors import VerificationError
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse
from snugnet.targets.ethos_u.vela import compile_in_vela

pytest.importorskip("ethosu")
U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"
UINT8 = "x = input : u8[1,32,32,3] q(0.03, 137)"
PRELU = f"{UINT8}; a = const [100,60,213] : u8[1,1,3] q(0.004, 128); y = prelu x a : q(0.05, 130)"
ARG_MAX = "x = input : {}[1,16] q(0.1, 3); a = dequantize x : f32; y = arg_max a axis=1 : i32"


def model_of(lines):
    return snugnet.load(to_bytes(Model(parse(f"{lines}; return y".replace("; ", "\n")), "tflite")))


def assert_equal_outputs(model, other):
    inputs = noise_for(model.graph)
    np.testing.assert_array_equal(*(oracles.litert(to_bytes(each))(inputs) for each in (model, other)))


@pytest.mark.parametrize("target", [U55, U65])
@pytest.mark.parametrize(
    "lines",
    [
        "y = transpose x order=(0,3,1,2)",
        "y = space_to_depth x block=2",
        "w = const random(seed=1) : u8[32,16,16,3] q(0.0006, 118); y = conv x w strides=(16,16) : q(0.04, 143)",
    ],
)
def test_no_uint8_transpose_is_left_or_made(lines, target):
    model = model_of(f"{UINT8}; {lines}")
    result = snugnet.optimize(model, target=target, require_npu=True).model

    assert not [op for op in result.graph if op.kind == "transpose" and op.input.dtype == np.uint8]
    assert_equal_outputs(model, result)


def test_a_uint8_transpose_is_a_fault_before_the_u85():
    model = model_of(f"{UINT8}; y = transpose x order=(0,3,1,2)")

    assert not snugnet.report(model, target=U85, require_npu=True).warnings
    with pytest.raises(VerificationError, match="clamps a uint8 transpose"):
        snugnet.report(model, target=U55, require_npu=True)


@pytest.mark.parametrize(
    ("lines", "target", "warning"),
    [
        (PRELU, U85, "crashes on a uint8 PReLU"),
        (ARG_MAX.format("i8"), U55, "this arg max is not 8 bits wide"),
        (ARG_MAX.format("u8"), U85, "this arg max is not 8 bits wide"),
        ("x = input : i8[2,3,2,3] q(0.1, 3); y = arg_max x axis=3 : i32", U55, "arg-max of more than one image"),
    ],
)
def test_what_vela_fails_on_is_warned_of_and_rewritten(lines, target, warning):
    model = model_of(lines)
    result = snugnet.optimize(model, target=target).model

    assert warning in snugnet.report(model, target=target).warnings[0]
    assert compile_in_vela(to_bytes(model), target) is None
    assert compile_in_vela(to_bytes(result), target).cpu_operators == ()
    assert_equal_outputs(model, result)


def test_a_bool_output_is_warned_of():
    model = model_of("x = input : f32[4]; y = less x x : bool")

    assert compile_in_vela(to_bytes(model), U55) is None
    assert "tensor 'y': Vela crashes" in str(snugnet.optimize(model, target=U55).report)
    assert not snugnet.report(model, target=U85).warnings


def test_a_reshape_of_wide_indices_is_warned_of_and_rewritten():
    model = model_of("x = input : i8[1,4,4,4] q(0.1, 3); a = arg_max x axis=3 : i64; y = reshape a shape=(16)")

    assert "TFLite Micro then refuses the file" in snugnet.report(model, target=U55).warnings[0]
    assert not snugnet.optimize(model, target=U55, require_npu=True).report.npu.warnings


@pytest.mark.parametrize("name", ["esphome_vad_v2_int8", "tflm_kws_svdf_scrambled_int8"])
def test_variables_and_wide_zero_points_are_placed_as_vela_does(name):
    path = model_path(f"field/{name}.tflite")
    report, compiled = snugnet.report(snugnet.load(path), target=U85), compile_in_vela(path.read_bytes(), U85)

    assert Counter(op.type for op in report.operators if op.placement == "cpu") == Counter(compiled.cpu_operators)
    assert 0.5 < report.cycles / compiled.cycles < 2


@pytest.mark.parametrize("name", ["tflm_mnist_lstm_f32", "keras_ocr_captcha_bilstm_hybrid"])
def test_real_models_that_vela_refuses_are_warned_of(name):
    path = model_path(f"field/{name}.tflite")

    assert compile_in_vela(path.read_bytes(), U55) is None
    assert "Vela refuses the whole model" in snugnet.report(snugnet.load(path), target=U55).warnings[0]


def test_an_estimate_that_would_leave_out_an_lstm_is_absent_with_the_reason():
    model = snugnet.load(model_path("field/tflm_mnist_lstm_int8.tflite"))
    report, summary = snugnet.report(model, target=U55), snugnet.optimize(model, target=U55).report

    assert report.cycles is summary.npu.after.cycles is None
    assert all("the cost of UNIDIRECTIONAL_SEQUENCE_LSTM" in str(each) for each in (report, summary))
