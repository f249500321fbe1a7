"""Seeded random CNNs with pads, branches and odd shapes: int8 TFLite models, and QDQ ONNX models.

The ONNX models have powers of two for scales, which makes their float arithmetic exact in any order. Operators that
are inexact even so come only last. A runtime must therefore match on the first output, and within a step on the second.
"""

import math

import numpy as np

from snugnet.formats import to_bytes
from snugnet.ir import Graph, Model, Quant, TensorType, Value, ops, validate
from snugnet.ir.ops import Activation, Rounding, Same, WeightLayout
from snugnet.ir.ops.window import same_pads

_MOST_CELLS = 20_000


def random_model(seed, format):
    """The bytes of a model's file, and inputs for it."""
    rng = np.random.default_rng([seed, format == "onnx"])
    net = _Net(rng, format == "onnx")
    shape = net.arrange(net.pick(1, 1, 1, 2), net.between(5, 19), net.between(5, 19), net.pick(1, 3, 3, 4, 8, 17))
    x = Value("x", TensorType(net.dtype, shape, net.quant()))
    net.graph.inputs = [x]
    layers = [layer for layer, weight in _LAYERS.items() for _ in range(weight)]
    made = [x := convolution(net, x)]
    for _ in range(net.between(2, 8)):
        # Going back to an earlier tensor gives it several readers.
        y = net.pick(*layers)(net, x if net.chance(0.9) else net.pick(*made))
        if y is not None and math.prod(y.sizes) <= _MOST_CELLS:
            made.append(x := y)
    net.graph.outputs = [x, net.pick(*_HEADS)(net, net.pick(*made))]
    _remove_unread(net.graph)
    validate(net.graph)
    limits = np.iinfo(net.dtype)
    return to_bytes(Model(net.graph, format)), [rng.integers(limits.min, limits.max + 1, shape).astype(net.dtype)]


def _remove_unread(graph):
    for op in reversed(graph.ops):
        if not any(value.uses or value in graph.outputs for value in op.outputs):
            graph.remove(op)


class _Net:
    """Layers think in [batch, height, width, channels] and in quantised tensors, and this adapts them to the format."""

    def __init__(self, rng, onnx):
        self.rng, self.onnx, self.graph = rng, onnx, Graph("random")
        self.dtype = np.dtype(self.pick(np.int8, np.uint8) if onnx else np.int8)
        self.height, self.width, self.channels = (2, 3, 1) if onnx else (1, 2, 3)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def chance(self, probability):
        return self.rng.random() < probability

    def arrange(self, batch, height, width, channels):
        return (batch, channels, height, width) if self.onnx else (batch, height, width, channels)

    def sizes(self, x):
        return x.sizes[self.height], x.sizes[self.width], x.sizes[self.channels]

    def scales(self, typical, count=1):
        exponents = math.log2(typical) + self.rng.uniform(-0.7, 0.7, count)
        return np.exp2(exponents.round() if self.onnx else exponents)

    def quant(self, zero_point=None):
        """Parameters that suit real values of about 1."""
        if zero_point is None:
            zero_point = self.pick(-128, 0, *self.rng.integers(-50, 50, 4).tolist())
        return Quant.of(self.scales(1 / 32), zero_point + 128 * (self.dtype == np.uint8))

    def activation(self):
        return Activation.NONE if self.onnx else self.pick(Activation.NONE, Activation.NONE, *Activation)

    def parameters(self, x, shape, axis, fan_in, per_channel=True):
        """Weights whose output channels lie along `axis`, and a bias."""
        count = shape[axis]
        scales = self.scales(1 / (64 * math.sqrt(fan_in)), count if per_channel and self.chance(0.7) else 1)
        weights = self.graph.constant("w", self.rng.integers(-127, 128, shape, np.int8), Quant.of(scales, 0, axis))
        sums = Quant.of(np.float32(scales) * np.float32(x.q.scale), 0, 0)
        return [weights, self.graph.constant("b", self.rng.integers(-500, 500, count, np.int32), sums)]

    def emit(self, op, **output):
        op.rounding = Rounding.FLOAT if self.onnx else Rounding.INTEGER
        if isinstance(op, ops.Spatial):
            op.channels_last = not self.onnx
        self.graph.emit(op, **output)
        return op.outputs

    def apply_all(self, kind, inputs, quant=None, **attributes):
        """An operator's outputs, which have `quant` or else that of the first input."""
        quant = quant or inputs[0].quant
        if not self.onnx:
            return self.emit(kind(list(inputs), **attributes), quant=quant)
        reals = [self.emit(ops.Dequantize([value]), dtype=np.float32)[0] for value in inputs]
        results = self.emit(kind(reals, **attributes))
        return [self.emit(ops.Quantize([value]), dtype=self.dtype, quant=quant)[0] for value in results]

    def apply(self, kind, inputs, quant=None, **attributes):
        return self.apply_all(kind, inputs, quant, **attributes)[0]


def _window(net, x, dilate=True):
    kernel = [min(net.pick(1, 2, 3, 3, 3, 5), size) for size in net.sizes(x)[:2]]
    strides = net.pick((1, 1), (1, 1), (1, 1), (2, 2), (2, 1), (1, 3))
    fits = all(2 * taps - 1 <= size for taps, size in zip(kernel, net.sizes(x), strict=False))
    dilations = (2, 2) if dilate and fits and net.chance(0.15) else (1, 1)
    explicit = tuple((net.between(0, taps - 1), net.between(0, taps - 1)) for taps in kernel)
    padding = net.pick((), explicit if net.onnx else Same.UPPER)
    return tuple(kernel), {"strides": strides, "dilations": dilations, "padding": padding}


def convolution(net, x, kernel=None, filters=None, quant=None, **window):
    channels = net.sizes(x)[2]
    if kernel is None:
        kernel, window = _window(net, x)
    groups = 1 if filters else net.pick(1, 1, channels, channels, 2 if channels % 2 == 0 else 1)
    filters = filters or groups * (net.pick(1, 1, 2) if groups > 2 else net.pick(1, 3, 4, 8, 13, 16, 35))
    depth = channels // groups
    layout, shape, axis = WeightLayout.OKI, (filters, *kernel, depth), 0
    if net.onnx:
        layout, shape = WeightLayout.OIK, (filters, depth, *kernel)
    elif depth == 1 < groups:
        layout, shape, axis = WeightLayout.IKO, (1, *kernel, filters), 3
    inputs = [x, *net.parameters(x, shape, axis, depth * math.prod(kernel))]
    attributes = {"groups": groups, "weight_layout": layout, "activation": net.activation(), **window}
    return net.apply(ops.Conv, inputs, quant or net.quant(), **attributes)


def _same_size(net, x, filters=None, quant=None):
    taps = net.pick(1, 3)
    return convolution(net, x, (taps, taps), filters or net.sizes(x)[2], quant, padding=((taps // 2,) * 2,) * 2)


def transposed_convolution(net, x):
    taps, stride, filters, channels = net.between(2, 4), 2, net.pick(2, 5, 8), net.sizes(x)[2]
    crops = net.pick((0, 0), ((taps - stride) // 2, (taps - stride + 1) // 2))
    shape = (channels, filters, taps, taps) if net.onnx else (filters, taps, taps, channels)
    inputs = [x, *net.parameters(x, shape, int(net.onnx), channels * taps)]
    layout = WeightLayout.IOK if net.onnx else WeightLayout.OKI
    window = {"strides": (stride, stride), "padding": (crops, crops), "weight_layout": layout}
    return net.apply(ops.ConvTranspose, inputs, net.quant(), **window)


def pool(net, x, kind=None):
    kernel, window = _window(net, x, dilate=False)
    kind = kind or (ops.MaxPool if net.onnx else net.pick(ops.MaxPool, ops.AveragePool))
    return net.apply(kind, [x], window=kernel, **window)


def pad(net, x):
    """Mostly one that can be folded, and otherwise one that looks like it."""
    same = net.pick((1, 1), (0, 1), (2, 2), None)
    height, width = (same or (net.between(0, 2), net.between(0, 3)) for _ in range(2))
    widths = net.arrange((0, 0), height, width, (0, net.between(1, 3) * net.chance(0.15)))
    if net.chance(0.1) and min(net.sizes(x)[:2]) > 3 and widths[net.channels] == (0, 0):
        return net.apply(ops.Pad, [x], widths=widths, mode="reflect")
    steps = 0 if net.chance(0.8) else net.pick(-128, 1)
    fill = steps * x.q.scale if net.onnx else int(np.clip(x.q.zero_point + steps, -128, 127))
    return net.apply(ops.Pad, [x], widths=widths, fill=fill)


def padded_window(net, x):
    x = pad(net, x)
    if net.chance(0.3):
        x = net.pick(pad, clamp, transposes, requantise)(net, x)
    return net.pick(convolution, convolution, convolution, pool)(net, x)


def exported_window(net, x):
    """A pad and an unpadded window, as PyTorch's and Keras's exporters write a padded one."""
    taps, stride = net.pick(2, 3, 3, 5), net.pick(1, 2)
    centred = net.chance(0.5)
    edges = [(taps // 2,) * 2 if centred else same_pads(size, taps, stride) for size in net.sizes(x)[:2]]
    x = net.apply(ops.Pad, [x], widths=net.arrange((0, 0), *edges, (0, 0)), fill=0 if net.onnx else x.q.zero_point)
    if net.chance(0.2):
        return net.apply(ops.MaxPool, [x], window=(taps, taps), strides=(stride, stride))
    return convolution(net, x, (taps, taps), strides=(stride, stride))


def residual(net, x):
    function = net.pick("add", "add", "sub", "mul")
    inputs = net.pick([x, branch := _same_size(net, x)], [branch, x])
    return net.apply(ops.Binary, inputs, net.quant(), function=function, activation=net.activation())


def broadcast(net, x):
    shape = net.pick((1,), net.arrange(1, 1, 1, net.sizes(x)[2]))
    other = net.graph.constant("c", net.rng.integers(0, 127, shape).astype(net.dtype), net.quant(zero_point=0))
    return net.apply(ops.Binary, [x, other], net.quant(), function=net.pick("add", "mul"))


def excitation(net, x):
    pooled = net.apply(ops.MaxPool, [x], window=net.sizes(x)[:2]) if net.onnx else mean(net, x)
    gate = convolution(net, pooled, (1, 1), net.sizes(x)[2])
    return net.apply(ops.Binary, [x, gate if net.onnx else sigmoid(net, gate)], net.quant(), function="mul")


def concatenation(net, x):
    axis = net.pick(net.channels, net.channels, net.height, net.width)
    other = _same_size(net, x, net.pick(1, 4, 7) if axis == net.channels else None, None if net.onnx else x.quant)
    return net.apply(ops.Concat, net.pick([x, other], [other, x, other]), axis=axis)


def shuffle(net, x):
    """ShuffleNet's unit: half of the channels pass a convolution, and then the halves interleave."""
    if net.sizes(x)[2] % 2:
        return None
    left, right = net.apply_all(ops.Split, [x], axis=net.channels, parts=2)
    y = net.apply(ops.Concat, [left, _same_size(net, right, quant=x.quant)], axis=net.channels)
    axis = net.channels
    y = net.apply(ops.Reshape, [y], shape=(*x.sizes[:axis], 2, -1, *x.sizes[axis + 1 :]))
    y = net.apply(ops.Transpose, [y], order=(*range(axis), axis + 1, axis, *range(axis + 2, 5)))
    return net.apply(ops.Reshape, [y], shape=x.sizes)


def crop(net, x):
    ranges = [(net.between(0, size // 3), size - net.between(0, size // 3), net.pick(1, 1, 2)) for size in x.sizes]
    return net.apply(ops.Slice, [x], ranges=((0, None, 1), *ranges[1:]))


def transposes(net, x):
    """There and back, with a pad or a clamp between."""
    order = (0, *net.rng.permutation([1, 2, 3]).tolist())
    y = net.pick(pad, clamp)(net, net.apply(ops.Transpose, [x], order=order))
    return net.apply(ops.Transpose, [y], order=tuple(np.argsort(order).tolist()))


def upsample(net, x):
    mode = "nearest" if net.onnx else net.pick("nearest", "linear")
    sizes = tuple(2 * size for size in net.sizes(x)[:2])
    return net.apply(ops.Resize, [x], mode=mode, sizes=sizes, nearest="floor" if net.onnx else "tflite")


def blocks(net, x):
    height, width, channels = net.sizes(x)
    if channels % 4 == 0:
        return net.apply(ops.DepthToSpace, [x], block=2)
    whole = net.arrange((0, 0), (2 * net.between(0, 1), height % 2), (0, width % 2), (0, 0))
    padded = net.apply(ops.Pad, [x], widths=whole, fill=0 if net.onnx else x.q.zero_point)
    return convolution(net, net.apply(ops.SpaceToDepth, [padded], block=2))


def dilation_by_batches(net, x):
    if net.onnx:
        return None
    # TFLite Micro pads this operator with 0, so only that zero point has one meaning in every runtime.
    x = net.apply(ops.Quantize, [x], net.quant(zero_point=0))
    odd = [size % 2 for size in net.sizes(x)[:2]]
    y = net.apply(ops.SpaceToBatch, [x], blocks=(2, 2), padding=tuple((2, 2 + extra) for extra in odd))
    y = convolution(net, y, (3, 3))
    return net.apply(ops.BatchToSpace, [y], blocks=(2, 2), crops=tuple((0, extra) for extra in odd))


def clamp(net, x):
    return net.apply(ops.Unary, [x], function=net.pick("relu", "relu6"))


def curve(net, x):
    if net.onnx or net.chance(0.4):
        return net.apply(ops.Unary, [x], net.quant(), function="leaky_relu", alpha=0.125)
    if net.chance(0.5):
        return net.apply(ops.Unary, [x], net.quant(), function="hard_swish")
    return net.apply(ops.Binary, [x, sigmoid(net, x)], net.quant(), function="mul")


def requantise(net, x):
    return net.apply(ops.Identity if net.onnx else ops.Quantize, [x], net.quant())


def _probabilities(net):
    return Quant.of(1 / 256, np.iinfo(net.dtype).min)


def sigmoid(net, x):
    return net.apply(ops.Unary, [x], _probabilities(net), function="sigmoid")


def mean(net, x):
    return net.apply(ops.Reduce, [x], net.quant(), function="mean", axes=(net.height, net.width), keep_dims=True)


def classifier(net, x):
    depth = math.prod(x.sizes[1:])
    rows = net.apply(ops.Reshape, [x], shape=(-1, depth))
    inputs = [rows, *net.parameters(rows, (net.pick(2, 10, 33), depth), 0, depth, per_channel=net.onnx)]
    logits = net.apply(ops.FullyConnected, inputs, net.quant())
    return net.apply(ops.Softmax, [logits], _probabilities(net), axis=1)


def padded_average(net, x):
    return pool(net, pad(net, x), ops.AveragePool)


_LAYERS = {
    convolution: 3, padded_window: 5, exported_window: 5, pad: 1, pool: 2, residual: 3, broadcast: 1, excitation: 1,
    concatenation: 2, shuffle: 1, crop: 1, transposes: 1, upsample: 1, blocks: 1, transposed_convolution: 1,
    dilation_by_batches: 1, clamp: 1, curve: 1, requantise: 1,
}  # fmt: skip
_HEADS = (classifier, mean, sigmoid, padded_average)
