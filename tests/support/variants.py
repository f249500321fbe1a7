"""Edits that take a graph from `single_ops` to cases that its generator does not reach."""

from dataclasses import replace

import numpy as np

from snugnet.ir import Quant, Value, ops, validate
from support.single_ops import Draw


def _reversal(value, **attributes):
    return ops.Slice([value], ranges=(*[(None, None, 1)] * (value.type.rank - 1), (None, None, -1)), **attributes)


def bury(graph):
    """Put a copy before and after, so that the operator's tensors are inner ones, whose signedness may be flipped."""
    for position, inner in enumerate(graph.inputs):
        graph.inputs[position] = outer = Value(graph.fresh_name("outer"), inner.type)
        graph.add(_reversal(outer, outputs=[inner]), before=graph.ops[0])
    graph.outputs = [graph.emit(_reversal(value)) if value.shape else value for value in graph.outputs]


def set_shapes(graph, shapes):
    for value, shape in zip(graph.inputs, shapes, strict=True):
        value.type = value.type.with_shape(shape)
    for value in (value for op in graph for value in op.outputs):
        value.type = value.type.with_shape(None)
    validate(graph)


def free_axes(op):
    """Those of the first input that may have any larger size: the batch and the image, or else the first of several."""
    rank = op.input.type.rank
    if isinstance(op, ops.Windowed | ops.Resize | ops.DepthToSpace):
        batch, image, _ = op.split(range(rank))
        return [batch, *image]
    if isinstance(op, ops.Reduce):
        return [0, 1, 2]
    is_fixed = isinstance(op, ops.Gather | ops.Split) and (op.axis == 0 or getattr(op, "batch_dims", 0))
    return [] if rank < 2 or is_fixed or isinstance(op, ops.BatchToSpace) else [0]


def grown_shapes(graph, rng, cells=150_000):
    """Input shapes of about so many cells, which is enough for several strips and threads."""
    op = graph.ops[-1]
    shape, axes = list(op.input.sizes), free_axes(op)
    if not axes or isinstance(op, ops.DetectionPostProcess) or (isinstance(op, ops.Concat) and op.axis == 0):
        return [value.shape for value in graph.inputs]
    if len(graph.inputs) > 1 or isinstance(op, ops.Binary):
        peers = [value for value in op.inputs if value.type.rank >= len(shape)]
        axes *= all(v.type.rank == len(shape) and v.shape[0] == (shape[0] if v.data is None else 1) for v in peers)
    growth = max(np.prod(op.output.sizes) / np.prod(shape), 1)
    weights = rng.dirichlet([0.3, *[1] * (len(axes) - 1)])
    while axes and np.prod(shape) * growth < cells:
        axis = rng.choice(axes, p=weights)
        shape[axis] += rng.integers(1, shape[axis] // 3 + 2).item()
    return [
        tuple(
            shape[axis] if axis in axes and value.type.rank == len(shape) else n for axis, n in enumerate(value.shape)
        )
        for value in graph.inputs
    ]


def open_sizes(graph, shapes):
    """Make a symbol of each size that differs in these shapes."""
    pairs = (zip(value.shape, shape, strict=True) for value, shape in zip(graph.inputs, shapes, strict=True))
    set_shapes(graph, [tuple(old if old == new else None for old, new in pair) for pair in pairs])


def mix_types(graph, rng):
    """As ONNX may: each 8-bit tensor of either signedness, weights and int16 tensors off their usual zero points."""
    op = graph.ops[-1]
    for value in (*op.inputs, op.output):
        if value.dtype.itemsize == 1 and rng.random() < 0.5:
            dtype, shift = (np.dtype("u1"), 128) if value.dtype == np.int8 else (np.dtype("i1"), -128)
            quant = replace(value.q, zero_points=tuple(zero + shift for zero in value.q.zero_points))
            value.type = replace(value.type, dtype=dtype, quant=quant)
            value.data = None if value.data is None else (value.data.astype(int) + shift).astype(dtype)
        if (value.dtype == np.int16 or (value.data is not None and value.dtype.itemsize == 1)) and rng.random() < 0.5:
            limits = np.iinfo(value.dtype)
            moves = rng.integers(limits.min - limits.max, limits.max - limits.min, len(value.q.scales)) // 16
            zero_points = np.clip(value.q.zero_points + moves[: rng.choice([1, len(moves)])], limits.min, limits.max)
            value.type = replace(value.type, quant=Quant.of(value.q.scales, zero_points, value.q.axis))


def add_tail(graph, rng):
    """What an epilogue may take in: a sum with a new input, a table, or both."""
    draw, (value,) = Draw(rng, graph.outputs[0].dtype), graph.outputs
    draw.graph, rounding, span = graph, value.producer.rounding, draw.span(value)
    if adds := draw.chance(0.75):
        operands = [value, draw.input(value.shape, draw.quant(span * draw.factor(0.1, 3)))][:: draw.pick(1, -1)]
        add = ops.Binary(operands, function="add", activation=draw.activation(), rounding=rounding)
        value = draw.emit(add, draw.quant(span * draw.factor(0.5, 3)))
    if not adds or draw.chance():
        value = draw.emit(ops.Unary([value], function="leaky_relu", alpha=0.25), draw.quant(draw.span(value)))
    graph.outputs = [value]


def space_out(graph, rng):
    """Make the input some channels of a wider tensor, and the output too."""
    (inner,), (result,) = graph.inputs, graph.outputs
    before, after, beside = rng.integers(1, rng.choice([3, 40]), 3).tolist()
    *pixels, channels = inner.shape
    wide = Value("wide", inner.type.with_shape((*pixels, before + channels + after)))
    ranges = (*[(None, None, 1)] * len(pixels), (before, before + channels, 1))
    graph.add(ops.Slice([wide], ranges=ranges, outputs=[inner]), before=graph.ops[0])
    other = Value("other", result.type.with_shape((*result.shape[:-1], beside)))
    graph.inputs = [wide, other]
    graph.outputs = [graph.emit(ops.Concat([other, result, other], axis=result.type.rank - 1))]
