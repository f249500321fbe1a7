"""Where a target's compiler will put each operator of a graph, and why."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from snugnet.consumers.vela.patterns import COMPILED, VARIABLE_ACCESSES, space_to_batch_ends, variable_data
from snugnet.errors import SnugnetError
from snugnet.ir import Graph, Op, Value, ops
from snugnet.ir.inference import output_shapes
from snugnet.targets.cost.hardware import is_u85
from snugnet.targets.partition import partition
from snugnet.targets.target import Target

_SIZED_AXES = {
    "RESHAPE": slice(None),
    "TRANSPOSE_CONV": slice(None),
    "RESIZE_BILINEAR": slice(1, 3),
    "RESIZE_NEAREST_NEIGHBOR": slice(1, 3),
}
"""The TFLite operators with an operand that holds their output's sizes, and on which axes."""


@dataclass(frozen=True)
class Placement:
    """`subgraph` counts from 0. It is None on the CPU, and for an operator that the compiler removes."""

    on_npu: bool
    reason: str
    subgraph: int | None = None


def as_sized(op: Op) -> Op:
    """A compiler ignores an operand that only computes the output's shape, and takes the one that the file declares."""
    if not isinstance(op, ops.Deferred) or op.type_name not in _SIZED_AXES or not op.output.type.is_static:
        return op
    sizes = Value.constant("", np.array(op.output.sizes[_SIZED_AXES[op.type_name]], np.int32))
    try:
        bound = op.bind([sizes if index in op.needs else value for index, value in enumerate(op.inputs)])
        bound.outputs = op.outputs
        return bound if output_shapes(bound) == [op.output.shape] else op
    except SnugnetError:
        return op


def refusal(op: Op, target: Target) -> str | None:
    """Why the NPU cannot take this operator, whatever is around it."""
    if not target.has_npu:
        return "the target has no NPU"
    op = as_sized(op)
    if isinstance(op, ops.Deferred):
        return "its parameters are computed as the model runs"
    is_onnx_depthwise = isinstance(op, ops.Conv) and op.weight_layout is ops.WeightLayout.OIK and op.groups > 1
    if isinstance(op, ops.Convolution) and not op.weights.type.is_static:
        return "its weights have no fixed shape"
    kind = "depthwise_conv" if is_onnx_depthwise and op.inputs[1].sizes[1] == 1 else op.kind
    if kind not in target.operators:
        return f"the NPU has no {kind} operator"
    return next(filter(None, (limit.refusal(op, kind) for limit in target.limits)), None)


def place(graph: Graph, target: Target) -> dict[Op, Placement]:
    refusals = {op: refusal(op, target) for op in graph}
    taken = {op: "within the NPU's limits" for op in graph if refusals[op] is None}
    removed = dict.fromkeys(_size_arithmetic(graph, taken), "it computes a fixed shape, so the compiler removes it")
    if target.vela:
        taken |= {op: "already compiled by Vela" for op in graph if op.kind == COMPILED}
        if is_u85(target.vela):
            for handle in filter(_is_integer_variable, graph):
                taken |= dict.fromkeys(handle.output.uses, "the NPU keeps an integer variable itself")
                removed[handle] = "it names a variable that the NPU keeps, so the compiler removes it"
        for op in list(taken):
            taken |= dict.fromkeys(space_to_batch_ends(op) or (), "Vela makes it part of a dilated convolution")

    subgraphs = partition(graph, taken.keys() - removed)
    if target.needs_arithmetic:
        idle = [members for members in subgraphs if all(isinstance(op, ops.View | ops.Identity) for op in members)]
        refusals |= {op: "a subgraph that computes nothing is not delegated" for members in idle for op in members}
        subgraphs = [members for members in subgraphs if members not in idle]

    placements = {op: Placement(False, reason or "") for op, reason in refusals.items()}
    placements |= {op: Placement(True, reason) for op, reason in removed.items()}
    for number, members in enumerate(subgraphs):
        placements |= {op: Placement(True, taken[op], number) for op in members}
    return placements


def _is_integer_variable(op: Op) -> bool:
    accesses = op.output.uses if op.kind == "VAR_HANDLE" and op.outputs else ()
    return bool(accesses) and all(
        each.kind in VARIABLE_ACCESSES and variable_data(each).dtype.kind in "iu" for each in accesses
    )


def _size_arithmetic(graph: Graph, taken: dict[Op, str]) -> set[Op]:
    """The operators that serve only to compute the output's shape for one on the NPU."""
    found: set[Op] = set()
    outputs = set(graph.outputs)
    for op in reversed(graph.ops):
        uses = [(value, reader) for value in op.outputs for reader in value.uses]
        for_sizes = (reader in found or (reader in taken and _reads_as_size(reader, value)) for value, reader in uses)
        is_data = any(value in outputs or value.quant is not None or value.dtype.kind != "i" for value in op.outputs)
        if uses and not is_data and all(for_sizes):
            found.add(op)
    return found


def _reads_as_size(op: Op, value: Value) -> bool:
    return isinstance(op, ops.Deferred) and value not in as_sized(op).inputs
