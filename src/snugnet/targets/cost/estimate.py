"""A whole graph's cost: for an Ethos-U the cycles and SRAM that Vela will report, and for other targets its work."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from snugnet.ir import Graph, Op, ops
from snugnet.ir.memory import activation_bytes, peak_bytes
from snugnet.targets.cost.hardware import ACCELERATORS, Accelerator
from snugnet.targets.cost.lowering import steps_of
from snugnet.targets.cost.storage import Storage, box_of
from snugnet.targets.cost.timing import BRICK, round_up, time_step
from snugnet.targets.placement import Placement
from snugnet.targets.target import Target

_CLOSE, _ROUGH = 0.2, 0.4
"""The share of an operator's estimate that is not counted on, when a rewrite is to save it."""
_NOISE = 0.01
_MACS_A_CYCLE = 32
"""Only to weigh MACs against bytes, on a target whose speed is not known."""


@dataclass(frozen=True)
class Estimate:
    """`cycles` has the operators on the NPU. One on the CPU counts as nothing, as in Vela.

    The operators in `rough` can be off by a factor of 2. `uncertain_cycles` is how far Vela's scheduling alone could
    move the total.
    """

    cycles: dict[Op, float]
    sram_bytes: int
    uncertain_cycles: float = 0
    rough: frozenset[Op] = frozenset()

    @property
    def total(self) -> int:
        return round(sum(self.cycles.values()))

    def doubt_against(self, before: Estimate) -> float:
        """How much of a gain over `before`, the same graph without a rewrite, could be an error of the estimates."""
        saved = sum(cycles * (_ROUGH if op in before.rough else _CLOSE) for op, cycles in before._apart(self).items())
        added = sum(cycles for op, cycles in self._apart(before).items() if op in self.rough)
        cropped = max(self._cycles_on_crops() - before._cycles_on_crops(), 0)
        return saved + added + _ROUGH * cropped + self.uncertain_cycles

    def _cycles_on_crops(self) -> float:
        """A window that reads a slice of few channels in place can take half as long again as is estimated."""
        return sum(
            cycles
            for op, cycles in self.cycles.items()
            if isinstance(op, ops.Windowed) and isinstance(op.input.producer, ops.Slice) and box_of(op.input)[2] < BRICK
        )

    def _apart(self, other: Estimate) -> dict[Op, float]:
        """The operators that take a clearly different time in `other`, or are not there."""
        theirs = {_identity(op): cycles for op, cycles in other.cycles.items()}
        return {
            op: cycles
            for op, cycles in self.cycles.items()
            if abs(theirs.get(_identity(op), 0) - cycles) > _CLOSE / 2 * cycles
        }


def _identity(op: Op) -> tuple[object, ...]:
    """Equal for an operator and its twin in a copy of the graph, unless a rewrite changed what it reads."""
    return op.output.name, op.kind, *(value.shape for value in op.inputs)


def estimate(graph: Graph, placements: Mapping[Op, Placement], target: Target) -> Estimate:
    delegated = [op for op in graph if placements[op].subgraph is not None]
    if target.vela is None:
        return Estimate({op: _work(op, target) for op in delegated}, peak_bytes(graph))
    npu = ACCELERATORS[target.vela]
    storage = Storage(graph, placements, npu)
    cycles, slack = {}, 0.0
    for op in delegated:
        cycles[op], slack = _cycles(op, storage, npu, slack)
    # An Ethos-U85 picks the blocks for these by rules that the estimate does not follow.
    rough = (op for op in delegated if npu.keeps_accumulators and isinstance(op, ops.Transpose | ops.ConvTranspose))
    # Any change can expose the fetch of a neighbour's weights.
    uncertain = storage.spill_cycles() + npu.external.read_latency + _NOISE * sum(cycles.values())
    return Estimate(cycles, storage.sram_bytes(), uncertain, frozenset(rough))


def _cycles(op: Op, storage: Storage, npu: Accelerator, slack: float) -> tuple[float, float]:
    """The cycles, and the next `slack`: the arithmetic just before an operation, during which its weights can come."""
    total = 0.0
    for step in steps_of(op, storage):
        timing = time_step(step, npu)
        pace = max(timing.compute, timing.memory, timing.weights)
        if timing.reuses_weights:
            # The weights go to SRAM a slice of channels at a time: the first before the arithmetic, the last behind it.
            share = min(BRICK / step.result.box[2], 1)
            start = max(timing.weights * share - slack, 0)
            total += max(start + timing.compute, timing.weights - slack + timing.compute * share, timing.memory) - pace
        total += step.count * pace
        slack = timing.compute
    return total, slack


def alignment_waste(op: Op, multiple: int) -> int:
    """The MACs that are spent on channels which exist only to fill out a multiple."""
    if isinstance(op, ops.Convolution) and op.weights.type.is_static:
        depth = op.groups if op.is_depthwise and op.groups > 1 else op.filter_shape[-1]
    elif isinstance(op, ops.FullyConnected) and op.weights.type.is_static:
        depth = op.weights.sizes[0 if op.transposed else -1]
    else:
        return 0
    return int(op.macs() * (round_up(depth, multiple) - depth) // depth)


def _work(op: Op, target: Target) -> float:
    moved = 0 if isinstance(op, ops.View) else sum(map(activation_bytes, (*op.inputs, *op.outputs)))
    return moved + (op.macs() + alignment_waste(op, target.channel_alignment)) / _MACS_A_CYCLE
