"""A graph: operators in an order in which they can run, with use lists that stay true under edits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from snugnet.ir.inference import output_types
from snugnet.ir.ops import Op
from snugnet.ir.types import Array, Quant
from snugnet.ir.value import Value

Format = Literal["tflite", "onnx", "torch"]
_Wiring = tuple[Op, list[int], list[int]]


class Graph:
    """Constants belong to the graph for as long as something reads them. Every edit takes constant time.

    `defaults` holds the inputs that a caller may leave out, with their values; they are not in `inputs`.
    """

    def __init__(self, name: str = "", source: object = None) -> None:
        self.name = name
        self.source = source
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.defaults: dict[Value, Array] = {}
        # A ring of operators, in which None is both ends.
        self._next: dict[Op | None, Op | None] = {None: None}
        self._previous: dict[Op | None, Op | None] = {None: None}
        self._names: dict[str, int] | None = None

    @property
    def ops(self) -> list[Op]:
        """The operators in order, as a list that later edits leave alone."""
        found = []
        op = self._next[None]
        while op is not None:
            found.append(op)
            op = self._next[op]
        return found

    def __iter__(self) -> Iterator[Op]:
        return iter(self.ops)

    def __len__(self) -> int:
        return len(self._next) - 1

    def __bool__(self) -> bool:
        return True

    def __contains__(self, op: Op) -> bool:
        return op in self._next

    def following(self, op: Op) -> Op | None:
        return self._next[op]

    def values(self) -> list[Value]:
        """Every tensor once, in the order of first mention."""
        mentioned = (value for op in self for value in (*op.inputs, *op.outputs))
        return list(dict.fromkeys((*self.inputs, *self.defaults, *mentioned, *self.outputs)))

    def nested(self) -> list[Graph]:
        """This graph, and the bodies within it to any depth."""
        found = [self]
        for graph in found:
            found.extend(body for op in graph for body in op.subgraphs)
        return found

    def reserve_names(self, names: Iterable[str]) -> None:
        """Keep `fresh_name` off these names."""
        taken = self._taken_names()
        for name in names:
            taken.setdefault(name, 0)

    def fresh_name(self, stem: str) -> str:
        """`stem`, with a number if a tensor here has or had that name."""
        taken, name = self._taken_names(), stem
        while name in taken:
            taken[stem] += 1
            name = f"{stem}_{taken[stem]}"
        taken[name] = 0
        return name

    def _taken_names(self) -> dict[str, int]:
        if self._names is None:
            self._names = {value.name: 0 for graph in self.nested() for value in graph.values()}
        return self._names

    def constant(self, stem: str, data: ArrayLike, quant: Quant | None = None) -> Value:
        return Value.constant(self.fresh_name(stem), data, quant)

    def add(self, op: Op, before: Op | None = None) -> None:
        """Insert an operator that has its outputs, at the end unless `before` is given."""
        previous = self._previous[before]
        self._next[previous] = self._previous[before] = op
        self._previous[op], self._next[op] = previous, before
        for value in op.inputs:
            value.uses[op] = None
        for value in op.outputs:
            value.producer = op
        if self._names is not None:
            self.reserve_names(value.name for value in (*op.inputs, *op.outputs))

    def emit(
        self,
        op: Op,
        stem: str = "",
        *,
        dtype: DTypeLike | None = None,
        quant: Quant | None = None,
        before: Op | None = None,
    ) -> Value:
        """Insert an operator, give it new outputs of the inferred shapes, and return the first.

        They have the first input's dtype and quantisation, unless `dtype` or `quant` is given. A `dtype` alone
        means no quantisation.
        """
        for inferred in output_types(op, None if dtype is None else np.dtype(dtype), quant):
            op.outputs.append(Value(self.fresh_name(stem or op.kind), inferred))
        self.add(op, before)
        return op.output

    def remove(self, op: Op) -> None:
        previous, following = self._previous.pop(op), self._next.pop(op)
        self._next[previous], self._previous[following] = following, previous
        for value in op.inputs:
            value.uses.pop(op, None)
        for value in op.outputs:
            if value.producer is op:
                value.producer = None

    def dissolve(self) -> None:
        """Remove every operator, of the bodies too. Tensors and operators refer to each other, so without this the
        constants of a dropped graph wait for the cycle collector."""
        for graph in self.nested():
            for op in graph:
                graph.remove(op)

    def set_inputs(self, op: Op, inputs: Sequence[Value]) -> None:
        for value in op.inputs:
            value.uses.pop(op, None)
        op.inputs = list(inputs)
        for value in op.inputs:
            value.uses[op] = None

    def freeze_defaults(self) -> None:
        """Make constants of the inputs that have a default."""
        for value, data in self.defaults.items():
            value.data, value.type = data, value.type.with_shape(data.shape)
        self.defaults = {}

    def forget_sources(self) -> None:
        """Drop the readers' records, for a graph that will not be written in the format that it came from."""
        for graph in self.nested():
            graph.source = None
            for each in (*graph, *graph.values()):
                each.source = None

    def copy(self) -> Graph:
        """A graph that can be edited apart from this one. It shares constant data and source records."""
        twin = Graph()
        twin.__setstate__(self.__getstate__())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        # Flat, because pickling the links themselves would recurse as deep as the graph is long.
        index = {value: number for number, value in enumerate(self.values())}
        ops: list[_Wiring] = []
        for op in self:
            changes = {"bodies": tuple(body.copy() for body in op.subgraphs)} if op.subgraphs else {}
            ops.append((op.clone([], **changes), [index[v] for v in op.inputs], [index[v] for v in op.outputs]))
        return {
            "identity": (self.name, self.source),
            "values": [value.detached() for value in index],
            "ops": ops,
            "ends": ([index[value] for value in self.inputs], [index[value] for value in self.outputs]),
            "defaults": {index[value]: data for value, data in self.defaults.items()},
            "names": None if self._names is None else dict(self._names),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Graph.__init__(self, *state["identity"])
        values: list[Value] = state["values"]
        for op, inputs, outputs in state["ops"]:
            op.inputs, op.outputs = [values[n] for n in inputs], [values[n] for n in outputs]
            self.add(op)
        self.inputs, self.outputs = ([values[n] for n in end] for end in state["ends"])
        self.defaults = {values[n]: data for n, data in state["defaults"].items()}
        self._names = state["names"]

    def __str__(self) -> str:
        from snugnet.ir.text import show

        return show(self)


@dataclass(eq=False, repr=False)
class Model:
    """A model as its file has it. `others` are its further graphs: TFLite's subgraphs, or ONNX's functions."""

    graph: Graph
    format: Format
    others: list[Graph] = field(default_factory=list)
    source: object = None
    file_hash: str | None = field(default=None, init=False)
    """The SHA-256 of the one file that it was read from. A copy has none, since copies are made to be changed."""

    def graphs(self) -> list[Graph]:
        """Every graph, with those nested in operators."""
        return [nested for graph in (self.graph, *self.others) for nested in graph.nested()]

    def copy(self) -> Model:
        return replace(self, graph=self.graph.copy(), others=[graph.copy() for graph in self.others])

    def dissolve(self) -> None:
        for graph in (self.graph, *self.others):
            graph.dissolve()

    def __repr__(self) -> str:
        return f"<snugnet.Model: {self.format}, {len(self.graph)} operators>"
