"""What to tell a user whose quantised model is poor."""

from __future__ import annotations

from collections.abc import Sequence

from snugnet.quantizer.noise import Fidelity
from snugnet.quantizer.settings import Settings
from snugnet.quantizer.summary import LayerNoise

POOR_DB = 15
_NAMED_LAYERS = 3
FRONT_IN_8_BITS = (
    "the model's front has a standardisation or a logarithm that an 8-bit input starves: use --precision mixed for a "
    "16-bit input, drop --quantized-io, or move that step out of the model"
)


def shared_scale(output: str) -> str:
    return (
        f"output {output!r} joins parts of very different size, which must share one scale as integers: make each an "
        "output of its own (--outputs), bring them to one size, use --precision mixed, or drop --quantized-io"
    )


def shortfall(fidelity: Fidelity, least_db: float, layers: Sequence[LayerNoise], settings: Settings) -> str | None:
    """The worst part of the outputs if it is below `least_db`, the layers to blame, and the remedy."""
    if fidelity.least_db >= least_db:
        return None
    part = next(part for part, db in fidelity.part_db.items() if db == fidelity.least_db)
    worst = sorted(layers, key=lambda layer: layer.own_snr_db)[:_NAMED_LAYERS]
    blamed = ", ".join(f"{layer.name} ({layer.own_snr_db:.1f} dB)" for layer in worst)
    remedies = [
        *["--weight-bits 8"] * (settings.weight_bits == 4),
        *{"int8": ["--precision mixed"], "mixed": ["--precision int16"]}.get(settings.precision, []),
        "--keep-float for those layers",
    ]
    return (
        f"output {part.name!r} has a signal-to-noise ratio of {fidelity.least_db:.1f} dB, below {least_db:g}. "
        f"The noisiest layers are {blamed}. Try {' or '.join(remedies)}"
    )
