"""What runs where, and how long each layer takes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from snugnet.codegen.host import GENERIC
from snugnet.runtime.executable import Executable

if TYPE_CHECKING:
    from snugnet.ir import Array, Model
    from snugnet.plan.schedule import Schedule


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
    from snugnet.plan.planner import Planner

    return Planner.of(model, None, GENERIC).fallbacks(model)


def time_layers(executable: Executable, schedule: Schedule, arrays: Sequence[Array], seconds: float) -> list[LayerTime]:
    """Medians over whole runs, so that each layer finds the caches as it does in earnest."""
    layers = zip(executable.image.layers, schedule.calls, schedule.macs(), strict=True)
    busy = [(layer, calls, macs) for layer, calls, macs in layers if calls or layer.fallback]
    calls = [
        partial(executable.run_fallback, layer.fallback, arrays)
        if layer.fallback
        else partial(executable.run_calls, layer.first, layer.stop)
        for layer, _, _ in busy
    ]
    calls.append(partial(executable.run_calls, 0, 0))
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
            layer.label,
            calls[0].kernel.name if calls else "reference",
            max(median - overhead, 1e-9),
            macs,
            layer.tensors,
            layer.fallback is None,
        )
        for (layer, calls, macs), median in zip(busy, medians, strict=True)
    ]
