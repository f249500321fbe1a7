"""A graph as layers with packed weights, which is all of a plan that does not depend on the inputs' sizes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from snugnet.codegen.isa import Isa
from snugnet.ir import Graph, Op, Value, ops
from snugnet.plan.context import Context
from snugnet.plan.fusion import chains
from snugnet.plan.layers.movement import lower_copy
from snugnet.plan.lowering import lower
from snugnet.plan.shapes import ShapeRules
from snugnet.plan.steps import Blob, Layer, NeedsFixedShapes
from snugnet.plan.storage import Storage


@dataclass(frozen=True, eq=False)
class Program:
    graph: Graph
    isa: Isa
    storage: Storage
    layers: list[Layer]
    blobs: list[Blob]
    lifetimes: dict[Value, tuple[int, int]]
    """The first and the last layer that touch each root in the arena."""
    shapes: ShapeRules

    @classmethod
    def of(cls, graph: Graph, isa: Isa, specialize: bool = True, copied: Collection[Op] = ()) -> Program:
        """Takes a graph in `kernel_form`. Without `specialize`, the kernels serve other sizes than the graph's too."""
        is_open = not all(value.type.is_static for value in graph.inputs)
        for op in graph:
            unknown = any(value.shape is None or (not is_open and not value.type.is_static) for value in op.outputs)
            if unknown or (is_open and isinstance(op, ops.Deferred | ops.ShapeOf | ops.Opaque)):
                raise NeedsFixedShapes
        grouped = chains(graph)
        storage = Storage(graph, grouped, isa.byte, copied)
        context = Context(isa, storage, grouped, specialize)
        layers = lower(grouped, context)
        copies = [
            ops.Identity([value], outputs=[root])
            for value, root in zip(graph.outputs, storage.output_roots, strict=True)
            if root.producer is None
        ]
        layers += [Layer.of([op], lower_copy(op, context)) for op in copies]
        lifetimes = _lifetimes(layers, storage, outside={*graph.inputs, *storage.output_roots})
        return cls(graph, isa, storage, layers, context.blobs, lifetimes, ShapeRules(graph.inputs, [*graph, *copies]))

    @property
    def fallbacks(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.sizer is None]


def _lifetimes(layers: list[Layer], storage: Storage, outside: set[Value]) -> dict[Value, tuple[int, int]]:
    spans: dict[Value, tuple[int, int]] = {}
    for number, layer in enumerate(layers):
        passing = {op.output for op in layer.ops[:-1]}
        for value in (value for op in layer.ops for value in (*op.inputs, *op.outputs) if value not in passing):
            root = storage.home(value).root
            if root.data is None and root not in outside:
                spans[root] = spans.get(root, (number,))[0], number
    return spans
