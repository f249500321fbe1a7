"""Choosing the fewest layers whose rise to 16 bits brings the outputs near to float."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from snugnet.ir import Array, Graph, Op, TensorType, Value
from snugnet.ir.builder import Builder
from snugnet.ir.types import value_range
from snugnet.progress import track
from snugnet.quantizer.noise import Fidelity
from snugnet.quantizer.parts import Part
from snugnet.quantizer.running import Runner
from snugnet.quantizer.selection import can_be_wide, is_copy
from snugnet.quantizer.statistics import Run
from snugnet.quantizer.twin import Twin

_COST_WITHOUT_PRODUCTS = 0.2
"""Of an operator such as a sum, where a layer costs 1."""
_MOST_MACS = 4e9
"""To judge one tensor by. A large model's are judged on fewer samples."""


@dataclass(frozen=True)
class Rise:
    """Operators that go to 16 bits together, and the share of the outputs' noise that this is expected to remove."""

    operators: tuple[Op, ...]
    share: float


def rises(graph: Graph, narrow: Twin, runs: Sequence[Run], parts: Sequence[Part]) -> list[Rise]:
    """The best for their cost first. A tensor loses its noise once its maker and all its readers have 16 bits."""
    noise = _noise_from_each_tensor(graph, narrow, runs, parts)
    needs = {value: _narrow_neighbours(value, narrow) for value in noise}
    needs = {value: ops for value, ops in needs.items() if ops and all(map(can_be_wide, ops))}
    total, found = sum(noise.values()) or 1.0, []

    def cost(value: Value) -> float:
        return sum(1 if op.macs() else _COST_WITHOUT_PRODUCTS for op in needs[value])

    while needs:
        risen = needs[max(needs, key=lambda value: noise[value] / cost(value))]
        needs = {value: [op for op in ops if op not in risen] for value, ops in needs.items()}
        found.append(Rise(tuple(risen), sum(noise[value] for value, ops in needs.items() if not ops) / total))
        needs = {value: ops for value, ops in needs.items() if ops}
    return found


def fewest(count: int, is_enough: Callable[[int], bool]) -> int:
    """The least number from 1 to `count` that is enough, by bisection, or else `count`."""
    low, high = 1, count
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle + 1, high)
    return high


def _narrow_neighbours(value: Value, twin: Twin) -> list[Op]:
    """The 8-bit operators that make the tensor, or read it or a copy of it."""
    found, tensors = [value.producer], [value]
    for tensor in tensors:
        for reader in tensor.uses:
            if is_copy(reader) and can_be_wide(reader) and reader in twin.widths:
                tensors += [each for each in reader.outputs if each not in tensors]
            else:
                found.append(reader)
    return [op for op in dict.fromkeys(found) if op is not None and twin.widths.get(op) == 8 and not _follows(op)]


def _follows(op: Op) -> bool:
    return is_copy(op) and can_be_wide(op)


def _noise_from_each_tensor(graph: Graph, twin: Twin, runs: Sequence[Run], parts: Sequence[Part]) -> dict[Value, float]:
    """At the outputs, relative to their signal, where that tensor alone is rounded to 8 bits."""
    forms = {
        original: form
        for form, original in twin.originals.items()
        if form.dtype == np.int8 and form.quant and form.data is None
        if original.producer is None or twin.widths.get(original.producer) != 8 or not is_copy(original.producer)
    }
    switched = _with_switches(graph, forms)
    runs = runs[: math.ceil(_MOST_MACS / (sum(op.macs() for op in graph) + 1))]
    runner, noise = Runner(switched, runs=len(forms) * len(runs)), {}
    for value in track(list(forms), "Weighing layers"):
        switches = [np.array([other is value], np.float32) for other in forms]

        def outputs(inputs: list[Array], switches: list[Array] = switches) -> list[Array]:
            return list(map(runner([*inputs, *switches]).__getitem__, switched.outputs))

        found = Fidelity.of_function(outputs, graph, runs, parts).part_db
        noise[value] = sum(10 ** (-db / 10) for part, db in found.items() if part.is_real and db > -100)
    return noise


def _with_switches(graph: Graph, forms: dict[Value, Value]) -> Graph:
    """The float graph with one more input for each of these tensors, which rounds it to its form if it is 1."""
    switched = Graph()
    make, copies = Builder(switched, "switched"), dict[Value, Value]()
    switches = {value: Value(switched.fresh_name("switch"), TensorType(np.dtype(np.float32), (1,))) for value in forms}

    def adopt(original: Value) -> Value:
        copies[original] = Value(switched.fresh_name("tensor"), original.type, original.data)
        return copies[original]

    def switch(original: Value) -> None:
        if (form := forms.get(original)) is not None and original.type.rank:
            exact, step = copies[original], form.q.scale
            low, high = (end - form.q.zero_point for end in value_range(form.dtype))
            steps = make.unary("clip", make.unary("round", make.binary("mul", exact, 1 / step)), low, high)
            error = make.binary("sub", make.binary("mul", steps, step), exact)
            copies[original] = make.binary("add", exact, make.binary("mul", error, switches[original]))

    switched.inputs = [*map(adopt, graph.inputs), *switches.values()]
    for value in graph.inputs:
        switch(value)
    for op in graph:
        inputs = [copies.get(value) or adopt(value) for value in op.inputs]
        switched.add(op.clone(inputs, outputs=list(map(adopt, op.outputs))))
        for value in op.outputs:
            switch(value)
    switched.outputs = [copies.get(value) or adopt(value) for value in graph.outputs]
    return switched
