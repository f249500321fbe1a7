"""Models that branch on a setting, such as a sample rate. Each way through them gets a session of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from snugnet.ir import Array, Graph, Value, ops
from snugnet.ir.state import variables_of
from snugnet.reference import evaluate_op

T = TypeVar("T")
_MOST_WAYS = 8


class Switches(Generic[T]):
    """`conditions` are those that follow from single whole numbers among the graph's inputs."""

    def __init__(self, graph: Graph, open_way: Callable[[Graph], T]) -> None:
        self.graph, self._open_way = graph, open_way
        self._settings = [
            n for n, v in enumerate(graph.inputs) if v.dtype.kind in "biu" and v.type.nbytes == v.dtype.itemsize
        ]
        known, self._operators = {graph.inputs[n] for n in self._settings}, []
        for op in graph:
            is_single = all(value.type.nbytes == value.dtype.itemsize for value in op.outputs)
            if is_single and not op.has_effects and all(v in known or v.data is not None for v in op.inputs):
                self._operators.append(op)
                known.update(op.outputs)
        self._branches = [n for n, op in enumerate(graph) if isinstance(op, ops.If) and op.input in known]
        self._conditions = [graph.ops[n].input for n in self._branches] * (not variables_of(graph))
        self._ways: dict[tuple[bool, ...], T] = {}
        self._latest: tuple[list[object], T | None] | None = None

    def way_for(self, arrays: Sequence[Array]) -> T | None:
        """None if the graph has no such branch, or too many ways."""
        if not self._conditions:
            return None
        settings = [arrays[n].item() for n in self._settings]
        if self._latest is None or self._latest[0] != settings:
            self._latest = settings, self._find(dict(zip(self.graph.inputs, arrays, strict=True)))
        return self._latest[1]

    def _find(self, known: dict[Value, Array]) -> T | None:
        for op in self._operators:
            results = evaluate_op(op, [known[value] if value.data is None else value.data for value in op.inputs])
            known.update(zip(op.outputs, results, strict=True))
        choices = tuple(bool(known[value].item()) for value in self._conditions)
        if choices not in self._ways and len(self._ways) < _MOST_WAYS:
            graph = self.graph.copy()
            for op, choice in zip(map(graph.ops.__getitem__, self._branches), choices, strict=True):
                graph.set_inputs(op, [graph.constant("choice", np.array(choice)), *op.inputs[1:]])
            self._ways[choices] = self._open_way(graph)
        return self._ways.get(choices)
