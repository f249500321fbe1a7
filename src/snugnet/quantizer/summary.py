"""What quantisation cost, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from snugnet.wording import counted

_MOST_LISTED = 15


@dataclass(frozen=True)
class LayerNoise:
    name: str
    kind: str
    snr_db: float
    """Of the layer's output in the int8 model, so with all the noise that reaches it."""
    own_snr_db: float
    """Of the layer alone, on the float model's tensors."""


@dataclass(frozen=True)
class QuantizationSummary:
    samples: int
    measured_samples: int
    ranges: str
    """The method that set the activations' ranges."""
    layers: tuple[LayerNoise, ...]
    """Worst first."""
    output_snr_db: dict[str, float]
    same_top_class: int | None
    """On how many of the measured samples a classifier's top class is the float model's. None for other models."""
    float_operators: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"Quantised to int8 with {self.ranges} ranges, from {counted(self.samples, 'sample')}."
        yield f"Signal to noise on {self.measured_samples} of them, worst first ('alone' leaves out earlier layers):"
        yield f"  {'dB':>6} {'alone':>6}  layer"
        for layer in self.layers[:_MOST_LISTED]:
            yield f"  {layer.snr_db:6.1f} {layer.own_snr_db:6.1f}  {layer.name} ({layer.kind})"
        if rest := self.layers[_MOST_LISTED:]:
            worst = min(rest, key=lambda layer: layer.own_snr_db)
            yield (
                f"  and {len(rest):,} more, which --json lists; "
                f"the worst of them alone is {worst.name}, at {worst.own_snr_db:.1f} dB"
            )
        yield from (f"Output {name!r}: {db:.1f} dB." for name, db in self.output_snr_db.items())
        if self.same_top_class is not None:
            yield f"The top class is the float model's on {self.same_top_class} of {self.measured_samples}."
        if floats := self.float_operators:
            more = f" and {len(floats) - 5:,} more" if len(floats) > 5 else ""
            yield f"Still in float: {', '.join(floats[:5])}{more}."
