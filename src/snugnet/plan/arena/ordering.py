"""An order of the operators that keeps few bytes alive."""

from __future__ import annotations

from typing import NamedTuple

from snugnet.ir import Graph, Op, Value
from snugnet.ir.memory import activation_bytes

_WIDEST_BEAM = 32
_MOST_TRIALS = 100_000
_MOST_CHOICES = 16


class _Partial(NamedTuple):
    """The start of an order. `done` has a bit for each operator in it, and `trail` links them, last first."""

    peak: int
    live: int
    done: int
    ready: tuple[int, ...]
    trail: tuple[int, _Partial] | None


def frugal_order(graph: Graph) -> list[Op]:
    """By a beam search over the sets of operators that have run. The caller's inputs and outputs cost nothing."""
    ops, outputs = graph.ops, set(graph.outputs)
    position = {op: number for number, op in enumerate(ops)}
    readers = {value: sum(1 << position[op] for op in value.uses) for op in ops for value in op.outputs}
    makers = [sum({1 << position[value.producer] for value in op.inputs if value.producer}) for op in ops]

    def size(value: Value) -> int:
        return activation_bytes(value) if value.producer is not None and value not in outputs else 0

    def extended(start: _Partial, number: int) -> _Partial:
        op, done = ops[number], start.done | 1 << number
        busy = start.live + sum(map(size, op.outputs))
        freed = sum(size(value) for value in {*op.inputs, *op.outputs} if not readers.get(value, 0) & ~done)
        following = {position[reader] for value in op.outputs for reader in value.uses}
        ready = [n for n in start.ready if n != number] + [n for n in following if not makers[n] & ~done]
        return _Partial(max(start.peak, busy), busy - freed, done, tuple(sorted(ready)), (number, start))

    width = max(1, min(_WIDEST_BEAM, _MOST_TRIALS // (_MOST_CHOICES * len(ops) + 1)))
    beam = [_Partial(0, 0, 0, tuple(n for n, needs in enumerate(makers) if not needs), None)]
    for _ in ops:
        longer = [extended(start, number) for start in beam for number in start.ready[:_MOST_CHOICES]]
        best: dict[int, _Partial] = {}
        for partial in sorted(longer, key=lambda partial: partial[:2]):
            best.setdefault(partial.done, partial)
        beam = list(best.values())[:width]

    order, last = [], beam[0]
    while last.trail is not None:
        number, last = last.trail
        order.append(ops[number])
    return order[::-1]


def reorder(graph: Graph, order: list[Op]) -> None:
    for op in order:
        graph.remove(op)
        graph.add(op)
