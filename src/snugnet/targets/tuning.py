"""Letting the installed Vela judge the rewrites, in place of the estimate."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from snugnet import formats
from snugnet.errors import UnsupportedError
from snugnet.ir import Model
from snugnet.targets.choice import Trial
from snugnet.targets.compiler import Compiled, Compiler

_HOPELESS = 2.0
"""A trial is not compiled if its estimate is this many times the best one's."""
_LEAST_GAIN = 0.01
"""Vela sees only a neighbourhood, so a gain below this share of its cycles may not hold in the whole model."""


class Tuner:
    """A judge for `Chooser`. `ticks` advances once for each choice."""

    def __init__(self, compiler: Compiler, ticks: Iterator[object]) -> None:
        self.compiler, self.ticks = compiler, ticks
        self._known: dict[bytes, Compiled | None] = {}

    def compile(self, model: Model) -> Compiled | None:
        try:
            content = formats.to_bytes(model)
        except UnsupportedError:
            return None
        key = hashlib.sha256(content).digest()
        if key not in self._known:
            self._known[key] = self.compiler.compile(content)
        return self._known[key]

    def __call__(self, trials: list[Trial]) -> list[Trial]:
        next(self.ticks, None)
        unchanged, *changed = trials
        best = min((trial.score.faults, trial.score.cycles) for trial in trials)
        hopeful = [t for t in changed if t.score.faults == best[0] and t.score.cycles <= _HOPELESS * best[1]]
        if not hopeful:
            return [unchanged]
        if unchanged.score.faults == best[0] and (measured := self._measured(unchanged)):
            unchanged = measured
        return [unchanged, *filter(None, map(self._measured, hopeful))]

    def _measured(self, trial: Trial) -> Trial | None:
        compiled = self.compile(Model(trial.graph, "tflite"))
        if compiled is None:
            return None
        doubt = _LEAST_GAIN * compiled.cycles
        return replace(
            trial, score=replace(trial.score, cycles=compiled.cycles, sram_bytes=compiled.sram_bytes, doubt=doubt)
        )
