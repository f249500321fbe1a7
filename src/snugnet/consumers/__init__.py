"""What the programs that read our files lack or get wrong. Writers steer round it, and warn of what is left."""

from __future__ import annotations

from collections.abc import Container, Iterable

from snugnet.consumers.cmsis_nn import CMSIS_NN
from snugnet.consumers.flaws import Finding
from snugnet.consumers.micro import MICRO, missing_kernel
from snugnet.consumers.onnx_runtime import ONNX_RUNTIME
from snugnet.ir import Format, Model, Op

RUNTIMES = (MICRO, CMSIS_NN, ONNX_RUNTIME)
"""The consumers of any file in their format. Vela's flaws count only for an Ethos-U."""


def problems(op: Op, format: Format) -> list[str]:
    return [problem for runtime in RUNTIMES if runtime.format == format for problem in runtime.problems(op)]


def runs_in_micro(operators: Iterable[Op]) -> bool:
    """Whether TFLite Micro has a kernel for each."""
    return not any(map(missing_kernel, operators))


def findings(model: Model, spared: Container[Op] = ()) -> list[Finding]:
    """The operators in `spared` will run elsewhere, as on an NPU."""
    operators = [op for graph in model.graphs() for op in graph if op not in spared]
    return [found for runtime in RUNTIMES if runtime.format == model.format for found in runtime.findings(operators)]


def warnings(model: Model, spared: Container[Op] = ()) -> tuple[str, ...]:
    """One line for each problem that the model meets in a runtime, with the first operator that has it."""
    alike: dict[str, list[Finding]] = {}
    for found in findings(model, spared):
        alike.setdefault(found.problem, []).append(found)
    return tuple(
        f"{first.op.label} and {len(others):,} more: {problem}" if others else str(first)
        for problem, (first, *others) in alike.items()
    )
