"""A small graph cut from around one operator, on which a rewrite can be tried."""

from __future__ import annotations

from itertools import islice

from snugnet.ir import Graph, Op, Value, ops
from snugnet.passes.engine import Editor

_MOST_OPERATORS = 32


def neighbours(centre: Op) -> list[Op]:
    """The operators nearest to `centre`, itself first. Those that snugnet does not model are a boundary."""
    found = {centre: None}
    queue = [centre]
    for op in queue:
        for value in (*op.inputs, *op.outputs):
            for other in (value.producer, *islice(value.uses, _MOST_OPERATORS)) if value.data is None else ():
                is_new = other is not None and other not in found and not isinstance(other, ops.Opaque | ops.Deferred)
                if other is not None and is_new and len(found) < _MOST_OPERATORS:
                    found[other] = None
                    queue.append(other)
    return queue


def cut_out(members: list[Op], edit: Editor) -> tuple[Graph, Op]:
    """A copy of these operators, and its twin of the first. What the rest of the graph reads is an output."""
    graph, inside = Graph(), set(members)
    values: dict[Value, Value] = {}
    twins: dict[Op, Op] = {}

    def twin(value: Value) -> Value:
        if value not in values:
            values[value] = Value(value.name, value.type, value.data)
            if value.data is None and value.producer not in inside:
                graph.inputs.append(values[value])
        return values[value]

    def add(op: Op) -> None:
        for value in op.inputs:
            if value.producer in inside and value.producer not in twins:
                add(value.producer)
        twins[op] = op.clone([*map(twin, op.inputs)], outputs=[*map(twin, op.outputs)], source=None)
        graph.add(twins[op])
        graph.outputs += [values[v] for v in op.outputs if edit.is_output(v) or not inside.issuperset(v.uses)]

    for op in reversed(members):
        if op not in twins:
            add(op)
    return graph, twins[members[0]]
