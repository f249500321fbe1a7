"""Seeded random networks as exporters write them: float or int8, images and sequences, and often with an open batch."""

import math

import flatbuffers
import numpy as np

from snugnet.formats import to_bytes
from snugnet.ir import Model, TensorType, Value, ops, validate
from snugnet.ir.ops import WeightLayout
from support import oracles
from support import random_graphs as layers

_MOST_CELLS = 6_000


class _FloatNet(layers._Net):
    def quant(self, zero_point=None):
        return None

    def parameters(self, x, shape, axis, fan_in, per_channel=True):
        weights = self.rng.standard_normal(shape, np.float32) / np.float32(math.sqrt(fan_in))
        bias = self.rng.standard_normal(shape[axis], np.float32) / 4
        return [self.graph.constant("w", weights), self.graph.constant("b", bias)]

    def apply_all(self, kind, inputs, quant=None, **attributes):
        return self.emit(kind(list(inputs), **attributes))


def exported_model(seed, format, quantised):
    """The bytes of a file, its input's shape at a batch of 1, and whether the batch is open."""
    rng = np.random.default_rng([seed, format == "onnx", quantised])
    net = (layers._Net if quantised else _FloatNet)(rng, format == "onnx")
    is_open = net.chance(0.7)
    shape = net.arrange(1, net.between(6, 13), net.between(6, 13), net.pick(1, 3, 4, 8))
    dtype = net.dtype if quantised else np.dtype(np.float32)
    x = Value("x", TensorType(dtype, shape, net.quant(), frozenset({0} if is_open else ())))
    net.graph.inputs = [x]
    x = layers.convolution(net, x)
    for _ in range(net.between(1, 4)):
        y = net.pick(*_IMAGE_LAYERS)(net, x)
        x = y if y is not None and math.prod(y.sizes) <= _MOST_CELLS else x
    if net.chance(0.6):
        x = _reshape(net, x, (math.prod(x.sizes[1:-1]), x.sizes[-1]))
        for _ in range(net.between(1, 3)):
            x = net.pick(_dense, _dense, _attention, _dilated_signal, layers.clamp)(net, x)
    net.graph.outputs = [x]
    layers._remove_unread(net.graph)
    validate(net.graph)
    if not is_open:
        return to_bytes(Model(net.graph, format)), shape, False
    if format == "tflite":
        return _as_tensorflow_writes(net.graph), shape, True
    for value in net.graph.values():
        value.type = value.type.with_shape(value.type.open_shape)
    net.graph.inputs[0].type = net.graph.inputs[0].type.with_shape(("batch", *shape[1:]))
    return to_bytes(Model(net.graph, format)), shape, True


def _reshape(net, x, sizes):
    return net.apply(ops.Reshape, [x], shape=(-1, *sizes))


def _zero(net, x):
    return 0 if net.onnx else x.real_zero


def _padded(net, x):
    widths = net.arrange((0, 0), *((net.between(0, 2), net.between(0, 2)) for _ in range(2)), (0, 0))
    return layers.convolution(net, net.apply(ops.Pad, [x], widths=widths, fill=_zero(net, x)))


def _ceil_pool(net, x):
    if not net.onnx or min(net.sizes(x)[:2]) < 3:
        return layers.pool(net, x)
    taps, padding = net.pick(2, 3), tuple((net.between(0, 1), net.between(0, 1)) for _ in range(2))
    kind = net.pick(ops.MaxPool, ops.AveragePool)
    return net.apply(kind, [x], window=(taps, taps), strides=(2, 2), padding=padding, ceil_mode=True)


def _dilated_image(net, x):
    if net.onnx:
        return None
    odd = [size % 2 for size in net.sizes(x)[:2]]
    y = net.apply(ops.SpaceToBatch, [x], blocks=(2, 2), padding=tuple((2, 2 + extra) for extra in odd))
    y = layers.convolution(net, y, (3, 3))
    return net.apply(ops.BatchToSpace, [y], blocks=(2, 2), crops=tuple((0, extra) for extra in odd))


def _dilated_signal(net, x):
    """Keras's causal Conv1D."""
    if net.onnx or x.sizes[1] % 2:
        return x
    y = net.apply(ops.Pad, [x], widths=((0, 0), (4, 0), (0, 0)), fill=_zero(net, x))
    y = net.apply(ops.Unsqueeze, [net.apply(ops.SpaceToBatch, [y], blocks=(2,), padding=((0, 0),))], axes=(1,))
    operands = [y, *net.parameters(y, (4, 1, 3, x.sizes[2]), 0, 3 * x.sizes[2])]
    y = net.apply(ops.Conv, operands, net.quant(), weight_layout=WeightLayout.OKI)
    return net.apply(ops.BatchToSpace, [_reshape(net, y, y.sizes[2:])], blocks=(2,), crops=((0, 0),))


def _dense(net, x):
    (_, length, depth), units = x.sizes, net.pick(3, 8, 16)
    rows = x if net.onnx else _reshape(net, x, (depth,))
    operands = [rows, *net.parameters(rows, (units, depth), 0, depth, per_channel=net.onnx)]
    y = net.apply(ops.FullyConnected, operands, net.quant(), keep_dims=net.onnx)
    return y if net.onnx else _reshape(net, y, (length, units))


def _attention(net, x):
    if x.sizes[1] > 64:
        return x
    scores = net.apply(ops.MatMul, [x, x], net.quant(), transpose_right=True)
    weights = net.apply(ops.Softmax, [scores], layers._probabilities(net), axis=2)
    return net.apply(ops.MatMul, [weights, x], net.quant())


_IMAGE_LAYERS = (
    layers.convolution, layers.transposed_convolution, layers.residual, layers.excitation, layers.concatenation,
    layers.crop, layers.upsample, layers.clamp, layers.curve, _padded, _ceil_pool, _dilated_image,
)  # fmt: skip


def _as_tensorflow_writes(graph):
    """Every open size is stored as 1, and a reshape to the input's batch computes its target."""
    x = graph.inputs[0]
    for op in graph:
        if isinstance(op, ops.Reshape) and op.output.sizes[0] == 1 and op.output.type.resizable:
            sizes = graph.emit(ops.ShapeOf([x]), dtype=np.int32, before=op)
            batch = graph.emit(ops.Slice([sizes], ranges=((0, 1, 1),)), before=op)
            rest = graph.constant("rest", np.int32(op.shape[1:]))
            graph.emit(ops.Concat([batch, rest], axis=0), f"{op.output.name}_target", before=op)
    model = oracles._read_tflite(to_bytes(Model(graph, "tflite")))
    tensors = model.subgraphs[0].tensors
    numbers = {tensor.name: number for number, tensor in enumerate(tensors)}
    for op in model.subgraphs[0].operators:
        if target := numbers.get(tensors[op.outputs[0]].name + b"_target"):
            op.inputs = [op.inputs[0], target]
    for tensor in tensors:
        if tensor.shapeSignature is not None:
            tensor.shape = np.where(np.array(tensor.shapeSignature) < 0, 1, tensor.shape).astype(np.int32)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
