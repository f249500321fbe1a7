"""A graph as layers with packed weights, which is all of a plan that does not depend on the inputs' sizes."""

from __future__ import annotations

from collections.abc import Collection

from snugnet.codegen.isa import Isa
from snugnet.ir import Graph, Op, Value, ops
from snugnet.plan.builder import Builder
from snugnet.plan.fusion import Chain, chains
from snugnet.plan.layers import reductions
from snugnet.plan.layers.dense import lower_dense, lower_transposed
from snugnet.plan.layers.depthwise import lower_depthwise, lower_expanded
from snugnet.plan.layers.elementwise import lower_elementwise
from snugnet.plan.layers.movement import lower_copy, lower_movement
from snugnet.plan.layers.weighted import has_kernel, is_depthwise
from snugnet.plan.shapes import ShapeRules
from snugnet.plan.steps import Binder, Layer, NeedsFixedShapes
from snugnet.plan.storage import Storage


class Program:
    """Takes a graph from `prepare`. Without `specialize`, the kernels serve other sizes than the graph's too."""

    def __init__(self, graph: Graph, isa: Isa, specialize: bool = True, copied: Collection[Op] = ()) -> None:
        is_open = not all(value.type.is_static for value in graph.inputs)
        for op in graph:
            unknown = any(value.shape is None or (not is_open and not value.type.is_static) for value in op.outputs)
            if unknown or (is_open and isinstance(op, ops.Deferred | ops.ShapeOf | ops.Opaque)):
                raise NeedsFixedShapes
        self.graph, self.isa = graph, isa
        grouped = chains(graph)
        self.storage = Storage(graph, grouped, isa.byte, copied)
        builder = Builder(isa, self.storage, specialize)
        self.layers = _layers(grouped, builder)
        computed = len(self.layers)
        for value, root in zip(graph.outputs, self.storage.output_roots, strict=True):
            if root.producer is None:
                self.layers.append(Layer([ops.Identity([value], outputs=[root])], lower_copy(value, root, builder)))
        self.blobs = builder.blobs
        self.lifetimes = self._lifetimes()
        copies = [layer.ops[0] for layer in self.layers[computed:]]
        self.shapes = ShapeRules(graph.inputs, [*graph, *copies])

    @property
    def fallbacks(self) -> list[Op]:
        return [layer.ops[0] for layer in self.layers if layer.bind is None]

    def _lifetimes(self) -> dict[Value, tuple[int, int]]:
        """The first and the last layer that touch each root in the arena."""
        spans: dict[Value, tuple[int, int]] = {}
        outside = {*self.graph.inputs, *self.storage.output_roots}
        for number, layer in enumerate(self.layers):
            passing = {op.output for op in layer.ops[:-1]}
            for value in (value for op in layer.ops for value in (*op.inputs, *op.outputs) if value not in passing):
                root = self.storage.home(value).root
                if root.data is None and root not in outside:
                    spans[root] = spans.get(root, (number,))[0], number
        return spans


def _layers(grouped: list[Chain], builder: Builder) -> list[Layer]:
    layers, waiting = [], grouped[::-1]
    while waiting:
        chain = waiting.pop()
        if waiting and (both := lower_expanded(chain, waiting[-1], builder)):
            layers.append(Layer(chain.ops + waiting.pop().ops, both))
        else:
            layers.append(Layer(chain.ops, _lower(chain, builder)))
    return layers


def _lower(chain: Chain, builder: Builder) -> Binder | None:
    """The rarer layers are imported late, so that a session opens sooner."""
    op = chain.head
    if has_kernel(op):
        if isinstance(op, ops.ConvTranspose):
            return lower_transposed(op, chain, builder)
        return (
            lower_depthwise(op, chain, builder)
            if isinstance(op, ops.Conv) and is_depthwise(op)
            else lower_dense(op, chain, builder)
        )
    match op:
        case ops.Elementwise() if not isinstance(op, ops.Identity):
            return lower_elementwise(op, chain, builder)
        case ops.Pool():
            return reductions.lower_pool(op, builder)
        case ops.Reduce():
            return reductions.lower_reduce(op, builder)
        case ops.ArgReduce():
            return reductions.lower_arg_reduce(op, builder)
        case ops.Softmax():
            return reductions.lower_softmax(op, builder)
        case ops.Resize():
            from snugnet.plan.layers.resize import lower_resize

            return lower_resize(op, builder)
        case ops.Gather() | ops.GatherNd():
            from snugnet.plan.layers.gather import lower_gather

            return lower_gather(op, builder)
    return lower_movement(op, builder)
