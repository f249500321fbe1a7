"""What the programs that read our files lack or get wrong. Writers steer round it, and warn of what is left."""

from __future__ import annotations

from snugnet.consumers.cmsis_nn import CMSIS_NN
from snugnet.consumers.flaws import Finding
from snugnet.consumers.micro import MICRO
from snugnet.consumers.onnx_runtime import ONNX_RUNTIME
from snugnet.ir import Model

RUNTIMES = (MICRO, CMSIS_NN, ONNX_RUNTIME)
"""The consumers of any file in their format. Vela's flaws count only for an Ethos-U."""


def findings(model: Model) -> list[Finding]:
    operators = [op for graph in model.graphs() for op in graph]
    return [found for runtime in RUNTIMES if runtime.format == model.format for found in runtime.findings(operators)]


def warnings(model: Model) -> tuple[str, ...]:
    """One line for each problem that the model meets in a runtime, with the first operator that has it."""
    alike: dict[str, list[Finding]] = {}
    for found in findings(model):
        alike.setdefault(found.problem, []).append(found)
    return tuple(
        f"{first.op.label} and {len(others):,} more: {problem}" if others else str(first)
        for problem, (first, *others) in alike.items()
    )
