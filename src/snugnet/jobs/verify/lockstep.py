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
    places = {op: (2 * step, 0) for step, op in enumerate(first)}
    ready = {value: 2 * step + 1 for step, op in enumerate(first) for value in op.outputs}
    for step, op in enumerate(second):
        awaited = [*op.inputs, *(twin[value] for value in (*op.inputs, *op.outputs) if value in twin)]
        moment = max((ready.get(value, -1) for value in awaited), default=-1)
        places[op] = (moment, step)
        ready.update(dict.fromkeys(op.outputs, moment))
    # What no twin holds back, such as the conversion of weights, waits for its first reader.
    for op in reversed(second):
        readers = [places[reader][0] for value in op.outputs for reader in value.uses if reader in places]
        if readers and not any(value in twin for value in op.outputs):
            places[op] = (min(readers), places[op][1])
    return sorted(places, key=places.__getitem__)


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
