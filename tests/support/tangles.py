"""Seeded graphs whose tensors are joined, cut, viewed and read many times, to strain fusion, aliasing and lifetimes."""

import numpy as np

from snugnet.ir import Quant, ops, validate
from snugnet.ir.ops import Rounding, Same, WeightLayout
from support.single_ops import Draw


class _Tangle(Draw):
    """Every tensor has rank 4. Sizes and scales are few, so that the graphs share their kernels."""

    def __init__(self, rng):
        super().__init__(rng, np.dtype(["int8", "uint8"][rng.integers(2)]))
        self.quants = [
            Quant.of(scale, zero + 128 * (self.dtype == np.uint8)) for scale, zero in ((0.1, -9), (0.13, 20))
        ]
        shape = (self.pick(1, 1, 2), 4, 4, 8)
        self.values = [self.input(shape, self.quants[0]) for _ in range(self.between(1, 2))]

    def some(self):
        return self.pick(*self.values[-2:] * 2, self.pick(*self.values))

    def like(self, value, axis=None):
        """A tensor whose sizes are this one's, but perhaps on the axis."""
        key = lambda each: [size for number, size in enumerate(each.shape) if number != axis]  # noqa: E731
        if self.chance(0.1):
            return self.graph.constant("c", self.rng.integers(0, 100, value.shape, self.dtype), value.quant)
        return self.pick(*(each for each in self.values if key(each) == key(value)))

    def weights(self, shape, taps):
        return self.graph.constant("w", self.rng.integers(-127, 128, shape, np.int8), Quant.of(0.012 / taps**0.5))

    def conv(self):
        x, size = self.some(), self.pick(1, 1, 3)
        weights = self.weights((8, size, size, x.shape[3]), size * size * x.shape[3])
        self.emit(ops.Conv([x, weights], padding=Same.UPPER), self.quants[0])

    def transposed_conv(self):
        x = self.some()
        self.emit(ops.ConvTranspose([x, self.weights((8, 1, 1, x.shape[3]), x.shape[3])]), self.quants[0])

    def depthwise(self):
        x = self.some()
        weights, layout = self.weights((1, 3, 3, x.shape[3]), 9), WeightLayout.IKO
        self.emit(ops.Conv([x, weights], padding=Same.UPPER, groups=x.shape[3], weight_layout=layout), self.quants[0])

    def add(self):
        operands = [x := self.some(), self.like(x)][:: self.pick(1, -1)]
        self.emit(ops.Binary(operands, function=self.pick("add", "add", "add", "sub")), self.pick(*self.quants))

    def table(self):
        self.emit(ops.Unary([self.some()], function=self.pick("leaky_relu", "abs"), alpha=0.5), self.pick(*self.quants))

    def pool(self):
        self.emit(ops.MaxPool([self.some()], window=(1, 2), padding=Same.UPPER))

    def fallback(self):
        x = self.some()
        condition = self.emit(ops.Binary([x, self.like(x)], function="less"), dtype=bool)
        self.emit(ops.Select([condition, x, self.emit(ops.Unary([x], function="abs"))]), x.quant, x.dtype)

    def concat(self):
        x, axis = self.some(), self.pick(3, 3, 3, 0, 1)
        parts = [x, *(self.like(x, axis) for _ in range(self.between(1, 2)))][:: self.pick(1, -1)]
        if sum(part.shape[axis] for part in parts) <= 24:
            self.emit(ops.Concat(parts, axis=axis))

    def cut(self):
        x, axis = self.some(), self.pick(3, 3, 0, 1)
        unit = 8 if axis == 3 else 1
        if x.shape[axis] > unit:
            edge = unit * self.between(1, x.shape[axis] // unit - 1)
            ranges = [(None, None, 1)] * 4
            ranges[axis] = self.pick((0, edge, 1), (edge, None, 1))
            split = ops.Split([x], axis=axis, parts=(edge, x.shape[axis] - edge))
            self.emit(self.pick(split, ops.Slice([x], ranges=tuple(ranges))))

    def view(self):
        x = self.some()
        batch, height, width, channels = x.shape
        shape = self.pick(x.shape, (1, batch * height, width, channels), (batch, height * channels // 8, width, 8))
        self.emit(self.pick(ops.Reshape([x], shape=shape), ops.Identity([x])))


def tangle(seed):
    draw = _Tangle(np.random.default_rng(seed))
    steps = [draw.conv, draw.concat, draw.cut] * 3 + [draw.add, draw.table, draw.view] * 2
    for _ in range(draw.between(4, 16)):
        before = len(draw.graph)
        draw.pick(*steps, draw.depthwise, draw.transposed_conv, draw.pool, *[draw.fallback] * (seed % 3 == 0))()
        draw.values += draw.graph.ops[-1].outputs if len(draw.graph) > before else []
    ends = [value for value in draw.values if not value.uses and draw.chance(0.9)]
    draw.graph.outputs = ends + [draw.pick(*draw.values) for _ in range(draw.between(not ends, 2))]
    for op in draw.graph:
        op.rounding = list(Rounding)[seed % 2]
    validate(draw.graph)
    return draw.graph
