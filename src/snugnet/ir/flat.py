"""Pickling of anything that holds graphs, operators and tensors, with their identities kept.

A graph's own pickle clones its operators, and following the links would recurse as deep as the graph is long.
"""

from __future__ import annotations

import pickle
from typing import Any

from snugnet.ir.graph import Graph
from snugnet.ir.ops import Op
from snugnet.ir.types import Array, TensorType
from snugnet.ir.value import Value


class FlatPickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Value):
            return Value, (item.name, item.type, item.data)
        if isinstance(item, TensorType):
            return TensorType, (item.dtype, item.shape, item.quant, item.resizable)
        if isinstance(item, Graph):
            return _relinked, (item.inputs, item.defaults, item.ops, item.outputs)
        return NotImplemented


def _relinked(inputs: list[Value], defaults: dict[Value, Array], operators: list[Op], outputs: list[Value]) -> Graph:
    graph = Graph()
    graph.inputs, graph.defaults, graph.outputs = inputs, defaults, outputs
    for op in operators:
        graph.add(op)
    return graph
