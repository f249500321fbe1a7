"""Seeded models for `compile`: single operators, the same among neighbours that Vela may fuse, and networks."""

import re
from dataclasses import replace

import numpy as np

import snugnet
from snugnet.formats import to_bytes
from snugnet.ir import Model, Quant, Value, ops, validate
from snugnet.reference import evaluate
from snugnet.targets.ethos_u.hardware import ACCELERATORS
from support import single_ops
from support.random_graphs import random_model

NAMES = [name for name in single_ops.GENERATORS if re.fullmatch(r"(?!any_).*_u?int(8|16)", name)]


def draw_case(number):
    """A model that the reference runs, and the options to compile it with. None if the draw gives no such model."""
    rng = np.random.default_rng([number, 85])
    options = {"target": str(rng.choice(list(ACCELERATORS)))}
    if rng.random() < 0.3:
        options["memory_mode"] = str(rng.choice(["Sram_Only", "Shared_Sram"]))
    try:
        if number % 3 == 2:
            graph = _retyped(snugnet.load(random_model(number, "tflite")[0]).graph, rng.choice(["i1", "u1", "i2"]))
        else:
            graph, _ = single_ops.make(NAMES[rng.integers(len(NAMES))], number)
            graph = _surrounded(graph, rng) if number % 3 else graph
        model = snugnet.load(to_bytes(Model(graph, "tflite")))
        evaluate(model.graph, single_ops.random_inputs(model.graph, rng))
    except snugnet.SnugnetError:
        return None
    return model, options


def compile_case(model, options):
    """With Vela's own schedule, and for a network also with little SRAM, which brings cascades and rolling buffers."""
    results = [snugnet.compile(model, **options)]
    if len(model.graph) > 5 and results[0].report.subgraphs:
        try:
            results.append(snugnet.compile(model, sram=results[0].report.sram_bytes * 3 // 4 + 1, **options))
        except snugnet.SnugnetError as error:
            if "does not fit" not in str(error):
                raise
    return results


def is_known_refusal(model, target):
    warnings = snugnet.optimize(model, target=target).report.npu.warnings
    return any("refuses the whole model" in line or "of type bool" in line for line in warnings)


def new_faults(report):
    return [line for line in report.steered if not line.endswith("stays on the CPU")]


def _surrounded(graph, rng):
    """With an operator that makes the first input, and up to two after each output."""
    first = graph.inputs[0] if graph.inputs else None
    if first is not None and first.quant is not None:
        draw = _drawing(graph, rng, first)
        shape, make = draw.pick(*_SOURCES)(draw, first)
        graph.inputs[0] = Value(graph.fresh_name("x"), first.type.with_shape(shape))
        graph.add(replace(make(graph.inputs[0]), outputs=[first]), before=graph.ops[0])
    for position, value in enumerate(graph.outputs):
        for _ in range(rng.integers(3) if value.quant is not None and value.sizes else 0):
            draw = _drawing(graph, rng, value)
            graph.outputs[position] = value = draw.pick(*_READERS)(draw, value)
    validate(graph)
    return graph


def _drawing(graph, rng, value):
    draw = single_ops.Draw(rng, value.dtype)
    draw.graph = graph
    return draw


def _from_transpose(draw, value):
    order = tuple(map(int, draw.rng.permutation(len(value.sizes))))
    shape = tuple(value.sizes[axis] for axis in np.argsort(order))
    return shape, lambda x: ops.Transpose([x], order=order)


def _from_slice(draw, value):
    starts = draw.sizes(len(value.sizes), 0, 2)
    ranges = tuple((start, start + size, 1) for start, size in zip(starts, value.sizes, strict=True))
    return tuple(stop + draw.between(0, 1) for _, stop, _ in ranges), lambda x: ops.Slice([x], ranges=ranges)


def _from_reshape(draw, value):
    return (int(np.prod(value.sizes)),), lambda x: ops.Reshape([x], shape=value.sizes)


def _from_sum(draw, value):
    return value.sizes, lambda x: ops.Binary([x, draw.constant(value.sizes[-1:])], function="add")


def _from_rescaling(draw, value):
    def make(x):
        x.type = replace(x.type, quant=draw.quant(draw.span(value) * draw.factor(0.5, 2)))
        return ops.Quantize([x])

    return value.sizes, make


def _near(draw, x):
    return draw.quant(draw.span(x) * draw.factor(0.5, 2))


def _with_constant(draw, x):
    function, other = draw.pick("add", "sub", "mul"), draw.constant(draw.pick((1,), x.sizes[-1:], x.sizes), span=2)
    return draw.emit(ops.Binary([x, other][:: draw.pick(1, -1)], function=function), _near(draw, x))


def _padded(draw, x):
    widths = tuple(draw.sizes(2, 0, 1) for _ in x.sizes)
    return draw.emit(ops.Pad([x], widths=widths, fill=x.real_zero))


_SOURCES = (_from_transpose, _from_slice, _from_reshape, _from_sum, _from_rescaling)
_READERS = (
    _with_constant,
    _padded,
    lambda draw, x: draw.emit(ops.Unary([x], function="relu")),
    lambda draw, x: draw.emit(ops.Unary([x], function="leaky_relu", alpha=0.25), _near(draw, x)),
    lambda draw, x: draw.emit(ops.Quantize([x]), _near(draw, x)),
    lambda draw, x: draw.emit(ops.Reshape([x], shape=(-1,))),
    lambda draw, x: draw.emit(ops.Concat([x, x], axis=draw.between(0, len(x.sizes) - 1))),
    lambda draw, x: draw.emit(ops.Transpose([x], order=tuple(map(int, draw.rng.permutation(len(x.sizes)))))),
    lambda draw, x: draw.emit(ops.Slice([x], ranges=tuple((size // 3, size, 1) for size in x.sizes))),
)


def _retyped(graph, code):
    """An int8 network in another type. Its values need not stay."""
    dtype = np.dtype(code)
    graph.forget_sources()
    if dtype == np.int8:
        return graph

    def stored(data, quant):
        wide = np.asarray(data, np.int64)
        return (wide + 128 if dtype == np.uint8 else (wide - quant.zero_point) * 128).astype(dtype)

    for op in graph:
        if isinstance(op, ops.Pad):
            op.fill = int(stored(op.fill, op.input.q))
    weighted = [op for op in graph if isinstance(op, ops.Convolution | ops.FullyConnected)]
    parameters = {value for op in weighted for value in op.inputs[1:]}
    for value in graph.values():
        if value.dtype == np.int8 and value not in parameters:
            quant = value.q
            value.data = None if value.data is None else stored(value.data, quant)
            new = Quant.of(quant.scale, quant.zero_point + 128) if dtype == np.uint8 else Quant.of(quant.scale / 128)
            value.type = replace(value.type, dtype=dtype, quant=new)
    for op in weighted:
        _retype_parameters(op, dtype)
    validate(graph)
    return graph


def _retype_parameters(op, dtype):
    weights, bias = op.inputs[1:]
    if dtype == np.uint8:
        weights.data = (weights.data.astype(np.int16) + 128).astype(dtype)
        weights.type = replace(weights.type, dtype=dtype, quant=Quant.of(weights.q.scales[0], 128))
    else:
        bias.data = bias.data.astype(np.int64) * 128
    scales = np.float32(weights.q.scales) * np.float32(op.input.q.scale)
    bias.type = replace(bias.type, dtype=bias.data.dtype, quant=Quant.of(scales, 0, 0))
