"""Recognising a recurrent layer in the loop that Keras writes for it.

Such a loop counts its rounds, gathers one step of a sequence, and puts the hidden state into an array by joining it
with the slices before and after. What the counters and the slices do is tried out, not matched.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from snugnet.ir import Graph, Op, Value, ops, recurrent
from snugnet.passes.engine import Editor, Outcome, rule
from snugnet.passes.unrolling import Round, finish, known_rounds
from snugnet.reference import evaluate_op


class _Layer(NamedTuple):
    gather: Op
    operators: list[Op]
    carried: list[int]
    """Positions among the loop's tensors. That of the hidden state is first."""
    arrays: list[int]
    """They end with the hidden state of every round."""
    latest: list[int]
    """They end with the hidden state of the last round."""


def _source(value: Value) -> Value:
    """Before any change of shape, and any cast that changes nothing."""
    while isinstance(op := value.producer, ops.View | ops.Identity | ops.Cast) and op.input.dtype == value.dtype:
        value = op.input
    return value


def _written(array: Value, result: Value, rounds: list[Round]) -> Value | None:
    """The tensor that each round puts in its own row of the array."""
    join = result.producer.input.producer if isinstance(result.producer, ops.Cast) else result.producer
    if not isinstance(join, ops.Concat) or join.axis or len(join.inputs) != 3 or not join.selects_cells:
        return None
    cuts = join.inputs[0].producer, join.inputs[2].producer
    if set(array.uses) != set(cuts):
        return None
    rows = np.arange(len(rounds) * 4, dtype=array.dtype).reshape(-1, 2, 2)
    for number, known in enumerate(rounds):
        for cut, wanted in zip(cuts, (rows[:number], rows[number + 1 :]), strict=True):
            if not isinstance(cut, ops.Deferred) or cut.kind != "SLICE" or cut.input is not array:
                return None
            start, size = (known.get(value, value.data) for value in cut.inputs[1:])
            if start is None or size is None or start.tolist()[1:] != [0, 0] or size.tolist()[1:] != [-1, -1]:
                return None
            if not np.array_equal(evaluate_op(cut, [rows, start, size])[0], wanted):
                return None
    return _source(join.inputs[1])


def _needed(body: Graph, ends: list[Value], gather: Op) -> tuple[list[Op], set[Value]]:
    """The operators that lead from the gathered step to these tensors, and the inputs that they read."""
    wanted, found = set(ends), []
    for op in reversed(body.ops):
        if op is not gather and not wanted.isdisjoint(op.outputs):
            found.append(op)
            wanted.update(op.inputs)
    return found[::-1], wanted.intersection(body.inputs)


def _layer(op: ops.While, rounds: list[Round]) -> _Layer | None:
    body = op.bodies[1]
    pairs = list(enumerate(zip(body.inputs, body.outputs, strict=False)))
    fixed = {old for _, (old, new) in pairs if old is new}
    gathers = [each for each in body if isinstance(each, ops.Gather) and each.input in fixed and not each.axis]
    if len(gathers) != 1 or len(body.outputs) != len(pairs):
        return None
    [gather] = gathers
    sequence, indices = op.inputs[body.inputs.index(gather.input)], [known.get(gather.inputs[1]) for known in rounds]
    if [None if index is None else index.tolist() for index in indices] != list(range(len(rounds))):
        return None
    if sequence.dtype != np.float32 or sequence.type.rank != 3 or sequence.sizes[0] != len(rounds):
        return None
    carried, arrays, latest, hidden = [], [], [], set[Value]()
    for position, (old, new) in pairs:
        if old in fixed or new in rounds[-1]:
            continue
        if not old.uses:
            latest.append(position)
            hidden.add(_source(new))
        elif op.inputs[position].sizes[:1] == (len(rounds),) and (row := _written(old, new, rounds)):
            arrays.append(position)
            hidden.add(row)
        else:
            carried.append(position)
    carried.sort(key=lambda position: body.outputs[position] not in hidden)
    ends = [body.outputs[position] for position in carried]
    operators, read = _needed(body, ends, gather)
    if not ends or not hidden <= {ends[0]} or not read <= fixed | {body.inputs[position] for position in carried}:
        return None
    made = [value for each in operators for value in each.outputs]
    is_plain = not any(each.has_effects or each.subgraphs or isinstance(each, ops.Deferred) for each in operators)
    if not is_plain or any(value.dtype != np.float32 for value in made) or len(set(ends) & set(made)) < len(ends):
        return None
    return _Layer(gather, operators, carried, arrays, latest)


@rule(ops.While)
def recognise_recurrence(op: ops.While, edit: Editor) -> Outcome:
    rounds = known_rounds(op)
    if not isinstance(rounds, list) or not rounds or (layer := _layer(op, rounds)) is None:
        return None
    inner, make, operators = op.bodies[1], edit.builder(op), layer.operators
    outer = dict(zip(inner.inputs, op.inputs, strict=True))
    outer |= {v: make.constant(v.data, quant=v.quant) for each in operators for v in each.inputs if v.data is not None}
    sequence, step, (first, *others) = outer[layer.gather.input], layer.gather.output, layer.gather.output.readers
    is_projected = isinstance(first, ops.FullyConnected) and not others and first in operators
    if is_projected and first.input is step and all(value.data is not None for value in first.inputs[1:]):
        projection = first.clone([sequence, *map(outer.__getitem__, first.inputs[1:])], keep_dims=True, source=None)
        sequence, step, operators = make.emit(projection), first.output, [o for o in operators if o is not first]

    body = recurrent.Body(make, sequence, [op.inputs[position] for position in layer.carried])
    copies = outer | {step: body.step} | {inner.inputs[n]: v for n, v in zip(layer.carried, body.carried, strict=True)}
    for each in operators:
        body.emit(copy := each.clone([copies[value] for value in each.inputs], source=None), dtype=np.float32)
        copies.update(zip(each.outputs, copy.outputs, strict=True))
    history, *final = body.finish([copies[inner.outputs[position]] for position in layer.carried])

    results = [make.constant(rounds[-1][new]) if new in rounds[-1] else outer.get(new) for new in inner.outputs]
    for position, value in zip(layer.carried, final, strict=True):
        results[position] = value
    for position in (*layer.arrays, *layer.latest):
        results[position] = make.reshape(history if position in layer.arrays else final[0], op.inputs[position].sizes)
    return finish(op, list(filter(None, results)), edit)
