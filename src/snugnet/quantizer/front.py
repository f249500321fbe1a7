"""The operators at a model's front that 8 bits would starve: a standardisation, and all before a logarithm."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from snugnet.data import Sample
from snugnet.ir import Array, Graph, Op, Value
from snugnet.ir.ops import Activation, Binary, Conv
from snugnet.passes.operands import Weighted
from snugnet.quantizer.running import probe

_MOST_LAYERS = 3
"""Before a logarithm that is part of the front: a Fourier transform's two halves, and a bank of filters."""
_MAGNIFIED = 4
"""How many of the result's steps one step of the input may become."""


def front_operators(graph: Graph, samples: Sequence[Sample]) -> set[Op]:
    return _before_logarithms(graph) | _standardisations(graph, samples)


def _before_logarithms(graph: Graph) -> set[Op]:
    leads_to_layer: set[Op] = set()
    for op in reversed(graph.ops):
        if any(
            isinstance(reader, Weighted) or reader in leads_to_layer for value in op.outputs for reader in value.uses
        ):
            leads_to_layer.add(op)
    front: set[Op] = set()
    for logarithm in (op for op in leads_to_layer if op.kind == "log"):
        before = {logarithm}
        for op in reversed(graph.ops):
            if any(not before.isdisjoint(value.uses) for value in op.outputs):
                before.add(op)
        if sum(isinstance(op, Weighted) for op in before) <= _MOST_LAYERS:
            front |= before
    return front


def _is_affine(op: Op) -> bool:
    if op.fused_activation is not Activation.NONE or sum(value.data is None for value in op.inputs) != 1:
        return False
    if isinstance(op, Conv):
        return op.groups == op.filter_shape[0] > 1 and set(op.filter_shape[1:]) == {1}
    return isinstance(op, Binary) and op.function in ("add", "sub", "mul")


def _chain(value: Value) -> list[Op]:
    """Constant scales and offsets, with any copies between them."""
    chain = []
    while len(value.uses) == 1 and (op := value.readers[0]).outputs and (_is_affine(op) or op.moves_data):
        chain.append(op)
        value = op.output
    while chain and chain[-1].moves_data:
        chain.pop()
    return chain


def _extent(x: Array) -> Array:
    return np.array([x.min(initial=0), x.max(initial=0)])


def _greatest_gain(chain: list[Op]) -> float:
    gain = 1.0
    for op in chain:
        if isinstance(op, Conv) or op.kind == "mul":
            gain *= float(np.abs(next(value.data for value in op.inputs if value.data is not None)).max())
    return gain


def _standardisations(graph: Graph, samples: Sequence[Sample]) -> set[Op]:
    """Those that magnify the rounding of their input, as where its features have different units."""
    chains = {value: chain for value in graph.inputs if value.dtype == np.float32 and (chain := _chain(value))}
    ends = [end for value, chain in chains.items() for end in (value, chain[-1].output)]
    extents = probe(graph, samples, {end: (end, _extent) for end in ends}, "Measuring inputs")
    widths = {end: float(np.ptp(found)) for end, found in extents.items()}
    starved = (
        c for value, c in chains.items() if widths[value] * _greatest_gain(c) > _MAGNIFIED * widths[c[-1].output]
    )
    return {op for chain in starved for op in chain}
