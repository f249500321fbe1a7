"""Describing a model as its file has it: where each operator runs and why, and its pads, MACs and memory."""

from __future__ import annotations

from collections.abc import Iterable

from snugnet import consumers, formats, runtime
from snugnet.consumers.vela.patterns import COMPILED
from snugnet.errors import ModelError, UnsupportedError
from snugnet.ir import Model, Op, Value, ops
from snugnet.ir.memory import activation_bytes, lifetimes, live_bytes
from snugnet.jobs.optimize import simplified
from snugnet.jobs.optimize.summary import is_pad, kept_pads
from snugnet.jobs.optimize.target import with_npu_absorption
from snugnet.jobs.report.findings import Findings, OperatorReport, PadReport, Subject, TensorReport
from snugnet.jobs.report.firmware import FirmwareReport
from snugnet.targets import Target
from snugnet.targets.compilers import compiler_for
from snugnet.targets.ethos_u.emulator.payload import npu_name
from snugnet.targets.fitting import Fitting
from snugnet.targets.outlook import Outlook
from snugnet.wording import bytes_text


def survey(outlook: Outlook, subject: Subject) -> Findings:
    model = subject.model
    graph, spans = model.graph, lifetimes(model.graph)
    numbers = {value: number for number, value in enumerate(spans)}

    def indices(values: Iterable[Value]) -> tuple[int, ...]:
        return tuple(numbers[value] for value in values if value in numbers)

    alive = live_bytes(graph)
    operators = tuple(
        _operator(index, op, model, outlook, alive[index], indices(op.inputs), indices(op.outputs))
        for index, op in enumerate(graph)
    )
    peak = alive.index(max(alive)) if alive else 0
    at_peak = [value for value, (first, last) in spans.items() if first <= peak <= last]
    fallbacks, notes = _fallbacks(model)
    return Findings(
        target=outlook.target.name,
        format=model.format,
        operators=operators,
        delegation=outlook.delegation,
        warnings=(*outlook.defects, *consumers.warnings(model, outlook.on_npu)),
        pads=_pads(model, outlook.target),
        macs=sum(op.macs for op in operators),
        wasted_macs=sum(outlook.wasted_macs.values()),
        cycles=outlook.total_cycles,
        sram_bytes=outlook.sram_bytes,
        peak_bytes=max(alive, default=0),
        peak_tensors=indices(sorted(at_peak, key=activation_bytes, reverse=True)),
        tensors=tuple(TensorReport(v.name, str(v.type), activation_bytes(v), *span) for v, span in spans.items()),
        inputs=indices(graph.inputs),
        outputs=indices(graph.outputs),
        fallbacks=fallbacks,
        notes=(*notes, *_target_notes(model, outlook)),
        subject=subject,
        firmware=None if subject.export is None else FirmwareReport.of(model, subject.export),
    )


def _operator(
    index: int, op: Op, model: Model, outlook: Outlook, alive: int, inputs: tuple[int, ...], outputs: tuple[int, ...]
) -> OperatorReport:
    placement = outlook.placements[op]
    is_sized = not isinstance(op, ops.Convolution) or op.weights.type.is_static
    return OperatorReport(
        index=index,
        name=op.name or (op.output.name if op.outputs else ""),
        type=formats.type_name(op, model.format),
        kind=op.kind,
        placement="npu" if placement.on_npu else "cpu",
        reason=placement.reason,
        subgraph=placement.subgraph,
        macs=op.macs() if is_sized else 0,
        wasted_macs=outlook.wasted_macs.get(op, 0),
        cycles=None if outlook.cycles is None else round(outlook.cycles.get(op, 0)),
        live_bytes=alive,
        inputs=inputs,
        outputs=outputs,
    )


def _pads(model: Model, target: Target) -> tuple[PadReport, ...]:
    names = [op.output.name for op in model.graph if is_pad(op)]
    if not names:
        return ()
    result, trace = simplified(model, "speed")
    if not compiler_for(target).absorbs_pads and target.format in (None, model.format):
        # A target that cannot pad gets its pads back.
        Fitting(target).apply(result, trace)
    kept = {pad.name: pad for pad in with_npu_absorption(kept_pads(result, trace), result, target)}
    # A pad that only moves, as through a transposition, has a new name. It stands for the first that is missing.
    moved = [pad for name, pad in kept.items() if name not in names]
    stays = {name: kept.get(name) or (moved.pop(0) if moved else None) for name in names}
    return tuple(
        PadReport(name, False, pad.reason, pad.absorbed_by) if pad else PadReport(name, True, "", ())
        for name, pad in stays.items()
    )


def _fallbacks(model: Model) -> tuple[tuple[str, ...] | None, list[str]]:
    try:
        return tuple(runtime.fallbacks(model)), []
    except (UnsupportedError, ModelError) as error:
        return None, [f"A Session cannot run this model: {error}"]


def _compilation_note(model: Model) -> str | None:
    streams = [op for op in model.graph if op.kind == COMPILED and len(op.inputs) > 2]
    if not streams or not (name := npu_name(streams[0])):
        return None
    scratch = bytes_text(max(op.inputs[2].type.nbytes or 0 for op in streams))
    return f"Vela compiled this file for an {name}, with {scratch} of scratch. A Session emulates the NPU."


def _target_notes(model: Model, outlook: Outlook) -> list[str]:
    target = outlook.target
    assumed = [] if outlook.cycles is None else compiler_for(target).assumptions(model.graph, outlook.placements)
    notes = [outlook.no_estimate, *assumed, target.note, _compilation_note(model)]
    if target.format not in (None, model.format):
        notes.append(
            f"The compiler for {target.name} reads .{target.format} files only. These places are those of the same "
            "operators there; convert the model, and report on the result, to be sure."
        )
    if model.others:
        notes.append("Only the main graph is described.")
    return list(filter(None, notes))
