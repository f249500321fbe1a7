"""Small float networks for the quantiser's tests, and their signal-to-noise ratio in an outside runtime."""

import numpy as np

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import Graph, Model, TensorType, Value, ops
from snugnet.ir.builder import Builder
from snugnet.ir.composites import affine, standardised
from snugnet.reference import evaluate
from support import oracles


class Maker(Builder):
    def __init__(self):
        super().__init__(Graph(), "t")
        self.rng = np.random.default_rng(0)

    def random(self, *shape, spread=1.0, mean=0.0):
        return self.constant(self.rng.normal(mean, 1, shape) * spread, np.float32)

    def linear(self, x, units, gains=1.0):
        gains, depth = np.broadcast_to(gains, units), x.shape[-1]
        operands = [self.random(units, depth, spread=gains[:, None] / depth**0.5), self.random(units, spread=gains / 4)]
        return self.emit(ops.FullyConnected([x, *operands], keep_dims=len(x.shape) != 2))

    def conv(self, x, filters, kernel=1, groups=1):
        shape = (filters, x.shape[1] // groups, kernel, kernel)
        operands = [x, self.random(*shape, spread=np.prod(shape[1:]) ** -0.5), self.random(filters, spread=0.2)]
        layout = {"weight_layout": ops.WeightLayout.OIK, "channels_last": False, "groups": groups}
        return self.emit(ops.Conv(operands, padding=((kernel // 2,) * 2,) * 2, **layout))

    def layer_norm(self, x):
        plain = standardised(self, x, [len(x.shape) - 1], 1e-5)
        return affine(self, plain, self.random(x.shape[-1], spread=0.25, mean=4), self.random(x.shape[-1], spread=0.2))

    def attention(self, x, masked=lambda scores: scores):
        query, key, value = (self.linear(x, x.shape[-1]) for _ in range(3))
        scores = self.scaled(self.emit(ops.MatMul([query, key], transpose_right=True)), x.shape[-1] ** -0.5)
        return self.emit(ops.MatMul([self.emit(ops.Softmax([masked(scores)], axis=2)), value]))


def built(function, *shape):
    make = Maker()
    make.graph.inputs = [Value("x", TensorType(np.dtype(np.float32), (1, *shape)))]
    make.graph.outputs = [function(make, make.graph.inputs[0])]
    make.graph.outputs[0].name = "y"
    return Model(make.graph, "torch")


def noise(model, count=16, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *model.graph.inputs[0].shape[1:])).astype(np.float32)


def quantised(model, samples=None, **options):
    samples = noise(model) if samples is None else samples
    return snugnet.quantize(model, samples, keep_io_layout=True, **{"ranges": "minmax", **options})


def decibels(model, result, samples=None, oracle=None, part=...):
    samples = noise(model, 4) if samples is None else samples
    oracle = oracle or (oracles.onnxruntime if result.model.format == "onnx" else oracles.micro)
    runs = (lambda xs: evaluate(model.graph, xs), oracle(to_bytes(result.model)))
    wanted, got = (np.array([run([row[None]])[0][part] for row in samples]) for run in runs)
    return 10 * np.log10(np.square(wanted).sum() / np.square(wanted - got).sum())


def float_operators(result):
    return [op.kind for op in result.model.graph if any(v.dtype.kind == "f" for v in (*op.inputs, *op.outputs))]
