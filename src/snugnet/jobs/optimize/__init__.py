"""Rewriting a model into a better one of the same format, with the same outputs."""

from __future__ import annotations

from dataclasses import replace

from snugnet.consumers import runs_in_micro
from snugnet.data import PerChannel, Preprocessing, Source
from snugnet.errors import InputError
from snugnet.files import PathLike
from snugnet.formats.tflite.repairs import mend_quantised_axes
from snugnet.ir import Model
from snugnet.ir.memory import peak_bytes
from snugnet.jobs.arguments import preference, require_model
from snugnet.jobs.cutting import Outputs, with_outputs
from snugnet.jobs.mending import mend
from snugnet.jobs.optimize.approximation import approximated, measured
from snugnet.jobs.optimize.loops import without_loops
from snugnet.jobs.optimize.summary import (
    Figures,
    Rewritten,
    Summary,
    Trade,
    channel_notes,
    kept_pads,
    micro_notes,
    open_size_notes,
    rule_counts,
)
from snugnet.jobs.optimize.target import fit_to_target, runtime_warnings, with_interface, with_npu_absorption
from snugnet.passes.affine import fold_batch_norm
from snugnet.passes.channels import channel_removal
from snugnet.passes.engine import Trace
from snugnet.passes.pads.dialect import Preference
from snugnet.passes.pipeline import Pipeline, rules
from snugnet.passes.pipelines import simplification
from snugnet.targets import TargetLike, find_target
from snugnet.targets.compilers import compiler_for
from snugnet.targets.ethos_u.boards import tuned_on_board
from snugnet.targets.fitting import Fitting
from snugnet.verification.rewrites import verify_rewrite
from snugnet.wording import counted

__all__ = ["Rewritten", "Summary", "optimize"]


def optimize(
    model: Model,
    *,
    outputs: Outputs = None,
    target: TargetLike = "cpu",
    prefer: str = "speed",
    tune: bool = False,
    quantized_io: bool = False,
    align_channels: bool = False,
    require_npu: bool = False,
    unroll: bool = False,
    approximate: bool = False,
    input: Source | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    resize: int | None = None,
    crop: int | None = None,
    interpolation: str = "bilinear",
    sample_rate: int | None = None,
    vela_config: PathLike | None = None,
    system_config: str | None = None,
    memory_mode: str | None = None,
) -> Rewritten:
    """Fold pads and constants, fit the model to `target`, and verify the outcome. `model` stays as it is.

    With `outputs`, the names of tensors, the model first ends there and loses what follows.

    With `prefer="memory"`, a TFLite kernel also grows by zero taps where that lets SAME stand in for a pad, and an
    NPU gets the rewrites that need the least SRAM. `tune` lets the installed Vela choose among the rewrites,
    on the board that `vela_config`, `system_config` and `memory_mode` describe, as in `compile`.
    `quantized_io` drops the quantise and dequantise at the model's ends, and `align_channels` pads each convolution's
    channels to the target's multiple. `unroll` writes out a TFLite model's loops of fixed count, as an NPU target does
    by itself.

    `approximate` allows rewrites that change numbers. The summary then gives the difference, measured on the samples in
    `input`, whose images the options after it prepare as in `run`, or else on noise.

    Raises VerificationError, and returns nothing, if the rewritten model computes anything else, or with
    `require_npu` if any of it stays on the CPU.
    """
    require_model(model, "optimize")
    model = with_outputs(model, outputs)
    target = tuned_on_board(find_target(target), tune, vela_config, system_config, memory_mode)
    fitting = Fitting(target, preference(prefer) == "memory", tune, align_channels, require_npu)
    images = Preprocessing(mean, std, resize, crop, interpolation, sample_rate).applied_to(input, "input")
    check_input(input, approximate)
    given = model
    model, loop_notes = without_loops(model, unroll) if unroll or fitting.target.has_npu else (model, ())
    model, ends = with_interface(model, fitting, quantized_io)
    model, inexact = approximated(model, fitting) if approximate else (model, Trace())
    start, merged = fitting.with_merged_shuffles(model)
    result, trace = simplified(start, "speed")
    trade = None
    # Vela runs a pad before a convolution without a copy, so there a grown kernel would save nothing.
    if fitting.saves_memory and not compiler_for(fitting.target).absorbs_pads:
        result, trace, trade = _with_grown_kernels(start, result, trace)
    trace.applied[:0] = [*inexact.applied, *merged.applied]
    for graph in result.graphs():
        _slimming(fitting).run(graph, trace)
    npu = fit_to_target(given, result, fitting, trace)

    mend(result, trace)
    verification = verify_rewrite(model, result)
    if inexact.applied:
        verification = replace(verification, checked=f"{verification.checked}, against the approximated model")
    kept, notes = with_npu_absorption(kept_pads(result, trace), result, fitting.target), micro_notes(model, result)
    notes += loop_notes + open_size_notes(model) + channel_notes(trace)
    if mended := mend_quantised_axes(result):
        notes += (f"{counted(mended, 'tensor')} named a quantised axis that LiteRT refuses; now the right one.",)
    figures = Figures.of(given), Figures.of(result)
    summary = Summary(*figures, rule_counts(trace), kept, verification, trade, notes, npu=npu, ends=ends)
    warnings = (*verification.warnings, *runtime_warnings(result, fitting.target))
    approximation = measured(given, result, inexact, input, images) if approximate else None
    return Rewritten(result, replace(summary, warnings=warnings, approximation=approximation))


def check_input(input: Source | None, approximate: bool) -> None:
    if input is not None and not approximate:
        raise InputError("input is for measuring what approximate changes; without that, every output stays the same")


def _slimming(fitting: Fitting) -> Pipeline:
    """CMSIS-NN works on four channels at a time, and an NPU can be slower on fewer unless they come in eights."""
    removal = channel_removal(multiple=8 if fitting.target.has_npu else 4)
    return Pipeline("slimmed", (rules("fold batch norms", [fold_batch_norm]), removal))


def simplified(model: Model, prefer: Preference) -> tuple[Model, Trace]:
    """A copy with every rewrite that suits any target."""
    result, trace = _rewritten(model, prefer, move_transposes=True)
    if model.format == "tflite" and not runs_in_micro(result.graph) and runs_in_micro(model.graph):
        # A transposition can move on to a type for which TFLite Micro has none.
        return _rewritten(model, prefer, move_transposes=False)
    if (peak := peak_bytes(result.graph)) > peak_bytes(model.graph):
        # Moving a transposition can lengthen a tensor's life.
        unturned, unturned_trace = _rewritten(model, prefer, move_transposes=False)
        if peak_bytes(unturned.graph) < peak:
            return unturned, unturned_trace
    return result, trace


def _rewritten(model: Model, prefer: Preference, move_transposes: bool) -> tuple[Model, Trace]:
    result, trace = model.copy(), Trace()
    for graph in result.graphs():
        simplification(model.format, prefer, move_transposes).run(graph, trace)
    return result, trace


def _with_grown_kernels(model: Model, plain: Model, plain_trace: Trace) -> tuple[Model, Trace, Trade | None]:
    grown, trace = simplified(model, "memory")
    old, new = Figures.of(plain), Figures.of(grown)
    # Weights that are expanded as the model runs count as activations, so larger ones can raise the peak.
    if new.pads == old.pads or new.peak_bytes > old.peak_bytes:
        return plain, plain_trace, None
    return grown, trace, Trade(old.pads - new.pads, new.macs - old.macs, old.peak_bytes - new.peak_bytes)
