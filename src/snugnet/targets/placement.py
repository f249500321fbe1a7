"""Where a target's compiler will put each operator of a graph, and why."""

from __future__ import annotations

from snugnet.ir import Graph, Op, Value, ops
from snugnet.reference.dynamic import is_hybrid
from snugnet.targets.compilers import compiler_for
from snugnet.targets.partition import partition
from snugnet.targets.places import Placement, as_sized
from snugnet.targets.target import Target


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
    reason = next(filter(None, (limit.refusal(op, kind) for limit in target.limits)), None)
    return f"it is hybrid, and {reason}; 'snugnet quantize' makes full integers" if reason and is_hybrid(op) else reason


def place(graph: Graph, target: Target) -> dict[Op, Placement]:
    refusals = {op: refusal(op, target) for op in graph}
    taken = {op: "within the NPU's limits" for op in graph if refusals[op] is None}
    removed = dict.fromkeys(_size_arithmetic(graph, taken), "it computes a fixed shape, so the compiler removes it")
    compiler_for(target).amend_places(graph, taken, removed)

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
