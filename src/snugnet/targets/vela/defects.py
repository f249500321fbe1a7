"""Vela's defects, for a target and its placements."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from snugnet.consumers.flaws import Finding
from snugnet.consumers.vela.defects import Vela
from snugnet.ir import Graph, Op
from snugnet.targets.cost.hardware import is_u85
from snugnet.targets.placement import Placement
from snugnet.targets.target import Target


def _vela(target: Target, on_npu: Callable[[Op], bool]) -> Vela | None:
    return Vela(is_u85(target.vela), on_npu) if target.vela else None


def defects(graph: Graph, placements: Mapping[Op, Placement], target: Target) -> list[Finding]:
    vela = _vela(target, lambda op: placements[op].on_npu)
    return vela.findings(graph) if vela else []


def interface_defects(graph: Graph, target: Target) -> list[str]:
    vela = _vela(target, lambda op: True)
    return list(vela.interface_problems(graph)) if vela else []


def has_defect(op: Op, target: Target) -> bool:
    """Whether Vela goes wrong on this operator, which the NPU takes."""
    vela = _vela(target, lambda op: True)
    return vela is not None and any(vela.problems(op))
