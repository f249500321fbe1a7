"""Each operator that TFLite spells differently, from ONNX to TFLite and back, in the outside runtimes."""

import numpy as np
import pytest
from support import oracles
from support.equivalence import kinds
from support.onnx_networks import network, quantised, samples

import snugnet
from snugnet.formats import to_bytes

IMAGE, SIGNAL = (1, 4, 9, 10), (1, 4, 20)
STEM = "a = Conv<pads=[1,1,1,1]>(x, <8,4,3,3>, <8>);"

IMAGE_CASES = {
    "strided_conv": "b = Relu(a); y = Conv<pads=[1,1,1,1], strides=[2,2]>(b, <6,8,3,3>)",
    "grouped_conv": "y = Conv<group=2, dilations=[2,1], pads=[2,0,1,3]>(a, <6,4,3,2>, <6>)",
    "depth_multiplier": 'y = Conv<group=8, auto_pad="SAME_LOWER">(a, <16,1,2,2>)',
    "batch_norm": "b = Relu(a); v = Abs(<8>); y = BatchNormalization(b, <8>, <8>, <8>, v)",
    "transposed_conv": "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(a, <8,3,4,4>, <3>)",
    "cropped_deconv": "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(a, <8,3,3,3>, <3>)",
    "grouped_transposed_conv": "y = ConvTranspose<strides=[2,3], group=2, dilations=[2,1]>(a, <8,3,2,2>)",
    "ceil_max_pool": "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(a)",
    "padded_max_pool": "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)",
    "dilated_max_pool": "y = MaxPool<kernel_shape=[2,3], strides=[1,2], dilations=[2,2], pads=[1,1,1,1]>(a)",
    "volume_max_pool": "b = Reshape(a, [1,2,4,9,10]); c = MaxPool<kernel_shape=[2,1,3], strides=[2,2,2]>(b);"
    "y = Flatten(c)",
    "counting_average": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(a)",
    "padded_average": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)",
    "ceil_average": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,"
    " count_include_pad=1>(a)",
    "overhanging_average": "y = AveragePool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(a)",
    "lopsided_average": "y = AveragePool<kernel_shape=[3,3], pads=[2,0,0,2]>(a)",
    "whole_average": "y = AveragePool<kernel_shape=[9,10]>(a)",
    "classifier": "b = Flatten(a); c = Gemm<transB=1>(b, <5,720>, <5>); y = Softmax(c)",
    "matmul_classifier": "b = Reshape(a, [1,-1]); c = MatMul(b, <720,5>); y = Add(c, <5>)",
    "excitation": "b = GlobalAveragePool(a); c = Conv(b, <8,8,1,1>); d = HardSigmoid(c); y = Mul(a, d)",
    "silu": "b = Sigmoid(a); y = Mul(a, b)",
    "gelu": "b = Div(a, 1.4142135); c = Erf(b); d = Add(c, 1.); e = Mul(a, d); y = Mul(e, 0.5)",
    "erf": "b = Mul(a, 3.); y = Erf(b)",
    "hard_swish": "y = HardSwish(a)",
    "tanh": "y = Tanh(a)",
    "clip": "y = Clip(a, -0.5, 0.75)",
    "leaky_relu": "y = LeakyRelu<alpha=0.1>(a)",
    "prelu": "y = PRelu(a, <8,1,1>)",
    "elu": "y = Elu<alpha=0.5>(a)",
    "softplus": "y = Softplus(a)",
    "maximum": "b = Conv(x, <8,4,1,1>); y = Max(a, b)",
    "concat": "b = Sigmoid(a); y = Concat<axis=1>(a, x, b)",
    "split": "b, c = Split<axis=1>(a, [4,4]); y = Sub(b, c)",
    "channel_softmax": "y = Softmax<axis=1>(a)",
    "row_softmax": "y = Softmax<axis=2>(a)",
    "shuffle": "b = Reshape(a, [1,2,4,9,10]); c = Transpose<perm=[0,2,1,3,4]>(b); y = Reshape(c, [1,8,9,10])",
    "pixel_shuffle": 'y = DepthToSpace<blocksize=2, mode="CRD">(a)',
    "late_pixel_shuffle": 'b = Add(a, a); y = DepthToSpace<blocksize=2, mode="CRD">(b)',
    "nearest": 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(a, , [1.,1.,2.,2.])',
    "odd_nearest": 'y = Resize<nearest_mode="ceil">(a, , [1.,1.,1.5,0.7])',
    "bilinear": 'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(a, , [1.,1.,2.,2.])',
    "fractional_bilinear": 'y = Resize<mode="linear">(a, , [1.,1.,1.5,1.25])',
    "edge_pad": 'y = Pad<mode="edge">(a, [0,0,2,0,0,0,1,3])',
    "reflect_pad": 'y = Pad<mode="reflect">(a, [0,0,2,0,0,0,1,3])',
    "cropping_pad": "y = Pad(a, [0,0,-2,1,0,0,1,-3], 0.5)",
    "border_alone": "y = Pad(a, [0,0,-9,2,0,0,3,-10], 0.5)",
    "idle_dilation": "y = MaxPool<kernel_shape=[1,1], strides=[2,2], dilations=[2,2]>(a)",
    "volume_average": "b = Reshape(a, [1,2,4,9,10]); c = AveragePool<kernel_shape=[3,2,3], strides=[2,2,1],"
    " pads=[1,0,1,1,0,1], count_include_pad=1>(b); d = Flatten(c); e = Flatten(b); y = Concat<axis=1>(d, e)",
    "volume_resize": 'b = Reshape(a, [1,2,4,9,10]); c = Resize<coordinate_transformation_mode="asymmetric",'
    ' nearest_mode="floor">(b, , [1.,1.,2.,2.,2.]); y = Flatten(c)',
    "empty_part": "b = Slice(a, [0], [0], [1]); y = Concat<axis=1>(b, a)",
    "square": "y = Pow(a, 2.)",
    "expanded_gate": "b = GlobalAveragePool(a); c = Flatten(b); d = Gemm(c, <8,8>); e = Reshape(d, [1,8,1,1]);"
    "f = Expand(e, [1,8,9,10]); y = Mul(a, f)",
    "decoder": "b = Flatten(a); c = Gemm<transB=1>(b, <24,720>, <24>); d = Tanh(c); e = Reshape(d, [1,4,2,3]);"
    "y = Conv(e, <3,4,1,2>)",
    "spelt_pixel_shuffle": "b = Reshape(a, [1,2,2,2,9,10]); c = Transpose<perm=[0,1,4,2,5,3]>(b);"
    "d = Reshape(c, [1,2,18,20]); e = Reshape(d, [1,2,9,2,10,2]); f = Transpose<perm=[0,5,1,3,2,4]>(e);"
    "y = Reshape(f, [1,8,9,10])",
    "spelt_depth_to_space": "b = Reshape(a, [1,2,2,2,9,10]); c = Transpose<perm=[0,3,4,1,5,2]>(b);"
    "d = Reshape(c, [1,2,18,20]); e = Reshape(d, [1,2,9,2,10,2]); f = Transpose<perm=[0,3,5,1,2,4]>(e);"
    "y = Reshape(f, [1,8,9,10])",
    "arg_max": "y = ArgMax<axis=1>(a)",
}
SIGNAL_CASES = {
    "causal": "a = Conv<pads=[4,0], dilations=[2]>(x, <4,4,3>, <4>); b = Add(a, x); c = Sigmoid(b);"
    "d = MaxPool<kernel_shape=[2], strides=[2]>(c); y = ConvTranspose<strides=[2]>(d, <4,3,2>)",
    "stretched": 'a = Conv(x, <4,4,3>); y = Resize<mode="linear">(a, , [1.,1.,2.])',
}
CASES = {name: (IMAGE, STEM + body) for name, body in IMAGE_CASES.items()}
CASES |= {name: (SIGNAL, body) for name, body in SIGNAL_CASES.items()}
BEYOND_MICRO = {"gelu", "arg_max", "volume_max_pool"}


def last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1)) if array.ndim > 2 else array


def converted_runs(name, data):
    """The converted model, the original's output, and the output in each runtime, there and back again."""
    (x,) = samples(CASES[name][0])
    (want,) = oracles.onnxruntime(data, optimize=False)([x])
    result = snugnet.convert(snugnet.load(data))
    back = snugnet.convert(result.model).model
    runs = [oracles.litert(to_bytes(result.model)), oracles.onnxruntime(to_bytes(back), optimize=False)]
    runs += [] if name in BEYOND_MICRO else [oracles.micro(to_bytes(result.model))]
    return result, last(want), [run([last(x)])[0] for run in runs]


@pytest.mark.parametrize("name", CASES)
def test_float(name):
    result, want, outputs = converted_runs(name, network(*CASES[name]).SerializeToString())

    assert ("transpose" in kinds(result.model.graph)) == (name == "row_softmax" or name.startswith("volume"))
    for got in outputs:
        np.testing.assert_allclose(got, want, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in CASES if name != "arg_max"])
@pytest.mark.parametrize("signed", [False, True], ids=["uint8", "int8_per_channel"])
def test_quantised(name, signed, tmp_path):
    shape, body = CASES[name]
    every_kind = [node.op_type for node in network(shape, body).graph.node]
    data = quantised(
        network(shape, body), shape, tmp_path, signed=signed, per_channel=signed, op_types_to_quantize=every_kind
    )
    _, want, outputs = converted_runs(name, data)

    step = np.ptp(want) / 255
    for got in outputs:
        assert np.abs(got - want).mean() <= step
        assert np.abs(got - want).max() <= 8 * step


def decibels(want, got):
    return 10 * np.log10(np.square(want).sum() / max(np.square(want - got).sum(), 1e-20))


@pytest.mark.parametrize("name", [name for name in CASES if name != "arg_max"])
def test_our_qdq_keeps_its_values_when_onnx_runtime_fuses_it(name):
    data, (x,) = network(*CASES[name]).SerializeToString(), samples(CASES[name][0])
    (want,) = oracles.onnxruntime(data, optimize=False)([x])
    result = snugnet.quantize(snugnet.load(data), x, ranges="minmax")

    assert decibels(want, oracles.onnxruntime(to_bytes(result.model))([x])[0]) > 28


def test_a_ceil_average_of_open_sizes_keeps_its_values_when_fused():
    data = network((1, 4, "h", "w"), CASES["ceil_average"][1]).SerializeToString()
    (x,) = samples(IMAGE)
    run = oracles.onnxruntime(to_bytes(snugnet.quantize(snugnet.load(data), x, ranges="minmax").model))

    for part in (x, x[:, :, :8, :9].copy()):
        assert decibels(oracles.onnxruntime(data)([part])[0], run([part])[0]) > 28


def sixteen_bit(name, folder, *, symmetric):
    shape, body = CASES[name]
    model = network(shape, body)
    options = {"op_types_to_quantize": [node.op_type for node in model.graph.node], "per_channel": True}
    return quantised(
        model, shape, folder, signed=True, bits=16, extra_options={"ActivationSymmetric": symmetric}, **options
    )


@pytest.mark.parametrize("name", ["strided_conv", "shuffle", "pixel_shuffle", "reflect_pad", "edge_pad"])
def test_symmetric_16_bit_activations(name, tmp_path):
    _, want, outputs = converted_runs(name, sixteen_bit(name, tmp_path, symmetric=True))

    for got in outputs:
        assert np.abs(got - want).max() <= 3 * np.abs(want).max() / 2**15


def test_16_bit_activations_with_a_zero_point_are_refused(tmp_path):
    model = snugnet.load(sixteen_bit("strided_conv", tmp_path, symmetric=False))

    with pytest.raises(snugnet.SnugnetError, match="have the zero point 0"):
        snugnet.convert(model)


def test_an_empty_result_is_refused():
    model = snugnet.load(network(IMAGE, STEM + "y = Slice(a, [0], [0], [2])").SerializeToString())

    with pytest.raises(snugnet.SnugnetError, match="is empty"):
        snugnet.convert(model)
