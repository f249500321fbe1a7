"""A graph's variables."""

from __future__ import annotations

from typing import NamedTuple

from snugnet.ir import ops
from snugnet.ir.graph import Graph
from snugnet.ir.types import Array
from snugnet.ir.value import Value


class Variable(NamedTuple):
    read: ops.ReadState
    write: ops.WriteState

    @property
    def name(self) -> str:
        return self.read.variable

    @property
    def old(self) -> Value:
        return self.read.output

    @property
    def new(self) -> Value:
        return self.write.input

    @property
    def initial(self) -> Array:
        return self.read.input.array


def variables_of(graph: Graph) -> list[Variable]:
    writes = {op.variable: op for op in graph if isinstance(op, ops.WriteState)}
    return [Variable(op, writes[op.variable]) for op in graph if isinstance(op, ops.ReadState)]


def expose_state(graph: Graph) -> dict[str, Array]:
    """Make each variable a further input and a further output, in place. Gives their first values by name."""
    variables = variables_of(graph)
    for variable in variables:
        graph.add(ops.Identity([variable.new], outputs=variable.write.outputs), before=variable.write)
        graph.remove(variable.read)
        graph.remove(variable.write)
        graph.inputs.append(variable.old)
        graph.outputs.append(variable.write.output)
    _name_ends(graph, variables)
    return {variable.name: variable.initial for variable in variables}


def _name_ends(graph: Graph, variables: list[Variable]) -> None:
    """They are NAME and NAME/next. An inner tensor gives such a name up, and one of the graph's own ends keeps it."""
    holders, ends = {value.name: value for value in graph.values()}, {*graph.inputs, *graph.outputs}
    for variable in variables:
        for end, name in ((variable.old, variable.name), (variable.write.output, f"{variable.name}/next")):
            if (holder := holders.get(name)) not in ends:
                graph.reserve_names([name])
                if holder is not None:
                    holder.name = graph.fresh_name(name)
                holders.pop(end.name, None)
                end.name, holders[name] = name, end
