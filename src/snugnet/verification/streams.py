"""Checking a rewritten model with state over many successive runs."""

from __future__ import annotations

from snugnet.data import Sample
from snugnet.errors import SnugnetError
from snugnet.formats import has_state, running_form
from snugnet.ir import Graph, Model, ops
from snugnet.reference import refusal
from snugnet.verification.trials import Trial
from snugnet.verification.verdict import TOLERANCE, Verification
from snugnet.verification.whole import by_reference, compare

_FRAMES = 32
_MOST_MACS = 10**8
"""In one run."""


def compare_streams(original: Model, rewritten: Model) -> Verification | None:
    """None unless the model has state, and the reference runs it soon and for certain."""
    if not has_state(original):
        return None
    try:
        old, new = running_form(original).graph, running_form(rewritten).graph
        if not _is_quick(old) or not _is_quick(new):
            return None
    except SnugnetError:
        return None
    trials = (Trial(0, number) for number in range(_FRAMES))
    samples = (Sample(trial.title, [trial.tensor(value) for value in old.inputs]) for trial in trials)
    return compare(old, new, by_reference(old, new), samples, TOLERANCE, made_up=True)


def _is_quick(graph: Graph) -> bool:
    """Wide integers are indices or counts, which made-up values seldom suit."""
    if any(value.dtype.kind in "iu" and value.dtype.itemsize > 2 for value in graph.inputs):
        return False
    if any(refusal(op) or isinstance(op, ops.While) for each in graph.nested() for op in each):
        return False
    return sum(op.macs() for op in graph) <= _MOST_MACS
