"""What compiling for an NPU gave, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, fields
from typing import Any

from snugnet.ir import Model
from snugnet.jobs.compile.check import SingleSteps
from snugnet.jobs.convert.summary import ConversionSummary
from snugnet.jobs.optimize import Summary
from snugnet.verification.verdict import Verification
from snugnet.wording import columns, counted, some_of


@dataclass(frozen=True)
class SramTrade:
    """Vela's figures with these `options`."""

    sram_bytes: int
    cycles: int
    options: str


@dataclass(frozen=True)
class CompilationSummary:
    """`cycles` and `sram_bytes` are Vela's figures, and the cycles leave out the `cpu_operators`.

    `trade` has the schedules that were tried and that no other beats in both. `steered` are the faults of Vela that
    were avoided. `drift` says how the `single_steps` show in the outputs. `preparation` is the summary of `convert`.
    """

    target: str
    system_config: str
    memory_mode: str
    vela_options: str
    cycles: int
    sram_bytes: int
    subgraphs: int
    cpu_operators: tuple[str, ...]
    trade: tuple[SramTrade, ...]
    steered: tuple[str, ...]
    single_steps: tuple[SingleSteps, ...]
    drift: str
    verification: Verification
    preparation: Summary | ConversionSummary

    def to_json(self) -> dict[str, Any]:
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        found |= {name: list(map(asdict, found[name])) for name in ("trade", "single_steps")}
        found |= {name: list(found[name]) for name in ("cpu_operators", "steered")}
        return found | {name: found[name].to_json() for name in ("verification", "preparation")}

    def __str__(self) -> str:
        steered = [f"Steered round: {line}" for line in some_of(self.steered)]
        parts = [[str(self.preparation)], self._figures(), self._trade(), [*steered, *self._verdict()]]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _figures(self) -> list[str]:
        on_cpu = ", ".join(f"{count:,} {name}" for name, count in Counter(self.cpu_operators).most_common())
        rows = [
            ("cycles", f"{self.cycles:,}" + (", without the CPU's operators" if on_cpu else "")),
            ("SRAM", _kib(self.sram_bytes)),
            ("NPU subgraphs", f"{self.subgraphs:,}"),
            ("on the CPU", on_cpu or "nothing"),
        ]
        title = f"Compiled by Vela for {self.target}, in {self.system_config} with {self.memory_mode}:"
        return [title, *(f"  {line}" for line in columns(rows, "<<"))]

    def _trade(self) -> list[str]:
        if len(self.trade) < 2:
            return []
        rows = [("SRAM", "cycles", "", "Vela's options")]
        for each in self.trade:
            is_chosen = (each.sram_bytes, each.cycles) == (self.sram_bytes, self.cycles)
            change = "chosen" if is_chosen else f"{each.cycles / max(self.cycles, 1) - 1:+.1%}"
            rows.append((_kib(each.sram_bytes), f"{each.cycles:,}", change, each.options or "the default"))
        return [f"  {line}" for line in columns(rows, ">>><")]

    def _verdict(self) -> list[str]:
        if not self.single_steps:
            return [f"Emulated. {self.verification}"]
        steps = [
            f"{each.operator}: {each.share:.2g} of its values"
            + (f", by up to {each.greatest:,} steps, as in LiteRT's table" if each.greatest > 1 else "")
            for each in self.single_steps
        ]
        return [
            f"Emulated: right but for single steps in {counted(len(steps), 'operator')}, from Vela's own multipliers "
            "and tables:",
            *(f"  {line}" for line in some_of(steps)),
            f"As they pass on, {self.drift}." if self.drift else "They did not reach the outputs.",
        ]


@dataclass(frozen=True)
class CompiledModel:
    """What Vela wrote, and the summary of how it came about."""

    model: Model
    report: CompilationSummary


def _kib(count: int) -> str:
    return f"{count / 1024:,.1f} KiB"
