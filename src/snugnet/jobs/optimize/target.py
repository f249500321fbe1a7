"""The steps of `optimize` that depend on the target."""

from __future__ import annotations

from dataclasses import replace

from snugnet import consumers
from snugnet.consumers.micro import missing_kernel
from snugnet.formats.tflite.repairs import unpack_weights
from snugnet.ir import Model
from snugnet.jobs.optimize.npu_summary import NpuFigures, NpuSummary, QuantisedEnd, QuantisedEnds
from snugnet.jobs.optimize.summary import Kept
from snugnet.passes.engine import Trace
from snugnet.passes.legalise.interface import fix_sizes, quantise_ends
from snugnet.passes.legalise.portable import make_portable
from snugnet.passes.pads.dialect import GROWTH_ADVICE
from snugnet.targets import Target
from snugnet.targets.compilers import compiler_for
from snugnet.targets.fitting import Fitting
from snugnet.targets.outlook import Outlook


def with_interface(model: Model, fitting: Fitting, quantized_io: bool) -> tuple[Model, QuantisedEnds | None]:
    """The model with the inputs and outputs that the result will have, to be rewritten and to verify against."""
    fitting.check_format(model)
    if not (fitting.target.has_npu or quantized_io):
        return model, None
    model = model.copy()
    if fitting.target.has_npu:
        for graph in model.graphs():
            fix_sizes(graph)
    if not quantized_io:
        return model, None
    graph = model.graph
    changed = tuple(QuantisedEnd.of(value, value in graph.inputs) for value in quantise_ends(graph))
    floats = tuple(value.name for value in (*graph.inputs, *graph.outputs) if value.dtype.kind == "f")
    return model, QuantisedEnds(changed, floats)


def fit_to_target(given: Model, result: Model, fitting: Fitting, trace: Trace) -> NpuSummary | None:
    """Rewrite `result` in place, and compare it with the model as it was `given`."""
    target = fitting.target
    if not target.has_npu:
        make_portable(result, trace)
        return None
    if not compiler_for(target).takes_packed_weights:
        unpack_weights(result)
    compiled = fitting.apply(result, trace)
    spared = Outlook.of(result, target).on_npu
    if consumers.runs_in_micro(given.graph):
        spared = {op for op in spared if not missing_kernel(op)}
    make_portable(result, trace, spared)
    before, after = Outlook.of(given, target), Outlook.of(result, target)
    if fitting.require_npu:
        after.require_npu()
    on_cpu = {op: [each.reason, *trace.reasons(op)] for op, each in after.placements.items() if not each.on_npu}
    left = tuple(f"{op.label}: {'; '.join(reasons)}" for op, reasons in on_cpu.items())
    figures = NpuFigures.of(before), NpuFigures.of(after)
    failed = ("Vela could not compile the result, so it is not tuned",) if fitting.tune and not compiled else ()
    note = " ".join(filter(None, (after.no_estimate, target.note)))
    return NpuSummary(target.name, *figures, left, (*after.defects, *failed), compiled, note)


def runtime_warnings(model: Model, target: Target) -> tuple[str, ...]:
    """For the operators that stay on the CPU."""
    return consumers.warnings(model, Outlook.of(model, target).on_npu if target.has_npu else ())


def with_npu_absorption(kept: tuple[Kept, ...], model: Model, target: Target) -> tuple[Kept, ...]:
    """The pads, with the compiler among the absorbers of those that it runs as a convolution's own padding."""
    compiler = compiler_for(target)
    if not compiler.absorbs_pads:
        return kept
    placements = Outlook.of(model, target).placements
    absorbed = {
        op.output.name
        for op in model.graph
        if op.outputs and op.output.uses
        if all(compiler.absorbed_pad(reader) is op and placements[reader].on_npu for reader in op.output.uses)
    }
    # No kernel is grown for it, so advice to do that does not hold.
    kept = tuple(replace(pad, reason=pad.reason.replace(GROWTH_ADVICE, "")) for pad in kept)
    return tuple(
        replace(pad, absorbed_by=(*pad.absorbed_by, compiler.name)) if pad.name in absorbed else pad for pad in kept
    )
