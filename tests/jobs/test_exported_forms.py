"""What Keras and quantisation-aware training export becomes plain integer layers."""

import numpy as np
from support import oracles
from support.onnx_files import normal, onnx_bytes

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import Model
from snugnet.ir.text import parse


def kinds(model):
    return [op.kind for op in model.graph]


def test_a_causal_convolution_with_an_open_batch_becomes_dilated():
    graph = parse("""
        x = input : f32[1?,12,4]
        w = const random(seed=1) : f32[8,1,3,4]
        b = const random(seed=2) : f32[8]
        dealt = space_to_batch x blocks=(2) padding=((4,0))
        rows = unsqueeze dealt axes=(1)
        summed = conv rows w b
        flat = reshape summed shape=(-1,6,8)
        y = batch_to_space flat blocks=(2) crops=((0,0))
        return y
    """)
    data, x = to_bytes(Model(graph, "tflite")), [normal(1, 12, 4)]
    result = snugnet.optimize(snugnet.load(data)).model

    assert kinds(result) == ["pad", "unsqueeze", "conv", "squeeze"]
    oracles.assert_agree(oracles.micro(to_bytes(result))(x), oracles.litert(data)(x))


def test_a_batch_norm_goes_into_the_scales_of_fake_quantised_weights():
    text = """g (float[1,3,5,5] x) => (float[1,4,5,5] y) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        wq = QuantizeLinear(w, ws, wz)  wd = DequantizeLinear(wq, ws, wz)
        c = Conv(d, wd)  n = BatchNormalization(c, gain, offset, offset, variance)
        r = QuantizeLinear(n, s, z)  y = DequantizeLinear(r, s, z) }"""
    scales = {"s": np.float32(0.05), "z": np.uint8(128), "ws": np.float32(0.03), "wz": np.int8(0)}
    statistics = {"gain": np.float32([1, -0.5, 0, 2]), "offset": normal(4), "variance": np.float32([1, 2, 3, 4])}
    data, x = onnx_bytes(text, w=normal(4, 3, 1, 1), **scales, **statistics), [normal(1, 3, 5, 5)]
    result = snugnet.convert(snugnet.load(data), keep_io_layout=True)

    assert not result.report.float_reasons and "batch_norm" not in kinds(result.model)
    [got], [want] = oracles.micro(to_bytes(result.model))(x), oracles.onnxruntime(data, optimize=False)(x)
    assert np.abs(got - want).max() < 0.051


def test_a_result_that_is_joined_to_the_input_stays_int8():
    text = "g (float[1,2,6,6] x) => (float[1,2,6,12] y) { a = Conv(x, w)  y = Concat<axis=3>(x, a) }"
    result = snugnet.quantize(snugnet.load(onnx_bytes(text, w=normal(2, 2, 1, 1))), normal(4, 2, 6, 6), format="tflite")
    assert not result.report.quantization.float_operators
