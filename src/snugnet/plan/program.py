"""A graph as layers with packed weights, which is all of a plan that does not depend on the inputs' sizes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from snugnet.codegen.isa import Isa
from snugnet.ir import Graph, Op, Value, ops
from snugnet.ir.state import variables_of
from snugnet.plan.calls import Blob, Layer, NeedsFixedShapes
from snugnet.plan.context import Context
from snugnet.plan.fusion import chains
from snugnet.plan.layers.movement import lower_copy
from snugnet.plan.lowering import lower
from snugnet.plan.shapes import ShapeRules
from snugnet.plan.state import StateLayout, keeping_layer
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
    state: StateLayout

    @classmethod
    def of(
        cls, graph: Graph, isa: Isa, specialize: bool = True, copied: Collection[Op] = (), in_bands: bool = False
    ) -> Program:
        """Takes a graph in `kernel_form`. Without `specialize`, the kernels serve other sizes than the graph's too.

        With `in_bands`, the kernels suit running depth-first: none does two convolutions, or patches of several rows.
        """
        is_open = not all(value.type.is_static for value in graph.inputs)
        for op in graph:
            unknown = any(value.shape is None or (not is_open and not value.type.is_static) for value in op.outputs)
            if unknown or (is_open and isinstance(op, ops.Deferred | ops.ShapeOf | ops.Opaque)):
                raise NeedsFixedShapes
        grouped = [chain for chain in chains(graph) if not isinstance(chain.head, ops.WriteState)]
        storage = Storage(graph, grouped, isa.byte, copied)
        context = Context(isa, storage, grouped, specialize, in_bands)
        layers = lower(grouped, context, fused=not in_bands)
        copies = [
            ops.Identity([value], outputs=[root])
            for value, root in zip(graph.outputs, storage.output_roots, strict=True)
            if root.producer is None
        ]
        layers += [Layer.of([op], lower_copy(op, context)) for op in copies]
        variables = variables_of(graph)
        spans = _lifetimes(layers, storage, outside={*graph.inputs, *storage.output_roots})
        for root in spans.keys() & {storage.home(variable.new).root for variable in variables}:
            spans[root] = spans[root][0], len(layers)
        state = StateLayout.of(variables, storage, layers, spans, isa.lanes)
        layers += [keeping_layer(state, storage, context)] if variables else []
        lifetimes = {root: span for root, span in spans.items() if root not in state.offsets}
        spares = {v: (n, n) for n, layer in enumerate(layers) for op in layer.ops for v in context.spares.get(op, ())}
        lifetimes = dict(sorted((lifetimes | spares).items(), key=lambda entry: entry[1][0]))
        shapes = ShapeRules(graph.inputs, [*graph, *copies], spares)
        return cls(graph, isa, storage, layers, context.blobs, lifetimes, shapes, state)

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
