"""Quotients and roots by way of the inverse root, which alone of them has integer kernels everywhere."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from snugnet.data import Sample
from snugnet.ir import Array, Graph, Op
from snugnet.ir.ops import Binary, Unary
from snugnet.passes.engine import Editor, Outcome, apply_rules, rule
from snugnet.passes.operands import Weighted
from snugnet.quantizer.running import probe

_WIDEST_RATIO = 200
"""Of the greatest operand to the least that is told apart. Below that, tables of the inverse root fail."""
_MOST_FLOORED = 0.02
"""The share of an operand's positive cells that may lie below the least."""


def _operand(op: Op) -> int | None:
    return {"div": 1, "sqrt": 0, "rsqrt": 0, "reciprocal": 0}.get(op.kind) if op.output.dtype == np.float32 else None


def _extent(x: Array) -> Array:
    positive = x[x > 1e-9 * x.max(initial=0)]
    return np.array([x.min(initial=0), np.quantile(positive, _MOST_FLOORED) if positive.size else 0, x.max(initial=0)])


def use_inverse_roots(graph: Graph, samples: Sequence[Sample], kept_float: set[Op]) -> set[Op]:
    """Rewrite in place those whose operand is positive and of modest range. Gives the operators that need 16 bits."""
    operands = {
        op: op.inputs[n] for op in graph if op.outputs and op not in kept_float and (n := _operand(op)) is not None
    }
    probes = {op: (value, _extent) for op, value in operands.items() if value.data is None}
    extents = probe(graph, samples, probes, "Measuring divisors")
    floors = {op: float(found[:, 2].max()) / _WIDEST_RATIO for op, found in extents.items()}
    suited = {op for op, found in extents.items() if found[:, 0].min() >= 0 and found[:, 1].min() >= floors[op] > 0}
    before, wide = set(graph), set[Op]()

    @rule(Unary, Binary)
    def by_inverse_root(op: Op, edit: Editor) -> Outcome:
        if op not in suited:
            return None
        make, x = edit.builder(op), op.inputs[_operand(op) or 0]
        wide.update(_statistic(x.producer))
        root = make.unary("rsqrt", make.binary("maximum", x, floors[op]))
        if op.kind == "rsqrt":
            return make.finish(root)
        factor = x if op.kind == "sqrt" else make.binary("mul", op.input, root) if op.kind == "div" else root
        return make.finish(make.binary("mul", factor, root, activation=op.fused_activation))

    apply_rules(graph, [by_inverse_root] * bool(suited))
    return wide | (set(graph) - before)


def _statistic(op: Op | None) -> list[Op]:
    """The operators since the last layer that serve only to compute the operand."""
    found = [op]
    for each in found:
        makers = (v.producer for v in each.inputs if len(v.uses) == 1) if each else ()
        found += [maker for maker in dict.fromkeys(makers) if not isinstance(maker, Weighted)]
    return [each for each in found if each is not None and not each.macs()]
