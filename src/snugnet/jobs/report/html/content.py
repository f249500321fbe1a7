"""What the page shows: a view of the model as given, one of it optimised, and what lies between them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from snugnet.errors import SnugnetError
from snugnet.jobs.bench import Benchmark, bench
from snugnet.jobs.optimize import optimize
from snugnet.jobs.report.findings import Findings
from snugnet.jobs.report.html.drawing import BOX_HEIGHT, BOX_WIDTH, draw
from snugnet.jobs.report.html.nodes import graph_nodes
from snugnet.jobs.report.survey import survey
from snugnet.targets.outlook import Outlook

_PROFILE_SECONDS = 0.5


def page_content(report: Findings) -> dict[str, Any]:
    after, changes = _optimised(report)
    reports = [report] if after is None else [report, after]
    timings, timing_note = _timings(reports) if report.subject.profile else ([None, None], "")
    titles = [("As given", "as given"), ("After optimize", "after optimize")]
    views = [
        {"name": name, "phrase": phrase, **_view(each, timing)}
        for each, timing, (name, phrase) in zip(reports, timings, titles, strict=False)
    ]
    has_npu = report.subject.target.has_npu
    notes = [*report.notes, timing_note, _firmware_note(report), _fallback_note(report)]
    return {
        "views": views,
        "changes": changes,
        "box": (BOX_WIDTH, BOX_HEIGHT),
        "hasNpu": has_npu,
        "legend": [*([("npu", "NPU"), ("cpu", "CPU")] if has_npu else [("plain", "CPU")]), ("end pad", "pad")],
        "notes": list(filter(None, notes)),
    }


def _optimised(report: Findings) -> tuple[Findings | None, dict[str, Any]]:
    subject = report.subject
    try:
        result = optimize(subject.model, target=subject.target, prefer=subject.prefer)
        after = survey(Outlook.of(result.model, subject.target), replace(subject, model=result.model))
    except SnugnetError as error:
        return None, {"outcome": f"It would stop: {error}", "rewrites": [], "staying": []}
    summary = result.report
    staying = [f"{kept.name}: {kept.reason}" for kept in summary.kept]
    staying += [f"{op.name}: {op.reason}" for op in after.operators if op.placement == "cpu" and subject.target.has_npu]
    changed = bool(summary.rewrites) or after.to_json() != report.to_json()
    return after if changed else None, {
        "outcome": str(summary.verification) if changed else "Nothing: no rewrite applies.",
        "rewrites": [f"{count:,} × {rule.replace('_', ' ')}" for rule, count in summary.rewrites.items()],
        "staying": staying,
    }


def _timings(reports: list[Findings]) -> tuple[list[Benchmark | None], str]:
    try:
        timings = [bench(each.subject.model, profile=True, seconds=_PROFILE_SECONDS) for each in reports]
    except SnugnetError as error:
        return [None] * len(reports), f"No time was measured: {error}"
    where = f"one thread of {timings[0].cpu}, {timings[0].isa}"
    return [*timings], f"Times are those of a Session, which folds pads by itself, on {where}."


def _firmware_note(report: Findings) -> str:
    if report.firmware is None:
        return ""
    return (
        f"Flash, RAM and instructions are those of an export for {report.firmware.description}. RAM is the arena, any "
        "state, the inputs and outputs and the stack. Instructions are estimated from the compiled code, and are "
        "not cycles."
    )


def _fallback_note(report: Findings) -> str:
    if not report.fallbacks or report.subject.target.has_npu:
        return ""
    named = ", ".join([*report.fallbacks[:3], *["…"] * (len(report.fallbacks) > 3)])
    return f"A Session runs {len(report.fallbacks):,} of the operators in NumPy, not on generated kernels: {named}"


def _view(report: Findings, timing: Benchmark | None) -> dict[str, Any]:
    nodes, at_peak = graph_nodes(report, timing.layers if timing else [])
    drawing = draw([[tensor["node"] for tensor in node["inputs"] if "node" in tensor] for node in nodes])
    for node, (x, y) in zip(nodes, drawing.boxes, strict=True):
        node.update(x=x, y=y)
    for index in drawing.cut_short:
        nodes[index]["remarks"].append("Its links to distant readers are not drawn.")
    busiest = max(
        (index for index, node in enumerate(nodes) if "live" in node), key=lambda n: nodes[n]["live"], default=None
    )
    return {
        "figures": _figures(report, timing),
        "warnings": report.warnings,
        "nodes": nodes,
        "width": drawing.width,
        "height": drawing.height,
        "lines": drawing.lines,
        "peak": {"node": busiest, "bytes": report.peak_bytes, "tensors": at_peak},
    }


def _figures(report: Findings, timing: Benchmark | None) -> list[dict[str, Any]]:
    has_npu, counts, firmware = report.subject.target.has_npu, report.delegation, report.firmware
    figures = [
        ("Operators", len(report.operators), "count", False),
        ("Left on the CPU", counts.not_delegated if has_npu else None, "count", True),
        ("NPU subgraphs", counts.subgraphs if has_npu else None, "count", False),
        ("Explicit pads", len(report.pads), "count", True),
        ("MACs", report.macs, "macs", True),
        ("Peak activations", report.peak_bytes, "bytes", True),
        ("Flash", firmware and firmware.flash_bytes, "bytes", True),
        ("RAM", firmware and firmware.ram_bytes, "bytes", True),
        ("Instructions", firmware and firmware.instructions, "macs", True),
        ("NPU cycles, estimated", report.cycles, "macs", False),
        ("Time on this CPU", timing and timing.seconds, "seconds", False),
    ]
    keys = ("label", "value", "unit", "lowerIsBetter")
    return [dict(zip(keys, figure, strict=True)) for figure in figures if figure[1] is not None]
