"""LSTM, GRU and RNN, in terms of the IR's recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from onnx import AttributeProto

from snugnet.errors import UnsupportedError
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.decoders.node import Node, NotModelled
from snugnet.formats.onnx.records import NodeRecord
from snugnet.ir import Graph, Value, composites, ops, recurrent
from snugnet.ir.builder import WHOLE, Builder
from snugnet.ir.types import shape_text

_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_USUAL_CURVES = {"LSTM": (b"Sigmoid", b"Tanh", b"Tanh"), "GRU": (b"Sigmoid", b"Tanh"), "RNN": (b"Tanh",)}
_CURVES: dict[bytes, tuple[Callable[..., Value], tuple[float, ...]]] = {
    b"sigmoid": (recurrent.sigmoid, ()),
    b"tanh": (recurrent.tanh, ()),
    b"relu": (lambda make, x: make.unary("relu", x), ()),
    b"softplus": (lambda make, x: make.unary("softplus", x), ()),
    b"softsign": (composites.softsign, ()),
    b"leakyrelu": (lambda make, x, alpha: make.unary("leaky_relu", x, alpha), (0.01,)),
    b"elu": (lambda make, x, alpha: make.unary("elu", x, alpha), (1.0,)),
    b"hardsigmoid": (lambda make, x, alpha, beta: make.unary("hard_sigmoid", x, alpha, beta), (0.2, 0.5)),
    b"affine": (lambda make, x, alpha, beta: make.binary("add", make.scaled(x, alpha), beta), (1.0, 0.0)),
    b"scaledtanh": (lambda make, x, alpha, beta: make.scaled(make.unary("tanh", make.scaled(x, beta)), alpha), (1, 1)),
}
"""Each with the defaults of the parameters that it takes."""


def is_layer(record: NodeRecord, inputs: Sequence[Value]) -> bool:
    proto = record.proto
    plain = not protos.domain_of(proto.domain) and not any(each.ref_attr_name for each in proto.attribute)
    if not plain or proto.op_type not in _GATES or len(inputs) < 3:
        return False
    names = [name for each in proto.attribute if each.name == "activations" for name in each.strings]
    return inputs[0].dtype.kind == "f" and all(name.lower() in _CURVES for name in names)


def define(record: NodeRecord, inputs: Sequence[Value]) -> Graph:
    proto = record.proto
    make = Builder(Graph(), next(filter(None, proto.output)))
    make.graph.inputs = [value.detached() for value in inputs]
    given = (make.cast(x, np.dtype(np.float32)) if x.dtype == np.float16 else x for x in make.graph.inputs)
    node = Node(proto, record.opsets.get("", 0), [next(given) if name else None for name in proto.input])
    try:
        results = _layer(make, node)
        node.require_all_read()
    except NotModelled as why:
        raise UnsupportedError(f"{protos.label(proto)} cannot run: {why}") from None
    if len(proto.output) > len(results):
        node.fail(f"it cannot have {len(proto.output)} outputs")
    make.graph.outputs = [make.cast(y, inputs[0].dtype) for name, y in zip(proto.output, results, strict=False) if name]
    return make.graph


def _curves(node: Node, directions: int) -> Iterator[recurrent.Curve]:
    usual = _USUAL_CURVES[node.proto.op_type] * directions
    names = node.attribute("activations", AttributeProto.STRINGS, usual)
    if len(names) < len(usual):
        node.fail(f"it needs {len(usual)} activations, not {len(names)}")
    given = [iter(node.attribute(f"activation_{name}", AttributeProto.FLOATS, ())) for name in ("alpha", "beta")]
    for name in names:
        function, defaults = _CURVES[name.lower()]
        yield partial(_applied, function, [next(*pair) for pair in zip(given, defaults, strict=False)])


def _applied(function: Callable[..., Value], parameters: Sequence[float], make: Builder, x: Value) -> Value:
    return function(make, x, *parameters)


def _bounded(curve: recurrent.Curve, bound: float) -> recurrent.Curve:
    return lambda make, x: curve(make, recurrent.clipped(make, x, bound))


def _check_shapes(node: Node, directions: int, units: int) -> None:
    rows = _GATES[node.proto.op_type] * units
    wanted = {1: (directions, rows, None), 2: (directions, rows, units), 3: (directions, 2 * rows), 4: (None,)}
    wanted |= {0: (None,) * 3, 5: (None,) * 3, 6: (None,) * 3, 7: (directions, 3 * units)}
    for position in filter(node.has, wanted):
        shape, sizes = node.shape(position), wanted[position]
        pairs = zip(shape, sizes, strict=False)
        if len(shape) != len(sizes) or any(isinstance(size, int) and due not in (None, size) for size, due in pairs):
            node.fail(f"its input {node.input(position).name!r} is {shape_text(shape)}, not {shape_text(sizes)}")


def _mask(make: Builder, node: Node, x: Value) -> Value | None:
    """[steps, batch, 1]: whether a step lies within its sequence."""
    if not node.has(4):
        return None
    lengths, steps = node.input(4), (x.shape or (None,))[0]
    if not isinstance(steps, int):
        raise NotModelled("the length of its sequences is not known yet")
    if lengths.data is not None and np.all(lengths.data == steps):
        return None
    numbers = make.constant(np.arange(steps).reshape(-1, 1, 1), lengths.dtype)
    within = ops.Binary([numbers, make.emit(ops.Unsqueeze([lengths], axes=(1,)))], function="less")
    return make.cast(make.emit(within, dtype=bool), x.dtype)


def _layer(make: Builder, node: Node) -> list[Value]:
    kind, batch_first = node.proto.op_type, node.flag("layout")
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    node.ignore("output_sequence")
    units = node.integer("hidden_size", (node.input(2).sizes or (0,))[-1])
    _check_shapes(node, len(reversals), units)
    x = make.transpose(node.input(), (1, 0, 2)) if batch_first else node.input()
    curves, mask, bound = iter(list(_curves(node, len(reversals)))), _mask(make, node, x), node.real("clip", 0)
    is_variant = kind != "RNN" and node.flag("input_forget" if kind == "LSTM" else "linear_before_reset")
    results = []
    for number, reverse in enumerate(reversals):
        own = {
            n: _one_direction(make, node.input(n), number, batch_first and n in (5, 6))
            for n in (1, 2, 3, 5, 6, 7)
            if node.has(n)
        }
        layer = _direction(make, kind, own, units, [next(curves) for _ in _USUAL_CURVES[kind]], bound, is_variant)
        initial = [own.get(n) or recurrent.zero_state(make, x, units) for n in ((5, 6) if kind == "LSTM" else (5,))]
        results.append(layer.run(make, x, initial, reverse, mask))
    history, *states = (
        make.concat([make.emit(ops.Unsqueeze([part], axes=(axis,))) for part in parts], axis)
        for parts, axis in zip(zip(*results, strict=True), (1, int(batch_first), int(batch_first)), strict=False)
    )
    return [make.transpose(history, (2, 0, 1, 3)) if batch_first else history, *states]


def _one_direction(make: Builder, x: Value, number: int, second_axis: bool) -> Value:
    ranges = [(number, number + 1, 1) if axis == second_axis else WHOLE for axis in range(x.type.rank or 0)]
    return make.emit(ops.Slice([x], ranges=tuple(ranges), squeeze=(int(second_axis),)))


def _direction(
    make: Builder,
    kind: str,
    own: dict[int, Value],
    units: int,
    curves: Sequence[recurrent.Curve],
    bound: float,
    is_variant: bool,
) -> recurrent.RecurrentUnit:
    """`own` has the direction's operands by their positions."""

    def rows(x: Value, first: int, count: int) -> Value:
        return make.cut(x, {0: range(first * units, (first + count) * units)})

    weights, kept, count = own[1], own[2], _GATES[kind]
    first, second = (rows(own[3], start, count) if 3 in own else None for start in (0, count))
    bias = first and second and make.binary("add", first, second)
    gate_curve, curve = (_bounded(each, bound) for each in (curves[0], curves[kind != "RNN"]))
    if kind == "RNN":
        return recurrent.Rnn(weights=weights, recurrent=kept, bias=bias, curve=curve)
    if kind == "LSTM":
        return recurrent.Lstm(
            weights=weights,
            recurrent=kept,
            bias=bias,
            gates="iofc",
            coupled="f" * is_variant,
            gate_curve=gate_curve,
            curve=curve,
            cell_curve=curves[2],
            peepholes={gate: rows(own[7], n, 1) for n, gate in enumerate("iof")} if 7 in own else None,
        )
    gru = partial(recurrent.Gru, weights=weights, gates="ur", gate_curve=gate_curve, curve=curve)
    if is_variant:
        return gru(recurrent=kept, bias=first, recurrent_bias=second)
    return gru(recurrent=rows(kept, 0, 2), candidate=rows(kept, 2, 1), bias=bias)
