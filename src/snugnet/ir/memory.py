"""How many bytes of activations are alive as a graph runs in its own order."""

from __future__ import annotations

from itertools import accumulate

from snugnet.ir.graph import Graph
from snugnet.ir.ops.base import known_product
from snugnet.ir.value import Value


def activation_bytes(value: Value) -> int:
    """A size that is not a number counts as 1."""
    return known_product(value.shape) * value.dtype.itemsize


def lifetimes(graph: Graph) -> dict[Value, tuple[int, int]]:
    """The first and the last step at which each input and computed tensor is alive."""
    spans = dict.fromkeys(graph.inputs, (0, 0))
    for step, op in enumerate(graph):
        spans.update({value: (spans[value][0], step) for value in op.inputs if value in spans})
        spans.update(dict.fromkeys(op.outputs, (step, step)))
    spans.update({value: (spans[value][0], max(len(graph) - 1, 0)) for value in graph.outputs if value in spans})
    return spans


def live_bytes(graph: Graph) -> list[int]:
    """The bytes alive during each operator."""
    changes = [0] * (len(graph) + 2)
    for value, (first, last) in lifetimes(graph).items():
        changes[first] += activation_bytes(value)
        changes[last + 1] -= activation_bytes(value)
    return list(accumulate(changes))[: len(graph)]


def peak_bytes(graph: Graph) -> int:
    return max(live_bytes(graph), default=0)
