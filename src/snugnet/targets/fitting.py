"""Fitting a whole model to a target."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count

from snugnet.errors import InputError, UnsupportedError
from snugnet.ir import Model
from snugnet.passes.engine import Trace, apply_rules
from snugnet.passes.legalise.convolutions import align_channels
from snugnet.progress import track
from snugnet.targets.choice import Chooser, Judge
from snugnet.targets.outlook import require_an_npu
from snugnet.targets.rewrites import REWRITES, SHUFFLES
from snugnet.targets.target import Target
from snugnet.targets.tuning import Tuner
from snugnet.targets.vela.compiler import Compiled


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
        if self.tune and self.target.vela is None:
            raise InputError(f"--tune runs Arm's Vela, so it needs an Ethos-U target, not {self.target.name}")
        if self.align_channels and self.target.channel_alignment == 1:
            raise InputError(f"--align-channels needs a target with a channel_alignment; {self.target.name} has none")

    def check_format(self, model: Model) -> None:
        name, wanted = self.target.name, self.target.format
        if wanted not in (None, model.format):
            hint = f"snugnet convert MODEL -o OUT.{wanted} --target {name}"
            raise UnsupportedError(f"the compiler for {name} reads .{wanted} files only; use: {hint}")

    def prepared(self, model: Model) -> tuple[Model, Trace]:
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
        """Vela judges each choice in its neighbourhood, and then the whole result against the estimate's."""
        assert self.target.vela is not None
        choices = count()
        estimated = model.copy()
        self._choose(estimated, Trace(), lambda trials: (next(choices), trials)[1])
        ticks = track(range(next(choices) + 2), "Tuning in Vela")
        tuner = Tuner(self.target.vela, ticks)
        next(ticks)
        by_estimate = tuner.compile(estimated)
        tuned = model.copy()
        self._choose(tuned, Trace(), tuner)
        by_tuning = tuner.compile(tuned)
        for _ in ticks:
            pass
        wins = by_tuning is not None and (by_estimate is None or self._rank(by_tuning) < self._rank(by_estimate))
        # The tuner remembers what it has compiled, so choosing again is quick, and leaves a true trace.
        self._choose(model, trace, tuner if wins else None)
        return by_tuning if wins else by_estimate

    def _rank(self, compiled: Compiled) -> tuple[int, ...]:
        return len(compiled.cpu_operators), compiled.sram_bytes * self.saves_memory, compiled.cycles
