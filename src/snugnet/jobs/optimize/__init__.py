"""Rewriting a model into a better one of the same format, with the same outputs."""

from __future__ import annotations

from snugnet.errors import InputError
from snugnet.ir import Model
from snugnet.ir.memory import peak_bytes
from snugnet.jobs.arguments import preference, require_model
from snugnet.jobs.optimize.summary import Figures, Rewritten, Summary, Trade, kept_pads, micro_notes, rule_counts
from snugnet.jobs.verify import verify_rewrite
from snugnet.passes.constants import FILE_CONSTANT_RULES
from snugnet.passes.engine import Trace, apply_rules
from snugnet.passes.fit import fit_to_format
from snugnet.passes.layout import LAYOUT_RULES
from snugnet.passes.pads import Dialect, pad_rules
from snugnet.passes.pads.dialect import Preference

__all__ = ["Rewritten", "Summary", "optimize"]


def optimize(model: Model, *, target: str = "cpu", prefer: str = "speed") -> Rewritten:
    """Fold pads and constants, and verify the outcome. `model` stays as it is.

    With `prefer="memory"`, a TFLite kernel also grows by zero taps where that lets SAME stand in for a pad.
    Raises VerificationError, and returns nothing, if the rewritten model computes anything else.
    """
    require_model(model, "optimize")
    if target != "cpu":
        raise InputError(f"there is no target {target!r}")
    before = Figures.of(model)
    result, trace = _simplified(model, "speed")
    trade = None
    if preference(prefer) == "memory":
        result, trace, trade = _with_grown_kernels(model, result, trace)

    verification = verify_rewrite(model, result)
    kept, notes = kept_pads(result, trace), micro_notes(model, result)
    report = Summary(before, Figures.of(result), rule_counts(trace), kept, verification, trade, notes)
    return Rewritten(result, report)


def _simplified(model: Model, prefer: Preference) -> tuple[Model, Trace]:
    """A copy with every rewrite that suits any target."""
    rules = [*FILE_CONSTANT_RULES, *pad_rules(Dialect.of(model.format, prefer))]
    # Moving a transposition can lengthen a tensor's life. The other rules only shrink or remove tensors.
    for chosen in ([*rules, *LAYOUT_RULES], rules):
        result, trace = model.copy(), Trace()
        fit_to_format(result, prefer=prefer, trace=trace)
        peak = peak_bytes(result.graph)
        for graph in result.graphs():
            apply_rules(graph, chosen, trace)
        if peak_bytes(result.graph) <= peak:
            break
    return result, trace


def _with_grown_kernels(model: Model, plain: Model, plain_trace: Trace) -> tuple[Model, Trace, Trade | None]:
    grown, trace = _simplified(model, "memory")
    old, new = Figures.of(plain), Figures.of(grown)
    # Weights that are expanded as the model runs count as activations, so larger ones can raise the peak.
    if new.pads == old.pads or new.peak_bytes > old.peak_bytes:
        return plain, plain_trace, None
    return grown, trace, Trade(old.pads - new.pads, new.macs - old.macs, old.peak_bytes - new.peak_bytes)
