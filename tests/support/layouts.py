"""Seeded channels-first graphs that mix convolutions with everything that a transposition can pass through."""

import numpy as np

from snugnet.ir import Graph, TensorType, Value, ops, validate

FLOAT = np.dtype(np.float32)


class _Grower:
    def __init__(self, seed, rank, batch):
        self.rng = np.random.default_rng(seed)
        self.graph = Graph()
        self.graph.inputs = [
            Value("x", TensorType(FLOAT, (batch, *self.some((1, 2, 4), 1), *self.some((1, 4, 6), rank))))
        ]
        self.tensors = list(self.graph.inputs)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def some(self, options, count):
        return tuple(self.pick(options) for _ in range(count))

    def noise(self, *shape):
        return self.graph.constant("c", self.rng.normal(0, 0.5, shape).astype(FLOAT))

    def axis(self, x):
        return int(self.rng.integers(1, len(x.shape)))

    def conv(self, x):
        rank, channels = len(x.shape) - 2, self.pick((1, 2, 4))
        weights = self.noise(channels, x.shape[1], *(3,) * rank)
        window = {"strides": (1,) * rank, "padding": ((1, 1),) * rank, "channels_last": False}
        return ops.Conv([x, weights, self.noise(channels)], weight_layout=ops.WeightLayout.OIK, **window)

    def pool(self, x):
        rank = len(x.shape) - 2
        return ops.MaxPool([x], window=(2,) * rank, strides=(1,) * rank, padding=((0, 1),) * rank, channels_last=False)

    def function(self, x):
        return ops.Unary([x], function=self.pick(("tanh", "relu", "sigmoid")))

    def with_constant(self, x):
        shape = [self.pick((1, size)) for size in x.shape[self.axis(x) :]]
        return ops.Binary([x, self.noise(*shape)][:: self.pick((1, -1))], function=self.pick(("mul", "sub")))

    def with_tensor(self, x):
        partners = [y for y in self.tensors if y.shape[0] == x.shape[0] and len(y.shape) == len(x.shape)]
        partners = [y for y in partners if all(a in (1, b) for a, b in zip(y.shape, x.shape, strict=True))]
        return ops.Binary([x, self.pick(partners)], function="add")

    def concat(self, x):
        axis = self.axis(x)
        rest = [(*y.shape[:axis], *y.shape[axis + 1 :], len(y.shape)) for y in (x, *self.tensors)]
        partners = [y for y, others in zip(self.tensors, rest[1:], strict=True) if others == rest[0]]
        return ops.Concat([self.pick(partners), x], axis=axis)

    def pad(self, x):
        return ops.Pad([x], widths=((0, 0), *(self.some((0, 1), 2) for _ in x.shape[1:])))

    def split(self, x):
        axis = self.axis(x)
        return ops.Split([x], axis=axis, parts=2 if x.shape[axis] > 1 else 1)

    def slice(self, x):
        axis = self.axis(x)
        ranges = tuple(
            (0, 1, 1) if n == axis else (None, None, self.pick((1, 1, -1)) if n else 1) for n in range(len(x.shape))
        )
        return ops.Slice([x], ranges=ranges, squeeze=self.pick(((), (axis,))), unsqueeze=self.pick(((), (1,))))

    def gather(self, x):
        axis = self.axis(x)
        indices = self.rng.integers(x.shape[axis], size=self.pick(((), (3,))))
        return ops.Gather([x, self.graph.constant("indices", indices)], axis=axis)

    def reduce(self, x):
        axes = tuple(sorted({self.axis(x), self.axis(x)}))
        return ops.Reduce([x], function=self.pick(("mean", "max")), axes=axes, keep_dims=self.pick((True, False)))

    def softmax(self, x):
        return ops.Softmax([x], axis=self.axis(x))

    def transpose(self, x):
        return ops.Transpose([x], order=(0, *(1 + self.rng.permutation(len(x.shape) - 1)).tolist()))

    def reshape(self, x):
        axis, shape = self.axis(x), [-1, *x.shape[1:]]
        if self.pick((True, False)):
            shape[axis : axis + 2] = [int(np.prod(shape[axis : axis + 2]))]
        else:
            part = 2 if shape[axis] % 2 == 0 else 1
            shape[axis : axis + 1] = [part, shape[axis] // part][:: self.pick((1, -1))]
        return ops.Reshape([x], shape=tuple(shape))

    def dense(self, x):
        flat = self.graph.emit(ops.Flatten([x]))
        return ops.FullyConnected([flat, self.noise(4, flat.shape[1])])


def random_graph(seed, length=12):
    grower = _Grower(seed, rank=1 + seed % 3, batch=(1, 2, "N")[seed // 3 % 3])
    names = "function with_constant with_tensor concat pad split slice gather reduce softmax reshape reshape dense"
    general = [getattr(grower, name) for name in (*names.split(), "transpose", "transpose", "transpose")]
    for _ in range(length):
        x = grower.pick([y for y in grower.tensors if 2 <= len(y.shape) <= 5][-2:])
        windowed = [grower.conv] * 4 + [grower.pool] if len(x.shape) > 2 else []
        op = grower.pick(general + windowed)(x)
        grower.graph.emit(op)
        grower.tensors += op.outputs
    grower.graph.outputs = [y for y in grower.tensors[1:] if not y.uses or grower.rng.random() < 0.1]
    validate(grower.graph)
    return grower.graph
