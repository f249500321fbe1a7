"""What is predicted of a model on a target: where each operator runs, what that costs, and what will go wrong."""

from __future__ import annotations

from dataclasses import dataclass

from snugnet.errors import InputError, VerificationError
from snugnet.ir import Graph, Model, Op
from snugnet.passes.pipelines import AS_COMPILED
from snugnet.targets.compilers import compiler_for
from snugnet.targets.estimate import alignment_waste
from snugnet.targets.placement import place
from snugnet.targets.places import Placement
from snugnet.targets.target import Target

_MOST_NAMED = 3


@dataclass(frozen=True)
class Delegation:
    """The NPU's subgraphs, and the operators inside and outside them."""

    subgraphs: int
    delegated: int
    not_delegated: int


@dataclass(frozen=True)
class Outlook:
    """For the operators of the main graph. `cycles` and `sram_bytes` are estimated for an Ethos-U only."""

    target: Target
    placements: dict[Op, Placement]
    defects: tuple[str, ...]
    cycles: dict[Op, float] | None
    sram_bytes: int | None
    wasted_macs: dict[Op, int]
    no_estimate: str | None
    """Why an Ethos-U has none."""

    @classmethod
    def of(cls, model: Model, target: Target) -> Outlook:
        graph, twins = _as_compiled(model, target)
        placements, compiler = place(graph, target), compiler_for(target)
        no_estimate = compiler.why_no_estimate(model, placements)
        cost = compiler.estimate(graph, placements) if compiler.knows_speed and not no_estimate else None
        # Where several operators became one, the cost goes to one of them, and to the one of that kind if there is one.
        bearers = {twin: op for op, twin in sorted(twins.items(), key=lambda pair: pair[0].kind == pair[1].kind)}
        own = {op: twin for twin, op in bearers.items()}
        delegated = {op: twin for op, twin in own.items() if placements[twin].on_npu}
        return cls(
            target,
            {op: placements[twins[op]] if op in twins else _UNUSED for op in model.graph},
            (*map(str, compiler.defects(graph, placements)), *_other_defects(model, target)),
            {op: cost.cycles.get(twin, 0) for op, twin in own.items()} if cost else None,
            cost.sram_bytes if cost else None,
            {op: alignment_waste(twin, target.channel_alignment) for op, twin in delegated.items()},
            no_estimate and f"There is no estimate of cycles and SRAM: {no_estimate}.",
        )

    @property
    def delegation(self) -> Delegation:
        delegated = sum(placement.on_npu for placement in self.placements.values())
        subgraphs = {placement.subgraph for placement in self.placements.values()} - {None}
        return Delegation(len(subgraphs), delegated, len(self.placements) - delegated)

    @property
    def on_npu(self) -> set[Op]:
        return {op for op, placement in self.placements.items() if placement.on_npu}

    @property
    def total_cycles(self) -> int | None:
        return None if self.cycles is None else round(sum(self.cycles.values()))

    def require_npu(self) -> None:
        """Raise VerificationError unless the whole model will run on the NPU."""
        require_an_npu(self.target)
        left = [f"{op.label}: {each.reason}" for op, each in self.placements.items() if not each.on_npu]
        if left:
            count = f"{len(left):,} operators stay" if len(left) > 1 else "1 operator stays"
            more = f"; and {len(left) - _MOST_NAMED:,} more" if len(left) > _MOST_NAMED else ""
            raise VerificationError(f"{count} on the CPU of {self.target.name}: {'; '.join(left[:_MOST_NAMED])}{more}")
        if self.defects:
            raise VerificationError(f"the model will not run on {self.target.name}: {self.defects[0]}")


_UNUSED = Placement(True, "nothing needs its result, so the compiler removes it")


def require_an_npu(target: Target) -> None:
    if not target.has_npu:
        raise InputError("--require-npu needs a --target that has an NPU")


def _other_defects(model: Model, target: Target) -> list[str]:
    """Those of the interface and of the other graphs, which are compiled too."""
    compiler = compiler_for(target)
    others = (graph for graph in model.graphs() if graph is not model.graph and model.format == "tflite")
    found = (str(each) for graph in others for each in compiler.defects(graph, place(graph, target)))
    return [*compiler.interface_defects(model.graph), *found]


def _as_compiled(model: Model, target: Target) -> tuple[Graph, dict[Op, Op]]:
    """The graph that a compiler sees, and the operator in it that does the work of each of the model's.

    An ONNX file spells a quantised operator as a float one between Dequantize and Quantize; all three share a place.
    """
    if model.format == "tflite" or not target.has_npu:
        return model.graph, {op: op for op in model.graph}
    graph = model.graph.copy()
    AS_COMPILED.run(graph)
    makers = {value.name: op for op in graph for value in op.outputs}
    twins: dict[Op, Op] = {}
    for op in reversed(model.graph.ops):
        own = (makers.get(value.name) for value in op.outputs)
        later = (twins.get(reader) for value in op.outputs for reader in value.uses)
        if twin := next((each for each in (*own, *later) if each is not None), None):
            twins[op] = twin
    return graph, twins
