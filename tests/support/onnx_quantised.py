"""Seeded ONNX models of one quantised operator, in the QDQ and the QOperator forms."""

from functools import partial

import numpy as np
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"


class Builder:
    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, np.dtype(dtype)
        self.nodes, self.constants, self.entries, self.feeds = [], [], [], []

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def noise(self, shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.rng.integers(limits.min, limits.max + 1, shape).astype(limits.dtype)

    def constant(self, data):
        self.constants.append(numpy_helper.from_array(np.asarray(data), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def parameters(self, scale=None, zero_point=None):
        scale = np.float32(self.rng.uniform(0.02, 0.06) if scale is None else scale)
        middle = 128 if self.dtype == np.uint8 else 0
        zero_point = middle + self.between(-60, 60) if zero_point is None else zero_point
        return self.constant(scale), self.constant(self.dtype.type(zero_point))

    def input(self, *shape):
        """The names of a tensor, its scale and its zero point."""
        self.feeds.append(self.noise(shape))
        code = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.entries.append(helper.make_tensor_value_info(f"x{len(self.feeds)}", code, shape))
        return self.entries[-1].name, *self.parameters(0.04)

    def weights(self, shape, axis, per_channel=True):
        """Names as for an input, and the scales. Unsigned weights have a zero point."""
        unsigned = self.dtype == np.uint8 and self.rng.random() < 0.4
        count = (shape[axis],) if per_channel and not unsigned and self.rng.random() < 0.7 else ()
        scales = self.rng.uniform(0.005, 0.01, count).astype(np.float32)
        zero_points = np.full(count, self.between(110, 140), np.uint8) if unsigned else np.zeros(count, np.int8)
        return [self.constant(data) for data in (self.noise(shape, zero_points.dtype), scales, zero_points)], scales

    def node(self, op_type, *inputs, domain=None, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [f"t{len(self.nodes)}"], domain=domain, **attributes))
        return self.nodes[-1].output[0]

    def real(self, operand, **attributes):
        return self.node("DequantizeLinear", *operand, **attributes)

    def bias(self, count, weight_scales):
        scales = np.float32(0.04) * weight_scales
        arrays = self.rng.integers(-9000, 9000, count, np.int32), scales, np.zeros(scales.shape, np.int32)
        return [self.constant(data) for data in arrays]

    def finish(self):
        output = helper.make_empty_tensor_value_info(self.nodes[-1].output[0])
        graph = helper.make_graph(self.nodes, "case", self.entries, [output], self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString(), self.feeds


def _convolution(b, form):
    rank = b.between(1, 3)
    groups, depth, each = [(1, b.between(1, 20), b.between(1, 35)), (b.between(2, 35), 1, 1), (2, 3, 5)][
        b.between(0, 2)
    ]
    kernel, dilations = b.sizes(rank, 1, 3), b.sizes(rank, 1, 2)
    x = b.input(b.between(1, 2), groups * depth, *b.sizes(rank, 5, 8))
    w, scales = b.weights((groups * each, depth, *kernel), 0)
    window = {"strides": b.sizes(rank, 1, 2), "dilations": dilations, "pads": b.sizes(2 * rank, 0, 2), "group": groups}
    bias, result = b.bias(groups * each, scales), b.parameters(0.05 * np.sqrt(depth * np.prod(kernel)))
    if form == "qdq":
        b.node("QuantizeLinear", b.node("Conv", b.real(x), b.real(w, axis=0), b.real(bias, axis=0), **window), *result)
    elif form == "linear":
        b.node("QLinearConv", *x, *w, *result, bias[0], **window)
    else:
        b.node("ConvInteger", x[0], w[0], x[2], "" if scales.ndim else w[2], **window)


def _product(b, form):
    depth, units = b.between(1, 70), b.between(1, 40)
    x = b.input(*b.sizes(b.between(1, 2), 1, 4), depth)
    (w, _), result = b.weights((depth, units), 1), b.parameters(0.05 * np.sqrt(depth))
    if form == "qdq":
        b.node("QuantizeLinear", b.node("MatMul", b.real(x), b.real(w, axis=1)), *result)
    elif form == "linear":
        b.node("QLinearMatMul", *x, *w, *result)
    else:
        b.node("MatMulInteger", x[0], w[0], x[2], w[2])


def _gemm(b, form):
    depth, units, by_rows = b.between(1, 70), b.between(1, 40), b.between(0, 1)
    x = b.input(b.between(1, 5), depth)
    w, scales = b.weights((units, depth) if by_rows else (depth, units), 1 - by_rows)
    bias, result = b.bias(units, scales), b.parameters(0.05 * np.sqrt(depth))
    if form == "qdq":
        operands = b.real(x), b.real(w, axis=1 - by_rows), b.real(bias, axis=0)
        b.node("QuantizeLinear", b.node("Gemm", *operands, transB=by_rows), *result)
    else:
        b.node("QGemm", *x, *w, bias[0], *result, transB=by_rows, domain=MICROSOFT)


def _apply(b, form, op_type, operands, result, **attributes):
    if form == "qdq":
        b.node("QuantizeLinear", b.node(op_type, *map(b.real, operands), **attributes), *result)
        return
    given = [name for operand in operands for name in operand]
    inputs = [*result, *given] if op_type == "Concat" else [*given, *result]
    extra = {"opset": 13} if op_type == "Softmax" else {}
    b.node(f"QLinear{op_type}", *inputs, domain=MICROSOFT, **attributes, **extra)


def _image(b):
    return b.input(b.between(1, 2), b.between(1, 35), *b.sizes(2, 4, 9))


def _binary(b, form, op_type):
    x = _image(b)
    shape = b.feeds[0].shape
    other = b.input(*(shape if b.between(0, 1) else (1, shape[1], 1, 1)))
    _apply(b, form, op_type, [x, other], b.parameters(0.15))


def _unary(b, form, op_type, scale=None, **attributes):
    _apply(b, form, op_type, [_image(b)], b.parameters(scale), **attributes)


def _softmax(b, form):
    result = b.parameters(1 / 256, np.iinfo(b.dtype).min)
    _apply(b, form, "Softmax", [b.input(b.between(1, 4), b.between(2, 50))], result, axis=-1)


def _pool(b, form, op_type):
    x = _image(b)
    window = {"kernel_shape": b.sizes(2, 2, 3), "strides": b.sizes(2, 1, 2), "pads": b.sizes(4, 0, 1)}
    if op_type == "MaxPool":
        _apply(b, form, op_type, [x], x[1:], ceil_mode=b.between(0, 1), **window)
    else:
        _apply(b, form, op_type, [x], b.parameters(), count_include_pad=b.between(0, 1), **window)


def _concat(b, form):
    height, width = b.sizes(2, 1, 6)
    operands = [b.input(1, b.between(1, 20), height, width) for _ in range(b.between(2, 3))]
    _apply(b, form, "Concat", operands, b.parameters(), axis=1)


def _pad(b, form):
    x, amounts = _image(b), b.constant(np.array([0, *b.sizes(3, 0, 3), 0, *b.sizes(3, 0, 3)]))
    mode = ["constant", "reflect", "edge"][b.between(0, 2)]
    if mode == "reflect":
        amounts = b.constant(np.array([0, 0, *b.sizes(2, 0, 3), 0, 0, *b.sizes(2, 0, 3)]))
    b.node("QuantizeLinear", b.node("Pad", b.real(x), amounts, mode=mode), *x[1:])


def _resize(b, form, mode):
    x, scales = _image(b), b.constant(np.float32([1, 1, *b.sizes(2, 1, 3)]))
    b.node("QuantizeLinear", b.node("Resize", b.real(x), "", scales, mode=mode), *x[1:])


def _conv_transpose(b, form):
    depth, count = b.sizes(2, 1, 20)
    x, (w, scales) = b.input(1, depth, *b.sizes(2, 3, 6)), b.weights((depth, count, *b.sizes(2, 2, 4)), 1)
    operands = b.real(x), b.real(w, axis=1), b.real(b.bias(count, scales), axis=0)
    real = b.node("ConvTranspose", *operands, strides=[2, 2], pads=b.sizes(4, 0, 1), output_padding=b.sizes(2, 0, 1))
    b.node("QuantizeLinear", real, *b.parameters(0.1 * np.sqrt(depth)))


def _table(forms, **builders):
    return {f"{name}_{form}": partial(build, form=form) for name, build in builders.items() for form in forms}


EXACT = {
    **_table(["qdq", "linear", "integer"], conv=_convolution, matmul=_product),
    **_table(["qdq", "linear"], gemm=_gemm),
    **_table(["qdq"], max_pool=partial(_pool, op_type="MaxPool"), pad=_pad, nearest=partial(_resize, mode="nearest")),
}
"""The cases that must give ONNX Runtime's bits."""
WITHIN_A_STEP = {
    **_table(
        ["qdq", "linear"],
        add=partial(_binary, op_type="Add"),
        mul=partial(_binary, op_type="Mul"),
        sigmoid=partial(_unary, op_type="Sigmoid", scale=1 / 200),
        leaky_relu=partial(_unary, op_type="LeakyRelu", alpha=0.2),
        global_average_pool=partial(_unary, op_type="GlobalAveragePool"),
        average_pool=partial(_pool, op_type="AveragePool"),
        softmax=_softmax,
        concat=_concat,
    ),
    # ONNX Runtime has no integer kernel for a transposed convolution, and sums it in float.
    **_table(["qdq"], conv_transpose=_conv_transpose, bilinear=partial(_resize, mode="linear")),
}
CASES = EXACT | WITHIN_A_STEP


def quantised_case(name, seed):
    """A model's bytes and inputs for it. Odd seeds are int8 and even ones uint8."""
    builder = Builder(np.random.default_rng([seed, *name.encode()]), np.int8 if seed % 2 else np.uint8)
    CASES[name](builder)
    return builder.finish()


def assert_within_steps(found, expected, steps, note=""):
    for array, wanted in zip(found, expected, strict=True):
        assert (array.dtype, array.shape) == (wanted.dtype, wanted.shape), note
        assert np.abs(array.astype(np.float64) - wanted).max(initial=0) <= steps, note
