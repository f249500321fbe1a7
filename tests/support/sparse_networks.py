"""Small quantised networks in which many channels are constant or unread, as pruning and dead ReLUs leave them."""

import numpy as np

from snugnet.ir import Graph, Model, Quant, TensorType, Value, ops, validate


class Network:
    def __init__(self, seed, dtype=np.int8, shape=(1, 6, 6, 4), sparse=True):
        self.rng, self.dtype, self.sparse, self.graph = np.random.default_rng(seed), np.dtype(dtype), sparse, Graph()
        self.input = Value("x", TensorType(self.dtype, shape, self.quant()))
        self.graph.inputs.append(self.input)

    def quant(self, low=None, high=4.0):
        """For reals from `low` to `high`."""
        low = -self.rng.uniform(2, 4) if low is None else low
        if self.dtype == np.int16:
            return Quant.of(max(high, -low) / 32767)
        scale = (high - low) / 255
        return Quant.of(scale, round(-low / scale) + np.iinfo(self.dtype).min)

    def _operands(self, x, count, taps, depth, axis):
        rng = self.rng
        weights = rng.integers(-127, 128, (count, taps, depth))
        bias = rng.uniform(-1, 1, count)
        if self.sparse:
            weights[rng.random(count) < 0.3] = 0
            weights[:, :, rng.random(depth) < 0.3 * (depth > 1)] = 0
            bias[rng.random(count) < 0.2] = -200
        scales = rng.uniform(0.5, 1, 1 if self.dtype == np.uint8 else count) / (80 * np.sqrt(taps * depth))
        quant = Quant.of(scales, 128 * (self.dtype == np.uint8), axis)
        steps = np.array(quant.scales) * x.q.scale
        bias = np.rint(bias / steps).astype(np.int64 if self.dtype == np.int16 else np.int32)
        stored = (weights + quant.zero_points[0]).astype(np.uint8 if self.dtype == np.uint8 else np.int8)
        return stored, quant, self.graph.constant("bias", bias, Quant.of(steps, 0, 0))

    def _emit(self, op, relu=False, quant=None):
        if relu:
            op.activation = ops.Activation.RELU
        return self.graph.emit(op, dtype=self.dtype, quant=quant or self.quant(0 if relu else None))

    def conv(self, x, count, size=1, padded=False, relu=False, kind=ops.Conv, quant=None, **attributes):
        stored, scales, bias = self._operands(x, count, size * size, x.shape[3], 0)
        weights = self.graph.constant("weights", stored.reshape(count, size, size, -1), scales)
        return self._emit(kind([x, weights, bias], padding=ops.Same.UPPER if padded else (), **attributes), relu, quant)

    def depthwise(self, x, relu=False):
        count = x.shape[3]
        stored, quant, bias = self._operands(x, count, 9, 1, 3)
        weights = self.graph.constant("weights", stored.T.reshape(1, 3, 3, count).copy(), quant)
        window = {"padding": ops.Same.UPPER, "groups": count, "weight_layout": ops.WeightLayout.IKO}
        return self._emit(ops.Conv([x, weights, bias], **window), relu)

    def dense(self, x, count):
        stored, quant, bias = self._operands(x, count, 1, int(np.prod(x.shape[1:])), 0)
        return self._emit(ops.FullyConnected([x, self.graph.constant("weights", stored[:, 0], quant), bias]))

    def binary(self, function, x, y, relu=False, quant=None):
        if not isinstance(y, Value):
            own = self.quant(min(np.min(y), 0), max(np.max(y), 1e-3))
            y = self.graph.constant("constant", (np.rint(y / own.scale) + own.zero_point).astype(self.dtype), own)
        return self._emit(ops.Binary([x, y], function=function), relu, quant)

    def same(self, op):
        return self.graph.emit(op)

    def model(self, *outputs):
        self.graph.outputs = list(outputs)
        validate(self.graph)
        return Model(self.graph, "tflite")


def sparse_network(seed, dtype=np.int8):
    net = Network(seed, dtype)
    rng = net.rng

    def conv(x, count=None, size=1):
        padded = size > 1 and (x.shape[1] < 4 or rng.random() < 0.6)
        return net.conv(x, count or int(rng.integers(9, 40)), size, padded, relu=rng.random() < 0.6)

    def joined(x):
        return net.same(ops.Concat([x, net.conv(x, 14, quant=x.quant)], axis=3))

    def gated(x):
        pooled = net.same(ops.AveragePool([x], window=x.shape[1:3]))
        return net.binary("mul", x, conv(conv(pooled), x.shape[3]))

    steps = [
        conv,
        lambda x: conv(x, size=3),
        lambda x: net.depthwise(x, relu=rng.random() < 0.6),
        lambda x: net.binary("add", x, conv(net.depthwise(conv(x)), x.shape[3])),
        lambda x: net.binary(str(rng.choice(["mul", "add", "sub"])), x, rng.uniform(-1, 1, x.shape[3])),
        lambda x: net.same(ops.MaxPool([x], window=(2, 2), padding=ops.Same.UPPER)),
        lambda x: net.same(ops.Pad([x], widths=((0, 0), (1, 0), (0, 1), (0, 0)), fill=x.real_zero)),
        lambda x: net.same(ops.Slice([x], ranges=((0, 1, 1), (0, 4, 1), (0, 4, 1), (0, x.shape[3], 1)))),
        lambda x: net.same(ops.Transpose([x], order=(0, 2, 1, 3))),
        lambda x: net.conv(x, 12, 2, kind=ops.ConvTranspose),
        joined,
        gated,
    ]
    x, outputs = conv(net.input), []
    for step in rng.integers(0, len(steps), 5):
        x = steps[step](x)
        outputs += [x] * (rng.random() < 0.1)
    flat = net.same(ops.Reshape([x], shape=(1, int(np.prod(x.shape))))) if rng.random() < 0.5 else x
    return net.model(net.dense(net.dense(flat, 20), 10), conv(x, 3), *outputs)
