"""A model without calls to its own functions, which is what can be run."""

from __future__ import annotations

from functools import cache

from onnx import FunctionProto, ModelProto, inliner
from onnx.checker import ValidationError

from snugnet.errors import ModelError, UnsupportedError
from snugnet.formats.onnx import protos
from snugnet.formats.onnx.reader import read
from snugnet.formats.onnx.writer import write
from snugnet.ir import Model, limits

_Key = tuple[str, str, str]
"""A function's domain, name and overload."""


def inline_functions(model: Model) -> Model:
    """A new model. A call stays if its function is of another opset than the model."""
    proto = ModelProto.FromString(write(model))
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    _spell_out_defaults(proto, functions)
    nodes, size = _inlined_size(proto, functions)
    if nodes > limits.MAX_OPERATORS or size > limits.MAX_FILE_BYTES:
        raise ModelError(f"the model's functions expand to {nodes:,} operators in {size:,} bytes, beyond the limits")
    try:
        return read(inliner.inline_local_functions(proto).SerializeToString())
    except (RuntimeError, ValidationError) as error:
        raise UnsupportedError(f"the model's functions cannot be inlined: {error}") from None


def _spell_out_defaults(proto: ModelProto, functions: dict[_Key, FunctionProto]) -> None:
    """ONNX's inliner drops an attribute that a call leaves to its default."""
    for node in (node for body in protos.bodies(proto) for node in body.node):
        function = functions.get((node.domain, node.op_type, node.overload))
        for default in function.attribute_proto if function else ():
            given = next((each for each in node.attribute if each.name == default.name), None)
            if given is None:
                node.attribute.append(default)
            elif given.ref_attr_name:
                raise UnsupportedError(f"{protos.label(node)} cannot run: it passes on the optional {default.name!r}")


def _inlined_size(proto: ModelProto, functions: dict[_Key, FunctionProto]) -> tuple[int, int]:
    """The operators and roughly their bytes. Functions that each call the next twice make both grow exponentially."""

    @cache
    def of_function(key: _Key) -> tuple[int, int]:
        return of_body(functions[key]) if key in functions else (0, 0)

    def of_body(body: protos.Body) -> tuple[int, int]:
        inner = [of_function((node.domain, node.op_type, node.overload)) for node in body.node]
        inner += [of_body(graph) for node in body.node for graph in protos.subgraphs(node)]
        return len(body.node) + sum(nodes for nodes, _ in inner), body.ByteSize() + sum(size for _, size in inner)

    return of_body(proto.graph)
