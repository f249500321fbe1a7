"""Recurrent layers in float, defined once for every format. Sequences are [steps, batch, features]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from snugnet.ir import ops
from snugnet.ir.builder import WHOLE, Builder
from snugnet.ir.composites import affine, standardised
from snugnet.ir.graph import Graph
from snugnet.ir.types import Quant
from snugnet.ir.value import Value

Curve = Callable[[Builder, Value], Value]
Linear = Callable[[Builder, Value, Value, Value | None], Value]


def sigmoid(make: Builder, x: Value) -> Value:
    return make.unary("sigmoid", x)


def tanh(make: Builder, x: Value) -> Value:
    return make.unary("tanh", x)


def clipped(make: Builder, x: Value, bound: float) -> Value:
    """A bound of 0 is none."""
    return make.unary("clip", x, -bound, bound) if bound > 0 else x


def linear(make: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Along the last axis, by weights [units, depth]."""
    return make.emit(ops.FullyConnected([x, weights, *filter(None, [bias])], keep_dims=True))


def zero_state(make: Builder, sequence: Value, units: int) -> Value:
    """[batch, units], for a batch whose size need not be known."""
    batch = (sequence.shape or (None, None))[1]
    if isinstance(batch, int):
        return make.constant(np.zeros((batch, units)), sequence.dtype)
    column = make.emit(ops.Slice([sequence], ranges=((0, 1, 1), WHOLE, (0, 1, 1)), squeeze=(0,)))
    never = make.emit(ops.Binary([column, column], function="less"), dtype=bool)
    return make.emit(ops.Tile([make.cast(never, sequence.dtype)], repeats=(1, units)))


class Body(Builder):
    """Writes one step of a layer. Its operators may read tensors of the outer graph, which become inputs."""

    def __init__(self, outer: Builder, sequence: Value, initial: Sequence[Value]) -> None:
        super().__init__(Graph(), f"{outer.stem}_step", outer.rounding)
        self._outer, self._arguments = outer, [sequence, *initial]
        self._captured: dict[Value, Value] = {}
        step = Value(sequence.name, sequence.type.with_shape(sequence.shape and sequence.shape[1:]))
        self.step, *self.carried = self.graph.inputs = [self._like(value) for value in (step, *initial)]
        self._own = set(self.graph.inputs)

    def _like(self, value: Value) -> Value:
        return Value(self.graph.fresh_name(value.name), value.type.with_shape(value.shape))

    def _inside(self, value: Value) -> Value:
        if value in self._own:
            return value
        if value not in self._captured:
            self._captured[value] = self._like(value)
            self.graph.inputs.append(self._captured[value])
        return self._captured[value]

    def _place(self, op: ops.Op, dtype: DTypeLike | None, quant: Quant | None) -> None:
        op.inputs = list(map(self._inside, op.inputs))
        super()._place(op, dtype, quant)
        self._own.update(op.outputs)

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None, quant: Quant | None = None) -> Value:
        return self._outer.constant(data, dtype, quant)

    def finish(self, results: Sequence[Value], reverse: bool = False) -> list[Value]:
        """Add the layer to the outer graph, and give its outputs."""
        self.graph.outputs = list(results)
        op = ops.Recurrence([*self._arguments, *self._captured], bodies=(self.graph,), reverse=reverse)
        self._outer.emit(op, self.carried[0])
        for value, carried in zip(op.outputs[1:], self.carried, strict=True):
            value.type = carried.type.with_shape(value.shape)
        return op.outputs


def _parts(make: Builder, x: Value, count: int) -> list[Value]:
    op = ops.Split([x], axis=1, parts=count)
    make.emit(op)
    return op.outputs


@dataclass(frozen=True, kw_only=True)
class RecurrentUnit:
    """`weights` [gates · units, features] and `bias` apply to the input, and `recurrent` to the hidden state."""

    weights: Value
    recurrent: Value
    bias: Value | None = None
    curve: Curve = tanh
    linear: Linear = linear

    def step(self, make: Builder, projected: Value, *carried: Value) -> list[Value]:
        """The carried tensors after one step, from the input's share of the gates."""
        raise NotImplementedError

    def run(
        self, make: Builder, x: Value, initial: Sequence[Value], reverse: bool = False, mask: Value | None = None
    ) -> list[Value]:
        """The outputs of a Recurrence. Where `mask` [steps, batch, 1] is 0, a step keeps the state and gives 0."""
        projected = self.linear(make, x, self.weights, self.bias)
        body = Body(make, projected if mask is None else make.concat([projected, mask], 2), initial)
        if mask is None:
            return body.finish(self.step(body, body.step, *body.carried), reverse)
        gates, flag = (body.slice(body.step, [WHOLE, part]) for part in ((None, -1, 1), (-1, None, 1)))
        counts = body.emit(ops.Binary(body.promote(flag, 0), function="greater"), dtype=bool)
        pairs = zip(self.step(body, gates, *body.carried), body.carried, strict=True)
        history, *final = body.finish([body.emit(ops.Select([counts, *pair]), pair[0]) for pair in pairs], reverse)
        return [make.binary("mul", history, mask), *final]


class Rnn(RecurrentUnit):
    def step(self, make: Builder, projected: Value, *carried: Value) -> list[Value]:
        return [self.curve(make, make.binary("add", projected, self.linear(make, carried[0], self.recurrent, None)))]


@dataclass(frozen=True, kw_only=True)
class Lstm(RecurrentUnit):
    """`gates` has their order: input, forget, cell and output. One of the first two may be 1 minus the other.

    `peepholes` weigh the cell for some gates, and `norms` are the scales and offsets of gates that are standardised.
    """

    gates: str = "ifco"
    coupled: str = ""
    """The gate that follows from the other."""
    gate_curve: Curve = sigmoid
    cell_curve: Curve = tanh
    cell_clip: float = 0.0
    peepholes: dict[str, Value] | None = None
    norms: dict[str, tuple[Value, Value]] | None = None
    projection: tuple[Value, Value | None, float] | None = None
    """The weights, the bias and the bound of a further layer that gives the hidden state."""

    def step(self, make: Builder, projected: Value, *carried: Value) -> list[Value]:
        hidden, cell = carried
        total = make.binary("add", projected, self.linear(make, hidden, self.recurrent, None))
        gate = partial(self._gate, make, dict(zip(self.gates, _parts(make, total, len(self.gates)), strict=True)))
        opened = {name: gate(name, cell) for name in "ifc" if name != self.coupled}
        if self.coupled:
            opened[self.coupled] = make.binary("sub", 1, opened["f" if self.coupled == "i" else "i"])
        kept, added = make.binary("mul", opened["f"], cell), make.binary("mul", opened["i"], opened["c"])
        cell = clipped(make, make.binary("add", kept, added), self.cell_clip)
        hidden = make.binary("mul", gate("o", cell), self.cell_curve(make, cell))
        if self.projection:
            hidden = clipped(make, self.linear(make, hidden, *self.projection[:2]), self.projection[2])
        return [hidden, cell]

    def _gate(self, make: Builder, sums: dict[str, Value], name: str, cell: Value) -> Value:
        total = sums[name]
        if self.peepholes and name in self.peepholes:
            total = make.binary("add", total, make.binary("mul", cell, self.peepholes[name]))
        if self.norms:
            total = affine(make, standardised(make, total, [1], 1e-8), *self.norms[name])
        return (self.curve if name == "c" else self.gate_curve)(make, total)


@dataclass(frozen=True, kw_only=True)
class Gru(RecurrentUnit):
    """`gates` has the order of the reset and the update gate; the candidate is last.

    With `candidate`, those weights apply to the hidden state after it is reset, and `recurrent` has only the gates'.
    """

    gates: str = "ru"
    recurrent_bias: Value | None = None
    candidate: Value | None = None
    gate_curve: Curve = sigmoid

    def step(self, make: Builder, projected: Value, *carried: Value) -> list[Value]:
        [hidden], units = carried, self.weights.sizes[0] // 3
        own = self.linear(make, hidden, self.recurrent, self.recurrent_bias)
        gates, last = [WHOLE, (0, 2 * units, 1)], [WHOLE, (2 * units, 3 * units, 1)]
        total = make.binary("add", make.slice(projected, gates), own if self.candidate else make.slice(own, gates))
        opened = dict(zip(self.gates, _parts(make, self.gate_curve(make, total), 2), strict=True))
        if self.candidate:
            reset = self.linear(make, make.binary("mul", opened["r"], hidden), self.candidate, None)
        else:
            reset = make.binary("mul", opened["r"], make.slice(own, last))
        fresh = self.curve(make, make.binary("add", make.slice(projected, last), reset))
        return [make.binary("add", fresh, make.binary("mul", opened["u"], make.binary("sub", hidden, fresh)))]
