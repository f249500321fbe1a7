"""Whether two models compute the same."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat

from snugnet.data import PerChannel, Preprocessing, Sample, Source, read_samples
from snugnet.errors import InputError
from snugnet.formats import has_state, running_form
from snugnet.ir import Graph, Model, Op, ops
from snugnet.jobs.arguments import require_model
from snugnet.passes.pads.bounds import clamp_floor
from snugnet.targets.ethos_u.streams import is_compiled, with_streams
from snugnet.verification.stand_ins import cut_out_unrunnable
from snugnet.verification.trials import Trial
from snugnet.verification.verdict import TOLERANCE, Verification
from snugnet.verification.whole import by_reference, compare, interface_difference
from snugnet.wording import counted

RUNS = 4
STEPS_FOR_EACH_RUN = 16
_MOST_ROUNDS = 10_000
"""A made-up count can keep a loop going for ever."""


def verify(
    first: Model,
    second: Model,
    *,
    input: Source | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    resize: int | None = None,
    crop: int | None = None,
    interpolation: str = "bilinear",
    sample_rate: int | None = None,
    runs: int = RUNS,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    runtime: str | None = None,
) -> Verification:
    """Run two models on the same inputs. The result is true if they agree; if not, it names the tensor.

    The inputs are `runs` seeded random and extreme ones, or your own: `input` is an array, arrays by name, a file, a
    folder or an iterable of these. Integers must be equal. A float may be off by `tolerance` times the sum of its own
    size and its tensor's root mean square. `runtime` is "litert", "micro" or "onnxruntime", in place of snugnet's
    reference. `mean` and the options after it prepare images, as in `run`.

    A model with state gets its inputs in order, as one stream, with 16 made-up steps for each of `runs`.
    """
    require_model(first, "verify")
    require_model(second, "verify")
    if not (isinstance(runs, int) and isinstance(seed, int) and runs >= 1 and seed >= 0):
        raise InputError(f"runs must be a whole number from 1 and seed one from 0, not {runs!r} and {seed!r}")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"the tolerance must be a number from 0, not {tolerance!r}")
    preprocessing = Preprocessing(mean, std, resize, crop, interpolation, sample_rate).applied_to(input, "input")
    if difference := interface_difference(first.graph, second.graph):
        return Verification("the inputs and outputs", difference, tolerance)

    if runtime is None:
        first, second = with_streams(first), with_streams(second)
    if has_state(first) or has_state(second):
        runs *= STEPS_FOR_EACH_RUN
    if runtime is not None:
        from snugnet.verification.outside import compare_outside

        given = list(_samples(first.graph, (), input, preprocessing, runs, seed))
        return compare_outside(runtime, first, second, given, tolerance, made_up=input is None)

    old, new, skipped = cut_out_unrunnable(running_form(first), running_form(second))
    for graph in (*old.nested(), *new.nested()) if input is None else ():
        for op in graph:
            if isinstance(op, ops.While):
                op.most_rounds = _MOST_ROUNDS
    # What Vela has compiled takes only the sizes in its file.
    fed = second if is_compiled(second) else first
    samples = _samples(fed.graph, skipped, input, preprocessing, runs, seed)
    verdict = compare(old, new, by_reference(old, new), samples, tolerance, made_up=input is None)
    if not skipped:
        return verdict
    around = (
        f"; the outputs include the inputs of {counted(len(skipped), 'operator')} that snugnet cannot run, such as "
        f"{skipped[0].label}, which both models have alike and whose results were made up"
    )
    return replace(verdict, checked=verdict.checked + around)


def _samples(
    graph: Graph, skipped: Sequence[Op], input: Source | None, preprocessing: Preprocessing, runs: int, seed: int
) -> Iterator[Sample]:
    """The graph's inputs, and then the outputs of the operators that are not run."""
    own = repeat(None, runs) if input is None else read_samples(input, graph.inputs, preprocessing, keep_batches=True)
    for number, sample in enumerate(own):
        trial = Trial(seed, number)
        sample = sample or Sample(trial.title, [trial.tensor(value) for value in graph.inputs])
        results = [trial.tensor(value, clamp_floor(op)) for op in skipped for value in op.outputs]
        yield Sample(sample.origin, [*sample.arrays, *results])
