"""An ONNX model as one graph that can run: functions are inlined, and branches and loops take their arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from snugnet.formats.onnx import protos
from snugnet.formats.onnx.records import NodeRecord
from snugnet.ir import Graph, Model, Op, TensorType, Value, ops
from snugnet.ir.builder import Builder

_COUNT, _FLAG = TensorType(np.dtype(np.int64), ()), TensorType(np.dtype(bool), ())


def running_form(model: Model) -> Model:
    """The model itself if it has nothing to expand."""
    if model.others:
        from snugnet.formats.onnx.inlining import inline_functions

        model = inline_functions(model)
    if not any(map(_is_control, model.graph)):
        return model
    graph = model.graph.copy()
    for each in reversed(graph.nested()):
        for op in filter(_is_control, each):
            (_branch if op.kind == "If" else _loop)(each, op)
    return replace(model, graph=graph)


def _is_control(op: Op) -> bool:
    if not isinstance(op, ops.Opaque) or not isinstance(op.source, NodeRecord):
        return False
    is_standard = not protos.domain_of(op.source.proto.domain) and len(op.bodies) == {"If": 2, "Loop": 1}.get(op.kind)
    return is_standard and all(value.dtype.kind in "biuf" for value in (*op.inputs, *op.outputs))


def _captures(op: Op) -> list[Value]:
    assert isinstance(op.source, NodeRecord)
    return op.inputs[len(op.inputs) - len(op.source.captures) :]


def _take_captures(body: Graph, own: int, captures: Sequence[Value]) -> list[Value]:
    """Let the body take all the captures in their order, after its `own` inputs."""
    body.freeze_defaults()
    named = {value.name: value for value in body.inputs[own:]}
    body.inputs[own:] = [named.get(value.name) or Value(value.name, value.type) for value in captures]
    return body.inputs[own:]


def _outputs(graph: Graph, op: Op, results: Sequence[Value]) -> list[Value]:
    """One for each of a body's results, which includes those that the node leaves unnamed."""
    assert isinstance(op.source, NodeRecord)
    names, given = list(op.source.proto.output), iter(op.outputs)
    if len(names) > len(results):
        op.fail(f"it has {len(names)} outputs, and its graph gives {len(results)}")
    names += [""] * (len(results) - len(names))
    return [
        next(given) if name else Value(graph.fresh_name("unused"), TensorType(result.dtype, None))
        for name, result in zip(names, results, strict=True)
    ]


def _substitute(graph: Graph, old: Op, new: Op) -> None:
    new.name, new.rounding = old.name, old.rounding
    new.check_operands()
    graph.add(new, before=old)
    graph.remove(old)


def _branch(graph: Graph, op: Op) -> None:
    captures = _captures(op)
    if len(op.inputs) != 1 + len(captures):
        op.fail("it needs one condition")
    for body in op.subgraphs:
        _take_captures(body, 0, captures)
    outputs = _outputs(graph, op, op.subgraphs[0].outputs)
    _substitute(graph, op, ops.If(list(op.inputs), outputs=outputs, bodies=op.subgraphs))


def _loop(graph: Graph, op: Op) -> None:
    """The loop carries the round's number, the condition, the node's own tensors, the captures and the limit."""
    assert isinstance(op.source, NodeRecord)
    [body], captures, given = op.subgraphs, _captures(op), iter(op.inputs)
    operands = [next(given) if name else None for name in op.source.proto.input]
    limit, flag, *_ = *operands, None, None
    carried = list(filter(None, operands[2:]))
    own = 2 + len(carried)
    if len(body.inputs) < own or len(body.outputs) < own - 1 or None in operands[2:]:
        op.fail(f"its graph does not suit the {len(carried)} tensors that it carries")
    limit = limit or graph.constant("limit", np.int64(np.iinfo(np.int64).max))
    inputs = [graph.constant("round", np.int64(0)), flag or graph.constant("goes_on", True), *carried, *captures, limit]

    passed = [*_take_captures(body, own, captures), Value(body.fresh_name("limit"), limit.type)]
    body.inputs.append(passed[-1])
    for value, kind in zip(body.inputs, (_COUNT, _FLAG), strict=False):
        value.type = replace(value.type, dtype=kind.dtype)
    following = body.emit(ops.Binary([body.inputs[0], body.constant("one", np.int64(1))], function="add"))
    results, stacked = body.outputs[1:], body.outputs[own - 1 :]
    body.outputs = [following, *body.outputs[: own - 1], *passed, *stacked]

    make = Builder(Graph(), "loop")
    number, goes_on, *_, most = make.graph.inputs = [Value(v.name, TensorType(v.dtype, None)) for v in inputs]
    within = make.emit(ops.Binary([number, most], function="less"), dtype=bool)
    make.graph.outputs = [make.binary("and", within, goes_on)]

    named = _outputs(graph, op, results)
    spare = [Value(graph.fresh_name(value.name), TensorType(value.dtype, None)) for value in inputs]
    outputs = [*spare[:2], *named[: len(carried)], *spare[own:], *named[len(carried) :]]
    _substitute(graph, op, ops.While(inputs, outputs=outputs, bodies=(make.graph, body)))
