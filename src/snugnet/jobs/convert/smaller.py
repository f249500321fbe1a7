"""Checking the conversion of a large model on smaller inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from snugnet.errors import ModelError
from snugnet.ir import Graph, validate
from snugnet.jobs.convert.check import Measurement, measure
from snugnet.jobs.convert.stages import Stages

_QUICK_MACS = 30 * 10**9
MOST_MACS = 300 * 10**9
"""The reference takes minutes over a model of this size."""
_PERIOD = 64
"""A size keeps its remainder by this, on which the padding of strided layers depends."""


def measure_within_limits(stages: Stages, convert: Callable[[Graph], Stages]) -> Measurement | None:
    """None if the model is too large to run, and only has one size."""
    if _macs(stages.fused) <= _QUICK_MACS:
        return measure(stages)
    for graph in _smaller(stages.original):
        if _macs(graph) <= _QUICK_MACS:
            return replace(measure(convert(graph)), smaller_inputs=tuple(value.sizes for value in graph.inputs))
    return measure(stages) if _macs(stages.fused) <= MOST_MACS else None


def _macs(graph: Graph) -> int:
    return sum(op.macs() for op in graph)


def _smaller(original: Graph) -> Iterator[Graph]:
    """The graph for smaller inputs, where its operators allow them. Either axis may hold the channels."""
    if not all(value.type.is_static for value in original.inputs):
        return
    for kept_axes in ((), (1,), (-1,)):
        graph = original.copy()
        for value in graph.inputs:
            kept = {axis % max(len(value.sizes), 1) for axis in kept_axes}
            sizes = (size if n in kept else min(size, _PERIOD + size % _PERIOD) for n, size in enumerate(value.sizes))
            value.type = value.type.with_shape(tuple(sizes))
        for value in (value for op in graph for value in op.outputs):
            value.type = value.type.with_shape(value.shape and (None,) * len(value.shape))
        try:
            validate(graph)
        except ModelError:
            continue
        if all(value.type.is_static for value in graph.values()):
            yield graph
