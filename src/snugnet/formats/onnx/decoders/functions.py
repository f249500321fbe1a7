"""Operators that ONNX's schemas define by others, such as Attention and RMSNormalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, helper, inliner
from onnx.checker import ValidationError

from snugnet.errors import ModelError
from snugnet.formats.onnx import schemas
from snugnet.formats.onnx.decoders.node import NotModelled, NotYet
from snugnet.formats.onnx.records import NodeRecord
from snugnet.formats.onnx.tensors import type_proto
from snugnet.ir import Graph, Value, ops

_DOMAIN = "snugnet.schema"
_IR_VERSION = 10


def has_function(record: NodeRecord) -> bool:
    known = schemas.signature_of(record.proto, record.opsets)
    schema: Any = known and known.schema  # ONNX's stubs leave out all that concerns functions.
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)


def expanded(record: NodeRecord, inputs: Sequence[Value]) -> Graph:
    """The schema's definition on inputs like these."""
    from snugnet.formats.onnx.reader import read

    if any(value.shape is None for value in inputs):
        raise NotYet("the rank of an input is not known")
    known, given = schemas.signature_of(record.proto, record.opsets), iter(inputs)
    assert known is not None
    call = NodeProto(op_type=record.proto.op_type, attribute=record.proto.attribute)
    call.input.extend(name and f"input{position}" for position, name in enumerate(record.proto.input))
    call.output.extend(name and f"output{position}" for position, name in enumerate(record.proto.output))
    stated = {attribute.name for attribute in call.attribute}
    defaults = (each.default_value for name, each in known.schema.attributes.items() if name not in stated)
    call.attribute.extend(default for default in defaults if default.name)
    types = [type_proto(next(given).type) if name else TypeProto() for name in call.input]
    try:
        function = _function(known.schema, record.opsets[""], call, types)
        call.domain = function.domain = _DOMAIN
        ends = (
            [helper.make_value_info(name, type) for name, type in zip(call.input, types, strict=True) if name],
            [helper.make_empty_tensor_value_info(name) for name in call.output if name],
        )
        opsets = [*function.opset_import, helper.make_opsetid(_DOMAIN, 1)]
        model = helper.make_model(
            helper.make_graph([call], "", *ends), opset_imports=opsets, functions=[function], ir_version=_IR_VERSION
        )
        graph = read(inliner.inline_local_functions(model).SerializeToString()).graph
    except (ModelError, RuntimeError, ValueError, IndexError, ValidationError) as error:
        raise NotModelled(f"ONNX's definition of it does not apply: {error}") from None
    if foreign := [op for op in graph if isinstance(op, ops.Opaque) and not isinstance(op, ops.Composite)]:
        raise NotModelled(f"ONNX defines it by {foreign[0].kind}")
    for inner, outer in zip(graph.inputs, inputs, strict=True):
        inner.data = outer.data
    for value in graph.values():
        value.name = f"{next(filter(None, record.proto.output))}/{value.name}"
    for op in graph:
        op.name = ""
    return graph


def _function(schema: Any, opset: int, call: NodeProto, types: Sequence[TypeProto]) -> FunctionProto:
    """The definition for the newest opset up to the model's, or else the oldest that there is."""
    depends = schema.has_context_dependent_function
    versions = schema.context_dependent_function_opset_versions if depends else schema.function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if depends:
        context = call.SerializeToString(), [each.SerializeToString() for each in types]
        content = schema.get_context_dependent_function_with_opset_version(version, *context)
    else:
        content = schema.get_function_with_opset_version(version)
    if not content:
        raise ValueError("its attributes or types are not covered")
    function = FunctionProto()
    function.ParseFromString(content)
    return function
