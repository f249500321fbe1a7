"""Finding a form of the model that Vela compiles rightly, within the SRAM."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from snugnet import formats
from snugnet.errors import VerificationError
from snugnet.ir import Model, Op
from snugnet.jobs.compile.check import Checker, Fault, Passed, Verify
from snugnet.jobs.optimize import Rewritten
from snugnet.passes.engine import Editor, Outcome, Rule, Trace, apply_rules
from snugnet.passes.legalise.barriers import copy_input, copy_output
from snugnet.targets import Target
from snugnet.targets.compilers import vela_for
from snugnet.targets.ethos_u import sram
from snugnet.targets.ethos_u.vela import Build, VelaFailed, run_vela
from snugnet.targets.fitting import Fitting
from snugnet.targets.placement import place
from snugnet.targets.rewrites import REWRITES, SHUFFLES, Rewrite
from snugnet.verification.rewrites import verify_rewrite
from snugnet.wording import counted

_MOST_ATTEMPTS = 24
_BARRIERS = [Rewrite(copy_input), Rewrite(copy_output)]
_REMEDIES = [*(each for each in REWRITES if each.rule.name not in {b.rule.name for b in _BARRIERS}), *_BARRIERS]
"""Any operator may need keeping apart from a neighbour, and that comes last."""
_NPU_RULES = frozenset(rewrite.rule.name for rewrite in (*SHUFFLES, *REWRITES))


@dataclass(frozen=True)
class Attempt:
    """A form of the model, the builds of it that were tried, and the one that is right."""

    form: Rewritten
    builds: list[Build]
    build: Build
    passed: Passed
    kept_off: tuple[str, ...]
    """Why some kinds of operator stay on the CPU."""


@dataclass
class Search:
    """`optimise` fits the model to a target. `faults` are those that have been steered round, each with how."""

    original: Model | None
    target: Target
    sram_bytes: int | None
    optimise: Callable[[Target], Rewritten]
    verify: Verify
    faults: list[str] = field(default_factory=list)
    _attempts: int = 0

    def run(self, form: Rewritten) -> Attempt:
        outcome = self._attempt(form)
        while isinstance(outcome, Fault):
            form, outcome = self._past(form, outcome)
        return outcome

    def _past(self, form: Rewritten, fault: Fault) -> tuple[Rewritten, Attempt | Fault]:
        """Another form, which is right at least up to the faulty operator."""
        graph, tried = form.model.graph, 0
        later = graph.ops[graph.ops.index(fault.op) + 1 :] if fault.op is not None else []
        for remedy, other in self._other_forms(form, fault.op):
            if self._attempts >= _MOST_ATTEMPTS:
                break
            outcome, tried = self._attempt(other), tried + 1
            if isinstance(outcome, Attempt) or (outcome.op and outcome.op.label in {op.label for op in later}):
                self.faults.append(f"{fault}; {remedy}")
                return other, outcome
        others = f"{counted(tried, 'other form')} of it went wrong too" if tried else "there is no other form of it"
        raise VerificationError(f"{fault}; {others}, so nothing is written")

    def _other_forms(self, form: Rewritten, culprit: Op | None) -> Iterator[tuple[str, Rewritten]]:
        """First with each rewrite of the operator, and then without each rewrite that may have made it."""
        for rewrite in _REMEDIES if culprit is not None else ():
            if isinstance(culprit, rewrite.rule.kinds) and (model := self._forced(form.model, culprit, rewrite)):
                yield f"rewritten by {rewrite.rule.name}", replace(form, model=model)
        seen = {formats.to_bytes(form.model)}
        for name in sorted(_NPU_RULES.intersection(form.report.rewrites)):
            kept, self.target = self.target, replace(self.target, avoided=self.target.avoided | {name})
            other = self.optimise(self.target)
            if (content := formats.to_bytes(other.model)) not in seen:
                seen.add(content)
                yield f"optimised without {name}", other
            self.target = kept

    def _forced(self, model: Model, culprit: Op, rewrite: Rewrite) -> Model | None:
        result = model.copy()
        waiting = {result.graph.ops[model.graph.ops.index(culprit)]}

        def once(op: Op, edit: Editor) -> Outcome:
            if op not in waiting:
                return None
            waiting.clear()
            return rewrite.apply(op, edit)

        if not apply_rules(result.graph, [Rule(rewrite.rule.name, rewrite.rule.kinds, once)]).applied:
            return None
        Fitting(self.target).apply(result, Trace())
        # Without an `original`, the build is compared with this form alone.
        verify_rewrite(model, result)
        return result

    def _attempt(self, form: Rewritten) -> Attempt | Fault:
        self._attempts += 1
        model, defects = form.model, known_defects(form.model, self.target)
        settings = vela_for(self.target).settings(on_cpu=defects)
        content = formats.to_bytes(model)
        try:
            builds = (
                [run_vela(content, settings)]
                if self.sram_bytes is None
                else sram.search(content, settings, self.sram_bytes)
            )
        except VelaFailed as error:
            return Checker(model, settings, self.verify).locate(str(error))
        build = builds[0] if self.sram_bytes is None else sram.fastest_within(builds, self.sram_bytes)
        if build is None:
            raise DoesNotFit(min(each.figures.sram_bytes for each in builds))
        outcome = Checker(model, build.settings, self.verify).check(self.original or model, build)
        return outcome if isinstance(outcome, Fault) else Attempt(form, builds, build, outcome, tuple(defects.values()))


class DoesNotFit(VerificationError):
    def __init__(self, least_bytes: int) -> None:
        super().__init__(least_bytes)
        self.least_bytes = least_bytes


def known_defects(model: Model, target: Target) -> dict[str, str]:
    """TFLite's name for each kind of operator on which Vela goes wrong although no rewrite helped, with one case."""
    compiler = vela_for(target)
    findings = [each for graph in model.graphs() for each in compiler.defects(graph, place(graph, target))]
    return {formats.type_name(each.op, "tflite"): str(each) for each in reversed(findings)}
