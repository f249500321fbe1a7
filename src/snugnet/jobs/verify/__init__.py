"""Whether two models compute the same."""

from __future__ import annotations

import math
from collections.abc import Iterable

from snugnet.errors import InputError
from snugnet.ir import Model
from snugnet.jobs.arguments import require_model
from snugnet.jobs.data import Sample, Source, read_samples
from snugnet.jobs.verify.rewrites import verify_rewrite
from snugnet.jobs.verify.trials import Trial
from snugnet.jobs.verify.verdict import TOLERANCE, Difference, Verification
from snugnet.jobs.verify.whole import by_reference, compare, interface_difference

__all__ = ["Difference", "Verification", "verify", "verify_rewrite"]


def verify(
    first: Model,
    second: Model,
    *,
    input: Source | None = None,
    runs: int = 4,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    runtime: str | None = None,
) -> Verification:
    """Run two models on the same inputs. The result is true if they agree; if not, it names the tensor.

    The inputs are `runs` seeded random and extreme ones, or your own: `input` is an array, arrays by name, a file, a
    folder or an iterable of these. Integers must be equal. A float may be off by `tolerance` times the sum of its own
    size and its tensor's root mean square. `runtime` is "litert", "micro" or "onnxruntime", in place of snugnet's
    reference.
    """
    require_model(first, "verify")
    require_model(second, "verify")
    if not (isinstance(runs, int) and isinstance(seed, int) and runs >= 1 and seed >= 0):
        raise InputError(f"runs must be a whole number from 1 and seed one from 0, not {runs!r} and {seed!r}")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise InputError(f"the tolerance must be a number from 0, not {tolerance!r}")
    if difference := interface_difference(first.graph, second.graph):
        return Verification("the inputs and outputs", difference, tolerance)

    samples: Iterable[Sample]
    if input is None:
        trials = (Trial(seed, number) for number in range(runs))
        samples = (Sample(trial.title, [trial.tensor(value) for value in first.graph.inputs]) for trial in trials)
    else:
        samples = read_samples(input, first.graph.inputs, keep_batches=True)
    if runtime is not None:
        from snugnet.jobs.verify.outside import compare_outside

        return compare_outside(runtime, first, second, list(samples), tolerance, made_up=input is None)
    other = second.graph.copy() if second.graph is first.graph else second.graph
    return compare(first.graph, other, by_reference(first.graph, other), samples, tolerance, made_up=input is None)
