"""Einstein summation, as transpositions, sums and matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snugnet.errors import ModelError
from snugnet.ir import ops
from snugnet.ir.builder import Builder
from snugnet.ir.orders import is_identity
from snugnet.ir.types import Dim
from snugnet.ir.value import Value

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    value: Value
    labels: list[str]
    """Of its axes. Those under an ellipsis are numbered from the right, as they broadcast."""

    def size(self, label: str) -> Dim:
        return (self.value.shape or ())[self.labels.index(label)]

    def sizes(self, labels: Sequence[str]) -> tuple[int, ...]:
        return Value(self.value.name, self.value.type.with_shape(tuple(map(self.size, labels)))).sizes


def einsum(make: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """From left to right. Only the sizes of axes that a product merges must be known."""
    given, wanted = _parse(equation, [len(value.shape or ()) for value in operands])
    terms = [_diagonal(make, _Term(*pair)) for pair in zip(operands, given, strict=True)]
    result = terms[0]
    for done, term in enumerate(terms[1:], 2):
        needed = {*wanted, *(label for later in terms[done:] for label in later.labels)}
        left = _summed(make, result, needed | set(term.labels))
        result = _product(make, left, _summed(make, term, needed | set(left.labels)), needed)
    return _ordered(make, _summed(make, result, set(wanted)), wanted)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    wrong = ModelError(f"its equation {equation!r} does not suit operands of ranks {list(ranks)}")

    def labels(text: str, rank: int | None, spread: int = 0) -> list[str]:
        if not (match := _TERM.fullmatch(text)):
            raise wrong
        count = spread if rank is None else rank - len(match[1] + match[3])
        if rank is not None and (count < 0 or (count and not match[2])):
            raise wrong
        return [*match[1], *(str(n) for n in range(count if match[2] else 0, 0, -1)), *match[3]]

    sources, arrow, target = equation.replace(" ", "").partition("->")
    if sources.count(",") + 1 != len(ranks):
        raise wrong
    given = [labels(text, rank) for text, rank in zip(sources.split(","), ranks, strict=True)]
    every = [label for each in given for label in each]
    if not arrow:
        target = "..." + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    wanted = labels(target, None, len({label for label in every if label.isdigit()}))
    if len(set(wanted)) != len(wanted) or not set(wanted) <= set(every):
        raise wrong
    return given, wanted


def _ordered(make: Builder, term: _Term, labels: Sequence[str]) -> Value:
    order = [term.labels.index(label) for label in labels]
    return term.value if is_identity(order) else make.transpose(term.value, order)


def _diagonal(make: Builder, term: _Term) -> _Term:
    """Without repeated labels."""
    labels, sizes = list(dict.fromkeys(term.labels)), term.value.shape or ()
    if labels == term.labels:
        return term
    if any(size != term.size(label) for label, size in zip(term.labels, sizes, strict=True)):
        raise ModelError(f"the axes of {term.value.name!r} that share a label differ in size")
    places = np.indices(term.sizes(labels), sparse=True)
    cells = np.ravel_multi_index([places[labels.index(label)] for label in term.labels], term.value.sizes)
    return _Term(make.take(make.reshape(term.value, (-1,)), cells, 0), labels)


def _summed(make: Builder, term: _Term, kept: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    return _Term(make.reduce("sum", term.value, axes, False), [label for label in term.labels if label in kept])


def _product(make: Builder, left: _Term, right: _Term, needed: set[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    # A summed axis that broadcasts is no depth of a matrix product; it is summed afterwards.
    inner = [label for label in shared if label not in needed and (left.size(label) == 1) == (right.size(label) == 1)]
    batch = [label for label in shared if label not in inner]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
    first, second = _matrices(make, left, batch, rows, inner), _matrices(make, right, batch, inner, columns)
    product = make.emit(ops.MatMul([first, second])) if inner else make.binary("mul", first, second)
    if (len(rows), len(columns)) != (1, 1):
        shape = (*(0,) * len(batch), *left.sizes(rows), *right.sizes(columns))
        product = make.reshape(product, shape, copy_zeros=bool(batch))
    return _Term(product, [*batch, *rows, *columns])


def _matrices(make: Builder, term: _Term, batch: list[str], rows: list[str], columns: list[str]) -> Value:
    ordered = _ordered(make, term, [*batch, *rows, *columns])
    if len(rows) == len(columns) == 1:
        return ordered
    merged = (int(np.prod(term.sizes(labels))) for labels in (rows, columns))
    return make.reshape(ordered, (*(0,) * len(batch), *merged), copy_zeros=bool(batch))
