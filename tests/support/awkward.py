"""Seeded TFLite models around one layer that an NPU refuses, runs slowly or miscompiles."""

import math

import numpy as np

from snugnet.formats import to_bytes
from snugnet.ir import Model, Quant, TensorType, Value, ops, validate
from snugnet.ir.ops import Same, WeightLayout
from support.random_graphs import _Net, convolution


class _TypedNet(_Net):
    """int8, uint8 with a zero point in its weights, or int16 with a 64-bit bias."""

    def __init__(self, rng, dtype):
        super().__init__(rng, onnx=False)
        self.dtype = np.dtype(dtype)

    def quant(self, zero_point=None):
        return Quant.of(self.scales(1 / 8192)) if self.dtype == np.int16 else super().quant(zero_point)

    def parameters(self, x, shape, axis, fan_in, per_channel=True):
        weights, bias = super().parameters(x, shape, axis, fan_in, self.dtype != np.uint8)
        if self.dtype == np.uint8:
            weights = Value.constant(weights.name, weights.data.view(np.uint8), Quant.of(weights.q.scale, 121))
        if self.dtype == np.int16:
            bias = Value.constant(bias.name, bias.data.astype(np.int64), bias.quant)
        return [weights, bias]

    def image(self, height, width, channels=None, batch=1, zero_point=None):
        """An input, and mostly a convolution, so that the layer has a neighbour on the NPU."""
        channels = channels or self.pick(1, 3, 4, 8, 12, 16, 24)
        direct = self.chance(0.3)
        x = Value(
            "x", TensorType(self.dtype, (batch, height, width, channels if direct else 3), self.quant(zero_point))
        )
        self.graph.inputs = [x]
        return x if direct else convolution(self, x, (1, 1), channels, self.quant(zero_point))

    def any_image(self, least=4, most=14, **others):
        return self.image(self.between(least, most), self.between(least, most), **others)


def _long_window(net, dilate):
    """An input, and a window over it whose stride is mostly above 3."""
    strides = (net.pick(2, 4, 4, 5, 6, 8),) * 2 if net.chance(0.6) else (net.between(1, 9), net.between(4, 9))
    kernel = strides if net.chance(0.4) else (net.between(1, 9), net.between(1, 9))
    dilations = (net.between(1, 3), net.between(1, 3)) if dilate and net.chance(0.15) else (1, 1)
    sizes = [
        (taps - 1) * gap + 1 + stride * net.between(0, 5) + net.pick(0, net.between(0, stride - 1))
        for taps, gap, stride in zip(kernel, dilations, strides, strict=True)
    ]
    x = net.image(*sizes, batch=net.pick(1, 1, 1, 1, 2))
    padding = net.pick((), Same.UPPER, None)
    if padding is None:
        widths = [(net.between(0, taps - 1), net.between(0, taps - 1)) for taps in kernel]
        x = net.apply(ops.Pad, [x], widths=((0, 0), *widths, (0, 0)), fill=x.q.zero_point)
    return x, kernel, {"strides": strides, "dilations": dilations, "padding": padding or ()}


def strided_convolution(net):
    x, kernel, window = _long_window(net, dilate=True)
    return convolution(net, x, kernel, net.pick(None, 8, 24), **window)


def grouped_convolution(net):
    x = net.any_image(channels=net.pick(2, 4, 6, 8, 16, 32))
    return convolution(net, x, (3, net.pick(1, 3)), strides=(net.pick(1, 2),) * 2, padding=Same.UPPER)


def strided_pool(net):
    x, kernel, window = _long_window(net, dilate=False)
    return net.apply(net.pick(ops.MaxPool, ops.AveragePool), [x], window=kernel, activation=net.activation(), **window)


def large_pool(net):
    kind = net.pick(ops.MaxPool, ops.AveragePool)
    if net.chance(0.4):
        height = net.between(257, 300)
        x = net.image(height + net.between(0, 2), net.pick(1, 1, 3), net.pick(3, 8))
        return net.apply(kind, [x], window=(height, net.between(1, x.sizes[2])))
    window, strides = (net.between(3, 11), net.between(3, 11)), (net.between(1, 3), net.between(1, 3))
    return net.apply(kind, [net.any_image()], window=window, strides=strides, padding=Same.UPPER)


def transposed_convolution(net):
    x, filters = net.any_image(2, 8), net.pick(2, 5, 8, 16)
    strides = (net.between(2, 4),) * 2 if net.chance(0.7) else (net.between(1, 5), net.between(1, 5))
    kernel = [max(stride + net.between(-1, 4), 1) for stride in strides]
    overhang = [taps - stride for taps, stride in zip(kernel, strides, strict=True)]
    is_same = net.chance(0.5)
    crops = tuple((cells // 2, cells - cells // 2) if is_same and cells > 0 else (0, 0) for cells in overhang)
    window = {"strides": strides, "padding": crops, "output_padding": tuple(max(-cells, 0) for cells in overhang)}
    inputs = [x, *net.parameters(x, (filters, *kernel, x.sizes[3]), 0, x.sizes[3] * 4)]
    return net.apply(ops.ConvTranspose, inputs, net.quant(), weight_layout=WeightLayout.OKI, **window)


def blocks(net):
    block, height, width = net.between(2, 4), net.between(1, 7), net.between(1, 7)
    if net.chance(0.5):
        return net.apply(ops.SpaceToDepth, [net.image(height * block, width * block)], block=block)
    return net.apply(ops.DepthToSpace, [net.image(height, width, block**2 * net.between(1, 5))], block=block)


def space_to_batch(net):
    """A pool in between keeps it from being a dilation. TFLite Micro is right only for a zero point of 0."""
    x, sizes = net.any_image(6, zero_point=0), (net.between(1, 3), net.between(2, 3))
    pads = [(before := net.between(0, 3), -(n + before) % block) for n, block in zip(x.sizes[1:], sizes, strict=False)]
    x = net.apply(ops.SpaceToBatch, [x], blocks=sizes, padding=tuple(pads))
    x = net.apply(ops.MaxPool, [x], window=(2, 2), padding=Same.UPPER)
    return net.apply(ops.BatchToSpace, [x], blocks=sizes, crops=((net.between(0, 2), 1), (0, net.between(0, 2))))


def nearest_resize(net):
    x = net.any_image(2, 8)
    sizes = tuple(size * net.between(1, 5) if net.chance(0.6) else net.between(2, 20) for size in x.sizes[1:3])
    coordinates = net.pick("asymmetric", "half_pixel", "align_corners")
    return net.apply(ops.Resize, [x], mode="nearest", sizes=sizes, coordinates=coordinates)


def gather(net):
    x, axis = net.any_image(batch=net.pick(1, 1, 2)), net.pick(0, 1, 2, 3, 3, 3)
    size = x.sizes[axis]
    indices = net.pick(
        net.rng.permutation(size), np.arange(0, size, 2), net.rng.integers(0, size, 5), np.arange(size).repeat(2)
    )
    return net.apply(ops.Gather, [x, net.graph.constant("indices", indices.astype(np.int32))], axis=axis)


def shuffle(net):
    groups, depth = net.between(2, 4), net.pick(2, 6, 12, 29)
    x = net.any_image(channels=groups * depth)
    split = net.apply(ops.Reshape, [x], shape=(*x.sizes[:3], groups, depth))
    return net.apply(ops.Reshape, [net.apply(ops.Transpose, [split], order=(0, 1, 2, 4, 3))], shape=x.sizes)


def transposition(net):
    x = net.any_image(batch=net.between(1, 3))
    return net.apply(ops.Transpose, [x], order=tuple(net.rng.permutation(4).tolist()))


def mirror_pad(net):
    x = net.any_image(channels=net.pick(4, 8, 13), batch=net.pick(1, 1, 3))
    widths = tuple((net.between(0, 2), net.between(0, 2)) if size > 2 else (0, 0) for size in x.sizes)
    return net.apply(ops.Pad, [x], widths=widths, mode=net.pick("reflect", "symmetric"))


def mean(net):
    x = net.image(1, 4100 + 2 * net.between(0, 50), 3) if net.chance(0.15) else net.any_image(batch=net.between(1, 3))
    axes = tuple(axis for axis in range(4) if net.chance(0.5)) or (3,)
    return net.apply(ops.Reduce, [x], net.quant(), function="mean", axes=axes, keep_dims=net.chance(0.7))


def island(net):
    x = net.any_image()
    real = net.graph.emit(ops.Dequantize([x]), dtype=np.float32)
    function = net.pick("elu", "leaky_relu", "leaky_relu", "abs", "relu", "neg", "mul", None)
    if function == "mul":
        real = net.graph.emit(ops.Binary([real, net.graph.constant("factor", np.float32([0.37]))], function="mul"))
    elif function:
        alpha = {"elu": 1.0, "leaky_relu": float(np.float32(net.pick(0.01, 0.1, 0.2, 0.3)))}.get(function, 0.0)
        real = net.graph.emit(ops.Unary([real], function=function, alpha=alpha))
    if net.chance(0.4):
        pad = ops.Pad([real], widths=((0, 0), (1, 0), (0, 2), (0, 0)))
        real = net.graph.emit(
            net.pick(pad, ops.MaxPool([real], window=(2, 2)), ops.Transpose([real], order=(0, 2, 1, 3)))
        )
    return net.graph.emit(ops.Quantize([real]), dtype=net.dtype, quant=net.quant() if function else x.quant)


LAYERS = [
    strided_convolution, grouped_convolution, strided_pool, large_pool, transposed_convolution, blocks, space_to_batch,
    nearest_resize, gather, shuffle, transposition, mirror_pad, mean, island,
]  # fmt: skip


def awkward_model(layer, seed, dtype=np.int8):
    """The bytes of a .tflite file."""
    net = _TypedNet(np.random.default_rng([seed, LAYERS.index(layer)]), dtype)
    y = layer(net)
    if len(y.sizes) == 4 and math.prod(y.sizes) < 50_000 and net.chance(0.7):
        y = convolution(net, y, (1, 1), net.pick(4, 10, 16))
    net.graph.outputs = [y]
    validate(net.graph)
    return to_bytes(Model(net.graph, "tflite"))
