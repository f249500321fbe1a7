"""Fitting a whole model to a target."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from snugnet.errors import InputError, UnsupportedError
from snugnet.ir import Model
from snugnet.passes.engine import Trace, apply_rules
from snugnet.passes.legalise.alignment import align_channels
from snugnet.progress import track
from snugnet.targets.choice import Chooser, Judge, Trial
from snugnet.targets.compiler import Compiled
from snugnet.targets.compilers import compiler_for
from snugnet.targets.outlook import require_an_npu
from snugnet.targets.rewrites import REWRITES, SHUFFLES
from snugnet.targets.target import Target
from snugnet.targets.tuning import Tuner


@dataclass(frozen=True)
class Fitting:
    """A target, and how to fit to it. Raises InputError for an option that the target cannot honour."""

    target: Target
    saves_memory: bool = False
    tune: bool = False
    align_channels: bool = False
    require_npu: bool = False

    def __post_init__(self) -> None:
        if self.require_npu:
            require_an_npu(self.target)
        if self.tune:
            compiler_for(self.target).require_installed()
        if self.align_channels and self.target.channel_alignment == 1:
            raise InputError(f"--align-channels needs a target with a channel_alignment; {self.target.name} has none")

    def check_format(self, model: Model) -> None:
        name, wanted = self.target.name, self.target.format
        if wanted not in (None, model.format):
            hint = f"snugnet convert MODEL -o OUT.{wanted} --target {name}"
            raise UnsupportedError(f"the compiler for {name} reads .{wanted} files only; use: {hint}")

    def with_merged_shuffles(self, model: Model) -> tuple[Model, Trace]:
        """A copy in which channel shuffles are merged. That comes first: moving transposes breaks their chains up."""
        if not self.target.has_npu:
            return model, Trace()
        model, trace = model.copy(), Trace()
        for graph in model.graphs():
            Chooser(self.target, model.format, self.saves_memory).rewrite(graph, SHUFFLES, trace)
        return model, trace

    def apply(self, model: Model, trace: Trace) -> Compiled | None:
        """Rewrite `model` in place. When tuning, gives Vela's figures for the result."""
        if not self.target.has_npu:
            return None
        compiled = None
        if self.tune:
            compiled = self._tune(model, trace)
        else:
            self._choose(model, trace, None)
        if self.align_channels:
            for graph in model.graphs():
                apply_rules(graph, [align_channels(self.target.channel_alignment)], trace)
        return compiled

    def _choose(self, model: Model, trace: Trace, judge: Judge | None) -> None:
        chooser = Chooser(self.target, model.format, self.saves_memory, judge)
        for graph in model.graphs():
            for rewrites in (SHUFFLES, REWRITES):
                chooser.rewrite(graph, rewrites, trace)

    def _tune(self, model: Model, trace: Trace) -> Compiled | None:
        """Vela judges each choice in its neighbourhood. A whole model can behave otherwise, so it then judges the
        result against the estimate's choices, and against making only the rewrites that are needed.
        """
        choices = 0

        def count_choice(trials: list[Trial]) -> list[Trial]:
            nonlocal choices
            choices += 1
            return trials

        self._choose(model.copy(), Trace(), count_choice)
        ticks = track(range(choices + 4), "Tuning in Vela")
        tuner = Tuner(compiler_for(self.target), ticks)
        results: list[tuple[Compiled, Judge | None]] = []
        for judge in (None, _only_if_needed, tuner):
            next(ticks, None)
            rewritten = model.copy()
            self._choose(rewritten, Trace(), judge)
            if compiled := tuner.compile(rewritten):
                results.append((compiled, judge))
        deque(ticks, maxlen=0)
        best = min(results, key=lambda result: self._rank(result[0]), default=None)
        # The tuner remembers what it has compiled, so choosing again is quick.
        self._choose(model, trace, best[1] if best else None)
        return best[0] if best else None

    def _rank(self, compiled: Compiled) -> tuple[int, ...]:
        return len(compiled.cpu_operators), compiled.sram_bytes * self.saves_memory, compiled.cycles


def _only_if_needed(trials: list[Trial]) -> list[Trial]:
    return [trials[0], *(trial for trial in trials if trial.score.faults < trials[0].score.faults)]
