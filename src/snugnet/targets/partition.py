"""Grouping the NPU's operators into as few subgraphs as can run one after another."""

from __future__ import annotations

from collections.abc import Container

from snugnet.ir import Graph, Op


def partition(graph: Graph, on_npu: Container[Op]) -> list[list[Op]]:
    """The NPU's subgraphs, in an order in which they can run.

    An operator's round is the most times that a path to it leaves the NPU. No path can leave a round and come back
    to it, so a round has no cycle through the CPU; and any two rounds have such a path between them, so none merge.
    """
    rounds: dict[Op, int] = {}
    subgraphs: dict[int, list[Op]] = {}
    for op in graph:
        sources = (value.producer for value in op.inputs if value.producer is not None)
        rounds[op] = max((rounds[source] + (source in on_npu and op not in on_npu) for source in sources), default=0)
        if op in on_npu:
            subgraphs.setdefault(rounds[op], []).append(op)
    return [subgraphs[number] for number in sorted(subgraphs)]
