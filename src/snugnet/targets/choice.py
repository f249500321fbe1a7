"""Choosing among rewrites: each is tried on a copy of the operator's neighbourhood, and the best result wins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from snugnet.consumers import runs_in_micro
from snugnet.ir import Format, Graph, Op
from snugnet.passes.constants import drop_identity
from snugnet.passes.engine import Applied, Declined, Editor, Outcome, Rule, Trace, apply_rules
from snugnet.passes.layout.rules import merge_views
from snugnet.passes.legalise.strides import drop_idle_stride
from snugnet.passes.scales import finite_scales
from snugnet.passes.spelling.padding import padding_rule
from snugnet.targets.compiler import Compiler
from snugnet.targets.compilers import compiler_for
from snugnet.targets.estimate import Estimate
from snugnet.targets.neighbourhood import cut_out, neighbours
from snugnet.targets.placement import place, refusal
from snugnet.targets.rewrites import REWRITES, Rewrite
from snugnet.targets.target import Target

_LOOKAHEAD = 2
"""How many further rewrites a trial may make of what the first one leaves."""
_MOST_REPEATS = 2


@dataclass(frozen=True)
class Score:
    """`doubt` is the number of cycles by which a gain over the unchanged graph may be an error of the estimate."""

    defects: int
    on_cpu: int
    cycles: float
    sram_bytes: int
    doubt: float = 0

    @property
    def faults(self) -> tuple[int, int]:
        return self.defects, self.on_cpu


@dataclass(frozen=True)
class Trial:
    """`rewrite` is None for the neighbourhood as it is."""

    rewrite: Rewrite | None
    graph: Graph
    score: Score


Judge = Callable[[list[Trial]], list[Trial]]
"""Gives better scores to the unchanged neighbourhood, which comes first, and to those trials that it keeps."""


@dataclass
class Chooser:
    target: Target
    format: Format
    saves_memory: bool = False
    judge: Judge | None = None
    _settled: dict[Op, tuple[frozenset[Op], Outcome]] = field(default_factory=dict)

    @cached_property
    def _compiler(self) -> Compiler:
        return compiler_for(self.target)

    def rewrite(self, graph: Graph, rewrites: Sequence[Rewrite], trace: Trace) -> None:
        """Apply the best of `rewrites` to each operator, where that is better than none."""
        self._settled.clear()
        start = len(trace.applied)
        apply_rules(graph, self._rules(rewrites, _LOOKAHEAD, ()), trace)
        # Each event gets the name of the rewrite that was chosen.
        trace.applied[start:] = [replace(e, rule=e.text) if e.rule == "choose" else e for e in trace.applied[start:]]

    def _rules(self, rewrites: Sequence[Rewrite], depth: int, fixed: Collection[Op]) -> list[Rule[Any]]:
        applied: Counter[tuple[str, str]] = Counter()

        def choose(op: Op, edit: Editor) -> Outcome:
            if depth < 0 or op in fixed or not op.outputs:
                return None
            # A rewrite that changes nothing can win again and again, by what the trial goes on to do.
            tensor = op.output.name
            fresh = [each for each in rewrites if applied.get((tensor, each.rule.name), 0) < _MOST_REPEATS]
            if isinstance(outcome := self._choose(op, edit, fresh, depth), Applied):
                applied[tensor, outcome.note] += 1
            return outcome

        always: list[Rule[Any]] = [
            padding_rule(self.format),
            drop_idle_stride,
            finite_scales,
            drop_identity,
            merge_views,
        ]
        return [*always, Rule("choose", (Op,), choose)]

    def _choose(self, op: Op, edit: Editor, rewrites: Sequence[Rewrite], depth: int) -> Outcome:
        candidates = [each for each in rewrites if isinstance(op, each.rule.kinds)]
        candidates = [each for each in candidates if each.rule.name not in self.target.avoided]
        if candidates and not (refusal(op, self.target) or self._compiler.has_defect(op)):
            candidates = [each for each in candidates if self._compiler.knows_speed and each.may_speed_up(op)]
        if not candidates:
            return None
        members = neighbours(op)
        around, outcome = self._settled.get(op, (None, None))
        if around == frozenset(members):
            return outcome

        trials, outcome = self._try_each(candidates, members, edit, depth)
        if trials and self.judge and depth == _LOOKAHEAD:
            trials = self.judge(trials)
        best = self._best(trials)
        if best is None or best.rewrite is None:
            self._settled[op] = frozenset(members), outcome
            return outcome
        applied = best.rewrite.apply(op, edit)
        return Applied(best.rewrite.rule.name) if isinstance(applied, Applied) else applied

    def _try_each(
        self, candidates: list[Rewrite], members: list[Op], edit: Editor, depth: int
    ) -> tuple[list[Trial], Declined | None]:
        """The trials that changed something, after the unchanged one; and the word of the last rule that declined."""
        changed: list[tuple[Rewrite, Graph]] = []
        declined = None
        for candidate in candidates:
            graph, centre = cut_out(members, edit)
            others = set(graph) - {centre}
            editor = Editor(graph)
            editor.cursor = centre
            outcome = candidate.apply(centre, editor)
            if isinstance(outcome, Applied):
                apply_rules(graph, self._rules(REWRITES, depth - 1, others))
                changed.append((candidate, graph))
            elif outcome is not None:
                declined = Declined(outcome.reason)
        if not changed:
            return [], declined
        unchanged = cut_out(members, edit)[0]
        score, cost = self._assess(unchanged)
        trials = [Trial(None, unchanged, score)]
        for candidate, graph in changed:
            new_score, new_cost = self._assess(graph)
            trials.append(Trial(candidate, graph, replace(new_score, doubt=new_cost.doubt_against(cost))))
        return trials, declined

    def _assess(self, graph: Graph) -> tuple[Score, Estimate]:
        placements = place(graph, self.target)
        cost = self._compiler.estimate(graph, placements)
        on_cpu = sum(not placement.on_npu for placement in placements.values())
        return Score(len(self._compiler.defects(graph, placements)), on_cpu, cost.total, cost.sram_bytes), cost

    def _best(self, trials: list[Trial]) -> Trial | None:
        def rank(trial: Trial) -> tuple[float, ...]:
            return *trial.score.faults, trial.score.sram_bytes * self.saves_memory, trial.score.cycles

        gains = [trial for trial in trials[1:] if self._is_gain(trials[0].score, trial.score)]
        return next((trial for trial in sorted(gains, key=rank) if not self._loses_micro(trials[0], trial)), None)

    def _loses_micro(self, old: Trial, new: Trial) -> bool:
        """Whether TFLite Micro, which runs what the NPU leaves and on which users check a file, could no longer."""
        return self.format == "tflite" and not runs_in_micro(new.graph) and runs_in_micro(old.graph)

    def _is_gain(self, old: Score, new: Score) -> bool:
        if new.faults != old.faults:
            return new.faults < old.faults
        if not self._compiler.knows_speed or (self.saves_memory and new.sram_bytes > old.sram_bytes):
            return False
        return new.cycles + new.doubt < old.cycles and new.doubt > 0
