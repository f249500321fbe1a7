"""The way back from `running`: a graph's variables as TFLite's own operators."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.formats.tflite.records import ModelRecord, OperatorRecord, TensorRecord
from snugnet.formats.tflite.schema import OPERATORS, TENSOR_TYPES, UNIONS
from snugnet.formats.tflite.tables import new_table
from snugnet.ir import Graph, Model, Op, TensorType, Value, ops
from snugnet.ir.state import variables_of


def stored_form(model: Model) -> Model:
    """A model that a file can hold, from one in running form that has no layers, loops or branches left."""
    signatures = model.source.table["signature_defs"] or () if isinstance(model.source, ModelRecord) else ()
    if any(signature["subgraph_index"] for signature in signatures):
        raise UnsupportedError("the file has several signatures, and only its first graph would be kept")
    graph, first = model.graph.copy(), Graph("initialise")
    variables = variables_of(graph)
    if variables:
        graph.add(_operator("CALL_ONCE", [], [], init_subgraph_index=1), before=graph.ops[0])
    for variable in variables:
        first.add(
            _operator("ASSIGN_VARIABLE", [_handle(first, variable.name, None), variable.read.input.detached()], [])
        )
        handle = _handle(graph, variable.name, variable.read)
        graph.add(_operator("READ_VARIABLE", [handle], [variable.old]), before=variable.read)
        graph.remove(variable.read)
        graph.remove(variable.write)
        graph.add(_operator("ASSIGN_VARIABLE", [handle, variable.new], []))
    return replace(model, graph=graph, others=[first] * bool(variables))


def _handle(graph: Graph, variable: str, before: Op | None) -> Value:
    name, kind = graph.fresh_name(f"{variable}/handle"), TensorType(np.dtype(object), ())
    table = new_table("Tensor", name=name.encode(errors="replace"), type=TENSOR_TYPES.index("RESOURCE"), shape=())
    handle = Value(name, kind, source=TensorRecord(-1, table, name, kind))
    graph.add(
        _operator("VAR_HANDLE", [], [handle], container=b"", shared_name=variable.encode(errors="replace")), before
    )
    return handle


def _operator(name: str, inputs: list[Value], outputs: list[Value], **options: object) -> Op:
    number, table = OPERATORS.index(name), new_table("Operator")
    code = new_table("OperatorCode", builtin_code=number, deprecated_builtin_code=min(number, 127))
    if options:
        kind = name.title().replace("_", "") + "Options"
        table |= {"builtin_options_type": UNIONS["BuiltinOptions"].index(kind), "builtin_options": options}
    record = OperatorRecord(-1, name, code, table, tuple(range(len(inputs))), (), ())
    return ops.Opaque(inputs, outputs=outputs, type_name=name, source=record)
