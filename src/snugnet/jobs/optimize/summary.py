"""What a rewrite changed, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from snugnet.consumers.micro import pads_with_zero
from snugnet.ir import Model, Op
from snugnet.ir.memory import peak_bytes
from snugnet.ir.ops import Convolution, Deferred, Opaque, Pad
from snugnet.ir.types import element_count
from snugnet.jobs.optimize.approximation import Approximation
from snugnet.jobs.optimize.npu_summary import NpuSummary, QuantisedEnds
from snugnet.passes.engine import Trace
from snugnet.passes.pipelines import WITHOUT_PADS
from snugnet.verification.verdict import Verification
from snugnet.wording import bytes_text, columns, counted, some_of

_PAD_NAMES = {"pad", "padv2", "mirror_pad"}


def is_pad(op: Op) -> bool:
    return isinstance(op, Pad) or (isinstance(op, Deferred | Opaque) and op.type_name.lower() in _PAD_NAMES)


@dataclass(frozen=True)
class Figures:
    """Pads and operators are those of every graph. The rest is the main graph's, with an open size counted as 1."""

    pads: int
    operators: int
    peak_bytes: int
    macs: int

    @classmethod
    def of(cls, model: Model) -> Figures:
        ops = [op for graph in model.graphs() for op in graph]
        sized = (op for op in model.graph if not isinstance(op, Convolution) or op.weights.type.is_static)
        return cls(sum(map(is_pad, ops)), len(ops), peak_bytes(model.graph), sum(op.macs() for op in sized))


@dataclass(frozen=True)
class Kept:
    """An operator that was not rewritten. `absorbed_by` names what runs a pad without a copy all the same."""

    name: str
    reason: str
    absorbed_by: tuple[str, ...] = ()

    def __str__(self) -> str:
        mark = f" [absorbed by {' and '.join(self.absorbed_by)}]" if self.absorbed_by else ""
        return f"{self.name!r}{mark}: {self.reason}"


@dataclass(frozen=True)
class Trade:
    """What grown kernels cost and gained, against the same rewrite without them."""

    pads_removed: int
    macs_paid: int
    bytes_saved: int


@dataclass(frozen=True)
class Summary:
    before: Figures
    after: Figures
    rewrites: dict[str, int]
    """How often each rule applied."""
    kept: tuple[Kept, ...]
    verification: Verification
    trade: Trade | None = None
    notes: tuple[str, ...] = ()
    subject: str = "pad"
    """What `kept` lists."""
    npu: NpuSummary | None = None
    ends: QuantisedEnds | None = None
    """The inputs and outputs that `quantized_io` changed."""
    warnings: tuple[str, ...] = ()
    """What a runtime lacks or gets wrong in the result. Vela's defects are in `npu`."""
    approximation: Approximation | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "before": asdict(self.before),
            "after": asdict(self.after),
            "rewrites": self.rewrites,
            "kept": [{**asdict(entry), "absorbed_by": list(entry.absorbed_by)} for entry in self.kept],
            "trade": asdict(self.trade) if self.trade else None,
            "npu": self.npu and self.npu.to_json(),
            "quantized_io": self.ends and self.ends.to_json(),
            "approximation": self.approximation and self.approximation.to_json(),
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "verification": self.verification.to_json(),
        }

    def __str__(self) -> str:
        optional = ([str(part)] for part in (self.npu, self.ends, self.approximation) if part)
        remarks = [*(f"Warning: {line}" for line in some_of(self.warnings)), *self.notes]
        parts = [self._table(), self._changes(), self._kept(), *optional, remarks, [str(self.verification)]]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _table(self) -> list[str]:
        cells = [
            (f"{each.pads:,}", f"{each.operators:,}", bytes_text(each.peak_bytes), f"{each.macs:,}")
            for each in (self.before, self.after)
        ]
        titles = ("pads", "operators", "peak activations", "MACs")
        return columns([("", "before", "after"), *zip(titles, *cells, strict=True)], "<>>")

    def _changes(self) -> list[str]:
        rules = ", ".join(f"{name.replace('_', ' ')} ({count:,})" for name, count in self.rewrites.items())
        lines = [f"Rewrites: {rules}."] if rules else []
        if trade := self.trade:
            lines.append(
                f"Grown kernels remove {counted(trade.pads_removed, 'pad')}: they cost {trade.macs_paid:,} MACs "
                f"and save {bytes_text(trade.bytes_saved)} of the peak."
            )
        return lines

    def _kept(self) -> list[str]:
        if not self.kept:
            return []
        absorbers = Counter(name for entry in self.kept for name in entry.absorbed_by)
        absorbed = "".join(f"; {name} absorbs {count:,}" for name, count in absorbers.items())
        heading = f"{counted(len(self.kept), self.subject)} left in the file{absorbed}:"
        return [heading, *(f"  {line}" for line in some_of(list(map(str, self.kept))))]


@dataclass(frozen=True)
class Rewritten:
    """A rewritten model, and the summary of how it came about."""

    model: Model
    report: Summary


def rule_counts(trace: Trace) -> dict[str, int]:
    return dict(Counter(event.rule for event in trace.applied if event.rule != "refine_shapes"))


def micro_notes(original: Model, rewritten: Model) -> tuple[str, ...]:
    """The one case in which a rewrite is meant to change what TFLite Micro computes."""
    before, after = (sum(bool(pads_with_zero(op)) for op in model.graph) for model in (original, rewritten))
    if before == after:
        return ()
    wrong = "original" if before > after else "new"
    cause = "TFLite Micro pads space-to-batch with 0, not with the zero point"
    return (f"{cause}: there the {wrong} model is wrong at its borders, and the two differ. In LiteRT they agree.",)


def channel_notes(trace: Trace) -> tuple[str, ...]:
    if not (counts := [int(event.text) for event in trace.applied if event.rule == "remove_channels"]):
        return ()
    return (f"Removed {counted(sum(counts), 'constant or unread channel')} of {counted(len(counts), 'layer')}.",)


def open_size_notes(model: Model) -> tuple[str, ...]:
    """A batch of 1 is what anyone expects, but not an image of one pixel."""
    is_open = any(element_count(value.shape and value.shape[1:]) is None for value in model.graph.inputs)
    return ("The peak and the MACs count each open size of the inputs as 1.",) if is_open else ()


def kept_pads(model: Model, trace: Trace) -> tuple[Kept, ...]:
    """Each pad of the model, with the reason that `trace` gives for it."""
    kept = []
    for graph in model.graphs():
        if not (pads := [op for op in graph if is_pad(op)]):
            continue
        as_run = graph.copy()
        copies = dict(zip(graph, as_run, strict=True))
        WITHOUT_PADS.run(as_run)
        for pad in pads:
            absorbers = ("Session",) if isinstance(pad, Pad) and copies[pad] not in as_run else ()
            kept.append(Kept(pad.output.name, _reason(pad, trace), absorbers))
    return tuple(kept)


def _reason(pad: Op, trace: Trace) -> str:
    if reasons := trace.declined.get(pad):
        return "; ".join(dict.fromkeys(reasons.values()))
    if isinstance(pad, Opaque):
        return pad.reason
    if not isinstance(pad, Deferred):
        return "the target needs it as an operator of its own"
    if open_operands := [pad.inputs[index].name for index in pad.needs if pad.inputs[index].data is None]:
        return f"its operand {open_operands[0]!r} is known only at run time"
    return "the rank of its input is not known"
