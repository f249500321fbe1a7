"""Ending a graph early, at tensors of the user's choice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from difflib import get_close_matches

from snugnet.errors import InputError
from snugnet.ir import Graph, Op, Value


def tensors_named(graph: Graph, names: Sequence[str]) -> list[Value]:
    """An operator's name stands for its outputs."""
    by_name: dict[str, list[list[Value]]] = {}
    for value in (value for op in graph for value in op.outputs):
        by_name.setdefault(value.name, []).append([value])
    for op in graph:
        if op.name and op.outputs:
            by_name.setdefault(op.name, [op.outputs])
    found = []
    for name in names:
        choices = by_name.get(name) or by_name.get(name.strip())
        if not choices:
            raise InputError(_unknown(graph, name, list(by_name)))
        if len(choices) > 1:
            raise InputError(f"{len(choices)} tensors are named {name!r}, so it cannot name an output")
        found += choices[0]
    if foreign := [value for value in found if value.dtype.kind == "O"]:
        raise InputError(f"tensor {foreign[0].name!r} cannot be an output: it is not known to hold numbers")
    return list(dict.fromkeys(found))


def _unknown(graph: Graph, name: str, known: list[str]) -> str:
    if any(value.name == name for value in graph.values()):
        return f"tensor {name!r} cannot be an output: it is an input or a constant"
    near = [each for each in known if name and name in each][-3:] or get_close_matches(name, known, 3)
    advice = f"did you mean {' or '.join(map(repr, near))}?" if near else "'snugnet report --html' shows their names"
    return f"the model computes no tensor named {name!r}; {advice}"


def cut(graph: Graph, outputs: Sequence[Value], variable_of: Callable[[Value], object]) -> None:
    """Keep only what these outputs need, in this run or a later one. Inputs that nothing reads go too.

    `variable_of` tells which variable a tensor is a handle of, or gives None.
    """
    needed: set[Op] = set()
    waiting = [value.producer for value in outputs]
    while waiting:
        while waiting:
            if (op := waiting.pop()) is not None and op not in needed:
                needed.add(op)
                waiting += [value.producer for value in op.inputs]
        variables = {variable_of(value) for op in needed for value in op.inputs} - {None}
        waiting = [op for op in graph if variables and op not in needed and _may_write(op, variables, variable_of)]
    for op in graph:
        if op not in needed:
            graph.remove(op)
    graph.outputs = list(outputs)
    graph.inputs = [value for value in graph.inputs if value.uses]
    graph.defaults = {value: data for value, data in graph.defaults.items() if value.uses}


def _may_write(op: Op, variables: set[object], variable_of: Callable[[Value], object]) -> bool:
    """An operator without inputs or outputs gives the variables their first values. One with only a handle reads."""
    if not op.inputs:
        return not op.outputs
    return len(op.inputs) > 1 and any(variable_of(value) in variables for value in op.inputs)
