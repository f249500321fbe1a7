"""A report as text."""

from __future__ import annotations

from snugnet.errors import printable
from snugnet.jobs.report.findings import Findings, OperatorReport
from snugnet.jobs.report.firmware import FirmwareReport
from snugnet.wording import bytes_text, columns, counted, some_of

_LONGEST_NAME = 40


def as_text(report: Findings) -> str:
    warnings = [f"Warning: {line}" for line in some_of(report.warnings)]
    parts = [_operators(report), _pads(report), _fallbacks(report), _totals(report)]
    parts += [*_firmware(report.firmware), warnings, list(report.notes)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _short(name: str) -> str:
    """Generated names differ at their ends."""
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"


def _operators(report: Findings) -> list[str]:
    def row(op: OperatorReport) -> tuple[str, ...]:
        place = op.placement if op.subgraph is None else f"npu {op.subgraph}"
        figures = (f"{op.macs:,}" if op.macs else "", bytes_text(op.live_bytes))
        return str(op.index), _short(op.type), _short(op.name), *figures, place, op.reason

    rows = [("#", "operator", "name", "MACs", "alive", "runs on", "reason"), *map(row, report.operators)]
    width = 5 if report.target == "cpu" else 7
    return columns([each[:width] for each in rows], "><<>><<"[:width])


def _firmware(firmware: FirmwareReport | None) -> list[list[str]]:
    if firmware is None:
        return []
    rows: list[tuple[str, ...]] = [("layer", "kernel", "output", "flash", "arena in use", "instructions", "share")]
    for layer in firmware.layers:
        figures = (f"{figure:,}" for figure in (layer.flash_bytes, layer.ram_bytes, layer.instructions))
        share = f"{layer.instructions / max(firmware.instructions, 1):.1%}"
        rows.append((str(layer.index), _short(layer.kernel), _short("".join(layer.tensors[-1:])), *figures, share))
    parts = {
        "arena": firmware.arena_bytes,
        "state": firmware.state_bytes,
        "inputs and outputs": firmware.io_bytes,
        "stack": firmware.stack_bytes,
    }
    totals = [
        ("flash", f"{firmware.flash_bytes:,} B", "code and constants"),
        ("RAM", f"{firmware.ram_bytes:,} B", ", ".join(f"{part} {size:,}" for part, size in parts.items() if size)),
        ("instructions", f"{firmware.instructions:,}", "the CPU's for one run, estimated from its code; not cycles"),
    ]
    return [[f"Exported for {firmware.description}:", *columns(rows, "><<>>>>")], columns(totals, "<><")]


def _pads(report: Findings) -> list[str]:
    if not report.pads:
        return []
    kept = [pad for pad in report.pads if not pad.folds]
    lines = [f"{counted(len(report.pads), 'pad')}, of which optimize folds {len(report.pads) - len(kept):,}."]
    marks = [f" [absorbed by {' and '.join(pad.absorbed_by)}]" if pad.absorbed_by else "" for pad in kept]
    reasons = [f"{pad.name!r}{mark}: {pad.reason}" for pad, mark in zip(kept, marks, strict=True)]
    return lines + [f"  {line}" for line in some_of(reasons)]


def _fallbacks(report: Findings) -> list[str]:
    if not report.fallbacks:
        return []
    title = f"A Session runs {counted(len(report.fallbacks), 'operator')} in NumPy, and not on generated kernels:"
    return [title, *(f"  {line}" for line in some_of(report.fallbacks))]


def _totals(report: Findings) -> list[str]:
    counts = report.delegation
    peak = ", ".join(_short(report.tensors[index].name) for index in report.peak_tensors[:3])
    rows = [("target", report.target), ("operators", f"{len(report.operators):,}")]
    if report.target != "cpu":
        rows += [("NPU subgraphs", f"{counts.subgraphs:,}"), ("delegated", f"{counts.delegated:,}")]
        rows += [("not delegated", f"{counts.not_delegated:,}")]
    rows.append(("MACs", f"{report.macs:,}"))
    if report.wasted_macs:
        rows.append(("MACs lost to alignment", f"{report.wasted_macs:,}"))
    rows.append(("peak activations", bytes_text(report.peak_bytes) + (f", most in {peak}" if peak else "")))
    if report.cycles is not None and report.sram_bytes is not None:
        rows += [("estimated NPU cycles", f"{report.cycles:,}"), ("estimated SRAM", bytes_text(report.sram_bytes))]
    return columns(rows, "<<")
