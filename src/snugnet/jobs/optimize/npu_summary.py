"""What fitting a model to an NPU changed, as text and as JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from snugnet.ir import Value
from snugnet.targets.compiler import Compiled
from snugnet.targets.outlook import Outlook
from snugnet.wording import bytes_text, columns, some_of


@dataclass(frozen=True)
class NpuFigures:
    """`cycles` and `sram_bytes` are estimates for an Ethos-U, and None where there is none or Vela will go wrong."""

    subgraphs: int
    delegated: int
    not_delegated: int
    compiler_faults: int
    wasted_macs: int
    cycles: int | None
    sram_bytes: int | None

    @classmethod
    def of(cls, outlook: Outlook) -> NpuFigures:
        counts = outlook.delegation
        cost = (None, None) if outlook.defects else (outlook.total_cycles, outlook.sram_bytes)
        faults, waste = len(outlook.defects), sum(outlook.wasted_macs.values())
        return cls(counts.subgraphs, counts.delegated, counts.not_delegated, faults, waste, *cost)


@dataclass(frozen=True)
class NpuSummary:
    """`on_cpu` has each operator that stays there, with its reason. `vela` is what Vela reported, if it was run."""

    target: str
    before: NpuFigures
    after: NpuFigures
    on_cpu: tuple[str, ...]
    warnings: tuple[str, ...]
    vela: Compiled | None
    note: str

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = columns([(self.target, "before", "after"), *self._rows()], "<>>")
        if self.before.not_delegated != self.after.not_delegated and None not in (
            self.before.cycles,
            self.after.cycles,
        ):
            lines.append("The cycles leave out the CPU's operators, so the two counts do not compare.")
        if vela := self.vela:
            lines.append(
                f"Vela estimates {vela.cycles:,} cycles and {bytes_text(vela.sram_bytes)} of SRAM for the result, "
                f"with {len(vela.cpu_operators):,} on the CPU."
            )
        lines += [f"On the CPU: {line}" for line in some_of(self.on_cpu)]
        lines += [f"Warning: {line}" for line in some_of(self.warnings)]
        return "\n".join(filter(None, [*lines, self.note]))

    def _rows(self) -> list[tuple[str, ...]]:
        pair = (self.before, self.after)
        always = {
            "operators on the NPU": "delegated",
            "operators on the CPU": "not_delegated",
            "subgraphs": "subgraphs",
        }
        where_any = {
            "Vela crashes or miscompiles": "compiler_faults",
            "MACs lost to alignment": "wasted_macs",
            "estimated cycles": "cycles",
            "estimated SRAM": "sram_bytes",
        }
        rows = []
        for title, name in (always | where_any).items():
            values = [getattr(figures, name) for figures in pair]
            spell = bytes_text if name == "sram_bytes" else "{:,}".format
            if title in always or any(values):
                rows.append((title, *("-" if value is None else spell(value) for value in values)))
        return rows


@dataclass(frozen=True)
class QuantisedEnd:
    name: str
    is_input: bool
    dtype: str
    scale: float
    zero_point: int

    @classmethod
    def of(cls, value: Value, is_input: bool) -> QuantisedEnd:
        return cls(value.name, is_input, str(value.dtype), value.q.scale, value.q.zero_point)

    def __str__(self) -> str:
        role = "input" if self.is_input else "output"
        return f"{role} {self.name!r}: {self.dtype}, scale {np.float32(self.scale)!s}, zero point {self.zero_point}"


@dataclass(frozen=True)
class QuantisedEnds:
    """`still_float` names the ends that have no quantise or dequantise to drop."""

    changed: tuple[QuantisedEnd, ...]
    still_float: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [f"  {end}" for end in self.changed]
        if lines:
            lines.insert(
                0, "The interface has changed. Pass round(real / scale) + zero point, clamped to the type, and"
            )
            lines.insert(1, "read (stored - zero point) * scale:")
        lines += [
            f"{name!r} stays float: it has no single quantise or dequantise to drop." for name in self.still_float
        ]
        return "\n".join(lines) or "The model has no float input or output to quantise."
