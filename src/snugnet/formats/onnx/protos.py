"""Walks over ONNX's messages."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from snugnet.errors import ModelError

Body: TypeAlias = GraphProto | FunctionProto


def text(field: str | bytes) -> str:
    """A string field, which protobuf hands over as bytes when it is not UTF-8."""
    if isinstance(field, bytes):
        raise ModelError(f"the ONNX file is damaged: the name {field[:40]!r} is not UTF-8")
    return field


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def label(node: NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """In the order of the node's attributes, except that an If's branch for true always comes first."""
    attributes = sorted(node.attribute, key=lambda attribute: attribute.name != "then_branch")
    return [graph for attribute in attributes for graph in _graphs_in(attribute)]


def _graphs_in(attribute: AttributeProto) -> Sequence[GraphProto]:
    return [attribute.g] if attribute.HasField("g") else attribute.graphs


def bodies(model: ModelProto) -> list[Body]:
    """The main graph, the functions, and all that is nested in them."""
    found: list[Body] = [model.graph, *model.functions]
    for body in found:
        found.extend(graph for node in body.node for graph in subgraphs(node))
    return found


def _attributes(body: Body) -> Iterator[AttributeProto]:
    return (attribute for node in body.node for attribute in node.attribute)


def sparse_tensors(model: ModelProto) -> Iterator[SparseTensorProto]:
    for body in bodies(model):
        yield from body.sparse_initializer if isinstance(body, GraphProto) else ()
        for attribute in _attributes(body):
            yield from [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    for body in bodies(model):
        yield from body.initializer if isinstance(body, GraphProto) else ()
        for attribute in _attributes(body):
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
    yield from (part for sparse in sparse_tensors(model) for part in (sparse.values, sparse.indices))


def input_names(body: Body) -> list[str]:
    return [entry.name for entry in body.input] if isinstance(body, GraphProto) else list(body.input)


def output_names(body: Body) -> list[str]:
    return [entry.name for entry in body.output] if isinstance(body, GraphProto) else list(body.output)


def defined_names(body: Body) -> set[str]:
    names = {*input_names(body), *(name for node in body.node for name in node.output)}
    if isinstance(body, GraphProto):
        names.update(tensor.name for tensor in body.initializer)
        names.update(tensor.values.name for tensor in body.sparse_initializer)
    return names - {""}


def names_read(node: NodeProto) -> set[str]:
    """The node's inputs, and what its subgraphs capture."""
    names = set(node.input)
    for graph in subgraphs(node):
        names |= set(output_names(graph)).union(*map(names_read, graph.node)) - defined_names(graph)
    return names - {""}


def running_order(nodes: Sequence[NodeProto], reads: Sequence[set[str]]) -> list[NodeProto]:
    """The nodes as they are listed, except that none comes before one whose output it reads."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    waits = [{makers[name] for name in names if name in makers} for names in reads]
    followers: list[list[int]] = [[] for _ in nodes]
    for index, awaited in enumerate(waits):
        for maker in awaited:
            followers[maker].append(index)
    ready = [index for index, awaited in enumerate(waits) if not awaited]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for follower in followers[index]:
            waits[follower].remove(index)
            if not waits[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(nodes):
        stuck = next(node for node, awaited in zip(nodes, waits, strict=True) if awaited)
        raise ModelError(f"the graph has a cycle: {label(stuck)} can never run")
    return order
