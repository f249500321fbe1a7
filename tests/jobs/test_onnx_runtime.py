"""ONNX files are right in ONNX Runtime, by default and with its exact setting, or come with a warning."""

import numpy as np
import onnx
import pytest
from support import oracles
from support.cli import refusal, succeeds
from support.onnx_files import checked, normal, onnx_bytes, op_types

import snugnet
from snugnet import consumers, reference
from snugnet.errors import InputError, UnsupportedError
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse

RUNTIMES = (oracles.plain_onnxruntime, oracles.precise_onnxruntime)
SHARING = """g (float[1,4] x) => (float[1,4] y) {
    u = DequantizeLinear(w, s, z)  SECOND  a = MatMul(x, u)  y = MatMul(a, t) }"""


def assert_right_in_both(result, x, steps=1):
    data = to_bytes(result.model)
    graph = snugnet.load(data).graph
    [want], last = reference.evaluate(graph, [x]), graph.outputs[0].producer
    step = last.input.q.scale if last.kind == "dequantize" else 1e-5
    assert not result.report.warnings
    for runtime in RUNTIMES:
        assert np.abs(runtime(data)([x])[0] - want).max() <= 1.01 * steps * step


@pytest.mark.parametrize("opset", [13, 20, 21, 23])
@pytest.mark.parametrize("batch", [1, "N"])
def test_a_linear_layer_on_a_sequence(opset, batch):
    text = f"g (float[{batch},12,16] x) => (float[{batch},12,8] y) {{ a = MatMul(x, w)  y = Add(a, b) }}"
    model = snugnet.load(onnx_bytes(text, opset=opset, ir_version=10, w=normal(16, 8), b=normal(8)))
    assert_right_in_both(snugnet.quantize(model, normal(4, 12, 16)), normal(1, 12, 16))


def test_a_product_of_two_activations_does_not_saturate():
    text = "g (float[1,8,32] x) => (float[1,8,8] y) { t = Transpose<perm=[0,2,1]>(x)  y = MatMul(x, t) }"
    x = np.sign(normal(1, 8, 32))
    assert_right_in_both(snugnet.quantize(snugnet.load(onnx_bytes(text)), x), x)


def test_a_pool_that_leaves_out_a_window():
    text = """g (float[1,2,6,6] x) => (float[1,2,3,?] y) {
        p = MaxPool<ceil_mode=1, kernel_shape=[2,2], strides=[2,2], pads=[0,0,0,1]>(x)
        y = LayerNormalization(p, w, w) }"""
    model = snugnet.load(onnx_bytes(text, w=np.float32([1, 2, 3])))
    assert "one window more" in consumers.warnings(model)[0]
    assert_right_in_both(snugnet.quantize(model, normal(4, 2, 6, 6)), normal(1, 2, 6, 6), steps=4)


@pytest.mark.parametrize(
    "second", ["t = DequantizeLinear(v, s, z)", "t = DequantizeLinear(w, s, z)", "t = Identity(u)"]
)
def test_optimize_separates_what_int8_constants_share(second):
    w = np.random.default_rng(0).integers(-127, 128, (4, 4), np.int8)
    model = snugnet.load(onnx_bytes(SHARING.replace("SECOND", second), w=w, v=w, s=np.float32(0.01), z=np.int8(0)))
    data = to_bytes(snugnet.optimize(model).model)
    oracles.assert_agree(oracles.precise_onnxruntime(data)([x := normal(1, 4)]), [x @ w @ w / np.float32(1e4)])


@pytest.mark.parametrize(
    "text",
    [
        "x = input : i16[1,2,2,4] q(0.5, 0)\ny = depth_to_space x block=2",
        "x = input : i16[1,2,2,4]\ny = space_to_depth x block=2",
        "x = input : i16[1,2,2,4] q(0.5, 0)\ny = pad x widths=((0,0),(1,1),(1,1),(0,0))",
        "x = input : i16[1,2,2,4]\ny = maximum x x",
        "x = input : i8[1,2,2,4] q(0.5, 3)\ny = relu6 x : q(0.1, -128)",
    ],
)
def test_types_for_which_it_has_no_kernel(text):
    model = Model(parse(f"{text}\nreturn y"), "tflite")
    x = np.arange(-8, 8).reshape(1, 2, 2, 4).astype(model.graph.inputs[0].dtype)
    for runtime in RUNTIMES:
        oracles.assert_agree(runtime(to_bytes(snugnet.convert(model).model))([x]), reference.evaluate(model.graph, [x]))


def test_what_has_no_equal_form_is_warned_of():
    model = snugnet.load(onnx_bytes("g (double[4] x) => (double[4] y) { y = Elu(x) }"))
    assert snugnet.optimize(model).report.warnings == ("elu 'y': ONNX Runtime has no kernel for it in float64",)


@pytest.mark.parametrize("opset", [11, 13, 17, 22])
def test_an_onnx_model_takes_another_opset(opset, tmp_path):
    text = """g (float[N,3,4] x) => (float[N,3] y) {
        a = LayerNormalization(x, w)  b = Gelu(a)  y = ReduceMean<keepdims=0>(b, axes) }"""
    data, x = onnx_bytes(text, opset=20, ir_version=9, w=normal(4), axes=[2]), normal(2, 3, 4)
    (tmp_path / "in.onnx").write_bytes(data)
    succeeds("convert", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--opset", opset)
    written = (tmp_path / "out.onnx").read_bytes()

    assert [entry.version for entry in checked(written).opset_import] == [opset]
    oracles.assert_agree(oracles.plain_onnxruntime(written)([x]), oracles.plain_onnxruntime(data)([x]))


def test_an_opset_that_cannot_serve_is_refused(tmp_path):
    model = snugnet.load(onnx_bytes("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }"))
    with pytest.raises(UnsupportedError, match=r"softmax 'y'.*opset 13"):
        snugnet.convert(model, format="onnx", opset=11)
    with pytest.raises(InputError, match="from 7 to"):
        snugnet.convert(model, format="onnx", opset=99)
    snugnet.save(model, tmp_path / "m.onnx")
    assert "only to an ONNX" in refusal("convert", tmp_path / "m.onnx", "-o", tmp_path / "m.tflite", "--opset", 13)


def dynamically_quantised(convolution, value="z"):
    text = f"""g (float[1,2,7,6] x) => (float[1,3,?,?] y) {{
        q, s, z = DynamicQuantizeLinear(x)  n = Neg(x)  r, t, other = DynamicQuantizeLinear(n)
        p = Pad(q, pads, {value})  c = {convolution}  y = Cast<to=1>(c) }}"""
    w = np.random.default_rng(0).integers(0, 256, (3, 2, 3, 3), np.uint8)
    constants = {"ws": np.float32(0.004), "wz": np.uint8(120), "ys": np.float32(0.05)}
    return onnx_bytes(text, pads=[0, 0, 1, 0, 0, 0, 2, 1], w=w, **constants)


@pytest.mark.parametrize(
    "convolution",
    [
        "ConvInteger(p, w, z, wz)",
        "ConvInteger<pads=[1,0,0,1], strides=[2,1]>(p, w, z)",
        "QLinearConv(p, s, z, w, ws, wz, ys, wz)",
    ],
)
def test_a_pad_with_the_computed_zero_point_folds(convolution):
    data, x = dynamically_quantised(convolution), [normal(1, 2, 7, 6)]
    result = snugnet.optimize(snugnet.load(data))
    written = to_bytes(result.model)

    assert "Pad" not in op_types(onnx.load_from_string(written).graph)
    assert result.report.verification.agrees and not result.report.verification.unchecked
    np.testing.assert_array_equal(oracles.onnxruntime(written)(x), oracles.onnxruntime(data)(x))


def test_a_pad_with_another_computed_value_stays():
    [kept] = snugnet.optimize(snugnet.load(dynamically_quantised("ConvInteger(p, w, z)", "other"))).report.kept
    assert "is not the zero point of" in kept.reason
