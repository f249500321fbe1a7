"""Quotients and roots by way of the inverse root, which alone of them has integer kernels everywhere."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from snugnet.data import Sample
from snugnet.ir import Array, Graph, Op, Value
from snugnet.ir.builder import Builder
from snugnet.ir.ops import Binary, Unary
from snugnet.passes.engine import Editor, Outcome, apply_rules, rule
from snugnet.passes.operands import Weighted
from snugnet.quantizer.running import probe

_RATIO_PER_PASS = 100
"""Of the greatest operand to the least that one inverse root tells apart. Below that, its tables fail."""
WIDEST_RATIO = _RATIO_PER_PASS**2
_MOST_FLOORED = 0.02
"""The share of an operand's positive cells that may lie below the least."""


def _operand(op: Op) -> Value | None:
    position = {"div": 1, "sqrt": 0, "rsqrt": 0, "reciprocal": 0, "pow": 0}.get(op.kind)
    if position is None or op.output.dtype != np.float32 or op.inputs[position].data is not None:
        return None
    return op.inputs[position]


def _extent(x: Array) -> Array:
    # A tiny least value is the guard that was added to zero, or that it was raised to.
    high = x.max(initial=0)
    positive = x[x > max(1e-9 * high, min(1.001 * x.min(initial=high), high / WIDEST_RATIO))]
    return np.array([x.min(initial=0), np.quantile(positive, _MOST_FLOORED) if positive.size else 0, high])


def use_inverse_roots(graph: Graph, samples: Sequence[Sample], kept_float: set[Op]) -> set[Op]:
    """Rewrite in place those whose operand is positive and within reach. Gives the operators that need 16 bits."""
    probes = {op: (value, _extent) for op in graph if op not in kept_float and (value := _operand(op))}
    extents = probe(graph, samples, probes, "Measuring divisors")
    spans = {op: (found[:, 1].min(), found[:, 2].max()) for op, found in extents.items() if found[:, 0].min() >= 0}
    # Below the floor a square root is wrong by less than a 400th of its range, and a quotient without limit.
    suited = {
        op: (float(low), float(high))
        for op, (low, high) in spans.items()
        if op.kind != "pow" and 0 < high < np.inf and (high <= low * WIDEST_RATIO or op.kind == "sqrt")
    }
    before, wide = set(graph), {each for op, (value, _) in probes.items() for each in _statistic(value, op)}

    @rule(Unary, Binary)
    def by_inverse_root(op: Op, edit: Editor) -> Outcome:
        if op not in suited or (x := _operand(op)) is None:
            return None
        make = edit.builder(op)
        root = _inverse_root(make, x, *suited[op])
        if op.kind == "rsqrt":
            return make.finish(root)
        factor = x if op.kind == "sqrt" else make.binary("mul", op.input, root) if op.kind == "div" else root
        return make.finish(make.binary("mul", factor, root, activation=op.fused_activation))

    apply_rules(graph, [by_inverse_root] * bool(suited))
    return wide | (set(graph) - before)


def _inverse_root(make: Builder, x: Value, low: float, high: float) -> Value:
    root = make.unary("rsqrt", make.binary("maximum", x, high / _RATIO_PER_PASS))
    if high <= low * _RATIO_PER_PASS:
        return root
    # What the first root has left of x is 1, or less where x was below its floor.
    rest = make.binary("mul", make.binary("mul", x, root), root)
    return make.binary("mul", root, make.unary("rsqrt", make.binary("maximum", rest, 1 / _RATIO_PER_PASS)))


def logarithm(make: Builder, x: Value, low: float, high: float) -> Value:
    """From the eighth root of x and its inverse, for an x between these bounds."""
    fourth = make.unary("rsqrt", _inverse_root(make, x, low, high))
    falling = make.unary("rsqrt", fourth)
    points = np.geomspace(low, high, 64)
    a, b, c = np.linalg.lstsq(points[:, None] ** [1 / 8, -1 / 8, 0], np.log(points))[0].tolist()
    return make.binary("add", make.binary("mul", make.binary("add", make.scaled(fourth, a), b), falling), c)


def _statistic(operand: Value, reader: Op) -> list[Op]:
    """The operators since the last layer that serve only to compute the reader's inputs."""
    found = {reader: None}
    pending = [operand, *reader.inputs]
    for value in pending:
        maker = value.producer
        if maker is None or maker in found or isinstance(maker, Weighted):
            continue
        if all(op in found for output in maker.outputs for op in output.uses):
            found[maker] = None
            pending += [] if maker.macs() else maker.inputs
    return list(found)[1:]
