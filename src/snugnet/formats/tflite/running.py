"""A TFLite model as one graph that can run: calls become bodies, and variables become tensors that are passed on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.tflite.records import OperatorRecord, TensorRecord
from snugnet.formats.tflite.recurrent import LAYERS, Operands
from snugnet.formats.tflite.tables import Table, member, new_table
from snugnet.formats.tflite.tensor_reader import text
from snugnet.ir import Array, Graph, Model, Op, TensorType, Value, limits, ops, validate
from snugnet.ir.builder import Builder
from snugnet.ir.types import element_count, shape_text

_CALLS = {
    "IF": ("IfOptions", ("then_subgraph_index", "else_subgraph_index")),
    "WHILE": ("WhileOptions", ("cond_subgraph_index", "body_subgraph_index")),
    "CALL_ONCE": ("CallOnceOptions", ("init_subgraph_index",)),
}
_ACCESSES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
_EXPANDED = frozenset({*_CALLS, *_ACCESSES, *LAYERS})

Handles = dict[Value, str]
"""The variable that each resource tensor stands for."""


def running_form(model: Model) -> Model:
    """The model itself if it has nothing to expand."""
    if not any(map(_file_name, model.graph)):
        return model
    graph = _Expansion([model.graph, *model.others]).main()
    validate(graph)
    return replace(model, graph=graph)


def has_state(model: Model) -> bool:
    operators = (op for graph in model.graphs() for op in graph)
    return any(isinstance(op, ops.ReadState) or _file_name(op) in (*_ACCESSES, *LAYERS) for op in operators)


def _file_name(op: Op) -> str | None:
    """Of an operator that is expanded."""
    is_read = isinstance(op, ops.Opaque) and isinstance(op.source, OperatorRecord)
    return op.kind if is_read and op.kind in _EXPANDED else None


def _options(op: Op, name: str) -> Table:
    assert isinstance(op.source, OperatorRecord)
    table = op.source.table
    is_given = member("BuiltinOptions", table["builtin_options_type"]) == name and table["builtin_options"]
    return table["builtin_options"] if is_given else new_table(name)


def _is_variable(value: Value) -> bool:
    return isinstance(value.source, TensorRecord) and bool(value.source.table["is_variable"])


def _handle_name(op: Op) -> str:
    options = _options(op, "VarHandleOptions")
    return "/".join(filter(None, [text(options["container"]), text(options["shared_name"])])) or "variable"


def _variable_of(op: Op, handles: Handles) -> str:
    reads = op.kind == "READ_VARIABLE"
    if (len(op.inputs), len(op.outputs)) != ((1, 1) if reads else (2, 0)):
        op.fail(f"it cannot have {len(op.inputs)} inputs and {len(op.outputs)} outputs")
    if op.input not in handles:
        raise UnsupportedError(f"{op.label} cannot run: which variable it means is known only at run time")
    return handles[op.input]


class _Expansion:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        self._graphs = graphs
        self._allowance = limits.MAX_OPERATORS
        self._tensors: dict[Value, str] = {}
        self.types: dict[str, TensorType] = {}

    def main(self) -> Graph:
        source = self._graphs[0]
        uses = list(self.uses(source, {}, 0))
        for name, value, _ in sorted(uses, key=lambda use: use[2]):
            if value.type.is_static and value.dtype.kind in "biuf":
                self.types.setdefault(name, value.type.with_shape(value.shape))
        if unknown := [name for name, _, _ in uses if name not in self.types]:
            raise UnsupportedError(f"variable {unknown[0]!r} has no fixed shape, or does not hold numbers")
        initial = self._first_values()
        scope = _Scope(self, source, {}, {}, 0)
        graph = scope.graph
        for name, data in initial.items():
            first = graph.constant(f"{name}/initial", data, self.types[name].quant)
            scope.state[name] = graph.emit(ops.ReadState([first], variable=name), name)
        scope.expand()
        for name, value in scope.state.items():
            graph.emit(ops.WriteState([scope.as_variable(name, value)], variable=name), f"{name}/next")
        return graph

    def _first_values(self) -> dict[str, Array]:
        from snugnet.reference import evaluate

        values = {
            name: np.full(Value(name, kind).sizes, kind.quant.zero_points[0] if kind.quant else 0, kind.dtype)
            for name, kind in self.types.items()
        }
        for op in self._graphs[0]:
            if _file_name(op) == "CALL_ONCE":
                [source] = self.callees(op, 0)
                body = self.body(source, {}, list(values), 1)
                if source.inputs or source.outputs:
                    op.fail("its subgraph has inputs or outputs")
                values = dict(zip(values, evaluate(body, list(values.values())), strict=True))
        return values

    def callees(self, op: Op, depth: int) -> list[Graph]:
        table, fields = _CALLS[op.kind]
        indices = [_options(op, table)[field] for field in fields]
        if not all(0 < index < len(self._graphs) for index in indices):
            op.fail(f"it calls subgraphs {indices}, and the file has {len(self._graphs)}")
        self._allowance -= sum(1 + len(self._graphs[index]) for index in indices)
        if depth >= limits.MAX_NESTING or self._allowance < 0:
            op.fail(f"its subgraphs call themselves, nest more than {limits.MAX_NESTING} deep, or are too many")
        return [self._graphs[index] for index in indices]

    def tensor_name(self, value: Value) -> str:
        """Of a variable tensor, which several subgraphs may name alike."""
        if value not in self._tensors:
            is_taken = value.name in self._tensors.values()
            self._tensors[value] = f"{value.name}/{len(self._tensors)}" if is_taken else value.name
        return self._tensors[value]

    def uses(self, graph: Graph, handles: Handles, depth: int) -> Iterator[tuple[str, Value, bool]]:
        """Each access to a variable here or in a callee: its name, the tensor, and whether that is written."""
        for op in graph:
            kind = _file_name(op)
            if kind == "VAR_HANDLE":
                handles.update(dict.fromkeys(op.outputs, _handle_name(op)))
            elif kind in _ACCESSES:
                yield _variable_of(op, handles), (op.outputs or op.inputs)[-1], not op.outputs
            elif kind in LAYERS:
                yield from ((self.tensor_name(value), value, False) for value in op.inputs if _is_variable(value))
            elif kind in _CALLS:
                yield from self.uses_in_call(op, handles, depth)

    def uses_in_call(self, op: Op, handles: Handles, depth: int) -> Iterator[tuple[str, Value, bool]]:
        for callee in self.callees(op, depth):
            yield from self.uses(callee, self.passed(op, callee, handles), depth + 1)
        if op.kind == "WHILE":
            handles.update(
                {new: handles[old] for old, new in zip(op.inputs, op.outputs, strict=False) if old in handles}
            )

    @staticmethod
    def passed(op: Op, callee: Graph, handles: Handles) -> Handles:
        pairs = zip(op.inputs[op.kind == "IF" :], callee.inputs, strict=False)
        return {inner: handles[outer] for outer, inner in pairs if outer in handles}

    def body(self, source: Graph, handles: Handles, variables: Sequence[str], depth: int) -> Graph:
        """It takes the `variables` after its own inputs, and gives them after its own outputs."""
        state = {name: Value(name, self.types[name]) for name in variables}
        scope = _Scope(self, source, handles, state, depth)
        scope.graph.inputs += state.values()
        scope.expand()
        scope.graph.outputs += [scope.as_variable(name, value) for name, value in state.items()]
        return scope.graph


class _Scope:
    """Copies one graph. `state` has the present value of each variable."""

    def __init__(
        self, expansion: _Expansion, source: Graph, handles: Handles, state: dict[str, Value], depth: int
    ) -> None:
        self._expansion, self._source, self._handles, self.state, self._depth = expansion, source, handles, state, depth
        self.graph = Graph(source.name, source.source)
        self._copies = {value: value.detached() for value in source.values()}
        self.graph.reserve_names(value.name for value in self._copies)
        # After a loop, and within one, the sizes that a file stores for open axes are mere placeholders.
        if depth or any(_file_name(op) in ("IF", "WHILE") for op in source):
            for value, copy in self._copies.items():
                if depth or value.producer is not None:
                    copy.type = copy.type.with_shape(copy.type.open_shape)
        self.graph.inputs = self._tensors(source.inputs)

    def _tensors(self, values: Sequence[Value]) -> list[Value]:
        return [self._copies[value] for value in values if value not in self._handles]

    def expand(self) -> None:
        graph = self.graph
        for op in self._source:
            kind = _file_name(op)
            if kind is None:
                self._copy(op)
            elif kind == "VAR_HANDLE":
                self._handles.update(dict.fromkeys(op.outputs, _handle_name(op)))
            elif kind == "READ_VARIABLE":
                self._give(op.output, self.state[_variable_of(op, self._handles)])
            elif kind == "ASSIGN_VARIABLE":
                self.state[_variable_of(op, self._handles)] = self._copies[op.inputs[1]]
            elif kind in LAYERS:
                self._layer(op)
            elif kind != "CALL_ONCE":
                self._call(op)
            elif self._depth:
                raise UnsupportedError(f"{op.label} cannot run: it is within a subgraph")
        graph.outputs = self._tensors(self._source.outputs)
        graph.defaults = {
            copy: data
            for value, data in self._source.defaults.items()
            if (copy := self._copies[value]).producer is None and (copy.uses or copy in graph.outputs)
        }

    def _copy(self, op: Op, **changes: object) -> None:
        inputs, outputs = ([self._copies[value] for value in end] for end in (op.inputs, op.outputs))
        self.graph.add(op.clone(inputs, outputs=outputs, **changes))

    def _give(self, output: Value, value: Value) -> None:
        self.graph.add(ops.Identity([value], outputs=[self._copies[output]]))

    def as_variable(self, name: str, value: Value) -> Value:
        """In the variable's own shape."""
        kind = self._expansion.types[name]
        if value.dtype != kind.dtype or element_count(value.shape) not in (element_count(kind.shape), None):
            given = f"{value.dtype}{shape_text(value.shape)}"
            raise UnsupportedError(f"variable {name!r} is {kind.dtype}{shape_text(kind.shape)}, and is given {given}")
        if value.shape == kind.shape and not value.type.resizable:
            return value
        return self.graph.emit(ops.Reshape([value], shape=Value(name, kind).sizes), name)

    def _layer(self, op: Op) -> None:
        assert isinstance(op.source, OperatorRecord)
        given = [op.inputs[each] if isinstance(each, int) else each for each in op.source.operands]
        names = {
            n: self._expansion.tensor_name(value) for n, value in enumerate(given) if value and _is_variable(value)
        }
        operands = [
            self.state[names[n]] if n in names else value and self._copies[value] for n, value in enumerate(given)
        ]
        if not op.outputs:
            op.fail("it has no output")
        table, expand = LAYERS[op.kind]
        make, before = Builder(self.graph, op.output.name, op.rounding), len(self.graph)
        try:
            outputs, updates = expand(make, Operands(operands), _options(op, table), op.outputs)
        except UnsupportedError as error:
            for added in self.graph.ops[before:]:
                self.graph.remove(added)
            self._copy(op, reason=str(error))
            return
        except ModelError as error:
            op.fail(str(error))
        if len(outputs) != len(op.outputs) or not updates.keys() <= names.keys():
            op.fail(f"it needs {len(outputs)} outputs, and variable tensors for its state")
        for output, value in zip(op.outputs, outputs, strict=True):
            self._give(output, value)
        for position, value in updates.items():
            self.state[names[position]] = self.as_variable(names[position], value)

    def _call(self, op: Op) -> None:
        expansion, depth = self._expansion, self._depth
        uses = list(expansion.uses_in_call(op, self._handles, depth))
        variables, callees = list(dict.fromkeys(name for name, _, _ in uses)), expansion.callees(op, depth)
        passed = [expansion.passed(op, callee, self._handles) for callee in callees]
        bodies = tuple(expansion.body(*each, variables, depth + 1) for each in zip(callees, passed, strict=True))
        if op.kind == "WHILE" and variables:
            test = bodies[0]
            if test.outputs[-len(variables) :] != test.inputs[-len(variables) :]:
                raise UnsupportedError(f"{op.label} cannot run: its condition changes a variable")
            del test.outputs[-len(variables) :]
        for body in bodies:
            validate(body)
        inputs = [*self._tensors(op.inputs), *(self.as_variable(name, self.state[name]) for name in variables)]
        self.state.update({name: Value(self.graph.fresh_name(name), expansion.types[name]) for name in variables})
        outputs = [*self._tensors(op.outputs), *(self.state[name] for name in variables)]
        self.graph.add((ops.If if op.kind == "IF" else ops.While)(inputs, outputs=outputs, bodies=bodies))
