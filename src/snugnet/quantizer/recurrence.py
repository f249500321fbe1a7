"""Recurrent layers in 16 bits, with 8-bit weights. An error in a state comes round again at every step.

They stay in float while the rest of the graph is quantised, and are then taken out of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.ir import Array, Format, Graph, Op, Quant, Value, ops
from snugnet.ir.ops import Rounding
from snugnet.passes.constants import drop_identity, fold_small_constant
from snugnet.passes.engine import apply_rules
from snugnet.passes.unrolling import unroll_recurrence
from snugnet.reference import evaluate_all
from snugnet.reference.quantization import quantize

_INT16 = np.dtype(np.int16)
_HEADROOM = 4
"""Ranges come from a few samples, and 16 bits can spare two."""
_UNIT = Quant.of(2**-15)
_CURVES = ("sigmoid", "tanh")
_ARITHMETIC = (*_CURVES, "add", "sub", "mul", "relu", "clip", "slice", "split")

Reaches = defaultdict[Value, float]


def _layers(graph: Graph, kept_float: Collection[Op] = ()) -> list[tuple[ops.FullyConnected, ops.Recurrence]]:
    """Those that can be quantised, each after the layer that gives it its sequence."""
    return [
        (first, op)
        for op in graph
        if isinstance(op, ops.Recurrence) and isinstance(first := op.input.producer, ops.FullyConnected)
        if op not in kept_float and first not in kept_float and op.input.dtype == np.float32
        if all(value.data is not None for value in (*first.inputs[1:], *op.inputs[1 + len(op.carried) :]))
        if all(isinstance(inner, ops.FullyConnected) or inner.kind in _ARITHMETIC for inner in op.body)
    ]


def recurrent_operators(graph: Graph, kept_float: Collection[Op]) -> set[Op]:
    """What `quantise_recurrences` takes, and the rest of the quantiser must leave in float."""
    return {op for pair in _layers(graph, kept_float) for op in pair}


def quantise_recurrences(graph: Graph, chosen: set[Op], samples: Sequence[Sequence[Array]], format: Format) -> Graph:
    """A copy in which the twins of the `chosen` operators are quantised, and every recurrent layer is unrolled."""
    if not any(isinstance(op, ops.Recurrence) for op in graph):
        return graph
    graph, names = graph.copy(), {op.output.name for op in chosen}
    layers = [(first, op) for first, op in _layers(graph) if op.output.name in names]
    reaches: Reaches = defaultdict(float)
    for inputs in samples if layers else ():
        tensors = evaluate_all(graph, inputs)
        _observe(tensors, reaches)
        for _, op in layers:
            _observe_steps(op, [tensors[value] if value.data is None else value.data for value in op.inputs], reaches)
    twins = _Twins(graph, reaches, Rounding.INTEGER if format == "tflite" else Rounding.FLOAT)
    for first, op in layers:
        twins.replace_layer(first, op)
    twins.join_neighbours()
    trace = apply_rules(graph, [unroll_recurrence, fold_small_constant, drop_identity])
    for left in graph:
        if isinstance(left, ops.Recurrence):
            raise UnsupportedError(f"cannot quantise {left.label}: {'; '.join(trace.reasons(left))}")
    return graph


def _observe(tensors: dict[Value, Array], reaches: Reaches) -> None:
    for value, array in tensors.items():
        if array.dtype.kind == "f":
            reaches[value] = max(reaches[value], float(np.abs(array).max(initial=0)))


def _observe_steps(op: ops.Recurrence, arrays: list[Array], reaches: Reaches) -> None:
    for step in arrays[0][:: -1 if op.reverse else 1]:
        tensors = evaluate_all(op.body, [step, *arrays[1:]])
        _observe(tensors, reaches)
        arrays[1 : 1 + len(op.carried)] = (tensors[value] for value in op.body.outputs)


def _covering(reach: float) -> Quant:
    return Quant.of((reach or 1) / 32767)


def _wide(value: Value, name: str, quant: Quant) -> Value:
    twin = Value(name, replace(value.type, dtype=_INT16, quant=quant))
    twin.data = None if value.data is None else quantize(twin, value.data, Rounding.FLOAT)
    return twin


def _layer_constants(graph: Graph, weights: Value, bias: Value | None, given: Quant, result: Quant) -> list[Value]:
    """A scale for each unit, which is no finer than the multiplier and the bias can hold."""
    real = weights.array.astype(np.float64)
    offsets = np.zeros(len(real)) if bias is None else bias.array.reshape(-1)
    least = np.maximum(2.0**-24 * result.scale, np.abs(offsets) / 2**36) / given.scale
    quant = Quant.of(np.maximum(np.abs(real).max(1) / 127, least), axis=0)
    scales = np.array(quant.scales)
    sums = Quant.of(scales * given.scale, axis=0)
    return [
        graph.constant(f"{weights.name}_int8", np.rint(real / scales[:, None]).astype(np.int8), quant),
        graph.constant(f"{weights.name}_bias_int64", np.rint(offsets / sums.scales).astype(np.int64), sums),
    ]


def _body_parameters(op: ops.Recurrence, reaches: Reaches) -> dict[Value, Quant]:
    """A copy has the scale of its source, and a carried tensor has one scale at both ends of a step."""
    body, found = op.body, {}
    for start, end in zip(body.inputs[1:], body.outputs, strict=False):
        reach = max(reaches[start], reaches[end])
        # So the hidden states of both directions can be joined as they are.
        is_bounded = end is body.outputs[0] and reach <= 1 and any(inner.kind == "tanh" for inner in body)
        is_curve = end.producer is not None and end.producer.kind in _CURVES
        is_bounded &= not isinstance(end.producer, ops.FullyConnected)
        found[start] = found[end] = _UNIT if is_bounded or is_curve else _covering(_HEADROOM * reach)
    found[body.inputs[0]] = _covering(_HEADROOM * reaches[body.inputs[0]])
    for inner in body:
        for value in inner.outputs:
            own = _UNIT if inner.kind in _CURVES else _covering(_HEADROOM * reaches[value])
            found.setdefault(value, found[inner.input] if inner.moves_data else own)
    return found


def _quantised_body(op: ops.Recurrence, reaches: Reaches, rounding: Rounding) -> Graph:
    """It holds its constants itself."""
    own, parameters, body = 1 + len(op.carried), _body_parameters(op, reaches), Graph()
    constants = dict(zip(op.body.inputs[own:], op.inputs[own:], strict=True))
    twins = {value: _wide(value, body.fresh_name(value.name), quant) for value, quant in parameters.items()}
    for value, outer in constants.items():
        twins[value] = _wide(outer, body.fresh_name(outer.name), _covering(float(np.abs(outer.array).max())))
    for inner in op.body:
        inputs, outputs = ([twins[value] for value in end] for end in (inner.inputs, inner.outputs))
        if isinstance(inner, ops.FullyConnected):
            bias = constants[inner.bias] if inner.bias else None
            inputs[1:] = _layer_constants(body, constants[inner.weights], bias, inputs[0].q, outputs[0].q)
        body.add(inner.clone(inputs, outputs=outputs, rounding=rounding))
    body.inputs, body.outputs = ([twins[value] for value in end] for end in (op.body.inputs[:own], op.body.outputs))
    return body


def _is_copy(op: Op | None) -> bool:
    plain = isinstance(op, ops.View | ops.Identity | ops.Slice | ops.Split | ops.Transpose | ops.Concat | ops.Stack)
    return plain and op is not None and op.selects_cells and op.output.dtype == np.float32


class _Twins:
    """The quantised forms of float tensors. Copies between a layer and its integer neighbours become integer too."""

    def __init__(self, graph: Graph, reaches: Reaches, rounding: Rounding) -> None:
        self._graph, self._reaches, self._rounding = graph, reaches, rounding
        self._twins: dict[Value, Value] = {}
        self._results: set[Value] = set()

    def _add(self, op: Op, outputs: Sequence[Value], before: Op) -> Value:
        op.outputs, op.rounding = list(outputs), self._rounding
        self._graph.add(op, before)
        return op.output

    def _new(self, value: Value, quant: Quant) -> Value:
        return _wide(value, self._graph.fresh_name(f"{value.name}_int16"), quant)

    def _twin(self, value: Value) -> Value:
        """In whichever integers are at hand."""
        maker = value.producer
        if value in self._twins:
            return self._twins[value]
        if isinstance(maker, ops.Dequantize) and maker.input.quant and maker.input.q.per_tensor:
            return maker.input
        if maker is not None and _is_copy(maker):
            self._copy(maker)
            return self._twins[value]
        if other := next((op for op in value.uses if isinstance(op, ops.Quantize) and op.output.q.per_tensor), None):
            self._graph.remove(other)
            self._graph.add(other, self._place_after(value))
            return self._twins.setdefault(value, other.output)
        reach = self._reaches[value] * _HEADROOM if value.data is None else float(np.abs(value.data).max(initial=0))
        twin = self._twins[value] = self._new(value, _covering(reach))
        return twin if value.data is not None else self._add(ops.Quantize([value]), [twin], self._place_after(value))

    def _place_after(self, value: Value) -> Op:
        place = self._graph.ops[0] if value.producer is None else self._graph.following(value.producer)
        assert place is not None
        return place

    def _copy(self, op: Op) -> None:
        inputs = [self._twin(value) for value in op.inputs]
        if len({(value.dtype, value.quant) for value in inputs}) > 1:
            quant = _covering(max(map(_reach, inputs)))
            inputs = [self._in_int16(value, op, quant) for value in op.inputs]
        dtype, quant = inputs[0].dtype, inputs[0].q
        names = [self._graph.fresh_name(f"{value.name}_{dtype}") for value in op.outputs]
        outputs = [Value(n, replace(v.type, dtype=dtype, quant=quant)) for n, v in zip(names, op.outputs, strict=True)]
        self._add(op.clone(inputs, name=""), outputs, op)
        self._twins.update(zip(op.outputs, outputs, strict=True))

    def _in_int16(self, value: Value, reader: Op, quant: Quant | None = None) -> Value:
        if value.data is not None and quant is not None:
            return self._new(value, quant)
        twin = self._twin(value)
        if twin.dtype == _INT16 and quant in (None, twin.quant):
            return twin
        return self._add(ops.Quantize([twin]), [self._new(value, quant or _covering(_reach(twin)))], reader)

    def replace_layer(self, first: ops.FullyConnected, op: ops.Recurrence) -> None:
        body = _quantised_body(op, self._reaches, self._rounding)
        x, (step, *carried) = self._in_int16(first.input, op), body.inputs
        weights = Value.constant(first.weights.name, first.weights.array.T if first.transposed else first.weights.array)
        projection = first.clone(
            [x, *_layer_constants(self._graph, weights, first.bias, x.q, step.q)], transposed=False
        )
        inputs = [self._add(projection, [self._new(op.input, step.q)], op)]
        inputs += [self._in_int16(value, op, inner.q) for value, inner in zip(op.carried, carried, strict=True)]
        outputs = [self._new(value, inner.q) for value, inner in zip(op.outputs, [carried[0], *carried], strict=True)]
        self._add(op.clone(inputs, bodies=(body,)), outputs, op)
        for value, twin in zip(op.outputs, outputs, strict=True):
            self._add(ops.Dequantize([twin]), [value], op)
        self._graph.remove(op)
        self._results.update(op.outputs)

    def join_neighbours(self) -> None:
        """What quantises a layer's result, or returns it, takes it from the integers."""
        graph = self._graph
        for op in graph:
            if _is_copy(op) and not self._results.isdisjoint(op.inputs):
                self._results.update(op.outputs)
            elif isinstance(op, ops.Quantize) and op.input in self._results:
                graph.set_inputs(op, [self._twin(op.input)])
                op.rounding = self._rounding
        for value in graph.outputs:
            if value in self._results and (maker := value.producer) and _is_copy(maker) and len(maker.outputs) == 1:
                self._add(ops.Dequantize([self._twin(value)]), [value], maker)
                graph.remove(maker)


def _reach(value: Value) -> float:
    limits = np.iinfo(value.dtype)
    return value.q.scale * max(limits.max - value.real_zero, value.real_zero - limits.min)
