"""A graph with sizes that only a run reveals, as a head that kernels can take and a tail for the reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from snugnet.ir import Graph, Op, Value, ops


class Parts(NamedTuple):
    """The tail takes the graph's inputs, and then the head's outputs."""

    head: Graph
    tail: Graph


def split_head(graph: Graph) -> Parts | None:
    """The head is all that follows from the inputs by fixed sizes alone. None if either part would be empty."""
    if not all(value.type.is_static for value in graph.inputs):
        return None
    known, early, late = set(graph.inputs), list[Op](), list[Op]()
    for op in graph:
        is_ready = all(value in known or value.data is not None for value in op.inputs)
        is_plain = not (op.has_effects or op.subgraphs or isinstance(op, ops.Deferred | ops.StateAccess))
        if is_ready and is_plain and all(value.type.is_static and value.dtype.kind in "biuf" for value in op.outputs):
            early.append(op)
            known.update(op.outputs)
        else:
            late.append(op)
    wanted = dict.fromkeys([*(value for op in late for value in op.inputs), *graph.outputs])
    between = [value for value in wanted if value in known and value.producer is not None]
    if not between or not late:
        return None
    return Parts(_part(graph.inputs, early, between), _part([*graph.inputs, *between], late, graph.outputs))


def _part(inputs: Sequence[Value], operators: Sequence[Op], outputs: Sequence[Value]) -> Graph:
    mentioned = [*inputs, *(value for op in operators for value in (*op.inputs, *op.outputs)), *outputs]
    graph, copies = Graph(), {value: value.detached() for value in mentioned}
    for op in operators:
        graph.add(op.clone([copies[value] for value in op.inputs], outputs=[copies[value] for value in op.outputs]))
    graph.inputs, graph.outputs = ([copies[value] for value in end] for end in (inputs, outputs))
    return graph
