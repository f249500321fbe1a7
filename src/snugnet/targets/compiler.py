"""What snugnet knows of a target's compiler beyond its limits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from snugnet.consumers.flaws import Finding
from snugnet.errors import InputError
from snugnet.ir import Graph, Model, Op
from snugnet.ir.memory import peak_bytes
from snugnet.targets.estimate import Estimate, work
from snugnet.targets.places import Placement
from snugnet.targets.target import Target

Placements = Mapping[Op, Placement]


@dataclass(frozen=True)
class Compiled:
    """What a compiler made of a model. Its cycles are an estimate, and leave out the operators on the CPU."""

    cpu_operators: tuple[str, ...]
    subgraphs: int
    cycles: int
    sram_bytes: int


class Compiler:
    """One of which nothing more is known."""

    name = ""
    knows_speed = False
    """Whether `estimate` gives cycles that are good enough to report, and to rewrite for."""
    absorbs_pads = False
    takes_packed_weights = True
    """Whether 4-bit weights may be stored two to a byte."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def amend_places(self, graph: Graph, taken: dict[Op, str], removed: dict[Op, str]) -> None:
        """Add the operators that it takes or removes although they are outside the limits, each with the reason."""

    def absorbed_pad(self, reader: Op) -> Op | None:
        """The pad that it runs as this operator's own padding."""
        return None

    def estimate(self, graph: Graph, placements: Placements) -> Estimate:
        delegated = (op for op in graph if placements[op].subgraph is not None)
        return Estimate({op: work(op, self.target.channel_alignment) for op in delegated}, peak_bytes(graph))

    def why_no_estimate(self, model: Model, placements: Placements) -> str | None:
        """Where it `knows_speed`, but not this model's."""
        return None

    def assumptions(self, graph: Graph, placements: Placements) -> list[str]:
        """What a reader of its estimate must know."""
        return []

    def defects(self, graph: Graph, placements: Placements) -> list[Finding]:
        return []

    def has_defect(self, op: Op) -> bool:
        """Whether it goes wrong on this operator, which the NPU takes."""
        return False

    def interface_defects(self, graph: Graph) -> list[str]:
        return []

    def require_installed(self) -> None:
        raise InputError(f"--tune runs Arm's Vela, so it needs an Ethos-U target, not {self.target.name}")

    def compile(self, content: bytes) -> Compiled | None:
        """Run it on a file's bytes, once `require_installed` has passed. None if it refuses them, crashes or hangs."""
        return None
