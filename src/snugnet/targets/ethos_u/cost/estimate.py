"""A whole graph's cycles and SRAM, as Vela will report them."""

from __future__ import annotations

from collections.abc import Mapping

from snugnet.ir import Graph, Op, ops
from snugnet.targets.estimate import Estimate
from snugnet.targets.ethos_u.cost.operations import operations_of
from snugnet.targets.ethos_u.cost.residence import Residence, box_of
from snugnet.targets.ethos_u.cost.timing import BRICK, time_operation
from snugnet.targets.ethos_u.hardware import Accelerator
from snugnet.targets.places import Placement

_NOISE = 0.01


def estimate(graph: Graph, placements: Mapping[Op, Placement], npu: Accelerator) -> Estimate:
    delegated = [op for op in graph if placements[op].subgraph is not None]
    residence = Residence(graph, placements, npu)
    cycles, slack = {}, 0.0
    for op in delegated:
        cycles[op], slack = _cycles(op, residence, npu, slack)
    # An Ethos-U85 picks the blocks for these by rules that the estimate does not follow.
    rough = (op for op in delegated if npu.keeps_accumulators and isinstance(op, ops.Transpose | ops.ConvTranspose))
    # Any change can expose the fetch of a neighbour's weights.
    uncertain = residence.spill_cycles() + npu.external.read_latency + _NOISE * sum(cycles.values())
    on_crops = sum(
        own
        for op, own in cycles.items()
        if isinstance(op, ops.Windowed) and isinstance(op.input.producer, ops.Slice) and box_of(op.input)[2] < BRICK
    )
    return Estimate(cycles, residence.sram_bytes(), uncertain, frozenset(rough), on_crops)


def _cycles(op: Op, residence: Residence, npu: Accelerator, slack: float) -> tuple[float, float]:
    """The cycles, and the next `slack`: the arithmetic just before an operation, during which its weights can come."""
    total = 0.0
    for operation in operations_of(op, residence):
        timing = time_operation(operation, npu)
        pace = max(timing.compute, timing.memory, timing.weights)
        if timing.reuses_weights:
            # The weights go to SRAM a slice of channels at a time: the first before the arithmetic, the last behind it.
            share = min(BRICK / operation.result.box[2], 1)
            start = max(timing.weights * share - slack, 0)
            total += max(start + timing.compute, timing.weights - slack + timing.compute * share, timing.memory) - pace
        total += operation.count * pace
        slack = timing.compute
    return total, slack
