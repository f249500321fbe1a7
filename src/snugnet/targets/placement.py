"""Where a target's compiler will put each operator of a graph, and why."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.ir import Graph, Op, ops
from snugnet.targets.partition import partition
from snugnet.targets.target import Target
from snugnet.targets.vela.patterns import COMPILED, space_to_batch_ends


@dataclass(frozen=True)
class Placement:
    """`subgraph` counts from 0. It is None on the CPU, and for an operator that the compiler removes."""

    on_npu: bool
    reason: str
    subgraph: int | None = None


def kind_of(op: Op) -> str:
    """The name under which a target lists this operator."""
    if isinstance(op, ops.Conv) and op.weight_layout is ops.WeightLayout.OIK and op.is_depthwise:
        return "depthwise_conv"
    return "reshape" if _is_computed_reshape(op) else op.kind


def refusal(op: Op, target: Target) -> str | None:
    """Why the NPU cannot take this operator, whatever is around it."""
    kind = kind_of(op)
    if isinstance(op, ops.Deferred) and kind != "reshape":
        return "its parameters are computed as the model runs"
    if kind not in target.operators:
        return f"the NPU has no {kind} operator" if target.has_npu else "the target has no NPU"
    if isinstance(op, ops.Convolution) and not op.weights.type.is_static:
        return "its weights have no fixed shape"
    return next(filter(None, (limit.refusal(op, kind) for limit in target.limits)), None)


def place(graph: Graph, target: Target) -> dict[Op, Placement]:
    refusals = {op: refusal(op, target) for op in graph}
    taken = {op: "within the NPU's limits" for op in graph if refusals[op] is None}
    removed = _size_arithmetic(graph, taken)
    if target.vela:
        taken |= {op: "already compiled by Vela" for op in graph if op.kind == COMPILED}
        for op in list(taken):
            taken |= dict.fromkeys(space_to_batch_ends(op) or (), "Vela makes it part of a dilated convolution")

    subgraphs = partition(graph, taken.keys() - removed)
    if target.needs_arithmetic:
        idle = [members for members in subgraphs if all(isinstance(op, ops.View | ops.Identity) for op in members)]
        refusals |= {op: "a subgraph that computes nothing is not delegated" for members in idle for op in members}
        subgraphs = [members for members in subgraphs if members not in idle]

    placements = {op: Placement(False, reason or "") for op, reason in refusals.items()}
    placements |= dict.fromkeys(removed, Placement(True, "it computes a fixed shape, so the compiler removes it"))
    for number, members in enumerate(subgraphs):
        placements |= {op: Placement(True, taken[op], number) for op in members}
    return placements


def _is_computed_reshape(op: Op) -> bool:
    return isinstance(op, ops.Deferred) and op.type_name.lower() == "reshape"


def _size_arithmetic(graph: Graph, taken: dict[Op, str]) -> set[Op]:
    """The operators that serve only to compute the target of a reshape on the NPU."""
    found: set[Op] = set()
    outputs = set(graph.outputs)
    for op in reversed(graph.ops):
        uses = [(value, reader) for value in op.outputs for reader in value.uses]
        for_sizes = (
            reader in found or (reader in taken and _is_computed_reshape(reader) and value is not reader.input)
            for value, reader in uses
        )
        is_data = any(value in outputs or value.quant is not None or value.dtype.kind != "i" for value in op.outputs)
        if uses and not is_data and all(for_sizes):
            found.add(op)
    return found
