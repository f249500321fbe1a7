"""Running two graphs side by side, so that each tensor is compared and dropped as soon as it can be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from snugnet.ir import Array, Graph, Op, Value


def twins(first: Graph, second: Graph) -> dict[Value, Value]:
    """For tensors of `second`, the one of `first` with the same name, dtype and quantisation."""
    names = [Counter(value.name for value in graph.values()) for graph in (first, second)]
    by_name = {value.name: value for value in first.values() if names[0][value.name] == names[1][value.name] == 1}
    pairs = ((value, by_name.get(value.name)) for value in second.values())
    return {new: old for new, old in pairs if old is not None and (old.dtype, old.quant) == (new.dtype, new.quant)}


def interleave(first: Sequence[Op], second: Sequence[Op], twin: Mapping[Value, Value]) -> list[Op]:
    """One order for both lists. An operator of `second` comes just after the twins of all its tensors."""
    first = _weights_last(first)
    places = {op: 2 * step for step, op in enumerate(first)}
    ready = {value: 2 * step + 1 for step, op in enumerate(first) for value in op.outputs}
    for op in second:
        awaited = [*op.inputs, *(twin[value] for value in (*op.inputs, *op.outputs) if value in twin)]
        places[op] = max((ready.get(value, -1) for value in awaited), default=-1)
        ready.update(dict.fromkeys(op.outputs, places[op]))
    for op in reversed(second):
        readers = [places[reader] for value in op.outputs for reader in value.uses if reader in places]
        if readers and _reads_constants(op) and not any(value in twin for value in op.outputs):
            places[op] = min(readers)
    return sorted(places, key=places.__getitem__)


def _reads_constants(op: Op) -> bool:
    return all(value.data is not None for value in op.inputs)


def _weights_last(ops: Sequence[Op]) -> list[Op]:
    """Files often dequantise all their weights first. Here each waits for its first reader."""
    waiting = dict.fromkeys(filter(_reads_constants, ops))
    order: dict[Op, None] = {}
    for op in ops:
        if op not in waiting:
            makers = [value.producer for value in op.inputs if value.producer in waiting]
            order.update(dict.fromkeys(filter(None, [*makers, op])))
    return list(order | waiting)


class Store:
    """The arrays of a run. Each lasts for a stated number of reads."""

    def __init__(self, reads: Iterable[Value]) -> None:
        self._reads = Counter(reads)
        self._arrays: dict[Value, Array] = {}

    def put(self, value: Value, array: Array) -> None:
        if self._reads[value]:
            self._arrays[value] = array

    def take(self, value: Value) -> Array | None:
        if value.data is not None:
            return value.data
        self._reads[value] -= 1
        return self._arrays.get(value) if self._reads[value] > 0 else self._arrays.pop(value, None)
