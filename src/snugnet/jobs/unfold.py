"""Making padding explicit, for back ends that cannot pad by the zero point."""

from __future__ import annotations

from snugnet import consumers
from snugnet.errors import UnsupportedError
from snugnet.ir import Model
from snugnet.jobs.arguments import require_model
from snugnet.jobs.mending import mend
from snugnet.jobs.optimize.summary import Figures, Kept, Rewritten, Summary, micro_notes, rule_counts
from snugnet.passes.engine import Trace
from snugnet.passes.legalise.portable import make_portable
from snugnet.passes.pads import unfold_dilation, unfold_padding
from snugnet.verification.rewrites import verify_rewrite


def unfold(model: Model, *, dilation: bool = False) -> Rewritten:
    """Give each convolution and pool that pads an explicit pad instead, and verify the outcome. `model` stays.

    With `dilation`, a dilated convolution becomes a plain one between space-to-batch and batch-to-space.
    """
    require_model(model, "unfold")
    if dilation and model.format == "onnx":
        raise UnsupportedError("ONNX has no space-to-batch operator, so dilation cannot be unfolded")
    result, trace = model.copy(), Trace()
    for graph in result.graphs():
        if dilation:
            unfold_dilation(graph, trace)
        unfold_padding(graph, trace=trace)
    kept = tuple(Kept(op.output.name, reason) for op, reasons in trace.declined.items() for reason in reasons.values())
    make_portable(result, trace)
    mend(result, trace)
    verification = verify_rewrite(model, result)
    figures, notes = (Figures.of(model), Figures.of(result)), micro_notes(model, result)
    return Rewritten(
        result,
        Summary(
            *figures,
            rule_counts(trace),
            kept,
            verification,
            notes=notes,
            subject="implicit padding",
            warnings=(*verification.warnings, *consumers.warnings(result)),
        ),
    )
