"""Seeded float graphs of the kinds that run as one kernel."""

import numpy as np

from snugnet.ir import ops, validate
from support.single_ops import Draw


def add_tail(draw, value, residuals=True):
    """Some of what an epilogue may take in."""
    *pixels, channels = value.shape

    def binary(function, *operands, **attributes):
        return draw.emit(ops.Binary(list(operands), function=function, **attributes))

    for _ in range(draw.between(1, 3)):
        kind = draw.pick("unary", "gate", "channels", "scalar", *["residual", "padded"] * residuals)
        if kind == "unary":
            value = draw.emit(ops.Unary([value], function=draw.pick("relu", "hard_swish", "tanh", "gelu")))
        elif kind == "gate":
            value = binary("mul", draw.emit(ops.Unary([value], function="tanh")), value)
        elif kind in ("channels", "scalar"):
            value = binary(draw.pick("prelu", "sub"), value, draw.constant((channels,) * (kind == "channels")))
        else:
            short = draw.between(0, channels - 1) * (kind == "padded")
            other = draw.input((*pixels, channels - short))
            other = draw.emit(ops.Pad([other], widths=(*[(0, 0)] * len(pixels), (0, short)))) if short else other
            value = binary("add", *[value, other][:: draw.pick(1, -1)], activation=draw.activation())
    return value


def block(rng):
    """A depthwise layer, with or without the layers on either side."""
    draw = Draw(rng, np.dtype("f4"))

    def conv(x, filters, taps=1, **attributes):
        shape = (filters, taps, taps, x.shape[-1] // attributes.get("groups", 1))
        weights = draw.graph.constant("w", rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f4"))
        return draw.emit(ops.Conv([x, weights, draw.constant((filters,))], activation=draw.activation(), **attributes))

    value = draw.input((draw.batch(), draw.between(2, 30), draw.between(24, 40), draw.between(2, 40)))
    first = draw.pick("pointwise", "pointwise", "map", None)
    if first == "pointwise":
        value = conv(value, draw.channels() + 1)
    elif first == "map":
        value = draw.emit(ops.Unary([value], function=draw.pick("relu", "silu")))
    window = {
        "strides": (draw.pick(1, 1, 2),) * 2,
        "dilations": (draw.pick(1, 1, 2, 3),) * 2,
        "padding": ops.Same.UPPER,
    }
    filters = value.shape[-1] * (1 if first == "pointwise" else draw.pick(1, 1, 2))
    value = conv(value, filters, draw.pick(3, 3, 5, 2), groups=value.shape[-1], **window)
    value = add_tail(draw, value, residuals=False) if draw.chance(0.3) else value
    has_last = first is None or draw.chance(0.7)
    draw.graph.outputs = [add_tail(draw, conv(value, draw.channels() + 4)) if has_last else value]
    validate(draw.graph)
    return draw.graph


def network(rng, operators=14):
    """Layers that read any of the latest tensors, so that chains branch, meet, and pass through outputs."""
    draw = Draw(rng, np.dtype("f4"))
    values = [draw.input((draw.pick(1, 1, 2), 4, 14, 16))]

    def conv(x, filters, taps, groups=1):
        shape = (filters, taps, taps, x.shape[-1] // groups)
        weights = draw.graph.constant("w", rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f4"))
        return draw.emit(ops.Conv([x, weights], groups=groups, padding=ops.Same.UPPER, activation=draw.activation()))

    def other_like(x):
        other = draw.pick(*values)
        if (short := x.shape[-1] - other.shape[-1]) > 0:
            return draw.emit(ops.Pad([other], widths=((0, 0), (0, 0), (0, 0), (0, short))))
        if short or draw.chance(0.7):
            return x if short else other
        return draw.emit(ops.Reduce([other], function="mean", axes=(1, 2), keep_dims=True))

    def enlarged(x):
        small = draw.emit(ops.AveragePool([x], window=(2, 2), strides=(2, 2)))
        return draw.emit(ops.Resize([small], mode=draw.pick("nearest", "linear"), scales=(2.0, 2.0)))

    makers = [
        *[lambda x: conv(x, draw.pick(8, 16, 16), 1), lambda x: conv(x, x.shape[-1], 3, x.shape[-1])] * 2,
        *[
            lambda x: draw.emit(
                ops.Binary([x, other_like(x)][:: draw.pick(1, -1)], function=draw.pick("add", "maximum"))
            )
        ]
        * 3,
        *[lambda x: draw.emit(ops.Unary([x], function=draw.pick("relu", "tanh")))] * 2,
        lambda x: draw.emit(ops.Concat([x, draw.pick(*values)], axis=3)),
        lambda x: draw.emit(ops.Slice([x], ranges=(*[(None, None, 1)] * 3, (x.shape[-1] - 8, None, 1)))),
        enlarged,
    ]
    for _ in range(operators):
        values.append(draw.pick(*makers)(draw.pick(*values[-3:], values[-1], values[-1])))
    draw.graph.outputs = [value for value in values[1:] if not value.uses or draw.chance(0.1)]
    validate(draw.graph)
    return draw.graph
