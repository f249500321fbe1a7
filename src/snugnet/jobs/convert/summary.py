"""What a conversion did, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from snugnet.ir import Array, Format, Model, Value
from snugnet.ir.types import shape_text
from snugnet.jobs.convert.check import FLOAT_TOLERANCE, Measurement, OutputGap
from snugnet.jobs.convert.smaller import MOST_MACS
from snugnet.jobs.optimize import Summary
from snugnet.quantizer import QuantizationSummary
from snugnet.verification.rewrites import NOTHING_REWRITTEN
from snugnet.wording import counted

_MOST_LISTED = 5


@dataclass(frozen=True)
class End:
    """An input or an output of the converted model."""

    role: str
    name: str
    type: str
    now_channels_last: bool
    starts_at: Any = None
    """Of an input that was a variable: its first stored value, as one number for all cells or as nested lists."""

    @classmethod
    def all_of(cls, model: Model, turned: set[str], first_states: Sequence[Array]) -> tuple[End, ...]:
        """The variables are the last inputs."""
        ends: dict[str, list[Value]] = {"input": model.graph.inputs, "output": model.graph.outputs}
        starts = {
            ("input", value): first.flat[0].item() if np.unique(first).size == 1 else first.tolist()
            for value, first in zip(reversed(model.graph.inputs), reversed(first_states), strict=False)
        }
        return tuple(
            cls(role, value.name, str(value.type), value.name in turned, starts.get((role, value)))
            for role, values in ends.items()
            for value in values
        )

    @property
    def remark(self) -> str:
        if self.starts_at is None:
            return ", now channels-last" * self.now_channels_last
        start = "the values that --json lists" if isinstance(self.starts_at, list) else self.starts_at
        return f", a state: start it at {start}"


@dataclass(frozen=True)
class ConversionSummary:
    source: Format
    format: Format
    ends: tuple[End, ...]
    operators: dict[str, int]
    float_reasons: tuple[str, ...]
    measurement: Measurement | None
    """None where the format stayed, or the model is too large to run."""
    optimization: Summary
    quantization: QuantizationSummary | None = None
    """The report of `snugnet.quantize`, if the model was calibrated."""

    @property
    def _unchecked(self) -> tuple[str, ...]:
        if self.measurement is not None or self.source == self.format:
            return ()
        return (f"the conversion is not verified: it has over {MOST_MACS // 10**9} GMAC, and takes no smaller input",)

    @property
    def warnings(self) -> tuple[str, ...]:
        return (
            *(self.quantization.warnings if self.quantization else ()),
            *self._unchecked,
            *self.optimization.warnings,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "format": self.format,
            "ends": [asdict(end) for end in self.ends],
            "operators": self.operators,
            "float_reasons": list(self.float_reasons),
            "measurement": self.measurement and asdict(self.measurement),
            "quantization": self.quantization and self.quantization.to_json(),
            "warnings": list(self.warnings),
            "optimization": self.optimization.to_json(),
        }

    def __str__(self) -> str:
        quantization = [str(self.quantization)] if self.quantization else []
        # After a conversion's own check, "nothing was rewritten" would mislead.
        optimization = str(self.optimization).removesuffix(f"\n\n{NOTHING_REWRITTEN}")
        parts = [quantization, list(self._model()), list(self._check()), ["Then optimised:", optimization]]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _model(self) -> Iterator[str]:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.operators.items())
        yield f"Converted from {self.source} to {self.format}: {kinds or 'no operators'}."
        for end in self.ends:
            yield f"  {end.role} {end.name!r}: {end.type}{end.remark}"
        yield from (f"  {reason}" for reason in self.float_reasons[:_MOST_LISTED])
        if len(self.float_reasons) > _MOST_LISTED:
            yield f"  and {len(self.float_reasons) - _MOST_LISTED:,} more, which --json lists"

    def _check(self) -> Iterator[str]:
        found = self.measurement
        if found is None:
            yield from (f"Warning: {line}." for line in self._unchecked)
            return
        sizes = f" of the smaller size {' and '.join(map(shape_text, found.smaller_inputs))}"
        checked = (
            f"Verified on random inputs{sizes if found.smaller_inputs else ''}, at {counted(found.tensors, 'tensor')}:"
        )
        if found.steps is None:
            yield f"{checked} floats within {FLOAT_TOLERANCE:g}."
        else:
            amount = f"by up to {counted(found.steps, 'step')} in one operator" if found.steps else "but not on these"
            yield f"{checked} the formats round differently, {amount}."
        for reason, count in Counter(each.reason for each in found.approximations).items():
            worst = max((each for each in found.approximations if each.reason == reason), key=lambda each: each.steps)
            others = f" and {count - 1:,} more" if count > 1 else ""
            yield f"  {worst.operator}{others}: up to {counted(worst.steps, 'step')}. {reason}."
        yield from map(_gap_text, found.outputs)


def _gap_text(gap: OutputGap) -> str:
    if not gap.largest:
        return f"  output {gap.name!r} is equal"
    steps = f" ({counted(round(gap.largest / gap.step), 'step')})" if gap.step else ""
    snr = "" if gap.snr_db is None else f"; signal to noise {gap.snr_db:.1f} dB"
    return f"  output {gap.name!r} differs by up to {gap.largest:.3g}{steps}{snr}"


@dataclass(frozen=True)
class Converted:
    """A converted model, and the summary of how it came about."""

    model: Model
    report: ConversionSummary
