"""What a graph costs on a target."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.ir import Op, ops
from snugnet.ir.memory import activation_bytes

_CLOSE, _ROUGH = 0.2, 0.4
"""The share of an operator's estimate that is not counted on, when a rewrite is to save it."""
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
    cycles_on_crops: float = 0
    """A window that reads a slice of few channels in place can take half as long again as is estimated."""

    @property
    def total(self) -> int:
        return round(sum(self.cycles.values()))

    def doubt_against(self, before: Estimate) -> float:
        """How much of a gain over `before`, the same graph without a rewrite, could be an error of the estimates."""
        saved = sum(cycles * (_ROUGH if op in before.rough else _CLOSE) for op, cycles in before._apart(self).items())
        added = sum(cycles for op, cycles in self._apart(before).items() if op in self.rough)
        cropped = max(self.cycles_on_crops - before.cycles_on_crops, 0)
        return saved + added + _ROUGH * cropped + self.uncertain_cycles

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


def alignment_waste(op: Op, multiple: int) -> int:
    """The MACs that are spent on channels which exist only to fill out a multiple."""
    if isinstance(op, ops.Convolution) and op.weights.type.is_static:
        depth = op.groups if op.is_depthwise and op.groups > 1 else op.filter_shape[-1]
    elif isinstance(op, ops.FullyConnected) and op.weights.type.is_static:
        depth = op.weights.sizes[0 if op.transposed else -1]
    else:
        return 0
    return int(op.macs() * (-depth % multiple) // depth)


def work(op: Op, channel_alignment: int) -> float:
    """Stands in for the cycles of a target whose speed is not known."""
    moved = 0 if isinstance(op, ops.View) else sum(map(activation_bytes, (*op.inputs, *op.outputs)))
    return moved + (op.macs() + alignment_waste(op, channel_alignment)) / _MACS_A_CYCLE
