"""What runs where, and how long each layer takes."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from snugnet.codegen.host import GENERIC
from snugnet.ir import Array, Model, Op, Value
from snugnet.plan.steps import Sizes
from snugnet.runtime.executable import Executable
from snugnet.runtime.planner import Planner


@dataclass(frozen=True)
class LayerTime:
    """`label` names the layer's first operator, and `tensors` are the outputs of all that it fuses."""

    label: str
    kernel: str
    seconds: float
    macs: int
    tensors: tuple[str, ...]
    native: bool


def fallbacks(model: Model) -> list[str]:
    """The operators that a session would run through the reference. Nothing is compiled."""
    return Planner(model, None, GENERIC, 1).fallbacks()


def time_layers(executable: Executable, arrays: Sequence[Array], seconds: float) -> list[LayerTime]:
    """Medians over whole runs, so that each layer finds the caches as it does in earnest."""
    schedule = executable.schedule
    busy = [(n, layer) for n, layer in enumerate(schedule.program.layers) if schedule.steps[n] or layer.bind is None]
    calls = [
        partial(executable.run_layers, n, n + 1)
        if layer.bind
        else partial(executable.run_fallback, layer.ops[0], arrays)
        for n, layer in busy
    ]
    calls.append(partial(executable.run_layers, 0, 0))
    samples: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + seconds
    while not samples[0] or time.perf_counter() < deadline:
        for call, own in zip(calls, samples, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    *medians, overhead = (sorted(own)[len(own) // 2] for own in samples)
    return [
        LayerTime(
            layer.ops[0].label,
            schedule.steps[n][0].kernel.name if layer.bind else "reference",
            max(median - overhead, 1e-9),
            sum(_macs(op, schedule.shapes) for op in layer.ops),
            tuple(value.name for op in layer.ops for value in op.outputs),
            layer.bind is not None,
        )
        for (n, layer), median in zip(busy, medians, strict=True)
    ]


def _macs(op: Op, shapes: dict[Value, Sizes]) -> int:
    inputs, outputs = ([Value(v.name, v.type.with_shape(shapes[v])) for v in end] for end in (op.inputs, op.outputs))
    return op.clone(inputs, outputs=outputs).macs() if math.prod(shapes[op.output]) else 0
