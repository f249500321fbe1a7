"""The softmaxes that are not safe in int8."""

from __future__ import annotations

from collections.abc import Sequence

from snugnet.consumers.micro import SOFTMAX_SUM
from snugnet.ir import Graph, Op
from snugnet.ir.ops import Softmax
from snugnet.quantizer.statistics import Run
from snugnet.reference import evaluate_all

_MARGIN = 4
"""How much more even than in the samples a row of scores may get."""


def even_softmaxes(graph: Graph, runs: Sequence[Run]) -> set[Op]:
    """Those with a row so long and so even, on some sample, that TFLite Micro's int8 kernel is close to aborting."""
    long = [op for op in graph if isinstance(op, Softmax) and not op.log and _is_long(op)]
    found: set[Op] = set()
    for run in runs if long else ():
        arrays = evaluate_all(graph, run.inputs)
        found |= {op for op in long if (arrays[op.output].max(op.axis) < _MARGIN / SOFTMAX_SUM).any()}
    return found


def _is_long(op: Softmax) -> bool:
    length = op.input.shape[op.axis] if op.input.shape else None
    return isinstance(length, int) and length >= SOFTMAX_SUM
