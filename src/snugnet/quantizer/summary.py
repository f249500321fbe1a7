"""What quantisation cost, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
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
    bits: int = 8
    """Of its activations."""


@dataclass(frozen=True)
class RaisedLayer:
    """One that mixed precision gave 16 bits, what that costs, and what it gains."""

    name: str
    kind: str
    macs: int
    """Multiply-accumulates that now take 16 bits."""
    extra_bytes: int
    """Of its output."""
    noise_share: float
    """Of the noise that 8-bit activations gave the outputs, the share that it is estimated to remove."""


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
    precision: str = "int8"
    weight_bits: int = 8
    part_snr_db: dict[str, float] = field(default_factory=dict)
    """Of each tensor that an output is joined from, and of an output's quiet channels."""
    raised: tuple[RaisedLayer, ...] = ()
    """The best for its cost first."""
    warnings: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        kind = {"mixed": "int8 and int16"}.get(self.precision, self.precision) + ", 4-bit weights," * (
            self.weight_bits == 4
        )
        yield f"Quantised to {kind} with {self.ranges} ranges, from {counted(self.samples, 'sample')}."
        yield f"Signal to noise on {self.measured_samples} of them, worst first ('alone' leaves out earlier layers):"
        yield f"  {'dB':>6} {'alone':>6}  layer"
        for layer in self.layers[:_MOST_LISTED]:
            kind = layer.kind + ", 16 bits" * (layer.bits == 16)
            yield f"  {layer.snr_db:6.1f} {layer.own_snr_db:6.1f}  {layer.name} ({kind})"
        if rest := self.layers[_MOST_LISTED:]:
            worst = min(rest, key=lambda layer: layer.own_snr_db)
            yield (
                f"  and {len(rest):,} more, which --json lists; "
                f"the worst of them alone is {worst.name}, at {worst.own_snr_db:.1f} dB"
            )
        if self.precision == "mixed":
            yield from self._raised_lines()
        yield from (f"Output {name!r}: {db:.1f} dB." for name, db in self.output_snr_db.items())
        parts = sorted(self.part_snr_db.items(), key=lambda entry: entry[1])
        yield from (f"  {name}: {db:.1f} dB" for name, db in parts[:_MOST_LISTED])
        if self.same_top_class is not None:
            yield f"The top class is the float model's on {self.same_top_class} of {self.measured_samples}."
        if floats := self.float_operators:
            more = f" and {len(floats) - 5:,} more" if len(floats) > 5 else ""
            yield f"Still in float: {', '.join(floats[:5])}{more}."
        yield from (f"Warning: {line}." for line in self.warnings)

    def _raised_lines(self) -> Iterator[str]:
        if not self.raised:
            yield "No layer needed raising to 16 bits."
            return
        yield f"Raised {counted(len(self.raised), 'layer')} to 16 bits, the best for its cost first:"
        yield f"  {'noise':>6} {'16-bit MACs':>13} {'more bytes':>11}  layer"
        for layer in self.raised[:_MOST_LISTED]:
            yield f"  {-layer.noise_share:6.1%} {layer.macs:13,} {layer.extra_bytes:11,}  {layer.name} ({layer.kind})"
        if rest := self.raised[_MOST_LISTED:]:
            yield f"  and {len(rest):,} more, which --json lists"
