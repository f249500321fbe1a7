"""Whether what Vela wrote computes the model, and if not, at which operator it goes wrong."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from snugnet import formats
from snugnet.errors import SnugnetError, UnsupportedError
from snugnet.ir import Array, Model, Op, Value, is_quantized, ops
from snugnet.ir.state import variables_of
from snugnet.jobs.verify import RUNS, STEPS_FOR_EACH_RUN
from snugnet.reference import evaluate_op
from snugnet.reference.approximations import interpolate, interpolation_table
from snugnet.runtime.state import Variables
from snugnet.targets.ethos_u.streams import with_streams
from snugnet.targets.ethos_u.vela import Build, VelaFailed, VelaSettings, run_vela
from snugnet.verification.stand_ins import cut_out_unrunnable
from snugnet.verification.trials import Trial
from snugnet.verification.verdict import TOLERANCE, Verification, mismatch
from snugnet.verification.whole import SecondFailed

_TABLE_STEP = 128
Verify = Callable[[Model, Model], Verification]


@dataclass(frozen=True)
class Fault:
    """`op` is None where no one operator could be blamed."""

    op: Op | None
    problem: str

    def __str__(self) -> str:
        return self.problem if self.op is None else f"{self.op.label}: {self.problem}"


@dataclass(frozen=True)
class SingleSteps:
    """An operator that the NPU rounds otherwise: on equal inputs, this `share` of its results is one step off.

    Only a 16-bit rsqrt can have a `greatest` gap above 1: it has LiteRT's table, where TFLite Micro computes in floats.
    """

    operator: str
    share: float
    greatest: int


@dataclass(frozen=True)
class Passed:
    """`drift` is how far the `steps` have grown by the time that they reach an output."""

    verification: Verification
    steps: tuple[SingleSteps, ...] = ()
    drift: str = ""


@dataclass(frozen=True)
class Checker:
    """For one `model` as Vela is given it, and one choice of Vela's options."""

    model: Model
    settings: VelaSettings
    verify: Verify

    def check(self, original: Model, build: Build) -> Passed | Fault:
        """`original` has the model's outputs, and is what the build is compared with."""
        try:
            verdict = hidden = self.verify(original, build.model)
            if verdict and (ranked := self._ranked_tensors()):
                tapped = self._with_outputs([*self.model.graph.outputs, *ranked])
                hidden = self.verify(tapped, self._compile(tapped))
        except SecondFailed as error:
            return self.locate(str(error))
        except UnsupportedError:
            raise
        except SnugnetError as error:
            return self.locate(str(error))
        if hidden.difference is None:
            return Passed(verdict)
        found = self._by_operator(build)
        if isinstance(found, Fault):
            return found
        if not found:
            return Fault(None, f"the emulated {hidden.difference}, and no operator's rounding accounts for it")
        if verdict.difference is None:
            return Passed(verdict, found)
        checked = "each operator within a step, on the NPU's own inputs to it"
        return Passed(replace(verdict, checked=checked, difference=None), found, str(verdict.difference))

    def locate(self, problem: str) -> Fault:
        """For a model that Vela cannot compile, or whose build cannot run."""
        return self._first_wrong(lambda part: self.verify(part, self._compile(part)) and None, problem)

    def _ranked_tensors(self) -> list[Value]:
        """A final softmax or arg-max hides most errors in its input."""
        found = []
        for value in self.model.graph.outputs:
            while (op := value.producer) is not None and isinstance(op, ops.View | ops.Quantize | ops.Dequantize):
                value = op.input
            if op is not None and op.ranks_cells and op.input.producer is not None:
                found.append(op.input)
        return [value for value in dict.fromkeys(found) if value not in self.model.graph.outputs]

    def _with_outputs(self, values: Sequence[Value]) -> Model:
        """A copy with only what these tensors need."""
        model = self.model.copy()
        graph, names = model.graph, [value.name for value in values]
        twins = {value.name: value for value in graph.values()}
        graph.outputs = [twins[name] for name in names]
        for op in reversed(graph.ops):
            if not op.has_effects and not any(value.uses or value in graph.outputs for value in op.outputs):
                graph.remove(op)
        return model

    def _compile(self, model: Model) -> Model:
        return run_vela(formats.to_bytes(model), self.settings).model

    def _by_operator(self, build: Build) -> tuple[SingleSteps, ...] | Fault:
        """With every tensor as an output, each operator can be judged on the NPU's own inputs to it."""
        graph = self.model.graph
        # Vela can lose an output that is only a view or a part of another, and the reference can fill those in.
        for makers in (graph.ops, [op for op in graph if not op.moves_data]):
            computed = (value for op in makers for value in op.outputs if value.dtype.kind in "biuf" and value.uses)
            tapped = self._with_outputs(list(dict.fromkeys([*graph.outputs, *computed])))
            with suppress(SnugnetError):
                compiled = self._compile(tapped)
                gaps = list(_gaps(tapped, compiled))
                break
        else:
            return self._first_wrong(lambda part: self._difference(part, part), "the emulated outputs differ")
        own = {op.label: op for op in graph}
        shares, greatest, runs = dict[str, float](), dict[str, int](), _run_count(tapped)
        for op, given, want, got in gaps:
            if not (_is_single_steps(op, want, got) or _is_table_of_roots(op, given, got)):
                return Fault(own.get(op.label), f"what Vela wrote for it {mismatch(want, got, TOLERANCE)}")
            shares[op.label] = shares.get(op.label, 0) + np.count_nonzero(want != got) / want.size / runs
            greatest[op.label] = max(greatest.get(op.label, 0), int(np.abs(want.astype(np.int64) - got).max()))
        if self.verify(_narrowed(compiled, graph.outputs, tapped), build.model):
            return tuple(SingleSteps(label, float(share), greatest[label]) for label, share in shares.items())
        return self._first_wrong(
            lambda part: self._difference(_narrowed(compiled, part.graph.outputs, tapped), part),
            "the emulated outputs differ, though each operator alone is right",
        )

    def _difference(self, expected: Model, part: Model) -> str | None:
        difference = self.verify(expected, self._compile(part)).difference
        return None if difference is None else f"what Vela wrote for it and those before it {difference.detail}"

    def _first_wrong(self, problem_of: Callable[[Model], object], otherwise: str) -> Fault:
        """The last operator of the shortest beginning of the model that has a problem."""
        operators, problems = self.model.graph.ops, dict[int, str]()

        def is_wrong(last: int) -> bool:
            done, outputs = set(operators[: last + 1]), self.model.graph.outputs
            made = (value for op in operators[: last + 1] for value in op.outputs)
            try:
                problem = problem_of(self._with_outputs([v for v in made if v in outputs or not done >= set(v.uses)]))
            except SnugnetError as error:
                cause = str(error).removeprefix("only the first model runs: ")
                problem = cause if isinstance(error, VelaFailed) else f"what Vela wrote does not run: {cause}"
            if isinstance(problem, str):
                problems[last] = problem
            return last in problems

        first = bisect_left(range(len(operators)), True, key=is_wrong)
        return Fault(operators[first], problems[first]) if first in problems else Fault(None, otherwise)


def _narrowed(compiled: Model, kept: Sequence[Value], tapped: Model) -> Model:
    """The build of `tapped`, giving only some of its outputs."""
    model = compiled.copy()
    twins = {old.name: new for old, new in zip(tapped.graph.outputs, model.graph.outputs, strict=True)}
    model.graph.outputs = [twins[value.name] for value in kept]
    return model


def _run_count(model: Model) -> int:
    """The very runs in which `verify` saw a difference."""
    return RUNS * STEPS_FOR_EACH_RUN if formats.has_state(model) else RUNS


def _gaps(tapped: Model, compiled: Model) -> Iterator[tuple[Op, list[Array], Array, Array]]:
    """Each operator whose result differs in a run, with its inputs and both results. The runs are one stream."""
    source, built, _ = cut_out_unrunnable(*(formats.running_form(with_streams(each)) for each in (tapped, compiled)))
    memory, state = Variables(), {each.name: each.initial for each in variables_of(source)}
    for number in range(_run_count(tapped)):
        trial = Trial(0, number)
        inputs = [trial.tensor(value) for value in source.inputs]
        known = source.defaults | dict(zip(source.inputs, inputs, strict=True))
        known |= zip(source.outputs, memory.evaluate(built, inputs), strict=True)
        for op in source:
            given = [known[value] if value.data is None else value.data for value in op.inputs]
            results = evaluate_op(op, given)
            if isinstance(op, ops.ReadState):
                results = [state[op.variable]]
            for value, want in zip(op.outputs, results, strict=True):
                if mismatch(want, got := known.setdefault(value, want), TOLERANCE):
                    yield op, given, want, got
        state = {each.name: known[each.write.output] for each in variables_of(source)}


def _is_single_steps(op: Op, want: Array, got: Array) -> bool:
    rounds = is_quantized(op.output) and not (
        op.picks_cells and all(v.quant == op.output.quant for v in op.data_inputs)
    )
    return rounds and want.shape == got.shape and int(np.abs(want.astype(np.int64) - got).max()) <= 1


def _is_table_of_roots(op: Op, given: list[Array], got: Array) -> bool:
    if op.kind != "rsqrt" or op.input.dtype != np.int16:
        return False
    with np.errstate(all="ignore"):
        table = interpolation_table(
            lambda x: np.where(x > 0, 1 / np.sqrt(x), np.float32(1e30)), op.input.q, op.output.q
        )
    # The first segment starts at infinity, so there every table is arbitrary.
    gaps = np.abs(interpolate(table, given[0].astype(np.int64)) - got)
    return bool((gaps[given[0] >= _TABLE_STEP] <= 1).all())
