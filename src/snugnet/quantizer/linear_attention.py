"""Linear attention, which divides one matrix product by another.

Rounded to 8 bits, both products are all noise in a row whose divisor is small, and some NPUs have no wider ones. So
the divisor becomes a plain sum, which can have 16 bits anywhere, and the division comes before the other product.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from snugnet.ir import Graph, Op, Value
from snugnet.ir.builder import Builder
from snugnet.ir.ops import Activation, Binary, MatMul, Slice
from snugnet.passes.engine import Editor, Outcome, apply_rules, rule


class _Lines(NamedTuple):
    """Some columns of a product of two computed tensors, or with the axis −2, some of its rows."""

    product: MatMul
    axis: int
    kept: range

    @classmethod
    def of(cls, value: Value, axis: int) -> _Lines | None:
        maker, kept = value.producer, range(value.sizes[axis])
        if isinstance(maker, Slice) and not (maker.squeeze or maker.unsqueeze) and maker.input.type.is_static:
            spans = [range(size)[slice(*bounds)] for size, bounds in zip(maker.input.sizes, maker.ranges, strict=True)]
            kept, spans[axis] = spans[axis], range(maker.input.sizes[axis])
            maker = maker.input.producer if kept.step == 1 and spans == list(map(range, maker.input.sizes)) else None
        if not isinstance(maker, MatMul) or any(v.data is not None or not v.type.is_static for v in maker.inputs):
            return None
        return cls(maker, axis, kept) if all(len(v.sizes) == len(value.sizes) for v in maker.inputs) else None

    def factors(self, make: Builder) -> tuple[Value, Value]:
        """The one that is needed whole, and what is needed of the other."""
        flags = self.product.transpose_left, self.product.transpose_right
        left, right = (_swapped(make, v) if flag else v for v, flag in zip(self.product.inputs, flags, strict=True))
        whole, other = (left, right) if self.axis == -1 else (right, left)
        return whole, make.cut(other, {len(other.sizes) + self.axis: self.kept})


def _swapped(make: Builder, x: Value) -> Value:
    *batch, rows, columns = range(len(x.sizes))
    return make.transpose(x, (*batch, columns, rows))


def divide_before_products(graph: Graph) -> set[Op]:
    """Rewrite in place. Gives the operators that need more than 8 bits."""
    before = set(graph)
    apply_rules(graph, [_divide_a_factor] * any(isinstance(op, MatMul) for op in graph))
    return {op for op in graph if op not in before and not op.moves_data and not isinstance(op, MatMul)}


@rule(Binary)
def _divide_a_factor(op: Binary, edit: Editor) -> Outcome:
    if op.function != "div" or op.activation is not Activation.NONE or op.output.dtype != np.float32:
        return None
    dividend, divisor = op.inputs
    if not all(v.type.is_static and len(v.sizes) > 1 for v in op.inputs) or dividend.shape != op.output.shape:
        return None
    guard = divisor.producer
    is_guarded = guard is not None and guard.kind == "add" and guard.inputs[1].data is not None
    total = guard.input if guard is not None and is_guarded else divisor
    axis = -1 if divisor.sizes[-1] == 1 else -2
    if divisor.sizes[axis] != 1 or total.shape != divisor.shape:
        return None
    above, below = _Lines.of(dividend, axis), _Lines.of(total, axis)
    if above is None or below is None:
        return None

    make = edit.builder(op)
    whole, line = below.factors(make)
    terms = make.binary("mul", whole, make.reshape(line, (*line.sizes[:-2], *line.sizes[:-3:-1])))
    divisor = make.reduce("sum", terms, [len(terms.sizes) + axis])
    if guard is not None and is_guarded:
        divisor = make.emit(guard.clone([divisor, guard.inputs[1]], source=None))
    whole, other = above.factors(make)
    shares = make.binary("div", whole, divisor)
    return make.finish(make.emit(MatMul([shares, other] if axis == -1 else [other, shares])))
